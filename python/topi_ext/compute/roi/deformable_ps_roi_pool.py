"""Position-sensitive pooling whose bins are moved by learnt offsets."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from tvm import te, tirx

from topi_ext.compute.arithmetic import (
    Expr,
    clamp,
    clamp_index,
    is_finite,
    product,
    real,
    round_away,
    rounded,
)
from topi_ext.compute.declaration import declares
from topi_ext.core import checks
from topi_ext.core.operator import Operator
from topi_ext.core.roles import Role, stage
from topi_ext.core.spec import Input, Spec, Tensor, as_index
from topi_ext.dialects.tables import (
    DEFORMABLE_PS_ROI_POOL,
)


@dataclass(frozen=True)
class DeformablePsRoiPool(Operator):
    name = "deformable_ps_roi_pool"
    pattern = "stagewise"
    tensor_arguments = 3
    # What the makers of example boxes ask of an operator that takes `rois`.
    columns, scales_boxes = ("x1", "y1", "x2", "y2"), True

    pooled_size: int
    spatial_scale: float = 1.0
    _: KW_ONLY
    spatial_bins: checks.Size = (1, 1)
    trans_std: float = 1.0
    dialect: str = "openvino"

    def __post_init__(self) -> None:
        checks.choice("dialect", self.dialect, DEFORMABLE_PS_ROI_POOL)
        self._normalise(
            pooled_size=checks.integer("pooled_size", self.pooled_size, 1, checks.MAX_BINS),
            spatial_scale=checks.positive("spatial_scale", self.spatial_scale),
            spatial_bins=checks.pair("spatial_bins", self.spatial_bins),
            trans_std=checks.number("trans_std", self.trans_std),
        )

    @property
    def scales(self) -> tuple[float]:
        return (self.spatial_scale,)

    @functools.cached_property
    def inputs(self) -> tuple[Input, ...]:
        return (
            Input("data", ("images", None, "height", "width"), "floats"),
            Input("rois", ("boxes", None), "floats", (0, 5)),
            Input("offsets", ("boxes", None, None, None), "floats", keeps_axes=True),
        )

    def outputs(self, *inputs: Spec) -> tuple[Spec, ...]:
        data, rois, offsets = inputs
        _, channels, _, _ = checks.feature_map("data", data, "NCHW")
        boxes, size = checks.box_rows(rois, self.columns), self.pooled_size
        checks.shape("offsets", offsets, (boxes, "2T", "S", "S"))
        checks.compiled_in("data", data, [channels])
        checks.compiled_in("offsets", offsets, offsets.shape[1:])
        depth = checks.quotient("the channels", channels, size * size, "the number of bins")
        _, shifts, *parts = offsets.shape
        if not shifts or shifts % 2 or depth % (shifts // 2) or 0 in parts:
            raise ValueError(
                f"offsets must hold pairs of planes, as many as divide {depth}; got {offsets.shape}"
            )
        return (Spec((boxes, depth, size, size), "float32"),)

    def check_values(self, *arrays: np.ndarray) -> None:
        data, rois, offsets = arrays
        checks.finite("rois", rois)
        checks.refuse(
            "rois", "must be of an image in the batch", rois[:, 0], rois[:, 0] >= len(data)
        )
        checks.refuse("offsets", "must be finite", offsets, ~np.isfinite(offsets))

    def declare(self, *inputs: te.Tensor) -> Sequence[te.Tensor]:
        (data, rois, offsets), (result,) = inputs, self.outputs(*map(Spec.of, inputs))
        images, _, *lengths = map(as_index, data.shape)
        size, pairs, samples = (
            self.pooled_size,
            int(offsets.shape[1]) // 2,
            checks.pair("", self.spatial_bins),
        )

        def position(axis: int, k: Expr, pair: Expr, i: Expr, j: Expr, sample: Expr) -> Expr:
            """-1 for one that is left out. Axis 0 is y."""
            low, high = (round_away(rounded(real(rois[k, n - axis]))) for n in (2, 4))
            start, end = (
                rounded(product(x, real(self.spatial_scale)) - 0.5) for x in (low, high + 1)
            )
            length = te.max(end - start, real(0.1))
            part = (n * as_index(offsets.shape[2 + m]) // size for m, n in enumerate((i, j)))
            shift = real(offsets[(k, 2 * pair + 1 - axis, *part)])
            side = rounded(length / real(size))
            first = rounded(start + product(real((i, j)[axis]), side))
            first = rounded(first + product(product(shift, real(self.trans_std)), length))
            at = first + product(real(sample), rounded(side / real(samples[axis])))
            image, limit = real(rois[k, 0]), real(lengths[axis])
            valid = [is_finite(x) for x in (shift, *(real(rois[k, n]) for n in range(5)))]
            valid += [
                image >= 0,
                image < real(images),
                lengths[axis] > 0,
                at >= -0.5,
                at <= limit - 0.5,
            ]
            return tirx.Select(tirx.all(*valid), clamp(at, real(0), limit - 1), real(-1))

        tables = [
            stage(
                Role.PLAIN,
                (result.shape[0], pairs, size, size, count),
                _bound(position, axis),
                "at",
            )
            for axis, count in enumerate(samples)
        ]

        def total(k: Expr, c: Expr, i: Expr, j: Expr) -> Expr:
            steps = [te.reduce_axis((as_index(0), as_index(n)), "sample") for n in samples]
            y, x = (
                t[k, c // (result.shape[1] // pairs), i, j, n]
                for t, n in zip(tables, steps, strict=True)
            )
            image, plane = (
                clamp_index(as_index(rounded(real(rois[k, 0]))), images),
                (c * size + i) * size + j,
            )
            rows, cols = map(_neighbours, (y, x), lengths)
            value = sum(real(data[image, plane, a, b]) * (u * v) for a, u in rows for b, v in cols)
            return te.sum(tirx.if_then_else(te.min(y, x) >= 0, value, real(0)), axis=steps)

        def counted(table: te.Tensor, *index: Expr) -> Expr:
            n = te.reduce_axis((as_index(0), table.shape[4]), "sample")
            return te.sum(real(table[(*index, n)] >= 0), axis=n)

        totals = stage(Role.PLAIN, result.shape, total, "total")
        down, across = (
            stage(Role.PLAIN, list(t.shape)[:4], _bound(counted, t), "count") for t in tables
        )

        def mean(k: Expr, c: Expr, i: Expr, j: Expr) -> Expr:
            index = k, c // (result.shape[1] // pairs), i, j
            return totals[k, c, i, j] / te.max(down[index] * across[index], real(1))

        return [stage(Role.OUT, result.shape, mean, attrs=self.annotation())]

    def example_specs(self, channels: int) -> tuple[Spec, ...]:
        data = Spec((2, 2 * channels * self.pooled_size**2, 9, 11), "float32")
        return data, Spec((8, 5), "float32"), Spec((8, 4, 2, 2), "float32")

    @classmethod
    def variants(cls) -> Iterator[DeformablePsRoiPool]:
        yield cls(3, 0.25, spatial_bins=(2, 3), trans_std=0.1)


def _bound(function: Callable[..., Expr], first: Any) -> Callable[..., Expr]:
    return lambda *index: function(first, *index)


def _neighbours(position: Expr, length: Expr) -> list[tuple[Expr, Expr]]:
    """The pixels on both sides, with their weights. A whole position reads one pixel twice."""
    below, above = te.floor(position), te.ceil(position)
    pixels = (clamp_index(as_index(n), length) for n in (below, above))
    return list(zip(pixels, (1 - (position - below), position - below), strict=True))


@declares(DeformablePsRoiPool)
def deformable_ps_roi_pool(
    data: Tensor,
    rois: Tensor,
    offsets: Tensor,
    pooled_size: int,
    spatial_scale: float = 1.0,
    *,
    spatial_bins: checks.Size = (1, 1),
    trans_std: float = 1.0,
    dialect: str = "openvino",
) -> Tensor:
    """Declare `topi_ext.deformable_ps_roi_pool` on tensors."""
