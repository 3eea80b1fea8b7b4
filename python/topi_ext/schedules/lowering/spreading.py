"""Giving each thread the same part of every parallel loop, and so of every tensor.

TVM cuts a loop into pieces of one length, rounded up. A short loop then lies in the first thread's
pieces alone, the others take what they can get, and a map moves between caches at every layer.
"""

from tvm import tirx

from topi_ext.compute.arithmetic import ceil_div, constant
from topi_ext.compute.program import Program
from topi_ext.schedules.lowering import ir

#: As in `runtime/native/threads.c`.
_PIECES_EACH = 8


def spread_evenly(body: tirx.Stmt, cores: int) -> tirx.Stmt:
    """Empty iterations go between the others, until all pieces are whole."""
    pieces = _PIECES_EACH * cores

    def spread(loop: tirx.For) -> tirx.Stmt:
        count = loop.extent
        if loop.kind != tirx.ForKind.PARALLEL or (constant(count) or 1) % pieces == 0:
            return loop
        program = Program()
        slots = program.bind("slots", ceil_div(count, pieces) * pieces)
        with program.parallel("slot", slots) as slot:
            task, following = (ceil_div(n * count, slots) for n in (slot, slot + 1))
            with program.when(program.flag(task < following)):
                program.add(ir.substitute(loop.body, {loop.loop_var: program.bind("task", task)}))
        return program.body

    return ir.rewrite(body, tirx.For, spread)
