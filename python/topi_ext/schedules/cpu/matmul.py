"""The loop pattern of matrix products, and so of convolutions.

The rhs comes packed already, in panels of `PANEL` columns. A task computes one block of the result,
and takes the terms of its sums a chunk at a time:

1. Packing copies the chunk of the block's rows of the lhs, which is where im2col, padding, concats
   and transposes are resolved. An lhs that lies in rows already is read in place.
2. `tile.multiplied` adds the chunk to the block, a register tile at a time.
3. After the last chunk, the epilogue applies the bias and the activation, and stores the block.
   A short epilogue of a sum with one chunk takes each tile straight from the registers.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tvm
from tvm import te, tirx
from tvm.target import Target

from topi_ext.compute.arithmetic import Expr, ceil_div, constant
from topi_ext.compute.nn.indexing import ravel, replaced
from topi_ext.compute.nn.matmul import PANEL
from topi_ext.compute.program import Program
from topi_ext.core.spec import as_index
from topi_ext.schedules.cpu import dots
from topi_ext.schedules.cpu.epilogue import Epilogue, fits_registers, is_short
from topi_ext.schedules.cpu.prefetching import prefetch_run, streamed
from topi_ext.schedules.cpu.tile import Operands, Sums, Tile, multiplied
from topi_ext.schedules.cpu.tiling import (
    Config,
    Tiling,
    ends_whole,
    fit,
    is_worth_threads,
    odd_lines,
    span,
)
from topi_ext.schedules.cpu.vectors import store_along
from topi_ext.schedules.formula import Formula, volume
from topi_ext.schedules.lowering import ir
from topi_ext.schedules.product import Product

#: Beside a longer sum, a pass over the block costs too little to be worth the code that saves it.
_SHORT_SUM = 256
#: Rows so far apart fall in few cache sets. A copy that serves so many columns then pays.
_ALIASED_BYTES, _MANY_COLUMNS = 1024, 128


def tiling(product: Product, target: Target, config: Config) -> Tiling:
    # A chunk takes the same bytes in any type.
    config = dataclasses.replace(config, depth=config.depth * product.arithmetic.terms)
    if all(constant(size) is not None for size in product.depth):  # No chunk exceeds the whole sum.
        config = dataclasses.replace(config, depth=min(config.depth, volume(product.depth)))
    return fit(config, target, volume(product.batch), product.row_count, product.columns)


class _Chunks(NamedTuple):
    """How the terms of a sum are cut into chunks, each of which is packed and multiplied in turn.

    The terms are (*taps, channel), as in a convolution. A plain product has no taps.
    """

    #: A chunk has one of each outer tap, all the inner taps, and up to `length` channels.
    outer_taps: Sequence[Expr]
    inner_taps: Sequence[Expr]
    length: int

    @staticmethod
    def of(depth: Sequence[Expr], most_terms: int) -> "_Chunks":
        *taps, channels = depth
        fitting = (n for n in range(len(taps)) if volume(depth[n:]) <= most_terms)
        outer = next(fitting, len(taps))
        known = constant(channels)
        length = known if known is not None and known <= most_terms else most_terms // 2
        return _Chunks(taps[:outer], taps[outer:], length)


def matmul(product: Product, target: Target, tiles: Tiling) -> tirx.Stmt:
    program, tile = Program(), Tile.of(product, target, tiles.tile_rows, tiles.tile_columns)
    arithmetic, lanes, dot = product.arithmetic, tile.lanes, tile.dot
    chunks, channels = _Chunks.of(product.depth, tiles.depth), product.depth[-1]
    chunk_counts = [*chunks.outer_taps, ceil_div(channels, chunks.length)]
    has_chunks = any(constant(count) != 1 for count in chunk_counts)
    taps_in_chunk, offset = volume(chunks.inner_taps), _offset_in_rows(product)
    is_aliased = volume([channels]) * tvm.DataType(arithmetic.lhs).itemsize % _ALIASED_BYTES == 0
    must_pack = offset is None or (is_aliased and tiles.columns >= _MANY_COLUMNS)
    row_count = constant(product.row_count)
    has_spare_rows = row_count is None or row_count % tile.rows != 0
    # A row that is tested or clamped needs an address of its own, and there are too few registers.
    steps_back = has_spare_rows and not has_chunks and ends_whole(row_count, tiles.rows, tile.rows)
    has_spare_rows &= not steps_back
    packed_stride = odd_lines(taps_in_chunk * chunks.length, arithmetic.lhs)
    block_stride = odd_lines(tiles.columns)
    in_registers = (
        not has_chunks
        and is_short(product.out)
        and _is_flat(product, product.out)
        and fits_registers(product.columns, tile)
        and volume(product.depth) <= _SHORT_SUM
    )
    blocks = ceil_div(product.columns, tiles.columns), ceil_div(product.row_count, tiles.rows)

    threaded = is_worth_threads(product.sums)
    # A thread keeps to its rows, as in the layers around it, unless the weights, which come from
    # further away, are large beside them.
    order = 1 if 4 * volume([product.columns]) > volume(product.rows) else -1
    with program.tasks([*product.batch, *blocks[::order]], threaded) as (*batch, a, b):
        x, y = (a, b)[::order]
        top, left = y * tiles.rows, x * tiles.columns
        height = program.bind("height", span(y, tiles.rows, product.row_count))
        width = program.bind("width", span(x, tiles.columns, product.columns))
        packed = program.allocate("packed", [tiles.rows * packed_stride], arithmetic.lhs)
        block = program.allocate("block", [tiles.rows * block_stride], dot.total)
        # `store_along` opens a loop over it, two vectors at a time, each time that it is called.
        column = tirx.Var("column", "int64")
        if has_chunks:
            zero = tirx.const(0, dot.total)
            store_along(program, column, tiles.rows * block_stride, zero, lanes, block, [column])

        def in_block(row: Expr, n: Expr) -> Expr:
            return block[row * block_stride + n]

        def in_row(row: Expr) -> Callable[[Expr, Expr], tirx.BufferStore]:
            place = [*batch, *_place(program, product, product.out, top + row)]
            return lambda n, total: product.store([*place, left + n], total)

        epilogue = Epilogue(in_row, height, width)
        with program.grid(chunk_counts) as (*outer_tap, chunk):
            first_channel, length = chunk * chunks.length, span(chunk, chunks.length, channels)
            if must_pack:
                with program.loop("row", ceil_div(height, tile.rows) * tile.rows) as row:
                    # The rows that fill up the last tile repeat the last row.
                    place = _place(program, product, product.lhs, top + te.min(row, height - 1))
                    with program.grid(chunks.inner_taps) as tap:
                        index = [*batch, *place, *outer_tap, *tap, first_channel + column]
                        at = row * packed_stride + ravel(tap, chunks.inner_taps) * chunks.length
                        value = product.lhs.at(index)
                        store_along(
                            program, column, length, value, 2 * lanes, packed, [at + column]
                        )

            def lhs(row: Expr, k: Expr) -> Expr:
                if must_pack:
                    return packed[row * packed_stride + k]
                row = te.min(row, height - 1) if has_spare_rows else row
                return _in_row(
                    product.lhs.value.source, batch, top + row, offset + first_channel + k
                )

            first_panel = x * (tiles.columns // PANEL)
            first_term = (
                ravel(outer_tap, chunks.outer_taps) * taps_in_chunk * channels + first_channel
            )
            operands = Operands(
                lhs,
                lambda panel, k, n: product.panels[
                    (*batch, first_panel + panel, first_term // dot.terms + k, n)
                ],
                [taps_in_chunk * length // dot.terms],
            )
            earlier = in_block if has_chunks else None
            with multiplied(
                program, tile, operands, height, width, earlier, steps_back=steps_back
            ) as sums:
                if not has_chunks and blocks[0] == 1:
                    _prefetch_next_block(program, product, tiles, y, sums)
                if in_registers:
                    epilogue.from_registers(program, sums, has_spare_rows)
                else:
                    sums.store(program, in_block)
        if not in_registers:
            epilogue.from_block(program, in_block, lanes)
    return dots.with_definitions(program.body, arithmetic, target)


def _prefetch_next_block(
    program: Program, product: Product, tiles: Tiling, block: Expr, sums: Sums
) -> None:
    """A block reads about the same part of each source as it writes of the result."""
    rows, down = constant(product.row_count), tiles.rows // tiles.tile_rows
    number = sums.left // tiles.tile_columns * down + sums.top // tiles.tile_rows
    count = down * (tiles.columns // tiles.tile_columns)
    if not rows or product.batch:
        return
    for source in (load.source for load in streamed(product.lhs)):
        part = volume(source.shape) * tiles.rows // rows
        start = (block + 1) * part + number * ceil_div(part, count)
        first = source[(*[as_index(0)] * (len(source.shape) - 1), start)]
        prefetch_run(program, first, ceil_div(part, count))


def _is_flat(product: Product, stage: Formula) -> bool:
    """Whether the lhs or the epilogue needs only a row's number, and not its place in a map."""
    rank = len(product.batch) + len(product.rows)
    axes = stage.axes[len(product.batch) : rank]
    moving = {x.source for x in stage.loads if any(ir.mentions(x, axis) for axis in axes)}
    rest = ir.redirect(stage.value, {x: lambda _, x=x: tirx.Var("x", x.dtype) for x in moving})
    return len(axes) == 1 or (
        all(stage.reads_in_place(source, rank) for source in moving)
        and not any(ir.mentions(x, axis) for x in (rest, *_inner(stage, rank)) for axis in axes)
    )


def _inner(stage: Formula, rank: int) -> list[Expr]:
    return [index for load in stage.loads for index in list(load.indices)[rank:]]


def _place(program: Program, product: Product, stage: Formula, row: Expr) -> list[Expr]:
    """The indices of a row. If it can, the last long one runs on past its axis: none is divided."""
    long = [axis for axis, size in enumerate(product.rows) if constant(size) != 1]
    if not (long and _is_flat(product, stage)):
        return program.unravel(row, product.rows)
    return replaced([as_index(0)] * len(product.rows), long[-1], row)


def _offset_in_rows(product: Product) -> int | None:
    """If each row of the lhs is a run of a tensor's row, where it starts. It then needs no copy."""
    load, rank = product.lhs.value, len(product.batch) + len(product.rows)
    if not isinstance(load, tvm.ir.TensorLoad) or volume(product.depth[:-1]) != 1:
        return None
    if len(load.indices) != rank + 1 or not product.lhs.reads_in_place(load.source, rank):
        return None
    return constant(ir.simplify(load.indices[-1] - product.lhs.axes[-1]))


def _in_row(buffer: Any, batch: Sequence[Expr], row: Expr, column: Expr) -> Expr:
    """An element of a (*batch, *rows, columns) buffer, with the rows numbered straight through."""
    # The last index runs on past its axis, which saves dividing the row's number.
    zeros = [as_index(0)] * (len(buffer.shape) - len(batch) - 1)
    return tirx.BufferLoad(buffer, [*batch, *zeros, row * buffer.shape[-1] + column])
