"""OpenVINO's arithmetic, activations, reductions and normalisations."""

import math

import numpy as np

from topi_ext.relax.frontend.openvino.node import Node, reads
from topi_ext.relax.graph import indexing, reductions, shapes
from topi_ext.relax.graph.elementwise import apply, clip, convert, holder, power, swish
from topi_ext.relax.graph.values import Value, axis_of, dtype_of, rank_of, same, shape_of

_SAME_NAME = (
    *(
        "Abs",
        "Acos",
        "Add",
        "Asin",
        "Atan",
        "Cos",
        "Equal",
        "Erf",
        "Exp",
        "Floor",
        "Greater",
        "IsNaN",
    ),
    *(
        "Less",
        "Log",
        "Maximum",
        "Minimum",
        "Mish",
        "Multiply",
        "Negative",
        "Sigmoid",
        "Sign",
        "Sin",
    ),
    *("SoftPlus", "SoftSign", "Sqrt", "Subtract", "Tan", "Tanh"),
)
_FORMULAS = {
    **{name: name.lower() for name in _SAME_NAME},
    **{f"Logical{name}": f"logical_{name.lower()}" for name in ("And", "Not", "Or", "Xor")},
    **{f"Bitwise{name}": f"bitwise_{name.lower()}" for name in ("And", "Not", "Or", "Xor")},
    **{f"{name}Equal": f"{name.lower()}_equal" for name in ("Greater", "Less", "Not")},
    **dict.fromkeys(("ReLU", "Relu"), "nn.relu"),
    "Ceiling": "ceil",
    "FloorMod": "floored_remainder",
    "HSwish": "hard_swish",
    "Mod": "truncated_remainder",
    "Select": "where",
}
_REDUCERS = {f"Reduce{name}": name.lower() for name in ("Max", "Mean", "Min", "Prod", "Sum")}
_REDUCERS |= {"ReduceLogicalAnd": "min", "ReduceLogicalOr": "max"}


@reads(*_FORMULAS)
def _formula(node: Node) -> Value:
    node.choice("auto_broadcast", ("numpy", "none"))
    name = _FORMULAS[node.kind]
    name = name.replace("bitwise", "logical") if dtype_of(node.data) == "bool" else name
    return apply(node.graph, name, *node.inputs)


@reads("Divide")
def _divide(node: Node) -> Value:
    graph, (a, b) = node.graph, node.inputs
    if "float" not in dtype_of(a) and node.get("m_pythondiv", True):
        a = apply(graph, "subtract", a, apply(graph, "floored_remainder", a, b))
    return apply(graph, "divide", a, b)


@reads("Power")
def _power(node: Node) -> Value:
    exponent = node.inputs[1]
    is_single = (
        isinstance(exponent, np.ndarray)
        and exponent.size == 1
        and exponent.ndim <= rank_of(node.data)
    )
    return power(node.graph, node.data, exponent.reshape(()) if is_single else exponent)


@reads("SquaredDifference")
def _squared_difference(node: Node) -> Value:
    return power(node.graph, apply(node.graph, "subtract", *node.inputs), np.array(2))


@reads("Round")
def _round(node: Node) -> Value:
    node.expect(mode="half_to_even")
    return apply(node.graph, "round", node.data)


@reads("Clamp")
def _clamp(node: Node) -> Value:
    low, high = node.get("min", 0.0), node.get("max", 0.0)
    if "float" not in (dtype := dtype_of(node.data)):
        limits = np.iinfo(dtype)
        low, high = math.ceil(max(low, limits.min)), math.floor(min(high, limits.max))
    with np.errstate(over="ignore"):
        return clip(node.graph, node.data, low, high)


@reads("Swish")
def _swish(node: Node) -> Value:
    if len(node.inputs) == 1:
        return swish(node.graph, node.data)
    gate = apply(node.graph, "sigmoid", apply(node.graph, "multiply", *node.inputs))
    return apply(node.graph, "multiply", node.data, gate)


@reads("HSigmoid", "HardSigmoid")
def _hard_sigmoid(node: Node) -> Value:
    alpha, beta = (
        (1 / 6, 0.5) if node.kind == "HSigmoid" else (*node.constants(1), *node.constants(2))
    )
    return apply(node.graph, "hard_sigmoid", node.data, alpha=alpha, beta=beta)


@reads("Elu")
def _elu(node: Node) -> Value:
    return apply(node.graph, "elu", node.data, alpha=node.get("alpha", 1.0))


@reads("Gelu")
def _gelu(node: Node) -> Value:
    return apply(
        node.graph,
        node.choice("approximation_mode", {"erf": "gelu", "tanh": "gelu_tanh"}),
        node.data,
    )


@reads("PReLU")
def _prelu(node: Node) -> Value:
    (data, slope), graph = node.inputs, node.graph
    if isinstance(slope, np.ndarray) and slope.size == 1:
        return apply(graph, "leaky_relu", data, alpha=slope.item())
    by_channel = rank_of(slope) == 1 < rank_of(data) and same(shape_of(slope)[0], shape_of(data)[1])
    return apply(graph, "prelu", data, shapes.along(graph, slope, 1, data) if by_channel else slope)


@reads("Convert", "ConvertLike")
def _convert(node: Node) -> Value:
    """As on OpenVINO's CPU, half precision only stores weights."""
    dtype = (
        node.index_type("destination_type") if node.kind == "Convert" else dtype_of(node.inputs[1])
    )
    return convert(node.graph, node.data, holder(dtype))


@reads(*_REDUCERS, "ReduceL1", "ReduceL2")
def _reduce(node: Node) -> Value:
    settings = sorted(node.axes(1)), node.get("keep_dims", False)
    if node.kind in _REDUCERS:
        return reductions.reduce(node.graph, node.data, _REDUCERS[node.kind], *settings)
    return reductions.norm(node.graph, node.data, int(node.kind[-1]), *settings)


@reads("SoftMax", "Softmax", "LogSoftmax")
def _softmax(node: Node) -> Value:
    axis = axis_of(node.get("axis", 1), rank_of(node.data))
    return reductions.softmax(node.graph, node.data, axis, node.kind == "LogSoftmax")


@reads("MVN")
def _standardise(node: Node) -> Value:
    node.expect(normalize_variance=True)
    graph, axes, epsilon = node.graph, sorted(node.axes(1)), node.get("eps", 0.0)
    if node.choice("eps_mode", ("inside_sqrt", "outside_sqrt")) == "outside_sqrt":
        return reductions.mean_variance_normalise(graph, node.data, axes, epsilon)
    if axes == list(range(axes[0], rank_of(node.data))):
        return reductions.standardise(graph, node.data, axes[0], epsilon)
    centred = apply(
        graph, "subtract", node.data, reductions.reduce(graph, node.data, "mean", axes, True)
    )
    return reductions.rms_normalise(graph, centred, axes, epsilon)


@reads("NormalizeL2")
def _normalise(node: Node) -> Value:
    graph, guard = node.graph, node.choice("eps_mode", {"add": "add", "max": "maximum"})
    squares = reductions.reduce(
        graph, reductions.raised(graph, node.data, 2), "sum", sorted(node.axes(1)), True
    )
    return apply(
        graph,
        "divide",
        node.data,
        apply(graph, "sqrt", apply(graph, guard, squares, node.get("eps", 0.0))),
    )


@reads("BatchNormInference")
def _batch_norm(node: Node) -> Value:
    given = node.inputs if node.opset >= 5 else [node.inputs[n] for n in (2, 0, 1, 3, 4)]
    data, scale, shift, mean, variance = given
    return reductions.batch_norm(
        node.graph, data, scale, shift, mean, variance, node.get("epsilon", 0.0)
    )


@reads("CumSum")
def _cumsum(node: Node) -> Value:
    flags = node.get("exclusive", False), node.get("reverse", False)
    return indexing.cumsum(
        node.graph, node.data, node.axis(1) if len(node.inputs) > 1 else 0, *flags
    )
