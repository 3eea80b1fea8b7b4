"""The register tile: the innermost loops of every matrix product on a CPU."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from tvm import te
from tvm.target import Target

from topi_ext.compute.arithmetic import Expr, ceil_div
from topi_ext.compute.nn.indexing import ravel
from topi_ext.compute.nn.matmul import PANEL
from topi_ext.compute.program import Program
from topi_ext.schedules.cpu import machine
from topi_ext.schedules.cpu.dots import Run, Step, step_for, widening_step
from topi_ext.schedules.lowering.rolling import MAY_UNROLL
from topi_ext.schedules.product import Product


class Dot(NamedTuple):
    """The number types of a product, and the instruction that multiplies them."""

    #: The dtype of the sums. Those of the operands are their buffers'.
    total: str = "float32"
    #: How many neighbouring terms of a sum one step takes. Each column of the rhs holds that many.
    terms: int = 1
    step: Step = widening_step


class Tile(NamedTuple):
    rows: int
    columns: int
    #: The columns in one vector.
    lanes: int
    dot: Dot = Dot()

    @staticmethod
    def of(product: Product, target: Target, rows: int, columns: int) -> "Tile":
        arithmetic = product.arithmetic
        dot = Dot(product.sums.dtype, arithmetic.terms, step_for(arithmetic, target))
        return Tile(rows, columns, machine.vector_lanes(target, "float32"), dot)


class Operands(NamedTuple):
    """Each gives an element of a buffer."""

    #: (row, *taps, term)
    lhs: Callable[..., Expr]
    #: (panel, step, place in the panel's line of `PANEL * terms` elements)
    rhs: Callable[[Expr, Expr, Expr], Expr]
    #: The loops over a sum: those of any taps, and then the steps of one tap.
    steps: Sequence[Expr]


#: Gives the element of a buffer at (row, column).
Matrix = Callable[[Expr, Expr], Expr]


class Sums(NamedTuple):
    """A tile's registers, by their row and their first column in it."""

    top: Expr
    left: Expr
    vectors: dict[tuple[int, int], Any]

    def store(self, program: Program, result: Matrix) -> None:
        for (r, c), vector in self.vectors.items():
            with program.lanes(int(vector.shape[0])) as lane:
                program.assign(result(self.top + r, self.left + c + lane), vector[lane])


@contextlib.contextmanager
def multiplied(
    program: Program,
    tile: Tile,
    operands: Operands,
    rows: Expr,
    columns: Expr,
    earlier: Matrix | None = None,
    *,
    steps_back: bool = False,
) -> Iterator[Sums]:
    """Loops over the whole tiles of `lhs @ rhs`, plus any `earlier` sums.

    If it `steps_back`, the last tile overlaps the one before it, and passes no row.
    """
    lanes, dot = tile.lanes, tile.dot
    cells = [(r, c) for r in range(tile.rows) for c in range(0, tile.columns, lanes)]
    with program.grid([ceil_div(columns, tile.columns), ceil_div(rows, tile.rows)]) as (x, y):
        top, left = y * tile.rows, x * tile.columns
        top = program.variable("top", te.min(top, rows - tile.rows)) if steps_back else top
        # TVM moves a buffer of 1 KiB to the heap, so each vector of sums has one of its own.
        sums = {cell: program.allocate("sums", [lanes], dot.total) for cell in cells}
        for r, c in cells:
            with program.lanes(lanes) as lane:
                first = earlier(top + r, left + c + lane) if earlier else 0
                program.store(sums[r, c], [lane], first)

        *outer, inner = operands.steps
        with program.grid(outer) as taps, program.loop("k", inner, MAY_UNROLL) as k:
            step = ravel([*taps, k], operands.steps)
            for r, c in cells:
                panel, lane = _in_panel(x, c, tile)
                lhs = _run(operands.lhs, top + r, *taps, start=k * dot.terms)
                rhs = _run(operands.rhs, panel, step, start=lane * dot.terms)
                dot.step(program, sums[r, c], lhs, rhs, dot.terms)
        yield Sums(top, left, sums)


def _run(operand: Callable[..., Expr], *outer: Expr, start: Expr) -> Run:
    return lambda n: operand(*outer, start + n)


def _in_panel(number: Expr, column: int, tile: Tile) -> tuple[Expr, Expr]:
    """The panel and the lane of a column in the tile of this number."""
    if tile.columns % PANEL == 0:
        return number * (tile.columns // PANEL) + column // PANEL, column % PANEL
    vector, vectors = (number * tile.columns + column) // tile.lanes, PANEL // tile.lanes
    return vector // vectors, vector % vectors * tile.lanes
