"""`compute.detection.ranking.rank` on a GPU: select by radix, sort short runs, and merge them."""

from collections.abc import Mapping, Sequence
from typing import Any

from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr, ceil_div, unravel
from topi_ext.compute.detection.ranking import (
    DROPPED,
    MAX_CANDIDATES,
    entry_of,
    leading_bits,
    precedes,
    sort,
)
from topi_ext.compute.detection.sweep import first_where
from topi_ext.compute.program import Program
from topi_ext.core.spec import as_index
from topi_ext.schedules.cuda.launch import Block, among_threads, atomic, declare, launch

_DIGIT_BITS = 8
_DIGITS = 2**_DIGIT_BITS
#: One pass merges 32 runs.
_FAN_IN_BITS = 5
_MERGE_THREADS = 128


def rank(program: Program, at: Mapping[str, Any], threads: int, run: int) -> list[Any]:
    """`run` candidates are sorted in one block's shared memory. Gives the kernels' workspace."""
    keys = at["keys"]
    # Merging goes back and forth between a column's two halves.
    columns = [
        declare(f"entries_{n}", (2, *keys.shape), "int64")
        for n, _ in enumerate(entry_of(keys[0, 0], as_index(0)))
    ]
    _select(program, at, columns, threads, run)
    _sort_runs(program, at["count"], columns, threads, run)
    _merge_runs(program, at, columns, run)
    return columns


def _select(
    program: Program, at: Mapping[str, Any], columns: Sequence[Any], threads: int, run: int
) -> None:
    """Gather the candidates that take part, in any order: no two entries are equal."""
    keys = at["keys"]
    lists, size = keys.shape
    with launch(program, lists, threads) as block, block.tasks(lists) as row:
        taken = block.shared("taken", [1], "int32")
        floor = _floor(block, keys, row, at["top_k"], run) if "top_k" in at else DROPPED
        with block.each("once", 1):
            program.store(taken, [0], 0)
        with block.each("n", size) as n:
            key = program.variable("key", keys[row, n])
            with program.when(as_index(leading_bits(key)) > floor):
                place = as_index(atomic(program, "Add", taken[0], 1))
                for column, value in zip(columns, entry_of(key, n), strict=True):
                    program.store(column, [0, row, place], value)
        with block.each("once", 1):
            program.store(at["count"], [row], as_index(taken[0]))


def _floor(block: Block, keys: Any, row: Expr, top_k: Expr, run: int) -> Expr:
    """Leading bits that the `top_k` best keys exceed, and not many others, a digit at a time."""
    program, size, bias = block.program, keys.shape[1], as_index(2**31)
    tally = block.shared("tally", [_DIGITS], "int32")
    # The last key wanted starts with `prefix`.
    # `above` keys are past that prefix, and `remaining` keys are not below it.
    prefix, shift = program.variable("prefix", 0), program.variable("shift", 32)
    above, remaining = program.variable("above", 0), program.variable("remaining", as_index(size))
    with program.repeat_while(tirx.And(shift > 0, remaining > te.max(top_k + top_k // 4, run))):
        program.assign(shift, shift - _DIGIT_BITS)
        with block.each("digit", _DIGITS) as digit:
            program.store(tally, [digit], 0)
        with block.each("n", size) as n:
            bits = program.variable("bits", as_index(leading_bits(keys[row, n])) + bias >> shift)
            with program.when(bits >> _DIGIT_BITS == prefix):
                atomic(program, "Add", tally[bits & _DIGITS - 1], 1)
        digit = program.variable("digit", _DIGITS - 1)
        program.assign(remaining, above + as_index(tally[_DIGITS - 1]))
        with program.repeat_while(tirx.And(digit > 0, remaining < top_k)):
            program.assign(above, remaining)
            program.assign(digit, digit - 1)
            program.assign(remaining, remaining + as_index(tally[digit]))
        program.assign(prefix, prefix * _DIGITS + digit)
        block.barrier()
    return program.variable("floor", te.max((prefix << shift) - bias - 1, as_index(DROPPED)))


def _sort_runs(
    program: Program, count: Any, columns: Sequence[Any], threads: int, run: int
) -> None:
    _, lists, size = columns[0].shape
    runs = te.max(ceil_div(size, run), 1)
    with launch(program, lists * runs, threads) as block, block.tasks(lists * runs) as task:
        row, number = unravel(task, (lists, runs))
        held = [block.shared("run", [1, run], "int64") for _ in columns]
        length = program.variable("length", te.min(count[row] - number * run, run))
        with block.each("n", length) as n:
            for column, copy in zip(columns, held, strict=True):
                program.store(copy, [0, n], column[0, row, number * run + n])
        with program.inside(lambda body: among_threads(body, block.thread, threads)):
            sort(program, held, as_index(0), length)
        with block.each("n", length) as n:
            for column, copy in zip(columns, held, strict=True):
                program.store(column, [0, row, number * run + n], copy[0, n])


def _merge_runs(program: Program, at: Mapping[str, Any], columns: Sequence[Any], run: int) -> None:
    """An entry's place in a group of runs is the number of entries before it in each of them."""
    _, lists, size = columns[0].shape
    spans = (run << bits for bits in range(_FAN_IN_BITS, 32, _FAN_IN_BITS))
    passes = sum((as_index(size > span) for span in spans if span < MAX_CANDIDATES), as_index(1))
    parts = te.max(ceil_div(size, _MERGE_THREADS), 1)
    with (
        program.loop("round", passes) as iteration,
        launch(program, lists * parts, _MERGE_THREADS) as block,
        block.tasks(lists * parts) as task,
    ):
        row, part = unravel(task, (lists, parts))
        count, half = program.variable("count", at["count"][row]), iteration & 1
        first = part * _MERGE_THREADS
        with block.strided("n", te.min(count - first, _MERGE_THREADS)) as offset:
            n = offset + first
            own = [program.variable("own", column[half, row, n]) for column in columns]

            def is_past(other: Expr) -> Expr:
                return tirx.Not(precedes([column[half, row, other] for column in columns], own))

            width = program.variable("width", as_index(run) << iteration * _FAN_IN_BITS)
            start = program.variable("start", n & -(width << _FAN_IN_BITS))
            stop = program.variable("stop", te.min(start + (width << _FAN_IN_BITS), count))
            place = program.variable("place", start)
            with program.repeat_while(start < stop):
                end = first_where(program, start, te.min(start + width, stop), is_past)
                program.assign(place, place + end - start)
                program.assign(start, start + width)
            program.store(at["order"], [row, place], own[-1])
            with program.when(iteration + 1 < passes):
                for column, value in zip(columns, own, strict=True):
                    program.store(column, [1 - half, row, place], value)
