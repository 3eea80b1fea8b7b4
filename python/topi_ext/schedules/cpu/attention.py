"""The loop pattern of attention: a product, a softmax of its rows, and a product of those.

A task takes a block of queries through all three, so their scores stay in its cache. Each step is
the usual pattern, on formulas that are cut down to the block.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from tvm import te, tirx
from tvm.target import Target

from topi_ext.compute.arithmetic import Expr, ceil_div
from topi_ext.compute.program import Program
from topi_ext.core.roles import Role
from topi_ext.core.spec import as_index
from topi_ext.schedules.cpu import machine, matmul
from topi_ext.schedules.cpu.rowwise import rowwise
from topi_ext.schedules.cpu.tiling import Config, span
from topi_ext.schedules.cpu.vectors import store_along
from topi_ext.schedules.formula import Formula, volume
from topi_ext.schedules.lowering import ir
from topi_ext.schedules.lowering.addresses import pointer
from topi_ext.schedules.product import Product

#: Whole register tiles of any usual height.
_QUERIES = 24
#: Fewer scores stay in the cache anyway.
_LEAST_SCORES = 1 << 16


class Attention(NamedTuple):
    scores: Sequence[Formula]
    softmax: Sequence[Formula]
    values: Sequence[Formula]

    @staticmethod
    def of(stages: Sequence[Formula]) -> "Attention | None":
        """The steps, if the stages are such, and each query's row depends on no other's."""
        roles = [stage.facts.role for stage in stages]
        if [*filter(None, roles)] != [Role.LHS, Role.PRODUCT] * 2 or roles[1] != Role.PRODUCT:
            return None
        second = roles.index(Role.LHS, 1)
        steps, sums = Attention(stages[:2], stages[2:second], stages[second:]), stages[1]
        outer = len(sums.shape) - 1
        by_rows = all(
            len(stage.shape) >= outer
            and all(map(ir.same, stage.shape[:outer], sums.shape))
            and all(
                stage.reads_in_place(x.buffer, outer) for x in stages if x.buffer in stage.sources
            )
            for stage in stages
        )
        products = [Product.of(steps.scores), Product.of(steps.values)]
        is_batched = all(x and len(x.batch) == outer - 1 == len(x.sums.shape) - 2 for x in products)
        is_sequence = steps.softmax and not any(
            x.buffer in stage.sources for stage in steps.values for x in stages[: second - 1]
        )
        return steps if by_rows and is_batched and is_sequence and outer > 1 else None

    @property
    def pays(self) -> bool:
        sizes = self.scores[1].shape
        return volume(sizes) >= _LEAST_SCORES or not all(isinstance(n, int) for n in sizes[-2:])


def attention(steps: Attention, target: Target) -> tirx.Stmt:
    program, out = Program(), steps.values[-1]
    (*batch, queries, columns), lanes = out.shape, machine.vector_lanes(target, "float32")
    with program.tasks([*batch, ceil_div(queries, _QUERIES)]) as (*index, number):
        top, local = number * _QUERIES, dict[Any, Any]()
        for part in (steps.scores, steps.values):
            panels = _product(part).panels
            local[panels] = _view(program, panels, index)
        scores, softmax, values = (
            [_in_block(stage, index, top, local) for stage in part] for part in steps
        )
        for part in (scores, softmax, values):
            program.add(tirx.AllocBuffer(part[-1].buffer))
            if part is softmax:
                program.add(_serial(rowwise(part, [part[-1].buffer], lanes)))
            else:
                tiles = matmul.tiling(_product(part), target, Config(rows=_QUERIES))
                program.add(_serial(matmul.matmul(_product(part), target, tiles)))
        with program.loop("row", span(number, _QUERIES, queries)) as row:
            column = tirx.Var("column", "int64")
            value, place = values[-1].buffer[row, column], [*index, top + row, column]
            store_along(program, column, columns, value, lanes, out.buffer, place)
    return program.body


def _product(stages: Sequence[Formula]) -> Product:
    product = Product.of(stages)
    assert product is not None
    return product


def _view(program: Program, buffer: Any, index: Sequence[Expr]) -> Any:
    """The part of a buffer at some first indices."""
    view = tirx.decl_buffer(list(buffer.shape)[len(index) :], buffer.dtype, buffer.name)
    first, start = buffer[(*index, *[as_index(0)] * len(view.shape))], pointer("part", view.dtype)
    program.add(tirx.Bind(start, tirx.address_of(first)))
    program.add(tirx.DeclBuffer(view, data=start))
    return view


def _in_block(stage: Formula, index: Sequence[Expr], top: Expr, local: dict[Any, Any]) -> Formula:
    """The stage for one block, whose spare rows repeat the last. It joins the `local` buffers."""
    outer, row = len(index), stage.axes[len(index)]
    inner = [as_index(_QUERIES), *map(as_index, stage.shape[outer + 1 :])]
    own, axes = tirx.Var("row", "int64"), stage.axes[outer + 1 :]

    def reader(buffer: Any) -> Any:
        return lambda at: buffer[tuple(own if n.same_as(row) else n for n in at[outer:])]

    value = ir.redirect(stage.value, {old: reader(new) for old, new in local.items()})
    value = stage.bound(value, [*index, te.min(top + own, stage.shape[outer] - 1), *axes])
    local[stage.buffer] = tirx.decl_buffer(inner, stage.dtype, stage.buffer.name)
    facts = dataclasses.replace(stage.facts, batch=0)
    return dataclasses.replace(
        stage, buffer=local[stage.buffer], axes=[own, *axes], value=value, facts=facts
    )


def _serial(body: tirx.Stmt) -> tirx.Stmt:
    def serial(loop: tirx.For) -> tirx.For:
        if loop.kind != tirx.ForKind.PARALLEL:
            return loop
        return tirx.For(loop.loop_var, loop.min, loop.extent, tirx.ForKind.SERIAL, loop.body)

    return ir.rewrite(body, tirx.For, serial)
