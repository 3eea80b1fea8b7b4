"""Winograd's F(4x4, 3x3): a 3x3 convolution in a quarter of the multiplications.

A polynomial product is evaluated at 0, 1, -1, 2, -2 and infinity, and interpolated from there.

On integers it is exact. The weights are scaled so that their transform is whole, and the sums may
wrap: modulo 2**32 they are 576 times the result, which leaves 26 bits of that.
"""

from collections.abc import Callable, Sequence

import numpy as np
from tvm import tirx

from topi_ext.compute.arithmetic import Expr

#: The side of a tile of outputs, and of the patch of inputs that it needs.
TILE, PATCH = 4, 6
_POINTS = np.array([0.0, 1, -1, 2, -2])
#: Of the weights at each point, for integers. The last would pass 16 bits if it were 24 as well.
_GAINS = np.array([24] * 5 + [6])
_LARGEST_PIXEL, _RESULT_BITS = 255, 26

#: Gives its argument a name, so that it is computed once.
Namer = Callable[[Expr], Expr]


def transform_input(d: Sequence[Expr], name: Namer = lambda value: value) -> list[Expr]:
    # A plain number would widen 16 bits to 32.
    two, four, five = (tirx.const(n, d[0].ty.dtype) for n in (2, 4, 5))
    even, odd = name(d[4] - d[2] * four), name(d[3] - d[1] * four)
    outer, inner = name(d[4] - d[2]), name(d[3] - d[1])
    first, last = d[0] * four + (d[4] - d[2] * five), d[1] * four + (d[5] - d[3] * five)
    return [first, even + odd, even - odd, outer + inner * two, outer - inner * two, last]


def transform_output(m: Sequence[Expr], name: Namer = lambda value: value) -> list[Expr]:
    last = m[5] if "float" in str(m[5].ty.dtype) else m[5] * int(_GAINS[0] // _GAINS[5])
    near_sum, near_gap, far_sum, far_gap = map(
        name, (m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4])
    )
    return [
        m[0] + near_sum + far_sum,
        near_gap + far_gap * 2,
        near_sum + far_sum * 4,
        near_gap + far_gap * 8 + last,
    ]


def descaled(total: Expr) -> Expr:
    """The int32 result, from its uint32 multiple. 576 is 9 times 64, and 9 has an inverse."""
    ninths = total * tirx.const(pow(9, -1, 2**32), "uint32")
    return tirx.reinterpret("int32", ninths) >> 32 - _RESULT_BITS


def is_exact(weights: np.ndarray) -> bool:
    """For integer (depth, outputs) weights, and pixels that are bytes less a zero point."""
    sizes = np.abs(weights.astype(np.int32))
    spread = np.abs(_spread() * _GAINS[:, None]).sum(axis=1).max() ** 2
    largest = int(sizes.sum(axis=0, dtype=np.int64).max()) * _LARGEST_PIXEL
    return sizes.max() * spread < 2**15 and largest < 2 ** (_RESULT_BITS - 1)


def matrix_count(dtype: str) -> int:
    """One for each point of a patch. Floats keep the nine taps' own too, for a tile with a NaN."""
    return PATCH * PATCH + 9 * ("float" in dtype)


def _spread() -> np.ndarray:
    gaps = _POINTS[:, None] - _POINTS + np.eye(len(_POINTS))
    return np.vstack([np.vander(_POINTS, 3, True) / gaps.prod(axis=1)[:, None], [0, 0, 1]])


def transform_weights(panels: np.ndarray) -> np.ndarray:
    """From the panels of a 3x3 convolution to those of its matrices."""
    is_float, (count, depth, lanes) = panels.dtype.kind == "f", panels.shape
    spread = _spread() if is_float else np.rint(_spread() * _GAINS[:, None])
    rows = np.vstack([np.kron(spread, spread), np.eye(9)])[: matrix_count(panels.dtype.name)]
    matrices = rows @ panels.reshape(count, 9, -1)
    moved = np.ascontiguousarray(matrices.swapaxes(0, 1), "float32" if is_float else "int16")
    return moved.reshape(len(rows), count, depth // 9, lanes)
