"""Dropping the clamps that a declaration adds only for the sake of TVM's analyses."""

from typing import Any

import tvm
from tvm import s_tir, tirx

from topi_ext.compute.arithmetic import Expr, constant
from topi_ext.core.roles import Facts, Role
from topi_ext.core.spec import as_index
from topi_ext.schedules.lowering.ir import collect, is_call, rewrite


def trust_tables(func: tirx.PrimFunc) -> tirx.PrimFunc:
    """Drop the clamps of `compute.arithmetic.within`, and say that `total` may read anywhere.

    The clamps cost time, and the regions that TVM derives from them are no use to `compute_at`.
    Inlining into `total` derives its regions anew, so it must come first.
    """

    def bare(index: Expr) -> Expr:
        inner = index
        while isinstance(inner, tirx.Min | tirx.Max):
            inner = next((side for side in (inner.a, inner.b) if _is_looked_up(side)), None)
        is_marked = is_call(inner, "reinterpret") and str(inner.ty) == str(inner.args[0].ty)
        return inner.args[0] if is_marked else index

    def unclamp(load: tvm.ir.TensorLoad) -> Expr:
        return tirx.BufferLoad(load.source, [bare(index) for index in load.indices])

    def widen(read: Any) -> Any:
        ranges = [
            span
            if constant(span.extent) == 1 and not _is_looked_up(span.min)
            else tvm.ir.Range(as_index(0), as_index(size))
            for span, size in zip(read.region, read.source.shape, strict=True)
        ]
        return tirx.BufferRegion(read.source, ranges)

    def trust(block: s_tir.SBlock) -> s_tir.SBlock:
        if Facts.of(block.annotations).role != Role.TOTAL:
            return block
        body = block.body
        if isinstance(body, tirx.BufferStore):
            body = rewrite(body, tvm.ir.TensorLoad, unclamp)
        return s_tir.SBlock(
            block.iter_vars,
            [widen(read) for read in block.reads],
            block.writes,
            block.name_hint,
            body,
            block.init,
            annotations=block.annotations,
        )

    return func.with_body(rewrite(func.body, s_tir.SBlock, trust))


def _is_looked_up(index: Expr) -> bool:
    return bool(collect(index, tvm.ir.TensorLoad) or collect(index, tvm.ir.Call))
