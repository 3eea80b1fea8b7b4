"""`compute.detection.ranking.rank` on a CPU: gather the best candidates, and sort them by radix."""

from collections.abc import Callable, Mapping
from typing import Any

from tvm import tirx

from topi_ext.compute.arithmetic import Expr
from topi_ext.compute.detection.ranking import DROPPED, candidate, leading_bits
from topi_ext.compute.program import Program
from topi_ext.core.spec import as_index

_DIGIT_BITS = 8
_DIGITS = 2**_DIGIT_BITS
#: Up to this many entries, insertion is quicker than clearing and summing the tallies.
_FEW = 40


class Sorter:
    """A list of indices below 2**32, and a stable sort of it."""

    def __init__(self, program: Program, capacity: Expr) -> None:
        self._program = program
        # An entry is 32 bits of a key above an index. Each pass moves them to the other half.
        self._half = as_index(capacity) + 1
        self._entries = program.allocate("entries", [self._half * 2], "int64")
        self._tally = program.allocate("tally", [_DIGITS], "int32")
        self._start = program.variable("start", 0)

    def put(self, place: Expr, index: Expr) -> None:
        self._program.store(self._entries, [self._start + place], index)

    def __getitem__(self, place: Expr) -> Expr:
        return candidate(self._entries[self._start + place])

    def sort(self, count: Expr, key: Callable[[Expr], Expr], words: int) -> None:
        """Sort by the lowest one or two 32-bit words of `key(index)`, as an unsigned number."""
        program, entries = self._program, self._entries
        count = program.bind("count", count)
        with program.when(count > 1), program.loop("word", words) as word:
            start = program.bind("start", self._start)
            ones, zeros = program.variable("ones", 0), program.variable("zeros", 0)
            with program.loop("n", count) as n:
                index = program.let(candidate(entries[start + n]))
                entry = program.let(key(index) >> word * 32 << 32 | index)
                program.store(entries, [start + n], entry)
                program.assign(ones, ones | entry)
                program.assign(zeros, zeros | ~entry)
            with program.when(count <= _FEW):
                self._insert(start, count)
            with program.when(count > _FEW), program.loop("digit", 32 // _DIGIT_BITS) as digit:
                shift = digit * _DIGIT_BITS + 32
                # A digit that all the keys share needs no pass.
                with program.when((ones & zeros) >> shift & _DIGITS - 1 != 0):
                    self._distribute(count, shift)

    def _insert(self, start: Expr, count: Expr) -> None:
        program, entries = self._program, self._entries

        def word(entry: Expr) -> Expr:
            return (entry >> 32).astype("uint32")

        with program.loop("n", count) as n:
            entry, place = program.let(entries[start + n]), program.variable("place", start + n)
            with program.repeat_while(
                tirx.if_then_else(place > start, word(entries[place - 1]) > word(entry), False)
            ):
                program.store(entries, [place], entries[place - 1])
                program.assign(place, place - 1)
            program.store(entries, [place], entry)

    def _distribute(self, count: Expr, shift: Expr) -> None:
        program, entries, tally = self._program, self._entries, self._tally
        source = program.bind("source", self._start)
        program.assign(self._start, self._half - source)
        target = program.bind("target", self._start)
        with program.loop("digit", _DIGITS) as digit:
            program.store(tally, [digit], 0)
        with program.loop("n", count) as n:
            digit = program.let(entries[source + n] >> shift & _DIGITS - 1)
            program.store(tally, [digit], tally[digit] + 1)
        total = program.variable("total", tirx.const(0, "int32"))
        with program.loop("digit", _DIGITS) as digit:
            before = program.let(total)
            program.assign(total, total + tally[digit])
            program.store(tally, [digit], before)
        with program.loop("n", count) as n:
            entry = program.let(entries[source + n])
            digit = program.let(entry >> shift & _DIGITS - 1)
            place = program.let(tally[digit])
            program.store(tally, [digit], place + 1)
            program.store(entries, [target + as_index(place)], entry)


def rank(program: Program, at: Mapping[str, Any]) -> None:
    keys = at["keys"]
    lists, size = keys.shape
    bits = 64 if str(keys.dtype) == "int64" else 32
    with program.parallel("list", lists) as row:
        sorter = Sorter(program, size)
        floor = program.variable("floor", tirx.const(DROPPED, "int32"))
        if "top_k" in at:
            _raise_floor(program, keys, row, floor, at["top_k"])
        live = program.variable("live", 0)
        with program.loop("n", size) as n:
            # Stored whether it is wanted or not, since a branch would often be mispredicted.
            sorter.put(live, n)
            program.assign(live, live + as_index(leading_bits(keys[row, n]) > floor))
        # Flipping all but the sign turns the largest key into the least unsigned number.
        flip = as_index(2 ** (bits - 1) - 1)
        sorter.sort(live, lambda index: as_index(keys[row, index]) ^ flip, bits // 32)
        with program.counted("n", live) as n:
            program.store(at["order"], [row, n], sorter[n])
        program.store(at["count"], [row], live)


def _raise_floor(program: Program, keys: Any, row: Expr, floor: Expr, top_k: Expr) -> None:
    """By bisection, while `top_k` keys stay above it and many more than that do."""
    lift, remaining = program.variable("lift", 2**31), program.variable("remaining", keys.shape[1])
    with program.repeat_while(tirx.And(lift > 1, remaining > top_k + top_k // 4)):
        trial = program.variable("trial", (as_index(floor) + lift).astype("int32"))
        above = program.variable("above", tirx.const(0, "int32"))
        with program.loop("n", keys.shape[1]) as n:
            program.assign(above, above + (leading_bits(keys[row, n]) > trial).astype("int32"))
        with program.when(as_index(above) >= top_k):
            program.assign(floor, trial)
            program.assign(remaining, as_index(above))
        program.assign(lift, lift >> 1)
