"""From a schedule to flat loops, on which the transformations that TVM lacks are simple."""

from collections.abc import Callable

import tvm
from tvm import s_tir, te, tirx

from topi_ext.compute.arithmetic import Expr
from topi_ext.schedules.lowering.addresses import at_any_address
from topi_ext.schedules.lowering.bfloat16 import widened_in_binds, zeros_as_bits
from topi_ext.schedules.lowering.ir import (
    collect,
    mentions,
    rewrite,
    rewrite_marked,
    simplify,
    substitute,
    with_body,
    with_nests,
)

_OVERLAP = "topi_ext.overlap"


def split_overlapping(sch: s_tir.Schedule, loop: s_tir.schedule.LoopRV, lanes: int) -> list:
    """Split `loop` by `lanes`, at most its extent. The last block steps back to stay whole.

    A few elements are then computed twice, to the same value, and no vector needs a mask.
    """
    extent = sch.get(loop).extent
    block, lane = sch.split(loop, [None, lanes])
    if lanes > 1 and int(extent) % lanes:
        sch.annotate(block, _OVERLAP, [lanes, int(extent) - lanes])
    return [block, lane]


def _step_back(loop: tirx.For) -> tirx.For:
    lanes, last = map(int, loop.annotations[_OVERLAP])
    start = loop.loop_var * lanes

    def unguarded(predicate: Expr) -> Expr:
        if isinstance(predicate, tirx.And):
            return tirx.all(unguarded(predicate.a), unguarded(predicate.b))
        return tirx.const(True) if mentions(predicate, loop.loop_var) else predicate

    def move(realize: s_tir.SBlockRealize) -> s_tir.SBlockRealize:
        values = [
            te.min(start, last) + simplify(value - start)
            if mentions(value, loop.loop_var)
            else value
            for value in realize.iter_values
        ]
        return s_tir.SBlockRealize(values, unguarded(realize.predicate), realize.block)

    return with_body(loop, rewrite(loop.body, s_tir.SBlockRealize, move), without=_OVERLAP)


def flatten(sch: s_tir.Schedule, *, compact: bool = True) -> tirx.PrimFunc:
    """Run the start of TVM's own pipeline: no blocks remain, and buffers have one axis.

    `compact` shrinks buffers to what their loops touch, which takes seconds on long programs.
    """
    (func,) = sch.mod.functions.values()
    func = rewrite_marked(func, _OVERLAP, _step_back)
    passes = tvm.transform.Sequential(
        [
            s_tir.transform.LowerInitBlock(),
            s_tir.transform.PlanAndUpdateBufferAllocationLocation(),
            s_tir.transform.ConvertBlocksToOpaque(),
            s_tir.transform.StmtSimplify(),
            *[s_tir.transform.CompactBufferAllocation()] * compact,
            s_tir.transform.LowerOpaqueBlock(),
            tirx.transform.FlattenBuffer(),
            tirx.transform.StmtSimplify(),
        ]
    )
    return passes(tvm.IRModule({"main": func}))["main"]


def flattened(func: tirx.PrimFunc, statements: list[tirx.Stmt]) -> tirx.PrimFunc:
    """`func` with a new body, which allocates those of its buffers that it stores to."""
    stored = {store.buffer for store in collect(statements, tirx.BufferStore)}
    buffers = [buffer for buffer in func.body.block.alloc_buffers if buffer in stored]
    mod = tvm.IRModule({"main": with_nests(func, map(widened_in_binds, statements), buffers)})
    # Loops and buffers that stand in several places may be defined only once.
    return flatten(s_tir.Schedule(tirx.transform.ConvertSSA()(mod)), compact=False)


def specialize(
    condition: Expr, first: Callable[[], tirx.PrimFunc], second: Callable[[], tirx.PrimFunc]
) -> tirx.PrimFunc:
    """One kernel from two flattened schedules of a function, chosen by its shapes as it runs."""
    if isinstance(condition, bool | tirx.IntImm):
        return first() if condition else second()
    func, other = first(), second()
    body = substitute(other.body, dict(zip(other.params, func.params, strict=True)))
    return func.with_body(tirx.IfThenElse(condition, func.body, body))


def finish(func: tirx.PrimFunc) -> tirx.PrimFunc:
    """A flat function, made ready to build."""
    root = s_tir.SBlockRealize([], True, s_tir.SBlock([], [], [], "root", zeros_as_bits(func.body)))
    func = at_any_address(func.with_body(root))
    # Two schedules of one function share loop variables, and each may be defined only once.
    return tirx.transform.ConvertSSA()(tvm.IRModule({"main": func}))["main"]
