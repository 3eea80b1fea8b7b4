"""Writing CPU kernels step by step, with the statements that declarations use and a few more."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tvm import tirx

from topi_ext.compute.arithmetic import Expr, opaque
from topi_ext.compute.detection.overlap import Let, with_lets
from topi_ext.compute.detection.steps import Steps
from topi_ext.core.spec import as_index
from topi_ext.schedules.cpu.vectors import lanes_loop, scratch
from topi_ext.schedules.lowering.ir import constant


class Program(Steps):
    def allocate(self, name: str, shape: Sequence[Expr], dtype: str) -> Any:
        """TVM moves it to the top of its thread, so `shape` may use only the kernel's sizes."""
        buffer = scratch(name, shape, dtype)
        self.add(tirx.AllocBuffer(buffer))
        return buffer

    @contextlib.contextmanager
    def threaded(self, name: str, extent: Expr) -> Iterator[Expr]:
        var = tirx.Var(name, "int64")
        kind = tirx.ForKind.SERIAL if constant(extent) == 1 else tirx.ForKind.PARALLEL
        with self.inside(lambda body: tirx.For(var, as_index(0), as_index(extent), kind, body)):
            yield var

    def counted(self, name: str, extent: Expr, start: Expr = 0) -> Any:
        """`loop`, with bounds that are read once. TVM would read them again in every turn."""
        return self.loop(name, self.fixed(extent), start=self.fixed(start))

    def fixed(self, value: Expr) -> Expr:
        """`value` as it is now, in a variable that TVM's simplifier does not see through."""
        if constant(value) is not None:
            return as_index(value)
        name = tirx.Var("n", value.ty)
        self.add(tirx.Bind(name, opaque(value)))
        return name

    def store_vector(
        self, buffer: Any, index: Sequence[Expr], value: Callable[[Expr, Let], Expr]
    ) -> None:
        """Fill the last axis of `buffer` at `index` with `value(lane, let)`."""

        def store(lane: Expr) -> tirx.Stmt:
            element = with_lets(lambda let: value(lane, let))
            return tirx.BufferStore(buffer, element, [*map(as_index, index), lane])

        self.add(lanes_loop(int(buffer.shape[-1]), store))

    def mask(self, lanes: int, holds: Callable[[Expr], Expr]) -> Expr:
        """A variable with a bit for each lane in which `holds`. There are 8, 16, 32 or 64."""
        flags = self.allocate("flags", [lanes], "int32")
        self.store_vector(flags, [], lambda lane, _: holds(lane).astype("int32"))
        vector = tirx.BufferLoad(flags, [tirx.Ramp(as_index(0), as_index(1), lanes)])
        bits = tirx.call_intrin(f"uint{lanes}", "tirx.reinterpret", vector != 0)
        return self.variable("mask", as_index(bits))

    @contextlib.contextmanager
    def set_bits(self, mask: Expr) -> Iterator[Expr]:
        """The number of each bit that is set in a variable, which is cleared meanwhile."""
        with self.repeat_while(mask != 0):
            below = (mask - 1 & ~mask).astype("uint64")
            yield self.variable("bit", as_index(tirx.popcount(below)))
            self.assign(mask, mask & mask - 1)
