"""torch operators for which TVM's importer gives wrong numbers, mended or refused."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from tvm import ir, relax, tirx

from topi_ext.compute.arithmetic import real, rounded
from topi_ext.compute.nn.resampling import Resize
from topi_ext.core.spec import as_index
from topi_ext.relax.graph import indexing, resampling
from topi_ext.relax.graph.builder import GraphBuilder
from topi_ext.relax.graph.elementwise import apply, convert
from topi_ext.relax.graph.values import Value, dtype_of, shape_of


def _grid_sample(
    graph: GraphBuilder, data: ir.Expr, grid: ir.Expr, mode: int, padding: int, corners: bool
) -> Value:
    names = ("linear", "nearest", "cubic")[mode], ("zeros", "border", "reflection")[padding]
    return resampling.grid_sample(graph, data, grid, *names, corners, "torch")


def _upsample(mode: str) -> Callable[..., Value]:
    """TVM works out the scale anew from the rounded size."""

    def by_length(old: Any, new: Any) -> resampling.Axis:
        scale = real(old) / real(new) if mode == "nearest" else real(new) / real(old)
        return resampling.Axis(new, rounded(scale))

    def by_factor(graph: GraphBuilder, old: Any, factor: float) -> resampling.Axis:
        if not factor % 1:
            new = old * int(factor)
        elif isinstance(old, int):
            new = math.floor(old * factor)
        else:
            new = graph.short(as_index(old.astype("float64") * tirx.const(factor, "float64")))
        return resampling.Axis(new, real(1 / factor if mode == "nearest" else factor))

    def upsample(graph: GraphBuilder, data: ir.Expr, sizes: Any, *rest: Any) -> Value:
        *corners, factors = rest
        axes = {
            2 + n: by_factor(graph, old, float(factors[n])) if factors else by_length(old, sizes[n])
            for n, old in enumerate(shape_of(data)[2:])
        }
        linear = "align_corners" if any(corners) else "half_pixel"
        transform = "torch_nearest" if mode == "nearest" else linear
        method = Resize(mode, transform, "floor", -0.75, False, 0.0)
        return resampling.resize(graph, data, method, axes)

    return upsample


def _with_alpha(name: str) -> Callable[..., Value]:
    def combine(graph: GraphBuilder, a: Any, b: Any, alpha: float = 1) -> Value:
        if alpha == 1:
            return None
        b = b if isinstance(b, ir.Expr) else np.array(b, dtype_of(a))
        return apply(graph, name, a, apply(graph, "multiply", b, alpha))

    return combine


def _true_divide(graph: GraphBuilder, *operands: Any) -> Value:
    tensors = [x for x in operands if isinstance(getattr(x, "ty", None), relax.TensorType)]
    if not tensors or any("float" in dtype_of(x) for x in tensors):
        return None
    floats = (convert(graph, x, "float32") if isinstance(x, ir.Expr) else x for x in operands)
    return apply(graph, "divide", *floats)


def _average_pool(_: GraphBuilder, *arguments: Any, divisor_override: int | None = None) -> None:
    if divisor_override or any(arguments[6:]):
        raise ValueError("avg_pool2d with divisor_override is not supported")


def _antialiased(*_: Any) -> None:
    raise ValueError("interpolate with antialias=True is not supported")


def _index(graph: GraphBuilder, data: ir.Expr, indices: list[Any]) -> Value:
    """TVM reads outside the tensor for an index that is negative or too large."""
    chosen = {axis: index for axis, index in enumerate(indices) if index is not None}
    if any(dtype_of(index) == "bool" for index in chosen.values()):
        return None
    return indexing.advanced_index(graph, data, chosen)


#: By TVM's name. Each takes the builder and the operator's arguments. None leaves the node to TVM.
LAYERS: dict[str, Callable[..., Value]] = {
    "_upsample_bicubic2d_aa.default": _antialiased,
    "_upsample_bilinear2d_aa.default": _antialiased,
    "add.Tensor": _with_alpha("add"),
    "avg_pool2d.default": _average_pool,
    "div.Tensor": _true_divide,
    "grid_sampler_2d.default": _grid_sample,
    "grid_sampler_3d.default": _grid_sample,
    "index.Tensor": _index,
    "sub.Tensor": _with_alpha("subtract"),
    "upsample_bicubic2d.vec": _upsample("cubic"),
    "upsample_bilinear2d.vec": _upsample("linear"),
    "upsample_nearest2d.vec": _upsample("nearest"),
}
