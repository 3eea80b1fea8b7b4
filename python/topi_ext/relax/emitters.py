"""Under each registered operator's name, the function that adds it to a Relax function."""

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tvm import relax
from tvm.relax.frontend import nn

from topi_ext import compute
from topi_ext.core.operator import OPERATORS, Operator
from topi_ext.relax.emit import emit
from topi_ext.runtime import _compat

_DOC = """Add `topi_ext.{name}` to the Relax function that is being built.

It takes that function's arguments, less `out`, with Relax expressions or `nn.Tensor`s for arrays,
and returns a variable or an `nn.Tensor` for each output. Any extent may be symbolic. A box that
is not finite, or whose image index is outside the batch, is not an error in a model.
"""


def _signature(kind: type[Operator]) -> inspect.Signature:
    """That of its function in `topi_ext.compute`, or else its tensors and then its settings."""
    if inspect.isfunction(declaration := getattr(compute, kind.name, None)):
        return inspect.signature(declaration)
    tensors = next(kind.variants()).inputs[: kind.tensor_arguments]
    parameters = [
        *(inspect.Parameter(x.name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for x in tensors),
        *inspect.signature(kind).parameters.values(),
    ]
    return inspect.Signature([p.replace(annotation=p.empty) for p in parameters])


@functools.cache
def emitter(kind: type[Operator]) -> Callable[..., Any]:
    name, signature = kind.name, _signature(kind)

    def add(*arguments: Any, **keywords: Any) -> Any:
        bound = signature.bind(*arguments, **keywords)
        operator, inputs = kind.bind(bound.args, bound.kwargs)
        builder = relax.BlockBuilder.current()
        if builder is None:
            raise ValueError(
                f"topi_ext.relax.{name} must be called inside BlockBuilder.function or an "
                f"nn.Module that is being exported; for arrays, call topi_ext.{name}"
            )
        tensors = [_compat.expression_of(x) if isinstance(x, nn.Tensor) else x for x in inputs]
        results = emit(builder, operator, tensors)
        if any(isinstance(x, nn.Tensor) for x in inputs):
            results = [_compat.as_nn_tensor(result) for result in results]
        return results[0] if len(results) == 1 else tuple(results)

    add.__name__ = add.__qualname__ = name
    add.__module__, add.__doc__ = "topi_ext.relax", _DOC.format(name=name)
    add.__signature__ = signature  # type: ignore[attr-defined]
    return add


if TYPE_CHECKING:
    # An emitter has the signature of its declaration.
    from topi_ext.compute import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        if name in OPERATORS:
            return emitter(OPERATORS[name])
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
