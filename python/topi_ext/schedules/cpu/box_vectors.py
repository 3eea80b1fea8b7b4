"""Boxes laid out so that a CPU compares one box with a vector of them."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from tvm import tirx

from topi_ext.compute.arithmetic import Expr
from topi_ext.compute.detection.overlap import Box, Let, Overlap, with_lets
from topi_ext.compute.program import Program
from topi_ext.schedules.cpu.vectors import mask


class BoxVectors:
    """The columns of boxes, a vector after another. An area of NaN marks a box as struck out."""

    def __init__(
        self, program: Program, overlap: Overlap, capacity: Expr, lanes: int, dtype: str
    ) -> None:
        self.program, self.overlap, self.lanes, self.dtype = program, overlap, lanes, dtype
        self.capacity, self.bits = capacity, lanes.bit_length() - 1
        shape = self.vectors(capacity) + 1, overlap.width, lanes
        self._columns = program.allocate("boxes", shape, dtype)

    def vectors(self, count: Expr) -> Expr:
        return count + (self.lanes - 1) >> self.bits

    def in_lane(self, vector: Expr, lane: Expr) -> list[Expr]:
        return [self._columns[vector, n, lane] for n in range(self.overlap.width)]

    def __getitem__(self, place: Expr) -> list[Expr]:
        return self.in_lane(place >> self.bits, place & self.lanes - 1)

    def put(self, place: Expr, box: Sequence[Expr]) -> None:
        for n, value in enumerate(box):
            self.program.store(
                self._columns, [place >> self.bits, n, place & self.lanes - 1], value
            )

    def pad(self, count: Expr) -> None:
        """Before `count` boxes are put: strike out the lanes that will be left over."""
        for n in range(self.overlap.width):
            value = self.constant(math.nan if n == self.overlap.width - 1 else 0)
            with self.program.lanes(self.lanes) as lane:
                self.program.store(self._columns, [count >> self.bits, n, lane], value)

    def constant(self, value: float) -> Any:
        return tirx.const(value, self.dtype)

    def strike(self, own: Box, vector: Expr, threshold: Expr) -> None:
        """Strike out each box of one vector that `own` drops, whether it is better or worse."""
        program, overlap = self.program, self.overlap

        def marked(lane: Expr, let: Let) -> Expr:
            other = self.in_lane(vector, lane)
            drops = overlap.drops(own, other, threshold, let)
            # Added, since a choice would become a masked store, which is slow on AMD.
            return other[-1] + tirx.Select(drops, self.constant(math.nan), self.constant(0))

        def at_risk(lane: Expr) -> Expr:
            other = self.in_lane(vector, lane)
            return tirx.And(stands(other), overlap.may_drop(own, other, threshold))

        worth = mask(program, self.lanes, at_risk) != 0 if overlap.is_costly else tirx.const(True)
        with program.when(worth), program.lanes(self.lanes) as lane:
            area = with_lets(functools.partial(marked, lane))
            program.store(self._columns, [vector, overlap.width - 1, lane], area)


def stands(box: Box) -> Expr:
    return box[-1] >= tirx.const(-math.inf, box[-1].ty.dtype)  # TVM cannot vectorise isnan.
