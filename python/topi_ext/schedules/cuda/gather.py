"""The gradient of one map on a GPU: a block for each tile of its pixels and channels.

A block lists the boxes that may touch its tile, in their own order, so every sum has one order.
For a few of them at a time it finds the bins that read each of the tile's rows and columns. A
thread owns a few channels of one pixel, and visits those bins alone. Neighbouring threads own what
is neighbouring in the output: channels in NHWC, columns in NCHW.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr, ceil_div, unravel
from topi_ext.compute.program import Program
from topi_ext.compute.sampling.coverage import BAND, WORD, readers
from topi_ext.compute.sampling.region import RegionOperator
from topi_ext.core.checks import to_layout, to_nchw
from topi_ext.core.roles import Role
from topi_ext.core.spec import as_index
from topi_ext.schedules.cuda.launch import WARP, Block, count_bits, even_tile
from topi_ext.schedules.cuda.stages import Reader, over_steps, replacing, sources
from topi_ext.schedules.kernel import Kernel
from topi_ext.schedules.lowering.exact import exact
from topi_ext.schedules.lowering.guards import conjuncts, hoist_guards
from topi_ext.schedules.lowering.ir import mentions, redirect, rewrite, sequence, substitute
from topi_ext.schedules.stage import Stage

#: The words of boxes that are listed at once, and the listed boxes whose bins are found at once.
_WORDS, _BATCH = 32, 32


class Lists(NamedTuple):
    """A block's shared memory."""

    words: Any
    #: The set bits of `words`, by number.
    boxes: Any
    #: For a batch of them and each row, then column, of the tile: its first bin, and how many.
    bins: Any


class Gather:
    def __init__(
        self, kernel: Kernel, stage: Stage, inlined: Mapping[Any, Reader], threads: int, depth: int
    ) -> None:
        operator, outs = cast(RegionOperator, kernel.operator), kernel.having(Role.OUT)
        self.stage, self.inlined, self.masks = stage, inlined, kernel[Role.MASKS].buffer
        self.out, self.maps = outs[stage.facts.level], len(outs)
        self.layout, self.groups = operator.layout, operator.groups
        self.channels = channels = stage.shape[-1]
        self.depth = even_tile(channels, depth) if isinstance(channels, int) else 1
        self.parts = ceil_div(channels, self.depth)
        self.group_count = math.prod(self.groups.shape) if self.groups else 1
        self.slots = self.parts * self.group_count

        # A tile stays within a band. Threads that it has no pixels for take further channels.
        slots = self.slots if isinstance(self.slots, int) else WARP
        across = min(1 << (slots - 1).bit_length(), WARP) if self.layout == "NHWC" else 1
        pixels = min(threads // across, BAND**2)
        wide = BAND if self.layout == "NCHW" else 1 << pixels.bit_length() // 2
        self.extents = (1, threads // pixels, pixels // wide, wide)
        images, _, height, width = to_nchw(self.out.buffer.shape, self.layout)
        self.sizes = [*map(as_index, (images, self.slots, height, width))]
        self.grid = [ceil_div(*pair) for pair in zip(self.sizes, self.extents, strict=True)]
        self.tasks = math.prod(self.grid)

    def allocate(self, block: Block) -> Lists:
        """The maps of a pyramid can share it."""
        return Lists(
            block.shared("words", [_WORDS], "uint32"),
            block.shared("listed", [_WORDS * WORD], "int16"),
            block.shared("bins", [_BATCH, sum(self.extents[2:]), 2], "int32"),
        )

    def tile(self, block: Block, task: Expr, lists: Lists) -> None:
        program = block.program
        numbers = zip(unravel(task, self.grid), self.extents, strict=True)
        origin = [program.variable("origin", number * extent) for number, extent in numbers]
        within = unravel(block.thread, to_layout(self.extents, self.layout))
        offsets = to_nchw(within, self.layout)
        own = [start + offset for start, offset in zip(origin, offsets, strict=True)]
        inside = tirx.all(*(n < size for n, size in zip(own[1:], self.sizes[1:], strict=True)))
        own[0] = origin[0]

        sums = program.allocate("sums", [self.depth], self.stage.dtype, "local")
        with program.unrolled("lane", self.depth) as lane:
            program.store(sums, [lane], self.stage.init)
        with program.loop("page", ceil_div(self.masks.shape[0], _WORDS)) as page:
            listed = self._list_boxes(block, page * _WORDS, origin, lists)
            batches = program.variable("batches", ceil_div(listed, _BATCH))
            with program.loop("batch", batches) as batch:
                count = program.variable("count", te.min(listed - batch * _BATCH, _BATCH))
                if not self.groups:  # Which bins a group reads differs from thread to thread.
                    with block.each("line", count * lists.bins.shape[1]) as number:
                        entry, line = unravel(number, (_BATCH, lists.bins.shape[1]))
                        box = _listed_box(program, lists, page, batch * _BATCH + entry)
                        self._find_bins(program, box, origin, lists.bins, entry, line)
                with program.when(inside), program.loop("entry", count) as entry:
                    lines = () if self.groups else (offsets[2], self.extents[2] + offsets[3])
                    spans = [_span(program, lists, entry, line) for line in lines]
                    with program.when(tirx.all(tirx.const(True), *(n > 0 for _, n in spans))):
                        box = _listed_box(program, lists, page, batch * _BATCH + entry)
                        self._add_box(program, box, own, spans, sums)
                block.barrier()
        with program.when(inside), program.unrolled("lane", self.depth) as lane:
            value = sums[lane].astype(self.out.dtype)
            program.store(self.out.buffer, self._out_index(own, lane), value)

    def _list_boxes(self, block: Block, first: Expr, origin: Sequence[Expr], lists: Lists) -> Expr:
        """Compact the boxes of `_WORDS` words that may read the tile, and count them."""
        program = block.program
        (n, _, y, x), none = origin, tirx.const(0, "uint32")
        with block.each("word", _WORDS) as word:
            level, place = self.stage.facts.level, (n, y // BAND, x)
            _, bits = readers(self.masks, self.maps, first + word, level, place)
            bits = tirx.if_then_else(first + word < self.masks.shape[0], bits, none)
            program.store(lists.words, [word], bits)
        total, start = program.variable("total", 0), program.variable("start", 0)
        with program.loop("word", _WORDS) as word:
            program.assign(start, tirx.Select(word == block.thread, total, start))
            program.assign(total, total + count_bits(lists.words[word]))
        with block.each("word", _WORDS) as word:
            remaining = program.variable("remaining", lists.words[word])
            with program.repeat_while(remaining != none):
                below = remaining - tirx.const(1, "uint32")
                number = word * WORD + count_bits(below & ~remaining)
                program.store(lists.boxes, [start], number.astype("int16"))
                program.assign(start, start + 1)
                program.assign(remaining, remaining & below)
        return total

    def _term(self, box: Expr, place: Sequence[Expr], lane: Expr) -> tuple[list[Expr], Expr]:
        """The conditions that the masks have not settled, and what the box then adds."""
        n, slot, y, x = place
        group = [slot % self.group_count] if self.groups else []
        index = [*group, n, y // BAND, y % BAND, x, self._channel(slot, lane)]
        value = substitute(self.stage.at(index), {self.stage.steps[0][0]: box})
        reads, term, _ = redirect(value, self.inlined).args
        return [test for test in conjuncts(reads) if self.masks not in sources(test)], term

    def _axes(self) -> list[Sequence[tuple[Any, Expr]]]:
        """The steps of the sum along the rows, and those along the columns. Bins come first."""
        steps = self.stage.steps[1:]
        return [steps[: len(steps) // 2], steps[len(steps) // 2 :]]

    def _find_bins(
        self,
        program: Program,
        box: Expr,
        origin: Sequence[Expr],
        bins: Any,
        entry: Expr,
        line: Expr,
    ) -> None:
        """The run of bins that holds every one which reads a row or a column of the tile."""
        (n, slot, y, x), tall = origin, self.extents[2]
        tests, _ = self._term(box, (n, slot, y + line, x + line - tall), as_index(0))
        first, stop = program.variable("first", 0), program.variable("stop", 0)
        for steps, is_own in zip(self._axes(), (line < tall, line >= tall), strict=True):
            (bin_step, bin_count), (part_step, part_count) = steps
            covers = tirx.all(*(test for test in tests if mentions(test, bin_step)))
            with (
                program.when(is_own),
                program.loop("bin", bin_count) as at,
                program.loop("part", part_count) as part,
                program.when(substitute(covers, {bin_step: at, part_step: part})),
            ):
                program.assign(first, tirx.Select(stop > 0, first, at))
                program.assign(stop, at + 1)
        for side, value in enumerate((first, stop - first)):
            program.store(bins, [entry, line, side], value.astype("int32"))

    def _add_box(
        self,
        program: Program,
        box: Expr,
        own: Sequence[Expr],
        spans: Sequence[Sequence[Expr]],
        sums: Any,
    ) -> None:
        """`spans` narrows the loop over each axis's bins to those that read the thread's pixel."""
        firsts, extents = {}, dict(self.stage.steps[1:])
        for ((bin_step, _), *_), (first, count) in zip(self._axes(), spans, strict=False):
            firsts[bin_step], extents[bin_step] = bin_step + first, count
        with (
            program.inside(exact),
            program.inside(_with_invariants_hoisted),
            over_steps(program, list(extents.items())),
            replacing(program, firsts),
            program.unrolled("lane", self.depth) as lane,
        ):
            tests, term = self._term(box, own, lane)
            term = tirx.if_then_else(tirx.all(*tests), term, self.stage.init)
            program.store(sums, [lane], sums[lane] + term)

    def _channel(self, slot: Expr, lane: Expr) -> Expr:
        # Past the end, the last channel is summed again. A test would serialise the loads.
        return te.min(lane * self.parts + slot // self.group_count, as_index(self.channels) - 1)

    def _out_index(self, own: Sequence[Expr], lane: Expr) -> Sequence[Expr]:
        n, slot, y, x = own
        c, group = self._channel(slot, lane), slot % self.group_count
        if groups := self.groups:
            c = groups.channel(c, group // groups.shape[1], group % groups.shape[1], self.channels)
        return to_layout((n, c, y, x), self.layout)


def _listed_box(program: Program, lists: Lists, page: Expr, entry: Expr) -> Expr:
    return program.variable("box", page * (_WORDS * WORD) + as_index(lists.boxes[entry]))


def _span(program: Program, lists: Lists, entry: Expr, line: Expr) -> list[Expr]:
    """The first bin that reads a row or a column of the tile, and how many do."""
    return [program.variable("bins", as_index(lists.bins[entry, line, n])) for n in (0, 1)]


def _with_invariants_hoisted(nest: tirx.Stmt) -> tirx.Stmt:
    return rewrite(hoist_guards(nest), tirx.For, _weigh_once)


def _weigh_once(lanes: tirx.For) -> tirx.Stmt:
    """Take a term's weight out of the loop over channels, which would repeat its long formula."""
    if lanes.kind != tirx.ForKind.UNROLLED:
        return lanes
    weights: list[tirx.Stmt] = []

    def name_weight(term: tirx.Let) -> Expr:
        weight = tirx.Var("weight", term.var.ty)
        weights.append(tirx.Bind(weight, term.value))
        return substitute(term.body, {term.var: weight})

    rest = rewrite(lanes, tirx.Let, name_weight)
    return sequence([*weights, rest])
