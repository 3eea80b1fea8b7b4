"""A matrix product with an elementwise epilogue, as the schedules of every target see it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from topi_ext.compute.arithmetic import Expr
from topi_ext.compute.nn.matmul import Arithmetic, terms_of
from topi_ext.core.roles import Role
from topi_ext.core.spec import as_index
from topi_ext.schedules.formula import Formula
from topi_ext.schedules.lowering import ir


class Product(NamedTuple):
    #: (*batch, *rows, *depth). For a convolution it is the im2col matrix, which is never stored.
    lhs: Formula
    #: (*batch, *rows, columns)
    sums: Formula
    #: It reads `sums` in place, or is `sums` itself.
    out: Formula

    @staticmethod
    def of(stages: Sequence[Formula]) -> Product | None:
        """The product, if that is what a layer's stages are."""
        named = {stage.facts.role: stage for stage in stages if stage.facts.role}
        plain = [stage for stage in stages if not stage.facts.role]
        if sum(stage.facts.role == Role.PRODUCT for stage in stages) != 1 or Role.PANELS in named:
            return None
        if any(stage.steps for stage in plain):
            return None

        def with_plain_stages(stage: Formula) -> Formula:
            for other in reversed(plain):
                stage = stage.inlining([other])
            return stage

        sums, out = named[Role.PRODUCT], with_plain_stages(stages[-1])
        if out is not sums and not out.reads_in_place(sums.buffer):
            return None
        return Product(with_plain_stages(named[Role.LHS]), sums, out)

    @property
    def batch(self) -> list[Expr]:
        return _sizes(self.sums)[: self.sums.facts.batch]

    @property
    def rows(self) -> list[Expr]:
        return _sizes(self.sums)[self.sums.facts.batch : -1]

    @property
    def row_count(self) -> Expr:
        return math.prod(self.rows, start=as_index(1))

    @property
    def columns(self) -> Expr:
        return _sizes(self.sums)[-1]

    @property
    def depth(self) -> list[Expr]:
        return _sizes(self.lhs)[len(self.sums.shape) - 1 :]

    @property
    def panels(self) -> Any:
        """The buffer of the rhs, as `Role.PANELS`."""
        (panels,) = (source for source in self.sums.sources if not source.same_as(self.lhs.buffer))
        return panels

    @property
    def arithmetic(self) -> Arithmetic:
        return Arithmetic(self.lhs.dtype, str(self.panels.dtype), terms_of(self.panels))

    def epilogue(self, index: Sequence[Expr], total: Expr) -> Expr:
        """The output's element at `index`, from its sum."""
        if self.out is self.sums:
            return total
        return ir.redirect(self.out.at(index), {self.sums.buffer: lambda _: total})


def _sizes(stage: Formula) -> list[Expr]:
    return [*map(as_index, stage.shape)]
