"""Moving elements about: slices, padding, broadcasts and gathers. Every size may be symbolic."""

from collections.abc import Callable, Sequence
from typing import Any

from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr, clamp_index
from topi_ext.core.roles import Role, stage
from topi_ext.core.spec import as_index


def compute(shape: Sequence[Expr], element: Callable[..., Expr], name: str) -> te.Tensor:
    return te.compute([as_index(n) for n in shape], lambda *index: element(*index), name)


def replaced(values: Sequence[Any], axis: int, *new: Any) -> list[Any]:
    return [*values[:axis], *new, *values[axis + 1 :]]


def is_one(size: Expr) -> bool:
    return isinstance(size, int | tirx.IntImm) and int(size) == 1


def choose(number: Expr, values: Sequence[Expr]) -> Expr:
    """`values[number]`, or the last of them."""
    *others, result = values
    for place, other in enumerate(others):
        result = tirx.Select(number == place, other, result)
    return result


def ravel(index: Sequence[Expr], shape: Sequence[Expr]) -> Expr:
    flat = as_index(0)
    for place, size in zip(index, shape, strict=True):
        flat = flat * size + place
    return flat


def wrapped(index: Expr, size: Expr) -> Expr:
    """An index that may count from the end. One that is out of range is cut to the range."""
    if isinstance(index, tirx.IntImm):
        return as_index(index) + size if index.value < 0 else as_index(index)
    index = as_index(index)
    return clamp_index(tirx.Select(index < 0, index + size, index), size)


def strided(
    data: te.Tensor, starts: Sequence[Expr], steps: Sequence[Expr], shape: Sequence[Expr]
) -> te.Tensor:
    def element(*index: Expr) -> Expr:
        return data(
            *(n * step + start for n, start, step in zip(index, starts, steps, strict=True))
        )

    return compute(shape, element, "slice")


def expand(data: te.Tensor, shape: Sequence[Expr], same: Sequence[bool]) -> te.Tensor:
    """Broadcast. `same` marks the axes of `data` that are known to have their new size."""

    def element(*index: Expr) -> Expr:
        places = zip(index[len(index) - data.ndim :], data.shape, same, strict=True)
        return data(*(n if kept else n * as_index(size != 1) for n, size, kept in places))

    return compute(shape, element, "expand")


def tile(data: te.Tensor, shape: Sequence[Expr], repeated: Sequence[bool]) -> te.Tensor:
    def element(*index: Expr) -> Expr:
        places = zip(index, data.shape, repeated, strict=True)
        return data(*(n % size if again else n for n, size, again in places))

    return compute(shape, element, "tile")


def pad(
    data: te.Tensor, before: Sequence[Expr], shape: Sequence[Expr], mode: str, fill: Expr
) -> te.Tensor:
    """`mode` is constant, edge, reflect or wrap. Negative padding crops."""

    def element(*index: Expr) -> Expr:
        places, inside = [], []
        for n, low, size, padded_size in zip(index, before, data.shape, shape, strict=True):
            place = n - low
            if isinstance(low, int) and not low and as_index(padded_size).same_as(size):
                pass
            elif mode == "constant":
                inside += [place >= 0, place < size]
            elif mode == "edge":
                place = clamp_index(place, size)
            elif mode == "wrap":
                place = place % size
            else:
                place = te.min(*(sign * place % te.max(2 * size - 2, 1) for sign in (1, -1)))
            places.append(place)
        return (
            tirx.if_then_else(tirx.all(*inside), data(*places), fill) if inside else data(*places)
        )

    return compute(shape, element, "pad")


def gather(data: te.Tensor, indices: te.Tensor, axis: int) -> te.Tensor:
    def element(*index: Expr) -> Expr:
        end = axis + indices.ndim
        return data(
            *index[:axis], wrapped(indices(*index[axis:end]), data.shape[axis]), *index[end:]
        )

    return compute(replaced(list(data.shape), axis, *indices.shape), element, "gather")


def gather_elements(data: te.Tensor, indices: te.Tensor, axis: int) -> te.Tensor:
    def element(*index: Expr) -> Expr:
        return data(*replaced(index, axis, wrapped(indices(*index), data.shape[axis])))

    return compute(indices.shape, element, "gather_elements")


def gather_nd(data: te.Tensor, indices: te.Tensor, batch: int) -> te.Tensor:
    *rows, depth = indices.shape

    def element(*index: Expr) -> Expr:
        row = index[: len(rows)]
        place = (
            wrapped(indices(*row, as_index(n)), data.shape[batch + n]) for n in range(int(depth))
        )
        return data(*row[:batch], *place, *index[len(rows) :])

    return compute([*rows, *list(data.shape)[batch + int(depth) :]], element, "gather_nd")


def pick_channels(data: te.Tensor, table: te.Tensor, picks: Sequence[int]) -> te.Tensor:
    """Of a channels-last map. `table` holds `picks`."""

    def element(*index: Expr) -> Expr:
        return data(*index[:-1], clamp_index(table(index[-1]), data.shape[-1]))

    return stage(Role.PICKED, [*list(data.shape)[:-1], len(picks)], element, picks=list(picks))
