"""Matrix products. The rhs is stored in panels of one cache line, which suit any tile."""

from collections.abc import Callable, Sequence

import numpy as np
from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr
from topi_ext.compute.nn.indexing import ravel
from topi_ext.core.roles import Role, stage
from topi_ext.core.spec import as_index

PANEL = 16
#: The types that the layers' fast path serves: channels-last maps, the tiled product, and the
#: vector loops around it. Layers of other types are left to TVM's declarations and plain loops.
FAST_DTYPES = frozenset({"float32"})


def pack_array(matrix: np.ndarray) -> np.ndarray:
    """(*batch, depth, columns) as `Role.PANELS`."""
    if spare := -matrix.shape[-1] % PANEL:
        matrix = np.pad(matrix, [(0, 0)] * (matrix.ndim - 1) + [(0, spare)])
    return np.ascontiguousarray(matrix.reshape(*matrix.shape[:-1], -1, PANEL).swapaxes(-2, -3))


def pack(matrix: te.Tensor) -> te.Tensor:
    """`pack_array`, for an operand that arrives at run time."""
    return packed(matrix, matrix.shape)


def packed(read: Callable[..., Expr], shape: Sequence[Expr]) -> te.Tensor:
    """The same for a matrix of `shape` whose elements `read` gives."""
    *batch, depth, columns = shape

    def element(*index: Expr) -> Expr:
        *outer, panel, k, lane = index
        column = panel * PANEL + lane
        value = read(*outer, k, column)
        return tirx.if_then_else(column < columns, value, tirx.const(0, value.ty.dtype))

    return stage(Role.PANELS, (*batch, (columns + PANEL - 1) // PANEL, depth, PANEL), element)


def product(
    lhs: Callable[..., Expr],
    rows: Sequence[Expr],
    depth: Sequence[Expr],
    panels: te.Tensor,
    columns: Expr,
    winograd: bool = False,
) -> te.Tensor:
    """`lhs(*row, *k)` times `panels`. `rows` starts with the batch axes of `panels`."""
    batch = panels.ndim - 3
    matrix = stage(Role.LHS, (*rows, *depth), lambda *index: lhs(*index))
    steps = [te.reduce_axis((as_index(0), as_index(size)), "k") for size in depth]

    def element(*index: Expr) -> Expr:
        *row, column = index
        k = ravel([step.var for step in steps], depth)
        rhs = panels(*row[:batch], column // PANEL, k, column % PANEL)
        return te.sum(matrix(*row, *steps) * rhs, axis=steps)

    return stage(Role.PRODUCT, (*rows, columns), element, batch=batch, winograd=winograd)


def matmul(data: te.Tensor, panels: te.Tensor, columns: Expr) -> te.Tensor:
    *rows, depth = data.shape
    return product(data, rows, [depth], panels, columns)
