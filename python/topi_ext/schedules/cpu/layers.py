"""Choosing the loop pattern for a layer, which is any kernel that is not one of our operators."""

from typing import Any

import tvm
from tvm import tirx
from tvm.target import Target

from topi_ext.compute.detection.steps import SEMANTICS_KEY
from topi_ext.compute.nn.winograd import matrix_count
from topi_ext.core.spec import as_index
from topi_ext.schedules.cpu import banding, machine, matmul, nms, tiling, winograd
from topi_ext.schedules.cpu.bands import bands
from topi_ext.schedules.cpu.chain import layers_of
from topi_ext.schedules.cpu.lookups import lower_lookups
from topi_ext.schedules.cpu.picking import picking
from topi_ext.schedules.cpu.rowwise import rowwise
from topi_ext.schedules.lowering import ir
from topi_ext.schedules.lowering.rolling import keep_rolled
from topi_ext.schedules.lowering.vector_math import lower_math
from topi_ext.schedules.lowering.weights import WINOGRAD_KEY
from topi_ext.schedules.product import Product
from topi_ext.schedules.rule import Choices
from topi_ext.schedules.stage import formulas


def layer_choices(func: tirx.PrimFunc, target: Target, *, own_weights: bool = False) -> Choices:
    """`own_weights` lets a schedule ask for other weights, as `lowering.weights` describes."""
    lanes, stages = machine.vector_lanes(target, "float32"), formulas(func)
    if ir.is_marked(func.body, SEMANTICS_KEY):
        return Choices(None, {}, lambda _: nms.schedule_steps(func, nms.Config(lanes)))
    if stages is None:
        return Choices(None, {}, lambda _: func)
    outputs = {stage.buffer for stage in stages} & set(func.params)
    product = Product.of(stages) if len(outputs) == 1 else None
    layers = layers_of(stages) if len(outputs) == 1 else None
    if layers and banding.pays(layers):
        config = tiling.Config(bands=True, cuts=banding.default_cuts(layers, target))
        return Choices(None, {}, lambda _: _finished(func, bands(layers, target, banding.plan(layers, target, config)), target))
    if product is None:
        return Choices(None, {}, lambda _: _finished(func, picking(stages, target) or rowwise(stages, outputs, lanes), target))
    allowed = own_weights and product.sums.facts.winograd

    def effect(config: tiling.Config) -> tuple[bool, tiling.Tiling]:
        pattern: Any = winograd if allowed and config.winograd else matmul
        return pattern is winograd, pattern.tiling(product, target, config)

    def apply(config: tiling.Config) -> tirx.PrimFunc:
        is_winograd, tiles = effect(config)
        if not is_winograd:
            return _finished(func, matmul.matmul(product, target, tiles), target)
        params = list(func.params)
        place = next(n for n, x in enumerate(params) if x.same_as(product.panels))
        count, depth, width = map(int, params[place].shape)
        dtype = product.arithmetic.lhs
        shape = matrix_count(dtype), count, depth // 9, width
        params[place] = tirx.decl_buffer([*map(as_index, shape)], dtype, "weights")
        body = winograd.winograd(product, params[place], target, tiles)
        repacked = tirx.PrimFunc(params, func.body, attrs=func.attrs)
        return _finished(repacked.with_attr(WINOGRAD_KEY, [place, product.sums.facts.stride]), body, target)

    space = {"winograd": [False, True]} if allowed else {}
    default = tiling.Config(allowed and winograd.pays(product))
    return Choices(default, {**space, **tiling.space(target)}, apply, effect)


def _finished(func: tirx.PrimFunc, body: tirx.Stmt, target: Target) -> tirx.PrimFunc:
    # Loops and buffers that stand in several places may be defined only once.
    func = ir.with_nests(func, [keep_rolled(lower_math(lower_lookups(body, target)))], [])
    return tirx.transform.ConvertSSA()(tvm.IRModule({"main": func}))["main"]
