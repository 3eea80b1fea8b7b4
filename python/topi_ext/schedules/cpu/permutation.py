"""The loop pattern of a layer that permutes a tensor's axes, and so changes the innermost one."""

import math
from collections.abc import Sequence

import tvm
from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr, ceil_div, constant
from topi_ext.compute.nn.indexing import ravel
from topi_ext.compute.program import Program
from topi_ext.core.spec import as_index
from topi_ext.schedules.formula import Formula, volume
from topi_ext.schedules.lowering import ir
from topi_ext.schedules.lowering.transpose import Side, transpose_elements, transpose_if_large

#: The side of a task's block, whose source then stays in the L2 cache while it is read.
_BLOCK = 256
_THREADED = 1 << 15
#: Bytes pass through the registers as floats.
_TYPES = ("float32", "int8", "uint8")


def permutation(stage: Formula, lanes: int) -> tirx.Stmt | None:
    """Blocks that are transposed in registers, if the stage is such a permutation."""
    load = stage.value
    if stage.steps or not isinstance(load, tvm.ir.TensorLoad) or stage.dtype not in _TYPES:
        return None
    shape = stage.shape
    long = [axis for axis, size in enumerate(shape) if constant(size) != 1]
    read = [
        next((n for n in long if index.same_as(stage.axes[n]) and ir.same(size, shape[n])), -1)
        for index, size in zip(load.indices, load.source.shape, strict=True)
        if constant(size) != 1
    ]
    if not long or sorted(read) != long or read[-1] == long[-1]:
        return None
    down, across = _innermost(long, read), _innermost(read, long)
    lines, length = (math.prod(shape[n] for n in axes) for axes in (down, across))
    if volume([lines]) < lanes or volume([length]) < lanes:
        return None
    others = [axis for axis in long if axis not in (*down, *across)]

    def offset(order: Sequence[int], index: dict[int, Expr]) -> Expr:
        place = [as_index(index.get(axis, 0)) for axis in order]
        return ravel(place, [shape[axis] for axis in order])

    counts = [*(shape[n] for n in others), ceil_div(lines, _BLOCK), ceil_div(length, _BLOCK)]
    program = Program()
    with program.tasks(counts, stage.work >= _THREADED) as (*outer, row, column):
        first = program.bind("first", row * _BLOCK)
        start = program.bind("start", column * _BLOCK)
        count = program.bind("count", te.min(lines - row * _BLOCK, _BLOCK))
        size = program.bind("size", te.min(length - column * _BLOCK, _BLOCK))
        index = {**dict(zip(others, outer, strict=True)), down[-1]: first, across[-1]: start}
        source = Side(load.source, offset(read, index), offset(read, {down[-1]: 1}))
        target = Side(stage.buffer, offset(long, index), offset(long, {across[-1]: 1}))
        transpose_if_large(program, source, target, count, size, lanes)
        with program.otherwise():
            transpose_elements(program, source, target, count, size)
    return program.body


def _innermost(order: Sequence[int], other: Sequence[int]) -> Sequence[int]:
    """The last axes of `order`, as far as they follow each other in `other` too."""
    first = len(order) - 1
    while first and other.index(order[first - 1]) + 1 == other.index(order[first]):
        first -= 1
    return order[first:]
