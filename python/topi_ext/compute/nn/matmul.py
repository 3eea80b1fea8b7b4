"""Matrix products. The rhs is stored in panels of one cache line, which suit any tile."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr, ceil_div, constant
from topi_ext.compute.nn.indexing import ravel
from topi_ext.core.roles import Role, stage
from topi_ext.core.spec import as_index

PANEL = 16
#: A product's bfloat16 operands are held as their bits, which TVM's own lowering leaves alone.
BFLOAT16_BITS = "uint16"


class Arithmetic(NamedTuple):
    """The types of a product's operands, and how many neighbouring terms one step takes."""

    lhs: str
    rhs: str
    terms: int = 1


#: What every target has.
FLOAT32, INT32 = Arithmetic("float32", "float32"), Arithmetic("int32", "int32")


def factor(element: Expr) -> Expr:
    """An operand's element in the type of the sums. Those of integers are int32."""
    if element.ty.dtype == BFLOAT16_BITS:
        return tirx.reinterpret("float32", element.astype("uint32") << tirx.const(16, "uint32"))
    return element if "float" in str(element.ty.dtype) else element.astype("int32")


def terms_of(panels: Any) -> int:
    return int(panels.shape[-1]) // PANEL


def pack_array(matrix: np.ndarray, terms: int = 1, taps: int = 1) -> np.ndarray:
    """(*batch, depth, columns) as `Role.PANELS`. Each of `taps` is filled up to whole steps."""
    *batch, depth, columns = matrix.shape
    matrix = matrix.reshape(*batch, taps, depth // taps, columns)
    if any(spare := (-matrix.shape[-2] % terms, -columns % PANEL)):
        matrix = np.pad(matrix, [(0, 0)] * (len(batch) + 1) + [(0, n) for n in spare])
    blocks = matrix.reshape(*batch, -1, terms, matrix.shape[-1] // PANEL, PANEL)
    lines = np.ascontiguousarray(np.moveaxis(blocks, (-4, -3), (-3, -1)))
    return lines.reshape(*lines.shape[:-2], -1)


def pack(matrix: te.Tensor, terms: int = 1, taps: int = 1) -> te.Tensor:
    """`pack_array`, for an operand that arrives at run time."""
    return packed(matrix, matrix.shape, terms, taps)


def packed(
    read: Callable[..., Expr], shape: Sequence[Expr], terms: int = 1, taps: int = 1
) -> te.Tensor:
    """The same for a matrix of `shape` whose elements `read` gives."""
    *batch, depth, columns = shape
    channels = depth // taps

    def element(*index: Expr) -> Expr:
        *outer, panel, step, lane = index
        column, k = panel * PANEL + lane // terms, step * terms + lane % terms
        inside = [column < columns]
        if (length := _in_whole_steps(channels, terms)) is not channels:
            inside, k = [*inside, k % length < channels], k // length * channels + k % length
        value = read(*outer, k, column)
        return tirx.if_then_else(tirx.all(*inside), value, tirx.const(0, value.ty.dtype))

    steps = depth if terms == 1 else taps * ceil_div(channels, terms)
    count = (columns + PANEL - 1) // PANEL
    return stage(Role.PANELS, (*batch, count, steps, PANEL * terms), element)


def _in_whole_steps(channels: Expr, terms: int) -> Expr:
    is_whole = terms == 1 or (constant(channels) or 1) % terms == 0
    return channels if is_whole else ceil_div(channels, terms) * terms


def product(
    lhs: Callable[..., Expr],
    rows: Sequence[Expr],
    depth: Sequence[Expr],
    panels: te.Tensor,
    columns: Expr,
    winograd: bool = False,
) -> te.Tensor:
    """`lhs(*row, *k)` times `panels`. `rows` starts with the batch axes of `panels`."""
    batch, terms, channels = panels.ndim - 3, terms_of(panels), depth[-1]
    depth = [*depth[:-1], _in_whole_steps(channels, terms)]

    def filled_up(*index: Expr) -> Expr:
        value = lhs(*index)
        if depth[-1] is channels:
            return value
        return tirx.if_then_else(index[-1] < channels, value, tirx.const(0, value.ty.dtype))

    matrix = stage(Role.LHS, (*rows, *depth), filled_up)
    steps = [te.reduce_axis((as_index(0), as_index(size)), "k") for size in depth]

    def element(*index: Expr) -> Expr:
        *row, column = index
        k = ravel([step.var for step in steps], depth)
        rhs = panels(*row[:batch], column // PANEL, k // terms, column % PANEL * terms + k % terms)
        return te.sum(factor(matrix(*row, *steps)) * factor(rhs), axis=steps)

    return stage(Role.PRODUCT, (*rows, columns), element, batch=batch, winograd=winograd)


def matmul(data: te.Tensor, panels: te.Tensor, columns: Expr) -> te.Tensor:
    *rows, depth = data.shape
    return product(data, rows, [depth], panels, columns)
