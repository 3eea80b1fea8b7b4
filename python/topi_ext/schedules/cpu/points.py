"""The CPU loop pattern of sampling at points.

For a block of items, the pixels and weights of all taps are worked out in vectors, into a small
table. Each item then sums a vector of channels in registers. A map in planes is first repacked, a
slab of channels at a time.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import tvm
from tvm import te, tirx
from tvm.target import Target

from topi_ext.compute.arithmetic import Expr, has_weight
from topi_ext.compute.nn.indexing import ravel
from topi_ext.compute.program import Program
from topi_ext.core.spec import as_index
from topi_ext.schedules.cpu import machine, stagewise, vectors
from topi_ext.schedules.cpu.planes import repack
from topi_ext.schedules.cpu.vectors import ceil_div, scratch
from topi_ext.schedules.formula import volume
from topi_ext.schedules.kernel import Kernel
from topi_ext.schedules.lowering import ir
from topi_ext.schedules.lowering.ordering import BUCKETS, counting_sort
from topi_ext.schedules.lowering.sharing import shared
from topi_ext.schedules.lowering.transpose import Side, transposed
from topi_ext.schedules.points import Gather, in_place
from topi_ext.schedules.rule import Rule

#: Blocks are dealt out to this many tasks at most, each of which allocates its tables once.
_TASKS = 128
#: With fewer channels than this, a map is read from its planes.
_FEW_CHANNELS = 8
#: So it is if the samples are this much fewer than its pixels.
_PIXELS_PER_SAMPLE = 8
_LINE_FLOATS = 16

#: Reads the features at an image, a pixel, a group and a channel.
Read = Callable[[Sequence[Expr]], Expr]


@dataclass(frozen=True)
class Config:
    #: The channels that are summed in registers. In NCHW, they are also a slab.
    channels: int
    #: The samples of a block.
    samples: int = 256
    #: How many samples ahead pixels are asked for. 0 is not at all.
    ahead: int = 8


def default(kernel: Kernel, target: Target) -> Config:
    gather = Gather(kernel)
    lanes = machine.vector_lanes(target, gather.total.dtype)
    return Config(64 if gather.planar else 8 * lanes)


def space(kernel: Kernel, target: Target) -> dict[str, list[int]]:
    return {"channels": [16, 32, 64, 128], "samples": [64, 128, 256, 512], "ahead": [0, 4, 8, 16]}


def apply(kernel: Kernel, target: Target, config: Config) -> tirx.PrimFunc:
    gather = Gather(kernel)
    blocks = _Blocks(gather, machine.vector_lanes(target, gather.total.dtype), config)
    channels, known = gather.channels, ir.constant(gather.channels)
    body = blocks.run(lambda index: in_place(gather.features, index), as_index(0), channels)
    if gather.planar and (known or 0) >= _FEW_CHANNELS:
        images, pixels = map(as_index, gather.features.shape[:2])
        samples = math.prod(gather.items) * (blocks.samples or 4)
        body = tirx.IfThenElse(
            samples * _PIXELS_PER_SAMPLE < images * pixels, body, blocks.in_slabs()
        )
    body = ir.sequence([*blocks.sorting(), body])
    own = {gather.features: None, gather.total: None, gather.out: body}
    return stagewise.scheduled(kernel, target, stagewise.Config(), own)


class _Blocks:
    def __init__(self, gather: Gather, lanes: int, config: Config) -> None:
        self.gather, self.lanes, self.dtype = gather, lanes, gather.total.dtype
        self.tile = min(config.channels, ir.constant(gather.channels) or 1)
        self.ahead = config.ahead
        has_boxes = bool(ir.collect(gather.image, tvm.ir.TensorLoad))
        self.order = scratch("order", gather.items[:1], "int64") if has_boxes else None
        self.room = -(-config.samples // lanes) * lanes
        extents = [ir.constant(extent) for _, extent in gather.samples]
        #: Of an item; or None if they are taken a part at a time.
        self.samples = None if None in extents or volume(extents) > self.room else volume(extents)
        self.taps = [int(extent) for _, extent in gather.taps]

    def sorting(self) -> list[tirx.Stmt]:
        """Boxes are visited from the top of the first image down, to meet each other's pixels."""
        if self.order is None:
            return []
        gather, bands = self.gather, scratch("bands", self.gather.items[:1], "int64")
        images, pixels = map(as_index, gather.features.shape[:2])

        def measure(k: Expr) -> tirx.Stmt:
            names = {var: as_index(0) for var, _ in (*gather.taps, *gather.samples)}
            names |= dict(zip(gather.item, [k, *(n // 2 for n in gather.items[1:])], strict=True))

            def store(place: Expr) -> tirx.Stmt:
                band = tirx.truncdiv(place, tirx.truncdiv(images * pixels, as_index(BUCKETS)) + 1)
                return tirx.BufferStore(bands, band & BUCKETS - 1, [k])

            return shared([ir.substitute(gather.image * pixels + gather.pixel, names)], store)

        measured = ir.loop("box", gather.items[0], measure)
        return [
            tirx.AllocBuffer(bands),
            measured,
            *counting_sort(self.order, lambda k: k, lambda k: bands[k]),
        ]

    def in_slabs(self) -> tirx.Stmt:
        features, channels = self.gather.features, int(self.gather.channels)
        width = self.tile if self.tile < self.lanes else self.tile // self.lanes * self.lanes
        slab = scratch("slab", [*features.shape[:2], 1, width], self.dtype)

        def one(number: Expr) -> tirx.Stmt:
            # The last slab steps back to stay whole.
            first = te.min(number * width, channels - width)
            gathered = self.run(lambda at: slab[(*at[:3], at[3] - first)], first, as_index(width))
            return ir.sequence([repack(features, slab, first, self.lanes), gathered])

        return ir.sequence(
            [tirx.AllocBuffer(slab), ir.loop("slab", ceil_div(channels, width), one)]
        )

    def run(self, read: Read, first: Expr, count: Expr) -> tirx.Stmt:
        """`count` channels of every item. A block is some whole rows of items, or part of one."""
        images, height, width = self.gather.items
        most = self.room // self.samples if self.samples else 1
        cols = te.max(te.min(width, most), 1)
        rows = tirx.truncdiv(as_index(most), cols)
        counts = [
            images,
            *(tirx.truncdiv(n + size - 1, size) for n, size in ((height, rows), (width, cols))),
        ]
        total, table = math.prod(counts), [math.prod(self.taps), self.room]
        self.pixels, self.weights = (
            scratch("pixels", table, "int64"),
            scratch("weights", table, self.dtype),
        )
        self.sums = scratch("sums", [most, count], self.dtype)
        tasks = te.min(total, _TASKS)

        def block(n: Expr, down: Expr, across: Expr) -> tirx.Stmt:
            top, left = down * rows, across * cols
            place = top, left, te.min(height - top, rows), te.min(width - left, cols)
            n = n if self.order is None else self.order[n]
            return ir.bound(
                "block", [n, *place], functools.partial(self._block, read, first, count)
            )

        def task(number: Expr) -> tirx.Stmt:
            def blocks(start: Expr, stop: Expr) -> tirx.Stmt:
                return ir.loop(
                    "block",
                    stop - start,
                    lambda n: ir.bound("i", vectors.unravel(start + n, counts), block),
                )

            ends = [tirx.truncdiv(total * (number + n), te.max(tasks, 1)) for n in (0, 1)]
            tables = map(tirx.AllocBuffer, (self.pixels, self.weights, self.sums))
            return ir.sequence([*tables, ir.bound("end", ends, blocks)])

        return ir.loop("task", tasks, task, tirx.ForKind.PARALLEL)

    def _block(
        self,
        read: Read,
        first: Expr,
        count: Expr,
        n: Expr,
        top: Expr,
        left: Expr,
        rows: Expr,
        cols: Expr,
    ) -> tirx.Stmt:
        gather, sums, channel = self.gather, self.sums, tirx.Var("c", "int64")
        steps = [var for var, _ in gather.samples]

        def items(body: Callable[[list[Expr], Expr], tirx.Stmt]) -> tirx.Stmt:
            return vectors.nest(
                [rows, cols], lambda i, j: body([n, top + i, left + j], i * cols + j)
            )

        def write(item: list[Expr], slot: Expr) -> tirx.Stmt:
            return ir.loop("c", count, lambda c: gather.store(item, first + c, sums[slot, c]))

        if self.samples:
            extents = [extent for _, extent in gather.samples]

            def entry(i: Expr, j: Expr, *sample: Expr) -> list[Expr]:
                return [top + i, left + j, *sample]

            def add(item: list[Expr], slot: Expr) -> tirx.Stmt:
                def keep(c: Expr, value: Expr) -> tirx.Stmt:
                    if gather.planar:
                        return tirx.BufferStore(sums, value, [slot, c])
                    return gather.store(item, first + c, value)

                return self._sum(
                    read, item, slot * self.samples, as_index(self.samples), first, count, keep
                )

            table = self._tabulate(
                {gather.item[0]: n}, [*gather.item[1:], *steps], [rows, cols, *extents], entry
            )
            if not gather.planar:
                return ir.sequence([table, items(add)])
            plane = gather.items[1] * gather.items[2]
            start = (n * gather.channels + first) * plane + top * gather.items[2] + left
            sides = Side(sums, as_index(0), count), Side(gather.out.buffer, start, plane)
            written = items(write)
            if (ir.constant(count) or 0) >= _FEW_CHANNELS:
                written = transposed(*sides, rows * cols, count, self.lanes, written)
            return ir.sequence([table, items(add), written])

        item, slot = [n, top, left], as_index(0)
        known = dict(zip(gather.item, item, strict=True))

        def more(c: Expr, value: Expr) -> tirx.Stmt:
            return tirx.BufferStore(sums, sums[slot, c] + value, [slot, c])

        def in_parts(*extents: Expr) -> tirx.Stmt:
            def part(*index: Expr) -> tirx.Stmt:
                start = index[-1] * self.room
                fixed = {**known, **dict(zip(steps[:-1], index[:-1], strict=True))}
                length = te.min(extents[-1] - start, self.room)
                table = self._tabulate(fixed, steps[-1:], [length], lambda s: [start + s])
                return ir.sequence([table, self._sum(read, item, slot, length, first, count, more)])

            def whole() -> tirx.Stmt:
                table = self._tabulate(known, steps, extents, lambda *sample: list(sample))
                return ir.sequence(
                    [table, self._sum(read, item, slot, math.prod(extents), first, count, more)]
                )

            parts = vectors.nest([*extents[:-1], ceil_div(extents[-1], self.room)], part)
            return tirx.IfThenElse(math.prod(extents) <= self.room, whole(), parts)

        zero, program = tirx.const(0, self.dtype), Program()
        vectors.store_along(program, channel, count, zero, self.lanes, sums, [slot, channel])
        return ir.sequence(
            [
                program.body,
                ir.bound(
                    "samples",
                    [ir.substitute(extent, known) for _, extent in gather.samples],
                    in_parts,
                ),
                write(item, slot),
            ]
        )

    def _tabulate(
        self,
        fixed: dict[Any, Expr],
        varying: Sequence[Any],
        extents: Sequence[Expr],
        values: Callable[..., list[Expr]],
    ) -> tirx.Stmt:
        """Fill the tables for the samples of a nest of loops, whose `values` stand for `varying`.

        What differs from sample to sample is first copied into rows, and the rest is in vectors.
        """
        gather, lanes = self.gather, self.lanes
        slot, rows = tirx.Var("slot", "int64"), _Rows(varying, self.room)
        pixel, weight = (
            rows.replace(ir.substitute(x, fixed), slot) for x in (gather.pixel, gather.weight)
        )
        count = self.filled = math.prod(extents)

        def copy(*index: Expr) -> tirx.Stmt:
            names = dict(zip(varying, values(*index), strict=True))
            return rows.fill(ravel(index, extents), names)

        def vector(number: Expr, *tap: Expr) -> tirx.Stmt:
            names = {var: at for (var, _), at in zip(gather.taps, tap, strict=True)}
            place = [ravel(tap, self.taps), slot]

            def store(*entries: Expr) -> tirx.Stmt:
                tables = zip((self.pixels, self.weights), entries, strict=True)
                return ir.sequence(tirx.BufferStore(table, x, place) for table, x in tables)

            one = shared([ir.substitute(x, names) for x in (pixel, weight)], store)
            return vectors.lanes_loop(
                lanes, lambda n: ir.substitute(one, {slot: number * lanes + n})
            )

        return ir.sequence(
            [
                *rows.allocate(),
                rows.clear(tirx.truncdiv(count - 1, as_index(lanes)) * lanes, lanes),
                vectors.nest(extents, copy),
                vectors.nest([ceil_div(count, lanes), *self.taps], vector),
            ]
        )

    def _sum(
        self,
        read: Read,
        item: Sequence[Expr],
        start: Expr,
        samples: Expr,
        first: Expr,
        count: Expr,
        keep: Callable[[Expr, Expr], tirx.Stmt],
    ) -> tirx.Stmt:
        """Add up an item's entries. `keep` takes a channel, counted from `first`, and its sum."""
        known = dict(zip(self.gather.item, item, strict=True))
        place = [ir.substitute(x, known) for x in (self.gather.image, self.gather.group)]

        def tile(image: Expr, group: Expr, offset: Expr, width: int) -> tirx.Stmt:
            # Few vectors would wait for each other's sums, so the taps take turns on several.
            ways = min(max(4 * self.lanes // width, 1), math.prod(self.taps), 4)
            totals = [scratch("totals", [width], self.dtype) for _ in range(ways)]

            def tap(sample: Expr, number: int) -> tirx.Stmt:
                entry, total = (as_index(number), start + sample), totals[number % ways]

                def add(weight: Expr, pixel: Expr) -> tirx.Stmt:
                    def lane(n: Expr) -> tirx.Stmt:
                        value = read([image, pixel, group, first + offset + n])
                        return tirx.BufferStore(total, total[n] + weight * value, [n])

                    return tirx.IfThenElse(
                        has_weight(weight), vectors.lanes_loop(width, lane), None
                    )

                def ask(pixel: Expr) -> tirx.Stmt:
                    lines = (
                        read([image, pixel, group, first + offset + n])
                        for n in range(0, width, _LINE_FLOATS)
                    )
                    return ir.sequence(map(vectors.prefetch, lines))

                later = as_index(number), te.min(start + sample + self.ahead, self.filled - 1)
                asked = [ir.bound("later", [self.pixels[later]], ask)] if self.ahead else []
                return ir.sequence(
                    [*asked, ir.bound("tap", [self.weights[entry], self.pixels[entry]], add)]
                )

            def clear(total: Any) -> tirx.Stmt:
                zero = tirx.const(0, self.dtype)
                return vectors.lanes_loop(width, lambda n: tirx.BufferStore(total, zero, [n]))

            taps = range(math.prod(self.taps))
            return ir.sequence(
                [
                    *map(tirx.AllocBuffer, totals),
                    *map(clear, totals),
                    ir.loop("sample", samples, lambda n: ir.sequence(tap(n, t) for t in taps)),
                    vectors.lanes_loop(
                        width,
                        lambda n: keep(offset + n, sum((x[n] for x in totals[1:]), totals[0][n])),
                    ),
                ]
            )

        def tiles(image: Expr, group: Expr) -> tirx.Stmt:
            size = min(self.tile, ir.constant(count) or 1)
            whole, rest = tirx.truncdiv(count, as_index(size)), (ir.constant(count) or 0) % size
            main = vectors.nest([whole], lambda n: tile(image, group, n * size, size))
            return ir.sequence([main, *([tile(image, group, whole * size, rest)] if rest else [])])

        return ir.bound("place", place, tiles)


class _Rows:
    """A row of memory for each load or index that depends on the `varying` variables."""

    def __init__(self, varying: Sequence[Any], length: int) -> None:
        self._varying, self._length = set(varying), length
        self._rows: dict[Any, tuple[Any, Expr]] = {}

    def replace(self, formula: Expr, slot: Expr) -> Expr:
        """`formula`, reading entry `slot` of the rows."""

        def moved(part: Expr) -> Expr:
            if self._varying.isdisjoint(ir.collect(part, tvm.ir.Var)):
                return part
            key = str(part.ty.dtype), ir.key(part)
            if key not in self._rows:
                self._rows[key] = scratch("row", [self._length], key[0]), part
            return self._rows[key][0][slot]

        def moved_index(cast: tirx.Cast) -> Expr:
            is_index = str(cast.value.ty.dtype) == "int64"
            return moved(cast) if is_index and not ir.mentions(cast, slot) else cast

        def moved_load(load: tvm.ir.TensorLoad) -> Expr:
            narrow = str(load.ty.dtype) in ("float16", "bfloat16")
            return moved(load.astype("float32") if narrow else load)

        formula = ir.rewrite(formula, tvm.ir.TensorLoad, moved_load)
        formula = ir.rewrite(formula, tirx.Cast, moved_index)
        return ir.rewrite(
            formula, tvm.ir.Var, lambda var: moved(var) if var in self._varying else var
        )

    def allocate(self) -> list[tirx.Stmt]:
        return [tirx.AllocBuffer(row) for row, _ in self._rows.values()]

    def clear(self, start: Expr, lanes: int) -> tirx.Stmt:
        """The last vector, whose spare lanes would hold stale bits."""

        def lane(n: Expr) -> tirx.Stmt:
            return self._stores(start + n, lambda value: tirx.const(0, value.ty.dtype))

        return vectors.lanes_loop(lanes, lane)

    def fill(self, slot: Expr, names: dict[Any, Expr]) -> tirx.Stmt:
        return self._stores(slot, lambda value: ir.substitute(value, names))

    def _stores(self, slot: Expr, entry: Callable[[Expr], Expr]) -> tirx.Stmt:
        stores = [tirx.BufferStore(row, entry(value), [slot]) for row, value in self._rows.values()]
        return ir.sequence(stores or [tirx.Evaluate(0)])


RULE = Rule(default, space, apply)
