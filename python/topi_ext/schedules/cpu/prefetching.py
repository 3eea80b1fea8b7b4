"""Asking for the input that a thread needs next, a few lines with each tile that it computes.

A copy from memory would otherwise stall for as long as the tiles after it keep the bus idle.
"""

from typing import Any

import tvm
from tvm import tirx

from topi_ext.compute.arithmetic import Expr, ceil_div
from topi_ext.compute.program import Program
from topi_ext.core.spec import as_index
from topi_ext.schedules.cpu.tiling import LINE_BYTES
from topi_ext.schedules.cpu.vectors import prefetch
from topi_ext.schedules.formula import Formula, volume

#: A smaller tensor is in the cache already.
_LEAST_BYTES = 1 << 18


def is_streamed(buffer: Any) -> bool:
    return volume(buffer.shape) * _bytes(buffer) >= _LEAST_BYTES


def streamed(stage: Formula) -> list[tvm.ir.TensorLoad]:
    """One load from each tensor of a stage that is worth asking for."""
    loads = {load.source: load for load in stage.loads}
    return [load for source, load in loads.items() if is_streamed(source)]


def prefetch_run(program: Program, first: tvm.ir.TensorLoad, count: Expr) -> None:
    """`count` elements from `first` on. They need not exist."""
    line, (*outer, start) = LINE_BYTES // _bytes(first.source), first.indices
    with program.loop("line", ceil_div(as_index(count), line)) as n:
        program.add(prefetch(tirx.BufferLoad(first.source, [*outer, start + n * line])))


def _bytes(buffer: Any) -> int:
    return tvm.DataType(str(buffer.dtype)).itemsize
