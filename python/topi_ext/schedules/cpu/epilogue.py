"""From a layer's sums to its result: in the registers, or from a block of sums in the cache."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import tvm
from tvm import tirx

from topi_ext.compute.arithmetic import Expr, constant
from topi_ext.compute.nn.quantized import BYTES
from topi_ext.compute.program import Program
from topi_ext.schedules.cpu.tile import Matrix, Sums
from topi_ext.schedules.cpu.vectors import store_along
from topi_ext.schedules.formula import Formula
from topi_ext.schedules.lowering import ir

#: A bias, a residual and a clip need no more, and fit in the registers that a tile leaves.
_FEW_LOADS = 4


class Epilogue(NamedTuple):
    #: For a row, and inside the loop over it, a function from a column and its sum to the store.
    in_row: Callable[[Expr], Callable[[Expr, Expr], tirx.BufferStore]]
    #: How much of the sums is wanted.
    height: Expr
    width: Expr

    def from_registers(self, program: Program, sums: Sums, tile_rows: int) -> None:
        """For a short formula, and vectors that lie within the width."""
        is_whole = (constant(self.height) or 1) % tile_rows == 0
        for r, cells in itertools.groupby(sums.vectors, key=lambda cell: cell[0]):
            with program.when(tirx.const(True) if is_whole or not r else sums.top + r < self.height):
                store = self.in_row(sums.top + r)
                for _, c in cells:
                    vector = sums.vectors[r, c]
                    with program.lanes(int(vector.shape[0])) as lane:
                        program.add(store(sums.left + c + lane, vector[lane]))

    def from_block(self, program: Program, block: Matrix, lanes: int) -> None:
        column = tirx.Var("column", "int64")
        with program.loop("row", self.height) as row:
            total = block(row, column)
            store = self.in_row(row)(column, total)
            value = store.value
            # A core overlaps the iterations of short loops, and not those of one long formula.
            while cut := _first_rounding(value, total):
                step, value = cut
                store_along(
                    program, column, self.width, step, 4 * lanes, total.source, total.indices
                )
            store_along(program, column, self.width, value, 2 * lanes, store.buffer, store.indices)


def is_short(out: Formula) -> bool:
    """Whether an epilogue is worth a copy of its code for each register."""
    calls = ir.collect(out.value, tvm.ir.Call)
    return (
        all(ir.is_call(call, "reinterpret") for call in calls)
        and {out.dtype, *(str(source.dtype) for source in out.sources)} == {"float32"}
        and len({*map(ir.key, out.loads)}) <= _FEW_LOADS
    )


def _first_rounding(value: Expr, total: Expr) -> tuple[Expr, Expr] | None:
    """An epilogue, cut after its first rounding to bytes if it goes on to compute with them.

    The first part gives those bytes as int32. The second reads them from `total`'s place.
    """
    for step in ir.collect(value, tirx.Cast) if total.ty.dtype == "int32" else ():
        is_widened = step.ty.dtype == "int32" and str(step.value.ty.dtype) in BYTES
        if is_widened and ir.mentions(step, total.source):
            name = tirx.Var("rounded", "int32")
            rest = ir.replace(value, step, name)
            if not ir.mentions(rest, total.source):
                return step, ir.substitute(rest, {name: total})
    return None
