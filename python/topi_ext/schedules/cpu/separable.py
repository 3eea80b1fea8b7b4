"""Pooling from a map's planes where they lie: for one channel, or boxes that cover little of it.

A row of bins first combines the map's rows, in vectors along x. That line is transposed, and each
bin combines its part in a vector of channels. So a pixel is read once, however large the bins are.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

from tvm import s_tir, te, tirx
from tvm.target import Target

from topi_ext.compute.arithmetic import Expr, ceil_div, constant, unravel
from topi_ext.compute.program import Program
from topi_ext.core.roles import Role
from topi_ext.core.spec import as_index
from topi_ext.schedules.cpu import machine
from topi_ext.schedules.cpu.tables import schedule_tables
from topi_ext.schedules.cpu.vectors import prefetch, store_along, store_vector
from topi_ext.schedules.kernel import Kernel
from topi_ext.schedules.lowering import ir
from topi_ext.schedules.lowering.flat import flattened
from topi_ext.schedules.lowering.ordering import BUCKETS, counting_sort
from topi_ext.schedules.lowering.sharing import bind_repeats
from topi_ext.schedules.lowering.transpose import Side, transpose_elements, transpose_if_large

#: The channels of a task, which share a box's weights.
_CHANNELS = 16
#: The boxes are dealt out to this many tasks at most, each of which allocates its lines once.
_TASKS = 64
#: Boxes are visited by image, and then by tiles of this many rows.
_TILE_ROWS = 16
_ROWS_AHEAD = 2
#: Fewer pixels across than this are read one by one.
_NARROW = 4


def applies(kernel: Kernel) -> bool:
    groups, pixels = getattr(kernel.operator, "groups", None), kernel.on_both_axes(Role.PIXEL)
    if not pixels or len(kernel.having(Role.FEATURES)) > 1 or (groups and groups.per == "step"):
        return False
    if pixels[0].facts.window or kernel.on_both_axes(Role.WEIGHT, "tabulated"):
        return True
    # Fixed samples repay a line only if it has several of them, in several channels.
    total = kernel[Role.TOTAL]
    is_rich = math.prod(pixels[1].shape[1:]) > 4 and (constant(total.shape[1]) or 0) >= 3
    return total.facts.linear and is_rich and not groups


def separable(kernel: Kernel, target: Target) -> tirx.PrimFunc:
    """The flattened function."""
    sch, nest = s_tir.Schedule(kernel.func), _Planes(kernel, target).nest()
    # A box works out all of its weights itself, and has no use for a table of the first few.
    unused = [
        *kernel.having(Role.FEATURES, Role.TOTAL, Role.POOLED),
        *kernel.on_both_axes(Role.WEIGHT, "tabulated"),
    ]
    schedule_tables(sch, [table for table in kernel.tables if table not in unused])
    (func,) = sch.mod.functions.values()
    inlined = {stage.buffer for stage in unused}

    def kept(statement: tirx.Stmt) -> list[tirx.Stmt]:
        stored = {store.buffer for store in ir.collect(statement, tirx.BufferStore)}
        return (
            [nest]
            if kernel[Role.OUT].buffer in stored
            else [statement] * stored.isdisjoint(inlined)
        )

    return flattened(func, [x for statement in ir.nests(func) for x in kept(statement)])


class _Axis:
    """How the bins of box `k` read along rows or columns."""

    def __init__(self, kernel: Kernel, axis: int, program: Program, k: Expr, lanes: int) -> None:
        self.program, self.k, self.lanes = program, k, lanes
        self.pixels = kernel.on_both_axes(Role.PIXEL)[axis]
        weights = kernel.on_both_axes(Role.WEIGHT)
        self.weights: Any = weights[axis] if weights else None
        self.bins, self.size = self.pixels.shape[1], as_index(kernel[Role.FEATURES].shape[axis - 3])
        #: Its taps are listed in the tables. Otherwise they are a run of pixels.
        self.listed = self.weights is not None and not self.weights.facts.tabulated
        self._steps: Any = None if self.listed else kernel.on_both_axes(Role.STEPS)[axis].buffer
        if self.weights is not None and not self.listed:
            self._run = program.allocate(
                "weights", [self.bins, self.size + lanes], self.weights.dtype
            )
            self._weigh()

    def _weigh(self) -> None:
        """Every weight of every bin, and not just those that the table holds."""
        program = self.program
        with (
            program.loop("bin", self.bins) as i,
            program.counted("vector", ceil_div(self.steps(i), self.lanes)) as vector,
            program.lanes(self.lanes) as lane,
        ):
            step = vector * self.lanes + lane
            (weight,) = bind_repeats(program, [self.weights.at([self.k, i, step])])
            program.store(self._run, [i, step], weight)

    def steps(self, i: Expr) -> Expr:
        return as_index(math.prod(self.pixels.shape[2:]) if self.listed else self._steps[self.k, i])

    def _entry(self, i: Expr, step: Expr) -> tuple[Expr, ...]:
        rest = self.pixels.shape[2:]
        return (self.k, i, *(unravel(step, rest) if rest else ()))

    def pixel(self, i: Expr, step: Expr) -> Expr:
        if self.listed:
            return as_index(self.pixels.buffer[self._entry(i, step)])
        return as_index(self.pixels.buffer[self.k, i]) + step

    @contextlib.contextmanager
    def taps(self, i: Expr) -> Iterator[tuple[Expr, Expr]]:
        """Each pixel of a bin and its weight, if that is not zero: a NaN there must add nothing."""
        program = self.program
        with program.counted("step", self.steps(i)) as step:
            pixel = program.bind("pixel", self.pixel(i, step))
            if self.weights is None:
                yield pixel, None
                return
            weight = (
                self.weights.buffer[self._entry(i, step)] if self.listed else self._run[i, step]
            )
            weight = program.bind("weight", weight)
            with program.when(weight != 0):
                yield pixel, weight


class _Planes:
    def __init__(self, kernel: Kernel, target: Target) -> None:
        self.kernel, self.total, self.features = kernel, kernel[Role.TOTAL], kernel[Role.FEATURES]
        self.program = Program()
        self.lanes = machine.vector_lanes(target, self.total.dtype)
        self.channels = as_index(self.total.shape[1])
        #: The channels of a band, and its lanes. Three colours take four, which repeat the last.
        self.kept = min(constant(self.channels) or 1, self.lanes)
        self.width = 4 if self.kept == 3 else self.kept
        self.combine: Any = tirx.Add if self.total.facts.linear else tirx.Max
        self.start = tirx.const(0, self.total.dtype) if self.total.init is None else self.total.init
        #: Each bin has planes of its own.
        self.per_bin = len(self.features.shape) > 4

    def nest(self) -> tirx.Stmt:
        program, boxes, order = self.program, as_index(self.total.shape[0]), None
        if (constant(self.channels) or 0) >= self.lanes:
            order = counting_sort(program, "order", boxes, lambda k: k, self._bucket)
        size = ceil_div(boxes, _TASKS)
        blocks = tirx.truncdiv(boxes + size - 1, te.max(as_index(size), 1))
        with (
            program.tasks([ceil_div(self.channels, _CHANNELS), blocks]) as (part, block),
            program.loop("n", te.min(boxes - block * size, size)) as n,
        ):
            k = block * size + n
            self._pool(part, program.bind("box", k if order is None else order[k]))
        return program.body

    def _bucket(self, k: Expr) -> Expr:
        """From the box's image, and the tile of rows in which it starts."""
        rows = self.kernel.on_both_axes(Role.PIXEL)[0]
        top = as_index(rows.buffer[(k, *[as_index(0)] * (len(rows.shape) - 1))])
        image = as_index(self.kernel[Role.IMAGE].buffer[k])
        return image * _TILE_ROWS + (top // _TILE_ROWS & _TILE_ROWS - 1) & BUCKETS - 1

    def _pool(self, part: Expr, k: Expr) -> None:
        program = self.program
        self.k, first, dtype = k, part * _CHANNELS, self.total.dtype
        self.rows, self.cols = (
            _Axis(self.kernel, n, program, k, min(self.lanes, 8)) for n in (0, 1)
        )
        self.line = program.allocate("line", [self.cols.size + 1, self.width], dtype)
        self.image = program.bind("image", as_index(self.kernel[Role.IMAGE].buffer[k]))
        sums = program.allocate("sums", [self.cols.bins, self.width], dtype)
        by_line = self.cols.size >= self.lanes
        if not self.per_bin:
            low, high = self._span()
            # A few samples across a wide box are quicker to read one by one.
            most = (
                self.cols.steps(0) * (self.cols.bins * self.lanes // 4)
                if self.cols.listed
                else high
            )
            by_line = program.let(tirx.all(by_line, high - low <= most, high - low >= _NARROW))
        bands = ceil_div(te.min(self.channels - first, _CHANNELS), self.kept)
        with program.counted("band", bands) as band, program.loop("i", self.rows.bins) as i:
            # The last band steps back to stay whole. Two tasks may then store the same values.
            c = program.bind("c", te.min(first + band * self.kept, self.channels - self.kept))
            if not self.per_bin:
                with program.when(tirx.all(by_line, self.image >= 0)):
                    self._fill_line(c, i, as_index(0), low, high)
            with program.loop("j", self.cols.bins) as j:
                if self.per_bin:
                    low, high = (
                        program.bind("x", self.cols.pixel(j, n)) for n in (0, self.cols.steps(j))
                    )
                    by_line = tirx.all(by_line, high - low >= _NARROW)
                    with program.when(tirx.all(by_line, self.image >= 0)):
                        self._fill_line(c, i, j, low, high)
                totals = self._total(c, i, j, by_line)
                with program.lanes(self.width) as n:
                    pooled = self.kernel[Role.POOLED].at([k, c + n, i, j])
                    value = ir.redirect(pooled, {self.total.buffer: lambda _: totals[n]})
                    program.store(sums, [j, n], value)
            self._write(sums, c, i)

    def _total(self, c: Expr, i: Expr, j: Expr, by_line: Expr) -> Any:
        program, totals = self.program, self._started(self.width)
        with program.when(tirx.all(by_line, self.image >= 0)), self.cols.taps(j) as (x, weight):
            self._add(totals, weight, lambda n: self.line[x, n])
        with (
            program.when(tirx.all(tirx.Not(by_line), self.image >= 0)),
            self.rows.taps(i) as (y, down),
            self.cols.taps(j) as (x, across),
        ):
            both = None if down is None else down * across
            self._add(totals, both, lambda n: self._read(c + n, i, j, y, x))
        return totals

    def _span(self) -> tuple[Expr, Expr]:
        """The columns that the box reads."""
        program, cols = self.program, self.cols
        low, high = program.variable("low", cols.size), program.variable("high", 0)
        with program.loop("j", cols.bins) as j:
            if cols.listed:
                with program.loop("step", cols.steps(j)) as step:
                    program.assign(low, te.min(low, cols.pixel(j, step)))
                    program.assign(high, te.max(high, cols.pixel(j, step) + 1))
            else:
                with program.when(cols.steps(j) > 0):
                    program.assign(low, te.min(low, cols.pixel(j, 0)))
                    program.assign(high, te.max(high, cols.pixel(j, cols.steps(j))))
        return program.bind("low", low), program.bind("high", high)

    def _read(self, c: Expr, i: Expr, j: Expr, y: Expr, x: Expr) -> Expr:
        c = c if self.width == self.kept else te.min(c, self.channels - 1)
        return self.features.at([*((i, j) if self.per_bin else ()), self.image, y, x, c])

    def _started(self, lanes: int) -> Any:
        totals = self.program.allocate("totals", [lanes], self.total.dtype)
        store_vector(self.program, totals, [], lambda _: self.start)
        return totals

    def _add(self, totals: Any, weight: Expr, value: Callable[[Expr], Expr]) -> None:
        with self.program.lanes(int(totals.shape[0])) as n:
            term = value(n) if weight is None else value(n) * weight.astype(self.total.dtype)
            self.program.store(totals, [n], self.combine(totals[n], term))

    def _fill_line(self, c: Expr, i: Expr, j: Expr, low: Expr, high: Expr) -> None:
        program, lanes, width = self.program, self.lanes, self.width
        with program.counted("vector", ceil_div(high - low, lanes)) as vector:
            # The last vector steps back to stay on the map.
            start = program.bind("start", te.min(low + vector * lanes, self.cols.size - lanes))
            last = program.bind("last", te.min(start + lanes, high) - 1)
            # Ask for pixels further down, or in a wide box further right.
            is_wide = high - low > 2 * lanes
            further = program.bind(
                "further", tirx.Select(is_wide, te.min(last + 2 * lanes, high - 1), start)
            )

            def pixel(channel: Expr, y: Expr, x: Expr) -> Expr:
                return self._read(channel, i, j, y, start + x)

            planes = [self._started(lanes) for _ in range(width)]
            with self.rows.taps(i) as (y, weight):
                lower = program.bind(
                    "lower", tirx.Select(is_wide, y, te.min(y + _ROWS_AHEAD, self.rows.size - 1))
                )
                for n, totals in enumerate(planes):
                    self._add(totals, weight, functools.partial(pixel, c + n, y))
                    for x in (further, last):
                        program.add(prefetch(self._read(c + n, i, j, lower, x)))
            tile = program.allocate("tile", [width, lanes], self.total.dtype)
            for n, totals in enumerate(planes):
                with program.lanes(lanes) as x:
                    program.store(tile, [n, x], totals[x])
            sides = (
                Side(tile, as_index(0), as_index(lanes)),
                Side(self.line, start * width, as_index(width)),
            )
            self._transpose(*sides, width, lanes)

    def _write(self, sums: Any, c: Expr, i: Expr) -> None:
        rows, cols = self.rows.bins, self.cols.bins
        start = ((self.k * self.channels + c) * rows + i) * cols
        out = Side(self.kernel[Role.OUT].buffer, start, as_index(rows * cols))
        source, program = Side(sums, as_index(0), as_index(self.width)), self.program
        if self.width == self.kept:
            return self._transpose(source, out, cols, self.width)
        lines, x = (
            program.allocate("lines", [self.width, cols], self.total.dtype),
            tirx.Var("x", "int64"),
        )
        self._transpose(source, Side(lines, as_index(0), as_index(cols)), cols, self.width)
        with program.loop("n", self.kept) as n:
            value, index = lines[n, x].astype(out.buffer.dtype), [self.k, c + n, i, x]
            return store_along(program, x, cols, value, self.lanes, out.buffer, index)

    def _transpose(self, source: Side, target: Side, lines: int, length: int) -> None:
        program, matrix = self.program, (source, target, as_index(lines), as_index(length))
        if min(lines, length) < 4:
            transpose_elements(program, *matrix)
        else:
            transpose_if_large(program, *matrix, self.lanes)
            with program.otherwise():
                transpose_elements(program, *matrix)
