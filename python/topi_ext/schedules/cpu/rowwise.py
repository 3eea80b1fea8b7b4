"""The loop pattern of every layer that is no matrix product.

Stages that work row by row, as softmax's do, share one loop over the rows, so a row stays in the
cache. Threads share out tiles of rows, and the last axis is vectorised.
"""

import contextlib
import dataclasses
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from tvm import tirx

from topi_ext.compute.arithmetic import Expr, ceil_div, constant
from topi_ext.compute.program import Program
from topi_ext.core.spec import as_index
from topi_ext.schedules.cpu.permutation import permutation
from topi_ext.schedules.cpu.tiling import span
from topi_ext.schedules.cpu.vectors import along, is_vectorizable, store_along
from topi_ext.schedules.formula import Formula, inlined, is_contiguous, volume
from topi_ext.schedules.lowering import ir

#: About this many steps make a task, and with fewer than 8 tasks' worth no thread is woken.
_TASK_STEPS = 4096
#: A transpose reads this many of its source's rows at a time, which then stay in the L1 cache.
_TRANSPOSED_ROWS = 32
_LINE_FLOATS = 16
#: Vectors that a reduction works on at once, to hide the latency of each step.
_ACCUMULATORS = 4
#: A sum of more terms than this is taken a row at a time.
_LONG_SUM = 256

#: A start and a length along one axis.
Range = tuple[Expr, Expr]


def rowwise(stages: Sequence[Formula], outputs: Collection[Any], lanes: int) -> tirx.Stmt:
    program, stages = Program(), inlined(stages, outputs)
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
        _by_rows(program, stages, temporary, shared, lanes)
        return program.body
    for buffer in temporary:
        program.add(tirx.AllocBuffer(buffer))
    for stage in stages:
        _alone(program, stage, lanes)
    return program.body


def _last_axis(stage: Formula) -> int:
    """The last axis that is longer than 1, or else the last; -1 for a scalar."""
    long = [axis for axis, size in enumerate(stage.shape) if constant(size) != 1]
    return long[-1] if long else len(stage.shape) - 1


def _by_rows(
    program: Program, stages: Sequence[Formula], temporary: Sequence[Any], shared: int, lanes: int
) -> None:
    """A row is the axes from `shared` on. A temporary stage is stored for one row only."""
    shape, work = stages[-1].shape[:shared], sum(stage.work for stage in stages)
    with _tiles(program, shape, _tile(shape, work // max(volume(shape), 1)), work) as tile:
        rows = {
            b: program.allocate(b.name, [1, *list(b.shape)[shared:]], b.dtype) for b in temporary
        }
        readers = {
            b: lambda at, row=row: tirx.BufferLoad(row, [as_index(0), *at[shared:]])
            for b, row in rows.items()
        }
        with _over(program, tile) as index:
            for stage in stages:
                local = dataclasses.replace(stage, value=ir.redirect(stage.value, readers))
                ranges = [*((n, 1) for n in index), *((0, size) for size in stage.shape[shared:])]
                place = [as_index(0), *stage.axes[shared:]] if stage.buffer in rows else stage.axes
                _compute(program, local, ranges, lanes, rows.get(stage.buffer, stage.buffer), place)


def _alone(program: Program, stage: Formula, lanes: int) -> None:
    if (blocks := permutation(stage, lanes)) is not None:
        program.add(blocks)
        return
    shape, last = stage.shape, _last_axis(stage)
    steps = max(volume(extent for _, extent in stage.steps), 1) * (1 + len(stage.loads) // 4)
    sizes: list[int | None] = [None] * len(shape)
    if last >= 0 and constant(shape[last]) is not None:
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
    with _tiles(program, shape, sizes, volume(shape) * steps) as tile:
        _compute(program, stage, tile, lanes, stage.buffer, stage.axes)


def _runs_along(load: Any, axis: Any) -> bool:
    return ir.mentions(load, axis) and is_contiguous(load, axis)


def _tile(shape: Sequence[Expr], steps: int) -> list[int | None]:
    """A task's length along each axis, None for all of it, where one element takes `steps`."""
    sizes: list[int | None] = []
    for size in reversed(shape):
        room = max(_TASK_STEPS // max(steps, 1), 1)
        fits = constant(size) is not None and int(size) <= room
        sizes.append(None if fits else room)
        steps *= int(size) if fits else _TASK_STEPS
    return sizes[::-1]


@contextlib.contextmanager
def _tiles(
    program: Program, shape: Sequence[Expr], sizes: Sequence[int | None], work: int
) -> Iterator[list[Range]]:
    """A task for each tile of `sizes`."""
    axes = list(zip(shape, sizes, strict=True))
    counts = [1 if size is None else ceil_div(extent, size) for extent, size in axes]
    with program.tasks(counts, work >= 8 * _TASK_STEPS) as numbers:
        yield [
            (0, extent) if size is None else (n * size, 1 if size == 1 else span(n, size, extent))
            for n, (extent, size) in zip(numbers, axes, strict=True)
        ]


@contextlib.contextmanager
def _over(program: Program, ranges: Sequence[Range]) -> Iterator[list[Expr]]:
    with program.grid([length for _, length in ranges]) as index:
        yield [n + start for n, (start, _) in zip(index, ranges, strict=True)]


def _compute(
    program: Program,
    stage: Formula,
    ranges: Sequence[Range],
    lanes: int,
    buffer: Any,
    index: Sequence[Expr],
) -> None:
    """Part of a stage, stored to `buffer[index]`."""
    long = [axis for axis, (_, length) in enumerate(ranges) if constant(length) != 1]
    last = long[-1] if long and not _runs_along_steps(stage, stage.axes[long[-1]]) else None
    var = tirx.Var("unused", "int64") if last is None else stage.axes[last]
    start, length = (0, 1) if last is None else ranges[last]
    others = [axis for axis in range(len(ranges)) if axis != last]
    with _over(program, [ranges[axis] for axis in others]) as at:
        fixed = {stage.axes[axis]: as_index(n) for axis, n in zip(others, at, strict=True)}
        # Counted from the tile's start, a whole tile has a constant length.
        fixed[var] = var + start
        value, place = ir.substitute(stage.value, fixed), [ir.substitute(n, fixed) for n in index]
        if not stage.steps:
            store_along(program, var, length, value, lanes, buffer, place)
        elif last is None:
            reduce_along_steps(program, stage, value, lanes, buffer, place)
        else:
            most, steps = lanes * (_ACCUMULATORS if constant(length) else 1), dict(stage.steps)
            for term, first, width in along(program, var, 0, length, value, most, list(steps)):
                totals = _reduce_across(program, stage, term, (var, first, width))
                with program.lanes(width) as lane:
                    own = [ir.substitute(n, {var: first + lane}) for n in place]
                    program.store(buffer, own, totals[lane])


def _runs_along_steps(stage: Formula, axis: Any) -> bool:
    """Whether a reduction's operands lie along its last step, and not along `axis`."""
    if not stage.steps or all(is_contiguous(load, axis) for load in stage.loads):
        return False
    return all(is_contiguous(load, stage.steps[-1][0]) for load in stage.loads)


def _totals(program: Program, init: Expr, width: int) -> Any:
    totals = program.allocate("totals", [width], init.ty.dtype)
    with program.lanes(width) as lane:
        program.store(totals, [lane], init)
    return totals


def _reduce_across(
    program: Program, stage: Formula, term: Expr, neighbours: tuple[Any, Expr, int]
) -> Any:
    """Each lane reduces an element of its own. `neighbours` is (variable, first, count)."""
    (var, first, width), extents = neighbours, [extent for _, extent in stage.steps]
    # Equal terms all round the same way, so the error of a flat map's sum grows with its length.
    by_rows = stage.reducer == "sum" and len(extents) > 1 and volume(extents) > _LONG_SUM
    totals = _totals(program, stage.init, width)
    with program.grid(extents[:-1]) as outer:
        row = _totals(program, tirx.const(0, totals.dtype), width) if by_rows else totals
        with program.grid(extents[-1:]) as inner, program.lanes(width) as lane:
            names = dict(zip(dict(stage.steps), outer + inner, strict=True)) | {var: first + lane}
            program.store(row, [lane], stage.combine(row[lane], ir.substitute(term, names)))
        if by_rows:
            with program.lanes(width) as lane:
                program.store(totals, [lane], totals[lane] + row[lane])
    return totals


def reduce_along_steps(
    program: Program, stage: Formula, value: Expr, lanes: int, buffer: Any, index: Sequence[Expr]
) -> None:
    """The lanes share the steps of one element, and are combined at the end."""
    *outer, (var, extent) = stage.steps
    wide = volume([extent]) >= lanes and is_vectorizable(value, var)
    width = lanes * (2 if volume([extent]) >= 16 * lanes else 1) if wide else 1
    totals = _totals(program, stage.init, width)
    with program.grid([size for _, size in outer]) as at:
        line = ir.substitute(value, dict(zip(dict(outer), at, strict=True)))
        for term, first, count in along(program, var, 0, extent, line, width):
            with program.lanes(count) as lane:
                own = ir.substitute(term, {var: first + lane})
                program.store(totals, [lane], stage.combine(totals[lane], own))
    terms = [totals[as_index(lane)] for lane in range(width)]
    while len(terms) > 1:
        terms = [*map(stage.combine, terms[: len(terms) // 2], terms[len(terms) // 2 :])]
    program.store(buffer, index, terms[0])
