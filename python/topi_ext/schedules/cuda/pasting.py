"""The CUDA schedule of mask pasting: a thread walks down one column of a band of one image.

Nearly all of the work is storing zeros, and neighbouring threads store neighbouring pixels.
"""

from dataclasses import dataclass
from typing import Any

from tvm import te, tirx
from tvm.target import Target

from topi_ext.compute.arithmetic import Expr, ceil_div
from topi_ext.compute.program import Program
from topi_ext.schedules.cuda.launch import along, block_threads, grid_extent, strided
from topi_ext.schedules.cuda.stages import replace_stages
from topi_ext.schedules.kernel import Kernel
from topi_ext.schedules.lowering import ir
from topi_ext.schedules.lowering.addresses import at_any_address
from topi_ext.schedules.lowering.exact import exact
from topi_ext.schedules.pasting import Pasting
from topi_ext.schedules.rule import Rule

#: Past this many, blocks take several tiles each.
_MOST_BLOCKS = 2**20


@dataclass(frozen=True)
class Config:
    threads: int = 128
    #: The rows of a band, which share the geometry of the box and of a column.
    rows: int = 64


def default(kernel: Kernel, target: Target) -> Config:
    return Config()


def space(kernel: Kernel, target: Target) -> dict[str, Any]:
    return {"threads": (64, 128, 256), "rows": (16, 32, 64, 128)}


def apply(kernel: Kernel, target: Target, config: Config) -> tirx.PrimFunc:
    pasting, program = Pasting(kernel, exact), Program()
    bands = ceil_div(pasting.height, config.rows)
    tiles = (pasting.boxes, bands, ceil_div(pasting.width, config.threads))
    count = tiles[0] * tiles[1] * tiles[2]
    blocks = grid_extent(count, _MOST_BLOCKS)
    with (
        program.when(count > 0),
        along(program, "blockIdx.x", blocks) as block,
        block_threads(program, config.threads) as thread,
        strided(program, "tile", count, block, blocks) as tile,
    ):
        box, band, part = program.unravel(tile, tiles)
        x, top = part * config.threads + thread, band * config.rows
        with program.when(x < pasting.width):
            _column(program, pasting, box, x, top, te.min(top + config.rows, pasting.height))
    stages = [stage for stage in kernel.stages if stage.facts.role]
    return at_any_address(replace_stages(kernel, stages, program.body))


def _column(
    program: Program, pasting: Pasting, box: Expr, x: Expr, top: Expr, bottom: Expr
) -> None:
    """Zeros from `top`, the mask where the box covers the column, and zeros down to `bottom`."""
    out = pasting.out.buffer
    known = pasting.bind_box(program, box)
    (first, stop), (left, right) = pasting.spans(known)
    first = te.min(te.max(first, top), bottom)
    stop = tirx.Select(tirx.all(x >= left, x < right), te.min(te.max(stop, first), bottom), first)
    first, stop = program.bind("edge", first), program.bind("edge", stop)

    with program.loop("y", first - top) as n:
        program.store(out, [box, top + n, x], pasting.zero)
    with program.when(first < stop):
        known = pasting.bind_taps(program, "col", box, x, known)
        with program.loop("y", stop - first) as n:
            place = [box, first + n, x]
            known = pasting.bind_taps(program, "row", box, first + n, known)
            lines = (pasting.stretched.at([box, line, x]) for line in pasting.lines(place, known))
            values = [ir.redirect(line, known) for line in lines]
            program.store(out, place, pasting.value(place, known, values))
    with program.loop("y", bottom - stop) as n:
        program.store(out, [box, stop + n, x], pasting.zero)


RULE = Rule(default, space, apply)
