"""Arithmetic that rounds as written, although TVM compiles CUDA with fast math.

Fast math turns a division into an approximation and fuses a*b + c, and either moves bin edges.
The flag is set for the whole process, so it cannot be changed for one kernel of a model. CUDA's
`_rn` intrinsics are exempt from both. They still flush numbers below 1.2e-38 to zero.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import tvm_ffi
from tvm import tirx

from topi_ext.compute.arithmetic import Expr

_OPERATIONS = {tirx.Add: "add", tirx.Sub: "sub", tirx.Mul: "mul", tirx.Div: "div"}
_PREFIXES = {"float32": "__f", "float64": "__d"}


def exact(root: Any, kinds: Iterable[type] = tuple(_OPERATIONS)) -> Any:
    """An expression, statement or block with every scalar float +, -, * and / rounded once.

    `kinds` limits that to some of them. The result cannot be vectorised, so keep the features' own
    arithmetic out of `root`.
    """
    changes = [(kind, _rounded(_OPERATIONS[kind])) for kind in kinds]
    return tvm_ffi.structural_map(root, [*changes, (tirx.FloatImm, _exact_constant)])


def _exact_constant(constant: tirx.FloatImm) -> Expr:
    """TVM writes a float64 with 15 decimal places, so 1e-30 would become 0."""
    value = constant.value
    if (
        str(constant.ty.dtype) != "float64"
        or not math.isfinite(value)
        or float(f"{value:.15f}") == value
    ):
        return constant
    bits = tirx.IntImm("int64", int(np.float64(value).view("int64")))
    return tirx.call_pure_extern("float64", "__longlong_as_double", bits)


def _rounded(operation: str) -> Callable[[Expr], Expr]:
    def replace(node: Expr) -> Expr:
        dtype = str(node.ty.dtype)
        if dtype not in _PREFIXES:
            return node
        return tirx.call_pure_extern(dtype, f"{_PREFIXES[dtype]}{operation}_rn", node.a, node.b)

    return replace
