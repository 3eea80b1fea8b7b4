"""What one thread does for one bin: its geometry once, then a few channels in registers."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from topi_ext.compute.arithmetic import Expr
from topi_ext.compute.program import Loop, Program
from topi_ext.core.checks import to_layout, to_nchw
from topi_ext.core.roles import Role
from topi_ext.core.spec import as_index
from topi_ext.schedules.cuda.stages import Reader, offsets, sources
from topi_ext.schedules.kernel import Kernel
from topi_ext.schedules.lowering.exact import exact
from topi_ext.schedules.lowering.ir import (
    collect,
    conditions,
    decide,
    mentions,
    redirect,
    rewrite,
    substitute,
)


class BinPooler:
    """Pools `depth` vectors of `vector` channels.

    `tables` says where the geometry is held, and `maps` where the features are, if they are staged.
    """

    def __init__(
        self,
        program: Program,
        kernel: Kernel,
        tables: Mapping[Any, Reader],
        depth: int,
        vector: int,
        maps: Mapping[Any, Reader] | None = None,
    ) -> None:
        self.program, self.layout, self.tables = program, kernel.layout, tables
        self.depth, self.vector = depth, vector
        self.total, self.pooled, self.out = kernel.having(Role.TOTAL, Role.POOLED, Role.OUT)
        self.maps = maps or {stage.buffer: stage.at for stage in kernel.having(Role.FEATURES)}
        #: In a formula, these stand for a channel and for the place of its sum in the registers.
        self.channel, self.slot = tirx.Var("channel", "int64"), tirx.Var("slot", "int64")

    def pool(self, box: Expr, row: Expr, col: Expr, first: Callable[[Expr], Expr]) -> None:
        """`first(n)` is the channel at which the thread's nth vector starts."""
        program, total, place = self.program, self.total, (box, self.channel, row, col)
        sums = program.allocate("sums", [self.depth * self.vector], total.dtype, "local")
        readers = {**self.tables, total.buffer: lambda _: sums[self.slot]}
        if total.init is not None:
            self._store_channels(sums, [self.slot], total.init, first)

        value, steps = redirect(total.at(place), readers), [step for step, _ in total.steps]
        value = total.combine(sums[self.slot], value) if steps else value
        with contextlib.ExitStack() as loops:
            for level, (step, extent) in enumerate(total.steps):
                value = self._hoist(value, steps[level:])
                # Lowering crashes on a loop whose extent is a load from shared memory.
                extent = self._hoist(redirect(total.bound(extent, place), readers))
                at = loops.enter_context(program.loop(step.name, extent))
                value = substitute(value, {step: at})
            self._store_channels(sums, [self.slot], self._hoist(value), first)

        index = to_layout(place, self.layout)
        result = redirect(self.out.at(index), {self.pooled.buffer: self.pooled.at})
        result = self._hoist(redirect(result, readers))
        self._store_channels(self.out.buffer, index, result, first)

    def _store_channels(
        self, buffer: Any, index: Sequence[Expr], value: Expr, first: Callable[[Expr], Expr]
    ) -> None:
        """Store `value` for each of the thread's channels."""
        for branch in self._unswitched(value):
            reads = rewrite(redirect(branch, self.maps), tvm.ir.TensorLoad, self._by_offset)
            store = tirx.BufferStore(buffer, self._hoist(reads), index)
            with self.program.unrolled("n", self.depth) as n:
                self._store_vector(store, n, first(n))

    def _by_offset(self, load: tvm.ir.TensorLoad) -> Expr:
        """A scalar load from a map, at the sum of its channel's, row's and column's offsets.

        Each can then be worked out once. TVM's own formula takes three 64-bit products a load.
        """
        if load.source.scope() != "global" or self.vector > 1:
            return load
        image, channel, row, col = to_nchw(offsets(load), self.layout)
        return load.source[0, 0, 0, channel + (image + row) + col]

    def _store_vector(self, store: tirx.BufferStore, n: Expr, first: Expr) -> None:
        """`store` for the nth vector's channels, with one access wherever it touches a tensor.

        The loads come first and under no condition, so that they are in flight together. Only the
        copies are vectorised: TVM cannot compute on eight floats, which halves become.
        """
        program, lane = self.program, tirx.Var("lane", "int64")
        store = substitute(store, {self.channel: first + lane, self.slot: n * self.vector + lane})

        def fetch(load: tvm.ir.TensorLoad) -> Expr:
            if load.source.scope() == "local":
                return load
            held = program.allocate("vector", [self.vector], load.source.dtype, "local")
            with program.lanes(self.vector) as at:
                program.store(held, [at], substitute(load, {lane: at}))
            return held[lane]

        store = rewrite(store, tvm.ir.TensorLoad, fetch)
        if store.buffer.scope() != "global":
            with self._scalar_lanes() as at:
                program.add(substitute(store, {lane: at}))
            return
        result = program.allocate("vector", [self.vector], store.buffer.dtype, "local")
        with self._scalar_lanes() as at:
            program.store(result, [at], substitute(store.value, {lane: at}))
        with program.lanes(self.vector) as at:
            index = [substitute(i, {lane: at}) for i in store.indices]
            program.store(store.buffer, index, result[at])

    def _scalar_lanes(self) -> Loop:
        """The lanes of a vector, one after another."""
        if self.vector == 1:
            return contextlib.nullcontext(as_index(0))
        return self.program.unrolled("lane", self.vector)

    def _hoist(self, value: Expr, steps: Sequence[Any] = ()) -> Expr:
        """Move into registers the geometry in `value` that is the same at every one of `steps`."""
        varying = {*steps, self.channel, self.slot}
        held: dict[Any, Expr] = {}

        def hold(part: Expr) -> Expr:
            if not _is_number(part) or varying.intersection(collect(part, tvm.ir.Var)):
                return part
            is_held = isinstance(part, tvm.ir.TensorLoad) and part.source.scope() == "local"
            if is_held or not sources(part):
                return part
            key = tvm_ffi.StructuralKey(part)
            if key not in held:
                held[key] = self.program.variable("held", exact(part))
            return held[key]

        return tvm_ffi.structural_map(value, (tvm.ir.Expr, hold), order="pre")

    def _unswitched(self, value: Expr) -> Iterator[Expr]:
        """Branch once for all channels, on the box's level say, so that their loads overlap.

        It gives what `value` is in each branch. `_store_vector` relies on it: the loads that it
        moves forward are no longer conditional.
        """
        shared = [test for test in conditions(value) if not mentions(test, self.channel)]
        if not shared:
            yield value
            return
        with self.program.when(shared[-1]):
            yield from self._unswitched(decide(value, shared[-1], True))
        with self.program.otherwise():
            yield from self._unswitched(decide(value, shared[-1], False))


def _is_number(part: Expr) -> bool:
    return isinstance(part.ty, tvm.ir.PrimType) and str(part.ty.dtype) != "bool"
