"""Winograd's F(4x4, 3x3): a 3x3 convolution in a quarter of the multiplications.

A polynomial product is evaluated at 0, 1, -1, 2, -2 and infinity, and interpolated from there.
"""

from collections.abc import Callable, Sequence

import numpy as np

from topi_ext.compute.arithmetic import Expr

#: The side of a tile of outputs, and of the patch of inputs that it needs.
TILE, PATCH = 4, 6
#: The matrices of transformed weights: one for each point of a patch, then the nine taps' own.
MATRICES = PATCH * PATCH + 9
_POINTS = np.array([0.0, 1, -1, 2, -2])

#: Gives its argument a name, so that it is computed once.
Namer = Callable[[Expr], Expr]


def transform_input(d: Sequence[Expr], name: Namer = lambda value: value) -> list[Expr]:
    even, odd = name(d[4] - d[2] * 4), name(d[3] - d[1] * 4)
    outer, inner = name(d[4] - d[2]), name(d[3] - d[1])
    first, last = d[0] * 4 + (d[4] - d[2] * 5), d[1] * 4 + (d[5] - d[3] * 5)
    return [first, even + odd, even - odd, outer + inner * 2, outer - inner * 2, last]


def transform_output(m: Sequence[Expr], name: Namer = lambda value: value) -> list[Expr]:
    near_sum, near_gap, far_sum, far_gap = map(
        name, (m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4])
    )
    return [
        m[0] + near_sum + far_sum,
        near_gap + far_gap * 2,
        near_sum + far_sum * 4,
        near_gap + far_gap * 8 + m[5],
    ]


def transform_weights(panels: np.ndarray) -> np.ndarray:
    """From the panels of a 3x3 convolution to those of its `MATRICES`."""
    gaps = _POINTS[:, None] - _POINTS + np.eye(len(_POINTS))
    spread = np.vstack([np.vander(_POINTS, 3, True) / gaps.prod(axis=1)[:, None], [0, 0, 1]])
    count, depth, lanes = panels.shape
    matrices = np.vstack([np.kron(spread, spread), np.eye(9)]) @ panels.reshape(count, 9, -1)
    moved = np.ascontiguousarray(matrices.swapaxes(0, 1), "float32")
    return moved.reshape(MATRICES, count, depth // 9, lanes)
