"""What the operators that pool boxes from feature maps have in common."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, cast

import numpy as np
from tvm import te

from topi_ext.compute.sampling.boxes import Boxes, read_boxes
from topi_ext.compute.sampling.pooling import Geometry, Groups, pool
from topi_ext.core import checks
from topi_ext.core.operator import Operator
from topi_ext.core.spec import Input, Spec


@dataclass(frozen=True)
class RegionOperator(Operator):
    """Takes maps and then `rois`. A subclass gives its settings and its `geometry`."""

    pattern = "pooling"
    tensor_arguments = 2
    prefers_channels_last = True
    #: What follows the image index in a row of `rois`.
    columns: ClassVar[tuple[str, ...]] = ("x1", "y1", "x2", "y2")
    #: Whether each bin reads channels of its own, so that the result has fewer than the map.
    position_sensitive: ClassVar[bool] = False

    pooled_size: checks.Size
    _: KW_ONLY
    layout: str = "NCHW"

    def __post_init__(self) -> None:
        self._normalise(
            pooled_size=checks.pair("pooled_size", self.pooled_size),
            layout=checks.choice("layout", self.layout, checks.LAYOUTS),
        )

    def geometry(self, *inputs: te.Tensor) -> Geometry:
        raise NotImplementedError

    @property
    def bins(self) -> tuple[int, int]:
        return cast("tuple[int, int]", self.pooled_size)

    @property
    def groups(self) -> Groups | None:
        return None

    @property
    def channel_groups(self) -> int:
        """How many input channels there are to one output channel."""
        return math.prod(self.groups.shape) if self.groups else 1

    @property
    def scales(self) -> tuple[float, ...]:
        """For each map, the factor from box coordinates to its pixels."""
        return (self.settings()["spatial_scale"],)

    @property
    def scales_boxes(self) -> bool:
        """Whether `scales` is applied at all: a mode may ignore it."""
        return True

    @property
    def ends_list(self) -> bool:
        """Whether image index -1 also makes padding of all later rows."""
        return False

    @functools.cached_property
    def inputs(self) -> tuple[Input, ...]:
        dims = checks.to_layout(("images", None, "height", "width"), self.layout)
        rois = Input("rois", ("boxes", None), "floats", (0, 1 + len(self.columns)))
        return Input("data", dims, "map"), rois

    def outputs(self, *inputs: Spec) -> tuple[Spec, ...]:
        channels = checks.feature_map(self.inputs[0].name, inputs[0], self.layout)[1]
        channels = checks.quotient(
            "the number of channels", channels, self.channel_groups, "one group for each bin"
        )
        shape = (checks.box_rows(inputs[-1], self.columns), channels, *self.bins)
        return (Spec(checks.to_layout(shape, self.layout), inputs[0].dtype),)

    def declare(self, *inputs: te.Tensor) -> Sequence[te.Tensor]:
        shape = self.outputs(*map(Spec.of, inputs))[0].shape
        return [pool(inputs[:-1], self.geometry(*inputs), shape, self.layout, self.annotation())]

    def read_boxes(self, inputs: Sequence[te.Tensor], **options: Any) -> Boxes:
        shapes = [checks.to_nchw(data.shape, self.layout) for data in inputs[:-1]]
        maps = [(h, w, scale) for (_, _, h, w), scale in zip(shapes, self.scales, strict=True)]
        return read_boxes(inputs[-1], shapes[0][0], maps, ends_list=self.ends_list, **options)

    def example_specs(self, channels: int) -> tuple[Spec, ...]:
        shapes = [
            (2, channels * self.channel_groups, 2 + (19 >> level), 2 + (35 >> level))
            for level in range(len(self.scales))
        ]
        maps = (Spec(checks.to_layout(shape, self.layout), "float32") for shape in shapes)
        return (*maps, Spec((40, 1 + len(self.columns)), "float32"))

    def work(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> int:
        boxes = 256 * inputs[-1].shape[0]
        return boxes + 16 * math.prod(outputs[0].shape) + math.prod(inputs[0].shape) // 16

    def check_values(self, *arrays: np.ndarray) -> None:
        rois, images = arrays[-1], len(arrays[0])
        index = rois[:, 0]
        # These are microseconds quicker than `isfinite` and `max`, which a small call notices.
        if np.vdot(rois, rois) < np.inf and (not len(index) or index[index.argmax()] < images):
            return
        padding = index < 0
        if self.ends_list:
            padding |= np.maximum.accumulate(index == -1)
        for faulty, fault in (
            (~np.isfinite(rois).all(axis=1), "a NaN or infinite value"),
            (index >= images, f"an image index past the batch of {images}"),
        ):
            rows = np.flatnonzero(faulty & ~padding)
            if len(rows):
                raise ValueError(f"row {rows[0]} of rois has {fault}: {rois[rows[0]].tolist()}")
