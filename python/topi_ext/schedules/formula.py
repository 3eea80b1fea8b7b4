"""A function's stages as formulas, which can be composed and placed in any loops."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import tvm
from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr
from topi_ext.core.roles import Facts, Role
from topi_ext.core.spec import Spec, as_index
from topi_ext.schedules.lowering import ir

#: A size that is known only at run time is taken to be about this.
UNKNOWN_SIZE = 64
#: Inlining doubles an expression at each value that is used twice; this stops the doubling.
_INLINED_LOADS = 48


@dataclasses.dataclass(frozen=True, eq=False)
class Formula:
    """`buffer[axes] = value`; or, with `steps`, the values of all steps combined with `init`."""

    buffer: Any
    axes: Sequence[Any]
    value: Expr
    facts: Facts
    steps: Sequence[tuple[Any, Expr]] = ()
    init: Expr | None = None
    #: "sum", "prod", "max", "min" or "other", and its function of the total so far and a term.
    reducer: str = "sum"
    combine: Callable[[Expr, Expr], Expr] = tirx.Add

    @staticmethod
    def copy(buffer: Any) -> Formula:
        """The formula that reads a buffer as it is."""
        axes = [tirx.Var("i", "int64") for _ in buffer.shape]
        return Formula(buffer, axes, tirx.BufferLoad(buffer, axes), Facts())

    @property
    def shape(self) -> tuple[Any, ...]:
        """A size that is known is an int."""
        return Spec.of(self.buffer).shape

    @property
    def dtype(self) -> str:
        return str(self.buffer.dtype)

    @functools.cached_property
    def loads(self) -> list[tvm.ir.TensorLoad]:
        return ir.collect(self.value, tvm.ir.TensorLoad)

    @functools.cached_property
    def sources(self) -> dict[Any, None]:
        return dict.fromkeys(load.source for load in self.loads)

    @property
    def work(self) -> int:
        return volume([*self.shape, *(extent for _, extent in self.steps)])

    @functools.cached_property
    def moved(self) -> list[tvm.ir.TensorLoad] | None:
        """If it only moves elements about, the loads that they come from."""
        return None if self.steps else _moved(self.value)

    def bound(self, expr: Expr, indices: Sequence[Expr]) -> Expr:
        """One of its expressions, for the element at `indices`."""
        return ir.substitute(expr, dict(zip(self.axes, map(as_index, indices), strict=True)))

    def at(self, indices: Sequence[Expr]) -> Expr:
        return self.bound(self.value, indices)

    def inlining(self, others: Iterable[Formula]) -> Formula:
        readers = {other.buffer: other.at for other in others if other.buffer in self.sources}
        return (
            dataclasses.replace(self, value=ir.redirect(self.value, readers)) if readers else self
        )

    def reads_in_place(self, buffer: Any, axes: int | None = None) -> bool:
        """Whether it reads `buffer` at its own indices, on the first `axes` or on all of them."""
        if axes is None and len(buffer.shape) != len(self.axes):
            return False
        count = len(self.axes) if axes is None else axes
        if min(len(buffer.shape), len(self.axes)) < count:
            return False
        sizes = list(zip(buffer.shape, self.shape, strict=False))[:count]
        return all(ir.same(a, b) for a, b in sizes) and all(
            ir.constant(size) == 1 or index.same_as(axis)
            for load in self.loads
            if load.source.same_as(buffer)
            for index, axis, size in list(zip(load.indices, self.axes, self.shape, strict=False))[
                :count
            ]
        )

    def renamed(self, names: Mapping[Any, Any]) -> Formula:
        """With other buffers and symbolic sizes."""
        steps = [(var, ir.substitute(extent, names)) for var, extent in self.steps]
        value = ir.substitute(self.value, names)
        return dataclasses.replace(self, buffer=names[self.buffer], value=value, steps=steps)

    def declare(self, tensors: Mapping[Any, te.Tensor]) -> te.Tensor:
        """As a TE stage that reads `tensors` in place of its buffers."""

        def element(*index: Expr) -> Expr:
            steps = [te.reduce_axis((as_index(0), extent), "k") for _, extent in self.steps]
            renamed = {old: new.var for (old, _), new in zip(self.steps, steps, strict=True)}
            value = ir.substitute(
                self.value, {**renamed, **dict(zip(self.axes, index, strict=True))}
            )
            value = ir.redirect(value, {b: lambda at, b=b: tensors[b](*at) for b in self.sources})
            if not steps:
                return value
            return te.comm_reducer(lambda a, b: self.combine(a, b), lambda _: self.init)(
                value, axis=steps
            )

        notes = self.facts.annotation() if self.facts.role else None
        return te.compute([*map(as_index, self.shape)], element, self.buffer.name, attrs=notes)


def inlined(stages: Sequence[Formula], kept: Collection[Any]) -> list[Formula]:
    """`stages`, less those that are better computed where they are read."""
    stages = list(stages)
    for original in list(stages):
        stage = next(stage for stage in stages if stage.buffer.same_as(original.buffer))
        readers = [other for other in stages if stage.buffer in other.sources]
        uses = (sum(x.source.same_as(stage.buffer) for x in other.loads) for other in readers)
        copies = len(stage.loads) * max(uses, default=1)
        if stage.steps or stage.buffer in kept or copies > _INLINED_LOADS:
            continue
        # A value that is broadcast, like a squeeze-and-excite gate, would be computed many times.
        repeated = any(other.work > stage.work for other in readers)
        repeated |= any(other.steps for other in readers) and len(readers) > 1
        if stage.moved is not None or stage.facts.role == Role.CONVERTED or not repeated:
            stages = [other.inlining([stage]) for other in stages if other is not stage]
    return stages


def expanded(stage: Formula, stages: Sequence[Formula]) -> Formula:
    """`stage` in terms of tensors and reductions alone. A reduction stands as a copy of itself."""
    if stage.steps:
        return Formula.copy(stage.buffer)
    for other in reversed(stages):
        stage = stage if other.steps else stage.inlining([other])
    return stage


def volume(sizes: Iterable[Expr]) -> int:
    return math.prod(UNKNOWN_SIZE if ir.constant(n) is None else int(n) for n in sizes)


def is_contiguous(load: tvm.ir.TensorLoad, var: Any) -> bool:
    """Whether `var` moves the load along its buffer's innermost axis, if it moves it at all."""
    long = [
        n for n, size in zip(load.indices, load.source.shape, strict=True) if ir.constant(size) != 1
    ]
    return not any(ir.mentions(index, var) for index in long[:-1])


def _moved(value: Expr) -> list[tvm.ir.TensorLoad] | None:
    if isinstance(value, tvm.ir.TensorLoad):
        return [value]
    if isinstance(value, tirx.FloatImm | tirx.IntImm):
        return []
    if not ir.is_choice(value):
        return None
    first, second = map(_moved, value.args[1:])
    return None if first is None or second is None else first + second
