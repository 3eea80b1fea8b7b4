"""The operators of the domain com.microsoft that onnxruntime's quantizer writes.

All but `QGemm` are one of the standard's, with its inputs dequantized and its result quantized.
"""

import dataclasses
from collections.abc import Sequence

import onnx

from topi_ext.compute.nn.quantized import BYTES
from topi_ext.relax.frontend.onnx.node import OPERATORS, Entry, Node, Read
from topi_ext.relax.frontend.onnx.operators.quantization import for_columns, requantized, single
from topi_ext.relax.frontend.onnx.schema import Schema, schema_of
from topi_ext.relax.graph import products, quantization, shapes
from topi_ext.relax.graph.elementwise import apply
from topi_ext.relax.graph.values import Value, dtype_of, rank_of

DOMAIN = "com.microsoft"
#: Their readers and schemas, by name.
MICROSOFT: dict[str, tuple[Entry, Schema]] = {}

_Schema = onnx.defs.OpSchema
_BYTES = [f"tensor({name})" for name in BYTES]
_TYPES = {"T": _BYTES, "W": _BYTES, "Y": _BYTES, "V": [*_BYTES, "tensor(float)"]}
_TYPES |= {"F": ["tensor(float)"], "I": ["tensor(int32)"], "B": ["tensor(bool)"]}
_OPTIONS = {"": "Single", "?": "Optional", "*": "Variadic"}
_RESULT = "y_scale:F y_zero_point:T?"


def _operand(name: str) -> str:
    return f"{name}:T {name}_scale:F {name}_zero_point:T?"


def _register(name: str, read: Read, inputs: str, like: str, *settings: str) -> None:
    """`inputs` lists name:type. It has the attributes of `like`, and integer `settings`."""

    def formal(text: str) -> onnx.defs.OpSchema.FormalParameter:
        label, _, kind = text.partition(":")
        option = getattr(_Schema.FormalParameterOption, _OPTIONS[kind[1:]])
        return _Schema.FormalParameter(
            label, kind[0], param_option=option, is_homogeneous=kind != "V*"
        )

    attributes = [*onnx.defs.get_schema(like, 13).attributes.values()]
    attributes += [_Schema.Attribute(x, _Schema.AttrType.INT, required=False) for x in settings]
    own = _Schema(
        name,
        DOMAIN,
        1,
        inputs=[*map(formal, inputs.split())],
        outputs=[formal("y:V")],
        type_constraints=[(kind, types, "") for kind, types in _TYPES.items()],
        attributes=attributes,
    )
    MICROSOFT[name] = Entry(read, True), Schema(own, own)


def _in_floats(
    node: Node, before: Sequence[Value], operands: Sequence[Value], result: Sequence[Value]
) -> Value:
    """`operands` are a tensor, its scale and its zero point in turn."""
    graph, kind = node.graph, node.kind.removeprefix("QLinear")
    if node.flag("channels_last"):
        raise ValueError("channels_last is not supported: export the model before it is optimised")
    dtypes = [dtype_of(operands[n - 2] if x is None else x) for n, x in enumerate(operands)]
    if (
        not dtypes
        or dtypes != [dtypes[0], "float32", dtypes[0]] * (len(dtypes) // 3)
        or dtypes[0] not in BYTES
    ):
        raise ValueError("each input must be bytes, and be followed by its scale and zero point")
    floats = [
        quantization.dequantize(graph, x, single(node, scale), single(node, zero_point))
        for x, scale, zero_point in zip(*(operands[n::3] for n in range(3)), strict=True)
    ]
    opset = node.get("opset", 13)
    inner = dataclasses.replace(node, kind=kind, values=[*before, *floats], opset=opset)
    value = OPERATORS[kind].read(inner)
    scale, zero_point = (single(node, x) for x in result)
    if kind == "Softmax":  # onnxruntime gives 1 a whole number of steps.
        steps = apply(graph, "floor", apply(graph, "divide", 1, scale))
        scale = apply(graph, "divide", 1, steps)
    return quantization.quantize(graph, value, scale, zero_point, dtypes[0])


def _usual(count: int, first: int = 0) -> Read:
    def read(node: Node) -> Value:
        end = first + 3 * count
        result = node.inputs[end], node.optional(end + 1)
        return _in_floats(node, node.inputs[:first], node.inputs[first:end], result)

    return read


def _concat(node: Node) -> Value:
    return _in_floats(node, [], node.inputs[2:], node.inputs[:2])


def _gemm(node: Node) -> Value:
    graph, (a, a_scale, a_zero, b, b_scale, b_zero) = node.graph, node.inputs[:6]
    if rank_of(a) != 2 or rank_of(b) != 2:
        raise ValueError("the operands must be matrices")
    a, b = (
        shapes.transpose(graph, x, [1, 0]) if node.flag(flag) else x
        for x, flag in ((a, "transA"), (b, "transB"))
    )
    a = quantization.centred(graph, a, single(node, a_zero))
    b = quantization.centred(graph, b, for_columns(node, b_zero))
    sums = products.matmul(graph, a, b)
    if node.optional(6) is not None:
        sums = apply(graph, "add", sums, node.inputs[6])
    gain = apply(graph, "multiply", single(node, a_scale), node.get("alpha", 1.0))
    scales = gain, for_columns(node, b_scale)
    return requantized(node, sums, scales, node.optional(7), node.optional(8))


_ONE, _TWO = f"{_operand('x')} {_RESULT}", f"{_operand('a')} {_operand('b')} {_RESULT}"
_register("QLinearAdd", _usual(2), _TWO, "Add")
_register("QLinearAveragePool", _usual(1), _ONE, "AveragePool", "channels_last")
_register("QLinearConcat", _concat, "y_scale:F y_zero_point:T inputs:V*", "Concat")
_register("QLinearGlobalAveragePool", _usual(1), _ONE, "GlobalAveragePool", "channels_last")
_register("QLinearLeakyRelu", _usual(1), _ONE, "LeakyRelu")
_register("QLinearMul", _usual(2), _TWO, "Mul")
_register("QLinearSigmoid", _usual(1), _ONE, "Sigmoid")
_register("QLinearSoftmax", _usual(1), _ONE, "Softmax", "opset")
_register("QLinearWhere", _usual(2, first=1), f"condition:B {_TWO}", "Where")
_register(
    "QGemm",
    _gemm,
    "a:T a_scale:F a_zero_point:T b:W b_scale:F b_zero_point:W c:I? y_scale:F? y_zero_point:Y?",
    "Gemm",
)
for _name in ("DequantizeLinear", "QuantizeLinear"):
    MICROSOFT[_name] = OPERATORS[_name], schema_of(_name, 21)
