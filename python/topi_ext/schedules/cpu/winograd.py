"""The loop pattern of Winograd's convolution: a task takes a strip of tiles through every step."""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from tvm import te, tirx
from tvm.target import Target

from topi_ext.compute.arithmetic import Expr, is_finite, real
from topi_ext.compute.nn.matmul import PANEL
from topi_ext.compute.nn.winograd import PATCH, TILE, transform_input, transform_output
from topi_ext.core.spec import as_index
from topi_ext.schedules.cpu import machine, vectors
from topi_ext.schedules.cpu.matmul import first_panel, multiply, odd_lines, span
from topi_ext.schedules.cpu.tiling import Config, Tiling, fit
from topi_ext.schedules.cpu.vectors import ceil_div
from topi_ext.schedules.formula import Formula, volume
from topi_ext.schedules.lowering import ir

#: A task's transformed inputs and products should stay in the L2 cache if they can.
_STRIP_FLOATS = 96 * 1024
#: But with fewer tiles than this to a strip, the weights arrive more slowly than they are used.
_LEAST_TILES = 24
#: With fewer channels, the transforms cost more than they save. With fewer tiles in all, reading
#: the four times larger weights does.
_FEWEST_CHANNELS, _FEWEST_TILES = 16, 16


def _grid(product: Formula) -> list[Expr]:
    """How many tiles there are: images, down and across."""
    images, height, width, _ = product.shape
    return [images, *(as_index(ceil_div(size, TILE)) for size in (height, width))]


def _channels(product: Formula) -> tuple[int, int]:
    return int(product.steps[-1][1]), int(product.shape[-1])


def pays(product: Formula) -> bool:
    """Whether it should beat the direct sum."""
    images, height, width = (volume([size]) for size in product.shape[:3])
    tiles = images * math.ceil(height / TILE) * math.ceil(width / TILE)
    # A tile costs as much as four pixels do directly, however few of its 16 are wanted.
    enough = tiles >= _FEWEST_TILES and images * height * width > 8 * tiles
    return enough and min(_channels(product)) >= _FEWEST_CHANNELS


def tiling(product: Formula, target: Target, config: Config) -> Tiling:
    inputs, outputs = _channels(product)
    most = max(_STRIP_FLOATS // (PATCH * PATCH * (inputs + outputs)), _LEAST_TILES)
    whole = dataclasses.replace(config, depth=inputs)
    return fit(whole, target, 1, math.prod(_grid(product)), outputs, most)


def winograd(
    left: Formula, product: Formula, out: Formula, panels: Any, target: Target, config: Tiling
) -> tirx.Stmt:
    """As `matmul.matmul`, with `panels` of the weights that `transform_weights` gives."""
    lanes, points = machine.vector_lanes(target, "float32"), PATCH * PATCH
    grid, (inputs, outputs) = _grid(product), _channels(product)
    tiles = math.prod(grid)
    depth, line = math.ceil(inputs / lanes) * lanes, config.columns
    spread_stride, sums_stride = odd_lines(config.rows * depth), odd_lines(config.rows * line)
    spread, sums = (
        vectors.scratch("spread", [points * spread_stride]),
        vectors.scratch("block", [points * sums_stride]),
    )
    patch_stride = odd_lines(max(depth, line))
    patch, var = vectors.scratch("patch", [points * patch_stride]), tirx.Var("n", "int64")

    def share(across: Expr, down: Expr, height: Expr, width: Expr) -> tirx.Stmt:
        def at_tile(row: Expr, body: Callable[..., tirx.Stmt]) -> tirx.Stmt:
            return ir.bound("i", vectors.unravel(down * config.rows + row, grid), body)

        def take(row: Expr) -> tirx.Stmt:
            def copy(image: Expr, *tile: Expr) -> tirx.Stmt:
                def pixel(y: Expr, x: Expr) -> tirx.Stmt:
                    def store(value: Expr) -> tirx.Stmt:
                        place = (y * PATCH + x) * patch_stride + var
                        return vectors.store_along(var, 0, inputs, value, 2 * lanes, patch, [place])

                    return _padded(
                        left, image, (tile[0] * TILE + y, tile[1] * TILE + x), var, store
                    )

                return vectors.nest([PATCH, PATCH], pixel)

            transformed = _transform(
                transform_input,
                PATCH,
                lanes,
                depth,
                (patch, 0, patch_stride),
                (spread, row * depth, spread_stride),
            )
            # The tiles that fill up the last register tile repeat the last one.
            return ir.sequence([at_tile(te.min(row, height - 1), copy), transformed])

        def point(y: Expr, x: Expr) -> tirx.Stmt:
            return multiply(
                config,
                lanes,
                (height, width, inputs),
                lambda row, k: spread[(y * PATCH + x) * spread_stride + row * depth + k],
                lambda panel, k, lane: panels[
                    y * PATCH + x, first_panel(across, config) + panel, k, lane
                ],
                (sums, lambda row, column: (y * PATCH + x) * sums_stride + row * line + column),
            )

        def give(row: Expr) -> tirx.Stmt:
            def finish(image: Expr, *tile: Expr) -> tirx.Stmt:
                def pixel(y: Expr, x: Expr) -> tirx.Stmt:
                    index = [image, tile[0] * TILE + y, tile[1] * TILE + x, across * line + var]
                    total = patch[(y * TILE + x) * patch_stride + var]
                    value = (
                        total
                        if out is product
                        else ir.redirect(out.at(index), {product.buffer: lambda _: total})
                    )
                    return vectors.store_along(var, 0, width, value, 2 * lanes, out.buffer, index)

                def directly(y: Expr, x: Expr) -> tirx.Stmt:
                    place = [image, tile[0] * TILE + y, tile[1] * TILE + x]
                    total = patch, (y * TILE + x) * patch_stride
                    return _direct_sum(
                        left, place, panels, first_panel(across, config), width, total
                    )

                sides = [span(n, TILE, size) for n, size in zip(tile, out.shape[1:3], strict=True)]
                again = _unless_finite(
                    patch, patch_stride, width, lanes, vectors.nest(sides, directly)
                )
                return ir.sequence([again, vectors.nest(sides, pixel)])

            transformed = _transform(
                transform_output,
                TILE,
                lanes,
                width,
                (sums, row * line, sums_stride),
                (patch, 0, patch_stride),
            )
            return ir.sequence([transformed, at_tile(row, finish)])

        return ir.sequence(
            [
                *map(tirx.AllocBuffer, (spread, sums, patch)),
                ir.loop("row", ceil_div(height, config.tile_rows) * config.tile_rows, take),
                vectors.nest([PATCH, PATCH], point),
                ir.loop("row", height, give),
            ]
        )

    def task(across: Expr, down: Expr) -> tirx.Stmt:
        size = span(down, config.rows, tiles), span(across, line, outputs)
        return ir.bound("count", size, lambda *counts: share(across, down, *counts))

    return vectors.tasks([ceil_div(outputs, line), ceil_div(tiles, config.rows)], True, task)


def _unless_finite(patch: Any, stride: int, width: Expr, lanes: int, body: tirx.Stmt) -> tirx.Stmt:
    """The transforms spread a NaN or an infinity over a tile. Between them, its corners see all."""
    probe = vectors.scratch("probe", [lanes])

    def add(vector: Expr) -> tirx.Stmt:
        def corners(lane: Expr) -> tirx.Stmt:
            ends = (0, TILE - 1)
            values = (
                patch[(y * TILE + x) * stride + vector * lanes + lane] for y in ends for x in ends
            )
            return tirx.BufferStore(probe, sum(values, probe[lane]), [lane])

        return vectors.lanes_loop(lanes, corners)

    total = functools.reduce(operator.add, (probe[as_index(lane)] for lane in range(lanes)))
    return ir.sequence(
        [
            tirx.AllocBuffer(probe),
            vectors.lanes_loop(lanes, lambda lane: tirx.BufferStore(probe, real(0), [lane])),
            ir.loop("vector", ceil_div(width, lanes), add),
            tirx.IfThenElse(tirx.Not(is_finite(total)), body, None),
        ]
    )


def _direct_sum(
    left: Formula,
    pixel: Sequence[Expr],
    panels: Any,
    first: Expr,
    width: Expr,
    total: Sequence[Any],
) -> tirx.Stmt:
    """One pixel's `width` channels, from panel `first` on. `total` is a buffer and an offset."""
    buffer, start = total

    def each_panel(value: Callable[[Expr, Expr, Expr], Expr]) -> tirx.Stmt:
        def store(panel: Expr, lane: Expr) -> tirx.Stmt:
            place = start + panel * PANEL + lane
            return tirx.BufferStore(buffer, value(buffer[place], first + panel, lane), [place])

        count = ceil_div(width, PANEL)
        return ir.loop(
            "panel", count, lambda n: vectors.lanes_loop(PANEL, functools.partial(store, n))
        )

    def step(tap: Expr, k: Expr) -> tirx.Stmt:
        def add(seen: Expr) -> tirx.Stmt:
            return each_panel(
                lambda so_far, n, lane: so_far + seen * panels[PATCH * PATCH + tap, n, k, lane]
            )

        return ir.bound("seen", [left.at([*pixel, *vectors.unravel(tap, [3, 3]), k])], add)

    steps = vectors.nest([9, left.shape[-1]], step)
    return ir.sequence([each_panel(lambda *_: real(0)), steps])


def _padded(
    left: Formula,
    image: Expr,
    pixel: Sequence[Expr],
    channel: Expr,
    store: Callable[[Expr], tirx.Stmt],
) -> tirx.Stmt:
    """Store a pixel of the padded input, as a tap of some output sees it, or 0 if none does."""
    sizes = left.shape[1:3]
    seers = [te.min(n, size - 1) for n, size in zip(pixel, sizes, strict=True)]

    def read(*output: Expr) -> tirx.Stmt:
        taps = [n - seer for n, seer in zip(pixel, output, strict=True)]
        seen = store(left.at([image, *output, *taps, channel]))
        overhanging = (ir.constant(size) is None or int(size) % TILE for size in sizes)
        inside = [tap < 3 for tap, may in zip(taps, overhanging, strict=True) if may]
        return tirx.IfThenElse(tirx.all(*inside), seen, store(real(0))) if inside else seen

    return ir.bound("i", seers, read)


def _transform(
    transform: Callable[..., list[Expr]],
    side: int,
    lanes: int,
    channels: Expr,
    source: Sequence[Any],
    target: Sequence[Any],
) -> tirx.Stmt:
    """From 6 x 6 points to `side` x `side`. Each end is a buffer, an offset and a stride."""
    half = vectors.scratch("half", [side * PATCH * lanes])

    def line(
        read: Callable[[int, Expr], Expr], buffer: Any, place: Callable[[int, Expr], Expr]
    ) -> tirx.Stmt:
        def body(lane: Expr) -> tirx.Stmt:
            statements = []

            def name(value: Expr) -> Expr:
                statements.append(tirx.Bind(tirx.Var("x", value.ty), value))
                return statements[-1].var

            values = transform([name(read(n, lane)) for n in range(PATCH)], name)
            return ir.sequence(
                [
                    *statements,
                    *(
                        tirx.BufferStore(buffer, value, [as_index(place(n, lane))])
                        for n, value in enumerate(values)
                    ),
                ]
            )

        return vectors.lanes_loop(lanes, body)

    def vector(number: Expr) -> tirx.Stmt:
        def at(end: Sequence[Any], point: Expr, lane: Expr) -> Expr:
            return point * end[2] + end[1] + number * lanes + lane

        def column(x: Expr) -> tirx.Stmt:
            return line(
                lambda y, n: source[0][at(source, y * PATCH + x, n)],
                half,
                lambda y, n: (y * PATCH + x) * lanes + n,
            )

        def row(y: Expr) -> tirx.Stmt:
            return line(
                lambda x, n: half[(y * PATCH + x) * lanes + n],
                target[0],
                lambda x, n: at(target, y * side + x, n),
            )

        return ir.sequence([ir.loop("x", PATCH, column), ir.loop("y", side, row)])

    return ir.sequence(
        [tirx.AllocBuffer(half), ir.loop("vector", ceil_div(channels, lanes), vector)]
    )
