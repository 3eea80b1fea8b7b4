"""Layers whose steps depend on the data: nonzero, top k, scatters and running sums."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr, clamp_index, unravel
from topi_ext.compute.detection.ranking import DROPPED, candidate, dropped, rank, score_key
from topi_ext.compute.detection.steps import FINAL_KEY, each, stepwise
from topi_ext.compute.nn.elementwise import cast
from topi_ext.compute.nn.indexing import choose, compute, is_one, ravel, replaced, wrapped
from topi_ext.compute.program import Program
from topi_ext.core.spec import Spec, as_index

#: From a source's index and the buffer of indices, the index that it is written to.
Destination = Callable[[Sequence[Expr], Any], Sequence[Expr]]


@contextlib.contextmanager
def in_order(program: Program, shape: Sequence[Expr]) -> Iterator[list[Expr]]:
    """One thread's loops over `shape`."""
    with contextlib.ExitStack() as loops:
        loops.enter_context(each(program, "once", 1))
        yield [loops.enter_context(program.loop("n", size)) for size in shape]


def at(buffer: Any, index: Sequence[Expr]) -> Expr:
    return tirx.BufferLoad(buffer, [as_index(n) for n in index])


def nonzero(data: te.Tensor) -> list[te.Tensor]:
    """The row-major numbers of the elements that are not zero, padded; and their (1,) count."""

    def body(program: Program, _: Expr, data: Any, numbers: Any, count: Any) -> None:
        found = program.variable("found", 0)
        with in_order(program, data.shape) as index:
            # Stored whether it is wanted or not, since a branch would often be mispredicted.
            program.store(numbers, [found], ravel(index, data.shape))
            program.assign(found, found + as_index(cast(at(data, index), "bool")))
        with each(program, "once", 1, FINAL_KEY):
            program.store(count, [0], found)

    outputs = {"numbers": Spec((math.prod(data.shape),), "int64"), "count": Spec((1,), "int64")}
    return list(stepwise("nonzero", 1, {"data": data}, outputs, body).values())


def coordinates(numbers: te.Tensor, count: Expr, shape: Sequence[Expr]) -> te.Tensor:
    """(len(shape), count): the places of the first `count` of `numbers`."""

    def element(axis: Expr, n: Expr) -> Expr:
        return choose(axis, unravel(numbers[n], shape))

    return compute((len(shape), count), element, "coordinates")


def top_k(data: te.Tensor, k: Expr, axis: int, largest: bool) -> list[te.Tensor]:
    """Values and indices. The earlier of equals goes first, and NaN counts as the largest."""
    lists = replaced(list(data.shape), axis)

    def key(row: Expr, n: Expr) -> Expr:
        place = unravel(row, lists)
        value = data(*place[:axis], n, *place[axis:])
        if "float" not in str(data.dtype):
            return te.max(
                as_index(value) if largest else ~as_index(value), as_index(DROPPED + 1 << 32)
            )
        own = score_key(value.astype("float64" if data.dtype == "float64" else "float32"))
        above_all = (
            tirx.const(-DROPPED - 1, "int32")
            if own.ty.dtype == "int32"
            else as_index(-DROPPED - 1 << 32)
        )
        own = tirx.Select(own == dropped(own), above_all, own)
        return own if largest else -own

    order = rank(compute((math.prod(lists), data.shape[axis]), key, "keys"), as_index(k)).order
    shape = replaced(list(data.shape), axis, k)

    def source(index: Sequence[Expr]) -> Expr:
        return candidate(order[ravel(replaced(index, axis), lists), index[axis]])

    def value(*index: Expr) -> Expr:
        return data(*replaced(index, axis, clamp_index(source(index), data.shape[axis])))

    return [compute(shape, value, "values"), compute(shape, lambda *i: source(i), "indices")]


def last_writers(
    indices: te.Tensor, sources: Sequence[Expr], targets: Sequence[Expr], destination: Destination
) -> te.Tensor:
    """For each target of a scatter, the number of the last source that goes there, or -1."""

    def body(program: Program, _: Expr, indices: Any, writers: Any) -> None:
        with in_order(program, targets) as index:
            program.store(writers, index, -1)
        with in_order(program, sources) as index:
            program.store(writers, destination(index, indices), ravel(index, sources))

    outputs = {"writers": Spec(tuple(targets), "int64")}
    return stepwise("writers", 1, {"indices": indices}, outputs, body)["writers"]


def along_axis(axis: int, size: Expr) -> Destination:
    return lambda index, indices: replaced(index, axis, wrapped(at(indices, index), size))


def by_rows(rows: int, sizes: Sequence[Expr]) -> Destination:
    """The first `rows` axes of a source choose a row of indices, one for each of `sizes`."""

    def destination(index: Sequence[Expr], indices: Any) -> list[Expr]:
        place = (wrapped(at(indices, [*index[:rows], n]), size) for n, size in enumerate(sizes))
        return [*place, *index[rows:]]

    return destination


def scatter_elements(
    data: te.Tensor, writers: te.Tensor, updates: te.Tensor, sources: Sequence[Expr], axis: int
) -> te.Tensor:
    """An axis on which `writers` has one entry shares that entry."""

    def element(*index: Expr) -> Expr:
        writer = writers(
            *(0 if is_one(size) else n for n, size in zip(index, writers.shape, strict=True))
        )
        place = clamp_index(
            unravel(writer, [te.max(as_index(n), 1) for n in sources])[axis], sources[axis]
        )
        return tirx.if_then_else(writer >= 0, updates(*replaced(index, axis, place)), data(*index))

    return compute(data.shape, element, "scatter_elements")


def scatter_nd(data: te.Tensor, writers: te.Tensor, updates: te.Tensor, rows: int) -> te.Tensor:
    def element(*index: Expr) -> Expr:
        writer = writers(*index[: writers.ndim])
        row = unravel(writer, [te.max(n, 1) for n in list(updates.shape)[:rows]])
        return tirx.if_then_else(writer >= 0, updates(*row, *index[writers.ndim :]), data(*index))

    return compute(data.shape, element, "scatter_nd")


def scatter_reduce(
    data: te.Tensor,
    indices: te.Tensor,
    updates: te.Tensor,
    destination: Destination,
    combine: Callable[[Expr, Expr], Expr],
) -> te.Tensor:
    def body(program: Program, _: Expr, data: Any, indices: Any, updates: Any, out: Any) -> None:
        with in_order(program, data.shape) as index:
            program.store(out, index, at(data, index))
        with in_order(program, updates.shape) as index:
            place = destination(index, indices)
            program.store(out, place, combine(at(out, place), at(updates, index)))

    inputs = {"data": data, "indices": indices, "updates": updates}
    return stepwise("scatter", 1, inputs, {"out": Spec.of(data)}, body)["out"]


def cumsum(data: te.Tensor, axis: int, exclusive: bool, reverse: bool) -> te.Tensor:
    lines, length = replaced(list(data.shape), axis), data.shape[axis]

    def body(program: Program, _: Expr, data: Any, out: Any) -> None:
        with each(program, "line", math.prod(lines), FINAL_KEY) as line:
            total, others = (
                program.variable("total", tirx.const(0, data.dtype)),
                unravel(line, lines),
            )
            with program.loop("n", length) as n:
                index = [*others[:axis], length - 1 - n if reverse else n, *others[axis:]]
                program.store(out, index, total if exclusive else total + at(data, index))
                program.assign(total, total + at(data, index))

    return stepwise("cumsum", 1, {"data": data}, {"out": Spec.of(data)}, body)["out"]
