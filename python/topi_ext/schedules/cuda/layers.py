"""A layer on a GPU, which is any kernel that is not one of our operators. Most go to dlight."""

import itertools
import math

import tvm
import tvm_ffi
from tvm import s_tir, te, tirx
from tvm.s_tir import dlight
from tvm.target import Target

from topi_ext.compute.arithmetic import Expr, unravel
from topi_ext.compute.detection.steps import LISTS_KEY
from topi_ext.core.spec import as_index
from topi_ext.schedules.cuda.launch import GRID_LIMIT, bound_to
from topi_ext.schedules.cuda.nms import Config, schedule_steps
from topi_ext.schedules.lowering.exact import exact
from topi_ext.schedules.lowering.ir import (
    collect,
    constant,
    is_marked,
    perfect_nest,
    rewrite,
    substitute,
)
from topi_ext.schedules.rule import Choices

_RULES = ("Matmul", "GEMV", "Reduction", "GeneralReduction", "Fallback")


def layer_choices(func: tirx.PrimFunc, target: Target) -> Choices:
    def apply(_: None) -> tirx.PrimFunc:
        if is_marked(func.body, LISTS_KEY):
            return schedule_steps(func, Config())
        rules = (
            getattr(dlight.gpu, name)()
            for name in (_RULES if _shares_reductions(func) else _RULES[-1:])
        )
        result = dlight.ApplyDefaultSchedule(*rules)(tvm.IRModule({"main": func}))["main"]
        return result.with_body(_as_declared(rewrite(result.body, tirx.For, _within_the_grid)))

    return Choices(None, {}, apply)


def _shares_reductions(func: tirx.PrimFunc) -> bool:
    """TVM cannot share among threads a maximum or minimum that starts from an infinity."""
    inits = [block.init for block in collect(func.body, s_tir.SBlock) if block.init is not None]
    return not any(math.isinf(start.value) for start in collect(inits, tirx.FloatImm))


def _as_declared(body: tirx.Stmt) -> tirx.Stmt:
    """CUDA's fast division is approximate, and its `max` and `min` drop a NaN."""

    def ordered(node: Expr) -> Expr:
        if "float" not in str(node.ty.dtype):
            return node
        a, b = tirx.Var("a", node.ty), tirx.Var("b", node.ty)
        wins = a > b if isinstance(node, tirx.Max) else a < b
        return tirx.Let(a, node.a, tirx.Let(b, node.b, tirx.Select(wins, a, b)))

    def in_store(store: tirx.BufferStore) -> tirx.Stmt:
        value, total = store.value, tirx.BufferLoad(store.buffer, store.indices)
        # TVM must still recognise a reduction, in order to share it among threads.
        if isinstance(value, tirx.Max | tirx.Min) and tvm_ffi.structural_equal(value.a, total):
            return store
        return rewrite(store, (tirx.Max, tirx.Min), ordered)

    return exact(rewrite(body, tirx.BufferStore, in_store), (tirx.Div,))


def _within_the_grid(loop: tirx.For) -> tirx.Stmt:
    """A grid is short along y and z. Blocks that may not fit there move to x."""
    nest = list(itertools.takewhile(_is_grid_axis, perfect_nest(loop)))
    limited = [at.extent for at in nest if at.thread_binding.thread_tag != "blockIdx.x"]
    if len(nest) < 2 or all((constant(n) or GRID_LIMIT + 1) <= GRID_LIMIT for n in limited):
        return loop
    extents, block = [as_index(at.extent) for at in nest], tirx.Var("block", "int64")
    places = zip(nest, unravel(block, [te.max(n, 1) for n in extents]), strict=True)
    body = substitute(
        nest[-1].body, {at.loop_var: n.astype(at.loop_var.ty.dtype) for at, n in places}
    )
    return bound_to("blockIdx.x", block, math.prod(extents), body)


def _is_grid_axis(loop: tirx.For) -> bool:
    return loop.thread_binding is not None and loop.thread_binding.thread_tag.startswith("blockIdx")
