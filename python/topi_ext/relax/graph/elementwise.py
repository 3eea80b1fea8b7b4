"""Elementwise operators and casts."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from tvm import ir, relax

from topi_ext.compute.arithmetic import Expr
from topi_ext.compute.nn import elementwise
from topi_ext.relax.graph.broadcasting import aligned
from topi_ext.relax.graph.builder import GraphBuilder
from topi_ext.relax.graph.values import (
    Value,
    dtype_of,
    shape_of,
    stated_as,
    wide,
)

HALVES = ("float16", "bfloat16")
_NATIVE = (
    *("bool", "float32", "float64"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
)
_DIVISIONS = ("divide", "floored_remainder", "truncated_remainder")


def apply(graph: GraphBuilder, name: str, *operands: Any, **settings: Any) -> Value:
    """One of `elementwise.FORMULAS`, broadcast. A number takes the dtype of the last tensor."""
    *_, dtype = (dtype_of(x) for x in operands if not isinstance(x, int | float))
    values = [np.array(x).astype(dtype) if isinstance(x, int | float) else x for x in operands]
    if name in _DIVISIONS and "float" not in dtype:
        graph.check(values[1], lambda n, *_: n != 0, "an integer is divided by zero")
    formula = functools.partial(elementwise.FORMULAS[name], **settings)
    stock = operator.attrgetter(name)(relax.op) if name in elementwise.OPERATORS else None
    # Relax has most functions for floats alone.
    usual = len(values) > 1 or "float" in dtype or name == "logical_not"
    return mapped(graph, name, formula, *values, operator=stock if usual else None)


def mapped(
    graph: GraphBuilder,
    name: str,
    formula: Callable[..., Expr],
    *values: Value,
    operator: Callable[..., ir.Expr] | None = None,
) -> Value:
    """Any formula of the elements, broadcast."""
    operands, shape = aligned(graph, *values)
    if operator is None:  # With one rank throughout, the layout pass can transpose the kernel.
        operands = [
            graph.reshape(x, [1] * (len(shape) - len(own)) + own if own else [])
            for x, own in zip(operands, map(shape_of, operands), strict=True)
        ]
    return graph.kernel(
        name, lambda *x: elementwise.broadcast(formula, x, shape), *operands, operator=operator
    )


def clip(graph: GraphBuilder, value: Value, low: Any, high: Any) -> Value:
    """Either bound may be None."""
    for name, bound in (("maximum", low), ("minimum", high)):
        value = value if bound is None else apply(graph, name, bound, value)
    return value


def power(graph: GraphBuilder, base: Value, exponent: Value) -> Value:
    if isinstance(exponent, np.ndarray) and exponent.shape == () and exponent == 2:
        return apply(graph, "multiply", base, base)
    return apply(graph, "power", base, exponent)


def convert(graph: GraphBuilder, value: Value, dtype: str) -> Value:
    """`value` in another type that kernels can hold."""
    if dtype_of(value) == dtype:
        return value
    if isinstance(value, np.ndarray) and not {dtype_of(value), dtype} <= {*_NATIVE}:
        with np.errstate(all="ignore"):  # TVM lacks some narrow types.
            return value.astype(dtype)
    formula = functools.partial(elementwise.cast, dtype=dtype)
    return mapped(graph, "cast", formula, value, operator=lambda x: relax.op.astype(x, dtype))


def cast(graph: GraphBuilder, value: Value, dtype: str) -> Value:
    """`value` rounded to `dtype`. Either may be narrow."""
    if dtype_of(value) == dtype:
        return value
    result = convert(graph, wide(value), holder(check_dtype(dtype)))
    return widened(graph, convert(graph, result, dtype))


def holder(dtype: str) -> str:
    """The type in which a tensor of `dtype` is held."""
    kinds = {"float": "float32", "bfloat": "float32", "int": "int8", "uint": "uint8"}
    held = (wider for kind, wider in kinds.items() if dtype.startswith(kind))
    return dtype if dtype in _NATIVE else next(held, None) or check_dtype(dtype)


def widened(graph: GraphBuilder, value: Value) -> Value:
    """A constant or an input, as the operators take it."""
    return stated_as(convert(graph, value, holder(dtype_of(value))), dtype_of(value))


def check_dtype(dtype: str, owner: str = "") -> str:
    """Refuse a type that a model cannot take, give or cast to. Constants may have others."""
    if dtype not in (*_NATIVE, *HALVES):
        name = "string" if dtype == "object" else dtype
        raise ValueError(f"the type {name}{owner} is not supported")
    return dtype


def swish(graph: GraphBuilder, value: Value) -> Value:
    return apply(graph, "multiply", value, apply(graph, "sigmoid", value))
