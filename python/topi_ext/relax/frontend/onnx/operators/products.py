"""ONNX's matrix products and attention."""

import math

import numpy as np

from topi_ext.relax.frontend.onnx.node import Node, reads
from topi_ext.relax.graph import attention, indexing, products, shapes
from topi_ext.relax.graph.elementwise import apply, convert
from topi_ext.relax.graph.values import Value, dtype_of, rank_of, same, shape_of


@reads("MatMul")
def _mat_mul(node: Node) -> Value:
    return products.matmul(node.graph, *node.inputs)


@reads("Gemm")
def _gemm(node: Node) -> Value:
    graph, dtype = node.graph, dtype_of(node.data)

    def scaled(x: Value, gain: float) -> Value:
        if gain != 1 and "float" not in dtype and gain % 1:
            raise ValueError("alpha and beta must be whole numbers in a product of integers")
        return x if gain == 1 else apply(graph, "multiply", x, gain)

    a, b = (
        shapes.transpose(graph, x, [1, 0]) if node.flag(flag) else x
        for x, flag in zip(node.inputs, ("transA", "transB"), strict=False)
    )
    product = scaled(products.matmul(graph, a, b), node.get("alpha", 1.0))
    if node.optional(2) is None or node.get("beta", 1.0) == 0:
        return product
    addend = convert(graph, scaled(node.inputs[2], node.get("beta", 1.0)), dtype)
    return apply(graph, "add", product, addend)


@reads("Einsum")
def _einsum(node: Node) -> Value:
    return products.einsum(node.graph, node.get("equation"), node.inputs)


@reads("Attention")
def _attention(node: Node) -> list[Value]:
    graph, shown = node.graph, node.get("qk_matmul_output_mode", 0)
    if not 0 <= shown < 4:
        raise ValueError(f"qk_matmul_output_mode must be from 0 to 3, got {shown}")
    query, key, value = node.inputs[:3]
    if joined := rank_of(query) == 3:
        query = attention.split_heads(graph, query, node.get("q_num_heads"))
        key, value = (
            attention.split_heads(graph, x, node.get("kv_num_heads")) for x in (key, value)
        )
    if node.optional(4) is not None:
        key, value = (
            shapes.concat(graph, [node.optional(place), x], 2)
            for place, x in ((4, key), (5, value))
        )
    biases = _biases(node, shape_of(query)[-2], shape_of(key)[-2])
    scale, cap = node.attributes.get("scale"), node.get("softcap", 0.0)
    result, scores = attention.attention(graph, query, key, value, biases, scale, cap)
    return [attention.join_heads(graph, result) if joined else result, key, value, scores[shown]]


def _biases(node: Node, queries: int, keys: int) -> list[Value]:
    graph, mask, past, lengths, biases = node.graph, *map(node.optional, (3, 4, 6)), []
    if mask is not None:
        given, is_bool = shape_of(mask)[-1], dtype_of(mask) == "bool"
        mask = mask if is_bool else convert(graph, mask, dtype_of(node.data))
        hidden = np.array(False if is_bool else -math.inf, dtype_of(mask))
        widths = {} if same(given, keys) else {rank_of(mask) - 1: (0, keys - given)}
        biases.append(shapes.pad(graph, mask, widths, fill=hidden))
    offset = graph.as_sizes([0 if past is None else shape_of(past)[2]], [])
    if lengths is not None:
        lengths = shapes.unsqueeze(graph, lengths, [1, 2, 3])
        biases.append(apply(graph, "less", attention.positions(graph, keys), lengths))
        offset = apply(graph, "subtract", lengths, graph.as_sizes([queries], []))
    before = node.get("left_window_size", -1)
    after = 0 if node.flag("is_causal") else node.get("right_window_size", -1)
    if max(before, after) >= 0:
        biases.append(attention.band(graph, offset, queries, keys, before, after))
    return biases


@reads("RotaryEmbedding")
def _rotary_embedding(node: Node) -> Value:
    graph, (data, cos, sin), joined = node.graph, node.inputs[:3], rank_of(node.data) == 3
    if joined:
        data = attention.split_heads(graph, data, node.get("num_heads"))
    pairs = (node.get("rotary_embedding_dim", 0) or shape_of(data)[-1]) // 2
    if node.optional(3) is not None:
        cos, sin = (indexing.gather(graph, x, node.inputs[3], 0) for x in (cos, sin))
    result = attention.rotate(graph, data, cos, sin, pairs, node.flag("interleaved"))
    return attention.join_heads(graph, result) if joined else result
