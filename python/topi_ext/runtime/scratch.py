"""How much memory a kernel will ask for, read from its declaration."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tvm
from tvm import tirx

from topi_ext.core.roles import Role
from topi_ext.core.spec import Spec
from topi_ext.schedules.kernel import Kernel

#: Schedules keep these stages in registers, or a small tile of them.
_NEVER_WHOLE = (
    *(Role.TOTAL, Role.POOLED, Role.INCOMING, Role.GATHERED, Role.MAXIMUM),
    *(Role.STRETCHED, Role.LHS),
)
_ARITHMETIC: dict[type, Callable[[int, int], int]] = {
    tirx.Add: operator.add,
    tirx.Sub: operator.sub,
    tirx.Mul: operator.mul,
    tirx.FloorDiv: operator.floordiv,
    tirx.Min: min,
    tirx.Max: max,
}

Size = Callable[[Sequence[Spec]], int]


def estimator(kernel: Kernel) -> Size:
    """From the inputs' specs, the bytes of the kernel's tables and lists.

    Whether it also copies the map is the schedule's choice, so that is left out.
    """
    inputs = kernel.func.params[: len(kernel.operator.inputs)]
    places = {
        extent: (index, axis)
        for index, param in enumerate(inputs)
        for axis, extent in enumerate(param.shape)
        if isinstance(extent, tvm.ir.Var)
    }
    skipped = {stage.buffer for stage in kernel.having(Role.FEATURES, *_NEVER_WHOLE)}
    sizes = (
        math.prod(buffer.shape, start=tirx.const(tvm.DataType(str(buffer.dtype)).itemsize, "int64"))
        for buffer in kernel.func.body.block.alloc_buffers
        if buffer not in skipped
    )
    return _compiled(tvm.sym.Analyzer().simplify(sum(sizes, tirx.const(0, "int64"))), places)


def _compiled(size: Any, places: Mapping[Any, tuple[int, int]]) -> Size:
    """`size` as a Python function. TVM would take longer to evaluate it than a small call takes."""
    if isinstance(size, tirx.IntImm):
        value = int(size)
        return lambda _: value
    if isinstance(size, tvm.ir.Var):
        index, axis = places[size]
        return lambda specs: specs[index].shape[axis]
    if isinstance(size, tirx.Cast):
        return _compiled(size.value, places)
    combine, a, b = _ARITHMETIC[type(size)], _compiled(size.a, places), _compiled(size.b, places)
    return lambda specs: combine(a(specs), b(specs))
