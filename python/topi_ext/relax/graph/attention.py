"""Scaled dot-product attention and rotary embeddings, on (batch, heads, tokens, depth)."""

import math
from typing import Any

import numpy as np
from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr
from topi_ext.compute.nn import indexing
from topi_ext.core.spec import as_index
from topi_ext.relax.graph import shapes
from topi_ext.relax.graph.broadcasting import conform, expand
from topi_ext.relax.graph.builder import GraphBuilder
from topi_ext.relax.graph.elementwise import apply, convert, mapped
from topi_ext.relax.graph.products import matmul
from topi_ext.relax.graph.reductions import reduce, softmax
from topi_ext.relax.graph.values import Value, dtype_of, same, shape_of


def split_heads(graph: GraphBuilder, data: Value, heads: int) -> Value:
    """From (batch, tokens, heads * depth)."""
    shape = shape_of(data)
    fits = len(shape) == 3 and heads > 0 and graph.equal(shape[2] % heads, 0)
    graph.require(fits, "the shape {} does not divide into {} heads", shape, heads)
    split = graph.reshape(data, [*shape[:2], heads, shape[2] // heads])
    return shapes.transpose(graph, split, [0, 2, 1, 3])


def join_heads(graph: GraphBuilder, data: Value) -> Value:
    batch, heads, tokens, depth = shape_of(data)
    return graph.reshape(
        shapes.transpose(graph, data, [0, 2, 1, 3]), [batch, tokens, heads * depth]
    )


def attention(
    graph: GraphBuilder,
    query: Value,
    key: Value,
    value: Value,
    biases: list[Value],
    scale: float | None = None,
    cap: float = 0.0,
) -> tuple[Value, list[Value]]:
    """The result; and the scores as they are scaled, capped, biased and normalised.

    A bias is added to the scores, or is a mask of bools. A query that sees no key gives zeros.
    """
    if any(len(shape_of(x)) != 4 for x in (query, key, value)):
        raise ValueError("the queries, keys and values must all have 3 or all have 4 axes")
    _, heads, _, depth = shape_of(query)
    key, value = (_for_each_head(graph, x, heads) for x in (key, value))
    gain = scale
    if gain is None:
        size = convert(graph, graph.as_sizes([depth], []), dtype_of(query))
        gain = apply(graph, "divide", 1, apply(graph, "sqrt", size))
    scaled = apply(graph, "multiply", query, gain)
    scores = capped = matmul(graph, scaled, shapes.transpose(graph, key, [0, 1, 3, 2]))
    if cap:
        squashed = apply(graph, "tanh", apply(graph, "divide", scores, cap))
        capped = apply(graph, "multiply", squashed, cap)
    biased, weights = capped, None
    if biases:
        bias = np.zeros((1,), dtype_of(scores))
        for term in biases:
            if dtype_of(term) == "bool":
                bias = apply(graph, "where", term, bias, -math.inf)
            else:
                bias = apply(graph, "add", bias, convert(graph, term, dtype_of(scores)))
        biased = conform(graph, apply(graph, "add", capped, bias), shape_of(scores), "the mask")
        blind = apply(graph, "equal", reduce(graph, bias, "max", [-1], True), -math.inf)
        if not isinstance(blind, np.ndarray) or blind.any():
            weights = apply(graph, "where", blind, 0, softmax(graph, biased, -1))
    weights = softmax(graph, biased, -1) if weights is None else weights
    result = matmul(graph, weights, convert(graph, value, dtype_of(weights)))
    return result, [scores, capped, biased, weights]


def _for_each_head(graph: GraphBuilder, data: Value, heads: Any) -> Value:
    """Neighbouring heads of the queries share one of the keys."""
    batch, own, *rest = shape_of(data)
    if same(own, heads) or not (isinstance(own, int) and isinstance(heads, int)):
        return conform(graph, data, [batch, heads, *rest], "a key or a value")
    graph.require(own > 0 and heads % own == 0, "{} heads cannot share {}", heads, own)
    shared = expand(graph, shapes.unsqueeze(graph, data, [2]), [batch, own, heads // own, *rest])
    return graph.reshape(shared, [batch, heads, *rest])


def band(
    graph: GraphBuilder, offset: Value, queries: Any, keys: Any, before: int, after: int
) -> Value:
    """A mask of the keys near each query, which stands at its index plus `offset`.

    `offset` is int64, and broadcasts over the batch. A reach of -1 has no limit.
    """

    def near(offset: Expr, query: Expr, key: Expr) -> Expr:
        gap = key - query - offset
        limits = [gap >= -before] * (before >= 0) + [gap <= after] * (after >= 0)
        return tirx.all(*limits)

    rows = shapes.unsqueeze(graph, positions(graph, queries), [1])
    return mapped(graph, "band", near, offset, rows, positions(graph, keys))


def positions(graph: GraphBuilder, count: Any) -> Value:
    return graph.kernel("positions", lambda: indexing.compute([count], as_index, "positions"))


def rotate(
    graph: GraphBuilder, data: Value, cos: Value, sin: Value, pairs: Any, interleaved: bool
) -> Value:
    """Turn pairs of the first channels. `cos` and `sin` are (batch, tokens, pairs)."""
    shape = shape_of(data)
    fits = len(shape) == 4 and as_index(2 * pairs) <= shape[3]
    graph.require(fits, "the shape {} has no {} pairs of channels", shape, pairs)
    cos, sin = (conform(graph, x, [shape[0], shape[2], pairs], "a cache") for x in (cos, sin))

    def declare(x: te.Tensor, cos: te.Tensor, sin: te.Tensor) -> te.Tensor:
        def element(image: Expr, head: Expr, token: Expr, channel: Expr) -> Expr:
            pair, second = (
                (channel // 2, channel % 2) if interleaved else (channel % pairs, channel // pairs)
            )
            direction = 1 - 2 * second
            other = x[image, head, token, channel + direction * (1 if interleaved else pairs)]
            own, at = x[image, head, token, channel], (image, token, pair)
            turned = own * cos[at] + other * sin[at] * (-direction).astype(x.dtype)
            return tirx.if_then_else(channel < 2 * pairs, turned, own)

        return indexing.compute(shape, element, "rotary")

    return graph.kernel("rotary", declare, data, cos, sin)
