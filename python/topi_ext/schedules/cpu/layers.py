"""Choosing the loop pattern for a layer, which is any kernel that is not one of our operators."""

from collections.abc import Sequence
from typing import Any

import tvm
from tvm import tirx
from tvm.target import Target

from topi_ext.compute.detection.steps import SEMANTICS_KEY
from topi_ext.compute.nn.winograd import matrix_count
from topi_ext.core.spec import as_index
from topi_ext.schedules.cpu import banding, machine, matmul, nms, tiling, winograd
from topi_ext.schedules.cpu.attention import Attention, attention
from topi_ext.schedules.cpu.bands import bands
from topi_ext.schedules.cpu.chain import Layer, layers_of
from topi_ext.schedules.cpu.lookups import lower_lookups
from topi_ext.schedules.cpu.picking import picking
from topi_ext.schedules.cpu.rowwise import rowwise
from topi_ext.schedules.lowering import ir
from topi_ext.schedules.lowering.rolling import keep_rolled
from topi_ext.schedules.lowering.spreading import spread_evenly
from topi_ext.schedules.lowering.vector_math import lower_math
from topi_ext.schedules.lowering.weights import WINOGRAD_KEY
from topi_ext.schedules.product import Product
from topi_ext.schedules.rule import Choices
from topi_ext.schedules.stage import formulas

#: On a function whose loops are all written out here, and which needs few of TVM's passes.
LAYER_KEY = "topi_ext.layer"


def layer_choices(func: tirx.PrimFunc, target: Target, *, own_weights: bool = False) -> Choices:
    """`own_weights` lets a schedule ask for other weights, as `lowering.weights` describes."""
    lanes, stages = machine.vector_lanes(target, "float32"), formulas(func)
    if ir.is_marked(func.body, SEMANTICS_KEY):
        return Choices(None, {}, lambda _: nms.schedule_steps(func, nms.Config(lanes)))
    if stages is None:
        return Choices(None, {}, lambda _: func)
    outputs = {stage.buffer for stage in stages} & set(func.params)
    if len(outputs) == 1:
        product, layers = Product.of(stages), layers_of(stages)
        if product or layers:
            return _sliding_choices(func, target, product, layers or [], own_weights)

    def apply(_: None) -> tirx.PrimFunc:
        steps = Attention.of(stages) if len(outputs) == 1 else None
        body = attention(steps, target) if steps else picking(stages, target)
        return _finished(func, body or rowwise(stages, outputs, lanes), target)

    return Choices(None, {}, apply)


def _sliding_choices(
    func: tirx.PrimFunc,
    target: Target,
    product: Product | None,
    layers: Sequence[Layer],
    own_weights: bool,
) -> Choices:
    """For a product, or for a chain of layers. A lone convolution is both."""
    may_transform = own_weights and len(layers) == 1 and winograd.is_allowed(layers[0])

    def effect(config: tiling.Config) -> tuple[str, Any]:
        if may_transform and config.winograd:
            return "winograd", winograd.tiling(layers[0], target, config)
        if product is None or (layers and config.bands):
            return "bands", banding.plan(layers, target, config)
        return "matmul", matmul.tiling(product, target, config)

    def apply(config: tiling.Config) -> tirx.PrimFunc:
        pattern, sizes = effect(config)
        if pattern == "bands":
            return _finished(func, bands(layers, target, sizes), target)
        assert product is not None
        if pattern == "matmul":
            return _finished(func, matmul.matmul(product, target, sizes), target)
        params = list(func.params)
        place = next(n for n, x in enumerate(params) if x.same_as(product.panels))
        count, depth, width = map(int, params[place].shape)
        dtype = product.arithmetic.lhs
        shape = matrix_count(dtype), count, depth // 9, width
        params[place] = tirx.decl_buffer([*map(as_index, shape)], dtype, "weights")
        body = winograd.winograd(layers[0], params[place], target, sizes)
        repacked = tirx.PrimFunc(params, func.body, attrs=func.attrs)
        return _finished(
            repacked.with_attr(WINOGRAD_KEY, [place, layers[0].down.stride]), body, target
        )

    space: dict[str, Sequence[Any]] = {"winograd": [False, True]} if may_transform else {}
    space |= tiling.tile_space(target) if product or any(x.product for x in layers) else {}
    space |= tiling.BLOCK_SPACE if product else {}
    space |= banding.space(layers) if layers else {}
    default = tiling.Config(
        winograd=may_transform and winograd.pays(layers[0]),
        bands=bool(layers) and banding.pays(layers),
        cuts=banding.default_cuts(layers, target),
    )
    return Choices(default, space, apply, effect)


def _finished(func: tirx.PrimFunc, body: tirx.Stmt, target: Target) -> tirx.PrimFunc:
    body = keep_rolled(lower_math(lower_lookups(body, target)))
    # Loops and buffers that stand in several places may be defined only once.
    func = ir.with_nests(func, [spread_evenly(body, machine.cores(target))], [])
    return tirx.transform.ConvertSSA()(tvm.IRModule({"main": func.with_attr(LAYER_KEY, True)}))[
        "main"
    ]
