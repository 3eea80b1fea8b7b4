"""Versions of the loop over a box's bins, each for one kind of box and chosen once a box.

A bin is a few dozen instructions, so a branch or a loop inside it costs as much as its sum.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence

import tvm
from tvm import s_tir, te, tirx

from topi_ext.compute.arithmetic import Expr, constant
from topi_ext.compute.nn.indexing import ravel
from topi_ext.compute.program import Program
from topi_ext.core.roles import Role
from topi_ext.core.spec import as_index
from topi_ext.schedules.kernel import Kernel
from topi_ext.schedules.lowering import ir
from topi_ext.schedules.stage import Stage

_BINS = "topi_ext.bins"


def mark_bins(sch: s_tir.Schedule, rows: s_tir.schedule.LoopRV) -> None:
    """Mark the loop over one box's rows of bins."""
    sch.annotate(rows, _BINS, 1)


def lower_box_versions(func: tirx.PrimFunc, kernel: Kernel, unrolled: int) -> tirx.PrimFunc:
    def versions(bins: tirx.For) -> tirx.Stmt:
        if weights := kernel.on_both_axes(Role.WEIGHT, "tabulated"):
            return _by_width(
                bins, kernel, min(table.facts.tabulated for table in weights), unrolled
            )
        if weights := kernel.on_both_axes(Role.WEIGHT, "sparse_last_tap"):
            return _by_taps(bins, weights)
        return bins

    def lower(marked: tirx.For) -> tirx.Stmt:
        return _unswitch(ir.with_body(marked, marked.body, without=_BINS), versions)

    return ir.rewrite_marked(func, _BINS, lower)


def _unswitch(bins: tirx.For, then: Callable[[tirx.For], tirx.Stmt]) -> tirx.Stmt:
    """Ask outside the loop what holds for the whole box: whether it is live, and its level."""
    inner = {loop.loop_var for loop in ir.collect(bins, tirx.For)}
    shared = [c for c in ir.conditions(bins) if inner.isdisjoint(ir.collect(c, tvm.ir.Var))]
    if not shared:
        return then(bins)
    versions = (_unswitch(ir.decide(bins, shared[-1], holds), then) for holds in (True, False))
    return tirx.IfThenElse(shared[-1], *versions)


def _largest(
    program: Program,
    bins: tirx.For,
    tables: Sequence[Stage],
    key: Callable[[Expr], Expr],
    stride: int = 1,
) -> Expr | None:
    """Find the largest uint32 `key` of this box's entries.

    The entries are the last of each `stride` in `tables`. None if `bins` does not read them, as
    for a box that is not live.
    """
    origin = {loop.loop_var: as_index(0) for loop in ir.collect(bins, tirx.For)}
    reads = {load.source.name: load for load in ir.collect(bins, tvm.ir.TensorLoad)}
    if not all(table.buffer.name in reads for table in tables):
        return None
    largest = program.allocate("largest", [1], "uint32")
    so_far = largest[as_index(0)]
    program.store(largest, [0], 0)
    for table in tables:
        read, entries = reads[table.buffer.name], math.prod(table.shape[1:])
        first = ir.substitute(read.indices[0], origin) // entries * entries
        with program.loop("bin", entries // stride) as n:
            entry = tirx.BufferLoad(read.source, [first + (n + 1) * stride - 1])
            program.store(largest, [0], te.max(so_far, key(entry)))
    return so_far.astype("int64")


def _by_taps(bins: tirx.For, weights: Sequence[Stage]) -> tirx.Stmt:
    """Two samples at most a pixel apart have three taps, not four: 9 loads a bin instead of 16."""
    program = Program()
    fourth = _largest(program, bins, weights, lambda w: tirx.reinterpret("uint32", w), stride=4)
    if fourth is None:
        return bins

    names = [table.buffer.name for table in weights]

    def is_fourth(term: Expr) -> bool:
        if not isinstance(term, tirx.Mul):
            return False
        weight = term.b.value if isinstance(term.b, tirx.Cast) else term.b
        is_weight = isinstance(weight, tvm.ir.TensorLoad) and weight.source.name in names
        return is_weight and constant(ir.simplify(weight.indices[0] % 4)) == 3

    three = ir.rewrite(bins, tirx.Add, lambda total: total.a if is_fourth(total.b) else total)
    with program.when(fourth == 0):
        program.add(three)
    with program.otherwise():
        program.add(bins)
    return program.body


def _by_width(bins: tirx.For, kernel: Kernel, widest: int, unrolled: int) -> tirx.Stmt:
    """Sums of a fixed size, up to `unrolled`, and a loop that needs only the tabulated weights."""
    program, tables = Program(), kernel.on_both_axes(Role.STEPS)
    # A bin of no steps wraps round to the largest key, and so takes the general version.
    last_step = _largest(program, bins, tables, lambda steps: (steps - 1).astype("uint32"))
    assert last_step is not None
    # What is left to choose: a bin's sum or zero, and a weight's table or its formula.
    tabulated = ir.rewrite(bins, tvm.ir.Call, lambda at: at.args[1] if ir.is_choice(at) else at)
    with contextlib.ExitStack() as arms:
        for steps in range(2, unrolled + 1):
            fixed = ir.rewrite(tabulated, tirx.For, functools.partial(_fixed, steps, kernel))
            with program.when(last_step < steps):
                program.add(fixed)
            arms.enter_context(program.otherwise())
        with program.when(last_step < widest):
            program.add(tabulated)
        with program.otherwise():
            _weighed_first(program, bins, kernel)
    return program.body


def _weighed_first(program: Program, bins: tirx.For, kernel: Kernel) -> None:
    """Work out each weight of a box with large bins once, and not for every pixel of a bin."""
    loops = ir.collect(bins, tirx.For)
    sides = (as_index(n) for stage in kernel.having(Role.FEATURES) for n in stage.shape[-3:-1])
    longest = functools.reduce(te.max, sides)

    def look_up(choice: tvm.ir.Call) -> Expr:
        own = [at for at in loops if ir.mentions(choice, at.loop_var)]
        if not (
            ir.is_choice(choice)
            and own
            and ir.mentions(choice.args[0], own[0].loop_var)
            and _is_step(own[0])
        ):
            return choice
        step, *outer = own
        count = math.prod(int(at.extent) for at in outer)
        table = program.allocate("weights", [longest * count], choice.ty.dtype)
        place = (
            ravel([at.loop_var for at in outer], [at.extent for at in outer]) * longest
            + step.loop_var
        )
        with ir.reopen(program, reversed(own)):
            program.store(table, [place], choice)
        return known.setdefault(ir.key(choice), tirx.BufferLoad(table, [place]))

    known: dict[object, Expr] = {}
    pooled = ir.rewrite(
        bins, tvm.ir.Call, lambda at: known[ir.key(at)] if ir.key(at) in known else look_up(at)
    )
    program.add(pooled)


def _is_step(loop: tirx.For) -> bool:
    return bool(ir.collect(loop.extent, tvm.ir.TensorLoad))


def _fixed(steps: int, kernel: Kernel, loop: tirx.For) -> tirx.For:
    """A bin that is narrower than `steps` reads its last pixel again, with a weight of zero.

    If that pixel is not finite the total is NaN, and `speculation` runs the box again.
    """
    if not _is_step(loop):
        return loop
    own = {
        loop.loop_var: tirx.Select(
            loop.loop_var == 0, as_index(0), te.min(loop.loop_var, loop.extent - 1)
        )
    }
    tables = [table.buffer.name for table in kernel.tables]

    def stay_inside(load: tvm.ir.TensorLoad) -> Expr:
        return load if load.source.name in tables else ir.substitute(load, own)

    body = ir.rewrite(loop.body, tvm.ir.TensorLoad, stay_inside)
    return tirx.For(loop.loop_var, loop.min, as_index(steps), tirx.ForKind.UNROLLED, body)
