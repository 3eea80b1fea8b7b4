"""ROI align over a feature pyramid: each box is pooled once, from the level that suits its size."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr, real, rounded
from topi_ext.compute.declaration import declares
from topi_ext.compute.sampling.gradient import RegionGradient
from topi_ext.compute.sampling.pooling import Geometry
from topi_ext.compute.sampling.region import RegionOperator
from topi_ext.compute.sampling.samples import align_sampling
from topi_ext.core import checks
from topi_ext.core.operator import Operator
from topi_ext.core.spec import Input, Spec, Tensor
from topi_ext.dialects.tables import ROI_ALIGN

MAX_LEVELS = 8


@dataclass(frozen=True)
class MultiscaleRoiAlign(RegionOperator):
    name = "multiscale_roi_align"

    spatial_scales: Sequence[float]
    sampling_ratio: int = -1
    aligned: bool = False
    _: KW_ONLY
    canonical_size: float = 224
    canonical_level: int = 4
    dialect: str = "torchvision"

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.choice("dialect", self.dialect, ROI_ALIGN)
        if np.ndim(self.spatial_scales) != 1 or not 1 <= len(self.spatial_scales) <= MAX_LEVELS:
            raise ValueError(
                f"spatial_scales must list 1 to {MAX_LEVELS} scales, got {self.spatial_scales!r}"
            )
        scales = tuple(checks.positive("spatial_scales", s) for s in self.spatial_scales)
        if sorted(scales, reverse=True) != list(scales):
            raise ValueError(f"spatial_scales must run from finest to coarsest, got {scales}")
        self._normalise(
            spatial_scales=scales,
            sampling_ratio=checks.sampling_ratio(self.sampling_ratio),
            aligned=checks.flag("aligned", self.aligned),
            canonical_size=checks.positive("canonical_size", self.canonical_size),
            canonical_level=checks.integer("canonical_level", self.canonical_level, -32, 32),
        )

    @property
    def scales(self) -> tuple[float, ...]:
        return tuple(self.spatial_scales)

    @property
    def ends_list(self) -> bool:
        return ROI_ALIGN[self.dialect].ends_list

    @functools.cached_property
    def inputs(self) -> tuple[Input, ...]:
        maps = (
            Input(
                f"features{n}",
                checks.to_layout(("images", None, f"height{n}", f"width{n}"), self.layout),
                "map",
            )
            for n in range(len(self.scales))
        )
        return (*maps, super().inputs[-1])

    @classmethod
    def bind(cls, arguments: Sequence[Any], keywords: dict[str, Any]) -> tuple[Operator, list[Any]]:
        operator, (features, rois) = super().bind(arguments, keywords)
        return operator, [*features, rois]

    def arguments(self, inputs: Sequence[Any]) -> tuple[Any, ...]:
        return list(inputs[:-1]), inputs[-1]

    def outputs(self, *inputs: Spec) -> tuple[Spec, ...]:
        kinds = [
            (*checks.feature_map(f"features[{n}]", spec, self.layout)[:2], spec.dtype)
            for n, spec in enumerate(inputs[:-1])
        ]
        if len({str(kind) for kind in kinds}) > 1:
            raise ValueError(f"features must agree in (images, channels, dtype), got {kinds}")
        return super().outputs(*inputs)

    def geometry(self, *inputs: te.Tensor) -> Geometry:
        boxes = self.read_boxes(inputs, choose_level=self._level if len(inputs) > 2 else None)
        rows, cols = (
            align_sampling(axis, ROI_ALIGN[self.dialect], self.sampling_ratio, self.aligned, "avg")
            for axis in boxes.axes(self.bins)
        )
        return Geometry(boxes, rows, cols)

    def _level(self, corners: te.Tensor, k: Expr) -> Expr:
        width, height = (rounded(corners[k, n + 2] - corners[k, n]) for n in (0, 1))
        finest, coarsest = (int(-math.log2(self.scales[n])) for n in (0, -1))
        steps = (
            tirx.Select(width * height >= real(self._least_area(finest + n)), 1, 0)
            for n in range(1, min(len(self.scales), coarsest - finest + 1))
        )
        # torchvision finds no level for a negative area, and leaves that row zero.
        return tirx.Select(width * height < 0, -1, sum(steps, tirx.const(0, "int32")))

    def _least_area(self, level: int) -> float:
        """The smallest float32 area that torchvision's formula sends to `level` or above.

        Comparing areas keeps the logarithm, which differs between devices, out of the kernel.
        """
        low, high = 1, int(np.finfo("float32").max.view("int32"))
        while low < high:
            middle = (low + high) // 2
            size = np.sqrt(np.int32(middle).view("float32")) / np.float32(self.canonical_size)
            octaves = np.float32(math.log2(size)) if size else -np.inf
            if np.float32(self.canonical_level) + octaves + np.float32(1e-6) >= level:
                high = middle
            else:
                low = middle + 1
        return float(np.int32(low).view("float32"))

    @classmethod
    def variants(cls) -> Iterator[MultiscaleRoiAlign]:
        scales = (1 / 4, 1 / 8, 1 / 16)
        yield cls((3, 5), scales, 2, canonical_size=64)
        yield cls((3, 5), scales, -1, True, canonical_size=64, dialect="openvino_half_pixel")


class MultiscaleRoiAlignGrad(RegionGradient, MultiscaleRoiAlign):
    name = "multiscale_roi_align_grad"

    @classmethod
    def variants(cls) -> Iterator[MultiscaleRoiAlignGrad]:
        yield cls((3, 5), (1 / 4, 1 / 8), 2, canonical_size=128)


@declares(MultiscaleRoiAlign)
def multiscale_roi_align(
    features: Sequence[Tensor],
    rois: Tensor,
    pooled_size: checks.Size,
    spatial_scales: Sequence[float],
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    canonical_size: float = 224,
    canonical_level: int = 4,
    dialect: str = "torchvision",
    layout: str = "NCHW",
) -> Tensor:
    """Declare `topi_ext.multiscale_roi_align` on tensors."""


def multiscale_roi_align_grad(
    grad: Tensor,
    features: Sequence[Tensor],
    rois: Tensor,
    pooled_size: checks.Size,
    spatial_scales: Sequence[float],
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    canonical_size: float = 224,
    canonical_level: int = 4,
    dialect: str = "torchvision",
    layout: str = "NCHW",
) -> Sequence[Tensor]:
    """Declare `topi_ext.multiscale_roi_align_grad` on tensors. It gives one for each map."""
    operator = MultiscaleRoiAlignGrad(
        pooled_size,
        spatial_scales,
        sampling_ratio,
        aligned,
        canonical_size=canonical_size,
        canonical_level=canonical_level,
        dialect=dialect,
        layout=layout,
    )
    return list(operator(grad, *features, rois))
