"""Summing as if every feature were finite, and starting again if one was not.

A declaration tests each weight for zero, since zero times NaN or infinity is NaN. Without those
tests a sum is either right or NaN. So the marked loop runs without them, and adds up its totals;
if that is NaN, it runs again as declared.
"""

import math

from tvm import s_tir, tirx

from topi_ext.compute.arithmetic import Expr
from topi_ext.compute.program import Program
from topi_ext.core.roles import Role
from topi_ext.schedules.kernel import Kernel
from topi_ext.schedules.lowering import ir

_SPECULATE = "topi_ext.speculate"


def mark_speculation(sch: s_tir.Schedule, loop: s_tir.schedule.LoopRV, kernel: Kernel) -> None:
    """Mark a loop that can run twice. Each total must be computed inside it."""
    total = kernel[Role.TOTAL]
    if total.facts.linear and any(map(_is_weight_test, ir.collect(total.value, tirx.Select))):
        sch.annotate(loop, _SPECULATE, 1)


def lower_speculation(func: tirx.PrimFunc, kernel: Kernel, vector: int) -> tirx.PrimFunc:
    return ir.rewrite_marked(func, _SPECULATE, lambda loop: _lower(loop, kernel, vector))


def _is_weight_test(choice: tirx.Select) -> bool:
    return ir.is_call(choice.condition, "likely")


def _lower(loop: tirx.For, kernel: Kernel, vector: int) -> tirx.Stmt:
    name = kernel[Role.TOTAL].buffer.name
    (total,) = (at.buffer for at in ir.collect(loop, tirx.AllocBuffer) if at.buffer.name == name)
    lanes = int(total.shape[0])
    width = lanes if lanes % vector else vector
    program = Program()
    checksum = program.allocate("checksum", [width], total.dtype)

    def add_total(body: tirx.SeqStmt) -> tirx.Stmt:
        if not any(isinstance(s, tirx.AllocBuffer) and s.buffer.same_as(total) for s in body.seq):
            return body
        extended = Program()
        extended.add(body)
        with extended.lanes(width) as n:
            vectors = [total[n + start] for start in range(0, lanes, width)]
            extended.store(checksum, [n], checksum[n] + _sum(vectors))
        return extended.body

    fast = ir.rewrite(
        loop.body, tirx.Select, lambda at: at.true_value if _is_weight_test(at) else at
    )
    with program.lanes(width) as n:
        program.store(checksum, [n], 0)
    program.add(ir.with_body(loop, ir.rewrite(fast, tirx.SeqStmt, add_total), without=_SPECULATE))
    with program.when(tirx.isnan(_sum([checksum[n] for n in range(width)]))):
        program.add(tirx.For(loop.loop_var, loop.min, loop.extent, loop.kind, loop.body))
    return program.body


def _sum(terms: list[Expr]) -> Expr:
    """In a tree, so that the additions do not wait for each other."""
    half = math.ceil(len(terms) / 2)
    return terms[0] if len(terms) == 1 else _sum(terms[:half]) + _sum(terms[half:])
