"""The gradients of a deformable convolution: two matrix products, and those of the sampling."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from tvm import te

from topi_ext.compute.arithmetic import Expr, unravel
from topi_ext.compute.declaration import declares
from topi_ext.compute.nn import matmul
from topi_ext.compute.nn.indexing import ravel
from topi_ext.compute.points.deform_conv2d import Channels, DeformConv2d
from topi_ext.compute.sampling import points
from topi_ext.compute.sampling.gradient import PointGradient
from topi_ext.core import checks
from topi_ext.core.roles import Role, stage
from topi_ext.core.spec import Spec, Tensor, as_index


class DeformConv2dGrad(PointGradient, DeformConv2d):
    name = "deform_conv2d_grad"
    tensor_arguments = 4

    def declare(self, *inputs: te.Tensor) -> Sequence[te.Tensor]:
        grad, data, offset, weight, *_ = inputs
        mask = inputs[-1] if self.has_mask else None
        channels = self.channels(*map(Spec.of, inputs[1:4]))
        source = points.features(data, self.layout, channels.parts)
        incoming = points.features(grad, self.layout, channels.groups)
        images, _, rows, cols = map(as_index, checks.to_nchw(offset.shape, self.layout))
        per_group, per_set = channels.depth[1], channels.parts // channels.offset_groups

        def describe(samples: Any, offset: Any, mask: Any = None) -> tuple[Any, points.Incoming]:
            def at(n: Expr, i: Expr, j: Expr, part: Expr, tap: Expr) -> points.Point:
                index = n, i, j, tap, channels.offset_group(part)
                return self.point(channels, data, offset, mask, *index)._replace(group=part)

            def of_sample(n: Expr, i: Expr, j: Expr, part: Expr, tap: Expr, c: Expr) -> Expr:
                column = ravel((tap, part % per_group, c), channels.depth)
                return samples[part // per_group, n, i * cols + j, column]

            extents = channels.parts, channels.taps
            return points.Points((images, rows, cols), lambda *_: extents, at, 2), of_sample

        read = [_of_samples(channels, incoming, weight), offset, *[mask] * self.has_mask]
        sums = points.scattered(Spec.of(source), read, describe)
        slopes = points.slopes(source, *describe(*read))

        def of_shifts(given: te.Tensor, each: int, first: int) -> te.Tensor:
            """`given` has `each` channels for a tap, whose slopes start at `first`."""

            def element(*index: Expr) -> Expr:
                n, c, i, j = checks.to_nchw(index, self.layout)
                group, tap, which = unravel(c, (channels.offset_groups, channels.taps, each))
                part = te.reduce_axis((as_index(0), as_index(per_set)), "part")
                return te.sum(slopes[n, i, j, group * per_set + part, tap, first + which], part)

            return _in_dtype_of(given, element)

        sample = self.columns(channels, source, data, offset, mask)
        samples = stage(
            Role.PLAIN, (channels.groups, images, rows, cols, *channels.depth), sample, "samples"
        )
        return [
            points.as_map(sums, Spec.of(data), self.layout, self.annotation()),
            of_shifts(offset, 2, 0),
            _of_weight(channels, incoming, samples, weight),
            *([_of_bias(incoming, inputs[4])] if self.has_bias else []),
            *([of_shifts(mask, 1, 2)] if self.has_mask else []),
        ]

    @classmethod
    def variants(cls) -> Iterator[DeformConv2dGrad]:
        yield cls(1, 1, has_bias=True, has_mask=True)
        yield cls((2, 1), (1, 0, 2, 1), (1, 2), dialect="openvino")


def _in_dtype_of(given: te.Tensor, element: Any) -> te.Tensor:
    """A sum with the shape of `given`, rounded to its dtype once it is complete."""
    total = stage(Role.PLAIN, given.shape, element, "input_grad")
    if total.dtype == given.dtype:
        return total
    return stage(Role.PLAIN, given.shape, lambda *at: total(*at).astype(given.dtype), "rounded")


def _of_samples(channels: Channels, incoming: te.Tensor, weight: te.Tensor) -> te.Tensor:
    """(group, image, pixel of the result, place in the sum)."""
    images, pixels, groups, filters = incoming.shape
    columns = math.prod(channels.depth)

    def rhs(group: Expr, f: Expr, column: Expr) -> Expr:
        tap, channel = unravel(column, (channels.taps, weight.shape[1]))
        value = weight(group * filters + f, channel, *unravel(tap, channels.kernel))
        return value.astype(incoming.dtype)

    def lhs(group: Expr, n: Expr, pixel: Expr, f: Expr) -> Expr:
        return incoming[n, pixel, group, f]

    panels = matmul.packed(rhs, (groups, filters, columns))
    return matmul.product(lhs, (groups, images, pixels), [filters], panels, columns)


def _of_weight(
    channels: Channels, incoming: te.Tensor, samples: te.Tensor, weight: te.Tensor
) -> te.Tensor:
    images, pixels, groups, filters = incoming.shape
    columns, plane = math.prod(channels.depth), (samples.shape[2], te.max(samples.shape[3], 1))

    def rhs(group: Expr, n: Expr, pixel: Expr, column: Expr) -> Expr:
        return samples(group, n, *unravel(pixel, plane), *unravel(column, channels.depth))

    def lhs(group: Expr, n: Expr, f: Expr, pixel: Expr) -> Expr:
        return incoming[n, pixel, group, f]

    panels = matmul.packed(rhs, (groups, images, pixels, columns))
    by_image = matmul.product(lhs, (groups, images, filters), [pixels], panels, columns)

    def element(f: Expr, channel: Expr, *tap: Expr) -> Expr:
        n = te.reduce_axis((as_index(0), images), "image")
        column = ravel(tap, channels.kernel) * weight.shape[1] + channel
        return te.sum(by_image[f // filters, n, f % filters, column], n)

    return _in_dtype_of(weight, element)


def _of_bias(incoming: te.Tensor, bias: te.Tensor) -> te.Tensor:
    images, pixels, _, filters = incoming.shape

    def element(f: Expr) -> Expr:
        steps = [te.reduce_axis((as_index(0), extent), "k") for extent in (images, pixels)]
        return te.sum(incoming(*steps, f // filters, f % filters), steps)

    return _in_dtype_of(bias, element)


@declares(DeformConv2dGrad)
def deform_conv2d_grad(
    grad: Tensor,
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
) -> tuple[Tensor, ...]:
    """Declare `topi_ext.deform_conv2d_grad` on tensors."""
