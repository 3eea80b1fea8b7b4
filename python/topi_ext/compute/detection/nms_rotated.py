"""Non-maximum suppression of rotated boxes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass

import numpy as np

from topi_ext.compute.declaration import declares
from topi_ext.compute.detection.nms import NmsOperator
from topi_ext.compute.detection.overlap import Overlap
from topi_ext.compute.detection.rotated_overlap import (
    check_boxes,
    checked_clockwise,
    rotated_overlap,
)
from topi_ext.core import checks
from topi_ext.core.spec import Tensor
from topi_ext.dialects.tables import ROTATED_OVERLAP


@dataclass(frozen=True)
class NmsRotated(NmsOperator):
    name = "nms_rotated"

    _: KW_ONLY
    clockwise: bool | None = None
    dialect: str = "detectron2"

    def __post_init__(self) -> None:
        checks.choice("dialect", self.dialect, ROTATED_OVERLAP)
        self._normalise(clockwise=checked_clockwise(self.clockwise))
        super().__post_init__()

    @property
    def overlap(self) -> Overlap:
        return rotated_overlap(self.dialect, self.clockwise)

    def rounded_threshold(self, threshold: float, boxes_dtype: str, on_gpu: bool) -> float:
        rules, nearest = ROTATED_OVERLAP[self.dialect], np.float32(threshold)
        # A float32 IoU reaches the threshold when it reaches the float32 at or above that.
        side = 1 if rules.drops_equal else -1
        if rules.double_threshold and (threshold - float(nearest)) * side > 0:
            return float(np.nextafter(nearest, np.float32(side * np.inf)))
        return float(nearest)

    def check_boxes(self, boxes: np.ndarray) -> None:
        check_boxes("boxes", boxes)

    @classmethod
    def variants(cls) -> Iterator[NmsRotated]:
        yield cls(0.25)
        yield cls(0.5, clockwise=False, top_k=100, dialect="mmcv")
        yield cls(0.125, score_threshold=-1, max_output=40, dialect="openvino")
        yield cls(0.7, dialect="ultralytics")


@declares(NmsRotated)
def nms_rotated(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float | Tensor,
    *,
    score_threshold: float | None = None,
    top_k: int | None = None,
    max_output: int | None = None,
    clockwise: bool | None = None,
    dialect: str = "detectron2",
) -> tuple[Tensor, ...]:
    """Declare `topi_ext.nms_rotated` on tensors. `iou_threshold` may be the tensor `limits`."""
