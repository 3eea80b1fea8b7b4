"""ncnn's activations, arithmetic and normalisations."""

import functools
import math

import numpy as np

from topi_ext.relax.frontend.ncnn.layer import UNSET, Layer, reads
from topi_ext.relax.graph import (
    reductions,
    shapes,
    windows,
)
from topi_ext.relax.graph.builder import GraphBuilder
from topi_ext.relax.graph.elementwise import apply, clip, swish
from topi_ext.relax.graph.values import Value, rank_of, same, shape_of

#: A formula; and for each of its settings, the key and that one's default.
_FORMULAS: dict[str, tuple[str, dict[str, tuple[int, float]]]] = {
    "AbsVal": ("abs", {}),
    "ELU": ("elu", {"alpha": (0, 0.1)}),
    "HardSigmoid": ("hard_sigmoid", {"alpha": (0, 0.2), "beta": (1, 0.5)}),
    "Mish": ("mish", {}),
    "Sigmoid": ("sigmoid", {}),
    "Softplus": ("softplus", {}),
    "TanH": ("tanh", {}),
}
_UNARY = {0: "abs", 1: "negative", 2: "floor", 3: "ceil", 5: "sqrt", 7: "exp", 8: "log", 9: "sin"}
_UNARY |= {10: "cos", 11: "tan", 12: "asin", 13: "acos", 14: "atan", 16: "tanh", 18: "round"}
#: The last three take their operands the other way round.
_BINARY = ("add", "subtract", "multiply", "divide", "maximum", "minimum", "power")
_BINARY_OPS = [*((name, 1) for name in _BINARY), *((_BINARY[n], -1) for n in (1, 3, 6))]


@reads(*_FORMULAS, "HardSwish")
def _formula(layer: Layer) -> Value:
    name, keys = _FORMULAS.get(layer.line.kind, _FORMULAS["HardSigmoid"])
    result = apply(layer.graph, name, layer.data, **{x: layer.get(*key) for x, key in keys.items()})
    return (
        result
        if layer.line.kind in _FORMULAS
        else apply(layer.graph, "multiply", layer.data, result)
    )


@reads("ReLU")
def _relu(layer: Layer) -> Value:
    if slope := layer.get(0, 0.0):
        return apply(layer.graph, "leaky_relu", layer.data, alpha=slope)
    return apply(layer.graph, "nn.relu", layer.data)


@reads("Swish")
def _swish(layer: Layer) -> Value:
    return swish(layer.graph, layer.data)


@reads("GELU")
def _gelu(layer: Layer) -> Value:
    return apply(layer.graph, layer.choice(0, ("gelu", "gelu_tanh")), layer.data)


@reads("Clip")
def _clip(layer: Layer) -> Value:
    return clip(layer.graph, layer.data, layer.get(0, -math.inf), layer.get(1, math.inf))


@reads("Dropout")
def _dropout(layer: Layer) -> Value:
    scale = layer.get(0, 1.0)
    return layer.data if scale == 1 else apply(layer.graph, "multiply", layer.data, scale)


@reads("UnaryOp")
def _unary(layer: Layer) -> Value:
    if layer.get(0, 0) == 4:
        return apply(layer.graph, "multiply", layer.data, layer.data)
    return apply(layer.graph, layer.choice(0, _UNARY), layer.data)


def _widened(graph: GraphBuilder, x: Value, other: Value) -> Value:
    """A blob of fewer axes goes with the outer ones, and a vector that cannot with the last."""
    own, shape = shape_of(x), shape_of(other)
    if len(own) >= len(shape):
        return x
    is_last = len(own) == 2 and not same(own[1], shape[1])
    return shapes.unsqueeze(
        graph, x, range(1, len(shape) - 1) if is_last else range(len(own), len(shape))
    )


@reads("BinaryOp")
def _binary(layer: Layer) -> Value:
    (name, order), graph, given = layer.choice(0, _BINARY_OPS), layer.graph, layer.inputs
    if layer.get(1, 0):
        return apply(graph, name, *[layer.data, np.array(layer.get(2, 0.0), "float32")][::order])
    return apply(graph, name, *[_widened(graph, given[n], given[1 - n]) for n in (0, 1)][::order])


@reads("Eltwise")
def _eltwise(layer: Layer) -> Value:
    name, terms = layer.choice(0, ("multiply", "add", "maximum")), layer.inputs
    if name == "add" and (factors := layer.floats(1)):
        terms = [apply(layer.graph, "multiply", x, factors[n]) for n, x in enumerate(terms)]
    return functools.reduce(functools.partial(apply, layer.graph, name), terms)


def _by_channel(layer: Layer, name: str, x: Value, vector: np.ndarray) -> Value:
    own = vector.reshape(()) if vector.size == 1 else shapes.along(layer.graph, vector, 1, x)
    return apply(layer.graph, name, x, own)


@reads("BatchNorm")
def _batch_norm(layer: Layer) -> Value:
    scale, mean, variance, shift = (layer.plain(layer.get(0, 0)) for _ in range(4))
    if variance.min(initial=0) < -layer.get(1, 0.0):
        raise ValueError("a variance is negative: the weights are for another network")
    deviation = np.sqrt(variance + np.float32(layer.get(1, 0.0)))
    gain = scale / np.where(deviation == 0, np.float32(1e-4), deviation)
    return _by_channel(
        layer, "add", _by_channel(layer, "multiply", layer.data, gain), shift - gain * mean
    )


@reads("Scale")
def _scale(layer: Layer) -> Value:
    if (count := layer.get(0, 0)) == UNSET:
        gate = shapes.flatten(layer.graph, layer.inputs[1], 1)
        return apply(layer.graph, "multiply", layer.data, _widened(layer.graph, gate, layer.data))
    scaled = _by_channel(layer, "multiply", layer.data, layer.plain(count))
    return _by_channel(layer, "add", scaled, layer.plain(count)) if layer.get(1, 0) else scaled


@reads("Bias", "PReLU")
def _with_vector(layer: Layer) -> Value:
    name = "add" if layer.line.kind == "Bias" else "prelu"
    return _by_channel(layer, name, layer.data, layer.plain(layer.get(0, 0)))


@reads("Softmax")
def _softmax(layer: Layer) -> Value:
    if layer.get(0, 0) and not layer.get(1, 0):
        raise ValueError("it is from a converter whose axes were wrong, and ncnn refuses it too")
    return reductions.softmax(layer.graph, layer.data, layer.axis(layer.get(0, 0)))


@reads("Reduction")
def _reduction(layer: Layer) -> Value:
    kind = layer.choice(0, {0: "sum", 3: "mean", 4: "max", 5: "min", 6: "prod"})
    if layer.integers(3) and not layer.get(5, 0):
        raise ValueError("it is from a converter whose axes were wrong, and ncnn refuses it too")
    graph, every = layer.graph, range(1, rank_of(layer.data))
    axes = every if layer.get(1, 1) else sorted(map(layer.axis, layer.integers(3)))
    result = reductions.reduce(graph, layer.data, kind, axes, bool(layer.get(4, 0)))
    result = result if rank_of(result) > 1 else shapes.unsqueeze(graph, result, [1])
    return result if layer.get(2, 1.0) == 1 else apply(graph, "multiply", result, layer.get(2, 1.0))


@reads("LRN")
def _local_response_norm(layer: Layer) -> Value:
    graph, data, size = layer.graph, layer.image(), layer.get(1, 5)
    alpha, beta, bias = layer.get(2, 1.0), layer.get(3, 0.75), layer.get(4, 1.0)
    if layer.choice(0, ("across", "within")) == "across":
        taken = size // 2 * 2 + 1
        return windows.local_response_norm(graph, data, taken, alpha * taken / size, beta, bias)
    pads = [size // 2] * 2 + [(size - 1) // 2] * 2
    sliding = windows.Sliding([size] * 2, [1, 1], [1, 1], pads)
    sums = windows.pool(graph, apply(graph, "multiply", data, data), sliding, "sum")
    base = apply(graph, "add", apply(graph, "multiply", sums, alpha / size**2), bias)
    return apply(graph, "multiply", data, apply(graph, "power", base, -beta))
