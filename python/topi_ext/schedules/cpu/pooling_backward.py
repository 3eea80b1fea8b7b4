"""The CPU schedule of every region operator's gradient.

A task owns a band of rows and a vector of channels. It takes the boxes that reach its band in
order, so no two tasks add to one pixel and the thread count cannot change a sum.
"""

import math
from dataclasses import dataclass
from typing import Any, cast

import tvm
from tvm import s_tir, tirx
from tvm.target import Target

from topi_ext.compute.arithmetic import Expr, constant, unravel
from topi_ext.compute.program import Program
from topi_ext.compute.sampling.backward import split_channel
from topi_ext.compute.sampling.coverage import BAND, COLUMNS, WORD
from topi_ext.compute.sampling.region import RegionOperator
from topi_ext.core.checks import to_nchw
from topi_ext.core.roles import Facts, Role
from topi_ext.core.spec import as_index
from topi_ext.schedules.cpu import machine
from topi_ext.schedules.cpu.tables import schedule_tables
from topi_ext.schedules.kernel import Kernel
from topi_ext.schedules.lowering.flat import finish, flatten, split_overlapping
from topi_ext.schedules.lowering.guards import hoist_guards
from topi_ext.schedules.lowering.ir import (
    nests,
    rewrite,
    rewrite_marked,
    substitute,
    with_body,
    with_nests,
)
from topi_ext.schedules.lowering.transpose import lower_transposes, mark_transpose
from topi_ext.schedules.rule import Rule
from topi_ext.schedules.stage import Stage

_FIRST_TASK_AXIS, _LAST_TASK_AXIS = "topi_ext.first_task_axis", "topi_ext.last_task_axis"


@dataclass(frozen=True)
class Config:
    #: Channels that share each term's geometry. A band of them should fit in the L2 cache.
    lanes: int


def default(kernel: Kernel, target: Target) -> Config:
    return Config(lanes=32)


def space(kernel: Kernel, target: Target) -> dict[str, Any]:
    return {"lanes": (16, 32, 64)}


def apply(kernel: Kernel, target: Target, config: Config) -> tirx.PrimFunc:
    channels = kernel[Role.INCOMING].shape[-1]
    lanes = min(config.lanes, channels) if isinstance(channels, int) else 1
    vector = machine.vector_lanes(target, kernel[Role.INCOMING].dtype)
    func = _ignore_column_masks(_tables_first(kernel), kernel)
    sch = s_tir.Schedule(_outputs_by_group(func, kernel))
    if kernel.having(Role.ARGMAX) and kernel.layout == "NHWC":
        sch.compute_inline(kernel[Role.FEATURES].in_schedule(sch))
    schedule_tables(sch, kernel.tables)
    box, kind, *_ = sch.get_loops(kernel[Role.BANDS].in_schedule(sch))
    sch.parallel(box)
    sch.unroll(kind)
    word, _, band, bit = sch.get_loops(kernel[Role.MASKS].in_schedule(sch))
    sch.parallel(word)
    sch.reorder(bit, band)
    sch.vectorize(band)
    if kernel.having(Role.ARGMAX):
        _find_argmax(sch, kernel, lanes, vector)
    for gathered, out in zip(kernel.having(Role.GATHERED), kernel.having(Role.OUT), strict=True):
        _gather(sch, kernel, gathered, out, lanes, vector)
    sch.compute_inline(kernel[Role.INCOMING].in_schedule(sch))
    func = rewrite_marked(
        flatten(sch), _LAST_TASK_AXIS, lambda band: with_body(band, hoist_guards(band.body))
    )
    # A transpose reads its strides off plain loop variables, which `_as_tasks` turns into loads.
    return finish(rewrite_marked(lower_transposes(func), _FIRST_TASK_AXIS, _as_tasks))


def _operator(kernel: Kernel) -> RegionOperator:
    return cast(RegionOperator, kernel.operator)


def _tables_first(kernel: Kernel) -> tirx.PrimFunc:
    """The tables become one loop where the last of them stood, so no reader may precede it."""
    later = (Role.FEATURES, Role.INCOMING, Role.MAXIMUM, Role.ARGMAX, Role.BANDS, Role.MASKS)
    last = kernel.stages.index(kernel.tables[-1])
    pairs = list(zip(kernel.stages, nests(kernel.func), strict=True))
    pairs[: last + 1] = sorted(pairs[: last + 1], key=lambda pair: pair[0].facts.role in later)
    return with_nests(
        kernel.func, (nest for _, nest in pairs), kernel.func.body.block.alloc_buffers
    )


def _ignore_column_masks(func: tirx.PrimFunc, kernel: Kernel) -> tirx.PrimFunc:
    """A task spans every column, so the masks that rule columns out save it nothing."""
    masks = kernel[Role.MASKS].buffer

    def read(load: tvm.ir.TensorLoad) -> Expr:
        of_columns = load.source.same_as(masks) and constant(load.indices[1]) == COLUMNS
        return tirx.const(2**WORD - 1, "uint32") if of_columns else load

    return func.with_body(rewrite(func.body, tvm.ir.TensorLoad, read))


def _outputs_by_group(func: tirx.PrimFunc, kernel: Kernel) -> tirx.PrimFunc:
    """Give each output the axes (image, *group, channel, y, x), whatever its layout.

    After a plain split, `compute_at` would not see that a task needs one group alone.
    """
    operator, channels = _operator(kernel), as_index(kernel[Role.INCOMING].shape[-1])

    def by_group(a: Expr, b: Expr, c: Expr, d: Expr) -> tuple[Expr, ...]:
        n, channel, y, x = to_nchw((a, b, c, d), operator.layout)
        return n, *split_channel(operator.groups, channel, channels), y, x

    def tidy(block: s_tir.SBlock) -> s_tir.SBlock:
        if Facts.of(block.annotations).role != Role.OUT:
            return block
        analyzer = tvm.sym.Analyzer()
        for axis in block.iter_vars:
            analyzer.bind(axis.var, axis.dom)
        return rewrite(
            rewrite(block, tirx.FloorMod, analyzer.simplify), tirx.FloorDiv, analyzer.simplify
        )

    sch = s_tir.Schedule(func)
    for out in kernel.having(Role.OUT):
        sch.transform_block_layout(out.in_schedule(sch), by_group)
    return rewrite(sch.mod["main"], s_tir.SBlock, tidy)


def _as_tasks(outer: tirx.For) -> tirx.Stmt:
    """One threaded loop from those down to the band. `fuse` would undo `split_overlapping`."""
    nest = [outer]
    while _LAST_TASK_AXIS not in nest[-1].annotations:
        nest.append(nest[-1].body)
    program, extents = Program(), [at.extent for at in nest]
    with program.loop("task", math.prod(extents), kind=tirx.ForKind.PARALLEL) as number:
        # As formulas, these would stand in hundreds of indices, and TVM simplifies each one anew.
        place = {
            at.loop_var: n if constant(n) is not None else program.let(n)
            for at, n in zip(nest, unravel(number, extents), strict=True)
        }
        program.add(substitute(nest[-1].body, place))
    return program.body


def _gather(
    sch: s_tir.Schedule, kernel: Kernel, sums: Stage, out: Stage, lanes: int, vector: int
) -> None:
    layout, groups = kernel.layout, _operator(kernel).groups
    image, *group, channel, y, x = sch.get_loops(out.in_schedule(sch))
    block, lane = split_overlapping(sch, channel, lanes)
    band, row = sch.split(y, [None, BAND])
    sch.reorder(block, *group, image, band, row, *((lane, x) if layout == "NCHW" else (x, lane)))

    gathered = sums.in_schedule(sch)
    sch.compute_at(gathered, band, preserve_unit_loops=True)
    # The sum runs over the box, and then over as many axes for rows as for columns.
    summed = len(sums.steps)
    y, x, c, k, *steps = sch.get_loops(gathered)[-3 - summed :]
    word, bit = sch.split(k, [None, WORD])
    sch.reorder(word, bit, *steps[: summed // 2], y, *steps[summed // 2 :], x, c)
    sch.vectorize(c)
    sch.decompose_reduction(gathered, word)
    sch.annotate(block, _FIRST_TASK_AXIS, 1)
    sch.annotate(band, _LAST_TASK_AXIS, 1)
    if layout == "NHWC":
        sch.vectorize(lane)
        return
    mark_transpose(sch, lane, vector)
    # One box's gradient at a time becomes vectors of channels, so none of it is held twice.
    read = [r.source.name for r in sch.get(gathered).reads].index(kernel[Role.INCOMING].buffer.name)
    incoming = sch.cache_read(gathered, read, "global", [gathered])
    sch.compute_at(incoming, bit, preserve_unit_loops=True)
    if not groups or groups.per == "step":
        i, j, lane = sch.get_loops(incoming)[-3:]
        sch.reorder(lane, i, j)
        mark_transpose(sch, lane, vector)


def _find_argmax(sch: s_tir.Schedule, kernel: Kernel, lanes: int, vector: int) -> None:
    """A bin's maximum and then its place, for a vector of channels, while the bin is in cache."""
    stages = kernel.having(Role.MAXIMUM, Role.ARGMAX)
    largest, argmax = (stage.in_schedule(sch, outer=True) for stage in stages)
    box, *_, channel = sch.get_loops(argmax)
    block, lane = split_overlapping(sch, channel, lanes)
    sch.parallel(box)
    sch.compute_at(largest, block, preserve_unit_loops=True)
    sch.vectorize(lane)
    sch.vectorize(sch.get_loops(largest)[-1])
    for stage in (each.in_schedule(sch) for each in stages):
        sch.decompose_reduction(stage, sch.get_loops(stage)[0])
    if kernel.layout == "NCHW":
        image, y, x, channel = sch.get_loops(kernel[Role.FEATURES].in_schedule(sch))
        block, lane = split_overlapping(sch, channel, lanes)
        sch.reorder(block, lane, x)
        sch.parallel(sch.fuse(image, y))
        mark_transpose(sch, lane, vector)


RULE = Rule(default, space, apply)
