"""A matrix product on a GPU, and so a convolution.

A block computes one tile of the result, and takes the terms of its sums a chunk at a time:

1. Its threads fetch the next chunk of both operands into registers. The lhs is computed as it is
   fetched, so im2col is never stored.
2. While those loads are in flight, they multiply the chunk that is in shared memory. For a small
   result the threads form several slices, each of which takes a part of the chunk's terms.
3. They move the fetched chunk to shared memory.

In the end the slices' sums meet in shared memory, and the epilogue stores them row by row.
"""

import contextlib
import math
from collections.abc import Iterator, Sequence

from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr, ceil_div, constant, unravel
from topi_ext.compute.nn.matmul import PANEL
from topi_ext.compute.program import Loop, Program
from topi_ext.core.spec import as_index
from topi_ext.schedules.cuda.launch import ROLLED, Block, launch, strided
from topi_ext.schedules.cuda.tiling import RUN, Tiling
from topi_ext.schedules.product import Product


def matmul(product: Product, tiles: Tiling, *, aligned: bool = True) -> tirx.Stmt:
    """`aligned` says that the tensors which the lhs reads start on 16 bytes."""
    program, depth = Program(), math.prod(product.depth)
    grid = [
        *product.batch,
        ceil_div(product.row_count, tiles.rows),
        ceil_div(product.columns, tiles.columns),
    ]
    tasks, chunks = math.prod(grid, start=as_index(1)), ceil_div(depth, tiles.depth)
    with (
        program.when(tasks > 0),
        launch(program, tasks, tiles.threads, tiles.registers, most_blocks=None) as block,
    ):
        tile = _Tile(block, product, tiles, _unravel(program, block.index, grid), aligned)
        with program.loop("chunk", chunks + 1, ROLLED) as chunk:
            with program.when(chunk < chunks):
                tile.fetch(chunk * tiles.depth)
            with program.when(chunk > 0):
                tile.multiply()
            block.barrier()
            with program.when(chunk < chunks):
                tile.share()
            block.barrier()
        tile.finish()
    return program.body


class _Tile:
    """One block's tile. A thread moves `RUN` neighbouring elements at a time, where it can."""

    def __init__(
        self, block: Block, product: Product, tiles: Tiling, place: Sequence[Expr], aligned: bool
    ) -> None:
        self.block, self.program, self.product, self.tiles = block, block.program, product, tiles
        program, dtype = self.program, str(product.sums.buffer.dtype)
        *self.batch, down, across = place
        self.top, self.left = down * tiles.rows, across * tiles.columns
        self.zero = tirx.const(0, dtype)
        self.has_vectors = dtype == "float32"
        # An lhs that is only copied, and not computed, can be loaded in vectors.
        self.lhs_has_vectors = aligned and product.lhs.moved is not None

        # The lhs, with the rhs after it. In the end the sums take the place of both.
        self.shared = block.shared("tile", [tiles.shared_size], dtype)
        self.lhs = _Fetched(block, "lhs", tiles.rows, tiles.depth, tiles.lhs_run, dtype)
        self.rhs = _Fetched(block, "rhs", tiles.depth, tiles.columns, RUN, dtype)
        self.lhs_rows = [
            _unravel(program, _inside(self.top + row, product.row_count, tiles.rows), product.rows)
            for row in self.lhs.lines
        ]

        self.slice, self.y, self.x = unravel(block.thread, (tiles.slices, *tiles.team))
        self.sums = program.allocate(
            "sums", [tiles.thread_rows, tiles.thread_columns], dtype, "local"
        )
        with (
            program.unrolled("i", tiles.thread_rows) as i,
            program.unrolled("j", tiles.thread_columns) as j,
        ):
            program.store(self.sums, [i, j], self.zero)

    def fetch(self, first: Expr) -> None:
        """The chunk that starts at term `first`. Terms past the last are zeros."""
        program, product, tiles = self.program, self.product, self.tiles
        (*taps, channels), depth, run = product.depth, math.prod(product.depth), tiles.lhs_run

        def or_zero(term: Expr, value: Expr) -> Expr:
            is_whole = constant(depth % tiles.depth) == 0
            return value if is_whole else tirx.if_then_else(term < depth, value, self.zero)

        term = first + self.lhs.column
        *tap, part = _unravel(program, term // run, [*taps, channels // run])
        for n, row in enumerate(self.lhs_rows):
            with self._lanes(run, self.lhs_has_vectors) as lane:
                value = product.lhs.at([*self.batch, *row, *tap, part * run + lane])
                program.store(self.lhs.held, [n, lane], or_zero(term, value))

        # Past the last panel, that one is read again.
        column, panels = self.left + self.rhs.column, product.panels
        panel = _inside(column // PANEL, panels.shape[-3], tiles.columns // PANEL)
        for n, line in enumerate(self.rhs.lines):
            with self._lanes() as lane:
                value = panels[(*self.batch, panel, first + line, self.rhs.column % PANEL + lane)]
                program.store(self.rhs.held, [n, lane], or_zero(first + line, value))

    def share(self) -> None:
        for fetched, offset in ((self.lhs, self._lhs_offset), (self.rhs, self._rhs_offset)):
            for n, line in enumerate(fetched.lines):
                with self.program.when(fetched.is_own), self._lanes(fetched.run) as lane:
                    index = [offset(line, fetched.column + lane)]
                    self.program.store(self.shared, index, fetched.held[n, lane])

    def multiply(self) -> None:
        """Add the terms of this thread's slice of the chunk to its sums."""
        program, tiles, sums = self.program, self.tiles, self.sums
        terms = tiles.depth // tiles.slices
        lhs = program.allocate("a", [tiles.thread_rows, RUN], sums.dtype, "local")
        rhs = program.allocate("b", [tiles.thread_columns], sums.dtype, "local")
        with program.unrolled("part", terms // RUN) as part:
            first = self.slice * terms + part * RUN
            with program.unrolled("i", tiles.thread_rows) as i, self._lanes() as k:
                program.store(lhs, [i, k], self.shared[self._lhs_offset(self._row(i), first + k)])
            with program.unrolled("k", RUN) as k:
                with self._own_columns() as (j, column):
                    program.store(rhs, [j], self.shared[self._rhs_offset(first + k, column)])
                with (
                    program.unrolled("i", tiles.thread_rows) as i,
                    program.unrolled("j", tiles.thread_columns) as j,
                ):
                    program.store(sums, [i, j], sums[i, j] + lhs[i, k] * rhs[j])

    def finish(self) -> None:
        """Add up the slices, apply the epilogue, and store the tile."""
        program, product, tiles, block = self.program, self.product, self.tiles, self.block

        def offset(slice_: Expr, row: Expr, column: Expr) -> Expr:
            return (slice_ * tiles.rows + row) * tiles.columns + column

        with program.unrolled("i", tiles.thread_rows) as i, self._own_columns() as (j, column):
            program.store(self.shared, [offset(self.slice, self._row(i), column)], self.sums[i, j])
        block.barrier()

        out = product.out.buffer
        run = RUN if constant(product.columns % RUN) == 0 else 1
        shape = tiles.rows, tiles.columns // run
        totals = program.allocate("totals", [tiles.slices, run], self.sums.dtype, "local")
        results = program.allocate("results", [run], out.dtype, "local")
        with strided(program, "item", math.prod(shape), block.thread, block.threads) as item:
            row, part = unravel(item, shape)
            number, column = self.top + row, self.left + part * run
            with program.when(tirx.And(number < product.row_count, column < product.columns)):
                index = [*self.batch, *_unravel(program, number, product.rows)]
                with program.unrolled("slice", tiles.slices) as n, self._lanes(run) as lane:
                    program.store(totals, [n, lane], self.shared[offset(n, row, part * run + lane)])
                with program.unrolled("lane", run) as lane:
                    total = program.let(sum(totals[n, lane] for n in range(tiles.slices)))
                    program.store(results, [lane], product.epilogue([*index, column + lane], total))
                with self._lanes(run, out.dtype == self.sums.dtype) as lane:
                    program.store(out, [*index, column + lane], results[lane])

    def _lhs_offset(self, row: Expr, term: Expr) -> Expr:
        return row * self.tiles.lhs_stride + term

    def _rhs_offset(self, term: Expr, column: Expr) -> Expr:
        return self.tiles.rows * self.tiles.lhs_stride + term * self.tiles.columns + column

    def _row(self, i: Expr) -> Expr:
        """Threads take rows, and runs of columns, in turn: a warp then reads different banks."""
        return i * self.tiles.team[0] + self.y

    @contextlib.contextmanager
    def _own_columns(self) -> Iterator[tuple[Expr, Expr]]:
        """Each of the thread's columns: its number among them, and in the tile."""
        tiles = self.tiles
        with self.program.unrolled("part", tiles.thread_columns // RUN) as n, self._lanes() as lane:
            yield n * RUN + lane, (n * tiles.team[1] + self.x) * RUN + lane

    def _lanes(self, length: int = RUN, as_vector: bool = True) -> Loop:
        if as_vector and self.has_vectors:
            return self.program.lanes(length)
        return self.program.unrolled("lane", length)


class _Fetched:
    """What one thread fetches of a `height` by `width` chunk.

    The block's threads cover a few lines of it at a time, side by side. So a thread has one run,
    from `column` on, in each of several `lines`.
    """

    def __init__(
        self, block: Block, name: str, height: int, width: int, run: int, dtype: str
    ) -> None:
        across = width // run
        down, line = block.threads // across, block.thread // across
        self.run, self.column = run, block.thread % across * run
        self.lines = [(line + n) % height for n in range(0, height, down)]
        #: A small chunk has fewer runs than there are threads.
        self.is_own = line < height
        self.held = block.program.allocate(name, [len(self.lines), run], dtype, "local")


def _inside(number: Expr, count: Expr, tile: int) -> Expr:
    """`number`, held below `count` if the last tile hangs over the edge."""
    return number if constant(count % tile) == 0 else te.min(number, count - 1)


def _unravel(program: Program, number: Expr, shape: Sequence[Expr]) -> list[Expr]:
    """Fixed sizes give formulas, which TVM narrows to 32 bits. Others are divided just once."""
    place = unravel(number, shape)
    return place if all(constant(n) is not None for n in shape) else [*map(program.let, place)]
