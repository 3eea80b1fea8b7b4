"""Convolutions and pools, on (image, channel, *sizes)."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from tvm import relax, te, topi

from topi_ext.compute.nn import reductions
from topi_ext.compute.nn.indexing import replaced
from topi_ext.core.spec import as_index
from topi_ext.relax import emitters
from topi_ext.relax.graph import shapes
from topi_ext.relax.graph.broadcasting import conform
from topi_ext.relax.graph.builder import GraphBuilder
from topi_ext.relax.graph.elementwise import apply, power
from topi_ext.relax.graph.reductions import raised
from topi_ext.relax.graph.sizes import symbols
from topi_ext.relax.graph.values import Value, rank_of, shape_of

op = relax.op


@dataclasses.dataclass(frozen=True)
class Sliding:
    """How a kernel moves over the axes after the channels."""

    kernel: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    #: Before each axis, and then after each.
    pads: Sequence[int]
    #: "upper" or "lower" pads so that only the stride changes a size. An odd pixel goes there.
    same: str | None = None
    #: Whether a last window may hang over the padding.
    ceil: bool = False

    def __post_init__(self) -> None:
        rank = len(self.kernel)
        for name in ("kernel", "strides", "dilations"):
            if len(values := getattr(self, name)) != rank or min(values, default=0) < 1:
                raise ValueError(f"{name} must list {rank} positive numbers, got {list(values)}")
        if len(self.pads) != 2 * rank or min(self.pads) < 0:
            raise ValueError(f"pads must list {2 * rank} sizes, got {list(self.pads)}")

    def span(self, axis: int) -> int:
        return (self.kernel[axis] - 1) * self.dilations[axis] + 1


def windows(graph: GraphBuilder, data: Value, sliding: Sliding) -> list[reductions.Window]:
    shape, result = shape_of(data), []
    message = ("a kernel of {} does not fit the shape {}", sliding.kernel, shape)
    graph.require(len(shape) == len(sliding.kernel) + 2, *message)
    graph.image_symbols |= symbols(*shape) & graph.input_symbols
    for axis, length in enumerate(shape[2:]):
        span, stride = sliding.span(axis), sliding.strides[axis]
        before, after = sliding.pads[axis :: len(sliding.kernel)]
        room = length + before + after - span
        count = room // stride + 1
        if sliding.same:
            # The count is stated apart from the padding, which would triple its formula.
            count = (length + stride - 1) // stride
            total = graph.simplify(te.max(as_index(span - 1 - (length - 1) % stride), 0))
            before = graph.simplify((total + (sliding.same == "lower")) // 2)
            after = graph.simplify(total - before)
        elif sliding.ceil:
            # The last window must start before the padding at the far end.
            count = te.min(as_index(room + stride - 1), as_index(length + before - 1)) // stride + 1
        graph.require(as_index(count) > 0, *message)
        size, dilation = sliding.kernel[axis], sliding.dilations[axis]
        result.append(reductions.Window(size, stride, dilation, before, after, graph.short(count)))
    return result


def weight_shape(weight: Value) -> list[int]:
    shape = shape_of(weight)
    if not all(isinstance(size, int) and size for size in shape) or len(shape) not in (3, 4, 5):
        raise ValueError("the weights must have 3 to 5 sizes, all known at compile time")
    return shape


def _with_channels(graph: GraphBuilder, data: Value, channels: int, rank: int) -> Value:
    shape = shape_of(data)
    graph.require(
        len(shape) == rank, "the input has shape {}, and should have {} axes", shape, rank
    )
    return conform(graph, data, replaced(shape, 1, channels), "the input")


def _convolve(
    graph: GraphBuilder,
    operators: Sequence[Any],
    data: Value,
    weight: Value,
    groups: int,
    **moves: Any,
) -> Value:
    """`operators` are those for two and three axes. One axis is taken as two."""
    if groups < 1 or shape_of(weight)[0] % groups:
        raise ValueError(f"{groups} groups do not divide weights of shape {shape_of(weight)}")
    if flat := rank_of(data) == 3:
        data, weight = (shapes.unsqueeze(graph, x, [3]) for x in (data, weight))
        moves = {
            name: [n for x in values for n in (x, int(name != "padding"))]
            for name, values in moves.items()
        }
    result = graph.call(operators[rank_of(data) - 4], data, weight, groups=groups, **moves)
    return graph.reshape(result, shape_of(result)[: 3 if flat else None])


def _biased(graph: GraphBuilder, result: Value, bias: Value) -> Value:
    if bias is None:
        return result
    return apply(graph, "add", result, shapes.along(graph, bias, 1, result))


def conv(
    graph: GraphBuilder, data: Value, weight: Value, bias: Value, sliding: Sliding, groups: int
) -> Value:
    """`weight` is (outputs, inputs of a group, *kernel)."""
    _, inputs, *kernel = weight_shape(weight)
    data = _with_channels(graph, data, inputs * groups, len(kernel) + 2)
    moving = windows(graph, data, sliding)
    padding = [*(w.before for w in moving), *(w.after for w in moving)]
    if not all(isinstance(width, int) for width in padding):
        places = {
            2 + n: (w.before, graph.simplify((w.count - 1) * w.stride + sliding.span(n)))
            for n, w in enumerate(moving)
        }
        data, padding = shapes.placed(graph, data, places), [0] * len(padding)
    moves = {"strides": sliding.strides, "dilation": sliding.dilations, "padding": padding}
    result = _convolve(graph, (op.nn.conv2d, op.nn.conv3d), data, weight, groups, **moves)
    return _biased(graph, result, bias)


def conv_transpose(
    graph: GraphBuilder,
    data: Value,
    weight: Value,
    bias: Value,
    sliding: Sliding,
    groups: int,
    extras: Sequence[int],
    sizes: Sequence[int] | None = None,
) -> Value:
    """`weight` is (inputs, outputs of a group, *kernel).

    `extras` lengthen the result at the far end of each axis. `sizes` override the padding.
    """
    inputs, _, *kernel = weight_shape(weight)
    data, rank = _with_channels(graph, data, inputs, len(kernel) + 2), len(kernel)
    if len(extras) != rank or (sizes is not None and len(sizes) != rank):
        raise ValueError(f"the output's padding and sizes must each list {rank} numbers")
    for length in shape_of(data)[2:]:
        graph.require(as_index(length) > 0, "an input of shape {} is empty", shape_of(data))
    if max(sliding.dilations) > 1:
        uncropped = _as_convolution(graph, data, weight, sliding, groups)
    else:
        operators = op.nn.conv2d_transpose, op.nn.conv3d_transpose
        uncropped = _convolve(graph, operators, data, weight, groups, strides=sliding.strides)
    widths = {}
    for n, extra in enumerate(extras):
        before, after = sliding.pads[n::rank]
        if sizes or sliding.same:
            size = sizes[n] if sizes else shape_of(data)[2 + n] * sliding.strides[n]
            total = graph.simplify(shape_of(uncropped)[2 + n] + extra - size)
            before = graph.simplify(te.max(as_index(total + (sliding.same != "upper")) // 2, 0))
            after = total - before
        widths[2 + n] = (-before, extra - after)
    return _biased(graph, shapes.pad(graph, uncropped, widths), bias)


def _as_convolution(
    graph: GraphBuilder, data: Value, weight: Value, sliding: Sliding, groups: int
) -> Value:
    """With zeros between the pixels. Zeros between the weights would carry a NaN further."""
    inputs, outputs, *kernel = shape_of(weight)
    rank = len(kernel)
    spaced = graph.kernel("dilate", lambda x: topi.nn.dilate(x, [1, 1, *sliding.strides]), data)
    flipped = shapes.strided(graph, weight, {2 + n: (k - 1, -1, k) for n, k in enumerate(kernel)})
    grouped = shapes.reshape(graph, flipped, [groups, -1, outputs, *kernel], False)
    swapped = shapes.transpose(graph, grouped, [0, 2, 1, *range(3, 3 + rank)])
    weight = graph.reshape(swapped, [groups * outputs, inputs // groups, *kernel])
    pads = [sliding.span(n) - 1 for n in range(rank)] * 2
    return conv(
        graph, spaced, weight, None, Sliding(kernel, [1] * rank, sliding.dilations, pads), groups
    )


def deform_conv(
    graph: GraphBuilder,
    data: Value,
    weight: Value,
    offset: Value,
    bias: Value,
    mask: Value,
    sliding: Sliding,
    groups: int,
    offset_groups: int,
    dialect: str,
) -> Value:
    _, inputs, *kernel = weight_shape(weight)
    if len(kernel) != 2:
        raise ValueError("only images are supported")
    data, shifts = (
        _with_channels(graph, data, inputs * groups, 4),
        offset_groups * kernel[0] * kernel[1],
    )
    images, plane = shape_of(data)[0], [w.count for w in windows(graph, data, sliding)]
    offset = conform(graph, offset, [images, 2 * shifts, *plane], "offset")
    mask = mask if mask is None else conform(graph, mask, [images, shifts, *plane], "mask")
    data, offset, weight, bias, mask = (
        x if x is None else graph.tensor(x) for x in (data, offset, weight, bias, mask)
    )
    strides, pads, dilations = sliding.strides, sliding.pads, sliding.dilations
    return emitters.deform_conv2d(
        data, offset, weight, bias, strides, pads, dilations, mask, dialect=dialect
    )


def pool(graph: GraphBuilder, data: Value, sliding: Sliding, kind: str) -> Value:
    """`kind` is "max", "sum", "mean", or "padded_mean" to count the padding."""
    moving = windows(graph, data, sliding)
    return graph.kernel("pool", lambda x: reductions.pool(x, moving, kind), data)


def pool_places(
    graph: GraphBuilder, data: Value, largest: Value, sliding: Sliding, column_major: bool
) -> Value:
    """For each of the maxima that `pool` found, the number in `data` of the first that has it."""
    moving = windows(graph, data, sliding)
    return graph.kernel(
        "pool_places",
        lambda x, y: reductions.pool_places(x, y, moving, column_major),
        data,
        largest,
    )


def local_response_norm(
    graph: GraphBuilder, data: Value, size: int, alpha: float, beta: float, bias: float
) -> Value:
    shape = shape_of(data)
    graph.require(len(shape) > 1 and size > 0, "{} channels of {} cannot be summed", size, shape)
    window = reductions.Window(size, 1, 1, (size - 1) // 2, size // 2, shape[1])
    squares = raised(graph, data, 2)
    sums = graph.kernel("lrn", lambda x: reductions.pool(x, [window], "sum", first=1), squares)
    base = apply(graph, "add", apply(graph, "multiply", sums, alpha / size), bias)
    return apply(graph, "divide", data, power(graph, base, np.array(beta)))
