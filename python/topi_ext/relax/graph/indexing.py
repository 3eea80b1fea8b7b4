"""Gathers and scatters, and the operators that find indices."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from tvm import ir, te, tirx

from topi_ext.compute.arithmetic import Expr
from topi_ext.compute.nn import indexing, reductions, selection
from topi_ext.compute.nn.indexing import replaced
from topi_ext.core.spec import as_index
from topi_ext.relax.graph import shapes
from topi_ext.relax.graph.broadcasting import common_shape, conform, expand
from topi_ext.relax.graph.builder import GraphBuilder
from topi_ext.relax.graph.elementwise import convert
from topi_ext.relax.graph.values import Value, axis_of, dtype_of, rank_of, same, shape_of


def _check_range(graph: GraphBuilder, indices: Value, sizes: Sequence[Any]) -> None:
    """With several `sizes`, the last axis of `indices` has an entry for each."""
    if isinstance(indices, np.ndarray):
        for column, size in zip(indices.reshape(-1, len(sizes)).T, sizes, strict=True):
            if column.size:
                worst = max(int(column.max()), int(column.min()), key=lambda n: max(n, ~n))
                fits = as_index(size) > max(worst, ~worst)
                graph.require(fits, "the index {} is out of range for a size of {}", worst, size)
        return

    def holds(index: Expr, *place: Expr) -> Expr:
        size = indexing.choose(place[-1] if place else 0, [*map(as_index, sizes)])
        return tirx.all(as_index(index) >= -size, as_index(index) < size)

    graph.check(indices, holds, "an index is out of range for the sizes {}", sizes)


def gather(graph: GraphBuilder, data: Value, indices: Value, axis: int) -> Value:
    shape = shape_of(data)
    axis = axis_of(axis, len(shape))
    _check_range(graph, indices, [shape[axis]])
    if not (isinstance(indices, np.ndarray) and indices.size == 1):
        return graph.kernel("gather", lambda x, i: indexing.gather(x, i, axis), data, indices)
    # One known index makes it a view, which fuses.
    place, end = indexing.wrapped(as_index(int(indices.item())), shape[axis]), axis + indices.ndim

    def declare(x: te.Tensor) -> te.Tensor:
        sizes = replaced(shape, axis, *indices.shape)
        return indexing.compute(sizes, lambda *index: x(*index[:axis], place, *index[end:]), "pick")

    return graph.kernel("pick", declare, data)


def advanced_index(graph: GraphBuilder, data: Value, indices: dict[int, Value]) -> Value:
    """NumPy's indexing by an array of integers for each of some axes, given in order."""
    sizes, axes = shape_of(data), list(indices)
    for axis, chosen in indices.items():
        _check_range(graph, chosen, [sizes[axis]])
    spread = common_shape(graph, *map(shape_of, indices.values()))
    # The indexed axes keep their place if they are neighbours, and else come first.
    first = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    kept, end = [n for axis, n in enumerate(sizes) if axis not in axes], first + len(spread)

    def declare(source: te.Tensor, *chosen: te.Tensor) -> te.Tensor:
        def element(*index: Expr) -> Expr:
            place = [*index[:first], *index[end:]]
            for axis, tensor in zip(axes, chosen, strict=True):
                place.insert(axis, indexing.wrapped(tensor(*index[first:end]), sizes[axis]))
            return source(*place)

        return indexing.compute([*kept[:first], *spread, *kept[first:]], element, "index")

    return graph.kernel(
        "index", declare, data, *(expand(graph, x, spread) for x in indices.values())
    )


def _check_elements(graph: GraphBuilder, data: Value, indices: Value, axis: int) -> None:
    message = ("indices of shape {} do not fit data of shape {}", shape_of(indices), shape_of(data))
    graph.require(rank_of(indices) == rank_of(data), *message)
    for other, (own, size) in enumerate(zip(*message[1:], strict=True)):
        graph.require(other == axis or as_index(own) <= size, *message)


def gather_elements(graph: GraphBuilder, data: Value, indices: Value, axis: int) -> Value:
    axis = axis_of(axis, rank_of(data))
    _check_elements(graph, data, indices, axis)
    _check_range(graph, indices, [shape_of(data)[axis]])
    declare = functools.partial(indexing.gather_elements, axis=axis)
    return graph.kernel("gather_elements", declare, data, indices)


def _depth(indices: Value, most: int) -> int:
    *_, depth = shape_of(indices) or [0]
    if not isinstance(depth, int) or not 1 <= depth <= most:
        raise ValueError(f"the last size of the indices must be a number from 1 to {most}")
    return depth


def gather_nd(graph: GraphBuilder, data: Value, indices: Value, batch: int) -> Value:
    shape = shape_of(data)
    indices = conform(graph, indices, [*shape[:batch], *shape_of(indices)[batch:]], "indices")
    _check_range(graph, indices, shape[batch : batch + _depth(indices, len(shape) - batch)])
    return graph.kernel("gather_nd", lambda x, i: indexing.gather_nd(x, i, batch), data, indices)


def _reduced(
    graph: GraphBuilder, reducer: str, destination: selection.Destination, *inputs: Value
) -> Value:
    declare = functools.partial(
        selection.scatter_reduce, destination=destination, combine=reductions.COMBINERS[reducer]
    )
    return graph.kernel("scatter", declare, *inputs)


def scatter_elements(
    graph: GraphBuilder, data: Value, indices: Value, updates: Value, axis: int, reducer: str | None
) -> Value:
    """`reducer` is one of `reductions.COMBINERS`. With none, the last update of an element wins."""
    shape, sources = shape_of(data), shape_of(indices)
    axis, updates = axis_of(axis, len(shape)), conform(graph, updates, sources, "updates")
    _check_elements(graph, data, indices, axis)
    destination, targets = selection.along_axis(axis, shape[axis]), list(shape)
    if reducer:
        _check_range(graph, indices, [shape[axis]])
        return _reduced(graph, reducer, destination, data, indices, updates)
    # Indices that are broadcast over whole rows move those rows, and are never written out.
    narrow = graph.unexpanded.get(indices, indices) if isinstance(indices, ir.Expr) else indices
    if rank_of(narrow) == len(shape):
        for other, size in enumerate(shape_of(narrow)):
            spans = graph.surely(graph.equal(sources[other], shape[other]))
            if other != axis and same(size, 1) and spans:
                sources[other] = targets[other] = 1
        indices = expand(graph, narrow, sources)
    _check_range(graph, indices, [shape[axis]])
    writers = graph.kernel(
        "writers", lambda i: selection.last_writers(i, sources, targets, destination), indices
    )
    declare = functools.partial(selection.scatter_elements, sources=sources, axis=axis)
    return graph.kernel("scatter_elements", declare, data, writers, updates)


def scatter_nd(
    graph: GraphBuilder, data: Value, indices: Value, updates: Value, reducer: str | None
) -> Value:
    shape, rows = shape_of(data), shape_of(indices)[:-1]
    targets = shape[: _depth(indices, len(shape))]
    updates = conform(graph, updates, [*rows, *shape[len(targets) :]], "updates")
    _check_range(graph, indices, targets)
    destination = selection.by_rows(len(rows), targets)
    if reducer:
        return _reduced(graph, reducer, destination, data, indices, updates)
    writers = graph.kernel(
        "writers", lambda i: selection.last_writers(i, rows, targets, destination), indices
    )
    declare = functools.partial(selection.scatter_nd, rows=len(rows))
    return graph.kernel("scatter_nd", declare, data, writers, updates)


def nonzero(graph: GraphBuilder, data: Value) -> Value:
    """(rank, count): the places of the elements that are not zero."""
    shape = shape_of(data) or [1]
    numbers, found = graph.kernel("nonzero", selection.nonzero, graph.reshape(data, shape))
    (count,) = graph.counts(found)
    return graph.kernel("coordinates", lambda x: selection.coordinates(x, count, shape), numbers)


def compress(graph: GraphBuilder, data: Value, condition: Value, axis: int) -> Value:
    graph.require(rank_of(condition) == 1, "the condition has shape {}", shape_of(condition))
    return gather(graph, data, shapes.squeeze(graph, nonzero(graph, condition), [0]), axis)


def top_k(graph: GraphBuilder, data: Value, k: Any, axis: int, largest: bool) -> list[Value]:
    """Values and indices, in order."""
    axis = axis_of(axis, rank_of(data))
    size = shape_of(data)[axis]
    graph.require(as_index(k) <= size, "it asks for the best {} of {} elements", k, size)
    if dtype_of(data) in ("int64", "uint64"):
        message = "an integer is past 2**62"
        graph.check(data, lambda n, *_: te.abs(n.astype("float64")) < 2.0**62, message)
    declare = functools.partial(selection.top_k, k=k, axis=axis, largest=largest)
    return graph.kernel("top_k", declare, data)


def arg_reduce(graph: GraphBuilder, data: Value, reducer: str, axis: int, last: bool) -> Value:
    """The place of the first or the last "max" or "min" along `axis`, which keeps one entry."""
    shape = shape_of(data)
    axis = axis_of(axis, len(shape))
    graph.require(as_index(shape[axis]) > 0, "axis {} of {} is empty", axis, shape)
    declare = functools.partial(reductions.arg_reduce, kind=reducer, axis=axis, last=last)
    return graph.kernel(f"arg{reducer}", declare, data)


def one_hot(
    graph: GraphBuilder, indices: Value, depth: Any, off: Value, on: Value, axis: int
) -> Value:
    """An index may count from the end. One that is out of range turns nothing on."""
    shape = shape_of(indices)
    axis = axis_of(axis, len(shape) + 1)

    def declare(chosen: te.Tensor, off: te.Tensor, on: te.Tensor) -> te.Tensor:
        def element(*index: Expr) -> Expr:
            n = chosen(*replaced(index, axis))
            return tirx.Select(tirx.any(n == index[axis], n + depth == index[axis]), on(), off())

        return indexing.compute([*shape[:axis], depth, *shape[axis:]], element, "one_hot")

    return graph.kernel("one_hot", declare, convert(graph, indices, "int64"), off, on)


def hardmax(graph: GraphBuilder, data: Value, axis: int) -> Value:
    """1 at the first maximum along `axis`, and 0 elsewhere."""
    first = shapes.squeeze(graph, arg_reduce(graph, data, "max", axis, False), [axis])
    off, on = (np.array(n, dtype_of(data)) for n in (0, 1))
    return one_hot(graph, first, shape_of(data)[axis], off, on, axis)


def cumsum(graph: GraphBuilder, data: Value, axis: int, exclusive: bool, reverse: bool) -> Value:
    axis = axis_of(axis, rank_of(data))
    return graph.kernel("cumsum", lambda x: selection.cumsum(x, axis, exclusive, reverse), data)


def put(graph: GraphBuilder, values: Value, places: Value, shape: Sequence[Any]) -> Value:
    """Zeros of `shape`, with `values` at the row-major `places`."""
    zeros = expand(graph, np.zeros((), dtype_of(values)), [graph.short(math.prod(shape))])
    rows = shapes.unsqueeze(graph, places, [-1])
    return graph.reshape(scatter_nd(graph, zeros, rows, values, None), shape)
