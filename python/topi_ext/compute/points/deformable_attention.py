"""Multi-scale deformable attention: each head of a query sums a few points of every level."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr, clamp, is_finite, product
from topi_ext.compute.declaration import declares
from topi_ext.compute.sampling import points as sampling
from topi_ext.compute.sampling import taps
from topi_ext.compute.sampling.gradient import PointGradient
from topi_ext.compute.sampling.pooling import accumulator
from topi_ext.compute.sampling.taps import like
from topi_ext.core import checks
from topi_ext.core.operator import Operator
from topi_ext.core.roles import Role, stage
from topi_ext.core.spec import Input, Spec, Tensor, as_index

METHODS = ("default", "discrete")
MAX_LEVELS = 32
#: With sides up to this, the pixels of all levels add up within int64.
_LONGEST = 2**28


@dataclass(frozen=True)
class DeformableAttention(Operator):
    name = "deformable_attention"
    pattern = "points"
    tensor_arguments = 4

    _: KW_ONLY
    points: Sequence[int] | None = None
    method: str = "default"

    def __post_init__(self) -> None:
        checks.choice("method", self.method, METHODS)
        if self.points is not None:
            if np.ndim(self.points) != 1 or not 0 < len(self.points) <= MAX_LEVELS:
                raise ValueError(f"points must have a count for each level, got {self.points!r}")
            counts = (checks.integer("points", n, 1, checks.MAX_BINS) for n in self.points)
            self._normalise(points=tuple(counts))

    @functools.cached_property
    def inputs(self) -> tuple[Input, ...]:
        dims = ("images", "queries", *[None] * (2 if self.points else 3))
        return (
            Input("value", ("images", "pixels", None, None), "map"),
            Input("level_shapes", (None, None), "integers"),
            Input("locations", (*dims, None), "map"),
            Input("weights", dims, "map"),
        )

    def outputs(self, *inputs: Spec) -> tuple[Spec, ...]:
        value, levels, locations, weights = inputs
        checks.shape("value", value, ("N", "pixels", "heads", "channels"))
        checks.shape("level_shapes", levels, (len(self.points) if self.points else "levels", 2))
        images, _, heads, depth = value.shape
        samples = [sum(self.points)] if self.points else [levels.shape[0], "points"]
        checks.shape("locations", locations, (images, "queries", heads, *samples, 2))
        checks.shape("weights", weights, locations.shape[:-1])
        for expected, spec in zip(self.inputs, inputs, strict=True):
            fixed = [n for dim, n in zip(expected.dims, spec.shape, strict=True) if not dim]
            checks.compiled_in(expected.name, spec, fixed)
            if 0 in fixed:
                raise ValueError(
                    f"{expected.name} must not be empty past its first axes: {spec.shape}"
                )
            if expected.kind == "map":
                checks.floating(expected.name, spec)
        checks.integer("the number of levels", levels.shape[0], 1, MAX_LEVELS)
        return (Spec((images, locations.shape[1], heads * depth), value.dtype),)

    def check_values(self, *arrays: np.ndarray) -> None:
        pixels, levels = arrays[0].shape[1], arrays[1].tolist()
        if min(map(min, levels)) < 0 or sum(h * w for h, w in levels) != pixels:
            raise ValueError(f"level_shapes must add up to value's {pixels} pixels, got {levels}")

    def declare(self, *inputs: te.Tensor) -> Sequence[te.Tensor]:
        value, levels, locations, weights = inputs
        tables = _level_tables(levels, value.shape[1])
        total = sampling.sampled(_features(value), self.sample(*tables, locations, weights))
        (result,), depth = self.outputs(*map(Spec.of, inputs)), value.shape[3]

        def read(n: Expr, q: Expr, c: Expr) -> Expr:
            return total[n, q, c // depth, c % depth].astype(value.dtype)

        return [stage(Role.OUT, result.shape, read, attrs=self.annotation())]

    def sample(self, sides: Any, starts: Any, locations: Any, weights: Any) -> sampling.Points:
        def at(n: Expr, q: Expr, head: Expr, *sample: Expr) -> sampling.Point:
            level = sample[0]
            if self.points:
                ends = list(itertools.accumulate(self.points))[:-1]
                level = sum((as_index(sample[0] >= end) for end in ends), as_index(0))
            index, dtype = (n, q, head, *sample), accumulator(locations.dtype)
            x, y = (locations[(*index, as_index(axis))].astype(dtype) for axis in (0, 1))
            height, width = (sides[level, as_index(axis)] for axis in (0, 1))
            faulty = tirx.Not(tirx.And(is_finite(x), is_finite(y)))
            share = sampling.poisoned(weights[index].astype(accumulator(weights.dtype)), faulty)
            rows, cols = self._taps(y, height), self._taps(x, width)
            return sampling.Point(n, rows, cols, width, share, starts[level], head)

        shape = list(weights.shape)
        return sampling.Points(shape[:3], lambda *_: shape[3:], at, 1 + (self.method == "default"))

    def _taps(self, location: Expr, size: Expr) -> taps.Taps:
        length = like(size, location)
        scaled = product(tirx.Select(is_finite(location), location, like(0, location)), length)
        if self.method == "default":
            return taps.linear(scaled - 0.5, size, length)
        return taps.single(clamp(te.floor(scaled + 0.5), like(0, scaled), length - 1), size)

    def work(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> int:
        return math.prod(inputs[3].shape) * (4 * inputs[0].shape[3] + 32)

    def example_specs(self, channels: int) -> tuple[Spec, ...]:
        levels = len(self.points) if self.points else 3
        samples = (2, 23, 2, *([sum(self.points)] if self.points else [levels, 4]))
        value, shapes = Spec((2, 96, 2, channels), "float32"), Spec((levels, 2), "int64")
        return value, shapes, Spec((*samples, 2), "float32"), Spec(samples, "float32")

    @classmethod
    def variants(cls) -> Iterator[DeformableAttention]:
        yield cls()
        for method in METHODS:
            yield cls(points=(3, 6, 2), method=method)


class DeformableAttentionGrad(PointGradient, DeformableAttention):
    name = "deformable_attention_grad"
    tensor_arguments = 5
    result_dims = ("images", "queries", None)

    def declare(self, *inputs: te.Tensor) -> Sequence[te.Tensor]:
        grad, value, levels, locations, weights = inputs
        source, (heads, depth) = _features(value), list(value.shape)[2:]
        incoming = stage(
            Role.FEATURES,
            (*list(grad.shape)[:2], heads, depth),
            lambda n, q, head, c: grad[n, q, head * depth + c].astype(source.dtype),
        )
        read = incoming, *_level_tables(levels, value.shape[1]), locations, weights

        def describe(incoming: Any, *geometry: Any) -> tuple[sampling.Points, sampling.Incoming]:
            return self.sample(*geometry), lambda *index: incoming[(*index[:3], index[-1])]

        sums = sampling.scattered(Spec.of(source), read, describe)
        slopes = sampling.slopes(source, *describe(*read))

        def like_input(given: te.Tensor, element: Any, notes: Any = None) -> te.Tensor:
            def cast(*index: Expr) -> Expr:
                return element(*index).astype(given.dtype)

            return stage(Role.PLAIN, given.shape, cast, "input_grad", notes)

        return [
            like_input(value, sums, self.annotation()),
            like_input(locations, lambda *index: slopes(*index[:-1], 1 - index[-1])),
            like_input(weights, lambda *index: slopes(*index, as_index(2))),
        ]


def _features(value: te.Tensor) -> te.Tensor:
    dtype = accumulator(value.dtype)
    return stage(Role.FEATURES, value.shape, lambda *index: value(*index).astype(dtype))


def _level_tables(levels: te.Tensor, pixels: Expr) -> tuple[te.Tensor, te.Tensor]:
    """Each level's sides and first pixel. One that ends past the last pixel has sides of 0."""
    count = int(levels.shape[0])

    def extent(level: Expr, axis: Expr) -> Expr:
        return clamp(as_index(levels[level, axis]), as_index(0), as_index(_LONGEST))

    def start(level: Expr) -> Expr:
        areas = (as_index(level > n) * extent(n, 0) * extent(n, 1) for n in range(count - 1))
        return sum(areas, as_index(0))

    starts = stage(Role.PLAIN, (count,), start, "level_starts")

    def side(level: Expr, axis: Expr) -> Expr:
        fits = starts[level] + extent(level, 0) * extent(level, 1) <= as_index(pixels)
        return tirx.Select(fits, extent(level, axis), as_index(0)).astype("int32")

    return stage(Role.PLAIN, (count, 2), side, "level_sides"), starts


@declares(DeformableAttention)
def deformable_attention(
    value: Tensor,
    level_shapes: Tensor,
    locations: Tensor,
    weights: Tensor,
    *,
    points: Sequence[int] | None = None,
    method: str = "default",
) -> Tensor:
    """Declare `topi_ext.deformable_attention` on tensors. `level_shapes` is one too."""


@declares(DeformableAttentionGrad)
def deformable_attention_grad(
    grad: Tensor,
    value: Tensor,
    level_shapes: Tensor,
    locations: Tensor,
    weights: Tensor,
    *,
    points: Sequence[int] | None = None,
    method: str = "default",
) -> tuple[Tensor, ...]:
    """Declare `topi_ext.deformable_attention_grad` on tensors."""
