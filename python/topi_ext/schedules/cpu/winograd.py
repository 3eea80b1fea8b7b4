"""The loop pattern of Winograd's convolution.

A task takes a block of 4 x 4 output tiles through every step, so the transformed data stays in its
cache. For each tile it transforms the input patch. It then multiplies the block once for each
of the patch's points, transforms each tile back, and runs the epilogue.
"""

import dataclasses
import functools
import math
import operator
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from tvm import te, tirx
from tvm.target import Target

from topi_ext.compute.arithmetic import Expr, ceil_div, constant, is_finite, unravel
from topi_ext.compute.nn.matmul import PANEL
from topi_ext.compute.nn.winograd import FACTORS, FORMS, TILE, Form, Transform, descaled
from topi_ext.compute.program import Program
from topi_ext.core.spec import as_index
from topi_ext.schedules.cpu import dots, machine
from topi_ext.schedules.cpu.tile import Dot, Operands, Tile, multiplied
from topi_ext.schedules.cpu.tiling import Config, Tiling, fit, odd_lines, span
from topi_ext.schedules.cpu.vectors import store_along
from topi_ext.schedules.formula import volume
from topi_ext.schedules.product import Product

#: A task's transformed inputs and products should stay in the L2 cache if they can.
_BLOCK_FLOATS = int(os.environ.get('WB', 96)) * 1024
#: But with fewer tiles than this to a block, the weights arrive more slowly than they are used.
_LEAST_TILES = 24
#: With fewer channels, the transforms cost more than they save. With fewer tiles in all, reading
#: the four times larger weights does.
_FEWEST_CHANNELS, _FEWEST_TILES = {1: 16, 2: int(os.environ.get('WC', 48))}, 16


class _Planes(NamedTuple):
    """A line of channels for each point of a patch or a tile."""

    buffer: Any
    stride: int
    offset: Expr = 0

    def place(self, point: Expr, channel: Expr) -> list[Expr]:
        return [as_index(point * self.stride + self.offset + channel)]

    def at(self, point: Expr, channel: Expr) -> Expr:
        return tirx.BufferLoad(self.buffer, self.place(point, channel))


def _grid(product: Product) -> list[Expr]:
    """How many tiles there are: images, down and across."""
    images, height, width = product.rows
    return [images, *(as_index(ceil_div(size, TILE)) for size in (height, width))]


def _channels(product: Product) -> tuple[int, int]:
    return int(product.depth[-1]), int(product.columns)


def _form(product: Product) -> Form:
    return FORMS[product.sums.facts.stride]


def pays(product: Product) -> bool:
    """Whether it should beat the direct sum."""
    images, height, width = (volume([size]) for size in product.rows)
    tiles = images * math.ceil(height / TILE) * math.ceil(width / TILE)
    # A tile costs as much as four pixels do directly, however few of its 16 are wanted.
    enough = tiles >= _FEWEST_TILES and images * height * width > 8 * tiles
    return enough and min(_channels(product)) >= _FEWEST_CHANNELS[product.sums.facts.stride]


def tiling(product: Product, target: Target, config: Config) -> Tiling:
    inputs, outputs = _channels(product)
    most = max(_BLOCK_FLOATS // (_form(product).patch ** 2 * (inputs + outputs)), _LEAST_TILES if product.sums.facts.stride == 1 else int(os.environ.get('WT', 12)))
    unchunked = dataclasses.replace(config, depth=inputs)
    return fit(unchunked, target, 1, math.prod(_grid(product)), outputs, most)


def winograd(product: Product, weights: Any, target: Target, tiles: Tiling) -> tirx.Stmt:
    """`weights` are those that `transform_weights` gives. A row of `tiles` is one 4 x 4 tile."""
    program, lanes = Program(), machine.vector_lanes(target, "float32")
    arithmetic, is_float = product.arithmetic, product.sums.dtype == "float32"
    # Integer sums wrap.
    dot = Dot(
        "float32" if is_float else "uint32", arithmetic.terms, dots.step_for(arithmetic, target)
    )
    tile, grid = Tile(tiles.tile_rows, tiles.tile_columns, lanes, dot), _grid(product)
    input_lanes = machine.vector_lanes(target, arithmetic.lhs)
    (inputs, outputs), count = _channels(product), math.prod(grid)
    form, points = _form(product), _form(product).patch ** 2
    depth, channel = math.ceil(inputs / input_lanes) * input_lanes, tirx.Var("channel", "int64")

    def planes(name: str, length: int, dtype: str) -> _Planes:
        stride = odd_lines(length, dtype)
        return _Planes(program.allocate(name, [points * stride], dtype), stride)

    with program.tasks([ceil_div(outputs, tiles.columns), ceil_div(count, tiles.rows)]) as (x, y):
        top, first_panel = y * tiles.rows, x * (tiles.columns // PANEL)
        height = program.bind("height", span(y, tiles.rows, count))
        width = program.bind("width", span(x, tiles.columns, outputs))
        spread = planes("spread", tiles.rows * depth, arithmetic.lhs)
        sums = planes("block", tiles.rows * tiles.columns, dot.total)
        patch = planes("patch", max(depth, tiles.columns), arithmetic.lhs)
        result = patch if is_float else planes("result", tiles.columns, dot.total)

        with program.loop("row", ceil_div(height, tile.rows) * tile.rows) as row:
            # The rows that fill up the last register tile repeat the last one.
            place = program.unravel(top + te.min(row, height - 1), grid)
            _copy_patch(program, product, place, patch, 2 * lanes)
            own = spread._replace(offset=row * depth)
            _transform(program, form.transform_input, patch, own, (form.patch,) * 2, depth, input_lanes)

        with program.grid([form.patch] * 2) as (i, j):
            point = i * form.patch + j
            matrix = program.bind("n", te.min(i, FACTORS - 1) * FACTORS + te.min(j, FACTORS - 1))
            operands = Operands(
                lambda row, k: spread.at(point, row * depth + k),
                lambda panel, k, n: weights[matrix, first_panel + panel, k, n],
                [inputs // dot.terms],
            )
            with multiplied(program, tile, operands, height, width) as registers:
                registers.store(program, lambda row, n: sums.at(point, row * tiles.columns + n))

        with program.loop("row", height) as row:
            own = sums._replace(offset=row * tiles.columns)
            _transform(program, form.transform_output, own, result, (form.patch, TILE), width, lanes)
            image, down, across = program.unravel(top + row, grid)
            sides = [span(down, TILE, product.rows[1]), span(across, TILE, product.rows[2])]
            if is_float:
                is_spoiled = tirx.Not(is_finite(_checksum(program, form, result, width, lanes)))
                with program.when(is_spoiled), program.grid(sides) as (i, j):
                    pixel = [image, down * TILE + i, across * TILE + j]
                    line = result._replace(offset=(i * TILE + j) * result.stride)
                    _sum_directly(program, product, pixel, weights, first_panel, width, line)
            with program.grid(sides) as (i, j):
                index = [image, down * TILE + i, across * TILE + j, x * tiles.columns + channel]
                total = result.at(i * TILE + j, channel)
                value = product.epilogue(index, total if is_float else descaled(total, form))
                store_along(program, channel, width, value, 2 * lanes, product.out.buffer, index)
    return program.body


def _copy_patch(
    program: Program, product: Product, tile: Sequence[Expr], patch: _Planes, lanes: int
) -> None:
    """Each pixel of the padded input, as a tap of some output sees it. It is 0 if none does."""
    (image, *corner), sizes = tile, product.rows[1:]
    channel, channels = tirx.Var("channel", "int64"), product.depth[-1]
    side, stride = _form(product).patch, product.sums.facts.stride
    with program.grid([side, side]) as (i, j):
        pixel = corner[0] * TILE * stride + i, corner[1] * TILE * stride + j
        pairs = zip(pixel, sizes, strict=True)
        output = [program.bind("i", te.min(n // stride, size - 1)) for n, size in pairs]
        taps = [n - start * stride for n, start in zip(pixel, output, strict=True)]
        value = product.lhs.at([image, *output, *taps, channel])
        index = patch.place(i * side + j, channel)
        seen = [
            tap < 3 for tap, size in zip(taps, sizes, strict=True) if (constant(size) or 1) % TILE
        ]
        with program.when(tirx.all(tirx.const(True), *seen)):
            store_along(program, channel, channels, value, lanes, patch.buffer, index)
        with program.otherwise():
            zero = tirx.const(0, patch.buffer.dtype)
            store_along(program, channel, channels, zero, lanes, patch.buffer, index)


def _transform(
    program: Program,
    transform: Transform,
    source: _Planes,
    target: _Planes,
    sides: tuple[int, int],
    channels: Expr,
    lanes: int,
) -> None:
    """From a square of points to another: first down each column, and then along each row."""
    given, side = sides
    half = _Planes(program.allocate("half", [side * given * lanes], source.buffer.dtype), lanes)
    name = functools.partial(program.bind, "x")
    with program.loop("vector", ceil_div(channels, lanes)) as vector:
        first = vector * lanes
        with program.loop("wx", given) as x, program.lanes(lanes) as lane:
            column = [name(source.at(y * given + x, first + lane)) for y in range(given)]
            for y, value in enumerate(transform(column, name)):
                program.store(half.buffer, half.place(y * given + x, lane), value)
        with program.loop("wy", side) as y, program.lanes(lanes) as lane:
            row = [name(half.at(y * given + x, lane)) for x in range(given)]
            for x, value in enumerate(transform(row, name)):
                program.store(target.buffer, target.place(y * side + x, first + lane), value)


def _checksum(program: Program, form: Form, tile: _Planes, channels: Expr, lanes: int) -> Expr:
    """The transforms spread a NaN or an infinity over a tile. This sum then shows it."""
    totals, ends = program.allocate("totals", [lanes]), form.witnesses
    with program.lanes(lanes) as lane:
        program.store(totals, [lane], 0)
    with program.loop("vector", ceil_div(channels, lanes)) as vector, program.lanes(lanes) as lane:
        terms = (tile.at(y * TILE + x, vector * lanes + lane) for y in ends for x in ends)
        program.store(totals, [lane], totals[lane] + functools.reduce(operator.add, terms))
    return functools.reduce(operator.add, (totals[as_index(lane)] for lane in range(lanes)))


def _sum_directly(
    program: Program,
    product: Product,
    pixel: Sequence[Expr],
    weights: Any,
    first_panel: Expr,
    channels: Expr,
    line: _Planes,
) -> None:
    """One pixel's `channels`, from the weights of the nine taps."""
    panels = ceil_div(channels, PANEL)
    with program.loop("panel", panels) as panel, program.lanes(PANEL) as lane:
        program.store(line.buffer, line.place(0, panel * PANEL + lane), 0)
    with program.grid([9, product.depth[-1]]) as (tap, k):
        seen = program.bind("seen", product.lhs.at([*pixel, *unravel(tap, [3, 3]), k]))
        with program.loop("panel", panels) as panel, program.lanes(PANEL) as lane:
            term = seen * weights[FACTORS**2 + tap, first_panel + panel, k, lane]
            channel = panel * PANEL + lane
            program.store(line.buffer, line.place(0, channel), line.at(0, channel) + term)
