"""Mask pasting: each square mask is stretched over its box, in an image of zeros."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple, cast

import numpy as np
from tvm import te, tirx

from topi_ext.compute.arithmetic import (
    Expr,
    clamp,
    clamp_index,
    is_finite,
    product,
    real,
    rounded,
    to_pixel,
)
from topi_ext.compute.declaration import declares
from topi_ext.compute.sampling.pooling import accumulator
from topi_ext.core import checks
from topi_ext.core.operator import Operator
from topi_ext.core.roles import Role, stage
from topi_ext.core.spec import Input, Spec, Tensor, as_index
from topi_ext.dialects.tables import PASTE_MASKS

#: Up to here float32 holds every pixel's centre.
MAX_IMAGE_SIDE = 2**23
MAX_PADDING = 4096
#: Coordinates are cut to this, so that a box that has grown stays within `rounded`'s reach.
_REACH = 2.0**36


class _Tables(NamedTuple):
    """How one axis of the image reads the mask."""

    span: te.Tensor
    pixel: te.Tensor
    weight: te.Tensor

    def covers(self, k: Expr, at: Expr) -> Expr:
        return tirx.all(at >= as_index(self.span[k, 0]), at < as_index(self.span[k, 1]))


@dataclass(frozen=True)
class PasteMasks(Operator):
    """With no `image_size` it takes a `canvas` of shape (0, height, width), and so any size."""

    name = "paste_masks"
    pattern = "pasting"
    tensor_arguments = 2

    image_size: checks.Size | None
    _: KW_ONLY
    padding: int | None = None
    threshold: float | None = None
    dialect: str = "torchvision"

    def __post_init__(self) -> None:
        rules = PASTE_MASKS[checks.choice("dialect", self.dialect, PASTE_MASKS)]
        padding = rules.padding if self.padding is None else self.padding
        threshold = rules.threshold if self.threshold is None else self.threshold
        self._normalise(
            image_size=None if self.image_size is None else _checked_size(self.image_size),
            padding=checks.integer("padding", padding, 0, MAX_PADDING),
            threshold=None if threshold is None else checks.number("threshold", threshold),
        )
        if self.padding and not rules.whole_pixels:
            raise ValueError(f"dialect {self.dialect} has no padding; got {self.padding}")

    @functools.cached_property
    def inputs(self) -> tuple[Input, ...]:
        given = (
            Input("masks", ("boxes", "side", "side"), "map"),
            Input("boxes", ("boxes", None), "floats", (0, 4)),
        )
        canvas = Input("canvas", (None, "height", "width"), "floats", shape_only=True)
        return given if self.image_size else (*given, canvas)

    def outputs(self, *inputs: Spec) -> tuple[Spec, ...]:
        masks, boxes, *canvas = inputs
        checks.shape("masks", masks, ("K", "M", "M"))
        checks.shape("masks", masks, ("K", masks.shape[2], masks.shape[2]))
        checks.floating("masks", masks)
        checks.shape("boxes", boxes, (masks.shape[0], 4))
        if canvas:
            checks.shape("canvas", canvas[0], (0, "height", "width"))
        size = canvas[0].shape[1:] if canvas else cast("tuple[int, int]", self.image_size)
        dtype = masks.dtype if self.threshold is None else "uint8" if self.threshold < 0 else "bool"
        return (Spec((masks.shape[0], *size), dtype),)

    def declare(self, *inputs: te.Tensor) -> Sequence[te.Tensor]:
        (masks, boxes, *_), (result,) = inputs, self.outputs(*map(Spec.of, inputs))
        count, height, width = map(as_index, result.shape)
        side, dtype = as_index(masks.shape[2]), accumulator(masks.dtype)
        rows = self._tables("row", boxes, side, height)
        cols = self._tables("col", boxes, side, width)

        def interpolate(axis: _Tables, k: Expr, at: Expr, read: Callable[[Expr], Expr]) -> Expr:
            def term(tap: int) -> Expr:
                weight = axis.weight[k, at, tap]
                value = read(clamp_index(axis.pixel[k, at, tap], side)).astype(dtype)
                return tirx.Select(weight != 0, value * weight.astype(dtype), tirx.const(0, dtype))

            return term(0) + term(1)

        stretched = stage(
            Role.STRETCHED,
            (count, side, width),
            lambda k, line, x: interpolate(cols, k, x, lambda pixel: masks[k, line, pixel]),
        )

        def paste(k: Expr, y: Expr, x: Expr) -> Expr:
            value = interpolate(rows, k, y, lambda line: stretched[k, line, x])
            inside = tirx.all(rows.covers(k, y), cols.covers(k, x))
            return tirx.if_then_else(
                inside, self._finish(value, result.dtype), tirx.const(0, result.dtype)
            )

        return [stage(Role.OUT, (count, height, width), paste, attrs=self.annotation())]

    def _finish(self, value: Expr, dtype: str) -> Expr:
        if self.threshold is None:
            return value.astype(dtype)
        if self.threshold >= 0:
            return value >= real(self.threshold).astype(value.ty.dtype)
        zero, most = (tirx.const(n, value.ty.dtype) for n in (0, 255))
        # Of a NaN and a number, `max` gives the second.
        return te.min(te.max(value * most, zero), most).astype(dtype)

    def _tables(self, axis: str, boxes: te.Tensor, side: Expr, length: Expr) -> _Tables:
        whole_pixels, padding = PASTE_MASKS[self.dialect].whole_pixels, cast(int, self.padding)
        count, column = as_index(boxes.shape[0]), int(axis == "row")
        padded = real(side + 2 * padding)

        def end(k: Expr, far: Expr) -> Expr:
            """The box's ends, or those of the pixels that it covers once it has grown."""
            low, high = (_corner(real(boxes[k, column + n])) for n in (0, 2))
            if not whole_pixels:
                return tirx.Select(far == 0, low, high)
            half = product(product(high - low, real(0.5)), padded / real(te.max(side, 1)))
            centre = product(high + low, real(0.5))
            return tirx.Select(far == 0, te.trunc(centre - half), te.trunc(centre + half) + 1)

        ends = stage(Role.TABLE, (count, 2), end, f"{axis}_ends")

        def edge(k: Expr, far: Expr) -> Expr:
            place = ends[k, far]
            if not whole_pixels:
                place = tirx.Select(far == 0, te.floor(place) - 1, te.ceil(place) + 1)
            finite = (is_finite(real(boxes[k, n])) for n in range(4))
            live = tirx.all(*finite, side > 0, ends[k, 0] != ends[k, 1])
            return tirx.Select(live, to_pixel(place, te.min(length, 2**30).astype("int32")), 0)

        def position(k: Expr, at: Expr) -> Expr:
            """In the mask without its padding."""
            extent = rounded(ends[k, 1] - ends[k, 0])
            extent = tirx.Select(extent == 0, real(1), extent)
            offset = rounded(rounded(real(at) + 0.5) - ends[k, 0])
            if whole_pixels:
                place = rounded(product(offset, padded / extent) - 0.5)
                return rounded(clamp(place, real(0), padded - 1)) - padding
            # By way of grid_sample's range of -1 to 1, which rounds.
            grid = rounded(product(rounded(offset / extent), real(2)) - 1)
            return product(rounded(grid + 1), product(padded, real(0.5))) - 0.5

        place = stage(Role.TABLE, (count, length), position, f"{axis}_position", axis=axis)

        def pixel(k: Expr, at: Expr, tap: Expr) -> Expr:
            return to_pixel(te.floor(place[k, at]) + real(tap), te.min(side, 2**30).astype("int32"))

        def weight(k: Expr, at: Expr, tap: Expr) -> Expr:
            below = te.floor(place[k, at])
            fraction, read = place[k, at] - below, below + real(tap)
            share = tirx.Select(tap == 0, 1 - rounded(fraction), fraction)
            return tirx.Select(tirx.all(read >= 0, read < real(side)), share, real(0))

        return _Tables(
            stage(Role.SPAN, (count, 2), edge, f"{axis}_span", axis=axis),
            stage(Role.PIXEL, (count, length, 2), pixel, f"{axis}_pixel", axis=axis),
            stage(Role.WEIGHT, (count, length, 2), weight, f"{axis}_weight", axis=axis),
        )

    def arguments(self, inputs: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(inputs[:2])

    def keywords(self, inputs: Sequence[Any]) -> dict[str, Any]:
        return {**self.settings(), "image_size": self.image_size or inputs[2].shape[1:]}

    def settings_as_inputs(self, on_gpu: bool, *dtypes: str) -> tuple[Operator, list[np.ndarray]]:
        if self.image_size is None:
            return self, []
        return dataclasses.replace(self, image_size=None), [canvas_for(self.image_size)]

    def box_frame(self, *inputs: Spec) -> tuple[int, int]:
        return self.outputs(*inputs)[0].shape[1:]

    def check_values(self, *arrays: np.ndarray) -> None:
        checks.refuse("boxes", "must be finite", arrays[1], ~np.isfinite(arrays[1]), rows=True)

    def example_specs(self, channels: int) -> tuple[Spec, ...]:
        """`channels` is the masks' side."""
        given = Spec((37, channels, channels), "float32"), Spec((37, 4), "float32")
        return given if self.image_size else (*given, Spec((0, 21, 37), "float32"))

    @classmethod
    def variants(cls) -> Iterator[PasteMasks]:
        yield cls((21, 37))
        yield cls(None, padding=0)
        for threshold in (0.5, -1):
            yield cls((21, 37), threshold=threshold, dialect="detectron2")


def _corner(value: Expr) -> Expr:
    return tirx.Select(is_finite(value), clamp(value, real(-_REACH), real(_REACH)), real(0))


def _checked_size(image_size: checks.Size) -> tuple[int, int]:
    return checks.pair("image_size", image_size, MAX_IMAGE_SIDE)


def canvas_for(image_size: checks.Size) -> np.ndarray:
    return np.empty((0, *_checked_size(image_size)), np.float32)


@declares(PasteMasks)
def paste_masks(
    masks: Tensor,
    boxes: Tensor,
    image_size: checks.Size,
    *,
    padding: int | None = None,
    threshold: float | None = None,
    dialect: str = "torchvision",
) -> Tensor:
    """Declare `topi_ext.paste_masks` on tensors."""
