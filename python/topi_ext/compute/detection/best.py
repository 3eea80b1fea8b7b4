"""The best of an image's detections, among the lists of all its classes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tvm import te, tirx

from topi_ext.compute.arithmetic import (
    Expr,
    clamp_index,
)
from topi_ext.compute.detection.ranking import DROPPED, candidate, rank
from topi_ext.compute.detection.sweep import MAX_OUTPUT
from topi_ext.core import checks
from topi_ext.core.roles import Role, stage
from topi_ext.core.spec import as_index


def kept_count(name: str, value: Any) -> int | None:
    """A limit, which the engines write as -1 where there is none."""
    limit = -1 if value is None else checks.integer(name, value, -1, MAX_OUTPUT)
    return None if limit < 0 else limit


class Best(NamedTuple):
    #: (images,): how many there are.
    count: te.Tensor
    #: For an image and a place below its count: the list, and the place in that.
    at: Callable[[Expr, Expr], tuple[Expr, Expr]]


def best_of_lists(
    key: Callable[[Expr, Expr], Expr],
    shape: Sequence[Expr],
    most: int | None,
    by_list: bool = False,
) -> Best:
    """`key` is of a list and a place. `shape` is (images, lists of an image, places in a list).

    They come best first, or else `by_list`.
    """
    images, lists, length = map(as_index, shape)
    size, divisor = lists * length, te.max(length, 1)
    keys = stage(
        Role.CANDIDATES,
        (images, size),
        lambda n, k: key(n * lists + k // divisor, k % divisor),
        "all",
    )
    order, ranks = rank(keys, None if most is None else max(most, 1))
    limit = size if most is None else te.min(size, most)
    count = te.compute([images], lambda n: te.min(ranks[n], limit), "out_count")

    def chosen(n: Expr, place: Expr) -> Expr:
        return clamp_index(candidate(order[n, clamp_index(place, size)]), size)

    final = chosen
    if by_list:

        def earliest(n: Expr, place: Expr) -> Expr:
            return tirx.if_then_else(place < count[n], -chosen(n, place).astype("int32"), DROPPED)

        again, _ = rank(stage(Role.CANDIDATES, (images, limit), earliest, "earliest"))

        def final(n: Expr, place: Expr) -> Expr:
            return chosen(n, candidate(again[n, clamp_index(place, limit)]))

    return Best(count, lambda n, k: (n * lists + final(n, k) // divisor, final(n, k) % divisor))
