"""Quantized tensors: the formulas between bytes and floats, tables, and softmax.

Each gives the same bits on every target. No product can fuse with a sum that follows it, and every
long sum is of integers.
"""

import numpy as np
from tvm import te, tirx

from topi_ext.compute.arithmetic import ROUNDER, Expr, opaque, real
from topi_ext.compute.nn import reductions
from topi_ext.compute.nn.indexing import compute, replaced
from topi_ext.core.spec import as_index

BYTES = ("uint8", "int8")
#: A table has an entry for each byte, in the order of their bits.
TABLE_SIZE = 256


def every_byte(dtype: str) -> np.ndarray:
    """In a table's order."""
    return np.arange(TABLE_SIZE, dtype=np.uint8).view(dtype)


def lookup(table: te.Tensor, byte: Expr) -> Expr:
    # Hidden, since fusion would take a bare load for a slice, and repeat it for every tap.
    return opaque(table(as_index(byte.astype("uint8"))))


def unfused(product: Expr) -> Expr:
    """A product that is rounded before anything is added to it, with or without FMA.

    No compiler fuses across a minimum. An infinity becomes the largest float.
    """
    return tirx.Min(real(float(np.finfo(np.float32).max)), product)


def centred(x: Expr, zero_point: Expr, dtype: str = "int32") -> Expr:
    return x.astype(dtype) - zero_point.astype(dtype)


def dequantize(x: Expr, scale: Expr, zero_point: Expr) -> Expr:
    return unfused(real(centred(x, zero_point)) * scale)


def quantize(x: Expr, scale: Expr, zero_point: Expr) -> Expr:
    """To the zero point's type."""
    return _nearest(x / scale, zero_point)


def requantize(sums: Expr, gain: Expr, zero_point: Expr) -> Expr:
    """`gain` is the scale of the sums over that of the result."""
    return _nearest(real(sums) * gain, zero_point)


def _nearest(steps: Expr, zero_point: Expr) -> Expr:
    """Ties go to even, and what is out of range saturates. NaN gives the lowest value."""
    limits = np.iinfo(str(zero_point.ty.dtype))
    low, high = (real(int(limit)) - real(zero_point) for limit in (limits.min, limits.max))
    inside = opaque(tirx.Min(tirx.Max(steps, low), high))
    # The zero point is added after the rounding, which it must not sway.
    bits = tirx.reinterpret("int32", opaque(inside + ROUNDER) + real(zero_point))
    return bits.astype(zero_point.ty.dtype)


def softmax_table(scale: float) -> np.ndarray:
    """The exponential of a byte that is so many steps below the largest, in fixed point."""
    return np.rint(np.exp(-np.arange(TABLE_SIZE) * scale) * 2**30).astype(np.int32)


def softmax(data: te.Tensor, table: te.Tensor, axis: int) -> te.Tensor:
    """Of bytes, in float32. `table` is from `softmax_table`."""
    top = reductions.reduce(data, "max", [axis], True)

    def power(*index: Expr) -> Expr:
        return lookup(table, top(*replaced(index, axis, 0)) - data(*index))

    powers = compute(data.shape, power, "powers")
    wide = compute(data.shape, lambda *index: powers(*index).astype("int64"), "wide")
    totals = reductions.reduce(wide, "sum", [axis], True)
    shares = compute(totals.shape, lambda *index: 1 / real(totals(*index)), "shares")
    return compute(
        data.shape, lambda *at: real(powers(*at)) * shares(*replaced(at, axis, 0)), "softmax"
    )
