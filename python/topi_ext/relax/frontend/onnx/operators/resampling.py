"""ONNX's Resize and its grids."""

from collections.abc import Sequence

from topi_ext.compute.nn.resampling import ROUNDINGS, TRANSFORMS, Resize
from topi_ext.core import checks
from topi_ext.relax.frontend.onnx.node import Node, reads
from topi_ext.relax.graph import resampling, shapes
from topi_ext.relax.graph.values import Value, axes_of, shape_of


@reads("Resize", "Upsample")
def _resize(node: Node) -> Value:
    early, name = node.kind == "Upsample" or node.opset < 11, "coordinate_transformation_mode"
    method = Resize(
        node.choice("mode", "nearest", "linear", "cubic"),
        checks.choice(name, node.get(name, "asymmetric" if early else "half_pixel"), TRANSFORMS),
        "floor" if early else node.choice("nearest_mode", *ROUNDINGS),
        node.get("cubic_coeff_a", -0.75),
        node.flag("exclude_outside"),
        node.get("extrapolation_value", 0.0),
    )
    policy = node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    shape = shape_of(node.data)
    axes = axes_of(node.get("axes", range(len(shape))), len(shape))
    sizes = [shape[axis] for axis in axes]
    if node.optional(3) is None or shape_of(node.inputs[3]) == [0]:
        stretches = _by_scales(node, sizes, early, method.mode)
    elif len(lengths := node.sizes("sizes", 3, signed=False)) != len(sizes):
        raise ValueError(f"sizes must list {len(sizes)} numbers, got {len(lengths)}")
    elif policy == "stretch":
        stretches = [*map(resampling.by_length, sizes, lengths)]
    else:
        stretches = resampling.keeping_aspect(node.graph, sizes, lengths, policy == "not_smaller")
    if method.transform == "tf_crop_and_resize":
        if len(ends := node.constants("roi", 1)) != 2 * len(axes):
            raise ValueError(f"roi must list {2 * len(axes)} numbers, got {len(ends)}")
        stretches = [x._replace(crop=(*ends[n :: len(axes)],)) for n, x in enumerate(stretches)]
    chosen = dict(zip(axes, stretches, strict=True))
    return resampling.resize(node.graph, node.data, method, chosen, node.flag("antialias"))


def _by_scales(node: Node, sizes: Sequence[int], early: bool, mode: str) -> list[resampling.Axis]:
    graph, given = node.graph, node.argument("scales", 1 if early else 2, "float32")
    if len(scales := [] if given is None else shapes.elements(graph, given)) != len(sizes):
        raise ValueError(f"scales or sizes must list {len(sizes)} numbers")
    if early and mode == "nearest":
        message = "before opset 11, engines disagree on how to shrink in mode nearest"
        graph.check(given, lambda scale, _: scale >= 1, message)
    return [resampling.by_scale(graph, *pair) for pair in zip(sizes, scales, strict=True)]


@reads("GridSample")
def _grid_sample(node: Node) -> Value:
    mode = node.choice("mode", "linear", "bilinear", "nearest", "cubic", "bicubic")
    padding = node.choice("padding_mode", "zeros", "border", "reflection")
    settings = mode.removeprefix("bi"), padding, node.flag("align_corners"), "onnx"
    return resampling.grid_sample(node.graph, node.data, node.inputs[1], *settings)


@reads("AffineGrid")
def _affine_grid(node: Node) -> Value:
    if len(sizes := node.sizes("size", 1, signed=False)) not in (4, 5):
        raise ValueError(f"size must list 4 or 5 numbers, got {len(sizes)}")
    return resampling.affine_grid(node.graph, node.data, sizes[2:], node.flag("align_corners"))
