"""OpenVINO's convolutions, pools and matrix products."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from topi_ext.relax.frontend.openvino.node import Node, attribute, reads
from topi_ext.relax.frontend.openvino.quantized import Stored
from topi_ext.relax.graph import (
    products,
    reductions,
    shapes,
    windows,
)
from topi_ext.relax.graph.elementwise import apply
from topi_ext.relax.graph.values import Value, dtype_of, rank_of, shape_of

#: The layers that take `Stored` weights as they are.
PRODUCTS = ("Convolution", "GroupConvolution", "MatMul")
_SAME = {
    "explicit": None,
    "notset": None,
    "valid": None,
    "same_upper": "upper",
    "same_lower": "lower",
}


def _sliding(node: Node, kernel: Sequence[int], ceil: bool = False) -> windows.Sliding:
    ones, same_size = [1] * len(kernel), node.choice("auto_pad", _SAME)
    pads = node.numbers("pads_begin") + node.numbers("pads_end")
    pads = (
        [0, 0] * len(kernel)
        if same_size or node.get("auto_pad", "") == "valid" or not pads
        else pads
    )
    strides, dilations = (node.numbers(name) or ones for name in ("strides", "dilations"))
    return windows.Sliding(kernel, strides, dilations, pads, same_size, ceil)


def _weights(node: Node, arrange: Callable[[Any], Any]) -> Value:
    weight = node.inputs[1]
    return weight.arranged(node.graph, arrange) if isinstance(weight, Stored) else arrange(weight)


def _ungrouped(node: Node) -> tuple[Value, int]:
    """The weights with their groups on the first axis, and how many there are."""
    weight = node.inputs[1]
    shape = shape_of(weight.integers if isinstance(weight, Stored) else weight)
    if not node.kind.startswith("Group"):
        return _weights(node, lambda x: x), 1
    return _weights(
        node, lambda x: node.graph.reshape(x, [shape[0] * shape[1], *shape[2:]])
    ), shape[0]


@reads("Convolution", "GroupConvolution")
def _convolution(node: Node) -> Value:
    weight, groups = _ungrouped(node)
    sliding = _sliding(node, windows.weight_shape(weight)[2:])
    return windows.conv(node.graph, node.data, weight, None, sliding, groups)


@reads("ConvolutionBackpropData", "GroupConvolutionBackpropData")
def _transposed_convolution(node: Node) -> Value:
    weight, groups = _ungrouped(node)
    sliding = _sliding(node, kernel := windows.weight_shape(weight)[2:])
    if sliding.same or len(node.inputs) > 2:
        raise ValueError("only explicit padding is supported")
    extras = node.numbers("output_padding") or [0] * len(kernel)
    return windows.conv_transpose(node.graph, node.data, weight, None, sliding, groups, extras)


@reads("MatMul")
def _matmul(node: Node) -> Value:
    def turned(flag: str, x: Value) -> Value:
        if rank_of(x) < 2 or not node.get(flag, False):
            return x
        return x.swapaxes(-1, -2) if isinstance(x, np.ndarray) else shapes.swap_last(node.graph, x)

    weight = _weights(node, functools.partial(turned, "transpose_b"))
    return products.matmul(node.graph, turned("transpose_a", node.data), weight)


@reads("Einsum")
def _einsum(node: Node) -> Value:
    return products.einsum(node.graph, attribute(node.layer, "equation") or "", node.inputs)


@reads("ScaledDotProductAttention")
def _attention(node: Node) -> Value:
    node.expect(causal=False)
    if len(node.inputs) > 5:
        raise ValueError("sinks are not supported")
    graph, (query, key, value), mask = node.graph, node.inputs[:3], node.optional(3)
    scale = node.optional(4, np.array(shape_of(query)[-1] ** -0.5, "float32"))
    scores = apply(
        graph, "multiply", products.matmul(graph, query, shapes.swap_last(graph, key)), scale
    )
    if mask is not None and dtype_of(mask) == "bool":
        scores = apply(graph, "where", mask, scores, -math.inf)
    elif mask is not None:
        scores = apply(graph, "add", scores, mask)
    return products.matmul(graph, reductions.softmax(graph, scores, rank_of(scores) - 1), value)


@reads("MaxPool", "AvgPool")
def _pool(node: Node) -> Value:
    rounding = node.choice("rounding_type", ("floor", "ceil", "ceil_torch"))
    sliding = _sliding(node, node.numbers("kernel"), rounding != "floor")
    if rounding == "ceil" and not sliding.same:
        found = windows.windows(node.graph, node.data, sliding)
        for axis, (size, own) in enumerate(zip(shape_of(node.data)[2:], found, strict=True)):
            room = size + own.before + own.after - sliding.span(axis)
            is_kept = node.graph.equal((room + own.stride - 1) // own.stride + 1, own.count)
            node.graph.require(is_kept, "a last window that lies in the padding is not supported")
    mean = "mean" if node.get("exclude-pad", False) else "padded_mean"
    return windows.pool(node.graph, node.data, sliding, "max" if node.kind == "MaxPool" else mean)


@reads("AdaptiveAvgPool")
def _adaptive_pool(node: Node) -> Value:
    if any(n != 1 for n in node.constants(1)):
        raise ValueError("pooling to more than one pixel is not supported")
    return reductions.reduce(node.graph, node.data, "mean", range(2, rank_of(node.data)), True)
