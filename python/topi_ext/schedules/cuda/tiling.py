"""The tiles of a matrix product on a GPU: what tuning may choose, and the rule for the default."""

import itertools
import math
from dataclasses import dataclass

import tvm

from topi_ext.compute.arithmetic import constant
from topi_ext.schedules.cuda.launch import MULTIPROCESSORS, STATIC_SHARED_BYTES, WARP
from topi_ext.schedules.formula import volume
from topi_ext.schedules.product import Product

#: The neighbouring elements that a thread moves at once: 16 bytes of float32.
RUN = 4
_LEAST_THREADS, _MOST_THREADS = 64, 256
#: The runs of the lhs that a thread can hold in registers, with their addresses.
_MOST_FETCHED = 8
#: A thread's rows and columns, by the number of its sums; and the bytes that those may take.
_THREAD_TILES, _MOST_SUM_BYTES = {16: (4, 4), 32: (8, 4), 64: (8, 8)}, 256
#: Stands for a count of rows that is known only at run time: a YOLO's anchors at 640 x 640.
_MANY_ROWS = 8400
#: Rough figures for an H100, which have not been measured.
_FETCH_INSTRUCTIONS, _WARPS_A_CYCLE, _LOAD_CYCLES = 20, 4, 400


@dataclass(frozen=True)
class Config:
    """Powers of two. Where a block could not hold them, `fit` takes the nearest that it can."""

    #: A block's tile of the result.
    rows: int
    columns: int
    #: The results that one thread sums.
    sums: int
    #: The teams of threads that share the terms of each sum. They give a small result more threads.
    slices: int


SPACE = {
    "rows": (16, 32, 64, 128),
    "columns": (16, 32, 64),
    "sums": (16, 32, 64),
    "slices": (1, 2, 4, 8),
}


@dataclass(frozen=True)
class Tiling:
    rows: int
    columns: int
    thread_rows: int
    thread_columns: int
    slices: int
    #: The terms of a chunk.
    depth: int
    #: `RUN`, or 1 where a run of terms could span two taps of a convolution.
    lhs_run: int
    registers: int

    @property
    def team(self) -> tuple[int, int]:
        """The threads of one slice, down and across the tile."""
        return self.rows // self.thread_rows, self.columns // self.thread_columns

    @property
    def threads(self) -> int:
        return self.slices * math.prod(self.team)

    @property
    def lhs_stride(self) -> int:
        """One spare run puts neighbouring rows in different banks."""
        return self.depth + RUN

    @property
    def shared_size(self) -> int:
        operands = self.rows * self.lhs_stride + self.depth * self.columns
        return max(operands, self.slices * self.rows * self.columns)

    @property
    def fetched(self) -> int:
        """The runs of the lhs that each thread fetches for a chunk."""
        return math.ceil(self.rows * self.depth / self.lhs_run / self.threads)


def fit(product: Product, config: Config) -> Tiling:
    item_bytes = tvm.DataType(str(product.sums.buffer.dtype)).itemsize
    run = RUN if constant(product.depth[-1] % RUN) == 0 else 1
    is_fixed = all(constant(n) is not None for n in (*product.sums.shape, *product.depth))

    def tiling(rows: int, columns: int, sums: int, slices: int) -> Tiling:
        thread_rows, thread_columns = _THREAD_TILES[sums]
        depth = min(16 * slices, 64)
        # Many sums need all the registers that a thread can have, and so do 64-bit addresses.
        registers = 128 if sums * item_bytes <= _MOST_SUM_BYTES // 2 and is_fixed else 255
        return Tiling(rows, columns, thread_rows, thread_columns, slices, depth, run, registers)

    def fits(tiles: Tiling) -> bool:
        return (
            max(_LEAST_THREADS, tiles.depth // run) <= tiles.threads <= _MOST_THREADS
            and tiles.shared_size * item_bytes <= STATIC_SHARED_BYTES
            and tiles.thread_rows * tiles.thread_columns * item_bytes <= _MOST_SUM_BYTES
            and tiles.fetched <= _MOST_FETCHED
        )

    def distance(sizes: tuple[int, ...]) -> float:
        pairs = zip(sizes, vars(config).values(), strict=True)
        return sum(abs(math.log(a / b)) for a, b in pairs)

    nearest = sorted(itertools.product(*SPACE.values()), key=distance)
    return next(filter(fits, itertools.starmap(tiling, nearest)))


def default(product: Product) -> Config:
    batch, depth = volume(product.batch), volume(product.depth)
    rows, columns = constant(product.row_count) or _MANY_ROWS, volume([product.columns])

    def cycles(config: Config) -> float:
        """An estimate from instruction counts, for the multiprocessor that gets most blocks."""
        tiles = fit(product, config)
        blocks = batch * math.ceil(rows / tiles.rows) * math.ceil(columns / tiles.columns)
        warps = math.ceil(blocks / MULTIPROCESSORS) * tiles.threads / WARP
        tall, wide = tiles.thread_rows, tiles.thread_columns
        products = tiles.depth / tiles.slices * (tall * wide + tall + wide)
        instructions = products + _FETCH_INSTRUCTIONS * (tiles.fetched + 2)
        # The first fetch and the epilogue each take about as long as a chunk.
        chunks = math.ceil(depth / tiles.depth) + 2
        return chunks * (instructions * max(warps / _WARPS_A_CYCLE, 1) + _LOAD_CYCLES)

    return min(_DEFAULTS, key=cycles)


_DEFAULTS = [
    Config(*sizes)
    for sizes in (
        (128, 64, 64, 1),
        (64, 64, 32, 1),
        (64, 64, 32, 2),
        (128, 32, 32, 1),
        (64, 32, 16, 1),
        (64, 32, 16, 2),
        (32, 32, 16, 4),
        (128, 16, 16, 1),
        (64, 16, 16, 2),
        (16, 32, 16, 8),
    )
]
