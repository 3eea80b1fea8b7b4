"""ROI pooling: the maximum over each bin's pixels."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass

from tvm import te

from topi_ext.compute.declaration import declares
from topi_ext.compute.sampling.crops import crop_sampling
from topi_ext.compute.sampling.gradient import RegionGradient
from topi_ext.compute.sampling.pooling import Geometry
from topi_ext.compute.sampling.region import RegionOperator
from topi_ext.compute.sampling.windows import roi_pool_sampling
from topi_ext.core import checks
from topi_ext.core.spec import Tensor
from topi_ext.dialects.tables import ROI_POOL


@dataclass(frozen=True)
class RoiPool(RegionOperator):
    name = "roi_pool"

    spatial_scale: float = 1.0
    _: KW_ONLY
    mode: str = "max"
    dialect: str = "torchvision"

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.mode(self.mode, self.dialect, ROI_POOL)
        self._normalise(spatial_scale=checks.positive("spatial_scale", self.spatial_scale))

    @property
    def scales_boxes(self) -> bool:
        return self.mode != "bilinear"

    @property
    def ends_list(self) -> bool:
        return ROI_POOL[self.dialect].ends_list

    def geometry(self, *inputs: te.Tensor) -> Geometry:
        dialect = ROI_POOL[self.dialect]
        boxes = self.read_boxes(inputs, y_first=dialect.y_first)
        rows, cols = boxes.axes(self.bins)
        if self.mode == "bilinear":
            return Geometry(boxes, crop_sampling(rows), crop_sampling(cols))
        return Geometry(
            boxes, roi_pool_sampling(rows, dialect), roi_pool_sampling(cols, dialect), "max"
        )

    @classmethod
    def variants(cls) -> Iterator[RoiPool]:
        for name, dialect in ROI_POOL.items():
            for mode in dialect.modes:
                yield cls((7, 3), 0.25, mode=mode, dialect=name)


class RoiPoolGrad(RegionGradient, RoiPool):
    name = "roi_pool_grad"

    @property
    def reads_maps(self) -> bool:
        return self.mode == "max"

    @classmethod
    def variants(cls) -> Iterator[RoiPoolGrad]:
        yield cls((7, 3), 0.25)


@declares(RoiPool)
def roi_pool(
    data: Tensor,
    rois: Tensor,
    pooled_size: checks.Size,
    spatial_scale: float = 1.0,
    *,
    mode: str = "max",
    dialect: str = "torchvision",
    layout: str = "NCHW",
) -> Tensor:
    """Declare `topi_ext.roi_pool` on tensors."""


@declares(RoiPoolGrad)
def roi_pool_grad(
    grad: Tensor,
    data: Tensor,
    rois: Tensor,
    pooled_size: checks.Size,
    spatial_scale: float = 1.0,
    *,
    mode: str = "max",
    dialect: str = "torchvision",
    layout: str = "NCHW",
) -> Tensor:
    """Declare `topi_ext.roi_pool_grad` on tensors."""
