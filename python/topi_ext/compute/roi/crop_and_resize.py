"""Crop and resize: one sample a bin, spaced evenly from end to end of a normalised box."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import cast

import numpy as np
from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr, clamp, is_finite, real
from topi_ext.compute.declaration import declares
from topi_ext.compute.sampling.boxes import Boxes
from topi_ext.compute.sampling.crops import crop_sampling, nearest_sampling, on_map
from topi_ext.compute.sampling.pooling import Geometry, accumulator, pool
from topi_ext.core import checks
from topi_ext.core.operator import Operator
from topi_ext.core.roles import Role, stage
from topi_ext.core.spec import Input, Spec, Tensor, as_index
from topi_ext.dialects.tables import CROP_AND_RESIZE

METHODS = ("bilinear", "nearest")
_DTYPES = (*checks.FLOAT_DTYPES, "uint8")
#: Coordinates are cut to this many images, so that in pixels they stay within `rounded`'s reach.
_REACH = 2.0**20


@dataclass(frozen=True)
class CropAndResize(Operator):
    name = "crop_and_resize"
    pattern = "pooling"
    tensor_arguments = 3
    prefers_channels_last = True

    crop_size: checks.Size
    method: str = "bilinear"
    extrapolation_value: float = 0.0
    _: KW_ONLY
    dialect: str = "tensorflow"
    layout: str = "NCHW"

    def __post_init__(self) -> None:
        checks.choice("method", self.method, METHODS)
        checks.choice("dialect", self.dialect, CROP_AND_RESIZE)
        checks.choice("layout", self.layout, checks.LAYOUTS)
        self._normalise(
            crop_size=checks.pair("crop_size", self.crop_size),
            extrapolation_value=checks.number("extrapolation_value", self.extrapolation_value),
        )

    @property
    def bins(self) -> tuple[int, int]:
        return cast("tuple[int, int]", self.crop_size)

    @functools.cached_property
    def inputs(self) -> tuple[Input, ...]:
        dims = checks.to_layout(("images", None, "height", "width"), self.layout)
        return (
            Input("image", dims, "map"),
            Input("boxes", ("boxes", None), "floats", (0, 4)),
            Input("box_indices", ("boxes",), "integers", (0,)),
        )

    def outputs(self, *inputs: Spec) -> tuple[Spec, ...]:
        image, boxes, indices = inputs
        channels = checks.feature_map("image", image, self.layout, floats=False)[1]
        if image.dtype not in _DTYPES:
            raise TypeError(f"image must be one of {', '.join(_DTYPES)}; got {image.dtype}")
        checks.shape("boxes", boxes, ("K", 4))
        checks.shape("box_indices", indices, boxes.shape[:1])
        shape = checks.to_layout((boxes.shape[0], channels, *self.bins), self.layout)
        return (Spec(shape, "float32" if image.dtype == "uint8" else image.dtype),)

    def declare(self, *inputs: te.Tensor) -> Sequence[te.Tensor]:
        (result,), boxes = self.outputs(*map(Spec.of, inputs)), self._read_boxes(*inputs)
        axes = boxes.axes(self.bins)
        if self.method == "nearest":
            ties = CROP_AND_RESIZE[self.dialect].ties
            rows, cols = (nearest_sampling(axis, ties) for axis in axes)
        else:
            rows, cols = (crop_sampling(axis, pins_last=False) for axis in axes)

        def extrapolate(value: Expr, k: Expr, i: Expr, j: Expr) -> Expr:
            outside = tirx.Not(tirx.all(on_map(rows, k, i), on_map(cols, k, j)))
            fill = tirx.const(self.extrapolation_value, accumulator(result.dtype))
            return tirx.Select(tirx.all(boxes.live(k), outside), fill, value)

        geometry = Geometry(
            boxes, rows, cols, finish=extrapolate if self.extrapolation_value else None
        )
        notes = self.annotation()
        return [pool(inputs[:1], geometry, result.shape, self.layout, notes, result.dtype)]

    def _read_boxes(self, image: te.Tensor, boxes: te.Tensor, indices: te.Tensor) -> Boxes:
        images, _, height, width = map(as_index, checks.to_nchw(image.shape, self.layout))
        count = as_index(boxes.shape[0])

        def corner(k: Expr, column: Expr) -> Expr:
            value = real(boxes[k, column ^ 1])
            return tirx.Select(is_finite(value), clamp(value, real(-_REACH), real(_REACH)), real(0))

        def image_of(k: Expr) -> Expr:
            index = as_index(indices[k])
            live = tirx.all(
                *(is_finite(real(boxes[k, column])) for column in range(4)),
                index >= 0,
                index < te.min(images, 2**30),
                height * width > 0,
            )
            return tirx.Select(live, index.astype("int32"), -1)

        corners = stage(Role.CORNERS, (count, 4), corner)
        return Boxes(
            count, stage(Role.IMAGE, (count,), image_of), corners, None, [(height, width, 1.0)]
        )

    def check_values(self, *arrays: np.ndarray) -> None:
        image, boxes, indices = arrays
        past = indices >= len(image)
        checks.refuse("box_indices", f"must lie within the batch of {len(image)}", indices, past)
        faulty = ~np.isfinite(boxes) & (indices >= 0)[:, None]
        checks.refuse("boxes", "must be finite", boxes, faulty, rows=True)

    def work(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> int:
        return 4 * math.prod(outputs[0].shape)

    def box_frame(self, *inputs: Spec) -> tuple[int, int]:
        return 1, 1

    def example_specs(self, channels: int) -> tuple[Spec, ...]:
        image = Spec(checks.to_layout((2, channels, 21, 37), self.layout), "float32")
        return image, Spec((37, 4), "float32"), Spec((37,), "int64")

    @classmethod
    def variants(cls) -> Iterator[CropAndResize]:
        for name in CROP_AND_RESIZE:
            for method in METHODS:
                yield cls((3, 5), method, -7.0, dialect=name)
        yield cls((1, 14))


@declares(CropAndResize)
def crop_and_resize(
    image: Tensor,
    boxes: Tensor,
    box_indices: Tensor,
    crop_size: checks.Size,
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
    *,
    dialect: str = "tensorflow",
    layout: str = "NCHW",
) -> Tensor:
    """Declare `topi_ext.crop_and_resize` on tensors."""
