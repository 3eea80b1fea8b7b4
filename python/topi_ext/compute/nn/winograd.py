"""Winograd's algorithm for 3x3 convolutions, which gives a tile of 4 x 4 outputs at a time.

A polynomial product is evaluated at small whole numbers and infinity, and interpolated from there.

- With a stride of 1 that is F(4, 3) along each axis, and takes 36 multiplications for 144.
- With a stride of 2 the even pixels meet the two outer taps, which is F(4, 2), and the odd pixels
  meet the middle tap as they are. That takes 81.

On integers it is exact. The weights are scaled so that their transform is whole, and the sums may
wrap: modulo 2**32 they are 9 times a power of two times the result, which leaves 26 bits of that.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from tvm import tirx

from topi_ext.compute.arithmetic import Expr

#: The side of a tile of outputs, and the different weights that the points of one axis have.
TILE, FACTORS = 4, 6
_LARGEST_PIXEL, _RESULT_BITS = 255, 26

#: Gives its argument a name, so that it is computed once.
Namer = Callable[[Expr], Expr]
Transform = Callable[[Sequence[Expr], Namer], list[Expr]]


class Form(NamedTuple):
    """The algorithm along one axis."""

    #: The inputs that a tile needs, which are as many as its points.
    patch: int
    transform_input: Transform
    transform_output: Transform
    #: From the three taps to the factors. Any points past the last factor share that one.
    spread: np.ndarray
    #: Of the factors, for integers.
    gains: np.ndarray
    #: The outputs that between them depend on every input that the transforms spread.
    witnesses: Sequence[int]


def _numbers(like: Expr, *numbers: int) -> list[Expr]:
    """A plain number would widen 16 bits to 32."""
    return [tirx.const(n, like.ty.dtype) for n in numbers]


def _dense_input(d: Sequence[Expr], name: Namer) -> list[Expr]:
    two, four, five = _numbers(d[0], 2, 4, 5)
    even, odd = name(d[4] - d[2] * four), name(d[3] - d[1] * four)
    outer, inner = name(d[4] - d[2]), name(d[3] - d[1])
    first, last = d[0] * four + (d[4] - d[2] * five), d[1] * four + (d[5] - d[3] * five)
    return [first, even + odd, even - odd, outer + inner * two, outer - inner * two, last]


def _dense_output(m: Sequence[Expr], name: Namer) -> list[Expr]:
    # For integers the last factor's gain is a quarter of the others', or it would pass 16 bits.
    last = m[5] if "float" in str(m[5].ty.dtype) else m[5] * 4
    near_sum, near_gap, far_sum, far_gap = map(
        name, (m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4])
    )
    return [
        m[0] + near_sum + far_sum,
        near_gap + far_gap * 2,
        near_sum + far_sum * 4,
        near_gap + far_gap * 8 + last,
    ]


def _strided_input(d: Sequence[Expr], name: Namer) -> list[Expr]:
    (two,), e = _numbers(d[0], 2), d[::2]
    wide, near = name(e[3] - e[1]), name(e[3] - e[2])
    first, last = (e[0] - e[2]) * two + wide, e[4] - e[2] - wide * two
    return [first, near - e[1] * two, near - (e[2] - e[1]) * two, wide, last, *d[1::2]]


def _strided_output(m: Sequence[Expr], name: Namer) -> list[Expr]:
    both, gap = name(m[1] + m[2]), name(m[1] - m[2])
    even = m[0] + both + m[3], gap + m[3] * 2, both + m[3] * 4, gap + m[3] * 8 + m[4]
    return [a + b for a, b in zip(even, m[5:], strict=True)]


def _evaluation(points: Sequence[float], taps: int) -> np.ndarray:
    """Of a polynomial at the points and infinity, with the interpolation's denominators."""
    gaps = np.subtract.outer(points, points) + np.eye(len(points))
    return np.vstack([np.vander(points, taps, True) / gaps.prod(axis=1)[:, None], np.eye(taps)[-1]])


_DENSE = _evaluation([0, 1, -1, 2, -2], 3)
_STRIDED = np.vstack([np.insert(_evaluation([0, 1, -1, 2], 2), 1, 0, axis=1), [0, 1, 0]])
#: By stride.
FORMS = {
    1: Form(6, _dense_input, _dense_output, _DENSE, np.array([24] * 5 + [6]), (0, 3)),
    2: Form(9, _strided_input, _strided_output, _STRIDED, np.array([6] * 6), range(TILE)),
}


def descaled(total: Expr, form: Form) -> Expr:
    """The int32 result, from its uint32 multiple. 9 has an inverse."""
    ninths = total * tirx.const(pow(9, -1, 2**32), "uint32")
    return tirx.reinterpret("int32", ninths) >> (int(form.gains[0]) ** 2 // 9).bit_length() - 1


def is_exact(weights: np.ndarray) -> bool:
    """For integer (depth, outputs) weights, and pixels that are bytes less a zero point."""
    sizes = np.abs(weights.astype(np.int32))
    spread = max(np.abs(_whole(form)).sum(axis=1).max() for form in FORMS.values()) ** 2
    largest = int(sizes.sum(axis=0, dtype=np.int64).max()) * _LARGEST_PIXEL
    return sizes.max() * spread < 2**15 and largest < 2 ** (_RESULT_BITS - 1)


def matrix_count(dtype: str) -> int:
    """One for each pair of factors. Floats keep the nine taps' own too, for a tile with a NaN."""
    return FACTORS * FACTORS + 9 * ("float" in dtype)


def _whole(form: Form) -> np.ndarray:
    return np.rint(form.spread * form.gains[:, None])


def transform_weights(panels: np.ndarray, stride: int) -> np.ndarray:
    """From the panels of a 3x3 convolution to those of its matrices."""
    is_float, (count, depth, lanes) = panels.dtype.kind == "f", panels.shape
    spread = FORMS[stride].spread if is_float else _whole(FORMS[stride])
    rows = np.vstack([np.kron(spread, spread), np.eye(9)])[: matrix_count(panels.dtype.name)]
    matrices = rows @ panels.reshape(count, 9, -1)
    moved = np.ascontiguousarray(matrices.swapaxes(0, 1), "float32" if is_float else "int16")
    return moved.reshape(len(rows), count, depth // 9, lanes)
