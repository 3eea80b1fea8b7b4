"""Choosing the loop pattern for a layer, which is any kernel that is not one of our operators."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tvm
from tvm import tirx
from tvm.target import Target

from topi_ext.compute.nn.winograd import MATRICES
from topi_ext.core.roles import Role
from topi_ext.schedules.cpu import machine, matmul, tiling, vectors, winograd
from topi_ext.schedules.cpu.rowwise import rowwise
from topi_ext.schedules.formula import Formula, formulas
from topi_ext.schedules.lowering import ir
from topi_ext.schedules.lowering.vector_math import lower_math
from topi_ext.schedules.lowering.weights import WINOGRAD_KEY
from topi_ext.schedules.rule import Choices


class _Product(NamedTuple):
    left: Formula
    product: Formula
    out: Formula


def layer_choices(func: tirx.PrimFunc, target: Target, *, own_weights: bool = False) -> Choices:
    """`own_weights` lets a schedule ask for other weights, as `lowering.weights` describes."""
    stages = formulas(func)
    if stages is None:
        return Choices(None, {}, lambda _: func)
    outputs = {stage.buffer for stage in stages} & set(func.params)
    found = _product(stages) if len(outputs) == 1 else None
    if found is None:
        lanes = machine.vector_lanes(target, "float32")
        return Choices(None, {}, lambda _: _finished(func, rowwise(stages, outputs, lanes)))
    left, product, out = found
    allowed = own_weights and product.facts.winograd

    def effect(config: tiling.Config) -> tuple[bool, tiling.Tiling]:
        pattern: Any = winograd if allowed and config.winograd else matmul
        return pattern is winograd, pattern.tiling(product, target, config)

    def apply(config: tiling.Config) -> tirx.PrimFunc:
        is_winograd, tiles = effect(config)
        if not is_winograd:
            return _finished(func, matmul.matmul(left, product, out, target, tiles))
        params = list(func.params)
        place = next(n for n, x in enumerate(params) if x.same_as(matmul.panels_of(product, left)))
        count, depth, lanes = map(int, params[place].shape)
        params[place] = vectors.scratch("panels", [MATRICES, count, depth // 9, lanes])
        body = winograd.winograd(left, product, out, params[place], target, tiles)
        repacked = tirx.PrimFunc(params, func.body, attrs=func.attrs)
        return _finished(repacked.with_attr(WINOGRAD_KEY, place), body)

    space = {"winograd": [False, True]} if allowed else {}
    default = tiling.Config(allowed and winograd.pays(product))
    return Choices(default, {**space, **tiling.space(target)}, apply, effect)


def _finished(func: tirx.PrimFunc, body: tirx.Stmt) -> tirx.PrimFunc:
    # Loops and buffers that stand in several places may be defined only once.
    func = ir.with_nests(func, [lower_math(body)], [])
    return tirx.transform.ConvertSSA()(tvm.IRModule({"main": func}))["main"]


def _product(stages: Sequence[Formula]) -> _Product | None:
    """A matrix product with an elementwise tail, if that is what the stages are."""
    named = {stage.facts.role: stage for stage in stages if stage.facts.role}
    if sum(stage.facts.role == Role.PRODUCT for stage in stages) != 1 or Role.PANELS in named:
        return None
    plain = [stage for stage in stages if not stage.facts.role]
    if any(stage.steps for stage in plain):
        return None

    def whole(stage: Formula) -> Formula:
        for other in reversed(plain):
            stage = stage.inlining([other])
        return stage

    product, out = named[Role.PRODUCT], whole(stages[-1])
    if out is not product and not out.reads_in_place(product.buffer):
        return None
    return _Product(whole(named[Role.LEFT]), product, out)
