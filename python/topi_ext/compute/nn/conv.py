"""Convolutions of channels-last data. All but the depthwise one are matrix products."""

from collections.abc import Sequence
from dataclasses import dataclass

from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr
from topi_ext.compute.nn.indexing import compute
from topi_ext.compute.nn.matmul import factor, product
from topi_ext.compute.nn.winograd import FORMS
from topi_ext.core.spec import as_index


@dataclass(frozen=True)
class Window:
    """How a convolution's kernel moves. `padding` is top, left, bottom, right."""

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]

    def pixel(
        self, output: Sequence[Expr], tap: Sequence[Expr], sizes: Sequence[Expr]
    ) -> tuple[list[Expr], Expr]:
        """The (y, x) that a tap of the kernel sees for an output's, and whether that is inside."""
        place, inside = [], []
        for axis in (0, 1):
            n = output[axis] * self.strides[axis] + tap[axis] * self.dilation[axis]
            place.append(n - self.padding[axis])
            inside += [place[-1] >= 0] * (self.padding[axis] > 0)
            inside += [place[-1] < sizes[axis]] * (self.padding[2 + axis] > 0)
        return place, tirx.all(*inside) if inside else tirx.const(True)

    def read(
        self, data: te.Tensor, pixel: Sequence[Expr], tap: Sequence[Expr], channel: Expr
    ) -> Expr:
        """What a tap of the kernel sees, for the output's (image, y, x)."""
        place, inside = self.pixel(pixel[1:], tap, list(data.shape)[1:])
        return tirx.if_then_else(inside, data(pixel[0], *place, channel), tirx.const(0, data.dtype))


def conv2d(
    data: te.Tensor,
    panels: te.Tensor,
    window: Window,
    shape: Sequence[Expr],
    *,
    winograd: bool = False,
) -> te.Tensor:
    """`panels` are of the (height * width * inputs, outputs) weights. `shape` is the result's.

    `winograd` allows a schedule to use that algorithm, if the window suits it.
    """

    def lhs(*index: Expr) -> Expr:
        return window.read(data, index[:3], index[3:5], index[5])

    stride = window.strides[0]
    winograd &= (window.kernel, window.strides, window.dilation) == ((3, 3), (stride,) * 2, (1, 1))
    depth = (*window.kernel, data.shape[3])
    return product(lhs, shape[:3], depth, panels, shape[3], winograd=winograd and stride in FORMS)


def grouped_conv2d(
    data: te.Tensor, panels: te.Tensor, window: Window, shape: Sequence[Expr]
) -> te.Tensor:
    """With a matrix for each group. The result is (group, image, y, x, channel of the group)."""
    groups = panels.shape[0]
    inputs = data.shape[3] // groups

    def lhs(group: Expr, *index: Expr) -> Expr:
        return window.read(data, index[:3], index[3:5], group * inputs + index[5])

    return product(lhs, (groups, *shape[:3]), (*window.kernel, inputs), panels, shape[3] // groups)


def depthwise_conv2d(
    data: te.Tensor, weight: te.Tensor, window: Window, shape: Sequence[Expr]
) -> te.Tensor:
    """`weight` is (height, width, channel)."""
    tap = [te.reduce_axis((as_index(0), as_index(size)), "k") for size in window.kernel]

    def element(*index: Expr) -> Expr:
        seen = window.read(data, index[:3], [step.var for step in tap], index[3])
        return te.sum(factor(seen) * factor(weight(*tap, index[3])), axis=tap)

    return compute(shape, element, "depthwise")


def conv2d_transpose(
    data: te.Tensor, panels: te.Tensor, taps: Sequence[int], blocks: Sequence[Expr], columns: int
) -> te.Tensor:
    """Each of `blocks`, a stride wide, from the `taps` input pixels that reach it.

    The result is (image, block row, block column, columns), where a column is a place in the block
    and an output channel. So no zero that stands between input pixels is ever multiplied.
    """

    def lhs(image: Expr, y: Expr, x: Expr, a: Expr, b: Expr, channel: Expr) -> Expr:
        y, x = y - a, x - b
        inside = tirx.all(y >= 0, y < data.shape[1], x >= 0, x < data.shape[2])
        return tirx.if_then_else(inside, data[image, y, x, channel], tirx.const(0, data.dtype))

    return product(lhs, (data.shape[0], *blocks), (*taps, data.shape[3]), panels, columns)
