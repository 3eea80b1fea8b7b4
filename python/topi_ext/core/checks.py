"""Checks of settings and shapes, each saying what was given and what is accepted."""

from collections.abc import Collection, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, cast

import numpy as np

from topi_ext.core.spec import Spec

FLOAT_DTYPES = ("float16", "bfloat16", "float32", "float64")
LAYOUTS = ("NCHW", "NHWC")
MAX_BINS = 4096
MAX_SAMPLING_RATIO = 256
_FLOAT32_MAX = float(np.finfo("float32").max)

Size = int | Sequence[int]


def choice(name: str, value: Any, accepted: Collection[str], context: str = "") -> str:
    if not isinstance(value, str) or value not in accepted:
        raise ValueError(f"{name} must be one of {', '.join(accepted)}{context}; got {value!r}")
    return str(value)


def mode(value: Any, dialect: Any, table: Mapping[str, Any]) -> None:
    """That `dialect` is a row of `table`, and has this mode."""
    modes = table[choice("dialect", dialect, table)].modes
    choice("mode", value, modes, f" in dialect {dialect}")


def integer(name: str, value: Any, low: int | None, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if int(value) > high or (low is not None and int(value) < low):
        accepted = f"at most {high}" if low is None else f"from {low} to {high}"
        raise ValueError(f"{name} must be {accepted}, got {value}")
    return int(value)


def pair(name: str, value: Any, high: int = MAX_BINS) -> tuple[int, int]:
    sizes = (value, value) if np.ndim(value) == 0 else tuple(value)
    if len(sizes) != 2:
        raise ValueError(f"{name} must be an integer or (height, width), got {value!r}")
    return integer(name, sizes[0], 1, high), integer(name, sizes[1], 1, high)


def number(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if not -_FLOAT32_MAX <= cast(float, value) <= _FLOAT32_MAX:
        raise ValueError(f"{name} must be finite in float32, got {value}")
    return float(value)


def positive(name: str, value: Any) -> float:
    if number(name, value) <= 0:
        raise ValueError(f"{name} must be positive, got {value}")
    return float(value)


def factors(name: str, values: Any, fewest: int = 1, most: int = 16) -> tuple[float, ...]:
    """A short list of sizes or ratios."""
    if np.ndim(values) != 1 or not fewest <= len(values) <= most:
        raise ValueError(f"{name} must list {fewest} to {most} numbers, got {values!r}")
    if not all(1e-4 <= positive(name, value) <= 1e4 for value in values):
        raise ValueError(f"{name} must be from 0.0001 to 10000, got {values!r}")
    return tuple(map(float, values))


def both_axes(name: str, value: Any) -> tuple[float, float]:
    """A height and a width, from one number or two."""
    first, second = factors(name, [value] * 2 if np.ndim(value) == 0 else value, 2, 2)
    return first, second


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, Integral | np.bool_) or value not in (0, 1):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def sampling_ratio(value: Any) -> int:
    """Every value that is not positive asks for the adaptive grid, and becomes -1."""
    ratio = integer("sampling_ratio", value, None, MAX_SAMPLING_RATIO)
    return ratio if ratio > 0 else -1


def feature_map(name: str, spec: Spec, layout: str, *, floats: bool = True) -> tuple[Any, ...]:
    """The map's extents in NCHW order."""
    if len(spec.shape) != 4:
        raise ValueError(f"{name} must have 4 dimensions, {layout}; got shape {spec.shape}")
    if floats:
        floating(name, spec)
    return to_nchw(spec.shape, layout)


def floating(name: str, spec: Spec) -> None:
    if spec.dtype not in FLOAT_DTYPES:
        raise TypeError(f"{name} must be one of {', '.join(FLOAT_DTYPES)}; got {spec.dtype}")


def compiled_in(name: str, spec: Spec, extents: Sequence[Any]) -> None:
    if not all(isinstance(extent, int) for extent in extents):
        raise ValueError(f"{name} has a size that must be known at compile time: {spec.shape}")


def box_rows(spec: Spec, columns: Sequence[str]) -> Any:
    """The number of boxes. `columns` are those that follow the image index."""
    width = 1 + len(columns)
    if len(spec.shape) != 2 or (isinstance(spec.shape[1], int) and spec.shape[1] != width):
        lacks_index = len(spec.shape) == 2 and spec.shape[1] == width - 1
        raise ValueError(
            f"rois must have shape (K, {width}): image index, {', '.join(columns)}; "
            f"got {spec.shape}" + (", which lacks the image index column" if lacks_index else "")
        )
    if not isinstance(spec.shape[1], int):
        raise ValueError(f"rois must have {width} columns known at compile time, got {spec.shape}")
    return spec.shape[0]


def quotient(what: str, extent: Any, divisor: int, why: str) -> Any:
    if isinstance(extent, int) and extent % divisor:
        raise ValueError(f"{what} must divide by {divisor} ({why}), got {extent}")
    return extent // divisor


def to_nchw(values: Sequence[Any], layout: str) -> tuple[Any, ...]:
    return tuple(values[layout.index(axis)] for axis in "NCHW")


def to_layout(values: Sequence[Any], layout: str) -> tuple[Any, ...]:
    return tuple(values["NCHW".index(axis)] for axis in layout)


def shape(name: str, spec: Spec, wanted: Sequence[Any]) -> None:
    """Only extents that are both numbers are compared: a string in `wanted` accepts any."""
    known = (
        (given, extent)
        for given, extent in zip(spec.shape, wanted, strict=False)
        if isinstance(given, int) and isinstance(extent, int)
    )
    if len(spec.shape) != len(wanted) or any(given != extent for given, extent in known):
        raise ValueError(
            f"{name} must have shape ({', '.join(map(str, wanted))}), got {spec.shape}"
        )


def finite(name: str, boxes: np.ndarray, rule: str = "must be finite", seen: Any = None) -> None:
    """Refuse a row that is not finite, in `boxes` or in `seen`, a copy in another dtype."""
    good = np.isfinite(boxes if seen is None else seen)
    if np.count_nonzero(good) < good.size:
        refuse(name, rule, boxes, ~good, rows=True)


def not_nan(name: str, array: np.ndarray) -> None:
    bad = np.isnan(array)
    if np.count_nonzero(bad):
        refuse(name, "must not be NaN", array, bad)


def refuse(name: str, rule: str, array: np.ndarray, bad: np.ndarray, *, rows: bool = False) -> None:
    """Raise, naming the first element, or the first row, that `bad` marks."""
    if bad.any():
        index = np.unravel_index(bad.argmax(), bad.shape)[: -1 if rows else None]
        place = ", ".join(map(str, index))
        raise ValueError(f"{name} {rule}; {name}[{place}] is {array[index].tolist()}")
