"""ROI align of integers that stand for `(value - zero_point) * scale`. The scale cancels."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass

import numpy as np
from tvm import te

from topi_ext.compute.arithmetic import Expr, clamp, real
from topi_ext.compute.declaration import declares
from topi_ext.compute.roi.roi_align import RoiAlign
from topi_ext.compute.sampling.pooling import Geometry
from topi_ext.compute.sampling.region import RegionOperator
from topi_ext.core import checks
from topi_ext.core.spec import Spec, Tensor

DTYPES = ("uint8", "int8", "int32")
#: The largest float32 that an int32 holds.
_LARGEST = 2**31 - 128


@dataclass(frozen=True)
class QuantizedRoiAlign(RegionOperator):
    name = "quantized_roi_align"

    spatial_scale: float = 1.0
    sampling_ratio: int = -1
    aligned: bool = False
    _: KW_ONLY
    zero_point: int = 0

    def __post_init__(self) -> None:
        checked = self.on_floats.settings()
        self._normalise(**{name: checked[name] for name in self.settings() if name in checked})
        self._normalise(zero_point=checks.integer("zero_point", self.zero_point, -(2**24), 2**24))

    @property
    def on_floats(self) -> RoiAlign:
        settings = self.spatial_scale, self.sampling_ratio, self.aligned
        return RoiAlign(self.pooled_size, *settings, layout=self.layout)

    def outputs(self, *inputs: Spec) -> tuple[Spec, ...]:
        data, rois = inputs
        if data.dtype not in DTYPES:
            raise TypeError(f"data must be one of {', '.join(DTYPES)}; got {data.dtype}")
        limits = np.iinfo(data.dtype)
        checks.integer(f"the zero_point of {data.dtype}", self.zero_point, limits.min, limits.max)
        (result,) = self.on_floats.outputs(Spec(data.shape, "float32"), rois)
        return (Spec(result.shape, data.dtype),)

    def geometry(self, *inputs: te.Tensor) -> Geometry:
        limits = np.iinfo(str(inputs[0].dtype))

        def requantized(value: Expr, *_: Expr) -> Expr:
            quantized = te.round(value) + real(self.zero_point)
            return clamp(quantized, real(limits.min), real(min(limits.max, _LARGEST)))

        geometry = self.on_floats.geometry(*inputs)
        return dataclasses.replace(geometry, finish=requantized, zero_point=self.zero_point)

    def example_specs(self, channels: int) -> tuple[Spec, ...]:
        data, rois = super().example_specs(channels)
        return Spec(data.shape, "uint8"), rois

    @classmethod
    def variants(cls) -> Iterator[QuantizedRoiAlign]:
        yield cls((3, 5), 0.25, 2, True, zero_point=100)
        yield cls((3, 5), 0.25, -1, False, zero_point=7)


@declares(QuantizedRoiAlign)
def quantized_roi_align(
    data: Tensor,
    rois: Tensor,
    pooled_size: checks.Size,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    zero_point: int = 0,
    layout: str = "NCHW",
) -> Tensor:
    """Declare `topi_ext.quantized_roi_align` on tensors."""
