"""The CPU loop pattern of sampling at points.

For a block of items, the pixels and weights of all taps are worked out in vectors, into a small
table. Each item then sums a vector of channels in registers. A map in planes is first repacked, a
tile of channels at a time.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import tvm
from tvm import te, tirx
from tvm.target import Target

from topi_ext.compute.arithmetic import Expr, ceil_div, constant, has_weight
from topi_ext.compute.nn.indexing import ravel
from topi_ext.compute.program import Program
from topi_ext.core.spec import as_index
from topi_ext.schedules.cpu import machine, stagewise
from topi_ext.schedules.cpu.planes import repack
from topi_ext.schedules.cpu.vectors import prefetch, store_along
from topi_ext.schedules.formula import volume
from topi_ext.schedules.kernel import Kernel
from topi_ext.schedules.lowering import ir
from topi_ext.schedules.lowering.ordering import BUCKETS, counting_sort
from topi_ext.schedules.lowering.sharing import bind_repeats
from topi_ext.schedules.lowering.transpose import Side, transpose_if_large
from topi_ext.schedules.points import Gather, in_place
from topi_ext.schedules.rule import Rule

#: Blocks are dealt out to this many tasks at most, each of which allocates its tables once.
_TASKS = 128
#: With fewer channels than this, a map is read from its planes.
_FEW_CHANNELS = 8
#: So it is if the samples are this much fewer than its pixels.
_PIXELS_PER_SAMPLE = 8
_LINE_FLOATS = 16


@dataclass(frozen=True)
class Config:
    #: The channels that are summed in registers. In NCHW, they are also repacked together.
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
    program, gather = Program(), Gather(kernel)
    order = _sort_boxes(program, gather) if ir.collect(gather.image, tvm.ir.TensorLoad) else None
    blocks = _Blocks(
        program, gather, order, machine.vector_lanes(target, gather.total.dtype), config
    )
    every = _Channels(functools.partial(in_place, gather.features), as_index(0), gather.channels)
    if gather.planar and (constant(gather.channels) or 0) >= _FEW_CHANNELS:
        images, pixels = map(as_index, gather.features.shape[:2])
        samples = math.prod(gather.items) * (blocks.samples or 4)
        with program.when(samples * _PIXELS_PER_SAMPLE < images * pixels):
            blocks.run(every)
        with program.otherwise():
            blocks.run_repacked()
    else:
        blocks.run(every)
    own = {gather.features: None, gather.total: None, gather.out: program.body}
    return stagewise.scheduled(kernel, target, stagewise.Config(), own)


def _sort_boxes(program: Program, gather: Gather) -> Any:
    """Boxes are visited from the top of the first image down, to meet each other's pixels."""
    boxes, *sides = gather.items
    images, pixels = map(as_index, gather.features.shape[:2])
    bands = program.allocate("bands", [boxes], "int64")
    with program.loop("box", boxes) as k:
        names = {var: as_index(0) for var, _ in (*gather.taps, *gather.samples)}
        names |= dict(zip(gather.item, [k, *(n // 2 for n in sides)], strict=True))
        middle = ir.substitute(gather.image * pixels + gather.pixel, names)
        (place,) = bind_repeats(program, [middle])
        band = tirx.truncdiv(place, tirx.truncdiv(images * pixels, as_index(BUCKETS)) + 1)
        program.store(bands, [k], band & BUCKETS - 1)
    return counting_sort(program, "order", boxes, lambda k: k, lambda k: bands[k])


@dataclass(frozen=True)
class _Channels:
    """`count` channels of the features, from `first` on."""

    #: Reads the features at an image, a pixel, a group and a channel.
    read: Callable[[Sequence[Expr]], Expr]
    first: Expr
    count: Expr


class _Blocks:
    """A block is some whole rows of items, or part of one row."""

    def __init__(
        self, program: Program, gather: Gather, order: Any, lanes: int, config: Config
    ) -> None:
        self.program, self.gather, self.order = program, gather, order
        self.lanes, self.dtype, self.ahead = lanes, gather.total.dtype, config.ahead
        self.tile = min(config.channels, constant(gather.channels) or 1)
        self.room = ceil_div(config.samples, lanes) * lanes
        extents = [constant(extent) for _, extent in gather.samples]
        #: Of an item; or None if they are taken a part at a time.
        self.samples = None if None in extents or volume(extents) > self.room else volume(extents)
        self.taps = [int(extent) for _, extent in gather.taps]

    def run_repacked(self) -> None:
        program, features, channels = self.program, self.gather.features, int(self.gather.channels)
        width = self.tile if self.tile < self.lanes else self.tile // self.lanes * self.lanes
        packed = program.allocate("packed", [*features.shape[:2], 1, width], self.dtype)
        with program.loop("tile", ceil_div(channels, width)) as tile:
            # The last tile steps back to stay whole.
            first = te.min(tile * width, channels - width)
            repack(program, features, packed, first, self.lanes)
            self.run(_Channels(lambda at: packed[(*at[:3], at[3] - first)], first, as_index(width)))

    def run(self, channels: _Channels) -> None:
        """These channels of every item."""
        program, (images, height, width) = self.program, self.gather.items
        most = self.room // self.samples if self.samples else 1
        cols = te.max(te.min(width, most), 1)
        rows = tirx.truncdiv(as_index(most), cols)
        counts = [
            images,
            *(tirx.truncdiv(n + size - 1, size) for n, size in ((height, rows), (width, cols))),
        ]
        total, table = math.prod(counts), [math.prod(self.taps), self.room]
        tasks = te.min(total, _TASKS)
        with program.loop("task", tasks, kind=tirx.ForKind.PARALLEL) as task:
            self.pixels = program.allocate("pixels", table, "int64")
            self.weights = program.allocate("weights", table, self.dtype)
            self.sums = program.allocate("sums", [most, channels.count], self.dtype)
            start = program.bind("start", tirx.truncdiv(total * task, te.max(tasks, 1)))
            stop = program.bind("stop", tirx.truncdiv(total * (task + 1), te.max(tasks, 1)))
            with program.loop("block", stop - start) as block:
                n, down, across = program.unravel(start + block, counts)
                n = program.bind("n", n if self.order is None else self.order[n])
                top, left = program.bind("top", down * rows), program.bind("left", across * cols)
                if self.samples:
                    tall = program.bind("rows", te.min(height - down * rows, rows))
                    wide = program.bind("cols", te.min(width - across * cols, cols))
                    self._block(channels, [n, top, left], tall, wide)
                else:
                    self._item_in_parts(channels, [n, top, left])

    def _block(self, channels: _Channels, corner: list[Expr], rows: Expr, cols: Expr) -> None:
        """Items whose samples all fit in the tables together."""
        program, gather, sums = self.program, self.gather, self.sums
        (n, top, left), samples = corner, as_index(self.samples)
        steps, extents = [var for var, _ in gather.samples], [size for _, size in gather.samples]
        varying, origin = [*gather.item[1:], *steps], [top, left, *[0] * len(steps)]
        self._tabulate({gather.item[0]: n}, varying, origin, [rows, cols, *extents])
        with program.grid([rows, cols]) as (i, j):
            item, slot = [n, top + i, left + j], i * cols + j
            for c, total in self._totals(channels, item, slot * samples, samples):
                if gather.planar:
                    program.store(sums, [slot, c], total)
                else:
                    program.add(gather.store(item, channels.first + c, total))
        if not gather.planar:
            return
        has_vectors = (constant(channels.count) or 0) >= _FEW_CHANNELS
        if has_vectors:
            plane = gather.items[1] * gather.items[2]
            start = (n * gather.channels + channels.first) * plane + top * gather.items[2] + left
            sides = Side(sums, as_index(0), channels.count), Side(gather.out.buffer, start, plane)
            transpose_if_large(program, *sides, rows * cols, channels.count, self.lanes)
        with (
            program.otherwise() if has_vectors else contextlib.nullcontext(),
            program.grid([rows, cols]) as (i, j),
        ):
            self._write(channels, [n, top + i, left + j], i * cols + j)

    def _item_in_parts(self, channels: _Channels, item: list[Expr]) -> None:
        """One item, whose samples may be more than the tables hold."""
        program, gather, sums, slot = self.program, self.gather, self.sums, as_index(0)
        steps = [var for var, _ in gather.samples]
        known = dict(zip(gather.item, item, strict=True))

        def add_samples(count: Expr) -> None:
            for c, total in self._totals(channels, item, slot, count):
                program.store(sums, [slot, c], sums[slot, c] + total)

        channel, zero = tirx.Var("c", "int64"), tirx.const(0, self.dtype)
        store_along(program, channel, channels.count, zero, self.lanes, sums, [slot, channel])
        extents = [program.bind("samples", ir.substitute(n, known)) for _, n in gather.samples]
        with program.when(math.prod(extents) <= self.room):
            self._tabulate(known, steps, [0] * len(steps), extents)
            add_samples(math.prod(extents))
        parts = [*extents[:-1], ceil_div(extents[-1], self.room)]
        with program.otherwise(), program.grid(parts) as (*outer, part):
            start = part * self.room
            length = te.min(extents[-1] - start, self.room)
            fixed = known | dict(zip(steps[:-1], outer, strict=True))
            self._tabulate(fixed, steps[-1:], [start], [length])
            add_samples(length)
        self._write(channels, item, slot)

    def _write(self, channels: _Channels, item: Sequence[Expr], slot: Expr) -> None:
        with self.program.loop("c", channels.count) as c:
            self.program.add(self.gather.store(item, channels.first + c, self.sums[slot, c]))

    def _tabulate(
        self,
        fixed: dict[Any, Expr],
        varying: Sequence[Any],
        origin: Sequence[Expr],
        extents: Sequence[Expr],
    ) -> None:
        """Fill the tables for the samples at which `varying` run over `extents`, from `origin`.

        What differs from sample to sample is first copied into rows, and the rest is in vectors.
        """
        program, gather, lanes = self.program, self.gather, self.lanes
        slot, rows = tirx.Var("slot", "int64"), _Rows(program, varying, self.room)
        formulas = [
            rows.replace(ir.substitute(x, fixed), slot) for x in (gather.pixel, gather.weight)
        ]
        count = self.filled = math.prod(extents)
        # The last vector's spare lanes would hold stale bits.
        with program.lanes(lanes) as lane:
            rows.clear(tirx.truncdiv(count - 1, as_index(lanes)) * lanes + lane)
        with program.grid(extents) as index:
            names = {var: a + n for var, a, n in zip(varying, origin, index, strict=True)}
            rows.fill(ravel(index, extents), names)
        with (
            program.grid([ceil_div(count, lanes), *self.taps]) as (vector, *tap),
            program.lanes(lanes) as lane,
        ):
            names = {var: at for (var, _), at in zip(gather.taps, tap, strict=True)}
            names[slot] = vector * lanes + lane
            pixel, weight = bind_repeats(program, [ir.substitute(x, names) for x in formulas])
            entry = [ravel(tap, self.taps), names[slot]]
            program.store(self.pixels, entry, pixel)
            program.store(self.weights, entry, weight)

    def _totals(
        self, channels: _Channels, item: Sequence[Expr], start: Expr, samples: Expr
    ) -> Iterator[tuple[Expr, Expr]]:
        """Add up an item's entries, a tile of channels at a time.

        Inside each tile's last loop it yields a channel, counted from the first, and its sum.
        """
        program, gather = self.program, self.gather
        known = dict(zip(gather.item, item, strict=True))
        image = program.bind("image", ir.substitute(gather.image, known))
        group = program.bind("group", ir.substitute(gather.group, known))

        def read(pixel: Expr, offset: Expr, lane: Expr) -> Expr:
            return channels.read([image, pixel, group, channels.first + offset + lane])

        size = min(self.tile, constant(channels.count) or 1)
        full_tiles = tirx.truncdiv(channels.count, as_index(size))
        with program.grid([full_tiles]) as (tile,):
            yield from self._tile_totals(read, start, samples, tile * size, size)
        if rest := (constant(channels.count) or 0) % size:
            yield from self._tile_totals(read, start, samples, full_tiles * size, rest)

    def _tile_totals(
        self, read: Callable[..., Expr], start: Expr, samples: Expr, offset: Expr, width: int
    ) -> Iterator[tuple[Expr, Expr]]:
        program, taps = self.program, math.prod(self.taps)
        # Few vectors would wait for each other's sums, so the taps alternate between several.
        ways = min(max(4 * self.lanes // width, 1), taps, 4)
        totals = [program.allocate("totals", [width], self.dtype) for _ in range(ways)]
        for total in totals:
            with program.lanes(width) as lane:
                program.store(total, [lane], 0)
        with program.loop("sample", samples) as sample:
            for tap in range(taps):
                row, total = as_index(tap), totals[tap % ways]
                if self.ahead:
                    ahead = te.min(start + sample + self.ahead, self.filled - 1)
                    later = program.bind("later", self.pixels[row, ahead])
                    for line in range(0, width, _LINE_FLOATS):
                        program.add(prefetch(read(later, offset, line)))
                weight = program.bind("weight", self.weights[row, start + sample])
                pixel = program.bind("pixel", self.pixels[row, start + sample])
                with program.when(has_weight(weight)), program.lanes(width) as lane:
                    program.store(total, [lane], total[lane] + weight * read(pixel, offset, lane))
        with program.lanes(width) as lane:
            yield offset + lane, sum((total[lane] for total in totals[1:]), totals[0][lane])


class _Rows:
    """A row of memory for each load or index that depends on the `varying` variables."""

    def __init__(self, program: Program, varying: Sequence[Any], length: int) -> None:
        self._program, self._varying, self._length = program, set(varying), length
        self._rows: dict[Any, tuple[Any, Expr]] = {}

    def replace(self, formula: Expr, slot: Expr) -> Expr:
        """`formula`, reading entry `slot` of the rows."""

        def moved(part: Expr) -> Expr:
            if self._varying.isdisjoint(ir.collect(part, tvm.ir.Var)):
                return part
            key = str(part.ty.dtype), ir.key(part)
            if key not in self._rows:
                self._rows[key] = self._program.allocate("row", [self._length], key[0]), part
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

    def clear(self, slot: Expr) -> None:
        for row, _ in self._rows.values():
            self._program.store(row, [slot], 0)

    def fill(self, slot: Expr, names: dict[Any, Expr]) -> None:
        for row, value in self._rows.values():
            self._program.store(row, [slot], ir.substitute(value, names))


RULE = Rule(default, space, apply)
