"""The loop pattern of Winograd's convolution.

A task takes a block of 4 x 4 output tiles through every step, so the transformed data stays in its
cache. For each tile it transforms the input patch. It then multiplies the block once for each of
the patch's points, transforms each tile back, and runs the epilogue.
"""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tvm import te, tirx
from tvm.target import Target

from topi_ext.compute.arithmetic import Expr, ceil_div, is_finite, unravel
from topi_ext.compute.nn.matmul import PANEL
from topi_ext.compute.nn.winograd import FACTORS, FORMS, TILE, Form, Transform, descaled
from topi_ext.compute.program import Program
from topi_ext.core.spec import as_index
from topi_ext.schedules.cpu import machine
from topi_ext.schedules.cpu.chain import Layer
from topi_ext.schedules.cpu.epilogue import VECTORS
from topi_ext.schedules.cpu.patches import EITHER, Square, patch_of, prefetch_pixel
from topi_ext.schedules.cpu.tile import Operands, Tile, multiplied
from topi_ext.schedules.cpu.tiling import Config, Tiling, fit, odd_lines, span
from topi_ext.schedules.cpu.vectors import store_along
from topi_ext.schedules.formula import volume
from topi_ext.schedules.lowering import ir
from topi_ext.schedules.product import Product

#: A task's transformed inputs and products should stay in the L2 cache if they can.
_BLOCK_FLOATS = 48 * 1024
#: With fewer tiles in all, reading the four times larger weights costs more than it saves.
_FEWEST_TILES = 16


class _Limits(NamedTuple):
    #: With fewer channels in or out, the transforms cost more than they save.
    inputs: int
    outputs: int
    #: With fewer tiles to a block, the weights arrive more slowly than they are used.
    block: int


#: By stride.
_LEAST = {1: _Limits(8, 8, 24), 2: _Limits(16, 32, 12)}


def _grid(layer: Layer) -> list[Expr]:
    """How many tiles there are: images, down and across."""
    images, height, width, _ = layer.sums.shape
    return [*map(as_index, (images, ceil_div(height, TILE), ceil_div(width, TILE)))]


def is_allowed(layer: Layer) -> bool:
    return layer.sums.facts.winograd and layer.down.stride == layer.across.stride


def pays(layer: Layer) -> bool:
    """Whether it should beat the direct sum."""
    if not is_allowed(layer):
        return False
    (images, height, width), stride = (volume([n]) for n in layer.sums.shape[:3]), layer.down.stride
    tiles, least = images * math.ceil(height / TILE) * math.ceil(width / TILE), _LEAST[stride]
    # A tile costs the same however few of its 16 pixels are wanted.
    is_full = images * height * width * 9 > tiles * (FORMS[stride].patch ** 2 + 36)
    is_wide = int(layer.source.shape[3]) >= least.inputs and layer.channels >= least.outputs
    return tiles >= _FEWEST_TILES and is_full and is_wide


def tiling(layer: Layer, target: Target, config: Config) -> Tiling:
    inputs, outputs, stride = int(layer.source.shape[3]), layer.channels, layer.down.stride
    most = _BLOCK_FLOATS // (FORMS[stride].patch ** 2 * (inputs + outputs))
    unchunked, count = dataclasses.replace(config, depth=inputs), math.prod(_grid(layer))
    return fit(unchunked, target, 1, count, outputs, max(most, _LEAST[stride].block))


def winograd(layer: Layer, weights: Any, target: Target, tiles: Tiling) -> tirx.Stmt:
    """`weights` are those that `transform_weights` gives. A row of `tiles` is one 4 x 4 tile."""
    program, product, form = Program(), layer.product, FORMS[layer.down.stride]
    assert product is not None
    tile, grid = Tile.of(product, target, tiles.tile_rows, tiles.tile_columns), _grid(layer)
    is_float, dtype, lanes = product.sums.dtype == "float32", product.lhs.dtype, tile.lanes
    if not is_float:  # Integer sums wrap.
        tile = tile._replace(dot=tile.dot._replace(total="uint32"))
    inputs, outputs, count = int(product.depth[-1]), layer.channels, math.prod(grid)
    input_lanes = machine.vector_lanes(target, dtype)
    depth, channel = math.ceil(inputs / input_lanes) * input_lanes, tirx.Var("channel", "int64")

    def square(name: str, side: int, length: int, dtype: str) -> Square:
        stride = odd_lines(length, dtype)
        buffer = program.allocate(name, [side * side * stride], dtype)
        return lambda i, j, n: buffer[as_index((i * side + j) * stride + n)]

    with program.tasks([ceil_div(outputs, tiles.columns), ceil_div(count, tiles.rows)]) as (x, y):
        top, first_panel = y * tiles.rows, x * (tiles.columns // PANEL)
        height = program.bind("height", span(y, tiles.rows, count))
        width = program.bind("width", span(x, tiles.columns, outputs))
        spread = square("spread", form.patch, tiles.rows * depth, dtype)
        sums = square("block", form.patch, tiles.rows * tiles.columns, tile.dot.total)
        spare = square("patch", form.patch, depth, dtype)
        result = square("result", TILE, tiles.columns, tile.dot.total)

        with program.loop("row", ceil_div(height, tile.rows) * tile.rows) as row:
            # The rows that fill up the last register tile repeat the last one.
            place = program.unravel(top + te.min(row, height - 1), grid)
            patch = patch_of(program, layer, place, spare, input_lanes)
            own, sides = _from(spread, row * depth), (form.patch, form.patch)
            _transform(program, form.transform_input, patch, own, sides, depth, input_lanes)

        with program.grid([form.patch] * 2) as (i, j):
            with program.when(j < TILE * layer.across.stride), program.loop("row", height) as row:
                prefetch_pixel(program, layer, unravel(top + tiles.rows + row, grid), (i, j))
            matrix = program.bind("n", te.min(i, FACTORS - 1) * FACTORS + te.min(j, FACTORS - 1))
            operands = Operands(
                lambda row, k: spread(i, j, row * depth + k),
                lambda panel, k, n: weights[matrix, first_panel + panel, k, n],
                [inputs // tile.dot.terms],
            )
            with multiplied(program, tile, operands, height, width) as registers:
                registers.store(program, lambda row, n: sums(i, j, row * tiles.columns + n))

        with program.loop("row", height) as row:
            own, sides = _from(sums, row * tiles.columns), (form.patch, TILE)
            _transform(program, form.transform_output, own, result, sides, width, lanes)
            image, down, across = program.unravel(top + row, grid)
            wanted = [span(down, TILE, product.rows[1]), span(across, TILE, product.rows[2])]
            if is_float:
                is_spoiled = tirx.Not(is_finite(_checksum(program, form, result, width, lanes)))
                with program.when(is_spoiled), program.grid(wanted) as (i, j):
                    pixel = [image, down * TILE + i, across * TILE + j]
                    line = functools.partial(result, i, j)
                    _sum_directly(program, product, pixel, weights, first_panel, width, line)
            with program.grid(wanted) as (i, j):
                index = [image, down * TILE + i, across * TILE + j, x * tiles.columns + channel]
                total = result(i, j, channel)
                value = product.epilogue(index, total if is_float else descaled(total, form))
                store_along(
                    program, channel, width, value, VECTORS * lanes, layer.out.buffer, index
                )
    return ir.importing(EITHER, program.body)


def _from(square: Square, offset: Expr) -> Square:
    return lambda i, j, n: square(i, j, offset + n)


def _transform(
    program: Program,
    transform: Transform,
    source: Square,
    target: Square,
    sides: tuple[int, int],
    channels: Expr,
    lanes: int,
) -> None:
    """From a square of points to another: first down each column, and then along each row."""
    (given, side), name = sides, functools.partial(program.bind, "x")
    half = program.allocate("half", [side, given, lanes], source(0, 0, 0).source.dtype)
    with program.loop("vector", ceil_div(channels, lanes)) as vector:
        first = vector * lanes
        with program.loop("x", given) as x, program.lanes(lanes) as lane:
            column = [name(source(y, x, first + lane)) for y in range(given)]
            for y, value in enumerate(transform(column, name)):
                program.store(half, [y, x, lane], value)
        with program.loop("y", side) as y, program.lanes(lanes) as lane:
            row = [name(half[y, as_index(x), lane]) for x in range(given)]
            for x, value in enumerate(transform(row, name)):
                program.assign(target(y, x, first + lane), value)


def _checksum(program: Program, form: Form, tile: Square, channels: Expr, lanes: int) -> Expr:
    """The transforms spread a NaN or an infinity over a tile. This sum then shows it."""
    totals, places = program.allocate("totals", [lanes]), form.witnesses
    with program.lanes(lanes) as lane:
        program.store(totals, [lane], 0)
    with program.loop("vector", ceil_div(channels, lanes)) as vector, program.lanes(lanes) as lane:
        terms = (tile(y, x, vector * lanes + lane) for y in places for x in places)
        program.store(totals, [lane], totals[lane] + functools.reduce(operator.add, terms))
    return functools.reduce(operator.add, (totals[as_index(lane)] for lane in range(lanes)))


def _sum_directly(
    program: Program,
    product: Product,
    pixel: Sequence[Expr],
    weights: Any,
    first_panel: Expr,
    channels: Expr,
    line: Callable[[Expr], Expr],
) -> None:
    """One pixel's `channels`, from the weights of the nine taps."""
    panels = ceil_div(channels, PANEL)
    with program.loop("panel", panels) as panel, program.lanes(PANEL) as lane:
        program.assign(line(panel * PANEL + lane), 0)
    with program.grid([9, product.depth[-1]]) as (tap, k):
        seen = program.bind("seen", product.lhs.at([*pixel, *unravel(tap, [3, 3]), k]))
        with program.loop("panel", panels) as panel, program.lanes(PANEL) as lane:
            total = line(panel * PANEL + lane)
            program.assign(
                total, total + seen * weights[FACTORS**2 + tap, first_panel + panel, k, lane]
            )
