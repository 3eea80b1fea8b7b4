"""The stages of mask pasting as formulas, which each target places in loops of its own."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tvm

from topi_ext.compute.arithmetic import Expr
from topi_ext.compute.program import Program
from topi_ext.core.roles import Role
from topi_ext.core.spec import as_index
from topi_ext.schedules.kernel import Kernel
from topi_ext.schedules.lowering import ir
from topi_ext.schedules.stage import Stage

#: For `ir.redirect`: what stands for each table's entries.
Readers = Mapping[Any, Callable[[Sequence[Expr]], Expr]]


class Pasting:
    """`arithmetic` rewrites each formula of the geometry, for a target that would round it anew."""

    def __init__(self, kernel: Kernel, arithmetic: Callable[[Expr], Expr] = lambda x: x) -> None:
        self.kernel, self._arithmetic = kernel, arithmetic
        self.out, self.stretched = kernel[Role.OUT], kernel[Role.STRETCHED]
        self.boxes, self.height, self.width = map(as_index, self.out.shape)
        choice = self.out.value
        #: The output's formula within the box, and its value outside.
        self._inside, self.zero = choice.args[1:]

    def bind_box(self, program: Program, box: Expr) -> Readers:
        """Put the tables of the whole box in variables."""
        tables = [table for table in self.kernel.tables if not table.facts.axis]
        return self._bind(program, [*tables, *self.kernel.having(Role.SPAN)], [box], {})

    def bind_taps(
        self, program: Program, axis: str, box: Expr, at: Expr, known: Readers
    ) -> Readers:
        """The same for one "row" or "col" of the image. The result includes `known`."""
        tables = [table for table in self.kernel.tables if table.facts.axis == axis]
        return self._bind(program, tables, [box, at], known)

    def spans(self, known: Readers) -> list[list[Expr]]:
        """The first row and the one past the last that the box covers, and then its columns."""
        return [
            [as_index(known[span.buffer]([0, end])) for end in (0, 1)]
            for span in self.kernel.on_both_axes(Role.SPAN)
        ]

    def taps(self, axis: str) -> list[Stage]:
        """The pixels and the weights along an axis."""
        tables = self.kernel.having(Role.PIXEL, Role.WEIGHT)
        return [table for table in tables if table.facts.axis == axis]

    def lines(self, place: Sequence[Expr], known: Readers) -> list[Expr]:
        """The two lines of the mask that a pixel reads."""
        return [ir.redirect(read.indices[1], known) for read in self._reads(place)]

    def value(self, place: Sequence[Expr], known: Readers, lines: Sequence[Expr]) -> Expr:
        """A pixel within the box, from the values of its two stretched lines."""
        values = iter(lines)
        inside = self.out.bound(self._inside, place)
        inside = ir.redirect(inside, {self.stretched.buffer: lambda _: next(values)})
        return ir.redirect(inside, known)

    def _reads(self, place: Sequence[Expr]) -> list[tvm.ir.TensorLoad]:
        loads = ir.collect(self.out.bound(self._inside, place), tvm.ir.TensorLoad)
        return [load for load in loads if load.source.same_as(self.stretched.buffer)]

    def _bind(
        self, program: Program, tables: Sequence[Stage], first: Sequence[Expr], known: Readers
    ) -> Readers:
        readers = dict(known)
        for table in tables:
            entries = (table.at([*first, *rest]) for rest in np.ndindex(table.shape[len(first) :]))
            values = [self._arithmetic(ir.redirect(entry, readers)) for entry in entries]
            held = [program.bind(table.buffer.name, value) for value in values]
            readers[table.buffer] = functools.partial(_entry, held)
        return readers


def _entry(held: Sequence[Expr], index: Sequence[Expr]) -> Expr:
    return held[int(index[-1]) if len(held) > 1 else 0]
