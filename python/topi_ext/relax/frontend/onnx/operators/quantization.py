"""ONNX's operators on quantized tensors."""

from topi_ext.relax.frontend.onnx.node import Node, reads
from topi_ext.relax.graph import products, quantization, shapes
from topi_ext.relax.graph.elementwise import check_dtype, convert, holder
from topi_ext.relax.graph.values import Value, dtype_of, rank_of, stated_as, wide


def _operands(node: Node) -> list[Value]:
    """The data, and the scale and the zero point as they broadcast against it."""
    data, settings = wide(node.data), (node.get("axis", 1), node.get("block_size", 0))
    given = (wide(node.optional(place)) for place in (1, 2))
    spread = (
        x if x is None else quantization.spread(node.graph, x, data, *settings) for x in given
    )
    return [data, *spread]


@reads("QuantizeLinear", typed=True)
def _quantize(node: Node) -> Value:
    zero_point = node.optional(2)
    dtype = node.dtype("output_dtype", "uint8") if zero_point is None else dtype_of(zero_point)
    data, scale, zero_point = _operands(node)
    return stated_as(quantization.quantize(node.graph, data, scale, zero_point, dtype), dtype)


@reads("DequantizeLinear", typed=True)
def _dequantize(node: Node) -> Value:
    dtype = check_dtype(node.dtype("output_dtype", dtype_of(node.inputs[1])))
    result = quantization.dequantize(node.graph, *_operands(node))
    return stated_as(convert(node.graph, result, holder(dtype)), dtype)


@reads("DynamicQuantizeLinear")
def _dynamic_quantize(node: Node) -> list[Value]:
    return quantization.quantize_dynamically(node.graph, node.data)


@reads("MatMulInteger")
def _mat_mul_integer(node: Node) -> Value:
    graph, zero_point = node.graph, node.optional(2)
    if zero_point is not None and rank_of(zero_point) == 1 < rank_of(node.data):
        zero_point = shapes.unsqueeze(graph, zero_point, [1])  # One for each row.
    a = quantization.centred(graph, node.data, zero_point)
    return products.matmul(graph, a, quantization.centred(graph, node.inputs[1], node.optional(3)))
