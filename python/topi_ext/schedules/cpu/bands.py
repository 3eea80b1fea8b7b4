"""The loop pattern of pools, depthwise layers and small convolutions, and of chains of them.

A task takes a band of the result's rows, one row at a time. Each layer keeps the rows that its
window covers in a ring, with their padding around them, so its inner loops have no conditions and
need no im2col. When it needs another row it copies one in, or has the layer before it compute one.
What passes between two layers of a chain so stays in the cache.
"""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from tvm import te, tirx
from tvm.target import Target

from topi_ext.compute.arithmetic import Expr, ceil_div, constant
from topi_ext.compute.program import Program
from topi_ext.core.spec import as_index
from topi_ext.schedules.cpu import dots, machine
from topi_ext.schedules.cpu.banding import Plan
from topi_ext.schedules.cpu.chain import Layer
from topi_ext.schedules.cpu.epilogue import Epilogue, fits_registers, is_short
from topi_ext.schedules.cpu.prefetching import is_streamed, prefetch_run
from topi_ext.schedules.cpu.ring import Ring
from topi_ext.schedules.cpu.tile import Operands, Sums, Tile, multiplied
from topi_ext.schedules.cpu.tiling import span
from topi_ext.schedules.formula import Formula
from topi_ext.schedules.lowering import ir

#: Gives the place of (x, channel) in the row that is being computed.
Row = Callable[[Expr, Expr], Expr]


class _Step(NamedTuple):
    layer: Layer
    tile: Tile
    ring: Ring


def bands(layers: Sequence[Layer], target: Target, plan: Plan) -> tirx.Stmt:
    program, first = Program(), 0
    for last, count in plan.groups:
        group = list(layers[first : last + 1])
        if first:  # The chain is cut here, and the map between is stored whole.
            group[0] = group[0]._replace(source=Formula.copy(group[0].source.buffer))
        if last + 1 < len(layers):
            program.add(tirx.AllocBuffer(group[-1].out.buffer))
        _group(program, group, plan.tiles[first : last + 1], count, target)
        first = last + 1
    body = program.body
    for arithmetic in {x.product.arithmetic for x in layers if x.product}:
        body = dots.with_definitions(body, arithmetic, target)
    return body


def _group(
    program: Program, layers: Sequence[Layer], tiles: Sequence[Tile], count: int, target: Target
) -> None:
    """Layers that a task takes through together. Each image has `count` bands."""
    out, lanes = layers[-1].out, machine.vector_lanes(target, "float32")
    images, height = map(as_index, out.shape[:2])
    with program.tasks([images, count]) as (image, band):
        rings = [Ring(program, x, tile.rows, lanes) for x, tile in zip(layers, tiles, strict=True)]
        steps = [*map(_Step, layers, tiles, rings)]
        top, bottom = (tirx.truncdiv(height * n, as_index(count)) for n in (band, band + 1))
        with program.counted("y", bottom - top, start=top) as y:
            _row(program, steps, image, y, lambda x, c: out.buffer[image, y, x, c], lanes)


def _row(
    program: Program, steps: Sequence[_Step], image: Expr, y: Expr, result: Row, lanes: int
) -> None:
    """Row `y` of the last of these layers."""
    *earlier, (layer, tile, ring) = steps
    with ring.advanced(y) as (row, place):
        if earlier:
            _row(program, earlier, image, row, place, lanes)
        else:
            ring.copy_in(image, row, place)

    width, channels = program.bind("width", layer.sums.shape[2]), as_index(layer.channels)
    with program.loop("tile", ceil_div(width, tile.rows)) as number:
        left, count = number * tile.rows, as_index(tile.rows)
        if constant(width) is None:
            count = program.bind("count", span(number, tile.rows, width))
        elif int(width) % tile.rows:  # The last tile steps back, and no tile is wider than a row.
            left = program.variable("left", te.min(left, width - tile.rows))
        if not earlier:
            ring.prefetch(image, left, tile.rows)
        ahead = result(left + 2 * tile.rows, as_index(0))
        if ahead.source.same_as(layer.out.buffer) and is_streamed(ahead.source):
            prefetch_run(program, ahead, tile.rows * channels)

        def in_pixel(x: Expr) -> Callable[[Expr, Expr], tirx.BufferStore]:
            def store(channel: Expr, total: Expr) -> tirx.BufferStore:
                value = layer.out.at([image, y, left + x, channel])
                place = result(left + x, channel)
                value = ir.redirect(value, {layer.sums.buffer: lambda _: total})
                return tirx.BufferStore(place.source, value, place.indices)

            return store

        epilogue = Epilogue(in_pixel, count, channels)
        in_registers = is_short(layer.out) and (not layer.product or fits_registers(channels, tile))
        stride = math.ceil(layer.channels / tile.columns) * tile.columns
        block = program.allocate("block", [tile.rows * stride], tile.dot.total)
        summed = _convolved if layer.product else _reduced
        with summed(program, steps[-1], [image, y, left]) as sums:
            if in_registers:
                epilogue.from_registers(program, sums, constant(width) is None)
            else:
                sums.store(program, lambda x, channel: block[x * stride + channel])
        if not in_registers:
            epilogue.from_block(program, lambda x, channel: block[x * stride + channel], lanes)


def _convolved(program: Program, step: _Step, pixel: Sequence[Expr]) -> Any:
    """Loops over the columns of a product, for a tile's pixels from `pixel` on."""
    (layer, tile, ring), left = step, pixel[2]
    across, product, depth = layer.across, layer.product, ring.channels // step.tile.dot.terms
    assert product is not None
    # The taps of a row make one run, if their channels follow each other.
    is_run = across.dilation == 1 and not ring.is_planar
    steps = [layer.down.size, *([1, across.size * depth] if is_run else [across.size, depth])]

    def lhs(x: Expr, down: Expr, tap: Expr, channel: Expr) -> Expr:
        return ring.seen(down, (left + x) * across.stride + tap * across.dilation, channel)

    operands = Operands(lhs, lambda *index: product.panels[index], steps)
    return multiplied(program, tile, operands, tile.rows, layer.channels)


@contextlib.contextmanager
def _reduced(program: Program, step: _Step, pixel: Sequence[Expr]) -> Iterator[Sums]:
    """The same for a layer that keeps its channels apart, a vector of them at a time."""
    (layer, tile, ring), (image, y, left) = step, pixel
    sums, across, lanes = layer.sums, layer.across, tile.columns
    # In this order a pixel is loaded once, and serves all its taps.
    reads = sorted(
        (x * across.stride + tap * across.dilation, x, tap)
        for x in range(tile.rows)
        for tap in range(across.size)
    )
    with program.loop("vector", ceil_div(layer.channels, lanes)) as vector:
        first = vector * lanes
        if layer.channels % lanes:  # The last vector steps back to stay whole.
            first = program.bind("first", te.min(first, layer.channels - lanes))
        totals = [program.allocate("sums", [lanes], sums.dtype) for _ in range(tile.rows)]
        for total in totals:
            with program.lanes(lanes) as lane:
                program.store(total, [lane], sums.init)
        with program.grid([layer.down.size]) as (down,):
            for column, x, tap in reads:
                with program.lanes(lanes) as lane:
                    seen = ring.seen(down, left * across.stride + column, first + lane)
                    term = ir.redirect(sums.value, {layer.source.buffer: lambda _, at=seen: at})
                    taps = dict(zip(dict(sums.steps), (down, as_index(tap)), strict=True))
                    term = sums.bound(ir.substitute(term, taps), [image, y, left + x, first + lane])
                    program.store(totals[x], [lane], sums.combine(totals[x][lane], term))
        yield Sums(as_index(0), first, {(x, 0): total for x, total in enumerate(totals)})
