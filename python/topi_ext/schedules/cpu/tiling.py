"""The tiles of a matrix product: what tuning may choose, and the rules for the rest."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import tvm
from tvm import te
from tvm.target import Target

from topi_ext.compute.arithmetic import Expr, constant
from topi_ext.compute.nn.matmul import PANEL
from topi_ext.core.spec import as_index
from topi_ext.schedules.cpu import machine
from topi_ext.schedules.formula import Formula, volume

#: Two multiply-add units, each four or five cycles deep, idle with fewer independent sums.
_SUMS_IN_FLIGHT = 9
#: Stands for a count of rows that is known only at run time.
_MANY_ROWS = 8400
_NARROW = 256
LINE_BYTES = 64
#: Below this many steps of 8 lanes, waking the other threads costs more than it saves.
_THREADED = 1 << 13


@dataclass(frozen=True)
class Config:
    """What tuning may choose. A size of 0 is left to the rules, and any other is rounded to fit."""

    winograd: bool = False
    tile_rows: int = 0
    tile_columns: int = 0
    rows: int = 0
    columns: int = 0
    depth: int = 768
    #: Whether a convolution goes by bands of rows, and the bands for each core.
    bands: bool = False
    tasks: int = 0
    #: A bit for each layer of a chain whose result is stored whole.
    cuts: int = 0


@dataclass(frozen=True)
class Tiling:
    #: The tile that is summed in registers.
    tile_rows: int
    tile_columns: int
    #: A task's block of the result, in whole tiles. With `depth`, it should fit the L2 cache.
    rows: int
    columns: int
    #: The most terms of a sum that are copied at a time.
    depth: int


BLOCK_SPACE = {
    "rows": [0, 12, 24, 48, 96, 192],
    "columns": [0, 32, 64, 128, 256, 512, 1024],
    "depth": [256, 384, 768, 1536, 4608],
}


def tile_space(target: Target) -> dict[str, list[int]]:
    lanes = machine.vector_lanes(target, "float32")
    return {"tile_rows": [0, 3, 4, 5, 6, 8, 12], "tile_columns": [n * lanes for n in range(5)]}


def _nearest(options: Sequence[Any], size: Callable[[Any], int], wanted: int) -> list[Any]:
    gaps = [abs(math.log(size(option) / wanted)) if wanted else 0 for option in options]
    least = min(gaps)
    return [option for option, gap in zip(options, gaps, strict=True) if gap == least]


def register_tile(config: Config, target: Target, rows: Expr, columns: Expr) -> tuple[int, int]:
    """The rows and the columns of the tile that covers a result soonest."""
    lanes, registers = machine.vector_lanes(target, "float32"), machine.vector_registers(target)
    tall, wide = _assumed(rows, columns)

    def cycles(tile: tuple[int, int]) -> float:
        height, count = tile
        tiles = math.ceil(tall / height) * math.ceil(wide / (count * lanes))
        return tiles * (max(height * count, _SUMS_IN_FLIGHT, height + count) + (height + count) / 4)

    # No tile may pass the last panel.
    room = math.ceil(wide / PANEL) * PANEL
    counts = [
        n
        for n in range(1, 7)
        if PANEL % (n * lanes) == 0
        or (constant(columns) and math.ceil(wide / (n * lanes)) * n * lanes <= room)
    ]
    fitting = [
        (height, n)
        for n in counts
        for height in range(1, 13)
        if (height + 1) * n + 1 <= registers and (n > 1 or height <= registers // 2)
    ]
    fitting = _nearest(fitting, lambda tile: tile[1] * lanes, config.tile_columns)
    height, count = min(_nearest(fitting, lambda tile: tile[0], config.tile_rows), key=cycles)
    return height, count * lanes


def _assumed(rows: Expr, columns: Expr) -> tuple[int, int]:
    return constant(rows) or _MANY_ROWS, constant(columns) or 16 * PANEL


def fit(
    config: Config, target: Target, batch: int, rows: Expr, columns: Expr, most_rows: int = 96
) -> Tiling:
    (height, width), cores = register_tile(config, target, rows, columns), machine.cores(target)
    tall, wide = _assumed(rows, columns)
    down, across = math.ceil(tall / height), math.ceil(wide / width)

    def time(block: tuple[int, int]) -> float:
        """In tiles, with the copying of both operands, for the thread that gets most tasks."""
        a, b = block
        tasks = batch * math.ceil(down / a) * math.ceil(across / b)
        ragged = 1 if ends_whole(tall, a * height, height) else 1.1
        # Threads that share out a narrow map's columns each read what the other has just written.
        shared = 1.15 if b < across and wide <= _NARROW else 1
        return (
            ragged
            * shared
            * (math.ceil(tasks / cores) + 0.25)
            * (a * b + a * 6 / width + b * 4 / height)
        )

    downs = range(1, min(max(most_rows, config.rows) // height, down) + 1)
    most = min(max(512, config.columns) // width, across)
    acrosses = [b for b in range(1, most + 1) if b == across or b * width % PANEL == 0]
    blocks = itertools.product(
        _nearest(downs, lambda a: a * height, config.rows),
        _nearest(acrosses, lambda b: b * width, config.columns),
    )
    a, b = min(blocks, key=time)
    return Tiling(height, width, a * height, b * width, config.depth)


def ends_whole(rows: int | None, block_rows: int, tile_rows: int) -> bool:
    """Whether the last block has the rows of a register tile."""
    return rows is not None and (rows % block_rows or block_rows) >= tile_rows


def is_worth_threads(*sums: Formula) -> bool:
    """A few columns take as long as a vector of them."""
    vectors = (
        x.work // volume(x.shape[-1:]) * math.ceil(volume(x.shape[-1:]) / 8) for x in sums if x.work
    )
    return sum(vectors) >= _THREADED


def span(number: Expr, size: int, extent: Expr) -> Expr:
    """The length of piece `number` when `extent` is cut into pieces of `size`."""
    known = constant(extent)
    if known is not None and (known <= size or not known % size):
        return as_index(min(known, size))
    return te.min(extent - number * size, size)


def odd_lines(count: int, dtype: str = "float32") -> int:
    """Rows that are an odd number of cache lines apart never fall in the same set."""
    line = LINE_BYTES // tvm.DataType(dtype).itemsize
    return (math.ceil(count / line) | 1) * line
