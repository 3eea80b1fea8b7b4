"""Linear quantization."""

from typing import Any

import ml_dtypes
import numpy as np
from tvm import relax

from topi_ext.compute.nn import indexing, quantized
from topi_ext.compute.nn.indexing import replaced
from topi_ext.compute.nn.quantized import BYTES
from topi_ext.relax.graph import shapes
from topi_ext.relax.graph.broadcasting import conform
from topi_ext.relax.graph.builder import GraphBuilder
from topi_ext.relax.graph.elementwise import apply, clip, convert, holder, mapped
from topi_ext.relax.graph.reductions import reduce
from topi_ext.relax.graph.values import Value, axis_of, dtype_of, is_known, rank_of, same, shape_of
from topi_ext.relax.kernels import constant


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


def _stock_settings(data: Value, scale: Value, zero_point: Value, dtype: str) -> list[Any] | None:
    """The scale, zero point and axis for Relax's own operators, which the passes recognise."""
    zero_point = np.zeros((), dtype) if zero_point is None else zero_point
    if not all(isinstance(x, np.ndarray) for x in (scale, zero_point)):
        return None
    scale, zero_point = np.broadcast_arrays(scale.astype(np.float32), zero_point)
    long = [axis - scale.ndim for axis, size in enumerate(scale.shape) if size != 1]
    if len(long) > 1 or not rank_of(data) or not (np.all(scale > 0) and np.isfinite(scale).all()):
        return None
    settings = (constant(x.reshape([-1] * len(long))) for x in (scale, zero_point))
    return [*settings, rank_of(data) + long[0] if long else 0]


def dequantize(graph: GraphBuilder, data: Value, scale: Value, zero_point: Value) -> Value:
    dtype = dtype_of(data)
    # Of constants, only weights have a use as integers.
    is_kept = rank_of(data) > 1 and dtype in BYTES if is_known(data) else dtype in (*BYTES, "int32")
    if is_kept and (settings := _stock_settings(data, scale, zero_point, dtype)):
        return graph.call(lambda x: relax.op.dequantize(x, *settings), data)
    steps = convert(graph, centred(graph, data, zero_point), "float32")
    return apply(graph, "multiply", steps, convert(graph, scale, "float32"))


def quantize(
    graph: GraphBuilder, data: Value, scale: Value, zero_point: Value, dtype: str
) -> Value:
    """Ties go to even, and what is out of range saturates. NaN gives the lowest value."""
    if "int" not in dtype:
        raise ValueError(f"quantization to {dtype} is not supported")
    data, scale = (convert(graph, x, "float32") for x in (data, scale))
    if dtype in BYTES:
        zero_point = np.zeros((), dtype) if zero_point is None else zero_point
        if not is_known(data) and (settings := _stock_settings(data, scale, zero_point, dtype)):
            return graph.call(lambda x: relax.op.quantize(x, *settings, dtype), data)
        return mapped(graph, "quantize", quantized.quantize, data, scale, zero_point)
    steps = apply(graph, "round", apply(graph, "divide", data, scale))
    if zero_point is not None:
        steps = apply(graph, "add", steps, convert(graph, zero_point, "float32"))
    limits = ml_dtypes.iinfo(dtype)
    low, high = int(limits.min), int(limits.max)
    return convert(graph, apply(graph, "saturate", steps, low=low, high=high), holder(dtype))


def quantize_dynamically(graph: GraphBuilder, data: Value) -> list[Value]:
    """To uint8, over the range of the data and 0: the result, its scale and its zero point."""

    def extreme(kind: str) -> Value:
        # Row by row at first, which threads can share in either layout.
        rows = reduce(graph, data, kind, range(rank_of(data))[-1:], True)
        return reduce(graph, rows, kind, range(rank_of(data)), False)

    low, high = clip(graph, extreme("min"), None, 0), clip(graph, extreme("max"), 0, None)
    scale = apply(graph, "divide", apply(graph, "subtract", high, low), 255)
    scale = apply(graph, "where", apply(graph, "equal", high, low), 1, scale)
    zero_point = quantize(graph, apply(graph, "negative", low), scale, None, "uint8")
    return [quantize(graph, data, scale, zero_point, "uint8"), scale, zero_point]
