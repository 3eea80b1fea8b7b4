"""Sampling a map at points that share no row or column: the stages, forward and backward.

An item is one vector of channels in the result. It has three axes, and is the sum of its samples.
"""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr, clamp_index, has_weight
from topi_ext.compute.detection.steps import stepwise
from topi_ext.compute.program import Program
from topi_ext.compute.sampling.pooling import accumulator
from topi_ext.compute.sampling.taps import Taps, like
from topi_ext.core.checks import to_layout, to_nchw
from topi_ext.core.roles import Role, stage
from topi_ext.core.spec import Spec, as_index

#: On the outermost loop of a perfect nest that adds each tap's share to its pixel.
SCATTER_KEY = "topi_ext.scatter"

#: From an item's indices, a sample's, and a channel: the gradient of that sample.
Incoming = Callable[..., Expr]


class Point(NamedTuple):
    """One sample of `FEATURES[image, start + row * width + col, group]`, times `share`."""

    image: Expr
    rows: Taps
    cols: Taps
    width: Expr
    share: Expr
    start: Expr = 0
    group: Expr = 0

    def pixel(self, a: Expr, b: Expr) -> Expr:
        row, col = self.rows.at(a).pixel, self.cols.at(b).pixel
        return as_index(row) * as_index(self.width) + as_index(col) + self.start

    def inside(self, a: Expr, b: Expr) -> Expr:
        return tirx.And(self.rows.at(a).inside, self.cols.at(b).inside)

    def weight(self, a: Expr, b: Expr) -> Expr:
        """Zero for a tap that is not read."""
        both = self.rows.at(a).weight * self.cols.at(b).weight
        return tirx.Select(self.inside(a, b), both * like(self.share, both), like(0, both))


@dataclass(frozen=True)
class Points:
    """All that tells one such operator, or one dialect, from another."""

    items: Sequence[Expr]
    #: From an item's indices, the extents of its samples. Each is at least 1.
    samples: Callable[..., Sequence[Expr]]
    #: From an item's indices and a sample's.
    at: Callable[..., Point]
    #: The taps of a sample along each axis.
    taps: int


def poisoned(share: Expr, faulty: Expr) -> Expr:
    return tirx.Select(faulty, like(math.nan, share), share)


def features(data: te.Tensor, layout: str, groups: int = 1) -> te.Tensor:
    """`Role.FEATURES` of a map."""
    images, channels, height, width = map(as_index, to_nchw(data.shape, layout))
    size, row = channels // groups, te.max(width, 1)

    def read(n: Expr, pixel: Expr, group: Expr, c: Expr) -> Expr:
        place = to_layout((n, group * size + c, pixel // row, pixel % row), layout)
        return data[place].astype(accumulator(data.dtype))

    shape = (images, height * width, groups, size)
    return stage(Role.FEATURES, shape, read, planar=layout == "NCHW")


def as_map(source: te.Tensor, model: Spec, layout: str, notes: dict[str, str]) -> te.Tensor:
    """The inverse of `features`."""
    width, size = as_index(to_nchw(model.shape, layout)[3]), te.max(source.shape[3], 1)

    def read(*index: Expr) -> Expr:
        n, c, y, x = to_nchw(index, layout)
        return source[n, y * width + x, c // size, c % size].astype(model.dtype)

    return stage(Role.PLAIN, model.shape, read, "map_grad", notes)


def weighted(source: te.Tensor, place: Sequence[Expr], weight: Expr) -> Expr:
    """A pixel with no weight is not read, so that a NaN in it goes nowhere."""
    weight = weight.astype(source.dtype)
    return tirx.if_then_else(has_weight(weight), weight * source[tuple(place)], like(0, weight))


def _place(source: te.Tensor, point: Point, a: Expr, b: Expr) -> list[Expr]:
    return [point.image, clamp_index(point.pixel(a, b), source.shape[1]), as_index(point.group)]


def _steps(*extents: Expr) -> list[Any]:
    return [te.reduce_axis((as_index(0), as_index(extent)), "k") for extent in extents]


def sampled(source: te.Tensor, points: Points) -> te.Tensor:
    """`Role.TOTAL`, indexed by item and channel. Its first two steps are the taps."""

    def total(*index: Expr) -> Expr:
        *item, c = index
        steps = _steps(points.taps, points.taps, *points.samples(*item))
        a, b, *sample = (step.var for step in steps)
        point = points.at(*item, *sample)
        term = weighted(source, [*_place(source, point, a, b), c], point.weight(a, b))
        return te.sum(term, axis=steps)

    return stage(Role.TOTAL, (*points.items, source.shape[3]), total)


def laid_out(total: te.Tensor, layout: str, dtype: Any, notes: dict[str, str]) -> te.Tensor:
    """Items that are an image, a row and a column, as a map."""
    n, y, x, c = total.shape

    def read(*index: Expr) -> Expr:
        n, c, y, x = to_nchw(index, layout)
        return total[n, y, x, c].astype(dtype)

    return stage(Role.OUT, to_layout((n, c, y, x), layout), read, attrs=notes)


def scattered(
    like_features: Spec,
    tensors: Sequence[te.Tensor],
    describe: Callable[..., tuple[Points, Incoming]],
) -> te.Tensor:
    """The features' gradient. `describe` reads a stand-in for each of `tensors`, and no others."""
    shape, dtype = like_features

    def body(program: Program, _: Expr, out: Any, **buffers: Any) -> None:
        points, incoming = describe(*buffers.values())
        with contextlib.ExitStack() as loops:
            everywhere = [loops.enter_context(program.loop("n", extent)) for extent in shape]
            program.store(out, everywhere, tirx.const(0, dtype))
        with contextlib.ExitStack() as loops:

            def over(*extents: Expr) -> list[Expr]:
                return [loops.enter_context(program.loop("n", extent)) for extent in extents]

            first = loops.enter_context(program.loop("n", points.items[0], SCATTER_KEY))
            item = [first, *over(*points.items[1:])]
            *sample, a, b, c = over(*points.samples(*item), points.taps, points.taps, shape[3])
            point = points.at(*item, *sample)
            weight = point.weight(a, b).astype(dtype)
            place = (point.image, point.pixel(a, b), as_index(point.group), c)
            with program.when(has_weight(weight)):
                program.store(out, place, out[place] + weight * incoming(*item, *sample, c))

    inputs = {f"input{n}": tensor for n, tensor in enumerate(tensors)}
    return stepwise("scattered", 1, inputs, {"out": like_features}, body)["out"]


def slopes(source: te.Tensor, points: Points, incoming: Incoming) -> te.Tensor:
    """For each item and sample: the gradients of its y, of its x and of its share."""
    shape = (*points.items, *points.samples(*[0] * len(points.items)))

    def dot(*index: Expr) -> Expr:
        *sample, a, b = index
        point, (c,) = points.at(*sample), _steps(source.shape[3])
        term = incoming(*sample, c.var) * source[(*_place(source, point, a, b), c.var)]
        return te.sum(tirx.if_then_else(point.inside(a, b), term, like(0, term)), axis=c)

    dots = stage(Role.DOTS, (*shape, points.taps, points.taps), dot)

    def slope(*index: Expr) -> Expr:
        *sample, part = index
        point, steps = points.at(*sample), _steps(points.taps, points.taps)
        row, col = point.rows.at(steps[0].var), point.cols.at(steps[1].var)
        by_position = tirx.Select(part == 0, row.slope * col.weight, row.weight * col.slope)
        by_position *= like(point.share, by_position)
        factor = tirx.Select(part == 2, row.weight * col.weight, by_position)
        return te.sum(weighted(dots, [*sample, *(step.var for step in steps)], factor), axis=steps)

    return stage(Role.PLAIN, (*shape, 3), slope, "slopes")
