"""Running any operator on arrays."""

from collections.abc import Callable, Sequence
from typing import Any

from topi_ext.core.operator import Operator
from topi_ext.dialects.editing import cached_until_edited
from topi_ext.runtime import arrays, contract, cpu, cuda

#: NumPy, torch, TVM, or anything else with DLPack.
Array = Any

_remembered: Callable[..., Operator] = cached_until_edited(typed=True)(
    lambda kind, *settings, **keywords: kind(*settings, **keywords)
)


def configure(kind: type[Operator], *settings: Any, **keywords: Any) -> Operator:
    """`kind(*settings, **keywords)`, without checking the same settings on every call."""
    try:
        return _remembered(kind, *settings, **keywords)
    except TypeError:  # Lists and arrays cannot be remembered.
        pass
    return kind(*settings, **keywords)


def call(operator: Operator, inputs: Sequence[Any], out: Any = None) -> Any:
    """The operator's result, or a tuple if it has several, of the first input's kind."""
    if out is None and (shortcut := cpu.shortcut(operator, inputs)):
        return shortcut(*inputs)
    operator.check_count(inputs)
    if all(map(arrays.on_cpu, inputs)) and arrays.on_cpu(out):
        results = cpu.run(operator, inputs, out)
    else:
        results = cuda.run(operator, inputs, out)
    return results[0] if len(results) == 1 else tuple(results)


def at_run_time(operator: Operator, inputs: Sequence[Any]) -> tuple[Operator, list[Any]]:
    """The same call in the form that is compiled, as `Operator.settings_as_inputs` gives it."""
    pairs = zip(operator.inputs, inputs, strict=False)
    dtypes = [contract.number_dtype(expected, x) for expected, x in pairs if expected.keeps_float64]
    general, settings = settings_as_inputs(operator, not all(map(arrays.on_cpu, inputs)), *dtypes)
    return general, [*inputs, *settings]


@cached_until_edited()
def settings_as_inputs(
    operator: Operator, on_gpu: bool, *dtypes: str
) -> tuple[Operator, list[Any]]:
    return operator.settings_as_inputs(on_gpu, *dtypes)


def array_function(kind: type[Operator]) -> Callable[..., Array]:
    """For an operator with no function in `topi_ext.ops`: its tensors, and then its settings."""

    def run(*arguments: Any, out: Array = None, **keywords: Any) -> Array:
        return call(*at_run_time(*kind.bind(arguments, keywords)), out)

    run.__name__, run.__doc__ = kind.name, kind.__doc__
    return run
