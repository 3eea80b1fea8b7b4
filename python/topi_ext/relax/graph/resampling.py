"""Resizing, and sampling on a grid."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from tvm import ir, te, tirx

from topi_ext.compute.arithmetic import Expr, real, rounded
from topi_ext.compute.nn import indexing, resampling
from topi_ext.compute.nn.indexing import compute
from topi_ext.compute.nn.resampling import Resize, Stretch
from topi_ext.core import checks
from topi_ext.core.spec import as_index
from topi_ext.relax import emitters
from topi_ext.relax.graph import shapes
from topi_ext.relax.graph.broadcasting import conform
from topi_ext.relax.graph.builder import GraphBuilder
from topi_ext.relax.graph.elementwise import convert, mapped
from topi_ext.relax.graph.products import matmul
from topi_ext.relax.graph.values import Value, dtype_of, rank_of, same, shape_of

_LARGEST_SCALE = 2**20


class Axis(NamedTuple):
    """As `Stretch`, whose scale may here be a tensor that is computed at run time."""

    length: Any
    scale: Any
    crop: tuple[float, float] = (0.0, 1.0)


def by_scale(graph: GraphBuilder, size: Any, scale: Value) -> Axis:
    """`scale` is a float32 scalar."""
    message = f"a scale must be positive and below {_LARGEST_SCALE}"
    graph.check(scale, lambda x: tirx.all(x > 0, x < _LARGEST_SCALE), message)
    if not isinstance(scale, np.ndarray):
        product = mapped(graph, "length", lambda x: as_index(real(size) * x), scale)
        return Axis(graph.integers(product, signed=False)[0], graph.tensor(scale))
    if isinstance(size, int):
        length = int(np.float32(size) * scale)
    else:
        length = as_index(real(size) * real(float(scale))) if scale % 1 else size * int(scale)
    return Axis(graph.short(length), real(float(scale)))


def by_length(size: Any, length: Any) -> Axis:
    if isinstance(size, int) and isinstance(length, int):
        return Axis(length, real(float(np.float32(length) / np.float32(max(size, 1)))))
    return Axis(length, real(1) if same(length, size) else rounded(real(length) / real(size)))


def keeping_aspect(
    graph: GraphBuilder, sizes: Sequence[Any], lengths: Sequence[Any], covers: bool
) -> list[Axis]:
    """One scale for all, such that the result just `covers` `lengths` or just fits in them."""
    scales = [axis.scale for axis in map(by_length, sizes, lengths)]
    scale = functools.reduce(te.max if covers else te.min, scales)
    return [Axis(graph.short(as_index(rounded(scale * real(n)) + 0.5)), scale) for n in sizes]


def resize(
    graph: GraphBuilder,
    data: Value,
    method: Resize,
    axes: Mapping[int, Axis],
    antialias: bool = False,
) -> Value:
    shape, is_float = shape_of(data), "float" in dtype_of(data)
    changed = {n: axis for n, axis in sorted(axes.items()) if not _is_identity(axis, shape[n])}
    for n, axis in changed.items():
        fits = tirx.any(as_index(shape[n]) > 0, as_index(axis.length) == 0)
        graph.require(fits, "axis {} of {} is empty", n, shape)
    order = list(changed)
    if method.mode == "nearest" or not order:
        groups, declare = [order] * bool(order), method.__call__
    elif antialias and (is_float or dtype_of(data) == "uint8"):
        groups, declare = [[n] for n in reversed(order)], method.antialiased
    elif is_float:
        # Each axis multiplies the length of the formula, so a kernel takes two.
        groups = [order[max(end - 2, 0) : end] for end in range(len(order), 0, -2)]
        declare = method.__call__
    else:
        plane = _integer_plane(method, antialias, order, len(shape))
        changed = {n: changed.get(n, by_length(shape[n], shape[n])) for n in plane}
        groups, declare = [plane], method.of_integers
    for group in groups:
        data = _resized(graph, data, declare, {n: changed[n] for n in group})
    return data


def _is_identity(axis: Axis, size: Any) -> bool:
    is_one = isinstance(axis.scale, tirx.FloatImm) and axis.scale.value == 1
    return is_one and same(axis.length, size) and axis.crop == (0, 1)


def _integer_plane(method: Resize, antialias: bool, axes: Sequence[int], rank: int) -> list[int]:
    planes = [[rank - 2, rank - 1], *[[1, 2]] * (rank == 4)]
    plane = next((plane for plane in planes if {*axes} <= {*plane} and rank > 1), None)
    if plane is None or method.mode != "linear" or antialias:
        raise ValueError(
            "integers are interpolated only in mode linear over an image's two axes, "
            "or as uint8 with antialias: cast them to float first"
        )
    return plane


def _resized(graph: GraphBuilder, data: Value, method: Any, axes: Mapping[int, Axis]) -> Value:
    computed = {n: x.scale for n, x in axes.items() if not ir.is_prim_expr(x.scale)}

    def declare(x: te.Tensor, *scales: te.Tensor) -> te.Tensor:
        read = {n: scale() for n, scale in zip(computed, scales, strict=True)}
        return method(
            x, {n: Stretch(a.length, read.get(n, a.scale), a.crop) for n, a in axes.items()}
        )

    return graph.kernel("resize", declare, data, *computed.values())


def grid_sample(
    graph: GraphBuilder,
    data: Value,
    grid: Value,
    mode: str,
    padding: str,
    align_corners: bool,
    dialect: str,
) -> Value:
    checks.choice("mode", mode, ("nearest", "linear", "cubic"))
    checks.choice("padding_mode", padding, ("zeros", "border", "reflection"))
    shape = shape_of(data)
    graph.require(len(shape) > 2, "a map of shape {} cannot be sampled", shape)
    images, _, *sizes = shape
    grid = conform(
        graph, grid, [images, *shape_of(grid)[1 : 1 + len(sizes)], len(sizes)], "the grid"
    )
    for size in sizes:
        graph.require(as_index(size) > 0, "a map of shape {} cannot be sampled", shape)
    if len(sizes) == 2 and {dtype_of(data), dtype_of(grid)} <= set(checks.FLOAT_DTYPES):
        name = mode if mode == "nearest" else f"bi{mode}"
        data, grid = graph.tensor(data), graph.tensor(grid)
        return emitters.grid_sample(data, grid, name, padding, align_corners, dialect=dialect)
    # Volumes and integers.
    declare = functools.partial(
        resampling.grid_sample, mode=mode, padding=padding, align_corners=align_corners
    )
    sampled = graph.kernel("grid_sample", declare, data, grid)
    return shapes.transpose(graph, sampled, [0, len(sizes) + 1, *range(1, len(sizes) + 1)])


def affine_grid(
    graph: GraphBuilder, theta: Value, sizes: Sequence[Any], align_corners: bool
) -> Value:
    """(images, *sizes, len(sizes)): each image's matrix applied to every place from -1 to 1."""
    rank = len(sizes)
    theta = conform(graph, theta, [*shape_of(theta)[:1], rank, rank + 1], "theta")

    def element(*index: Expr) -> Expr:
        def place(n: Expr, size: Any) -> Expr:
            if align_corners:
                return real(2 * n) / te.max(real(size - 1), real(1)) - 1
            return real(2 * n + 1) / real(size) - 1

        return indexing.choose(index[-1], [*[*map(place, index, sizes)][::-1], real(1)])

    places = graph.kernel("places", lambda: indexing.compute([*sizes, rank + 1], element, "places"))
    matrices = shapes.unsqueeze(
        graph, shapes.transpose(graph, theta, [0, 2, 1]), range(1, rank_of(places) - 1)
    )
    return matmul(graph, convert(graph, places, dtype_of(theta)), matrices)


def repeated(graph: GraphBuilder, data: Value, factors: Sequence[int]) -> Value:
    """Each pixel of an NCHW map so many times, down and across."""
    shape = shape_of(data)
    sizes = [*shape[:2], *(graph.short(n * k) for n, k in zip(shape[2:], factors, strict=True))]

    def declare(x: te.Tensor) -> te.Tensor:
        return compute(
            sizes, lambda n, c, y, z: x[n, c, y // factors[0], z // factors[1]], "repeat"
        )

    return graph.kernel("repeat", declare, data)
