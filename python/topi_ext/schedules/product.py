"""A matrix product with an elementwise epilogue, as the schedules of every target see it."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import tvm
from tvm import tirx

from topi_ext.compute.arithmetic import Expr
from topi_ext.compute.nn.matmul import Arithmetic, terms_of
from topi_ext.core.roles import Role
from topi_ext.core.spec import as_index
from topi_ext.schedules.formula import Formula, expanded
from topi_ext.schedules.lowering import ir


class Product(NamedTuple):
    #: (*batch, *rows, *depth). For a convolution it is the im2col matrix, which is never stored.
    lhs: Formula
    #: (*batch, *rows, columns)
    sums: Formula
    #: It reads `sums` in place. With no epilogue it is a copy, to the same buffer.
    out: Formula

    @staticmethod
    def of(stages: Sequence[Formula]) -> Product | None:
        """The product, if that is what a layer's stages are."""
        named = {stage.facts.role: stage for stage in stages}
        heads = [stage for stage in stages if stage.steps]
        if [head.facts.role for head in heads] != [Role.PRODUCT] or Role.PANELS in named:
            return None
        (sums,), out = heads, expanded(stages[-1], stages)
        if not out.reads_in_place(sums.buffer):
            return None
        return Product(lhs_of(named[Role.LHS], stages), sums, out)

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
        return ir.redirect(self.out.at(index), {self.sums.buffer: lambda _: total})

    def store(self, index: Sequence[Expr], total: Expr) -> tirx.BufferStore:
        return tirx.BufferStore(self.out.buffer, self.epilogue(index, total), index)


def lhs_of(stage: Formula, stages: Sequence[Formula]) -> Formula:
    """An axis of one tap is dropped from the indices, so a pointwise layer reads in place."""
    taps = zip(stage.axes[-3:-1], stage.shape[-3:-1], strict=True)
    zeros = {axis: as_index(0) for axis, size in taps if ir.constant(size) == 1}

    def plain(load: Any) -> Expr:
        indices = (ir.substitute(n, zeros) for n in load.indices)
        pairs = zip(load.indices, indices, strict=True)
        return load.source[tuple(a if a.same_as(b) else ir.simplify(b) for a, b in pairs)]

    value = ir.rewrite(stage.value, tvm.ir.TensorLoad, lambda x: plain(x) if x.indices else x)
    return expanded(dataclasses.replace(stage, value=value), stages)


def _sizes(stage: Formula) -> list[Expr]:
    return [*map(as_index, stage.shape)]
