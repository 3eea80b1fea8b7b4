"""Position-sensitive ROI pooling: each bin averages a group of channels of its own."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass

from tvm import te

from topi_ext.compute.declaration import declares
from topi_ext.compute.sampling.crops import crop_parts_sampling
from topi_ext.compute.sampling.gradient import RegionGradient
from topi_ext.compute.sampling.pooling import Geometry, Groups
from topi_ext.compute.sampling.region import RegionOperator
from topi_ext.compute.sampling.windows import ps_roi_pool_sampling
from topi_ext.core import checks
from topi_ext.core.spec import Tensor
from topi_ext.dialects.tables import PS_ROI_POOL


@dataclass(frozen=True)
class PsRoiPool(RegionOperator):
    name = "ps_roi_pool"
    position_sensitive = True

    spatial_scale: float = 1.0
    _: KW_ONLY
    mode: str = "avg"
    spatial_bins: checks.Size = (1, 1)
    dialect: str = "torchvision"

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.mode(self.mode, self.dialect, PS_ROI_POOL)
        parts = checks.pair("spatial_bins", self.spatial_bins, checks.MAX_SAMPLING_RATIO)
        self._normalise(
            spatial_scale=checks.positive("spatial_scale", self.spatial_scale),
            # Models carry the attribute in average mode too, where engines ignore it.
            spatial_bins=parts if self.mode == "bilinear" else (1, 1),
        )

    @property
    def groups(self) -> Groups:
        if self.mode == "bilinear":
            return Groups(checks.pair("spatial_bins", self.spatial_bins), "step")
        return Groups(self.bins, "bin")

    @property
    def ends_list(self) -> bool:
        return PS_ROI_POOL[self.dialect].ends_list

    def geometry(self, *inputs: te.Tensor) -> Geometry:
        boxes = self.read_boxes(inputs)
        axes = boxes.axes(self.bins)
        if self.mode == "bilinear":
            rows, cols = map(crop_parts_sampling, axes, self.groups.shape)
        else:
            rows, cols = (ps_roi_pool_sampling(axis, PS_ROI_POOL[self.dialect]) for axis in axes)
        return Geometry(boxes, rows, cols, "mean", self.groups)

    @classmethod
    def variants(cls) -> Iterator[PsRoiPool]:
        for name, dialect in PS_ROI_POOL.items():
            for mode in dialect.modes:
                yield cls((3, 4), 0.25, mode=mode, spatial_bins=(2, 3), dialect=name)


class PsRoiPoolGrad(RegionGradient, PsRoiPool):
    name = "ps_roi_pool_grad"

    @classmethod
    def variants(cls) -> Iterator[PsRoiPoolGrad]:
        yield cls((3, 4), 0.25)


@declares(PsRoiPool)
def ps_roi_pool(
    data: Tensor,
    rois: Tensor,
    pooled_size: checks.Size,
    spatial_scale: float = 1.0,
    *,
    mode: str = "avg",
    spatial_bins: checks.Size = (1, 1),
    dialect: str = "torchvision",
    layout: str = "NCHW",
) -> Tensor:
    """Declare `topi_ext.ps_roi_pool` on tensors."""


@declares(PsRoiPoolGrad)
def ps_roi_pool_grad(
    grad: Tensor,
    data: Tensor,
    rois: Tensor,
    pooled_size: checks.Size,
    spatial_scale: float = 1.0,
    *,
    mode: str = "avg",
    spatial_bins: checks.Size = (1, 1),
    dialect: str = "torchvision",
    layout: str = "NCHW",
) -> Tensor:
    """Declare `topi_ext.ps_roi_pool_grad` on tensors."""
