"""Resizing and grid sampling, as ONNX defines them. Positions are float32, as in onnxruntime."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr, clamp, clamp_index, product, real, round_away, rounded
from topi_ext.compute.nn.indexing import compute, replaced
from topi_ext.compute.nn.reductions import reduce
from topi_ext.core.spec import as_index

#: A pixel along one axis, and its weight if it has one.
Taps = Sequence[tuple[Expr, Expr | None]]

#: A position this close to the middle of two pixels is a tie, as in onnxruntime.
_TIE = 1e-6
#: The fixed points of integer weights: of the antialiasing filter, and of channels-last images.
_FILTER_BITS, _BILINEAR_BITS = 22, 10


def _nearest(x: Expr, ties_up: bool) -> Expr:
    past_middle = x - te.floor(x) - 0.5
    is_up = past_middle >= -_TIE if ties_up else past_middle > _TIE
    return te.floor(x) + tirx.Select(is_up, real(1), real(0))


ROUNDINGS: dict[str, Callable[[Expr], Expr]] = {
    "round_prefer_floor": functools.partial(_nearest, ties_up=False),
    "round_prefer_ceil": functools.partial(_nearest, ties_up=True),
    "floor": te.floor,
    "ceil": te.ceil,
}
TRANSFORMS = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)


class Stretch(NamedTuple):
    """One resized axis. `crop` is the fractions of the input that "tf_crop_and_resize" spans."""

    length: Expr
    scale: Expr
    crop: tuple[float, float] = (0.0, 1.0)


@dataclass(frozen=True)
class Resize:
    mode: str
    transform: str
    rounding: str
    cubic_coefficient: float
    exclude_outside: bool
    extrapolation: float

    def __call__(self, data: te.Tensor, axes: Mapping[int, Stretch]) -> te.Tensor:
        def value(index: Sequence[Expr], positions: Mapping[int, Expr]) -> Expr:
            taps = [
                self._taps(positions[axis], data.shape[axis]) if axis in axes else [(n, None)]
                for axis, n in enumerate(index)
            ]
            return _interpolate(data, taps)

        return self._result(data, axes, value)

    def of_integers(self, data: te.Tensor, axes: Mapping[int, Stretch]) -> te.Tensor:
        """Linear over two axes. It truncates, so each product must round as onnxruntime's."""
        is_fixed_point = max(axes) < data.ndim - 1 and data.dtype != "int32"

        def taps(position: Expr, size: Expr) -> list[tuple[Expr, Expr]]:
            position = clamp(position, real(0), real(size - 1))
            low = as_index(position)
            high, one = te.min(low + 1, size - 1), real(1)
            if is_fixed_point:
                position, one = te.floor(position * 2**_BILINEAR_BITS), real(2**_BILINEAR_BITS)
            return [
                (n, tirx.Select(low == high, one / 2, te.abs(position - real(other) * one)))
                for n, other in ((low, high), (high, low))
            ]

        def value(index: Sequence[Expr], positions: Mapping[int, Expr]) -> Expr:
            down, across = axes
            total = tirx.const(0, "int32" if is_fixed_point else "float32")
            for y, a in taps(positions[down], data.shape[down]):
                for x, b in taps(positions[across], data.shape[across]):
                    pixel = data(*replaced(replaced(index, down, y), across, x))
                    if is_fixed_point:
                        total += (a * b).astype("int32") * pixel.astype("int32")
                    else:
                        total += product(b * a, real(pixel))
            total = tirx.truncdiv(total, 4**_BILINEAR_BITS) if is_fixed_point else total
            return total.astype("int64").astype(data.dtype)

        return self._result(data, axes, value)

    def antialiased(self, data: te.Tensor, axes: Mapping[int, Stretch]) -> te.Tensor:
        """Along one axis. In shrinking, the filter is stretched so that every pixel counts."""
        ((axis, stretch),) = axes.items()
        size, length = data.shape[axis], as_index(stretch.length)
        # The length is the size times the scale, to within one.
        reach = (size // te.max(length - 1, 1) + 1) * (1 if self.mode == "linear" else 2)

        def pixel(n: Expr, tap: Expr) -> Expr:
            return as_index(te.floor(self._position(n, size, stretch))) + tap - reach + 1

        def strength(n: Expr, tap: Expr) -> Expr:
            # A tie between two bytes goes as in onnxruntime if each step rounds as it does there.
            centre = rounded(self._position(n, size, stretch) + 0.5)
            shrink = te.min(1 / rounded(1 / stretch.scale), real(1))
            gap = te.abs(product(rounded(real(pixel(n, tap)) - centre) + 0.5, shrink))
            if self.mode == "linear":
                weight = te.max(1 - gap, real(0))
            else:
                near, far = (f(gap, self.cubic_coefficient) for f in (_cubic_near, _cubic_far))
                weight = tirx.Select(gap < 1, near, tirx.Select(gap < 2, far, real(0)))
            inside = tirx.all(pixel(n, tap) >= 0, pixel(n, tap) < size)
            return tirx.Select(inside, weight, real(0)) if self.exclude_outside else weight

        def at_pixel(n: Expr, tap: Expr) -> Expr:
            """The pixel at an edge takes the strength of the taps beyond it."""
            other = te.reduce_axis((as_index(0), 2 * reach), "k")
            lands = pixels[n, other] == pixel(n, tap)
            return te.sum(tirx.Select(lands, strengths[n, other], real(0)), other)

        def weight(n: Expr, tap: Expr) -> Expr:
            share = product(merged[n, tap], 1 / tirx.Select(totals[n] == 0, real(1), totals[n]))
            if data.dtype == "uint8":
                return round_away(share * 2**_FILTER_BITS).astype("int32")
            return share.astype(data.dtype)

        def total(*index: Expr) -> Expr:
            tap, n = te.reduce_axis((as_index(0), 2 * reach), "k"), index[axis]
            share, seen = (
                weights[n, tap],
                data(*replaced(index, axis, clamp_index(pixels[n, tap], size))),
            )
            zero = tirx.const(0, weights.dtype)
            return te.sum(tirx.Select(share == zero, zero, seen.astype(weights.dtype) * share), tap)

        def value(index: Sequence[Expr], _: object) -> Expr:
            if data.dtype != "uint8":
                return sums(*index)
            nearest = sums(*index) + 2 ** (_FILTER_BITS - 1) >> _FILTER_BITS
            return clamp(nearest, 0, 255).astype("uint8")

        table = [length, 2 * reach]
        strengths = compute(table, strength, "strengths")
        totals = reduce(strengths, "sum", [1], False)
        pixels = compute(table, lambda n, tap: clamp_index(pixel(n, tap), size), "pixels")
        merged = compute(table, at_pixel, "merged")
        weights = compute(table, weight, "weights")
        sums = compute(replaced(list(data.shape), axis, length), total, "sums")
        return self._result(data, axes, value)

    def _result(
        self, data: te.Tensor, axes: Mapping[int, Stretch], value: Callable[..., Expr]
    ) -> te.Tensor:
        """`value` takes an index of the result, and its position in `data` along each of `axes`."""

        def element(*index: Expr) -> Expr:
            positions = {n: self._position(index[n], data.shape[n], x) for n, x in axes.items()}
            if self.transform != "tf_crop_and_resize":
                return value(index, positions)
            inside = (
                test
                for n, x in positions.items()
                for test in (x >= 0, x <= real(data.shape[n] - 1))
            )
            outside = real(self.extrapolation).astype(data.dtype)
            return tirx.Select(tirx.all(*inside), value(index, positions), outside)

        shape = [axes[axis].length if axis in axes else n for axis, n in enumerate(data.shape)]
        return compute(shape, element, "resize")

    def _position(self, n: Expr, size: Expr, stretch: Stretch) -> Expr:
        x, last, length = real(n), real(size - 1), real(stretch.length)
        if self.transform == "asymmetric":
            return rounded(x / stretch.scale)
        if self.transform == "torch_nearest":  # Its `scale` is the inverse, and rounds otherwise.
            return product(x, stretch.scale)
        if self.transform == "tf_half_pixel_for_nn":
            return rounded((x + 0.5) / stretch.scale)
        if self.transform in ("align_corners", "tf_crop_and_resize"):
            start, stop = map(real, stretch.crop)
            moved = product(product(x, stop - start), last) / te.max(length - 1, real(1))
            alone = (
                product((start + stop) * 0.5, last)
                if self.transform != "align_corners"
                else real(0)
            )
            return tirx.Select(length > 1, rounded(product(start, last) + moved), alone)
        position = rounded(rounded((x + 0.5) / stretch.scale) - 0.5)
        if self.transform == "half_pixel_symmetric":
            return position + real(size) / 2 * (1 - length / (stretch.scale * real(size)))
        if self.transform == "pytorch_half_pixel":
            return tirx.Select(length > 1, position, real(0))
        return position

    def _taps(self, position: Expr, size: Expr) -> Taps:
        if self.mode == "nearest":
            return [(clamp_index(ROUNDINGS[self.rounding](position), size), None)]
        taps = _weights(position, self.mode, self.cubic_coefficient)
        if self.exclude_outside and self.mode == "cubic":
            taps = [(n, tirx.Select(tirx.all(n >= 0, n < size), w, real(0))) for n, w in taps]
            total = functools.reduce(operator.add, (w for _, w in taps))
            taps = [(n, w / total) for n, w in taps]
        return [(clamp_index(n, size), weight) for n, weight in taps]


def _weights(position: Expr, mode: str, a: float = -0.75) -> list[tuple[Expr, Expr]]:
    """The pixels around `position`, for "linear" or for Keys's "cubic" with coefficient `a`."""
    below, t = as_index(te.floor(position)), position - te.floor(position)
    if mode == "linear":
        return [(below, 1 - t), (below + 1, t)]
    weights = _cubic_far(t + 1, a), _cubic_near(t, a), _cubic_near(1 - t, a), _cubic_far(2 - t, a)
    return [(below + n - 1, weight) for n, weight in enumerate(weights)]


def _cubic_near(gap: Expr, a: float) -> Expr:
    return ((a + 2) * gap - (a + 3)) * gap * gap + 1


def _cubic_far(gap: Expr, a: float) -> Expr:
    return ((a * gap - 5 * a) * gap + 8 * a) * gap - 4 * a


def _interpolate(
    data: te.Tensor, taps: Sequence[Taps], read: Callable[..., Expr] | None = None
) -> Expr:
    dtype = "float64" if data.dtype == "float64" else "float32"

    def along(place: list[Expr]) -> Expr:
        if len(place) == len(taps):
            return (read or data)(*place)
        terms = [(along([*place, n]), weight) for n, weight in taps[len(place)]]
        weighted = (v if w is None else v.astype(dtype) * w.astype(dtype) for v, w in terms)
        return functools.reduce(operator.add, weighted)

    return along([]).astype(data.dtype)


def grid_sample(
    data: te.Tensor, grid: te.Tensor, mode: str, padding: str, align_corners: bool
) -> te.Tensor:
    """(N, C, *sizes) sampled at (N, *places, len(sizes)). `mode` is nearest, linear or cubic."""
    sizes = list(data.shape)[2:]

    def folded(position: Expr, size: Expr) -> Expr:
        if padding == "reflection":
            low, span = (real(0), real(size - 1)) if align_corners else (real(-0.5), real(size))
            period = te.max(span * 2, real(1))
            phase = te.abs(position - low)
            phase = phase - te.floor(phase / period) * period
            position = low + te.min(phase, period - phase)
        return position if padding == "zeros" else clamp(position, real(0), real(size - 1))

    def taps(coordinate: Expr, size: Expr) -> Taps:
        if align_corners:
            position = product((real(coordinate) + 1) * 0.5, real(size - 1))
        else:
            position = rounded((product(real(coordinate) + 1, real(size)) - 1) * 0.5)
        if mode == "nearest":
            return [(as_index(te.nearbyint(folded(position, size))), None)]
        if mode == "linear":
            return _weights(folded(position, size), mode)
        return [(as_index(folded(real(n), size)), weight) for n, weight in _weights(position, mode)]

    def read(image: Expr, channel: Expr, *place: Expr) -> Expr:
        value = data(image, channel, *place)
        inside = (test for n, size in zip(place, sizes, strict=True) for test in (n >= 0, n < size))
        return tirx.if_then_else(tirx.all(*inside), value, tirx.const(0, data.dtype))

    def element(image: Expr, *rest: Expr) -> Expr:
        *place, channel = rest
        point = [grid(image, *place, as_index(axis)) for axis in reversed(range(len(sizes)))]
        return _interpolate(
            data, [[(image, None)], [(channel, None)], *map(taps, point, sizes)], read
        )

    # Channels last, so that they share a point's weights.
    return compute([*list(grid.shape)[:-1], data.shape[1]], element, "grid_sample")
