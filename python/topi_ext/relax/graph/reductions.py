"""Reductions, and the normalisations that are built on them."""

import functools
import math
from collections.abc import Sequence

import numpy as np
from tvm import relax

from topi_ext.compute.nn import reductions
from topi_ext.relax.graph import shapes
from topi_ext.relax.graph.builder import GraphBuilder
from topi_ext.relax.graph.elementwise import apply, convert, power
from topi_ext.relax.graph.values import Value, axis_of, dtype_of, rank_of, shape_of


def reduce(graph: GraphBuilder, data: Value, kind: str, axes: Sequence[int], keep: bool) -> Value:
    """`kind` is "mean" or one of `reductions.COMBINERS`. With no axes, nothing is reduced."""
    axes = sorted({axis_of(axis, rank_of(data)) for axis in axes})
    if not axes:
        return data
    declare = functools.partial(reductions.reduce, kind=kind, axes=axes, keep=keep)
    # TVM lowers the others with finite initial values, and integers to other types.
    is_stock = kind in ("sum", "mean") and "float" in dtype_of(data)
    stock = functools.partial(getattr(relax.op, kind), axis=axes, keepdims=keep)
    return graph.kernel(kind, declare, data, operator=stock if is_stock else None)


def norm(graph: GraphBuilder, data: Value, order: int, axes: Sequence[int], keep: bool) -> Value:
    return root(graph, reduce(graph, raised(graph, data, order), "sum", axes, keep), order)


def raised(graph: GraphBuilder, data: Value, order: float) -> Value:
    """The magnitudes to the power of `order`."""
    if order <= 0:
        raise ValueError(f"p must be positive, got {order}")
    sizes = data if order == 2 else apply(graph, "abs", data)
    return sizes if order == 1 else power(graph, sizes, np.array(order, "float64"))


def root(graph: GraphBuilder, data: Value, order: float) -> Value:
    if order in (1, 2):
        return data if order == 1 else apply(graph, "sqrt", data)
    return power(graph, data, np.array(1 / order))


def log_sum_exp(graph: GraphBuilder, data: Value, axes: Sequence[int], keep: bool) -> Value:
    dtype = dtype_of(data)
    data = data if "float" in dtype else convert(graph, data, "float64")
    largest = reduce(graph, data, "max", axes, True)
    shift = apply(graph, "where", apply(graph, "is_inf", largest, signs=(1, -1)), 0, largest)
    total = reduce(
        graph, apply(graph, "exp", apply(graph, "subtract", data, shift)), "sum", axes, True
    )
    result = convert(graph, apply(graph, "add", apply(graph, "log", total), shift), dtype)
    return result if keep else shapes.squeeze(graph, result, axes)


def softmax(graph: GraphBuilder, data: Value, axis: int, log: bool = False) -> Value:
    function = relax.op.nn.log_softmax if log else relax.op.nn.softmax
    return graph.call(function, data, axis=axis_of(axis, rank_of(data)))


def standardise(
    graph: GraphBuilder, data: Value, first: int, epsilon: float, count: int = 1
) -> list[Value]:
    """`count` of: `data` standardised over the axes from `first` on; the mean; 1 / deviation."""
    axes = range(axis_of(first, rank_of(data)), rank_of(data))
    results = graph.kernel(
        "normalise", lambda x: reductions.standardise(x, axes, epsilon)[:count], data
    )
    return results if count > 1 else [results]


def affine(graph: GraphBuilder, data: Value, scale: Value, shift: Value = None) -> Value:
    data = apply(graph, "multiply", data, convert(graph, scale, dtype_of(data)))
    if shift is None:
        return data
    return apply(graph, "add", data, convert(graph, shift, dtype_of(data)))


def channel_affine(graph: GraphBuilder, data: Value, scale: Value, shift: Value) -> Value:
    axis = min(rank_of(data) - 1, 1)
    return affine(graph, data, *(shapes.along(graph, x, axis, data) for x in (scale, shift)))


def batch_norm(
    graph: GraphBuilder,
    data: Value,
    scale: Value,
    shift: Value,
    mean: Value,
    variance: Value,
    epsilon: float,
) -> Value:
    scale, shift, mean, variance = (
        convert(graph, x, dtype_of(data)) for x in (scale, shift, mean, variance)
    )
    gain = apply(
        graph, "divide", scale, apply(graph, "sqrt", apply(graph, "add", variance, epsilon))
    )
    offset = apply(graph, "subtract", shift, apply(graph, "multiply", mean, gain))
    return channel_affine(graph, data, gain, offset)


def group_standardise(graph: GraphBuilder, data: Value, groups: int, epsilon: float) -> Value:
    shape = shape_of(data)
    fits = len(shape) > 1 and groups > 0 and graph.equal(shape[1] % groups, 0)
    graph.require(fits, "{} groups do not divide the channels of {}", groups, shape)
    grouped = graph.reshape(data, [shape[0], groups, math.prod(shape[1:]) // groups])
    return graph.reshape(standardise(graph, grouped, 2, epsilon)[0], shape)


def rms_normalise(graph: GraphBuilder, data: Value, axes: Sequence[int], epsilon: float) -> Value:
    squares = reduce(graph, raised(graph, data, 2), "mean", axes, True)
    return apply(graph, "divide", data, root(graph, apply(graph, "add", squares, epsilon), 2))


def lp_normalise(graph: GraphBuilder, data: Value, order: int, axis: int) -> Value:
    """A row of zeros stays as it is."""
    length = norm(graph, data, order, [axis], True)
    divisor = apply(graph, "where", apply(graph, "equal", length, 0), 1, length)
    return apply(graph, "divide", data, divisor)


def mean_variance_normalise(
    graph: GraphBuilder, data: Value, axes: Sequence[int], epsilon: float
) -> Value:
    """`epsilon` is added to the deviation, not to the variance."""
    centred = apply(graph, "subtract", data, reduce(graph, data, "mean", axes, True))
    deviation = root(graph, reduce(graph, raised(graph, centred, 2), "mean", axes, True), 2)
    return apply(graph, "divide", centred, apply(graph, "add", deviation, epsilon))
