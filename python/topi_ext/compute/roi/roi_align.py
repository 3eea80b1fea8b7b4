"""ROI align: the mean or the maximum of a grid of interpolated samples in each bin."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass

from tvm import te

from topi_ext.compute.declaration import declares
from topi_ext.compute.sampling.gradient import RegionGradient
from topi_ext.compute.sampling.pooling import Geometry, Reducer
from topi_ext.compute.sampling.region import RegionOperator
from topi_ext.compute.sampling.samples import align_sampling
from topi_ext.core import checks
from topi_ext.core.spec import Tensor
from topi_ext.dialects.tables import ROI_ALIGN

_MAXIMA: dict[str | None, Reducer] = {
    "sample": "max",
    "sample_or_zero": "max_or_zero",
    "corner": "max_tap",
}


@dataclass(frozen=True)
class RoiAlign(RegionOperator):
    name = "roi_align"

    spatial_scale: float = 1.0
    sampling_ratio: int = -1
    aligned: bool = False
    _: KW_ONLY
    mode: str = "avg"
    dialect: str = "torchvision"

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.mode(self.mode, self.dialect, ROI_ALIGN)
        self._normalise(
            spatial_scale=checks.positive("spatial_scale", self.spatial_scale),
            sampling_ratio=checks.sampling_ratio(self.sampling_ratio),
            aligned=checks.flag("aligned", self.aligned),
        )

    @property
    def ends_list(self) -> bool:
        return ROI_ALIGN[self.dialect].ends_list

    def geometry(self, *inputs: te.Tensor) -> Geometry:
        dialect, boxes = ROI_ALIGN[self.dialect], self.read_boxes(inputs)
        rows, cols = (
            align_sampling(axis, dialect, self.sampling_ratio, self.aligned, self.mode)
            for axis in boxes.axes(self.bins)
        )
        reducer: Reducer = "sum" if self.mode == "avg" else _MAXIMA[dialect.maximum]
        return Geometry(boxes, rows, cols, reducer)

    @classmethod
    def variants(cls) -> Iterator[RoiAlign]:
        for name, dialect in ROI_ALIGN.items():
            for mode in dialect.modes:
                for ratio in (2, -1):
                    yield cls((3, 5), 0.25, ratio, True, mode=mode, dialect=name)
        for ratio in (1, 3, -1):
            yield cls((3, 5), 0.25, ratio, False)


class RoiAlignGrad(RegionGradient, RoiAlign):
    name = "roi_align_grad"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.mode != "avg":
            raise ValueError(f"roi_align has no gradient in mode {self.mode}, only in mode avg")

    @classmethod
    def variants(cls) -> Iterator[RoiAlignGrad]:
        yield cls((3, 5), 0.25, 2, True)
        yield cls((3, 5), 0.25, -1, False)


@declares(RoiAlign)
def roi_align(
    data: Tensor,
    rois: Tensor,
    pooled_size: checks.Size,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    mode: str = "avg",
    dialect: str = "torchvision",
    layout: str = "NCHW",
) -> Tensor:
    """Declare `topi_ext.roi_align` on tensors."""


@declares(RoiAlignGrad)
def roi_align_grad(
    grad: Tensor,
    data: Tensor,
    rois: Tensor,
    pooled_size: checks.Size,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    mode: str = "avg",
    dialect: str = "torchvision",
    layout: str = "NCHW",
) -> Tensor:
    """Declare `topi_ext.roi_align_grad` on tensors."""
