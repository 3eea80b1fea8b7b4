"""Grid sampling: each pixel of the result reads the map at coordinates of its own."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr, clamp, is_finite, product, rounded
from topi_ext.compute.declaration import declares
from topi_ext.compute.sampling import points, taps
from topi_ext.compute.sampling.gradient import PointGradient
from topi_ext.compute.sampling.pooling import accumulator
from topi_ext.compute.sampling.taps import like
from topi_ext.core import checks
from topi_ext.core.operator import Operator
from topi_ext.core.roles import Role, stage
from topi_ext.core.spec import Input, Spec, Tensor, as_index
from topi_ext.dialects.tables import GRID_SAMPLE

#: Each with its taps along an axis. torch numbers both lists in this order.
MODES = {"bilinear": 2, "nearest": 1, "bicubic": 4}
PADDINGS = ("zeros", "border", "reflection")


@dataclass(frozen=True)
class GridSample(Operator):
    name = "grid_sample"
    pattern = "points"
    tensor_arguments = 2
    prefers_channels_last = True

    mode: str = "bilinear"
    padding_mode: str = "zeros"
    align_corners: bool = False
    _: KW_ONLY
    dialect: str = "torch"
    layout: str = "NCHW"

    def __post_init__(self) -> None:
        checks.choice("mode", self.mode, MODES)
        checks.choice("padding_mode", self.padding_mode, PADDINGS)
        checks.choice("dialect", self.dialect, GRID_SAMPLE)
        checks.choice("layout", self.layout, checks.LAYOUTS)
        self._normalise(align_corners=checks.flag("align_corners", self.align_corners))

    @functools.cached_property
    def inputs(self) -> tuple[Input, ...]:
        dims = checks.to_layout(("images", None, "height", "width"), self.layout)
        grid = Input("grid", ("images", "rows", "columns", None), "map", keeps_axes=True)
        return Input("data", dims, "map"), grid

    def outputs(self, *inputs: Spec) -> tuple[Spec, ...]:
        data, grid = inputs
        images, channels, _, _ = checks.feature_map("data", data, self.layout)
        checks.shape("grid", grid, (images, "rows", "columns", 2))
        checks.compiled_in("grid", grid, grid.shape[3:])
        checks.floating("grid", grid)
        shape = checks.to_layout((images, channels, *grid.shape[1:3]), self.layout)
        return (Spec(shape, data.dtype),)

    def declare(self, *inputs: te.Tensor) -> Sequence[te.Tensor]:
        data, grid = inputs
        total = points.sampled(points.features(data, self.layout), self.points(data, grid))
        return [points.laid_out(total, self.layout, data.dtype, self.annotation())]

    def points(self, data: Any, grid: Any) -> points.Points:
        _, _, height, width = checks.to_nchw(data.shape, self.layout)
        mends = GRID_SAMPLE[self.dialect].mends_grid

        def at(n: Expr, i: Expr, j: Expr) -> points.Point:
            x, y = (
                grid[n, i, j, as_index(axis)].astype(accumulator(grid.dtype)) for axis in (0, 1)
            )
            rows, cols = (
                self._taps(tirx.Select(is_finite(g), g, like(-mends, g)), taps.side(size))
                for g, size in ((y, height), (x, width))
            )
            faulty = tirx.Not(tirx.And(is_finite(x), is_finite(y)))
            share = like(1, x) if mends else points.poisoned(like(1, x), faulty)
            return points.Point(n, rows, cols, width, share)

        return points.Points(list(grid.shape)[:3], lambda *_: (), at, MODES[self.mode])

    def _taps(self, coordinate: Expr, size: Expr) -> taps.Taps:
        length = like(size, coordinate)
        half = (length - 1 if self.align_corners else length) * 0.5
        position = product(rounded(coordinate + 1), half)
        position = position if self.align_corners else rounded(position - 0.5)

        def pad(place: Expr) -> Expr:
            if self.padding_mode == "zeros":
                return place
            return clamp(self._reflected(place, length)[0], like(0, place), length - 1)

        if self.mode == "bicubic":
            return taps.cubic(position, size, half, pad)
        if self.mode == "nearest":
            first = GRID_SAMPLE[self.dialect].rounds_first
            return taps.single(pad(te.round(position)) if first else te.round(pad(position)), size)
        if self.padding_mode == "zeros":
            return taps.linear(position, size, half)
        place, direction = self._reflected(position, length)
        return taps.held(place, size, half * direction)

    def _reflected(self, position: Expr, length: Expr) -> tuple[Expr, Expr]:
        """The position mirrored into the map if the padding says so, and its derivative."""
        if self.padding_mode != "reflection":
            return position, like(1, position)
        low, span = (0.0, length - 1) if self.align_corners else (-0.5, length)
        period = te.max(span * 2, like(1, span))
        distance = rounded(position - low)
        # From -span to span, and exact: it is the difference of two near numbers.
        phase = distance - product(te.round(distance / period), period)
        return te.abs(phase) + low, tirx.Select(phase < 0, like(-1, phase), like(1, phase))

    def work(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> int:
        return 4 * math.prod(outputs[0].shape) + 16 * math.prod(inputs[1].shape)

    def example_specs(self, channels: int) -> tuple[Spec, ...]:
        data = Spec(checks.to_layout((2, channels, 8, 12), self.layout), "float32")
        return data, Spec((2, 9, 21, 2), "float32")

    @classmethod
    def variants(cls) -> Iterator[GridSample]:
        for number, (mode, padding) in enumerate((m, p) for m in MODES for p in PADDINGS):
            yield cls(mode, padding, bool(number % 2))
        for name in list(GRID_SAMPLE)[1:]:
            yield cls("nearest", "reflection", dialect=name)


class GridSampleGrad(PointGradient, GridSample):
    name = "grid_sample_grad"
    tensor_arguments = 3

    @property
    def result_dims(self) -> tuple[str | None, ...]:
        return checks.to_layout(("images", None, "rows", "columns"), self.layout)

    def declare(self, *inputs: te.Tensor) -> Sequence[te.Tensor]:
        grad, data, grid = inputs
        source, incoming = (points.features(x, self.layout) for x in (data, grad))

        def describe(incoming: Any, grid: Any) -> tuple[points.Points, points.Incoming]:
            return self.points(data, grid), lambda n, i, j, c: incoming[
                n, i * grid.shape[2] + j, as_index(0), c
            ]

        sums = points.scattered(Spec.of(source), (incoming, grid), describe)
        slopes = points.slopes(source, *describe(incoming, grid))
        return [
            points.as_map(sums, Spec.of(data), self.layout, self.annotation()),
            stage(
                Role.PLAIN,
                grid.shape,
                lambda n, i, j, axis: slopes[n, i, j, 1 - axis].astype(grid.dtype),
                "grid_grad",
            ),
        ]

    @classmethod
    def variants(cls) -> Iterator[GridSampleGrad]:
        yield cls()
        yield cls("bilinear", "reflection", True)
        yield cls("bicubic", "border")
        yield cls("nearest")


@declares(GridSample)
def grid_sample(
    data: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
    *,
    dialect: str = "torch",
    layout: str = "NCHW",
) -> Tensor:
    """Declare `topi_ext.grid_sample` on tensors."""


@declares(GridSampleGrad)
def grid_sample_grad(
    grad: Tensor,
    data: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
    *,
    dialect: str = "torch",
    layout: str = "NCHW",
) -> tuple[Tensor, ...]:
    """Declare `topi_ext.grid_sample_grad` on tensors."""
