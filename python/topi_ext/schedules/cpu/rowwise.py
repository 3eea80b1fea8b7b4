"""The loop pattern of every layer that is no matrix product.

Stages that work row by row, as softmax's do, share one loop over the rows, so a row stays in the
cache. Threads share out tiles of rows, and the last axis is vectorised.
"""

import dataclasses
import functools
from collections.abc import Collection, Sequence
from typing import Any

from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr
from topi_ext.core.spec import as_index
from topi_ext.schedules.cpu import vectors
from topi_ext.schedules.cpu.permutation import permutation
from topi_ext.schedules.formula import Formula, is_contiguous, volume
from topi_ext.schedules.lowering import ir

#: About this many steps make a task, and with fewer than 8 tasks' worth no thread is woken.
_TASK_STEPS = 4096
#: Inlining doubles an expression at each value that is used twice; this stops the doubling.
_INLINED_LOADS = 48
#: A transpose reads this many of its source's rows at a time, which then stay in the L1 cache.
_TRANSPOSED_ROWS = 32
_LINE_FLOATS = 16
#: Vectors that a reduction works on at once, to hide the latency of each step.
_ACCUMULATORS = 4
#: A sum of more terms than this is taken a row at a time.
_LONG_SUM = 256


def inlined(stages: Sequence[Formula], kept: Collection[Any]) -> list[Formula]:
    """`stages`, less those that are better computed where they are read."""
    stages = list(stages)
    for original in list(stages):
        stage = next(stage for stage in stages if stage.buffer.same_as(original.buffer))
        readers = [other for other in stages if stage.buffer in other.sources]
        uses = (sum(x.source.same_as(stage.buffer) for x in other.loads) for other in readers)
        copies = len(stage.loads) * max(uses, default=1)
        if stage.steps or stage.buffer in kept or copies > _INLINED_LOADS:
            continue
        # A value that is broadcast, like a squeeze-and-excite gate, would be computed many times.
        repeated = any(other.work > stage.work for other in readers)
        repeated |= any(other.steps for other in readers) and len(readers) > 1
        if stage.moved is not None or not repeated:
            stages = [other.inlining([stage]) for other in stages if other is not stage]
    return stages


def rowwise(stages: Sequence[Formula], outputs: Collection[Any], lanes: int) -> tirx.Stmt:
    stages = inlined(stages, outputs)
    temporary = [stage.buffer for stage in stages if stage.buffer not in outputs]
    last = stages[-1]
    shared = _last_axis(last)
    while shared > 0 and not all(
        len(stage.axes) >= shared
        and all(map(ir.same, stage.shape[:shared], last.shape))
        and all(
            stage.reads_in_place(other.buffer, shared)
            for other in stages
            if other.buffer in stage.sources
        )
        for stage in stages
    ):
        shared -= 1
    if len(stages) > 1 and volume(last.shape[: max(shared, 0)]) >= 8:
        return _by_rows(stages, temporary, shared, lanes)
    return ir.sequence(
        [*map(tirx.AllocBuffer, temporary), *(_alone(stage, lanes) for stage in stages)]
    )


def _last_axis(stage: Formula) -> int:
    """The last axis that is longer than 1, or else the last; -1 for a scalar."""
    long = [axis for axis, size in enumerate(stage.shape) if ir.constant(size) != 1]
    return long[-1] if long else len(stage.shape) - 1


def _by_rows(
    stages: Sequence[Formula], temporary: Sequence[Any], shared: int, lanes: int
) -> tirx.Stmt:
    rows = {
        b: vectors.scratch(b.name, [1, *list(b.shape)[shared:]], str(b.dtype)) for b in temporary
    }
    readers = {
        b: lambda at, row=row: tirx.BufferLoad(row, [as_index(0), *at[shared:]])
        for b, row in rows.items()
    }
    shape = stages[-1].shape[:shared]

    def row(*index: Expr) -> tirx.Stmt:
        statements = []
        for stage in stages:
            local = dataclasses.replace(stage, value=ir.redirect(stage.value, readers))
            ranges = [*((n, 1) for n in index), *((0, size) for size in stage.shape[shared:])]
            if stage.buffer in rows:
                statements.append(
                    _compute(
                        local,
                        ranges,
                        lanes,
                        rows[stage.buffer],
                        [as_index(0), *stage.axes[shared:]],
                    )
                )
            else:
                statements.append(_compute(local, ranges, lanes, stage.buffer, stage.axes))
        return ir.sequence(statements)

    def tile(ranges: Sequence[tuple[Expr, Expr]]) -> tirx.Stmt:
        return ir.sequence([*map(tirx.AllocBuffer, rows.values()), _over(ranges, row)])

    work = sum(stage.work for stage in stages)
    return _tiled(shape, _tile(shape, work // max(volume(shape), 1)), work, tile)


def _alone(stage: Formula, lanes: int) -> tirx.Stmt:
    if (blocks := permutation(stage, lanes)) is not None:
        return blocks
    shape, last = stage.shape, _last_axis(stage)
    steps = max(volume(extent for _, extent in stage.steps), 1) * (1 + len(stage.loads) // 4)
    sizes: list[int | None] = [None] * len(shape)
    if last >= 0 and ir.constant(shape[last]) is not None:
        vector = lanes * _ACCUMULATORS
        chunk = max(_TASK_STEPS // steps // vector, 1) * vector
        sizes[last] = chunk if int(shape[last]) > 2 * chunk else None
    long = last > 0 and volume([shape[last]]) > _TRANSPOSED_ROWS and not stage.steps
    if long and not all(is_contiguous(load, stage.axes[last]) for load in stage.loads):
        sizes[last] = _TRANSPOSED_ROWS
    if last > 0:
        sizes[:last] = _tile(shape[:last], steps * (sizes[last] or volume([shape[last]])))
    if sizes and sizes[last] == _TRANSPOSED_ROWS:
        # A task uses the whole of each cache line that it reads.
        for axis in range(last):
            if sizes[axis] and any(_runs_along(load, stage.axes[axis]) for load in stage.loads):
                sizes[axis] = max(sizes[axis] or 1, _LINE_FLOATS)
    compute = functools.partial(_compute, stage, lanes=lanes, buffer=stage.buffer, index=stage.axes)
    return _tiled(shape, sizes, volume(shape) * steps, compute)


def _runs_along(load: Any, axis: Any) -> bool:
    return ir.mentions(load, axis) and is_contiguous(load, axis)


def _tile(shape: Sequence[Expr], steps: int) -> list[int | None]:
    """A task's length along each axis, None for all of it, where one element takes `steps`."""
    sizes: list[int | None] = []
    for size in reversed(shape):
        room = max(_TASK_STEPS // max(steps, 1), 1)
        whole = ir.constant(size) is not None and int(size) <= room
        sizes.append(None if whole else room)
        steps *= int(size) if whole else _TASK_STEPS
    return sizes[::-1]


def _tiled(shape: Sequence[Expr], sizes: Sequence[int | None], work: int, body: Any) -> tirx.Stmt:
    """`body` takes the start and the length of a tile along each axis."""

    def span(number: Expr, extent: Expr, size: int | None) -> tuple[Expr, Expr]:
        if size is None:
            return 0, extent
        even = size == 1 or (ir.constant(extent) is not None and not int(extent) % size)
        return number * size, size if even else te.min(extent - number * size, size)

    counts = [
        1 if size is None else vectors.ceil_div(n, size)
        for n, size in zip(shape, sizes, strict=True)
    ]
    return vectors.tasks(
        counts, work >= 8 * _TASK_STEPS, lambda *at: body([*map(span, at, shape, sizes)])
    )


def _over(ranges: Sequence[tuple[Expr, Expr]], body: Any) -> tirx.Stmt:
    lengths = [length for _, length in ranges]
    return vectors.nest(
        lengths, lambda *at: body(*(n + start for n, (start, _) in zip(at, ranges, strict=True)))
    )


def _compute(
    stage: Formula,
    ranges: Sequence[tuple[Expr, Expr]],
    lanes: int,
    buffer: Any,
    index: Sequence[Expr],
) -> tirx.Stmt:
    """Part of a stage, stored to `buffer[index]`."""
    long = [axis for axis, (_, length) in enumerate(ranges) if ir.constant(length) != 1]
    last = long[-1] if long and not _runs_along_steps(stage, stage.axes[long[-1]]) else None
    var = tirx.Var("unused", "int64") if last is None else stage.axes[last]
    start, length = (0, 1) if last is None else ranges[last]
    others = [axis for axis in range(len(ranges)) if axis != last]

    def line(*at: Expr) -> tirx.Stmt:
        fixed = {stage.axes[axis]: as_index(n) for axis, n in zip(others, at, strict=True)}
        # Counted from the tile's start, a whole tile has a constant length.
        fixed[var] = var + start
        value, place = ir.substitute(stage.value, fixed), [ir.substitute(n, fixed) for n in index]
        if not stage.steps:
            return vectors.store_along(var, 0, length, value, lanes, buffer, place)
        if last is None:
            return reduce_along_steps(stage, value, lanes, buffer, place)
        emit = functools.partial(_reduce_across, stage, var, buffer, place)
        width = lanes * (_ACCUMULATORS if ir.constant(length) else 1)
        return vectors.along(var, 0, length, value, width, emit, [step for step, _ in stage.steps])

    return _over([ranges[axis] for axis in others], line)


def _runs_along_steps(stage: Formula, axis: Any) -> bool:
    """Whether a reduction's operands lie along its last step, and not along `axis`."""
    if not stage.steps or all(is_contiguous(load, axis) for load in stage.loads):
        return False
    return all(is_contiguous(load, stage.steps[-1][0]) for load in stage.loads)


def _reduce_across(
    stage: Formula,
    var: Any,
    buffer: Any,
    index: Sequence[Expr],
    value: Expr,
    first: Expr,
    width: int,
) -> tirx.Stmt:
    """Each lane reduces an element of its own."""
    extents = [extent for _, extent in stage.steps]
    # Equal terms all round the same way, so the error of a flat map's sum grows with its length.
    by_rows = stage.reducer == "sum" and len(extents) > 1 and volume(extents) > _LONG_SUM

    def each(make: Any) -> tirx.Stmt:
        return vectors.lanes_loop(
            width, lambda lane: ir.substitute(make(lane), {var: first + lane})
        )

    def reduce(outer: Sequence[Expr], stop: int, init: Expr, use: Any) -> tirx.Stmt:
        """Over the steps from `outer` to `stop`. `use` takes a lane and its result."""
        totals = vectors.scratch("totals", [width], str(buffer.dtype))

        def add(lane: Expr, term: Expr) -> tirx.Stmt:
            return tirx.BufferStore(totals, stage.combine(totals[lane], term), [lane])

        def step(*inner: Expr) -> tirx.Stmt:
            at = [*outer, *inner]
            if stop < len(extents):
                return reduce(at, len(extents), tirx.const(0, buffer.dtype), add)
            names = {old: n for (old, _), n in zip(stage.steps, at, strict=True)}
            return each(lambda lane: add(lane, ir.substitute(value, names)))

        return ir.sequence(
            [
                tirx.AllocBuffer(totals),
                each(lambda lane: tirx.BufferStore(totals, init, [lane])),
                vectors.nest(extents[len(outer) : stop], step),
                each(lambda lane: use(lane, totals[lane])),
            ]
        )

    def store(_: Expr, total: Expr) -> tirx.Stmt:
        return tirx.BufferStore(buffer, total, index)

    return reduce([], len(extents) - by_rows, stage.init, store)


def reduce_along_steps(
    stage: Formula, value: Expr, lanes: int, buffer: Any, index: Sequence[Expr]
) -> tirx.Stmt:
    """The lanes share the steps of one element, and are combined at the end."""
    *outer, (var, extent) = stage.steps
    wide = volume([extent]) >= lanes and vectors.is_vectorizable(value, var)
    width = lanes * (2 if volume([extent]) >= 16 * lanes else 1) if wide else 1
    totals = vectors.scratch("totals", [width], str(buffer.dtype))

    def emit(term: Expr, first: Expr, count: int) -> tirx.Stmt:
        def update(lane: Expr) -> tirx.Stmt:
            return tirx.BufferStore(
                totals,
                stage.combine(totals[lane], ir.substitute(term, {var: first + lane})),
                [lane],
            )

        return vectors.lanes_loop(count, update)

    def line(*at: Expr) -> tirx.Stmt:
        term = ir.substitute(value, {old: n for (old, _), n in zip(outer, at, strict=True)})
        return vectors.along(var, 0, extent, term, width, emit)

    terms = [totals[as_index(lane)] for lane in range(width)]
    while len(terms) > 1:
        terms = [*map(stage.combine, terms[: len(terms) // 2], terms[len(terms) // 2 :])]
    return ir.sequence(
        [
            tirx.AllocBuffer(totals),
            vectors.lanes_loop(width, lambda lane: tirx.BufferStore(totals, stage.init, [lane])),
            vectors.nest([size for _, size in outer], line),
            tirx.BufferStore(buffer, terms[0], index),
        ]
    )
