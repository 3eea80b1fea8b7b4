"""What the builder computes with: constants, symbolic sizes and Relax tensors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import tvm_ffi
from tvm import ir, relax

from topi_ext.core.spec import Spec

#: A NumPy array, `Sizes`, or a Relax expression.
Value: TypeAlias = Any


@dataclass(frozen=True, eq=False)
class Sizes:
    """A small tensor of whole numbers, some of them symbolic, such as a shape."""

    #: Each is an int or an int64 expression, whatever `dtype` the graph gives them.
    entries: np.ndarray
    dtype: str = "int64"


@dataclass(frozen=True, eq=False)
class Narrow:
    """A tensor of a type such as float16, which is held and computed in a wider one."""

    wide: Value
    dtype: str


@dataclass(frozen=True, eq=False)
class AnyRank:
    """A tensor whose rank is decided at run time. `control.for_each_rank` computes with it."""

    tensor: ir.Expr
    #: An int64 scalar.
    rank: Value
    #: For each rank that it may have, its shape, with None for a size that varies.
    shapes: Mapping[int, Sequence[int | None]]


def is_known(value: Value) -> bool:
    """Whether its elements can be read at compile time."""
    return isinstance(value, np.ndarray | Sizes)


def entries(value: np.ndarray | Sizes) -> np.ndarray:
    return value.entries if isinstance(value, Sizes) else value


def shape_of(value: Value) -> list[Any]:
    if is_known(value):
        return list(entries(value).shape)
    if not isinstance(value, ir.Expr):
        raise ValueError(
            "a sequence, or a tensor whose rank depends on data, is not supported here"
        )
    if not isinstance(getattr(value.ty, "shape", None), relax.ShapeExpr):
        raise ValueError("an input is not a tensor of known rank: give the model's input shapes")
    return list(Spec.of(value.ty).shape)


def rank_of(value: Value) -> int:
    return len(shape_of(value))


def dtype_of(value: Value) -> str:
    if isinstance(value, AnyRank):
        return dtype_of(value.tensor)
    return str(value.ty.dtype if isinstance(value, ir.Expr) else value.dtype)


def wide(value: Value) -> Value:
    return value.wide if isinstance(value, Narrow) else value


def stated_as(value: Value, dtype: str) -> Value:
    """`value`, which is held in the type that stands for `dtype`, with that name."""
    return value if dtype_of(value) == dtype else Narrow(value, dtype)


def same(a: Any, b: Any) -> bool:
    """Whether two sizes are written alike."""
    if isinstance(a, int) or isinstance(b, int):
        return isinstance(a, int) and isinstance(b, int) and a == b
    return bool(tvm_ffi.structural_equal(a, b))


def same_shape(a: Sequence[Any], b: Sequence[Any]) -> bool:
    return len(a) == len(b) and all(map(same, a, b))


def axis_of(axis: int, rank: int) -> int:
    """`axis`, counted from the front."""
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for {rank} dimensions")
    return axis % rank


def axes_of(axes: Sequence[int], rank: int) -> list[int]:
    counted = [axis_of(axis, rank) for axis in axes]
    if len(set(counted)) < len(counted):
        raise ValueError(f"the axes {list(axes)} repeat")
    return counted
