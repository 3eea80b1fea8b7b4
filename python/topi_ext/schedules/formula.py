"""A layer's stages as formulas, which can be composed with each other and placed in any loops."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, te, tirx

from topi_ext.compute.arithmetic import Expr
from topi_ext.compute.nn.reductions import COMBINERS
from topi_ext.core.roles import Facts
from topi_ext.core.spec import as_index
from topi_ext.schedules.lowering import ir
from topi_ext.schedules.stage import Stage

#: A size that is known only at run time is taken to be about this.
UNKNOWN_SIZE = 64
#: Inlining doubles an expression at each value that is used twice; this stops the doubling.
_INLINED_LOADS = 48
_REDUCERS = {tirx.Add: "sum", tirx.Mul: "prod", tirx.Max: "max", tirx.Min: "min"}


@dataclasses.dataclass(frozen=True, eq=False)
class Formula:
    """`buffer[axes] = value`; or, with `steps`, the values of all steps combined with `init`."""

    buffer: Any
    axes: Sequence[Any]
    value: Expr
    facts: Facts
    steps: Sequence[tuple[Any, Expr]] = ()
    init: Expr | None = None
    #: "sum", "prod", "max" or "min", and its function of the total so far and a term.
    reducer: str = "sum"
    combine: Callable[[Expr, Expr], Expr] = tirx.Add

    @property
    def shape(self) -> list[Expr]:
        return [*map(as_index, self.buffer.shape)]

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

    def at(self, indices: Sequence[Expr]) -> Expr:
        return ir.substitute(self.value, dict(zip(self.axes, map(as_index, indices), strict=True)))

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
        return te.compute(self.shape, element, self.buffer.name, attrs=notes)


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
        if stage.moved is not None or not repeated:
            stages = [other.inlining([stage]) for other in stages if other is not stage]
    return stages


def volume(sizes: Iterable[Expr]) -> int:
    return math.prod(UNKNOWN_SIZE if ir.constant(n) is None else int(n) for n in sizes)


def is_contiguous(load: tvm.ir.TensorLoad, var: Any) -> bool:
    """Whether `var` moves the load along its buffer's innermost axis, if it moves it at all."""
    long = [
        n for n, size in zip(load.indices, load.source.shape, strict=True) if ir.constant(size) != 1
    ]
    return not any(ir.mentions(index, var) for index in long[:-1])


def formulas(func: tirx.PrimFunc) -> list[Formula] | None:
    """The function's stages, if each is a plain `te.compute`."""
    if (
        not isinstance(func.body, s_tir.SBlockRealize)
        or func.body.block.iter_vars
        or func.body.block.match_buffers
    ):
        return None
    found = [formula_of(nest) for nest in ir.nests(func)]
    stages = [stage for stage in found if stage]
    return stages if len({stage.buffer for stage in stages}) == len(found) else None


def formula_of(nest: Any) -> Formula | None:
    loops = ir.perfect_nest(nest) if isinstance(nest, tirx.For) else []
    realize = loops[-1].body if loops else nest
    if not isinstance(realize, s_tir.SBlockRealize) or ir.constant(realize.predicate) != 1:
        return None
    block, store = realize.block, realize.block.body
    if not isinstance(store, tirx.BufferStore) or block.match_buffers:
        return None
    bindings = zip(loops, realize.iter_values, block.iter_vars, strict=False)
    whole = all(
        at.kind == tirx.ForKind.SERIAL
        and ir.constant(at.min) == 0
        and ir.same(at.extent, axis.dom.extent)
        and (at.loop_var.same_as(value) or ir.constant(at.extent) == 1)
        for at, value, axis in bindings
    )
    stage = Stage(Facts.of(block.annotations), block, block)
    axes = stage.axes if len(store.indices) else []
    extents = [
        axis.dom.extent for axis in block.iter_vars if axis.iter_type == tirx.IterVar.DataPar
    ]
    if (
        not whole
        or len(axes) != len(store.indices)
        or len(loops) not in (len(block.iter_vars), len(axes) + len(stage.steps))
    ):
        return None
    for axis, index, extent, size in zip(
        axes, store.indices, extents, store.buffer.shape, strict=False
    ):
        if not (ir.same(extent, size) and (axis.same_as(index) or ir.constant(size) == 1)):
            return None
    result = Formula(store.buffer, axes, store.value, stage.facts)
    if stage.steps:
        update = _update(store)
        if update is None or stage.init is None:
            return None
        term, reducer, combine = update
        result = Formula(
            store.buffer, axes, term, stage.facts, stage.steps, stage.init, reducer, combine
        )
    return None if store.buffer in result.sources else _widened(result)


def _update(store: tirx.BufferStore) -> tuple[Expr, str, Callable[[Expr, Expr], Expr]] | None:
    """The term that a reduction's step adds to its total, its reducer, and how they combine."""
    value, total = store.value, tirx.BufferLoad(store.buffer, store.indices)
    if type(value) in _REDUCERS and tvm_ffi.structural_equal(value.a, total):
        return value.b, _REDUCERS[type(value)], type(value)
    for reducer in ("max", "min") if isinstance(value, tirx.Let) else ():
        if tvm_ffi.structural_equal(value, COMBINERS[reducer](total, value.value)):
            return value.value, reducer, COMBINERS[reducer]
    return None


def _widened(stage: Formula) -> Formula:
    """With int64 axes, which a kernel that was written by hand often lacks."""
    own = [*stage.axes, *(var for var, _ in stage.steps)]
    wide = {var: tirx.Var(var.name, "int64") for var in own if str(var.ty.dtype) != "int64"}
    if not wide:
        return stage

    def read(load: tvm.ir.TensorLoad) -> Expr:
        bare = (n.value if isinstance(n, tirx.Cast) and n.value in new else n for n in load.indices)
        return tirx.BufferLoad(load.source, [*map(as_index, bare)])

    new = set(wide.values())
    value = ir.substitute(stage.value, {old: var.astype(old.ty.dtype) for old, var in wide.items()})
    return dataclasses.replace(
        stage,
        axes=[wide.get(var, var) for var in stage.axes],
        value=ir.rewrite(value, tvm.ir.TensorLoad, read),
        steps=[(wide.get(var, var), as_index(extent)) for var, extent in stage.steps],
    )


def _moved(value: Expr) -> list[tvm.ir.TensorLoad] | None:
    if isinstance(value, tvm.ir.TensorLoad):
        return [value]
    if isinstance(value, tirx.FloatImm | tirx.IntImm):
        return []
    if not ir.is_choice(value):
        return None
    first, second = map(_moved, value.args[1:])
    return None if first is None or second is None else first + second
