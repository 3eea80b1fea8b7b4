"""Putting candidates in order: best score first, and the lower index first among equals."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr, float_bits
from topi_ext.compute.detection.steps import Purpose, each, stepwise
from topi_ext.compute.program import Program
from topi_ext.core.spec import Spec, as_index

#: The key of a candidate that takes no part, such as a NaN. It is below that of every score.
DROPPED = -(2**31) + 1
MAX_CANDIDATES = 2**31 - 1

#: The candidates that take part are gathered in this many independent runs.
_RUNS = 128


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
    """Sort each row of `keys`, or at least its `top_k` best. The others cost next to nothing."""
    lists, size = map(as_index, keys.shape)
    run = (size + (_RUNS - 1)) // _RUNS
    wide = str(keys.dtype) == "int64"

    def body(program: Program, row: Expr, **at: Any) -> None:
        keys, order, count, starts = (at[name] for name in ("keys", "order", "count", "starts"))
        columns = [at["negated"], order] if wide else [order]

        def length(part: Expr) -> Expr:
            return te.min(run, size - part * run)

        def count_above(floor: Expr) -> Expr:
            """Also sets `starts` to the count before each run."""
            with each(program, "part", _RUNS) as part:
                tally = program.variable("tally", 0)
                with program.loop("n", length(part)) as n:
                    program.assign(
                        tally, tally + as_index(leading_bits(keys[row, part * run + n]) > floor)
                    )
                program.store(starts, [row, part], tally)
            with each(program, "once", 1):
                total = program.variable("total", 0)
                with program.loop("part", _RUNS) as part:
                    tally = program.variable("tally", starts[row, part])
                    program.store(starts, [row, part], total)
                    program.assign(total, total + tally)
                program.store(count, [row], total)
            return program.variable("above", count[row])

        floor = program.variable("floor", tirx.const(DROPPED, "int32"))
        if top_k is not None:
            # Raise the floor by bisection while enough keys stay above it.
            lift, remaining = program.variable("lift", 2**31), program.variable("remaining", size)
            with program.repeat_while(tirx.And(lift > 1, remaining > top_k + top_k // 4)):
                trial = program.variable("trial", (as_index(floor) + lift).astype("int32"))
                above = count_above(trial)
                with program.when(above >= top_k):
                    program.assign(floor, trial)
                    program.assign(remaining, above)
                program.assign(lift, lift >> 1)
        live = count_above(floor)
        with each(program, "part", _RUNS) as part:
            place = program.variable("place", starts[row, part])
            with program.loop("n", length(part)) as n:
                key = keys[row, part * run + n]
                with program.when(leading_bits(key) > floor):
                    for column, value in zip(columns, entry_of(key, part * run + n), strict=True):
                        program.store(column, [row, place], value)
                    program.assign(place, place + 1)
        sort(program, columns, row, live)

    shapes = {"order": (lists, size), "count": (lists,), "starts": (lists, _RUNS)}
    shapes |= {"negated": (lists, size)} if wide else {}
    outputs = {name: Spec(shape, "int64") for name, shape in shapes.items()}
    purpose = Purpose("rank", {} if top_k is None else {"top_k": top_k}, {})
    results = stepwise("rank", lists, {"keys": keys}, outputs, body, purpose)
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
