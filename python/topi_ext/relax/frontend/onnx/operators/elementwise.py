"""ONNX's elementwise operators."""

import functools
from typing import Any

import numpy as np

from topi_ext.relax.frontend.onnx.node import Node, reads
from topi_ext.relax.graph import elementwise
from topi_ext.relax.graph.broadcasting import expand
from topi_ext.relax.graph.elementwise import apply
from topi_ext.relax.graph.values import Value, dtype_of, shape_of

#: These take any number of inputs, from the left.
_CHAINED = {
    "Add": "add",
    "And": "logical_and",
    "BitwiseAnd": "bitwise_and",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
    "Div": "divide",
    "Equal": "equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Max": "maximum",
    "Mean": "add",
    "Min": "minimum",
    "Mul": "multiply",
    "Or": "logical_or",
    "Sub": "subtract",
    "Sum": "add",
    "Xor": "logical_xor",
}
_SAME_NAME = (
    *("Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Cos", "Cosh", "Erf"),
    *("Exp", "Floor", "IsNaN", "Log", "PRelu", "Round", "Sigmoid", "Sign", "Sin", "Sinh"),
    *("Softplus", "Softsign", "Sqrt", "Tan", "Tanh", "Where"),
)
#: A formula; and for each of its settings, the attribute and that one's default.
_FORMULAS: dict[str, tuple[str, dict[str, tuple[str, float]]]] = {
    **{name: (name.lower(), {}) for name in _SAME_NAME},
    "BitwiseNot": ("bitwise_not", {}),
    "Celu": ("elu", {"alpha": ("alpha", 1.0), "stretch": ("alpha", 1.0)}),
    "Elu": ("elu", {"alpha": ("alpha", 1.0)}),
    "HardSigmoid": ("hard_sigmoid", {"alpha": ("alpha", 0.2), "beta": ("beta", 0.5)}),
    "HardSwish": ("hard_swish", {}),
    "LeakyRelu": ("leaky_relu", {"alpha": ("alpha", 0.01)}),
    "Mish": ("mish", {}),
    "Neg": ("negative", {}),
    "Not": ("logical_not", {}),
    "Relu": ("nn.relu", {}),
    "Selu": ("elu", {"alpha": ("alpha", 1.67326319), "gain": ("gamma", 1.05070102)}),
    "Shrink": ("shrink", {"limit": ("lambd", 0.5), "bias": ("bias", 0.0)}),
    "ThresholdedRelu": ("thresholded_relu", {"alpha": ("alpha", 1.0)}),
}


@reads(*_CHAINED)
def _chained(node: Node) -> Value:
    if "axis" in node.attributes:
        raise ValueError("the broadcasting of opsets before 7 is not supported")
    total = functools.reduce(functools.partial(apply, node.graph, _CHAINED[node.kind]), node.inputs)
    return apply(node.graph, "divide", total, len(node.inputs)) if node.kind == "Mean" else total


@reads(*_FORMULAS)
def _formula(node: Node) -> Value:
    name, attributes = _FORMULAS[node.kind]
    settings = {setting: node.get(*attribute) for setting, attribute in attributes.items()}
    return apply(node.graph, name, *node.inputs, **settings)


@reads("Mod")
def _mod(node: Node) -> Value:
    name = "truncated_remainder" if node.flag("fmod") else "floored_remainder"
    return apply(node.graph, name, *node.inputs)


@reads("Pow")
def _power(node: Node) -> Value:
    return elementwise.power(node.graph, *node.inputs)


@reads("Reciprocal")
def _reciprocal(node: Node) -> Value:
    return apply(node.graph, "divide", 1, node.data)


@reads("Clip")
def _clip(node: Node) -> Value:
    dtype = dtype_of(node.data)
    bounds = node.argument("min", 1, dtype), node.argument("max", 2, dtype)
    return elementwise.clip(node.graph, node.data, *bounds)


@reads("Gelu")
def _gelu(node: Node) -> Value:
    name = "gelu" if node.choice("approximate", "none", "tanh") == "none" else "gelu_tanh"
    return apply(node.graph, name, node.data)


@reads("Swish")
def _swish(node: Node) -> Value:
    step: Any = functools.partial(apply, node.graph)
    scaled = step("multiply", node.data, node.get("alpha", 1.0))
    return step("multiply", node.data, step("sigmoid", scaled))


@reads("IsInf")
def _is_inf(node: Node) -> Value:
    signs = [n for n, name in ((1, "positive"), (-1, "negative")) if node.flag(f"detect_{name}", 1)]
    return apply(node.graph, "is_inf", node.data, signs=signs)


@reads("BitShift")
def _shift(node: Node) -> Value:
    left = node.choice("direction", "LEFT", "RIGHT") == "LEFT"
    return apply(node.graph, "shift", *node.inputs, left=left)


@reads("Cast", "CastLike", typed=True)
def _cast(node: Node) -> Value:
    dtype = node.dtype("to") if node.kind == "Cast" else dtype_of(node.inputs[1])
    elementwise.check_dtype(dtype)
    return elementwise.cast(node.graph, node.data, dtype)


@reads("Dropout")
def _dropout(node: Node) -> list[Value]:
    if any(node.constants("training_mode", 2)):
        raise ValueError("training mode is not supported")
    masks = (
        expand(node.graph, np.array(True), shape_of(node.data)) for _ in range(node.outputs - 1)
    )
    return [node.data, *masks]
