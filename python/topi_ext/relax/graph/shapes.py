"""Operators that change a shape, or move elements about in a fixed way."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from tvm import ir, relax, te, tirx, topi

from topi_ext.compute.arithmetic import Expr
from topi_ext.compute.nn import indexing
from topi_ext.compute.nn.indexing import replaced
from topi_ext.core import checks
from topi_ext.core.spec import as_index
from topi_ext.relax.evaluation import HUGE
from topi_ext.relax.graph.broadcasting import conform
from topi_ext.relax.graph.builder import GraphBuilder
from topi_ext.relax.graph.elementwise import mapped
from topi_ext.relax.graph.sizes import symbols
from topi_ext.relax.graph.values import (
    Sizes,
    Value,
    axes_of,
    axis_of,
    dtype_of,
    rank_of,
    same,
    same_shape,
    shape_of,
)

#: More inputs than this are joined in groups, as each adds a test and a sum to the kernel.
_JOINED_AT_ONCE = 8


def reshape(graph: GraphBuilder, data: Value, asked: Sequence[Any], copies_zeros: bool) -> Value:
    """A size of -1 takes what is left. With `copies_zeros`, one of 0 is the size that was there."""
    given, wanted = shape_of(data), list(asked)
    message = ("the shape {} cannot become {}", given, asked)
    for axis, (size, old) in enumerate(zip(asked, given if copies_zeros else (), strict=False)):
        is_zero = graph.equal(size, 0)
        if symbols(size) and symbols(size) <= graph.image_symbols:
            # Images are all but never empty, and a choice here would slow every later layer.
            graph.require(tirx.any(as_index(size) != 0, as_index(old) == 0), *message)
        elif not same(size, old) and not same(is_zero, 0):
            wanted[axis] = graph.simplify(_choice(is_zero, old, size))
    for size in wanted:
        graph.require(as_index(size) >= -1, *message)
    free = [graph.equal(size, -1) for size in wanted]
    if not all(same(test, 0) for test in free):
        stated = [as_index(n) for n, test in zip(wanted, free, strict=True) if not same(test, 1)]
        rest = _quotient(graph, given, [graph.simplify(te.max(n, -n)) for n in stated])
        wanted = [_choice(test, rest, size) for size, test in zip(wanted, free, strict=True)]
    wanted = [*map(graph.short, wanted)]
    graph.require(graph.equal(math.prod(given), math.prod(wanted)), *message)
    return graph.reshape(data, wanted)


def _choice(test: Any, then: Any, otherwise: Any) -> Any:
    if isinstance(test, int):
        return then if test else otherwise
    return tirx.Select(test, as_index(then), as_index(otherwise))


def _quotient(graph: GraphBuilder, above: Sequence[Any], below: Sequence[Any]) -> Any:
    """Sizes on both sides cancel first: TVM cannot divide by a symbol, which may also be zero."""
    above, rest = list(above), []
    for size in below:
        match = next((n for n, other in enumerate(above) if same(size, other)), None)
        rest.append(size) if match is None else above.pop(match)
    return graph.simplify(as_index(math.prod(above)) // te.max(as_index(math.prod(rest)), 1))


def flatten(graph: GraphBuilder, data: Value, axis: int) -> Value:
    """As a matrix, whose columns are the axes from `axis` on."""
    shape = shape_of(data)
    axis = axis if axis == len(shape) else axis_of(axis, len(shape))
    return graph.reshape(data, [math.prod(shape[:axis]), math.prod(shape[axis:])])


def scalar(graph: GraphBuilder, value: Value, name: str) -> Value:
    shape = shape_of(value)
    message = f"{name} must hold one number, and has shape {{}}"
    graph.require(graph.equal(math.prod(shape), 1), message, shape)
    return graph.reshape(value, [])


def squeeze(graph: GraphBuilder, data: Value, axes: Sequence[int]) -> Value:
    shape = shape_of(data)
    dropped = {axis_of(axis, len(shape)) for axis in axes}
    for axis in dropped:
        graph.require(graph.equal(shape[axis], 1), "axis {} of the shape {} is not 1", axis, shape)
    return graph.reshape(data, [n for axis, n in enumerate(shape) if axis not in dropped])


def unsqueeze(graph: GraphBuilder, data: Value, axes: Sequence[int]) -> Value:
    """`axes` are those of the result."""
    shape = shape_of(data)
    for axis in sorted(axes_of(axes, len(shape) + len(axes))):
        shape.insert(axis, 1)
    return graph.reshape(data, shape)


def along(graph: GraphBuilder, vector: Value, axis: int, like: Value) -> Value:
    """A vector with an entry for each index of one axis of `like`, shaped to broadcast."""
    shape = shape_of(like)
    vector = conform(graph, vector, [shape[axis_of(axis, len(shape))]], "a vector of parameters")
    return graph.reshape(vector, replaced([1] * len(shape), axis % len(shape), shape[axis]))


def transpose(graph: GraphBuilder, data: Value, order: Sequence[int]) -> Value:
    rank = rank_of(data)
    order = axes_of(order, rank)
    if len(order) != rank:
        raise ValueError(f"{order} is not an order of {rank} axes")
    if order == sorted(order):
        return data
    return graph.kernel(
        "transpose",
        lambda x: topi.transpose(x, order),
        data,
        operator=lambda x: relax.op.permute_dims(x, order),
    )


def shuffle(graph: GraphBuilder, data: Value, axis: int, groups: int) -> Value:
    """Along `axis`, the first of each group, then the second of each, and so on."""
    shape = shape_of(data)
    grouped = reshape(graph, data, replaced(shape, axis, groups, shape[axis] // groups), False)
    order = [*range(axis), axis + 1, axis, *range(axis + 2, len(shape) + 1)]
    return graph.reshape(transpose(graph, grouped, order), shape)


def swap_last(graph: GraphBuilder, data: Value) -> Value:
    """Each matrix transposed."""
    rank = rank_of(data)
    return transpose(graph, data, [*range(rank - 2), rank - 1, rank - 2])


def concat(graph: GraphBuilder, parts: Sequence[Value], axis: int) -> Value:
    axis = axis_of(axis, rank_of(parts[0]))
    if len({*map(rank_of, parts)}) > 1:
        raise ValueError(f"the inputs have different ranks: {[*map(rank_of, parts)]}")
    parts = [part for part in parts if not same(shape_of(part)[axis], 0)] or parts[:1]
    # For each axis, a size that is a number says most.
    shape = [
        min(sizes, key=lambda n: not isinstance(n, int))
        for sizes in zip(*map(shape_of, parts), strict=True)
    ]
    parts = [conform(graph, x, replaced(shape, axis, shape_of(x)[axis]), "an input") for x in parts]

    def join(group: Sequence[Value]) -> Value:
        if len(group) == 1:
            return group[0]
        joined = graph.kernel(
            "concat",
            lambda *x: topi.concatenate(x, axis),
            *group,
            operator=lambda *x: relax.op.concat(x, axis),
        )
        return graph.reshape(joined, shape_of(joined))

    groups = parts
    while len(groups) > 1:
        groups = [
            join(groups[n : n + _JOINED_AT_ONCE]) for n in range(0, len(groups), _JOINED_AT_ONCE)
        ]
    if len(parts) > 1 and len(shape) == 1 and isinstance(groups[0], ir.Expr):
        graph.parts[groups[0]] = parts
    return groups[0]


def elements(graph: GraphBuilder, vector: Value) -> list[Value]:
    """Each as a scalar. Those that were constants before they were joined stay constants."""
    if isinstance(vector, ir.Expr) and vector in graph.parts:
        return [x for part in graph.parts[vector] for x in elements(graph, part)]
    shape = shape_of(vector)
    if len(shape) != 1 or not isinstance(shape[0], int):
        raise ValueError(
            "a list of settings must be a vector whose length is known at compile time"
        )
    return [graph.reshape(x, []) for x in split(graph, vector, 0, [1] * shape[0])]


def strided(graph: GraphBuilder, data: Value, cuts: Mapping[int, tuple[Any, Any, Any]]) -> Value:
    """`cuts` gives some axes a start, a step and a length, all within range."""
    all_cuts = [cuts.get(axis, (0, 1, size)) for axis, size in enumerate(shape_of(data))]
    starts, steps, shape = ([cut[n] for cut in all_cuts] for n in range(3))
    if same_shape(shape, shape_of(data)) and all(same(step, 1) for step in steps):
        return data
    return graph.kernel("slice", lambda x: indexing.strided(x, starts, steps, shape), data)


def split(graph: GraphBuilder, data: Value, axis: int, lengths: Sequence[Any]) -> list[Value]:
    axis = axis_of(axis, rank_of(data))
    total, starts = shape_of(data)[axis], [0]
    for length in lengths:
        graph.require(as_index(length) >= 0, "{} cannot be split into {}", total, lengths)
        starts.append(graph.short(starts[-1] + length))
    graph.require(graph.equal(starts[-1], total), "{} cannot be split into {}", total, lengths)
    cuts = zip(starts, lengths, strict=False)
    return [strided(graph, data, {axis: (start, 1, graph.short(n))}) for start, n in cuts]


def sliced(graph: GraphBuilder, data: Value, bounds: Mapping[int, tuple[Any, Any, Any]]) -> Value:
    """`bounds` gives some axes a start, an end and a step, as Python's slices have."""

    def cut(size: Expr, start: Expr, end: Expr, step: Expr) -> tuple[Any, Any, Any]:
        graph.require(step != 0, "a step is zero")
        back = tirx.Select(step < 0, as_index(1), as_index(0))
        start, end = (tirx.Select(n < 0, n + size, n) for n in (start, end))
        start, end = te.min(te.max(start, 0), size - back), te.min(te.max(end, -back), size - back)
        span = tirx.Select(step < 0, start - end, end - start)
        stride = te.max(te.max(step, -step), 1)
        length = te.max((span + stride - 1) // stride, 0)
        return graph.short(te.max(start, 0)), graph.simplify(step), graph.short(length)

    shape = shape_of(data)
    cuts = {axis: cut(*map(as_index, (shape[axis], *own))) for axis, own in bounds.items()}
    return strided(graph, data, cuts)


def tile(graph: GraphBuilder, data: Value, repeats: Sequence[Any]) -> Value:
    given = shape_of(data)
    graph.require(len(given) == len(repeats), "the shape {} cannot repeat {} times", given, repeats)
    shape = [graph.short(a * b) for a, b in zip(given, repeats, strict=True)]
    repeated = [not same(n, 1) for n in repeats]
    return graph.kernel("tile", lambda x: indexing.tile(x, shape, repeated), data)


def arange(graph: GraphBuilder, start: Value, limit: Value, step: Value) -> Value:
    """From three scalars of one dtype."""
    bounds, dtype = (start, limit, step), dtype_of(start)
    graph.check(step, lambda n: n != 0, "the step is zero")
    are_integers = all(
        isinstance(x, Sizes) or (isinstance(x, np.ndarray) and x % 1 == 0) for x in bounds
    )
    if are_integers and isinstance(step, np.ndarray) and step > 0:
        (first,), (last,), (stride,) = map(graph.integers, bounds)
        count = graph.short(te.max(as_index(last - first + stride - 1) // stride, 0))
    else:

        def steps(start: Expr, limit: Expr, step: Expr) -> Expr:
            quotient = (limit - start).astype("float64") / step.astype("float64")
            return as_index(te.min(te.max(te.ceil(quotient), 0), HUGE))

        (count,) = graph.integers(mapped(graph, "range_length", steps, *bounds), signed=False)

    def declare(start: te.Tensor, step: te.Tensor) -> te.Tensor:
        return indexing.compute([count], lambda n: start() + n.astype(dtype) * step(), "range")

    return graph.kernel("range", declare, start, step)


def pad(
    graph: GraphBuilder,
    data: Value,
    widths: Mapping[int, tuple[Any, Any]],
    mode: str = "constant",
    fill: Value = None,
) -> Value:
    """`widths` gives some axes the padding before and after. A negative one crops."""
    checks.choice("mode", mode, ("constant", "edge", "reflect", "wrap"))
    widths = {axis: pair for axis, pair in widths.items() if not all(same(n, 0) for n in pair)}
    if not widths:
        return data
    if mode != "constant":
        # What is cropped is not there to be repeated.
        crops = {
            axis: [graph.simplify(te.min(as_index(n), 0)) for n in pair]
            for axis, pair in widths.items()
        }
        data = pad(graph, data, {axis: (a, b) for axis, (a, b) in crops.items()})
        widths = {axis: (a - crops[axis][0], b - crops[axis][1]) for axis, (a, b) in widths.items()}
    given, places = shape_of(data), {}
    for axis, (before, after) in widths.items():
        size = as_index(given[axis] + before + after)
        graph.require(
            size >= 0, "axis {} of {} cannot be padded by {}", axis, given, [before, after]
        )
        if mode != "constant":
            graph.require(as_index(given[axis]) > 0, "axis {} of {} is empty", axis, given)
        places[axis] = before, graph.short(size)
    return placed(graph, data, places, mode, fill)


def placed(
    graph: GraphBuilder,
    data: Value,
    places: Mapping[int, tuple[Any, Any]],
    mode: str = "constant",
    fill: Value = None,
) -> Value:
    """`pad`, where `places` gives some axes the padding before and the new length."""
    fill = np.zeros((), dtype_of(data)) if fill is None else scalar(graph, fill, "the fill value")
    before = [places.get(axis, (0, 0))[0] for axis in range(rank_of(data))]

    def declare(x: te.Tensor, value: te.Tensor) -> te.Tensor:
        shape = [places[axis][1] if axis in places else n for axis, n in enumerate(x.shape)]
        return indexing.pad(x, before, shape, mode, value())

    return graph.kernel("pad", declare, data, fill)


def depth_to_space(graph: GraphBuilder, data: Value, block: int, channels_first: bool) -> Value:
    """With `channels_first`, a pixel's block lies in neighbouring channels, as in pixel shuffle."""
    shape = shape_of(data)
    fits = len(shape) == 4 and block > 0 and graph.equal(shape[1] % block**2, 0)
    graph.require(fits, "the shape {} does not divide into blocks of {}", shape, block)
    depth = graph.simplify(shape[1] // block**2)

    def declare(x: te.Tensor) -> te.Tensor:
        def element(image: Expr, channel: Expr, row: Expr, column: Expr) -> Expr:
            place = row % block * block + column % block
            source = channel * block**2 + place if channels_first else place * depth + channel
            return x[image, source, row // block, column // block]

        sizes = [shape[0], depth, shape[2] * block, shape[3] * block]
        return indexing.compute(sizes, element, "depth_to_space")

    return graph.kernel("depth_to_space", declare, data)


def triangle(graph: GraphBuilder, data: Value, diagonal: Value, upper: bool) -> Value:
    """Zeros on one side of a diagonal of the last two axes."""
    axis_of(-2, rank_of(data))

    def declare(x: te.Tensor, k: te.Tensor) -> te.Tensor:
        def element(*index: Expr) -> Expr:
            offset = index[-1] - index[-2]
            kept = offset >= k() if upper else offset <= k()
            return tirx.Select(kept, x(*index), tirx.const(0, x.dtype))

        return indexing.compute(x.shape, element, "triangle")

    return graph.kernel("triangle", declare, data, scalar(graph, diagonal, "the diagonal"))


def eye(graph: GraphBuilder, shape: Sequence[Any], diagonal: int, dtype: str) -> Value:
    graph.require(len(shape) == 2, "the shape {} is not a matrix's", shape)

    def element(row: Expr, column: Expr) -> Expr:
        return tirx.EQ(column - row, as_index(diagonal)).astype(dtype)

    return graph.kernel("eye", lambda: indexing.compute(shape, element, "eye"))
