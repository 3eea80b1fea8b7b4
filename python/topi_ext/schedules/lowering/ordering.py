"""Visiting boxes in map order, so that neighbours find each other's pixels in the cache."""

import math
from collections.abc import Callable
from typing import Any

from tvm import s_tir, tirx

from topi_ext.compute.arithmetic import Expr
from topi_ext.compute.program import Program
from topi_ext.core.roles import Role
from topi_ext.core.spec import as_index
from topi_ext.schedules.kernel import Kernel
from topi_ext.schedules.lowering import ir
from topi_ext.schedules.stage import Stage

_ORDERED = "topi_ext.ordered"
#: A map is sorted as 32 x 32 cells of 16 x 16 pixels. A larger one wraps, which costs only speed.
_CELL_BITS, _CELLS = 4, 32
BUCKETS = _CELLS * _CELLS
#: No more boxes than this are left as they come.
_FEW = 16


def mark_ordered(sch: s_tir.Schedule, boxes: s_tir.schedule.LoopRV) -> None:
    sch.annotate(boxes, _ORDERED, 1)


def lower_order(func: tirx.PrimFunc, kernel: Kernel) -> tirx.PrimFunc:
    """Sort the boxes by map and cell, before the first statement that has a marked loop."""
    steps = list(func.body.seq)
    marked = [ir.is_marked(step, _ORDERED) for step in steps]
    tables = {step.buffer.name: step.buffer for step in steps if isinstance(step, tirx.AllocBuffer)}
    pixels = kernel.on_both_axes(Role.PIXEL)
    # On a map that is known to be one pixel high or wide, the tables of that axis are gone.
    if not any(marked) or not pixels or any(table.buffer.name not in tables for table in pixels):
        return func
    boxes = as_index(kernel[Role.IMAGE].shape[0])

    def cell(k: Expr) -> Expr:
        row, col = (middle_pixel(table, k) >> _CELL_BITS & _CELLS - 1 for table in pixels)
        return row * _CELLS + col

    def middle_pixel(table: Stage, k: Expr) -> Expr:
        entries = math.prod(table.shape[1:])
        return tirx.BufferLoad(tables[table.buffer.name], [k * entries + entries // 2]).astype(
            "int32"
        )

    def entry(role: Role, k: Expr) -> Expr:
        # With one image and a fixed batch, nothing else reads that table and it is gone.
        names = [table.buffer.name for table in kernel.having(role) if table.buffer.name in tables]
        return tirx.BufferLoad(tables[names[0]], [k]) if names else tirx.const(0, "int32")

    def map_of(k: Expr) -> Expr:
        levels = len(kernel.having(Role.FEATURES))
        return (entry(Role.IMAGE, k) * levels + entry(Role.LEVEL, k)) & BUCKETS - 1

    def visit_in_order(loop: tirx.For) -> tirx.For:
        box = tirx.Var("box", "int64")
        visit = ir.substitute(loop.body, {loop.loop_var: box})
        body = tirx.SeqStmt([tirx.Bind(box, tirx.BufferLoad(order, [loop.loop_var])), visit])
        return ir.with_body(loop, body, without=_ORDERED)

    program, first = Program(), marked.index(True)
    by_cell = counting_sort(program, "by_cell", boxes, lambda n: n, cell)
    order = counting_sort(program, "order", boxes, lambda n: by_cell[n], map_of)
    steps[first:first] = program.statements
    return ir.rewrite_marked(func.with_body(tirx.SeqStmt(steps)), _ORDERED, visit_in_order)


def counting_sort(
    program: Program,
    name: str,
    count: Expr,
    item: Callable[[Expr], Expr],
    bucket: Callable[[Expr], Expr],
) -> Any:
    """A new buffer of `item(0)`, `item(1)` and so on: in a stable sort, unless they are few."""
    result = program.allocate(name, [count], "int64")
    with program.when(count > _FEW):
        starts = program.allocate("starts", [BUCKETS + 1], "int64")

        def add(index: Expr, amount: Expr) -> None:
            program.store(starts, [index], starts[as_index(index)] + amount)

        with program.loop("b", BUCKETS + 1) as b:
            program.store(starts, [b], 0)
        with program.loop("n", count) as n:
            add(bucket(item(n)) + 1, 1)
        with program.loop("b", BUCKETS) as b:
            add(b + 1, starts[b])
        with program.loop("n", count) as n:
            program.store(result, [starts[as_index(bucket(item(n)))]], item(n))
            add(bucket(item(n)), 1)
    with program.otherwise(), program.loop("n", count) as n:
        program.store(result, [n], item(n))
    return result
