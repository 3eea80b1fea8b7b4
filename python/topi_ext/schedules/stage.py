"""Reading the stages of an unscheduled PrimFunc as formulas."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from topi_ext.compute.arithmetic import Expr
from topi_ext.compute.nn.reductions import COMBINERS
from topi_ext.core.roles import Facts
from topi_ext.core.spec import as_index
from topi_ext.schedules.formula import Formula
from topi_ext.schedules.lowering import ir

_REDUCERS = {tirx.Add: "sum", tirx.Mul: "prod", tirx.Max: "max", tirx.Min: "min"}


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Stage(Formula):
    """A formula, and the blocks that it was read from. One in serial steps has blocks alone."""

    #: The block that stores, and the one that holds the spatial loops. They differ for a reduction
    #: whose length varies from element to element.
    block: s_tir.SBlock
    outer: s_tir.SBlock

    @staticmethod
    def of(nest: tirx.Stmt) -> Stage | None:
        """The stage that one statement of a function's root block computes."""
        if not (blocks := ir.collect(nest, s_tir.SBlock)):
            return None
        block, outer, store = blocks[0], blocks[-1], blocks[0].body
        facts, axes = Facts.of(block.annotations), [v.var for v in _of_kind(block, "DataPar")]
        if not isinstance(store, tirx.BufferStore):
            return Stage(None, axes, None, facts, block=block, outer=outer)
        axes = axes if len(store.indices) else []
        renamed = dict(zip((v.var for v in outer.iter_vars), axes, strict=False))
        steps = [
            (v.var, ir.substitute(v.dom.extent, renamed)) for v in _of_kind(block, "CommReduce")
        ]
        value, *reduction = _update(store) if steps else [store.value]
        init = None if block.init is None else block.init.value
        return Stage(
            store.buffer, axes, value, facts, steps, init, *reduction, block=block, outer=outer
        )

    def in_schedule(self, sch: s_tir.Schedule, *, outer: bool = False) -> Any:
        return sch.get_sblock((self.outer if outer else self.block).name_hint)

    @property
    def has_varying_length(self) -> bool:
        return not self.block.same_as(self.outer)


def _of_kind(block: s_tir.SBlock, kind: str) -> list[tirx.IterVar]:
    return [v for v in block.iter_vars if v.iter_type == getattr(tirx.IterVar, kind)]


def _update(store: tirx.BufferStore) -> tuple[Expr, str, Callable[[Expr, Expr], Expr]]:
    """The term that a reduction's step adds to its total, its reducer, and how they combine."""
    value, total = store.value, tirx.BufferLoad(store.buffer, store.indices)
    if type(value) in _REDUCERS and tvm_ffi.structural_equal(value.a, total):
        return value.b, _REDUCERS[type(value)], type(value)
    for reducer in ("max", "min") if isinstance(value, tirx.Let) else ():
        if tvm_ffi.structural_equal(value, COMBINERS[reducer](total, value.value)):
            return value.value, reducer, COMBINERS[reducer]
    # The whole update stands for the term, and reads the total itself.
    return value, "other", lambda old, term: ir.redirect(term, {store.buffer: lambda _: old})


def formulas(func: tirx.PrimFunc) -> list[Formula] | None:
    """The function's stages, if each is a plain `te.compute`."""
    if (
        not isinstance(func.body, s_tir.SBlockRealize)
        or func.body.block.iter_vars
        or func.body.block.match_buffers
    ):
        return None
    stages = [Stage.of(nest) for nest in ir.nests(func) if _is_plain(nest)]
    plain = [
        x for x in stages if x and x.buffer not in x.sources and (x.init is not None or not x.steps)
    ]
    if len({stage.buffer for stage in plain}) != len(ir.nests(func)):
        return None
    return [*map(_widened, plain)]


def _is_plain(nest: Any) -> bool:
    """Whether it is one block in serial loops, which stores each element of its buffer."""
    loops = ir.perfect_nest(nest) if isinstance(nest, tirx.For) else []
    realize = loops[-1].body if loops else nest
    if not isinstance(realize, s_tir.SBlockRealize) or ir.constant(realize.predicate) != 1:
        return False
    block, store = realize.block, realize.block.body
    if not isinstance(store, tirx.BufferStore) or block.match_buffers:
        return False
    axes = _of_kind(block, "DataPar") if len(store.indices) else []
    counts = len(block.iter_vars), len(axes) + len(_of_kind(block, "CommReduce"))
    loops_are_plain = all(
        at.kind == tirx.ForKind.SERIAL
        and ir.constant(at.min) == 0
        and ir.same(at.extent, axis.dom.extent)
        and (at.loop_var.same_as(value) or ir.constant(at.extent) == 1)
        for at, value, axis in zip(loops, realize.iter_values, block.iter_vars, strict=False)
    )
    fills_buffer = len(axes) == len(store.indices) and all(
        ir.same(axis.dom.extent, size) and (axis.var.same_as(index) or ir.constant(size) == 1)
        for axis, index, size in zip(axes, store.indices, store.buffer.shape, strict=True)
    )
    return len(loops) in counts and loops_are_plain and fills_buffer


def _widened(stage: Formula) -> Formula:
    """With int64 axes, which a kernel that was written by hand often lacks."""
    own = [*stage.axes, *(var for var, _ in stage.steps)]
    wide = {var: tirx.Var(var.name, "int64") for var in own if str(var.ty.dtype) != "int64"}
    if not wide:
        return stage

    def read(load: tvm.ir.TensorLoad) -> Expr:
        bare = (n.value if isinstance(n, tirx.Cast) and n.value in new else n for n in load.indices)
        return tirx.BufferLoad(load.source, [*map(as_index, bare)])

    new = set(wide.values())
    value = ir.substitute(stage.value, {old: var.astype(old.ty.dtype) for old, var in wide.items()})
    return dataclasses.replace(
        stage,
        axes=[wide.get(var, var) for var in stage.axes],
        value=ir.rewrite(value, tvm.ir.TensorLoad, read),
        steps=[(wide.get(var, var), as_index(extent)) for var, extent in stage.steps],
    )
