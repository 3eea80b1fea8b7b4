"""Elementwise layers, with IEEE 754's answers for NaN, the infinities and rounding.

TVM's simplifier treats floats as real numbers: it cancels (a + b) - b, drops a * 0, and negates
a < b into a >= b. The formulas here hide an operand wherever it would.
"""

import math
import operator
from collections.abc import Callable, Sequence

import numpy as np
from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr, opaque, real
from topi_ext.compute.nn.indexing import compute, is_one
from topi_ext.core.roles import Role, stage


def broadcast(
    formula: Callable[..., Expr],
    operands: Sequence[te.Tensor | Expr],
    shape: Sequence[Expr],
    role: Role | None = None,
) -> te.Tensor:
    """`formula` of each element. An operand is a number, or has sizes that are 1 or `shape`'s."""

    def read(operand: te.Tensor | Expr, index: Sequence[Expr]) -> Expr:
        if not isinstance(operand, te.Tensor):
            return operand
        pairs = zip(index[len(index) - operand.ndim :], operand.shape, strict=True)
        return operand(*(0 if is_one(size) else n for n, size in pairs))

    def element(*index: Expr) -> Expr:
        return formula(*(read(x, index) for x in operands))

    return stage(role, shape, element) if role else compute(shape, element, "out")


def _is_float(x: Expr) -> bool:
    return "float" in str(x.ty.dtype)


def _like(x: Expr, number: float) -> Expr:
    return tirx.const(number, x.ty.dtype)


def _hidden(x: Expr) -> Expr:
    return opaque(x) if _is_float(x) else x


def _hidden_zero(x: Expr) -> Expr:
    return opaque(x) if isinstance(x, tirx.FloatImm) and x.value == 0 else x


def _comparison(node: Callable[[Expr, Expr], Expr]) -> Callable[[Expr, Expr], Expr]:
    def compare(a: Expr, b: Expr) -> Expr:
        if a.ty.dtype == "bool":  # TVM would compare these as floats.
            return node(a.astype("int32"), b.astype("int32"))
        if not _is_float(a):
            return node(a, b)
        return tirx.GT(opaque(node(opaque(a), b).astype("float32")), real(0))

    return compare


equal, less = _comparison(tirx.EQ), _comparison(tirx.LT)


def is_nan(x: Expr) -> Expr:
    return tirx.Not(equal(x, x))


def _extreme(node: Callable[[Expr, Expr], Expr]) -> Callable[[Expr, Expr], Expr]:
    """`tirx.Max` and `tirx.Min` give their second operand if either one is NaN."""

    def extreme(a: Expr, b: Expr) -> Expr:
        if not _is_float(a):
            return node(a, b)
        for bound, x in ((a, b), (b, a)):
            if isinstance(bound, tirx.FloatImm) and not math.isnan(bound.value):
                return node(bound, x)
        return tirx.Select(tirx.EQ(opaque(b), b), node(b, a), b)

    return extreme


maximum, minimum = _extreme(tirx.Max), _extreme(tirx.Min)


def cast(x: Expr, dtype: str) -> Expr:
    if x.ty.dtype == dtype:
        return x
    # TVM's own lowering of bfloat16 misses what is hidden, and drops a rounding that is undone.
    if x.ty.dtype == "bfloat16":
        bits = tirx.reinterpret("uint16", x).astype("uint32")
        return cast(tirx.reinterpret("float32", bits << _like(bits, 16)), dtype)
    if dtype == "bfloat16":
        return tirx.reinterpret("bfloat16", bfloat16_bits(cast(x, "float32")))
    return tirx.Not(equal(x, _like(x, 0))) if dtype == "bool" else x.astype(dtype)


def bfloat16_bits(x: Expr) -> Expr:
    """Those of the nearest to a float32. Ties go to even."""
    bits = tirx.reinterpret("uint32", x)
    one, shift = _like(bits, 1), _like(bits, 16)
    nearest = bits + _like(bits, 0x7FFF) + (bits >> shift & one) >> shift
    return tirx.Select(is_nan(x), _like(bits, 0x7FC0), nearest).astype("uint16")


def _safe_divisor(y: Expr) -> Expr:
    """The processor traps on 0, which callers refuse, and on the most negative integer over -1."""
    traps = tirx.any(y == 0, y == -1) if str(y.ty.dtype).startswith("int") else y == 0
    return tirx.Select(traps, _like(y, 1), y)


def _divide(x: Expr, y: Expr) -> Expr:
    if _is_float(x):
        return _hidden_zero(x) / _hidden_zero(y)
    quotient = tirx.truncdiv(x, _safe_divisor(y))
    if str(y.ty.dtype).startswith("uint"):
        return quotient
    return tirx.Select(y == -1, _like(x, 0) - x, quotient)


def _libm(name: str, *operands: Expr) -> Expr:
    dtype = str(operands[0].ty.dtype)
    return tirx.call_pure_extern(dtype, name + "f" * (dtype == "float32"), *operands)


def _truncated_remainder(x: Expr, y: Expr) -> Expr:
    return _libm("fmod", x, y) if _is_float(x) else tirx.truncmod(x, _safe_divisor(y))


def _floored_remainder(x: Expr, y: Expr) -> Expr:
    if not _is_float(x):
        return tirx.floormod(x, _safe_divisor(y))
    rest, zero = _truncated_remainder(x, y), _like(x, 0)
    opposed = tirx.any(*(tirx.all(less(a, zero), less(zero, b)) for a, b in ((rest, y), (y, rest))))
    return tirx.Select(opposed, rest + y, rest)


def _power(x: Expr, y: Expr) -> Expr:
    dtype = "float32" if x.ty.dtype == "float32" else "float64"
    return te.power(x.astype(dtype), y.astype(dtype)).astype(x.ty.dtype)


def _shift(x: Expr, y: Expr, left: bool) -> Expr:
    """A shift by a negative count, or by the whole width, leaves only the sign's extension."""
    last, zero = _like(y, x.ty.dtype.bits - 1), _like(x, 0)
    fits, count = tirx.all(y >= 0, y <= last), te.min(te.max(y, zero), last)
    if left:
        return tirx.Select(fits, x << count, zero)
    return tirx.Select(fits, x >> count, tirx.Select(x < zero, ~zero, zero))


def _sign(x: Expr) -> Expr:
    zero = _like(x, 0)
    if str(x.ty.dtype).startswith("uint"):
        return te.min(x, _like(x, 1))
    return tirx.Select(less(x, zero), _like(x, -1), tirx.Select(less(zero, x), _like(x, 1), x))


def _relu(x: Expr) -> Expr:
    return maximum(_like(x, 0), x)


def _prelu(x: Expr, slope: Expr) -> Expr:
    return tirx.Select(less(x, _like(x, 0)), x * _hidden_zero(slope), x)


def _elu(x: Expr, alpha: float, gain: float = 1.0, stretch: float = 1.0) -> Expr:
    below = (te.exp(x / _like(x, stretch)) - _like(x, 1)) * _like(x, alpha)
    return tirx.Select(less(x, _like(x, 0)), below, x) * _like(x, gain)


def _softplus(x: Expr) -> Expr:
    small = te.exp(-te.abs(x))
    # The logarithm of 1 + small would lose a small number's digits.
    series = small * (1 - small * (_like(x, 1 / 2) - small * _like(x, 1 / 3)))
    return _relu(x) + tirx.Select(less(small, _like(x, 2**-9)), series, te.log(1 + small))


def _mish(x: Expr) -> Expr:
    """x * tanh(softplus(x)), with one exponential. Past 20 the factor is 1."""
    power = te.exp(minimum(_like(x, 20), x))
    grown = power * (power + 2)
    return x * (grown / (grown + 2))


def _hard_sigmoid(x: Expr, alpha: float, beta: float) -> Expr:
    return minimum(_like(x, 1), _relu(x * _hidden_zero(_like(x, alpha)) + _like(x, beta)))


def _gelu_tanh(x: Expr) -> Expr:
    inner = _like(x, math.sqrt(2 / math.pi)) * (x + _like(x, 0.044715) * x * x * x)
    return x * _like(x, 0.5) * (1 + te.tanh(inner))


def _shrink(x: Expr, limit: float, bias: float) -> Expr:
    x, dtype = (x if _is_float(x) else x.astype("float64")), x.ty.dtype
    moved = x + _sign(x) * _like(x, -bias)
    inside = _comparison(tirx.LE)(te.abs(x), _like(x, limit))
    return tirx.Select(inside, _like(x, 0), moved).astype(dtype)


def _saturate(x: Expr, low: int, high: int) -> Expr:
    """NaN gives `low`. float32 rounds the limit of a wider integer up, past its range."""
    top = np.nextafter(np.float32(high), np.float32(0)) if high > 2**24 else high
    return tirx.Min(tirx.Max(x, _like(x, low)), _like(x, float(top)))


def _is_inf(x: Expr, signs: Sequence[int]) -> Expr:
    return tirx.any(tirx.const(False), *(equal(x, _like(x, sign * math.inf)) for sign in signs))


def _on_floats(function: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    return lambda x: function(x if _is_float(x) else x.astype("float64")).astype(x.ty.dtype)


_FUNCTIONS = (
    *("acos", "acosh", "asin", "asinh", "atan", "atanh", "cos", "cosh", "sin", "sinh", "tan"),
    *("ceil", "erf", "exp", "floor", "log", "sigmoid", "sqrt", "tanh"),
)

#: Those that Relax has an operator for, by its name. They take no settings.
OPERATORS: dict[str, Callable[..., Expr]] = {
    **{name: _on_floats(getattr(tirx, name)) for name in _FUNCTIONS},
    "abs": te.abs,
    "add": operator.add,
    "bitwise_and": operator.and_,
    "bitwise_not": operator.invert,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "divide": _divide,
    "equal": equal,
    "greater": _comparison(tirx.GT),
    "greater_equal": _comparison(tirx.GE),
    "isnan": is_nan,
    "less": less,
    "less_equal": _comparison(tirx.LE),
    "logical_and": lambda a, b: tirx.And(cast(a, "bool"), cast(b, "bool")),
    "logical_not": lambda a: tirx.Not(cast(a, "bool")),
    "logical_or": lambda a, b: tirx.Or(cast(a, "bool"), cast(b, "bool")),
    "logical_xor": lambda a, b: tirx.Not(equal(cast(a, "bool"), cast(b, "bool"))),
    "maximum": maximum,
    "minimum": minimum,
    "multiply": lambda a, b: _hidden_zero(a) * _hidden_zero(b),
    "negative": lambda x: x * _like(x, -1) if _is_float(x) else _like(x, 0) - x,
    "nn.relu": _relu,
    "not_equal": lambda a, b: tirx.Not(equal(a, b)),
    "round": _on_floats(te.nearbyint),
    "sign": _sign,
    "subtract": lambda a, b: _hidden(a) - b,
    "where": tirx.Select,
}

#: All of them. Settings are keywords.
FORMULAS: dict[str, Callable[..., Expr]] = {
    **OPERATORS,
    "elu": _elu,
    "floored_remainder": _floored_remainder,
    "gelu": lambda x: x * (_like(x, 0.5) + te.erf(x * _like(x, 0.5**0.5)) * _like(x, 0.5)),
    "gelu_tanh": _gelu_tanh,
    "hard_sigmoid": _hard_sigmoid,
    "hard_swish": lambda x: x * _hard_sigmoid(x, 1 / 6, 0.5),
    "is_inf": _is_inf,
    "leaky_relu": lambda x, alpha: _prelu(x, _like(x, alpha)),
    "mish": _mish,
    "power": _power,
    "prelu": _prelu,
    "saturate": _saturate,
    "shift": _shift,
    "shrink": _shrink,
    "softplus": _softplus,
    "softsign": lambda x: x / (1 + te.abs(x)),
    "thresholded_relu": lambda x, alpha: tirx.Select(less(_like(x, alpha), x), x, _like(x, 0)),
    "truncated_remainder": _truncated_remainder,
}
