"""FakeQuantize, and weights that are stored as bytes, as NNCF writes them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from topi_ext.relax.frontend.openvino.node import Node, reads
from topi_ext.relax.graph import (
    quantization,
)
from topi_ext.relax.graph.builder import GraphBuilder
from topi_ext.relax.graph.elementwise import apply, clip
from topi_ext.relax.graph.values import Value

_BYTE_LEVELS = 256
#: How far a zero point may be from a whole number of steps.
_OFF_GRID = 1e-3


class Stored(NamedTuple):
    """Constant bytes on their way through Convert, Subtract and Multiply to a product."""

    integers: np.ndarray
    zero_point: np.ndarray
    scale: np.ndarray | None = None

    @property
    def floats(self) -> np.ndarray:
        steps = self.integers.astype("float32") - self.zero_point.astype("float32")
        return steps if self.scale is None else steps * self.scale

    def arranged(self, graph: GraphBuilder, arrange: Callable[[np.ndarray], np.ndarray]) -> Value:
        """The weights, dequantized only after they are reshaped or transposed."""
        if self.scale is None:
            return arrange(self.floats)
        integers, *settings = map(
            arrange, np.broadcast_arrays(self.integers, self.scale, self.zero_point)
        )
        return quantization.dequantize(
            graph, np.ascontiguousarray(integers), *map(_least, settings)
        )


def _least(array: np.ndarray) -> np.ndarray:
    """With one entry along each axis on which it does not change."""
    for axis in range(array.ndim):
        first = array.take([0], axis)
        array = first if (array == first).all() else array
    return np.array(array)


def continued(kind: str, inputs: Sequence[Value]) -> Stored | None:
    """The result of a layer, if that is a step of decompressing weights."""
    first = inputs[0] if inputs else None
    if kind == "Convert" and isinstance(first, np.ndarray):
        is_weights = first.dtype.name in ("int8", "uint8") and first.ndim > 1 and first.size
        return Stored(first, np.zeros((), first.dtype)) if is_weights else None
    if not isinstance(first, Stored) or first.scale is not None or len(inputs) != 2:
        return None
    other = inputs[1].floats if isinstance(inputs[1], Stored) else inputs[1]
    if (
        not isinstance(other, np.ndarray)
        or np.broadcast_shapes(other.shape, first.integers.shape) != first.integers.shape
    ):
        return None
    if kind == "Subtract" and not first.zero_point.any():
        whole = other.astype(first.integers.dtype)
        return first._replace(zero_point=whole) if (whole == other).all() else None
    return first._replace(scale=other.astype("float32")) if kind == "Multiply" else None


def _grid(low: np.ndarray, high: np.ndarray, levels: int) -> tuple[np.ndarray, np.ndarray] | None:
    """The scale and the zero point, if 0 is one of the levels."""
    scale = (high.astype("float64") - low) / (levels - 1)
    if not (np.isfinite(scale).all() and (scale > 0).all()):
        return None
    steps = -low / scale
    fits = (np.abs(steps - np.rint(steps)) < _OFF_GRID) & (steps > -0.5) & (steps < levels - 0.5)
    return (
        (_least(np.asarray(scale, "float32")), _least(np.asarray(np.rint(steps))))
        if fits.all()
        else None
    )


@reads("FakeQuantize")
def _fake_quantize(node: Node) -> Value:
    graph, levels, (data, *bounds) = node.graph, node.get("levels", 0), node.inputs
    if levels < 2:
        raise ValueError(f"levels must be 2 or more, got {levels}")
    if levels <= _BYTE_LEVELS and all(isinstance(x, np.ndarray) for x in bounds):
        given, wanted = (_grid(bounds[n], bounds[n + 1], levels) for n in (0, 2))
        if given and wanted:
            return _through_bytes(graph, data, bounds[:2], levels, given, wanted)
    step: Any = functools.partial(apply, graph)
    low, high, first, last = bounds
    share = step("divide", step("subtract", data, low), step("subtract", high, low))
    level = step("divide", step("round", step("multiply", share, levels - 1)), levels - 1)
    inside = step("add", step("multiply", level, step("subtract", last, first)), first)
    above = step("where", step("greater", data, step("maximum", low, high)), last, inside)
    return step("where", step("less_equal", data, step("minimum", low, high)), first, above)


def _through_bytes(
    graph: GraphBuilder,
    data: Value,
    bounds: Sequence[np.ndarray],
    levels: int,
    given: Any,
    wanted: Any,
) -> Value:
    data = data if levels == _BYTE_LEVELS else clip(graph, data, *bounds)
    # Weights are signed, so that a symmetric range has a zero point of 0.
    shift, dtype = (levels // 2, "int8") if isinstance(data, np.ndarray) else (0, "uint8")
    first, second = (np.asarray(x[1] - shift).astype(dtype) for x in (given, wanted))
    integers = quantization.quantize(graph, data, given[0], first, dtype)
    if isinstance(integers, np.ndarray):
        return Stored(integers, second, wanted[0])
    return quantization.dequantize(graph, integers, wanted[0], second)
