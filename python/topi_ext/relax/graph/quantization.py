"""Linear quantization."""

from typing import Any

import ml_dtypes

from topi_ext.compute.nn import indexing
from topi_ext.compute.nn.indexing import replaced
from topi_ext.relax.graph import shapes
from topi_ext.relax.graph.broadcasting import conform
from topi_ext.relax.graph.builder import GraphBuilder
from topi_ext.relax.graph.elementwise import apply, clip, convert, holder
from topi_ext.relax.graph.reductions import reduce
from topi_ext.relax.graph.values import Value, axis_of, dtype_of, rank_of, same, shape_of


def spread(graph: GraphBuilder, parameter: Value, data: Value, axis: int, block: int) -> Value:
    """A scale or a zero point, shaped to broadcast.

    It is one for the tensor, one for each index of `axis`, or one for each `block` of those.
    """
    if not block and all(same(size, 1) for size in shape_of(parameter)):
        return graph.reshape(parameter, [])
    if not block:
        return shapes.along(graph, parameter, axis, data)
    shape = shape_of(data)
    axis = axis_of(axis, len(shape))
    blocks = replaced(shape, axis, graph.simplify((shape[axis] + block - 1) // block))

    def declare(x: Any) -> Any:
        return indexing.compute(
            shape, lambda *at: x(*replaced(at, axis, at[axis] // block)), "blocks"
        )

    return graph.kernel(
        "blocks", declare, conform(graph, parameter, blocks, "a scale or zero point")
    )


def centred(graph: GraphBuilder, data: Value, zero_point: Value) -> Value:
    """Less the zero point, if there is one. Integers become int32."""
    dtype = "float32" if "float" in dtype_of(data) else "int32"
    data = convert(graph, data, dtype)
    if zero_point is None:
        return data
    return apply(graph, "subtract", data, convert(graph, zero_point, dtype))


def dequantize(graph: GraphBuilder, data: Value, scale: Value, zero_point: Value) -> Value:
    steps = convert(graph, centred(graph, data, zero_point), "float32")
    return apply(graph, "multiply", steps, convert(graph, scale, "float32"))


def quantize(
    graph: GraphBuilder, data: Value, scale: Value, zero_point: Value, dtype: str
) -> Value:
    """Ties go to even, and what is out of range saturates. NaN gives the lowest value."""
    if "int" not in dtype:
        raise ValueError(f"quantization to {dtype} is not supported")
    data, scale = (convert(graph, x, "float32") for x in (data, scale))
    steps = apply(graph, "round", apply(graph, "divide", data, scale))
    if zero_point is not None:
        steps = apply(graph, "add", steps, convert(graph, zero_point, "float32"))
    limits = ml_dtypes.iinfo(dtype)
    low, high = int(limits.min), int(limits.max)
    return convert(graph, apply(graph, "saturate", steps, low=low, high=high), holder(dtype))


def quantize_dynamically(graph: GraphBuilder, data: Value) -> list[Value]:
    """To uint8, over the range of the data and 0: the result, its scale and its zero point."""
    axes = range(rank_of(data))
    low = clip(graph, reduce(graph, data, "min", axes, False), None, 0)
    high = clip(graph, reduce(graph, data, "max", axes, False), 0, None)
    scale = apply(graph, "divide", apply(graph, "subtract", high, low), 255)
    scale = apply(graph, "where", apply(graph, "equal", high, low), 1, scale)
    zero_point = quantize(graph, apply(graph, "negative", low), scale, None, "uint8")
    return [quantize(graph, data, scale, zero_point, "uint8"), scale, zero_point]
