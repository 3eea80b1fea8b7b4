"""Float32 arithmetic that rounds exactly where the engines do."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from tvm import te, tirx

from topi_ext.core.roles import Role, stage
from topi_ext.core.spec import as_index

Expr = Any

#: Far beyond any map, yet small enough that a bin count times a box size fits in int64.
REACH = float(2**40)
#: Adding this to a float32 leaves its nearest integer in the low bits of the sum.
ROUNDER = 1.5 * 2**23


def real(value: Expr) -> Expr:
    """`value` in float32."""
    if isinstance(value, int | float):
        return tirx.const(float(value), "float32")
    return value.astype("float32")


def constant(size: Expr) -> int | None:
    return int(size) if isinstance(size, int | tirx.IntImm) else None


def ceil_div(count: Expr, size: Expr) -> Expr:
    """For a `count` that is not negative."""
    if constant(count) is not None and constant(size) is not None:
        return -(-int(count) // int(size))
    return tirx.truncdiv(as_index(count) + (size - 1), as_index(size))


def unravel(number: Expr, shape: Sequence[Expr], *, bounded: bool = False) -> list[Expr]:
    """The place of element `number`, which is not negative, in a row-major array.

    `bounded` says that TVM knows its range. It then simplifies floors, and makes shifts of them.
    """
    divide, rest = (tirx.floordiv, tirx.floormod) if bounded else (tirx.truncdiv, tirx.truncmod)
    place: list[Expr] = []
    for axis in reversed(range(len(shape))):
        size = as_index(shape[axis])
        if constant(size) == 1:
            place.append(as_index(0))
        elif all(constant(outer) == 1 for outer in shape[:axis]):
            place.append(number)
        else:
            place.append(rest(number, size))
            number = divide(number, size)
    return place[::-1]


def clamp(value: Expr, low: Expr, high: Expr) -> Expr:
    return te.min(te.max(value, low), high)


def opaque(value: Expr) -> Expr:
    """A cast that does nothing, and hides the value from TVM's simplifier."""
    return tirx.call_intrin(value.ty, "tirx.reinterpret", value)


def rounded(value: Expr) -> Expr:
    """`value` rounded to float32 at this point, and cut to `REACH`.

    LLVM fuses a*b + c and TVM cancels (a + b) - a. Either moves bin edges; neither sees through
    a clamp.
    """
    return clamp(value, real(-REACH), real(REACH))


def product(a: Expr, b: Expr) -> Expr:
    return rounded(a * b)


def nearest_exp(value: Expr) -> Expr:
    """The same bits on every target, where a last bit would decide an order."""
    return real(te.exp(value.astype("float64")))


def round_away(value: Expr) -> Expr:
    """Round with ties away from zero, as C's roundf does. TVM's round takes ties to even."""
    truncated = te.trunc(value)
    outwards = tirx.Select(value < 0, real(-1), real(1))
    return tirx.Select(te.abs(value - truncated) < 0.5, truncated, truncated + outwards)


def is_finite(value: Expr) -> Expr:
    # Read from the bits, which no simplifier or fast-math flag reasons about.
    _, magnitude, infinity = float_bits(value)
    return magnitude < infinity


def has_weight(weight: Expr) -> Expr:
    """Whether it is not zero. On a CPU, TVM's `!=` is false for a NaN, which would then vanish."""
    return float_bits(weight)[1] != 0


def float_bits(value: Expr) -> tuple[Expr, Expr, Expr]:
    """As integers: the bits of a float32 or float64, the same less the sign, and infinity's."""
    dtype = np.dtype(str(value.ty.dtype))
    integer = f"int{dtype.itemsize * 8}"
    bits = tirx.reinterpret(integer, value)
    infinity = tirx.IntImm(integer, int(dtype.type(np.inf).view(integer)))
    return bits, bits & tirx.IntImm(integer, np.iinfo(integer).max), infinity


def within(index: Expr, size: Expr) -> Expr:
    """An index from the tables, which is from 0 to `size` - 1 already.

    TVM's analyses need to see the clamp. The no-op cast inside it tells a schedule to drop it.
    """
    return clamp_index(opaque(as_index(index)), size)


def clamp_index(index: Expr, size: Expr) -> Expr:
    return clamp(as_index(index), as_index(0), as_index(size) - 1)


def to_pixel(position: Expr, limit: Expr) -> Expr:
    """A whole `position` as an int32 from 0 to `limit`."""
    return te.min(clamp(position, 0, 2**30).astype("int32"), limit)


def constants(
    name: str, values: Sequence[float], dtype: str = "float32", role: Role | None = None
) -> te.Tensor:
    """A stage that holds `values`."""

    def entry(n: Expr, low: int, high: int) -> Expr:
        if high - low == 1:
            return tirx.const(float(values[low]), dtype)
        middle = (low + high) // 2
        return tirx.Select(n < middle, entry(n, low, middle), entry(n, middle, high))

    size = len(values)
    if role:
        return stage(role, [size], lambda n: entry(n, 0, size), name)
    return te.compute([tirx.const(size, "int64")], lambda n: entry(n, 0, size), name=name)
