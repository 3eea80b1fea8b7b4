"""Putting candidates in order: best score first, and the lower index first among equals."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr, float_bits
from topi_ext.compute.detection.steps import Semantics, each, stepwise
from topi_ext.compute.program import Program
from topi_ext.core.spec import Spec, as_index

#: The key of a candidate that takes no part, such as a NaN. It is below that of every score.
DROPPED = -(2**31) + 1
MAX_CANDIDATES = 2**31 - 1


class Ranking(NamedTuple):
    #: (lists, K) int64. Only the first `count` of a list are set; `candidate` reads one.
    order: te.Tensor
    #: (lists,) int64.
    count: te.Tensor


def score_key(score: Expr) -> Expr:
    """An integer of the same width that orders as `score` does. The two zeros are equal."""
    bits, size, infinity = float_bits(score)
    return tirx.Select(size > infinity, dropped(bits), tirx.Select(bits < 0, -size, size))


def dropped(key: Expr) -> Expr:
    """`DROPPED`, in the width of `key`."""
    return as_index(DROPPED << 32) if _is_wide(key) else tirx.const(DROPPED, "int32")


def _is_wide(key: Expr) -> bool:
    return str(key.ty.dtype) == "int64"


def leading_bits(key: Expr) -> Expr:
    return (key >> 32).astype("int32") if _is_wide(key) else key


def entry_of(key: Expr, index: Expr) -> list[Expr]:
    """The columns by which a candidate is sorted. The last goes into `Ranking.order`.

    An int32 key and its index make one number. An int64 key needs a column of its own.
    """
    return [-key, index] if _is_wide(key) else [index + as_index(-key) * as_index(2**32)]


def precedes(a: Sequence[Expr], b: Sequence[Expr]) -> Expr:
    """Whether one entry sorts before another: by one column, and then by the next."""
    earlier = a[-1] < b[-1]
    for x, y in reversed(list(zip(a[:-1], b[:-1], strict=True))):
        earlier = tirx.Select(x == y, earlier, x < y)
    return earlier


def candidate(entry: Expr) -> Expr:
    """The index that an entry of `Ranking.order` stands for."""
    return entry & as_index(2**32 - 1)


def rank(keys: te.Tensor, top_k: int | None = None) -> Ranking:
    """Sort each row of `keys`. With `top_k`, a schedule may leave out all but that many best."""
    lists, size = map(as_index, keys.shape)
    wide = str(keys.dtype) == "int64"

    def body(program: Program, row: Expr, keys: Any, order: Any, count: Any, **more: Any) -> None:
        columns = [more["negated"], order] if wide else [order]
        with each(program, "once", 1):
            live = program.variable("live", 0)
            with program.loop("n", size) as n, program.when(leading_bits(keys[row, n]) > DROPPED):
                for column, value in zip(columns, entry_of(keys[row, n], n), strict=True):
                    program.store(column, [row, live], value)
                program.assign(live, live + 1)
            program.store(count, [row], live)
        sort(program, columns, row, program.variable("count", count[row]))

    shapes = {"order": (lists, size), "count": (lists,)}
    shapes |= {"negated": (lists, size)} if wide else {}
    outputs = {name: Spec(shape, "int64") for name, shape in shapes.items()}
    semantics = Semantics("rank", {} if top_k is None else {"top_k": top_k}, {})
    results = stepwise("rank", lists, {"keys": keys}, outputs, body, semantics)
    return Ranking(results["order"], results["count"])


def sort(program: Program, columns: Sequence[Any], row: Expr, count: Expr) -> None:
    """Sort the first `count` entries of a row, rising, by one column and then by the next.

    This is the bitonic network in which every comparison points the same way, so that entries
    past `count` need not exist. It has no branch on the data, and each pass is parallel.
    """
    half = program.variable("merged", 1)
    with program.repeat_while(half < count):
        gap = program.variable("gap", half)
        flip = program.variable("flip", half * 2 - 1)
        with program.repeat_while(gap > 0):
            # Count the pairs by their upper entries: those below `count` with the bit `gap` set.
            rest = count & (gap * 2 - 1)
            pairs = program.variable("pairs", ((count - rest) >> 1) + te.max(rest - gap, 0))
            with each(program, "pair", pairs) as pair:
                upper = program.variable("upper", pair + (pair & -gap) + gap)
                _order_pair(program, columns, row, upper ^ flip, upper)
            program.assign(gap, gap >> 1)
            program.assign(flip, gap)
        program.assign(half, half * 2)


def _order_pair(
    program: Program, columns: Sequence[Any], row: Expr, lower: Expr, upper: Expr
) -> None:
    pairs = [
        (program.variable("a", column[row, lower]), program.variable("b", column[row, upper]))
        for column in columns
    ]
    swap = precedes([b for _, b in pairs], [a for a, _ in pairs])
    for column, (a, b) in zip(columns, pairs, strict=True):
        program.store(column, [row, lower], tirx.Select(swap, b, a))
        program.store(column, [row, upper], tirx.Select(swap, a, b))
