"""From a layer's sums to its result: in the registers, or from a block of sums in the cache."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import tvm
from tvm import tirx

from topi_ext.compute.arithmetic import Expr, constant
from topi_ext.compute.nn.quantized import BYTES
from topi_ext.compute.program import Program
from topi_ext.schedules.cpu.tile import Matrix, Sums, Tile
from topi_ext.schedules.cpu.vectors import pieces, store_along
from topi_ext.schedules.formula import Formula
from topi_ext.schedules.lowering import ir

#: A bias, a residual and a clip need no more, and fit in the registers that a tile leaves.
_FEW_LOADS = 4
#: A long formula is computed for so many vectors at once, which hides the latency of its steps.
VECTORS = 4


class Epilogue(NamedTuple):
    #: For a row, and inside the loop over it, a function from a column and its sum to the store.
    in_row: Callable[[Expr], Callable[[Expr, Expr], tirx.BufferStore]]
    #: How much of the sums is wanted.
    height: Expr
    width: Expr

    def from_registers(self, program: Program, sums: Sums, has_spare_rows: bool) -> None:
        """For a short formula, and a width that `fits_registers`."""
        first = constant(sums.left)
        for r, cells in itertools.groupby(sums.vectors, key=lambda cell: cell[0]):
            is_wanted = program.flag(sums.top + r < self.height) if has_spare_rows and r else True
            with program.when(is_wanted):
                store = self.in_row(sums.top + r)
                for _, c in cells:
                    vector, start = sums.vectors[r, c], 0
                    lanes = int(vector.shape[0])
                    wanted = lanes if first is None else min(int(self.width) - first - c, lanes)
                    for count in pieces(max(wanted, 0)):
                        with program.lanes(count) as lane:
                            program.add(store(sums.left + c + start + lane, vector[start + lane]))
                        start += count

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
                    program, column, self.width, step, VECTORS * lanes, total.source, total.indices
                )
            store_along(
                program, column, self.width, value, VECTORS * lanes, store.buffer, store.indices
            )


def fits_registers(columns: Expr, tile: Tile) -> bool:
    """Whether it is known which of a tile's columns are wanted."""
    known = constant(columns)
    return known is not None and (known < tile.columns or known % tile.columns == 0)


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
