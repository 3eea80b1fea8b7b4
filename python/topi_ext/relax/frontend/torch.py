"""TVM's importer of torch.export programs, with our conversions for the region operators."""

from collections.abc import Callable
from typing import Any

import tvm
from tvm import ir

from topi_ext.extras import require
from topi_ext.relax import emitters
from topi_ext.relax.frontend.torch_layers import LAYERS
from topi_ext.relax.graph.builder import GraphBuilder
from topi_ext.relax.graph.regions import unpadded
from topi_ext.relax.kernels import detached
from topi_ext.runtime import _compat


def _roi_align(
    data: ir.Expr, rois: ir.Expr, scale: float, height: int, width: int, ratio: int, aligned: bool
) -> ir.Expr:
    return emitters.roi_align(data, rois, (height, width), scale, ratio, aligned)


def _with_indices(name: str) -> Callable[..., Any]:
    """For an operator whose second output only serves torchvision's own backward pass."""

    def convert(
        data: ir.Expr, rois: ir.Expr, scale: float, height: int, width: int, *ratio: int
    ) -> tuple[ir.Expr, None]:
        return getattr(emitters, name)(data, rois, (height, width), scale, *ratio), None

    return convert


def _without_padding(name: str) -> Callable[..., ir.Expr]:
    def convert(*arguments: Any) -> ir.Expr:
        *inputs, dialect = arguments
        return unpadded(*getattr(emitters, name)(*inputs, dialect=dialect))

    return convert


def _ours(name: str, *keywords: str) -> Callable[..., Any]:
    """For an operator of `topi_ext.torch`, which passes the emitter's `keywords` last, in order."""

    def convert(*arguments: Any) -> Any:
        first = len(arguments) - len(keywords)
        named = dict(zip(keywords, arguments[first:], strict=True))
        return getattr(emitters, name)(*arguments[:first], **named)

    return convert


def _deform_conv2d(
    data: ir.Expr, weight: ir.Expr, offset: ir.Expr, mask: ir.Expr, bias: ir.Expr, *rest: Any
) -> ir.Expr:
    stride, padding, dilation, has_mask = rest[:2], rest[2:4], rest[4:6], rest[-1]
    return emitters.deform_conv2d(
        data, offset, weight, bias, stride, padding, dilation, mask if has_mask else None
    )


def _paste_masks(masks: ir.Expr, boxes: ir.Expr, size: Any, padding: int) -> ir.Expr:
    return emitters.paste_masks(masks, boxes, size, padding=padding)


#: By torch's qualified name. Each takes the operator's arguments, with Relax expressions for
#: tensors, and gives its output or a tuple of them. None is an output that we do not compute.
CONVERSIONS: dict[str, Callable[..., Any]] = {
    "topi_ext::multiscale_roi_align": _ours(
        "multiscale_roi_align", "canonical_size", "canonical_level", "dialect"
    ),
    "topi_ext::ps_roi_align": _ours("ps_roi_align"),
    "topi_ext::ps_roi_pool": _ours("ps_roi_pool", "dialect"),
    "topi_ext::roi_align": _ours("roi_align", "dialect"),
    "topi_ext::roi_pool": _ours("roi_pool", "dialect"),
    "topi_ext::roi_align_rotated": _ours("roi_align_rotated", "aligned", "clockwise", "dialect"),
    "topi_ext::grid_sample": _ours("grid_sample", "dialect"),
    "topi_ext::deformable_attention": _ours("deformable_attention", "points", "method"),
    "topi_ext::deform_conv2d": _ours("deform_conv2d", "dialect"),
    "topi_ext::paste_masks": _paste_masks,
    "torchvision::deform_conv2d": _deform_conv2d,
    "topi_ext::batched_nms": _without_padding("batched_nms"),
    "topi_ext::nms": _without_padding("nms"),
    "torchvision::nms": lambda *arguments: unpadded(*emitters.nms(*arguments)),
    "torchvision::ps_roi_align": _with_indices("ps_roi_align"),
    "torchvision::ps_roi_pool": _with_indices("ps_roi_pool"),
    "torchvision::roi_align": _roi_align,
    "torchvision::roi_pool": _with_indices("roi_pool"),
}


def _convert(node: Any, importer: Any) -> Any:
    # TVM looks conversions up without the namespace, so two libraries' operators can both be here.
    name = node.target.name()
    if name not in CONVERSIONS:
        raise ValueError(f"the operator {name} is not supported")
    result = CONVERSIONS[name](
        *importer.retrieve_args(node), **_compat.torch_keywords(importer, node)
    )
    if isinstance(result, tuple):
        for item in node.users:
            if item.users and result[item.args[1]] is None:
                raise ValueError(f"output {item.args[1]} of {name} is not supported")
    return result


def _convert_layer(node: Any, importer: Any) -> Any:
    name, graph = node.target.__name__, GraphBuilder(importer.block_builder)
    graph.place = f"{name} {node.name!r}"
    result = LAYERS[name](
        graph, *importer.retrieve_args(node), **_compat.torch_keywords(importer, node)
    )
    if result is None:
        return importer.create_convert_map()[name](node)
    result = graph.tensor(result)
    tied = graph.finish(result)
    return result if tied is result else detached(graph.blocks, tied, result)


def from_exported_program(
    exported_program: Any,
    *,
    keep_params_as_input: bool = False,
    unwrap_unit_return_tuple: bool = False,
    no_bind_return_tuple: bool = False,
    custom_convert_map: dict[str, Callable[..., Any]] | None = None,
    run_ep_decomposition: bool = True,
) -> tvm.IRModule:
    """`tvm.relax.frontend.torch.from_exported_program`, with torchvision's ROI operators.

    The arguments and the result are those of TVM's function. The result is free of any target.
    """
    if not isinstance(exported_program, require("torch", "torch").export.ExportedProgram):
        raise TypeError(
            "exported_program must be what torch.export.export returns, "
            f"got {type(exported_program).__name__}"
        )
    ours = {f"{name.partition('::')[2]}.default": _convert for name in CONVERSIONS}
    ours |= dict.fromkeys(LAYERS, _convert_layer)
    return require("tvm.relax.frontend.torch", "torch").from_exported_program(
        exported_program,
        keep_params_as_input=keep_params_as_input,
        unwrap_unit_return_tuple=unwrap_unit_return_tuple,
        no_bind_return_tuple=no_bind_return_tuple,
        custom_convert_map={**ours, **(custom_convert_map or {})},
        run_ep_decomposition=run_ep_decomposition,
    )
