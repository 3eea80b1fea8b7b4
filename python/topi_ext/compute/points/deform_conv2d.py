"""Deformable convolution: a matrix product whose lhs is sampled at moved taps."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple, cast

import numpy as np
from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr, clamp_index, float_bits, rounded, unravel
from topi_ext.compute.declaration import declares
from topi_ext.compute.nn import matmul
from topi_ext.compute.sampling import points, taps
from topi_ext.compute.sampling.pooling import accumulator
from topi_ext.compute.sampling.taps import like
from topi_ext.core import checks
from topi_ext.core.operator import Operator
from topi_ext.core.roles import Role, stage
from topi_ext.core.spec import Input, Spec, Tensor
from topi_ext.dialects.tables import DEFORM_CONV

_FARTHEST = 2**20


class Channels(NamedTuple):
    """The input's channels as parts, each within one group of weights and one of offsets."""

    total: int
    groups: int
    offset_groups: int
    filters: int
    kernel: tuple[int, int]

    @property
    def parts(self) -> int:
        return math.lcm(self.groups, self.offset_groups)

    @property
    def taps(self) -> int:
        return math.prod(self.kernel)

    @property
    def depth(self) -> tuple[int, int, int]:
        """Of a group's sum: its taps, its parts, and their channels."""
        return self.taps, self.parts // self.groups, self.total // self.parts

    def offset_group(self, part: Expr) -> Expr:
        return part // (self.parts // self.offset_groups)


@dataclass(frozen=True)
class DeformConv2d(Operator):
    """Its inputs are `data`, `offset` and `weight`, and then `bias` and `mask` if it has them."""

    name = "deform_conv2d"
    pattern = "stagewise"
    tensor_arguments = 3
    prefers_channels_last = True

    stride: checks.Size = 1
    padding: checks.Size = 0
    dilation: checks.Size = 1
    _: KW_ONLY
    has_bias: bool = False
    has_mask: bool = False
    dialect: str = "torchvision"
    layout: str = "NCHW"

    def __post_init__(self) -> None:
        checks.choice("dialect", self.dialect, DEFORM_CONV)
        checks.choice("layout", self.layout, checks.LAYOUTS)
        pads = [self.padding] if np.ndim(self.padding) == 0 else list(cast(Any, self.padding))
        if len(pads) not in (1, 2, 4):
            raise ValueError(
                "padding must be an integer, (height, width) or (top, left, bottom, right); "
                f"got {self.padding!r}"
            )
        self._normalise(
            stride=checks.pair("stride", self.stride, _FARTHEST),
            padding=tuple(checks.integer("padding", n, 0, _FARTHEST) for n in (pads * 4)[:4]),
            dilation=checks.pair("dilation", self.dilation, _FARTHEST),
            has_bias=checks.flag("has_bias", self.has_bias),
            has_mask=checks.flag("has_mask", self.has_mask),
        )

    @classmethod
    def bind(cls, arguments: Sequence[Any], keywords: dict[str, Any]) -> tuple[Operator, list[Any]]:
        names = ("data", "offset", "weight", "bias", "stride", "padding", "dilation", "mask")
        given = {**dict(zip(names, arguments, strict=False)), **keywords}
        tensors = [given.pop(name) for name in names[:3]]
        bias, mask = given.pop("bias", None), given.pop("mask", None)
        configured = cls(has_bias=bias is not None, has_mask=mask is not None, **given)
        return configured, tensors + [x for x in (bias, mask) if x is not None]

    def arguments(self, inputs: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(inputs[:3])

    def keywords(self, inputs: Sequence[Any]) -> dict[str, Any]:
        own = {name: x for name, x in self.settings().items() if not name.startswith("has_")}
        return own | {e.name: x for e, x in zip(self.inputs[3:], inputs[3:], strict=True)}

    @property
    def result_dims(self) -> tuple[str | None, ...]:
        return checks.to_layout(("images", None, "rows", "columns"), self.layout)

    @functools.cached_property
    def inputs(self) -> tuple[Input, ...]:
        return (
            Input(
                "data", checks.to_layout(("images", None, "height", "width"), self.layout), "map"
            ),
            Input("offset", self.result_dims, "map"),
            Input("weight", (None,) * 4, "map", keeps_axes=True),
            *[Input("bias", (None,), "map")] * self.has_bias,
            *[Input("mask", self.result_dims, "map")] * self.has_mask,
        )

    def channels(self, data: Spec, offset: Spec, weight: Spec) -> Channels:
        total = checks.feature_map("data", data, self.layout)[1]
        shifts = checks.feature_map("offset", offset, self.layout)[1]
        checks.shape("weight", weight, ("filters", "channels", "height", "width"))
        for name, spec, sizes in (
            ("data", data, [total]),
            ("offset", offset, [shifts]),
            ("weight", weight, weight.shape),
        ):
            checks.compiled_in(name, spec, sizes)
            if 0 in sizes:
                raise ValueError(f"{name} must have channels, got shape {spec.shape}")
        filters, inputs, height, width = weight.shape
        groups = checks.quotient("data's channels", total, inputs, "those of weight")
        sets = checks.quotient("offset's channels", shifts, 2 * height * width, "two for each tap")
        checks.quotient("data's channels", total, sets, "the groups of offset")
        checks.quotient("weight's filters", filters, groups, "the number of groups")
        return Channels(total, groups, sets, filters, (height, width))

    def outputs(self, *inputs: Spec) -> tuple[Spec, ...]:
        data, offset, weight = inputs[:3]
        channels = self.channels(data, offset, weight)
        images, _, *sizes = checks.to_nchw(data.shape, self.layout)
        settings: Any = self.stride, self.padding, self.dilation
        (strides, pads, dilations), wanted = settings, []
        for axis, size in enumerate(sizes):
            room = size + sum(pads[axis::2]) - (channels.kernel[axis] - 1) * dilations[axis] - 1
            if isinstance(room, int) and room < 0:
                raise ValueError(f"data, of shape {data.shape}, is smaller than the kernel")
            wanted.append(room // strides[axis] + 1)
        shifts = channels.offset_groups * channels.taps
        checks.shape("offset", offset, checks.to_layout((images, 2 * shifts, *wanted), self.layout))
        plane = checks.to_nchw(offset.shape, self.layout)[2:]
        shapes = {
            "bias": (channels.filters,),
            "mask": checks.to_layout((images, shifts, *plane), self.layout),
        }
        for name, spec in zip((e.name for e in self.inputs[-len(inputs) :]), inputs, strict=True):
            checks.floating(name, spec)
            checks.shape(name, spec, shapes.get(name, spec.shape))
        shape = checks.to_layout((images, channels.filters, *plane), self.layout)
        return (Spec(shape, data.dtype),)

    def point(
        self, channels: Channels, data: Any, offset: Any, mask: Any, *index: Expr
    ) -> points.Point:
        """For an image, a row and a column of the result, a tap and a group of offsets."""
        n, i, j, tap, group = index
        rules, shift = DEFORM_CONV[self.dialect], group * channels.taps + tap
        strides, pads, dilations = cast(Any, (self.stride, self.padding, self.dilation))
        sizes = checks.to_nchw(data.shape, self.layout)[2:]
        read, faults = [], []
        for axis, (at, step) in enumerate(zip((i, j), unravel(tap, channels.kernel), strict=True)):
            moved = offset[checks.to_layout((n, shift * 2 + axis, i, j), self.layout)]
            moved = moved.astype(accumulator(offset.dtype))
            _, magnitude, infinity = float_bits(moved)
            faults.append(magnitude > infinity)
            position = like(at * strides[axis] - pads[axis] + step * dilations[axis], moved) + moved
            position = rounded(tirx.Select(faults[-1], like(0, moved), position))
            size, live = taps.side(sizes[axis]), position >= 0 if rules.cuts_near_edge else True
            if rules.holds_far_edge:
                read.append(
                    taps.held(position, size, live=tirx.all(live, position < like(size, moved)))
                )
            else:
                read.append(taps.linear(position, size, live=live))
        share = like(1, moved)
        if mask is not None:
            share = mask[checks.to_layout((n, shift, i, j), self.layout)].astype(
                accumulator(mask.dtype)
            )
        return points.Point(n, read[0], read[1], sizes[1], points.poisoned(share, tirx.Or(*faults)))

    def columns(
        self, channels: Channels, source: te.Tensor, data: Any, offset: Any, mask: Any
    ) -> Any:
        """Gives the sample for a group, an image, a row and a column, and a place in `depth`."""
        images, _, rows, cols = checks.to_nchw(offset.shape, self.layout)

        def table(name: str, entry: Any) -> te.Tensor:
            def element(n: Expr, group: Expr, tap: Expr, corner: Expr, i: Expr, j: Expr) -> Expr:
                point = self.point(channels, data, offset, mask, n, i, j, tap, group)
                return entry(point, corner // 2, corner % 2)

            shape = (images, channels.offset_groups, channels.taps, 4, rows, cols)
            return stage(Role.PLAIN, shape, element, name)

        pixels, weights = table("pixels", points.Point.pixel), table("weights", points.Point.weight)

        def sample(group: Expr, n: Expr, i: Expr, j: Expr, tap: Expr, part: Expr, c: Expr) -> Expr:
            part = group * channels.depth[1] + part
            entries = [(n, channels.offset_group(part), tap, corner, i, j) for corner in range(4)]
            terms = (
                points.weighted(
                    source, (n, clamp_index(pixels[at], source.shape[1]), part, c), weights[at]
                )
                for at in entries
            )
            return functools.reduce(operator.add, terms)

        return sample

    def declare(self, *inputs: te.Tensor) -> Sequence[te.Tensor]:
        data, offset, weight, *_ = inputs
        (result,), channels = (
            self.outputs(*map(Spec.of, inputs)),
            self.channels(*map(Spec.of, inputs[:3])),
        )
        images, _, rows, cols = checks.to_nchw(result.shape, self.layout)
        source, filters = (
            points.features(data, self.layout, channels.parts),
            channels.filters // channels.groups,
        )

        def rhs(group: Expr, k: Expr, column: Expr) -> Expr:
            tap, channel = unravel(k, (channels.taps, weight.shape[1]))
            return weight(group * filters + column, channel, *unravel(tap, channels.kernel)).astype(
                source.dtype
            )

        panels = matmul.packed(rhs, (channels.groups, math.prod(channels.depth), filters))
        lhs = self.columns(channels, source, data, offset, inputs[-1] if self.has_mask else None)
        product = matmul.product(
            lhs, (channels.groups, images, rows, cols), channels.depth, panels, filters
        )

        def element(*index: Expr) -> Expr:
            n, f, i, j = checks.to_nchw(index, self.layout)
            value = product[f // filters, n, i, j, f % filters]
            value = value + inputs[3][f].astype(source.dtype) if self.has_bias else value
            return value.astype(data.dtype)

        return [stage(Role.PLAIN, result.shape, element, "out", self.annotation())]

    def work(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> int:
        return math.prod(outputs[0].shape) * math.prod(inputs[2].shape[1:]) // 8

    def example_specs(self, channels: int) -> tuple[Spec, ...]:
        """Two groups of weights and three of offsets, or one of each for an odd count."""
        groups, sets = (1, 1) if channels % 2 else (2, 3)
        strides, pads, dilations = cast(Any, (self.stride, self.padding, self.dilation))
        plane = [
            (size + sum(pads[axis::2]) - (kernel - 1) * dilations[axis] - 1) // strides[axis] + 1
            for axis, (size, kernel) in enumerate(((9, 3), (14, 2)))
        ]
        shapes = {
            "data": checks.to_layout((2, channels * sets, 9, 14), self.layout),
            "offset": checks.to_layout((2, 12 * sets, *plane), self.layout),
            "weight": (channels, channels * sets // groups, 3, 2),
            "bias": (channels,),
            "mask": checks.to_layout((2, 6 * sets, *plane), self.layout),
        }
        return tuple(Spec(shapes[expected.name], "float32") for expected in self.inputs)

    @classmethod
    def variants(cls) -> Iterator[DeformConv2d]:
        yield cls(1, 1, has_bias=True, has_mask=True)
        for number, name in enumerate(DEFORM_CONV):
            yield cls((2, 1), (1, 0, 2, 1), (1, 2), has_mask=bool(number % 2), dialect=name)


@declares(DeformConv2d)
def deform_conv2d(
    data: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor = None,
    stride: checks.Size = 1,
    padding: checks.Size = 0,
    dilation: checks.Size = 1,
    mask: Tensor = None,
    *,
    dialect: str = "torchvision",
    layout: str = "NCHW",
) -> Tensor:
    """Declare `topi_ext.deform_conv2d` on tensors."""
