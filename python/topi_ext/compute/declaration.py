"""Turning an operator's typed signature into its function in `topi_ext.compute`."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from topi_ext.core.operator import Operator

Function = TypeVar("Function", bound=Callable[..., Any])


def declares(kind: type[Operator]) -> Callable[[Function], Function]:
    """Give a function that has only a signature its body, which declares `kind` on its arguments.

    The function then returns the output, or a tuple if there are several.
    """

    def with_body(function: Function) -> Function:
        signature = inspect.signature(function)

        @functools.wraps(function)
        def declare(*arguments: Any, **keywords: Any) -> Any:
            function(*arguments, **keywords)  # For a bad call, Python's own error names it.
            bound = signature.bind(*arguments, **keywords)
            bound.apply_defaults()
            operator, tensors = kind.bind(bound.args, bound.kwargs)
            results = operator(*tensors)
            return results[0] if len(results) == 1 else tuple(results)

        return cast(Function, declare)

    return with_body
