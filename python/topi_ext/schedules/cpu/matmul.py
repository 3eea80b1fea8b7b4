"""The loop pattern of matrix products, and so of convolutions.

The rhs comes packed already, in panels of `PANEL` columns. A task computes one block of the result,
and takes the terms of its sums a chunk at a time:

1. Packing copies the chunk of the block's rows of the lhs, which is where im2col, padding, concats
   and transposes are resolved. An lhs that lies in rows already is read in place.
2. `tile.multiply` adds the chunk to the block, a register tile at a time.
3. After the last chunk, the epilogue applies the bias and the activation, and stores the block.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import tvm
from tvm import te, tirx
from tvm.target import Target

from topi_ext.compute.arithmetic import Expr, ceil_div, constant
from topi_ext.compute.nn.indexing import ravel
from topi_ext.compute.nn.matmul import PANEL
from topi_ext.compute.nn.quantized import BYTES
from topi_ext.compute.program import Program
from topi_ext.core.spec import as_index
from topi_ext.schedules.cpu import dots, machine
from topi_ext.schedules.cpu.tile import Dot, Operands, Tile, multiply
from topi_ext.schedules.cpu.tiling import Config, Tiling, fit, odd_lines, span
from topi_ext.schedules.cpu.vectors import store_along
from topi_ext.schedules.formula import volume
from topi_ext.schedules.lowering import ir
from topi_ext.schedules.product import Product

#: Below this many multiplications, waking the other threads costs more than it saves.
_THREADED = 1 << 18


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
    program, lanes = Program(), machine.vector_lanes(target, "float32")
    arithmetic = product.arithmetic
    dot = Dot(product.sums.dtype, arithmetic.terms, dots.step_for(arithmetic, target))
    tile = Tile(tiles.tile_rows, tiles.tile_columns, lanes, dot)
    chunks, channels = _Chunks.of(product.depth, tiles.depth), product.depth[-1]
    chunk_counts = [*chunks.outer_taps, ceil_div(channels, chunks.length)]
    has_chunks = any(constant(count) != 1 for count in chunk_counts)
    taps_in_chunk, offset = volume(chunks.inner_taps), _offset_in_rows(product)
    must_pack = offset is None
    row_count = constant(product.row_count)
    has_spare_rows = row_count is None or row_count % tile.rows != 0
    packed_stride = odd_lines(taps_in_chunk * chunks.length, arithmetic.lhs)
    block_stride = odd_lines(tiles.columns)
    blocks = ceil_div(product.columns, tiles.columns), ceil_div(product.row_count, tiles.rows)

    threaded = product.sums.work >= _THREADED
    with program.tasks([*product.batch, *blocks], threaded) as (*batch, x, y):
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

        with program.grid(chunk_counts) as (*outer_tap, chunk):
            first_channel, length = chunk * chunks.length, span(chunk, chunks.length, channels)
            if must_pack:
                with program.loop("row", ceil_div(height, tile.rows) * tile.rows) as row:
                    # The rows that fill up the last tile repeat the last row.
                    place = program.unravel(top + te.min(row, height - 1), product.rows)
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
                lambda row, n: block[row * block_stride + n],
            )
            steps = taps_in_chunk * length // dot.terms
            multiply(program, tile, operands, height, width, steps, has_chunks)

        with program.loop("row", height) as row:
            index = [*batch, *program.unravel(top + row, product.rows), left + column]
            total = block[row * block_stride + column]
            value = product.epilogue(index, total)
            # A core overlaps the iterations of short loops, and not those of one long formula.
            while cut := _first_rounding(value, total):
                step, value = cut
                store_along(program, column, width, step, 4 * lanes, block, total.indices)
            store_along(program, column, width, value, 2 * lanes, product.out.buffer, index)
    return dots.with_definitions(program.body, arithmetic, target)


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
