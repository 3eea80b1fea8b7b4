"""float32 `exp`, `sigmoid`, `tanh` and `erf` as polynomials. LLVM would call libm for each lane.

Each is within 4e-7 of the true value, relatively, and right at the infinities and NaN. A result
below 2e-38 is 0.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tvm
from tvm import te, tirx

from topi_ext.compute.arithmetic import ROUNDER, Expr, opaque, real
from topi_ext.compute.program import Program
from topi_ext.core.spec import as_index
from topi_ext.schedules.lowering import ir

#: Adding it leaves, in the low bits, the exponent's field of half the nearest power of two.
_BIASED = ROUNDER + 126
#: The leading bits of log(2), whose products with small integers are exact.
_LOG2_HIGH = 355 / 512


def lower_math(root: tirx.Stmt) -> tirx.Stmt:
    def in_vectors(loop: tirx.For) -> tirx.Stmt:
        is_store = loop.kind == tirx.ForKind.VECTORIZED and isinstance(loop.body, tirx.BufferStore)
        return _in_steps(loop.body, loop) if is_store else loop

    def lower(call: tvm.ir.Call) -> Expr:
        return _let(call.args[0], _FUNCTIONS[_name(call)]) if _name(call) else call

    stepped = ir.rewrite(ir.rewrite(root, tirx.For, in_vectors), tirx.BufferStore, _in_steps)
    return ir.rewrite(stepped, tvm.ir.Call, lower)


def _name(call: tvm.ir.Call) -> str:
    name = getattr(call.op, "name", "").rpartition(".")[2]
    return name if name in _FUNCTIONS and str(call.ty.dtype) == "float32" else ""


def _calls(root: Any) -> list[tvm.ir.Call]:
    return [call for call in ir.collect(root, tvm.ir.Call) if _name(call)]


def _in_steps(store: tirx.BufferStore, lanes: tirx.For | None = None) -> tirx.Stmt:
    """A store for each distinct function in `store`, if it has several. They stay in registers.

    TVM's code generator substitutes the value of every `Let` into those that follow it. One
    polynomial inside another would multiply their sizes.
    """
    arms = [call.args[1:] for call in ir.collect(store, tvm.ir.Call) if ir.is_choice(call)]
    if len(_calls(store)) < 2 or _calls([arms, [x.body for x in ir.collect(store, tirx.Let)]]):
        return store if lanes is None else lanes
    lane, width = (
        (lanes.loop_var, lanes.extent) if lanes is not None else (as_index(0), as_index(1))
    )
    cells: dict[Any, Any] = {}
    program, stores = Program(), []

    def computed_before(call: tvm.ir.Call) -> Expr:
        if not _name(call):
            return call
        if (key := ir.key(call)) not in cells:
            cells[key] = program.allocate("function", [width])
            stores.append(tirx.BufferStore(cells[key], call, [lane]))
        return cells[key][lane]

    stores.append(ir.rewrite(store, tvm.ir.Call, computed_before))
    for step in stores:
        program.add(step if lanes is None else ir.with_body(lanes, step))
    return program.body


def _let(value: Expr, body: Callable[[Expr], Expr]) -> Expr:
    name = tirx.Var("x", value.ty)
    return tirx.Let(name, value, body(name))


def _fit(function: Callable[[float], float], degree: int, low: float, high: float) -> list[float]:
    """Interpolating at Chebyshev's nodes comes close to the least possible worst error."""
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, (low, high))
    return [*map(float, np.real(series.convert(kind=np.polynomial.Polynomial).coef))]


def _fit_exp(degree: int, reach: float) -> list[float]:
    """The coefficients after the first, which is 1, with the least relative error at such nodes."""
    nodes = np.polynomial.chebyshev.chebpts1(64) * reach
    terms = np.vander(nodes, degree + 1, True)[:, 1:] / np.exp(nodes)[:, None]
    return [*map(float, np.linalg.lstsq(terms, -np.expm1(-nodes), rcond=None)[0].round(12))]


def _horner(coefficients: Sequence[float], x: Expr) -> Expr:
    return functools.reduce(lambda total, c: total * x + c, map(real, reversed(coefficients)))


#: Doubled, since the power of two that it is multiplied by is halved so as to stay finite.
_EXP = [2.0, *(2 * c for c in _fit_exp(5, 0.35))]
_TANH = _fit(lambda s: math.tanh(s**0.5) / s**0.5, 5, 0, 0.6**2)
_ERF_NEAR = _fit(lambda s: math.erf(s**0.5) / s**0.5, 6, 0, 1)
_ERF_FAR = _fit(lambda x: math.log(math.erfc(x + 1)), 8, 0, 3)


def _exp(x: Expr) -> Expr:
    def of_clamped(x: Expr) -> Expr:
        return _let(opaque(x * math.log2(math.e) + _BIASED), lambda biased: scaled(x, biased))

    def scaled(x: Expr, biased: Expr) -> Expr:
        n = opaque(biased - _BIASED)
        rest = x - n * _LOG2_HIGH - n * (math.log(2) - _LOG2_HIGH)
        power = tirx.reinterpret("float32", tirx.reinterpret("int32", biased) << 23)
        return _let(rest, functools.partial(_horner, _EXP)) * power

    # With the bound first, NaN passes through.
    return _let(tirx.Min(real(89), tirx.Max(real(-87.5), x)), of_clamped)


def _odd(x: Expr, limit: float, near: Sequence[float], far: Callable[[Expr], Expr]) -> Expr:
    small = x * _let(x * x, functools.partial(_horner, near))
    large = _let(far(te.abs(x)), lambda size: tirx.Select(x < 0, -size, size))
    return tirx.Select(te.abs(x) < limit, small, large)


def _erf_far(size: Expr) -> Expr:
    log_erfc = _let(tirx.Min(real(3), size - 1), functools.partial(_horner, _ERF_FAR))
    return 1 - _let(log_erfc, _exp)


_FUNCTIONS: dict[str, Callable[[Expr], Expr]] = {
    "exp": _exp,
    "sigmoid": lambda x: 1 / (1 + _exp(-x)),
    "tanh": lambda x: _odd(x, 0.6, _TANH, lambda size: 1 - 2 / (_exp(size * 2) + 1)),
    "erf": lambda x: _odd(x, 1, _ERF_NEAR, _erf_far),
}
