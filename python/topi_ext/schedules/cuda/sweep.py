"""`compute.detection.sweep.Sweep` on a GPU: overlaps as bit masks, and then a short reduction.

A list is taken a panel of candidates at a time, so the masks do not grow with its square. One
kernel compares the panel with itself and with the boxes kept so far, 64 by 64 boxes to a block.
The next reads the masks in order, a block to a list, and adds to the kept boxes.
"""

from typing import Any

from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr, ceil_div, clamp, unravel
from topi_ext.compute.detection.overlap import Overlap
from topi_ext.compute.detection.ranking import candidate
from topi_ext.compute.detection.steps import Semantics
from topi_ext.compute.detection.sweep import most_kept, read_box
from topi_ext.compute.program import Program
from topi_ext.core.spec import as_index
from topi_ext.schedules.cuda.launch import ROLLED, WARP, count_bits, declare, launch

#: The boxes that one mask stands for.
WORD = 64
#: The boxes kept from earlier panels are dealt out to this many blocks for each word of the panel.
_KEPT_BLOCKS = 8
#: Past this many lists, panels narrow in proportion, down to a quarter of their width.
_FEW_LISTS = 16


class MaskedSweep:
    def __init__(self, program: Program, semantics: Semantics, panel: int) -> None:
        self.program, self.at = program, semantics.operands
        at, fixed = self.at, semantics.settings["gpu_threshold"]
        self.overlap = Overlap.from_json(semantics.settings["overlap"])
        limit = at["limits"][0] if fixed is None else tirx.const(fixed, at["limits"].dtype)
        self.threshold = self.overlap.threshold(limit, str(at["corners"].dtype))
        self.lists, self.most_words = at["picks"].shape[0], panel // WORD
        fair = self.most_words * _FEW_LISTS // te.max(self.lists, _FEW_LISTS)
        widest = te.max(fair, ceil_div(self.most_words, 4))
        self.words = clamp(ceil_div(at["size"], WORD), 1, widest)
        # For each candidate of the panel: its overlaps in each block of kept boxes, then each word.
        shape = (self.lists, self.words + _KEPT_BLOCKS, self.words * WORD)
        self.masks = declare("overlaps", shape, "uint64")

    def run(self, threads: int) -> None:
        panels = te.max(ceil_div(self.at["size"], self.words * WORD), 1)
        with self.program.loop("panel", panels) as panel:
            self._compare(panel * self.words * WORD)
            self._reduce(panel * self.words * WORD, threads)

    def _progress(self, row: Expr, start: Expr) -> tuple[Expr, Expr, Expr]:
        """The boxes kept before `start`, the most to keep, and the candidates left from there."""
        program, at = self.program, self.at
        kept = program.variable("kept", tirx.if_then_else(start > 0, at["count"][row], as_index(0)))
        most = program.variable("most", most_kept(at["limits"], at["picks"].shape[1]))
        remaining = te.min(at["ranked"][row], at["size"]) - start
        return (
            kept,
            most,
            program.variable("remaining", tirx.Select(kept < most, remaining, as_index(0))),
        )

    def _suppressors(self, kept: Expr, start: Expr) -> Expr:
        """How many boxes of earlier panels can drop one of this panel."""
        return kept if self.overlap.is_greedy else start

    def _read_box(self, row: Expr, index: Expr) -> list[Expr]:
        """A box's columns; and its class, if there are classes."""
        at, program = self.at, self.program
        image, index = row // te.max(at["lists_per_image"], 1), program.variable("index", index)
        labels = [as_index(at["classes"][index])] if "classes" in at else []
        columns = read_box(program, self.overlap, at["corners"], image, index)
        return [*map(program.let, columns + labels)]

    def _compare(self, start: Expr) -> None:
        program, at, grid = (
            self.program,
            self.at,
            (self.lists, self.words + _KEPT_BLOCKS, self.words),
        )
        tasks = grid[0] * grid[1] * grid[2]
        with launch(program, tasks, WORD) as block, block.tasks(tasks) as task:
            row, line, word = (program.variable("place", n) for n in unravel(task, grid))
            kept, _, remaining = self._progress(row, start)
            in_panel, lane = line >= _KEPT_BLOCKS, block.thread
            suppressors = self._suppressors(kept, start)
            kept_tiles = ceil_div(ceil_div(suppressors, WORD) - line, _KEPT_BLOCKS)
            tiles = program.variable(
                "tiles", tirx.Select(in_panel, as_index(line - _KEPT_BLOCKS <= word), kept_tiles)
            )

            def ranked(position: Expr) -> Expr:
                return candidate(at["order"][row, start + te.min(position, remaining - 1)])

            with program.when(tirx.And(word * WORD < remaining, tiles > 0)):
                own = self._read_box(row, ranked(word * WORD + lane))
                others = [block.shared("others", [WORD], str(x.ty.dtype)) for x in own]
                bits = program.variable("bits", _mask(0))
                with program.loop("tile", tiles) as tile:
                    pick = te.min((tile * _KEPT_BLOCKS + line) * WORD + lane, suppressors - 1)
                    greedy = self.overlap.is_greedy
                    earlier = (
                        at["picks"][row, pick] if greedy else candidate(at["order"][row, pick])
                    )
                    index = tirx.if_then_else(
                        in_panel, ranked((line - _KEPT_BLOCKS) * WORD + lane), earlier
                    )
                    for column, value in zip(others, self._read_box(row, index), strict=True):
                        program.store(column, [lane], value)
                    block.barrier()
                    self._mark_overlaps(own, others, bits)
                    block.barrier()
                with program.when(line - _KEPT_BLOCKS == word):
                    # A box's own bit says that it cannot be kept.
                    area = own[self.overlap.width - 1]
                    unfit = tirx.Or(tirx.isnan(area), word * WORD + lane >= remaining)
                    program.assign(bits, bits & ~_bit(lane) | _mask(unfit) << _mask(lane))
                program.store(self.masks, [row, line, word * WORD + lane], bits)

    def _mark_overlaps(self, own: list[Expr], others: list[Any], bits: Expr) -> None:
        program, overlap, width = self.program, self.overlap, self.overlap.width
        threshold = program.variable("threshold", self.threshold)
        with program.loop("other", WORD, *[ROLLED] * overlap.is_costly) as n:
            other = [column[n] for column in others]
            pair = other[:width], own[:width], threshold
            alike = (a == b for a, b in zip(own[width:], other[width:], strict=True))
            # Most pairs are apart, and an exact division is slow.
            with program.when(tirx.all(overlap.may_drop(*pair), *alike)):
                drops = overlap.drops(*pair, program.let)
                program.assign(bits, bits | _mask(drops) << _mask(n))

    def _reduce(self, start: Expr, threads: int) -> None:
        program, at = self.program, self.at
        with launch(program, self.lists, threads) as block, block.tasks(self.lists) as row:
            chosen = block.shared("chosen", [self.most_words], "uint64")
            diagonal = block.shared("diagonal", [WORD], "uint64")
            votes = block.shared("votes", [threads // WARP], "uint32")
            kept, most, remaining = self._progress(row, start)
            suppressors = self._suppressors(kept, start)
            kept_blocks = program.variable(
                "kept_blocks", te.min(ceil_div(suppressors, WORD), _KEPT_BLOCKS)
            )
            words = program.variable("words", te.min(ceil_div(remaining, WORD), self.words))
            word, thread = program.variable("word", 0), block.thread
            lane = thread % WORD
            with program.repeat_while(tirx.And(word < words, kept < most)):
                position, hits = word * WORD + lane, program.variable("hits", _mask(0))
                with block.strided("kept_block", kept_blocks, team=WORD) as n:
                    program.assign(hits, hits | self.masks[row, n, position])
                with block.strided("earlier", word, team=WORD) as n:
                    mask = self.masks[row, _KEPT_BLOCKS + n, position]
                    mask = mask & chosen[n] if self.overlap.is_greedy else mask
                    program.assign(hits, hits | mask)
                vote = program.variable("vote", _ballot(hits != _mask(0)))
                with program.when(thread % WARP == 0):
                    program.store(votes, [thread // WARP], vote)
                with block.each("n", WORD) as n:
                    program.store(diagonal, [n], self.masks[row, _KEPT_BLOCKS + word, position])
                with program.when(thread < WORD):
                    bits = self._choose(votes, diagonal)
                    place = program.variable(
                        "place", kept + count_bits(bits & _bit(lane) - _mask(1))
                    )
                    with program.when(tirx.And(bits & _bit(lane) != _mask(0), place < most)):
                        index = candidate(at["order"][row, start + position])
                        program.store(at["picks"], [row, place], index)
                    with program.when(thread == 0):
                        program.store(chosen, [word], bits)
                block.barrier()
                program.assign(kept, te.min(kept + count_bits(chosen[word]), most))
                program.assign(word, word + 1)
            block.barrier()
            with block.strided("once", 1):
                program.store(at["count"], [row], kept)

    def _choose(self, votes: Any, diagonal: Any) -> Expr:
        """The boxes of one word that are kept, given those that earlier boxes have struck out."""
        program = self.program
        struck, bits = (program.variable(name, _mask(0)) for name in ("struck", "bits"))
        with program.unrolled("warp", int(votes.shape[0])) as warp:
            program.assign(struck, struck | _mask(votes[warp]) << _mask(warp % 2 * WARP))
        with program.loop("n", WORD) as n:
            earlier = bits if self.overlap.is_greedy else _bit(n) - _mask(1)
            against = diagonal[n] & (earlier | _bit(n)) | struck & _bit(n)
            program.assign(bits, bits | _mask(against == _mask(0)) << _mask(n))
        return bits


def _mask(value: Expr) -> Expr:
    return tirx.const(value, "uint64") if isinstance(value, int) else value.astype("uint64")


def _bit(number: Expr) -> Expr:
    return _mask(1) << _mask(number)


def _ballot(vote: Expr) -> Expr:
    every_lane = tirx.const(2**WARP - 1, "uint32")
    return tirx.call_extern("uint32", "__ballot_sync", every_lane, vote.astype("int32"))
