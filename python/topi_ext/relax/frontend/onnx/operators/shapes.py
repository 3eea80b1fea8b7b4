"""ONNX's operators that make constants, and that read or change shapes."""

import math

import numpy as np
from tvm import te

from topi_ext.core.spec import as_index
from topi_ext.relax.evaluation import HUGE
from topi_ext.relax.frontend.onnx.node import Node, array_of, reads
from topi_ext.relax.graph import control, shapes
from topi_ext.relax.graph.broadcasting import common_shape, expand
from topi_ext.relax.graph.elementwise import check_dtype, holder, widened
from topi_ext.relax.graph.values import (
    Value,
    axes_of,
    dtype_of,
    rank_of,
    shape_of,
    stated_as,
    wide,
)

_LISTED = {"value_float": "float32", "value_floats": "float32"}
_LISTED |= {"value_int": "int64", "value_ints": "int64"}


@reads("Constant")
def _constant(node: Node) -> Value:
    if len(node.attributes) != 1 or not node.attributes.keys() & {"value", *_LISTED}:
        raise ValueError("only one dense tensor of numbers is supported")
    ((name, value),) = node.attributes.items()
    return widened(
        node.graph, array_of(value) if name == "value" else np.array(value, _LISTED[name])
    )


@reads("ConstantOfShape")
def _constant_of_shape(node: Node) -> Value:
    given = array_of(node.get("value")) if "value" in node.attributes else np.zeros(1, "float32")
    value = shapes.scalar(node.graph, wide(widened(node.graph, given)), "value")
    return stated_as(
        expand(node.graph, value, node.sizes("input", 0, signed=False)), dtype_of(given)
    )


@reads("EyeLike", typed=True)
def _eye_like(node: Node) -> Value:
    dtype = check_dtype(node.dtype("dtype", dtype_of(node.data)))
    eye = shapes.eye(node.graph, shape_of(wide(node.data)), node.get("k", 0), holder(dtype))
    return stated_as(eye, dtype)


@reads("Range")
def _range(node: Node) -> Value:
    bounds = (shapes.scalar(node.graph, x, "a bound") for x in node.inputs)
    return shapes.arange(node.graph, *bounds)


@reads("Shape")
def _shape(node: Node) -> Value:
    sizes = shape_of(node.data)[node.get("start", 0) : node.get("end", HUGE)]
    return node.graph.as_sizes(sizes, [len(sizes)])


@reads("Size")
def _size(node: Node) -> Value:
    return node.graph.as_sizes([math.prod(shape_of(node.data))], [])


@reads("Reshape")
def _reshape(node: Node) -> Value:
    return shapes.reshape(node.graph, node.data, node.sizes("shape", 1), not node.flag("allowzero"))


@reads("Flatten")
def _flatten(node: Node) -> Value:
    return shapes.flatten(node.graph, node.data, node.get("axis", 1))


@reads("Squeeze")
def _squeeze(node: Node) -> Value:
    if axes := node.constants("axes", 1):
        return shapes.squeeze(node.graph, node.data, axes)
    return control.squeeze_all(node.graph, node.data)


@reads("Unsqueeze")
def _unsqueeze(node: Node) -> Value:
    return shapes.unsqueeze(node.graph, node.data, node.constants("axes", 1))


@reads("Transpose")
def _transpose(node: Node) -> Value:
    return shapes.transpose(
        node.graph, node.data, node.get("perm", range(rank_of(node.data))[::-1])
    )


@reads("Concat")
def _concat(node: Node) -> Value:
    return shapes.concat(node.graph, node.inputs, node.get("axis", 1 if node.opset < 4 else None))


@reads("Split")
def _split(node: Node) -> list[Value]:
    axis, count = node.axis(0), node.get("num_outputs", node.outputs)
    if node.argument("split", 1) is not None:
        lengths = node.sizes("split", 1, signed=False)
    elif count < 1:
        raise ValueError(f"num_outputs must be positive, got {count}")
    else:
        total = shape_of(node.data)[axis]
        most = (total + count - 1) // count
        lengths = [*map(node.graph.simplify, [most] * (count - 1) + [total - most * (count - 1)])]
    return shapes.split(node.graph, node.data, axis, lengths)


@reads("Slice")
def _slice(node: Node) -> Value:
    starts, ends = node.sizes("starts", 1), node.sizes("ends", 2)
    axes = axes_of(node.constants("axes", 3) or range(len(starts)), rank_of(node.data))
    steps = [1] * len(starts) if node.optional(4) is None else node.sizes("steps", 4)
    if {len(starts), len(ends), len(steps)} != {len(axes)}:
        raise ValueError("starts, ends, axes and steps must have one length")
    bounds = dict(zip(axes, zip(starts, ends, steps, strict=True), strict=True))
    return shapes.sliced(node.graph, node.data, bounds)


@reads("Expand")
def _expand(node: Node) -> Value:
    shape = common_shape(node.graph, shape_of(node.data), node.sizes("shape", 1, signed=False))
    return expand(node.graph, node.data, shape)


@reads("Tile")
def _tile(node: Node) -> Value:
    return shapes.tile(node.graph, node.data, node.sizes("repeats", 1, signed=False))


@reads("Pad")
def _pad(node: Node) -> Value:
    mode = node.choice("mode", "constant", "edge", "reflect", "wrap")
    amounts, rank = node.sizes("pads", 1), rank_of(node.data)
    axes = axes_of(node.constants("axes", 3) or range(rank), rank)
    if len(amounts) != 2 * len(axes):
        raise ValueError(f"pads must list {2 * len(axes)} sizes, got {len(amounts)}")
    widths = {axis: (amounts[n], amounts[len(axes) + n]) for n, axis in enumerate(axes)}
    fill = node.argument("value", 2, dtype_of(node.data))
    return shapes.pad(node.graph, node.data, widths, mode, fill)


@reads("CenterCropPad")
def _center_crop_pad(node: Node) -> Value:
    shape, places = shape_of(node.data), {}
    axes = axes_of(node.get("axes", range(len(shape))), len(shape))
    for axis, size in zip(axes, node.sizes("shape", 1, signed=False), strict=True):
        before = te.truncdiv(as_index(size - shape[axis]), 2)
        places[axis] = node.graph.simplify(before), size
    return shapes.placed(node.graph, node.data, places)


@reads("DepthToSpace")
def _depth_to_space(node: Node) -> Value:
    channels_first = node.choice("mode", "DCR", "CRD") == "CRD"
    return shapes.depth_to_space(node.graph, node.data, node.get("blocksize"), channels_first)


@reads("Trilu")
def _trilu(node: Node) -> Value:
    diagonal = np.array(0) if node.optional(1) is None else node.inputs[1]
    return shapes.triangle(node.graph, node.data, diagonal, node.flag("upper", 1))
