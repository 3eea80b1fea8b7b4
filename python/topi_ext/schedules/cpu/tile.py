"""The register tile: the innermost loops of every matrix product on a CPU."""

from collections.abc import Callable
from typing import NamedTuple

from topi_ext.compute.arithmetic import Expr, ceil_div
from topi_ext.compute.nn.matmul import PANEL
from topi_ext.compute.program import Program
from topi_ext.schedules.cpu.dots import Run, Step, widening_step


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


class Operands(NamedTuple):
    """Each gives an element of a buffer."""

    #: (row, term)
    lhs: Callable[[Expr, Expr], Expr]
    #: (panel, step, place in the panel's line of `PANEL * terms` elements)
    rhs: Callable[[Expr, Expr, Expr], Expr]
    #: (row, column)
    result: Callable[[Expr, Expr], Expr]


def multiply(
    program: Program,
    tile: Tile,
    operands: Operands,
    rows: Expr,
    columns: Expr,
    steps: Expr,
    accumulate: bool = False,
) -> None:
    """`result = lhs @ rhs`, or `+=` if `accumulate`. Whole tiles are read and written."""
    lanes, dot = tile.lanes, tile.dot
    cells = [(r, c) for r in range(tile.rows) for c in range(0, tile.columns, lanes)]
    with program.grid([ceil_div(columns, tile.columns), ceil_div(rows, tile.rows)]) as (x, y):
        top, left = y * tile.rows, x * tile.columns
        # TVM moves a buffer of 1 KiB to the heap, so each vector of sums has one of its own.
        sums = {cell: program.allocate("sums", [lanes], dot.total) for cell in cells}
        for r, c in cells:
            with program.lanes(lanes) as lane:
                first = operands.result(top + r, left + c + lane) if accumulate else 0
                program.store(sums[r, c], [lane], first)

        with program.loop("k", steps) as k:
            for r, c in cells:
                panel, lane = _in_panel(x, c, tile.columns)
                lhs = _run(operands.lhs, top + r, start=k * dot.terms)
                rhs = _run(operands.rhs, panel, k, start=lane * dot.terms)
                dot.step(program, sums[r, c], lhs, rhs, dot.terms)

        for r, c in cells:
            with program.lanes(lanes) as lane:
                result = operands.result(top + r, left + c + lane)
                program.store(result.source, result.indices, sums[r, c][lane])


def _run(operand: Callable[..., Expr], *outer: Expr, start: Expr) -> Run:
    return lambda n: operand(*outer, start + n)


def _in_panel(tile: Expr, column: int, width: int) -> tuple[Expr, Expr]:
    """The panel and the lane of a tile's column. A tile lies in one panel, or spans whole ones."""
    if width % PANEL:
        return tile // (PANEL // width), tile % (PANEL // width) * width + column
    return tile * (width // PANEL) + column // PANEL, column % PANEL
