"""ncnn's layers that move a blob's elements about, or resample them."""

import itertools
import math
from typing import Any

import numpy as np
from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr, real, rounded
from topi_ext.compute.nn.indexing import compute
from topi_ext.compute.nn.resampling import Resize
from topi_ext.core.spec import as_index
from topi_ext.relax import emitters
from topi_ext.relax.frontend.ncnn.layer import UNSET, Layer, reads
from topi_ext.relax.graph import reductions, resampling, shapes, windows
from topi_ext.relax.graph.values import Value, rank_of, same, shape_of


@reads("Split", "Noop")
def _split(layer: Layer) -> list[Value]:
    return [layer.data] * len(layer.line.outputs) if len(layer.inputs) == 1 else list(layer.inputs)


@reads("MemoryData")
def _memory_data(layer: Layer) -> Value:
    shape = [n for key in (2, 11, 1, 0) if (n := layer.get(key, 0))] or [1]
    take = layer.choice(21, (layer.tagged, layer.plain), 1)
    return take(math.prod(shape)).reshape(1, *shape)


@reads("Concat")
def _concat(layer: Layer) -> Value:
    return shapes.concat(layer.graph, layer.inputs, layer.axis(layer.get(0, 0)))


@reads("Slice")
def _slice(layer: Layer) -> list[Value]:
    axis, count = layer.axis(layer.get(1, 0)), len(layer.line.outputs)
    total, given, ends, parts = shape_of(layer.data)[axis], layer.integers(0), layer.integers(2), []
    start: Any = 0
    for n in range(count):
        if ends:
            length = (total if n == count - 1 else ends[n] + total * (ends[n] < 0)) - start
        else:
            length = (total - start) // (count - n) if given[n] == UNSET else given[n]
        fits = tirx.all(as_index(length) >= 0, as_index(start + length) <= total)
        layer.graph.require(fits, "{} cannot be cut into {}", total, ends or given)
        parts.append(
            shapes.strided(layer.graph, layer.data, {axis: (start, 1, layer.graph.short(length))})
        )
        start = layer.graph.short(start + length)
    return parts


@reads("Crop")
def _crop(layer: Layer) -> Value:
    layer.refuse(19, "an expression")
    shape, bounds = shape_of(layer.data), {}
    if starts := layer.integers(9):
        axes = map(layer.axis, layer.integers(11) or range(len(starts)))
        for axis, start, end in zip(axes, starts, layer.integers(10), strict=True):
            bounds[axis] = (
                0 if start == UNSET else start,
                shape[axis] if end in (UNSET, 0) else end,
                1,
            )
        return shapes.sliced(layer.graph, layer.data, bounds)
    # From the width outwards: the keys of the start, the length, and what is cut from the end.
    keys = [(0, 3, 6), (1, 4, 7), *[(13, 14, 15)] * (len(shape) > 4), (2, 5, 8)]
    like = shape_of(layer.inputs[1])[:0:-1] if len(layer.inputs) > 1 else None
    for n, (axis, own) in enumerate(zip(range(len(shape) - 1, 0, -1), keys, strict=False)):
        start, length, margin = (layer.get(key, 0) for key in own)
        if start < 0:
            raise ValueError("offsets that are an input are not supported")
        end = shape[axis] - margin
        if like is not None:
            end = start + like[n] if n < len(like) else shape[axis]
        elif length != UNSET:
            end = te.min(as_index(end), as_index(start + length))
        bounds[axis] = start, end, 1
    return shapes.sliced(layer.graph, layer.data, bounds)


@reads("Reshape")
def _reshape(layer: Layer) -> Value:
    layer.refuse(3, "a reshape that permutes")
    images, *given = shape_of(layer.data)
    if (sizes := layer.sizes(6)) is None:
        old = dict(zip((0, 1, 11, 2) if len(given) > 3 else (0, 1, 2), given[::-1], strict=False))
        asked = {key: layer.get(key, UNSET) for key in (0, 1, 11, 2)}
        sizes = [n or old.get(key, 1) for key, n in asked.items() if n != UNSET]
    return shapes.reshape(layer.graph, layer.data, [images, *sizes[::-1]], False)


@reads("Flatten")
def _flatten(layer: Layer) -> Value:
    return shapes.flatten(layer.graph, layer.data, 1)


@reads("Permute")
def _permute(layer: Layer) -> Value:
    orders = list(itertools.permutations(range(1, rank_of(layer.data))))
    return shapes.transpose(layer.graph, layer.data, [0, *layer.choice(0, orders)])


@reads("ShuffleChannel")
def _shuffle_channel(layer: Layer) -> Value:
    groups, channels = layer.get(0, 1), shape_of(layer.image())[1]
    return shapes.shuffle(
        layer.graph, layer.data, 1, channels // groups if layer.get(1, 0) else groups
    )


@reads("Reorg")
def _reorg(layer: Layer) -> Value:
    dialect = layer.choice(1, ("pixel_unshuffle", "space_to_depth"))
    return emitters.reorg(layer.graph.tensor(layer.image()), layer.get(0, 1), dialect=dialect)


@reads("PixelShuffle")
def _pixel_shuffle(layer: Layer) -> Value:
    return shapes.depth_to_space(layer.graph, layer.image(), layer.get(0, 1), not layer.get(1, 0))


@reads("Padding")
def _padding(layer: Layer) -> Value:
    layer.refuse(6, "a value for each channel")
    pairs = [(layer.get(a, 0), layer.get(b, 0)) for a, b in ((2, 3), (0, 1), (7, 8))]
    if min(map(min, pairs)) < 0:
        raise ValueError("widths that are an input are not supported")
    widths = dict(zip(range(rank_of(layer.data) - 1, 0, -1), pairs, strict=False))
    mode, fill = (
        layer.choice(4, ("constant", "edge", "reflect")),
        np.array(layer.get(5, 0.0), "float32"),
    )
    return shapes.pad(layer.graph, layer.data, widths, mode, fill)


@reads("Pooling")
def _pooling(layer: Layer) -> Value:
    graph, data, kind = layer.graph, layer.image(), layer.choice(0, ("max", "mean"))
    if layer.get(4, 0):
        return shapes.flatten(graph, reductions.reduce(graph, data, kind, [2, 3], True), 1)
    if layer.get(7, 0):
        if [layer.get(18, layer.get(8, 0)), layer.get(8, 0)] != [1, 1]:
            raise ValueError("adaptive pooling to more than one pixel is not supported")
        return reductions.reduce(graph, data, kind, [2, 3], True)
    kernel, strides = (
        [layer.get(10 + k, layer.get(k, n)), layer.get(k, n)] for k, n in ((1, 0), (2, 1))
    )
    left, mode = layer.get(3, 0), layer.choice(5, ("full", "valid", "upper", "lower"))
    top = layer.get(13, left)
    pads = [top, left, layer.get(15, top), layer.get(14, left)]
    if mode == "full":  # A last window may hang over, even if it then sees only padding.
        pads[2:] = [pad + stride - 1 for pad, stride in zip(pads[2:], strides, strict=True)]
    same_size = mode if mode in ("upper", "lower") else None
    sliding = windows.Sliding(kernel, strides, [1, 1], [0] * 4 if same_size else pads, same_size)
    counts_padding = kind == "mean" and (layer.get(6, 0) or same_size)
    return windows.pool(graph, data, sliding, "padded_mean" if counts_padding else kind)


@reads("Interp")
def _interp(layer: Layer) -> Value:
    graph, data, mode = (
        layer.graph,
        layer.data,
        layer.choice(0, {1: "nearest", 2: "linear", 3: "cubic"}),
    )
    data = shapes.unsqueeze(graph, data, [2, 3]) if rank_of(data) == 2 else layer.image()
    given, scales = shape_of(data)[2:], [layer.get(1, 1.0), layer.get(2, 1.0)]
    lengths: Any = (layer.sizes(9) or [])[::-1] or [layer.get(3, 0), layer.get(4, 0)]
    lengths = shape_of(layer.inputs[1])[-2:] if layer.get(5, 0) and not layer.sizes(9) else lengths
    is_scaled = any(same(n, 0) for n in lengths)
    if is_scaled:
        pairs = zip(given, scales, strict=True)
        lengths = [resampling.by_scale(graph, n, np.array(x, "float32")).length for n, x in pairs]
    if mode != "nearest":
        method = Resize(
            mode, "align_corners" if layer.get(6, 0) else "half_pixel", "floor", -0.75, False, 0
        )
        return resampling.resize(
            graph, data, method, dict(enumerate(map(resampling.by_length, given, lengths), 2))
        )
    if is_scaled and all(x in (1, 2, 4, 8) for x in scales):
        return resampling.repeated(graph, data, [*map(int, scales)])

    def pixel(n: Expr, axis: int) -> Expr:
        """ncnn multiplies by the inverse of the scale, which rounds otherwise than a division."""
        step = (
            real(1) / real(scales[axis]) if is_scaled else real(given[axis]) / real(lengths[axis])
        )
        return te.min(as_index(real(n) * rounded(step)), as_index(given[axis] - 1))

    def declare(x: te.Tensor) -> te.Tensor:
        shape = [*shape_of(data)[:2], *lengths]
        return compute(shape, lambda n, c, y, z: x[n, c, pixel(y, 0), pixel(z, 1)], "nearest")

    return graph.kernel("nearest", declare, data)
