"""ncnn's convolutions and matrix products, in float and in int8."""

import math
from collections.abc import Callable

import numpy as np
from tvm import tirx

from topi_ext.compute.arithmetic import Expr, real, round_away, rounded
from topi_ext.relax.frontend.ncnn.layer import Layer, reads
from topi_ext.relax.graph import products, quantization, shapes, windows
from topi_ext.relax.graph.elementwise import apply, clip, mapped
from topi_ext.relax.graph.values import Value, rank_of, same, shape_of

#: Paddings that keep a map's size, by where an odd pixel goes.
_SAME = {-233: "upper", -234: "lower"}
_LARGEST_BYTE = 127


def _activated(layer: Layer, x: Value) -> Value:
    graph, given = layer.graph, layer.floats(10)
    kinds: list[Callable[[], Value]] = [
        lambda: x,
        lambda: apply(graph, "nn.relu", x),
        lambda: apply(graph, "leaky_relu", x, alpha=given[0]),
        lambda: clip(graph, x, given[0], given[1]),
        lambda: apply(graph, "sigmoid", x),
        lambda: apply(graph, "mish", x),
        lambda: apply(
            graph, "multiply", x, apply(graph, "hard_sigmoid", x, alpha=given[0], beta=given[1])
        ),
    ]
    return layer.choice(9, kinds)()


def _sliding(layer: Layer) -> windows.Sliding:
    def pair(key: int, default: int) -> list[int]:
        return [layer.get(10 + key, layer.get(key, default)), layer.get(key, default)]

    top, left = pair(4, 0)
    pads = [top, left, layer.get(16, top), layer.get(15, left)]
    same_size = _SAME.get(left) if len({*pads}) == 1 else None
    return windows.Sliding(
        pair(1, 0), pair(3, 1), pair(2, 1), [0] * 4 if same_size else pads, same_size
    )


def _in_bytes(x: Expr, scale: Expr) -> Expr:
    """ncnn multiplies by its scales, rounds ties away from zero, and leaves -128 unused."""
    return tirx.Min(
        real(_LARGEST_BYTE), tirx.Max(real(-_LARGEST_BYTE), round_away(rounded(x * scale)))
    )


def _operands(layer: Layer, data: Value, weight: np.ndarray, scales: int) -> list[Value]:
    """The input and the (outputs, ...) weights. In int8 the next numbers are their scales."""
    graph, term = layer.graph, layer.get(8, 0)
    if not term:
        if weight.dtype == np.int8:
            raise ValueError("it has int8 weights and no scales")
        return [data, weight]
    gains, gain = layer.plain(scales), layer.plain(1).reshape(())
    if term > 100:  # The scale of the result is that of the next layer's input, which rounds it.
        layer.plain(1)
    if gain <= 0:
        raise ValueError(f"the scale of its input must be positive, got {gain}")
    gains = np.repeat(gains, len(weight) // scales).reshape(-1, *[1] * (weight.ndim - 1))
    if weight.dtype != np.int8:
        weight = np.asarray(mapped(graph, "in_bytes", _in_bytes, weight, gains))
    steps = mapped(graph, "in_bytes", _in_bytes, data, gain)
    integers = quantization.quantize(graph, steps, np.ones((), "float32"), None, "int8")
    # A filter of zeros has a scale of 0.
    weight, gains = (weight * (gains > 0)).astype(np.int8), np.where(gains > 0, gains, 1)
    pairs = (integers, gain), (weight, gains)
    return [
        quantization.dequantize(graph, x, np.asarray(1 / scale, "float32"), None)
        for x, scale in pairs
    ]


def _kernel(layer: Layer, sliding: windows.Sliding) -> tuple[np.ndarray, np.ndarray | None]:
    outputs, count = layer.get(0, 0), layer.get(6, 0)
    if outputs < 1 or count % (outputs * math.prod(sliding.kernel)):
        raise ValueError(f"{count} weights do not make {outputs} filters of {list(sliding.kernel)}")
    weight = layer.tagged(count).reshape(outputs, -1, *sliding.kernel)
    return weight, layer.plain(outputs) if layer.get(5, 0) else None


@reads("Convolution", "ConvolutionDepthWise")
def _convolution(layer: Layer) -> Value:
    layer.refuse(19, "a kernel that is an input")
    graph, data, sliding = layer.graph, layer.data, _sliding(layer)
    (weight, bias), is_grouped = _kernel(layer, sliding), layer.line.kind != "Convolution"
    groups = layer.get(7, 1) if is_grouped else 1
    if is_vector := rank_of(data) == 2:
        data = shapes.unsqueeze(graph, data, [2, 3])
    if fill := layer.get(18, 0.0):
        moving = windows.windows(graph, data, sliding)
        widths = {2 + n: (x.before, x.after) for n, x in enumerate(moving)}
        data = shapes.pad(graph, data, widths, fill=np.array(fill, "float32"))
        sliding = windows.Sliding(sliding.kernel, sliding.strides, sliding.dilations, [0] * 4)
    scales = (groups if layer.get(8, 0) % 100 == 1 else 1) if is_grouped else len(weight)
    data, filters = _operands(layer, data, weight, scales)
    result = windows.conv(graph, data, filters, bias, sliding, groups)
    return _activated(layer, shapes.squeeze(graph, result, [2, 3]) if is_vector else result)


@reads("Deconvolution", "DeconvolutionDepthWise")
def _deconvolution(layer: Layer) -> Value:
    layer.refuse(28, "a kernel that is an input")
    sliding, groups = _sliding(layer), layer.get(7, 1) if "Depth" in layer.line.kind else 1
    weight, bias = _kernel(layer, sliding)
    grouped = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
    weight = grouped.reshape(-1, *grouped.shape[2:])
    extras, sizes = ([layer.get(key + 1, layer.get(key, 0)), layer.get(key, 0)] for key in (18, 20))
    if not (sliding.same and min(sizes) > 0):
        if min(sizes) > 0 and not any(sliding.pads):
            raise ValueError("a size of the output needs a padding of -233 or -234")
        sliding, sizes = (
            windows.Sliding(sliding.kernel, sliding.strides, sliding.dilations, sliding.pads),
            [],
        )
    result = windows.conv_transpose(
        layer.graph, layer.image(), weight, bias, sliding, groups, extras, sizes or None
    )
    return _activated(layer, result)


@reads("InnerProduct")
def _inner_product(layer: Layer) -> Value:
    graph, outputs, count = layer.graph, layer.get(0, 0), layer.get(2, 0)
    weight = layer.tagged(count).reshape(outputs, -1)
    bias = layer.plain(outputs) if layer.get(1, 0) else None
    by_rows = rank_of(layer.data) == 3 and same(shape_of(layer.data)[2], weight.shape[1])
    data = layer.data if by_rows else shapes.flatten(graph, layer.data, 1)
    data, weight = _operands(layer, data, weight, outputs)
    result = products.matmul(graph, data, shapes.transpose(graph, weight, [1, 0]))
    return _activated(layer, result if bias is None else apply(graph, "add", result, bias))


@reads("MatMul")
def _matmul(layer: Layer) -> Value:
    graph, rank = layer.graph, max(map(rank_of, layer.inputs))
    if min(map(rank_of, layer.inputs)) < 3:
        raise ValueError("a product with a vector is not supported")
    a, b = (shapes.unsqueeze(graph, x, range(1, 1 + rank - rank_of(x))) for x in layer.inputs)
    return products.matmul(graph, a, shapes.swap_last(graph, b) if layer.get(0, 0) else b)
