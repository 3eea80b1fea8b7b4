"""ROI align of rotated boxes: the mean of a grid of samples that turns with the box."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr, clamp, is_finite, product, real, rounded, to_pixel
from topi_ext.compute.declaration import declares
from topi_ext.compute.sampling import points, taps
from topi_ext.compute.sampling.gradient import RegionGradient
from topi_ext.compute.sampling.region import RegionOperator
from topi_ext.core import checks
from topi_ext.core.roles import Role, stage
from topi_ext.core.spec import Spec, Tensor, as_index
from topi_ext.dialects.tables import ROI_ALIGN_ROTATED

#: The columns of a box's frame. Each is a pair: for rows and for columns, or a cosine and a sine.
_CENTRE, _SIDE, _BIN, _COUNT, _TURN = range(5)
_FAINTEST = 1e-30


@dataclass(frozen=True)
class RoiAlignRotated(RegionOperator):
    name = "roi_align_rotated"
    pattern = "points"
    columns = ("cx", "cy", "width", "height", "angle")

    spatial_scale: float = 1.0
    sampling_ratio: int = -1
    _: KW_ONLY
    aligned: bool = True
    clockwise: bool = False
    dialect: str = "detectron2"

    def __post_init__(self) -> None:
        super().__post_init__()
        rules = ROI_ALIGN_ROTATED[checks.choice("dialect", self.dialect, ROI_ALIGN_ROTATED)]
        self._normalise(
            spatial_scale=checks.positive("spatial_scale", self.spatial_scale),
            sampling_ratio=checks.sampling_ratio(self.sampling_ratio),
            aligned=checks.flag("aligned", self.aligned),
            clockwise=checks.flag("clockwise", self.clockwise),
        )
        if not (self.aligned or rules.has_unaligned):
            raise ValueError(f"dialect {self.dialect} has no aligned=False")

    def declare(self, *inputs: te.Tensor) -> Sequence[te.Tensor]:
        data, rois = inputs
        samples = self.points(data, *self.tables(data, rois))
        total = points.sampled(points.features(data, self.layout), samples)
        return [points.laid_out(total, self.layout, data.dtype, self.annotation())]

    def tables(self, data: te.Tensor, rois: te.Tensor) -> list[te.Tensor]:
        """For each box: its image or -1, its frame, and if adaptive, which samples to take."""
        images, _, height, width = map(as_index, checks.to_nchw(data.shape, self.layout))
        count, rules = rois.shape[0], ROI_ALIGN_ROTATED[self.dialect]

        def given(k: Expr, column: Expr) -> Expr:
            value = real(rois[k, as_index(column)])
            return tirx.Select(is_finite(value), value, real(0))

        def entry(k: Expr, column: Expr, axis: Expr) -> Expr:
            centre, side = (product(given(k, n - axis), real(self.spatial_scale)) for n in (2, 4))
            side = side if self.aligned else te.max(side, real(1))
            size = side / tirx.Select(axis == 0, *map(real, self.bins))
            unit = (math.pi / 180 if rules.degrees else 1) * (-1 if self.clockwise else 1)
            angle = real(given(k, 5).astype("float64") * tirx.const(unit, "float64"))
            *others, value = (
                centre - 0.5 if self.aligned else centre,
                side,
                size,
                real(self.sampling_ratio) if self.sampling_ratio > 0 else te.ceil(size),
                real(
                    tirx.Select(axis == 0, *(f(angle.astype("float64")) for f in (te.cos, te.sin)))
                ),
            )
            for number, other in enumerate(others):
                value = tirx.if_then_else(column == number, other, value)
            return value

        frame = stage(Role.PLAIN, (count, 5, 2), entry, "frame")

        def image(k: Expr) -> Expr:
            index = real(rois[k, 0])
            live = tirx.all(
                *(is_finite(real(rois[k, column])) for column in range(6)),
                index >= 0,
                as_index(to_pixel(index, 2**30)) < images,
                *(frame[k, _COUNT, axis] > 0 for axis in (0, 1)),
                *(frame[k, _SIDE, axis] >= 0 for axis in (0, 1) if not rules.mirrors),
            )
            return tirx.Select(live, to_pixel(index, 2**30), -1)

        tables = [stage(Role.PLAIN, (count,), image, "image"), frame]
        if self.sampling_ratio > 0:
            return tables
        return tables + [self._near_map(frame, axis, height, width) for axis in (0, 1)]

    def _near_map(self, frame: te.Tensor, axis: int, height: Expr, width: Expr) -> te.Tensor:
        """For each bin along one side, the first sample that can lie on the map and their number.

        So the work on a huge box is bounded by the map.
        """

        def entry(k: Expr, i: Expr, column: Expr) -> Expr:
            cos, sin = frame[k, _TURN, 0], frame[k, _TURN, 1]
            down, across = (cos, sin) if axis == 0 else (-sin, cos)
            middle = (real(height) * 0.5 - frame[k, _CENTRE, 0]) * down
            middle += (real(width) * 0.5 - frame[k, _CENTRE, 1]) * across
            reach = (real(height) * te.abs(down) + real(width) * te.abs(across)) * 0.5 + 4
            size, samples = frame[k, _BIN, axis], te.max(frame[k, _COUNT, axis], real(1))
            start = real(i) * size - frame[k, _SIDE, axis] * 0.5
            step = te.max(size / samples, real(_FAINTEST))
            first, stop = (
                clamp(te.floor((middle + n * reach - start) / step) + (n > 0), real(0), samples)
                for n in (-1, 1)
            )
            # Samples are over half a pixel apart, but far from the origin float32 cannot tell.
            return tirx.Select(column == 0, first, te.min(stop - first, te.ceil(reach * 4) + 2))

        return stage(Role.PLAIN, (frame.shape[0], self.bins[axis], 2), entry, "near_map")

    def points(self, data: Any, image: Any, frame: Any, *near: Any) -> points.Points:
        _, _, height, width = checks.to_nchw(data.shape, self.layout)
        rounds_step = ROI_ALIGN_ROTATED[self.dialect].rounds_step

        def samples(k: Expr, *bins: Expr) -> list[Expr]:
            if not near:
                return [self.sampling_ratio] * 2
            numbers = (table[k, i, as_index(1)] for table, i in zip(near, bins, strict=True))
            return [as_index(te.max(to_pixel(number, 2**30), 1)) for number in numbers]

        def at(k: Expr, i: Expr, j: Expr, a: Expr, b: Expr) -> points.Point:
            def pair(column: int) -> list[Expr]:
                return [frame[k, as_index(column), as_index(axis)] for axis in (0, 1)]

            counts = (
                [te.max(n, real(1)) for n in pair(_COUNT)]
                if near
                else [real(self.sampling_ratio)] * 2
            )
            live, offsets = [image[k] >= 0], []
            for axis, (n, sample) in enumerate(((i, real(a)), (j, real(b)))):
                if near:
                    live.append(sample < near[axis][k, n, as_index(1)])
                    sample = rounded(near[axis][k, n, as_index(0)] + sample)
                size = pair(_BIN)[axis]
                start = rounded(product(real(n), size) - pair(_SIDE)[axis] * 0.5)
                if rounds_step:
                    offsets.append(rounded(start + product(sample + 0.5, size / counts[axis])))
                else:
                    offsets.append(rounded(start + product(sample + 0.5, size) / counts[axis]))
            (v, u), (cos, sin), (cy, cx) = offsets, pair(_TURN), pair(_CENTRE)
            y = rounded(rounded(product(v, cos) - product(u, sin)) + cy)
            x = rounded(rounded(product(v, sin) + product(u, cos)) + cx)
            rows, cols = (
                taps.held(p, taps.side(size), live=tirx.And(p >= -1, p <= real(size)))
                for p, size in ((y, height), (x, width))
            )
            share = tirx.Select(tirx.all(*live), 1 / (counts[0] * counts[1]), real(0))
            return points.Point(as_index(te.max(image[k], 0)), rows, cols, width, share)

        return points.Points((frame.shape[0], *self.bins), samples, at, 2)

    @classmethod
    def variants(cls) -> Iterator[RoiAlignRotated]:
        for name, rules in ROI_ALIGN_ROTATED.items():
            yield cls((3, 5), 0.25, 2, dialect=name)
            options: Any = {"aligned": not rules.has_unaligned, "clockwise": not rules.degrees}
            yield cls((3, 5), 0.25, -1, dialect=name, **options)


class RoiAlignRotatedGrad(RegionGradient, RoiAlignRotated):
    name = "roi_align_rotated_grad"
    pattern = "stagewise"

    def declare(self, *inputs: te.Tensor) -> Sequence[te.Tensor]:
        grad, data, rois = inputs
        (result,), incoming = (
            self.outputs(*map(Spec.of, inputs)),
            points.features(grad, self.layout),
        )
        images, channels, height, width = checks.to_nchw(result.shape, self.layout)

        def describe(incoming: Any, *tables: Any) -> tuple[points.Points, points.Incoming]:
            return self.points(data, *tables), lambda k, i, j, _a, _b, c: incoming[
                k, i * self.bins[1] + j, as_index(0), c
            ]

        shape = (images, as_index(height) * as_index(width), 1, channels)
        read = incoming, *self.tables(data, rois)
        sums = points.scattered(Spec(shape, str(incoming.dtype)), read, describe)
        return [points.as_map(sums, result, self.layout, self.annotation())]

    @classmethod
    def variants(cls) -> Iterator[RoiAlignRotatedGrad]:
        yield cls((3, 5), 0.25, 2)
        yield cls((3, 5), 0.25, -1, aligned=False, dialect="mmcv")


@declares(RoiAlignRotated)
def roi_align_rotated(
    data: Tensor,
    rois: Tensor,
    pooled_size: checks.Size,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    *,
    aligned: bool = True,
    clockwise: bool = False,
    dialect: str = "detectron2",
    layout: str = "NCHW",
) -> Tensor:
    """Declare `topi_ext.roi_align_rotated` on tensors."""


@declares(RoiAlignRotatedGrad)
def roi_align_rotated_grad(
    grad: Tensor,
    data: Tensor,
    rois: Tensor,
    pooled_size: checks.Size,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    *,
    aligned: bool = True,
    clockwise: bool = False,
    dialect: str = "detectron2",
    layout: str = "NCHW",
) -> Tensor:
    """Declare `topi_ext.roi_align_rotated_grad` on tensors."""
