"""Geometry of the bilinear modes, which crop a normalised box and resize it."""

from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr, product, real, round_away, rounded, to_pixel
from topi_ext.compute.sampling.boxes import Axis
from topi_ext.compute.sampling.pooling import Sampling, Tap
from topi_ext.compute.sampling.samples import tabulated_sampling
from topi_ext.core.roles import Role


def crop_sampling(axis: Axis, pins_last: bool = True) -> Sampling:
    """With `pins_last` the last sample is the box's far end, whatever the steps add up to."""

    def sample(k: Expr, i: Expr, _: Expr) -> tuple[Expr, Expr]:
        near, far = (rounded(end) for end in axis.ends(k))
        return _resize(axis, k, i, near, far, pins_last)

    return tabulated_sampling(axis, 1, sample, unrolled=True)


def nearest_sampling(axis: Axis, ties: str) -> Sampling:
    def sample(k: Expr, i: Expr) -> tuple[Expr, Expr]:
        near, far = (rounded(end) for end in axis.ends(k))
        return _resize(axis, k, i, near, far, pins_last=False)

    def nearest(k: Expr, i: Expr) -> Expr:
        position = rounded(sample(k, i)[0])
        index = round_away(position) if ties == "up" else te.nearbyint(position)
        return to_pixel(index, axis.size(k) - 1)

    pixel = axis.table("pixel", (), nearest, Role.PIXEL)
    weight = axis.table("weight", (), lambda k, i: sample(k, i)[1], Role.WEIGHT)
    return Sampling(lambda k, i, _: [Tap(pixel[k, i], weight[k, i])])


def on_map(sampling: Sampling, k: Expr, i: Expr) -> Expr:
    """Whether a bin's one sample lies on the map, where its first tap always has some weight."""
    return sampling.taps(k, i, 0)[0].weight != 0


def crop_parts_sampling(axis: Axis, parts: int) -> Sampling:
    """One step for each of the box's equal parts."""

    def sample(k: Expr, i: Expr, part: Expr) -> tuple[Expr, Expr]:
        near, far = (product(end, axis.scale(k)) for end in axis.ends(k))
        step = (far - near) / real(parts)
        start, stop = (rounded(near + product(real(part + side), step)) for side in (0, 1))
        return _resize(axis, k, i, start, stop, pins_last=False)

    return tabulated_sampling(axis, parts, sample, unrolled=False)


def _resize(
    axis: Axis, k: Expr, i: Expr, near: Expr, far: Expr, pins_last: bool
) -> tuple[Expr, Expr]:
    last = real(axis.size(k) - 1)
    if axis.bins == 1:
        position = product(product(real(0.5), near + far), last)
    else:
        step = product(far - near, last) / real(axis.bins - 1)
        position = product(real(i), step) + product(near, last)
        if pins_last:
            position = tirx.Select(i == axis.bins - 1, product(far, last), position)
    return position, tirx.Select(tirx.all(position >= 0, position <= last), real(1), real(0))
