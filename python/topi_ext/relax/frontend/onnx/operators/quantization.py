"""ONNX's operators on quantized tensors."""

from collections.abc import Sequence

from topi_ext.relax.frontend.onnx.node import Node, reads
from topi_ext.relax.frontend.onnx.operators.windows import sliding_of
from topi_ext.relax.graph import products, quantization, shapes, windows
from topi_ext.relax.graph.elementwise import apply, check_dtype, convert, holder
from topi_ext.relax.graph.values import Value, dtype_of, rank_of, same, shape_of, stated_as, wide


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


def single(node: Node, parameter: Value) -> Value:
    """A scale or zero point that must be one for the whole tensor, if it is given."""
    return (
        None if parameter is None else shapes.scalar(node.graph, parameter, "a scale or zero point")
    )


def _for_rows(node: Node, parameter: Value) -> Value:
    """A scale or zero point of a product's lhs. A vector has one for each row."""
    parameter = for_columns(node, parameter)
    is_vector = parameter is not None and rank_of(parameter) == 1 < rank_of(node.data)
    return shapes.unsqueeze(node.graph, parameter, [1]) if is_vector else parameter


def for_columns(node: Node, parameter: Value) -> Value:
    is_single = parameter is not None and all(same(size, 1) for size in shape_of(parameter))
    return node.graph.reshape(parameter, []) if is_single else parameter


def requantized(
    node: Node, sums: Value, scales: Sequence[Value], scale: Value, zero_point: Value
) -> Value:
    """A product's result, from its sums and the `scales` of its operands."""
    graph = node.graph
    floats = quantization.dequantize(graph, sums, apply(graph, "multiply", *scales), None)
    if scale is None:
        return floats
    dtype = dtype_of(node.data if zero_point is None else zero_point)
    return quantization.quantize(
        graph, floats, single(node, scale), single(node, zero_point), dtype
    )


def _product(node: Node, a: Value, a_zero: Value, b: Value, b_zero: Value) -> Value:
    graph = node.graph
    a = quantization.centred(graph, a, _for_rows(node, a_zero))
    return products.matmul(graph, a, quantization.centred(graph, b, for_columns(node, b_zero)))


@reads("MatMulInteger")
def _mat_mul_integer(node: Node) -> Value:
    return _product(node, node.data, node.optional(2), node.inputs[1], node.optional(3))


@reads("QLinearMatMul")
def _q_linear_mat_mul(node: Node) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, *result = node.inputs
    if "float" in dtype_of(a) + dtype_of(b):
        raise ValueError("only integers are supported")
    scales = _for_rows(node, a_scale), for_columns(node, b_scale)
    return requantized(node, _product(node, a, a_zero, b, b_zero), scales, *result)


def _convolution(
    node: Node, zero_point: Value, weight: Value, weight_zero: Value, bias: Value
) -> Value:
    graph, kernel = node.graph, windows.weight_shape(weight)[2:]
    if weight_zero is not None:
        weight_zero = quantization.spread(graph, weight_zero, weight, 0, 0)
    data = quantization.centred(graph, node.data, single(node, zero_point))
    weight = quantization.centred(graph, weight, weight_zero)
    return windows.conv(graph, data, weight, bias, sliding_of(node, kernel), node.get("group", 1))


@reads("ConvInteger")
def _conv_integer(node: Node) -> Value:
    return _convolution(node, node.optional(2), node.inputs[1], node.optional(3), None)


@reads("QLinearConv")
def _q_linear_conv(node: Node) -> Value:
    _, scale, zero_point, weight, weight_scale, weight_zero, *result = node.inputs[:8]
    sums = _convolution(node, zero_point, weight, weight_zero, node.optional(8))
    scales = single(node, scale), quantization.spread(node.graph, weight_scale, sums, 1, 0)
    return requantized(node, sums, scales, *result)
