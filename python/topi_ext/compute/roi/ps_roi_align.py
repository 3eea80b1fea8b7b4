"""Position-sensitive ROI align: each bin samples a group of channels of its own."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from tvm import te

from topi_ext.compute.declaration import declares
from topi_ext.compute.sampling.gradient import RegionGradient
from topi_ext.compute.sampling.pooling import Geometry, Groups
from topi_ext.compute.sampling.region import RegionOperator
from topi_ext.compute.sampling.samples import align_sampling
from topi_ext.core import checks
from topi_ext.core.spec import Tensor
from topi_ext.dialects.tables import ROI_ALIGN


@dataclass(frozen=True)
class PsRoiAlign(RegionOperator):
    name = "ps_roi_align"
    position_sensitive = True

    spatial_scale: float = 1.0
    sampling_ratio: int = -1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._normalise(
            spatial_scale=checks.positive("spatial_scale", self.spatial_scale),
            sampling_ratio=checks.sampling_ratio(self.sampling_ratio),
        )

    @property
    def groups(self) -> Groups:
        return Groups(self.bins, "bin")

    def geometry(self, *inputs: te.Tensor) -> Geometry:
        boxes = self.read_boxes(inputs)
        rows, cols = (
            align_sampling(axis, ROI_ALIGN["torchvision"], self.sampling_ratio, True, "avg")
            for axis in boxes.axes(self.bins)
        )
        return Geometry(boxes, rows, cols, groups=self.groups)

    @classmethod
    def variants(cls) -> Iterator[PsRoiAlign]:
        for ratio in (2, -1):
            yield cls((3, 4), 0.25, ratio)


class PsRoiAlignGrad(RegionGradient, PsRoiAlign):
    name = "ps_roi_align_grad"

    @classmethod
    def variants(cls) -> Iterator[PsRoiAlignGrad]:
        yield cls((3, 4), 0.25, 3)


@declares(PsRoiAlign)
def ps_roi_align(
    data: Tensor,
    rois: Tensor,
    pooled_size: checks.Size,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    *,
    layout: str = "NCHW",
) -> Tensor:
    """Declare `topi_ext.ps_roi_align` on tensors."""


@declares(PsRoiAlignGrad)
def ps_roi_align_grad(
    grad: Tensor,
    data: Tensor,
    rois: Tensor,
    pooled_size: checks.Size,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    *,
    layout: str = "NCHW",
) -> Tensor:
    """Declare `topi_ext.ps_roi_align_grad` on tensors."""
