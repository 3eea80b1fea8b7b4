"""Reductions over axes or windows, and the normalisations that are built on them."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr, unravel
from topi_ext.compute.nn import elementwise
from topi_ext.compute.nn.indexing import compute, ravel, replaced
from topi_ext.core.spec import as_index


def _once(extreme: Callable[[Expr, Expr], Expr]) -> Callable[[Expr, Expr], Expr]:
    """Keeping a NaN reads a term three times, so it gets a name."""

    def combine(total: Expr, term: Expr) -> Expr:
        if "float" not in str(term.ty.dtype):
            return extreme(total, term)
        name = tirx.Var("term", term.ty)
        return tirx.Let(name, term, extreme(total, name))

    return combine


COMBINERS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "sum": operator.add,
    "prod": operator.mul,
    "max": _once(elementwise.maximum),
    "min": _once(elementwise.minimum),
}


def identity(kind: str, dtype: str) -> Expr:
    if kind in ("sum", "prod"):
        return tirx.const(int(kind == "prod"), dtype)
    if "float" in dtype:
        return tirx.const(math.inf if kind == "min" else -math.inf, dtype)
    return tirx.max_value(dtype) if kind == "min" else tirx.min_value(dtype)


def _reduction(kind: str, value: Expr, steps: Sequence[Expr]) -> Expr:
    combine = COMBINERS[kind]
    reducer = te.comm_reducer(
        lambda a, b: combine(a, b), lambda dtype: identity(kind, str(dtype)), kind
    )
    return reducer(value, axis=list(steps))


def _steps(sizes: Sequence[Expr]) -> list[Expr]:
    return [te.reduce_axis((as_index(0), as_index(size)), "k") for size in sizes]


def _working(dtype: object) -> str:
    return {"float16": "float32", "bfloat16": "float32", "bool": "int32"}.get(
        str(dtype), str(dtype)
    )


def _over(
    kind: str, term: Callable[..., Expr], shape: Sequence[Expr], axes: Sequence[int], keep: bool
) -> te.Tensor:
    def element(*index: Expr) -> Expr:
        steps = dict(zip(axes, _steps([shape[axis] for axis in axes]), strict=True))
        kept = iter(n for axis, n in enumerate(index) if not (keep and axis in axes))
        place = [steps[axis].var if axis in steps else next(kept) for axis in range(len(shape))]
        return _reduction(kind, term(*place), list(steps.values()))

    sizes = [1 if axis in axes else n for axis, n in enumerate(shape) if keep or axis not in axes]
    return compute(sizes, element, kind)


def reduce(data: te.Tensor, kind: str, axes: Sequence[int], keep: bool) -> te.Tensor:
    """`kind` is "mean" or one of `COMBINERS`. A NaN among the terms is the result."""
    dtype, combiner = _working(data.dtype), "sum" if kind == "mean" else kind
    count = as_index(math.prod(data.shape[axis] for axis in axes))
    total = _over(combiner, lambda *index: data(*index).astype(dtype), data.shape, axes, keep)
    # A reduction of no steps never runs its initialiser.
    is_bool = data.dtype == "bool"
    empty = tirx.const(kind == "min") if is_bool else identity(combiner, str(data.dtype))

    def finish(*index: Expr) -> Expr:
        value = total(*index)
        if kind == "mean":
            value = elementwise.OPERATORS["divide"](value, te.max(count, 1).astype(dtype))
        return tirx.Select(count > 0, value.astype(data.dtype), empty)

    return compute(total.shape, finish, "out")


def _is_best(value: Expr, best: Expr) -> Expr:
    return tirx.any(elementwise.equal(value, best), elementwise.is_nan(value))


def arg_reduce(data: te.Tensor, kind: str, axis: int, last: bool) -> te.Tensor:
    """The place of the first or the last "max" or "min" along `axis`, which keeps one entry."""
    best, length = _over(kind, data, data.shape, [axis], True), data.shape[axis]

    def place(*index: Expr) -> Expr:
        found = _is_best(data(*index), best(*replaced(index, axis, 0)))
        return tirx.Select(found, index[axis], as_index(0) if last else length - 1)

    return _over("max" if last else "min", place, data.shape, [axis], True)


def standardise(data: te.Tensor, axes: Sequence[int], epsilon: float) -> list[te.Tensor]:
    """`data` with a mean of 0 and a variance of 1 over `axes`; its mean; 1 over its deviation.

    The variance is taken about the mean, in a second pass: the mean of the squares would cancel.
    """
    dtype = _working(data.dtype)
    count = as_index(math.prod(data.shape[axis] for axis in axes)).astype(dtype)

    def row(index: Sequence[Expr]) -> list[Expr]:
        return [as_index(0) if axis in axes else n for axis, n in enumerate(index)]

    def centred(*index: Expr) -> Expr:
        return data(*index).astype(dtype) - mean(*row(index))

    sums = _over("sum", lambda *index: data(*index).astype(dtype), data.shape, axes, True)
    mean = compute(sums.shape, lambda *index: sums(*index) / count, "mean")
    squares = _over("sum", lambda *i: centred(*i) * centred(*i), data.shape, axes, True)
    gain = compute(
        sums.shape, lambda *i: 1 / te.sqrt(squares(*i) / count + tirx.const(epsilon, dtype)), "gain"
    )
    out = compute(data.shape, lambda *i: (centred(*i) * gain(*row(i))).astype(data.dtype), "out")
    return [out, mean, gain]


class Window(NamedTuple):
    """How a pool moves along one axis."""

    size: int
    stride: int
    dilation: int
    before: Expr
    after: Expr
    #: The length of the result.
    count: Expr


def _taps(
    index: Sequence[Expr], windows: Sequence[Window], lengths: Sequence[Expr]
) -> tuple[list[Expr], list[Expr], Expr]:
    """The steps over an output's window, the pixel of a step, and whether that is no padding."""
    steps = _steps([w.size for w in windows])
    moves = zip(index, steps, windows, strict=True)
    place = [n * w.stride + step.var * w.dilation - w.before for n, step, w in moves]
    tests = (test for n, size in zip(place, lengths, strict=True) for test in (n >= 0, n < size))
    return steps, place, tirx.all(*tests)


def pool(data: te.Tensor, windows: Sequence[Window], kind: str, first: int = 2) -> te.Tensor:
    """Pool the axes from `first` on, by "max", "sum", "mean", or "padded_mean" to count padding."""
    dtype, end = _working(data.dtype), first + len(windows)
    combiner, lengths = "max" if kind == "max" else "sum", list(data.shape)[first:end]

    def total(*index: Expr) -> Expr:
        steps, place, inside = _taps(index[first:end], windows, lengths)
        value = data(*index[:first], *place, *index[end:]).astype(dtype)
        value = tirx.if_then_else(inside, value, identity(combiner, dtype))
        return _reduction(combiner, value, steps)

    def counted(n: Expr, w: Window, length: Expr) -> Expr:
        low, high = (-w.before, length + w.after) if kind == "padded_mean" else (0, length)
        start = n * w.stride - w.before
        begin, stop = ((edge - start + w.dilation - 1) // w.dilation for edge in (low, high))
        return te.min(stop, w.size) - te.max(begin, 0)

    def finish(*index: Expr) -> Expr:
        count: Expr = math.prod(map(counted, index[first:end], windows, lengths))
        value = totals(*index) if kind == combiner else totals(*index) / count.astype(dtype)
        return value.astype(data.dtype)

    shape = list(data.shape)
    shape[first:end] = [w.count for w in windows]
    totals = compute(shape, total, "pool")
    return compute(totals.shape, finish, "out")


def pool_places(
    data: te.Tensor, largest: te.Tensor, windows: Sequence[Window], column_major: bool
) -> te.Tensor:
    """The number in `data` of each window's first maximum. A plane may be counted by columns."""
    lengths = list(data.shape)[2:]
    area = math.prod(lengths)

    def first(*index: Expr) -> Expr:
        steps, place, inside = _taps(index[2:], windows, lengths)
        found = _is_best(data(*index[:2], *place), largest(*index))
        number = tirx.Select(found, ravel(place, lengths), area - 1)
        return _reduction("min", tirx.if_then_else(inside, number, area - 1), steps)

    def finish(*index: Expr) -> Expr:
        number = firsts(*index)
        if column_major:
            number = ravel(unravel(number, lengths)[::-1], lengths[::-1])
        return ravel(index[:2], list(data.shape)[:2]) * area + number

    firsts = compute(largest.shape, first, "firsts")
    return compute(largest.shape, finish, "places")
