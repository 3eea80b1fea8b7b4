"""The pixels that a sample reads along one axis, where each sample has a position of its own.

Positions are float32 or float64. Sizes and pixels are int32.
"""

from collections.abc import Callable
from typing import NamedTuple

from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr, clamp, rounded
from topi_ext.core.spec import as_index

_LONGEST = 2**30
_KEYS = -0.75


class Tap(NamedTuple):
    #: On the map, even if the tap is not, unless the map is empty.
    pixel: Expr
    inside: Expr
    weight: Expr
    #: The weight's derivative by the coordinate that the position was made from.
    slope: Expr


class Taps(NamedTuple):
    number: int
    #: Takes an index below `number`.
    at: Callable[[Expr], Tap]


def side(extent: Expr) -> Expr:
    """A map's height or width as a size."""
    return te.min(as_index(extent), _LONGEST).astype("int32")


def like(value: Expr, model: Expr) -> Expr:
    """`value` in the dtype of `model`."""
    dtype = model.ty.dtype
    return tirx.const(value, dtype) if isinstance(value, int | float) else value.astype(dtype)


def single(index: Expr, size: Expr) -> Taps:
    """The one pixel at a position that is a whole number."""
    return Taps(1, lambda _: _tap(index, size, True, like(1, index), like(0, index)))


def linear(position: Expr, size: Expr, slope: Expr = 1, live: Expr = True) -> Taps:
    """A neighbour off the map counts as 0. `slope` is the position's own derivative."""
    below, slope = te.floor(position), like(slope, position)

    def tap(n: Expr) -> Tap:
        fraction, upper = rounded(position - below), like(n, position)
        weight = tirx.Select(upper == 0, 1 - fraction, fraction)
        return _tap(below + upper, size, live, weight, (upper * 2 - 1) * slope)

    return Taps(2, tap)


def held(position: Expr, size: Expr, slope: Expr = 1, live: Expr = True) -> Taps:
    """`linear`, on a map whose outermost pixels go on for ever."""
    zero, last = like(0, position), like(size - 1, position)
    moves = tirx.And(position > zero, position < last)
    slope = tirx.Select(moves, like(slope, position), zero)
    return linear(clamp(position, zero, last), size, slope, live)


def cubic(position: Expr, size: Expr, slope: Expr, pad: Callable[[Expr], Expr]) -> Taps:
    """Keys's kernel on four pixels, each of which `pad` may move onto the map."""
    below = te.floor(position)

    def tap(n: Expr) -> Tap:
        step = like(n, position) - 1
        d, is_near = te.abs(rounded(position - below) - step), te.abs(step - 0.5) < 1
        weight = tirx.Select(
            is_near,
            ((_KEYS + 2) * d - (_KEYS + 3)) * d * d + 1,
            (((d - 5) * d + 8) * d - 4) * _KEYS,
        )
        by_distance = tirx.Select(
            is_near, (3 * (_KEYS + 2) * d - 2 * (_KEYS + 3)) * d, ((3 * d - 10) * d + 8) * _KEYS
        )
        away = tirx.Select(step > 0, -slope, slope)
        return _tap(pad(rounded(below + step)), size, True, weight, by_distance * away)

    return Taps(4, tap)


def _tap(index: Expr, size: Expr, live: Expr, weight: Expr, slope: Expr) -> Tap:
    place = clamp(index, like(-1, index), like(_LONGEST, index)).astype("int32")
    inside = tirx.And(place >= 0, place < size)
    pixel = te.max(te.min(place, size - 1), 0)
    return Tap(pixel, inside if live is True else tirx.And(inside, live), weight, slope)
