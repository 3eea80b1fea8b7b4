"""The part of an NCHW map that a tile of bins reads, staged in shared memory.

Neighbouring bins read scattered pixels, so a warp's load from the map takes several reads of the L1
cache. The patch is read from the map once and row by row, a few channels at a time.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tvm
import tvm_ffi
from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr, ceil_div
from topi_ext.core.roles import Role
from topi_ext.core.spec import as_index
from topi_ext.schedules.cuda.launch import ROLLED, Block, atomic
from topi_ext.schedules.cuda.stages import Reader, offsets
from topi_ext.schedules.kernel import Kernel
from topi_ext.schedules.lowering.exact import exact
from topi_ext.schedules.lowering.ir import collect, redirect, substitute

#: With room for fewer times a thread's channels than this, most threads would stand idle.
_LEAST_PARTS = 2
#: The channels of a pixel that a thread loads before it stores any.
_IN_FLIGHT = 8


class Patch:
    """For one tile of one box. A thread pools `depth` channels."""

    def __init__(self, block: Block, kernel: Kernel, size: int, depth: int) -> None:
        """It must be made before the tables are filled, whose barriers it relies on."""
        self.block, self.program = block, block.program
        self.kernel, self.depth = kernel, depth
        dtype = kernel[Role.TOTAL].dtype
        self.pixels = block.shared("patch", [size // tvm.DataType(dtype).itemsize], dtype)
        # The least row and column, and the greatest ones negated.
        self.edges = block.shared("edges", [2, 2], "int32")
        with self.program.when(block.thread < 4):
            self.program.store(self.edges, [block.thread // 2, block.thread % 2], 2**30)

    def measure(
        self, box: Expr, tables: Mapping[Any, Reader], bins: Sequence[tuple[Expr, Expr]]
    ) -> Expr:
        """How many channels fit at once, or 0. `bins` is the first and the count on each axis."""
        variable = self.program.variable
        for axis, (first, count) in enumerate(bins):
            with self.block.strided("bin", count) as number:
                self._reach(box, tables, axis, first + number)
        self.block.barrier()
        self.corner = [variable("corner", self.edges[0, axis]) for axis in (0, 1)]
        tall, wide = (1 - as_index(self.edges[1, n]) - as_index(self.corner[n]) for n in (0, 1))
        self.image, *self.level = (
            variable("source", as_index(redirect(stage.buffer[box], tables)))
            for role in (Role.IMAGE, Role.LEVEL)
            for stage in self.kernel.having(role)
        )
        room = self.pixels.shape[0] // self.depth
        reads = tirx.all(self.image >= 0, tall > 0, wide > 0)
        area = te.min(tirx.Select(reads, tall * wide, room + 1), room + 1)
        self.wide, self.area = (variable("extent", n.astype("int32")) for n in (wide, area))
        parts = as_index(room.astype("int32") // self.area)
        return variable(
            "fitting", tirx.Select(parts >= _LEAST_PARTS, parts * self.depth, as_index(0))
        )

    def _reach(self, box: Expr, tables: Mapping[Any, Reader], axis: int, at: Expr) -> None:
        """Widen the edges to hold every pixel that one bin reads along an axis."""
        program, total = self.program, self.kernel[Role.TOTAL]
        place, first_map = (box, 0, at, at), self.kernel.having(Role.FEATURES)[0].buffer
        loads = collect(total.at(place), tvm.ir.TensorLoad)
        indices = (load.indices[1 + axis] for load in loads if load.source.same_as(first_map))
        pixels = {tvm_ffi.StructuralKey(index): index for index in indices}.values()
        step, steps = total.steps[axis] if total.steps else (None, as_index(1))
        low, high = program.variable("low", 2**30), program.variable("high", -(2**30))
        steps = program.variable("steps", redirect(total.bound(steps, place), tables))
        with program.loop("step", steps, ROLLED) as number:
            for pixel in pixels:
                pixel = exact(redirect(substitute(pixel, {step: number}), tables))
                pixel = program.variable("pixel", as_index(pixel))
                program.assign(low, te.min(low, pixel))
                program.assign(high, te.max(high, pixel))
        atomic(program, "Min", self.edges[0, axis], low)
        atomic(program, "Min", self.edges[1, axis], -high)

    @contextlib.contextmanager
    def rounds(
        self, start: Expr, stop: Expr, fitting: Expr
    ) -> Iterator[tuple[Expr, Expr, dict[Any, Reader]]]:
        """Stage `fitting` channels a round. Gives the first, their count, and the maps' readers."""
        program, maps = self.program, self.kernel.having(Role.FEATURES)
        rounds = tirx.Select(fitting > 0, ceil_div(stop - start, te.max(fitting, 1)), as_index(0))
        with program.loop("round", program.variable("rounds", rounds)) as number:
            first = program.variable("first", start + number * fitting)
            count = program.variable("count", te.min(stop - first, fitting))
            with self.block.each("pixel", as_index(self.area)) as pixel:
                pixel = pixel.astype("int32")
                y = program.variable("y", self.corner[0] + tirx.truncdiv(pixel, self.wide))
                x = program.variable("x", self.corner[1] + tirx.truncmod(pixel, self.wide))
                for stage in maps:
                    is_own = self.level[0] == stage.facts.level if self.level else tirx.const(True)
                    with program.when(is_own):
                        self._copy(stage.at, (self.image, y, x), pixel, first, count)

            def read(index: Sequence[Expr]) -> Expr:
                _, y, x, c = (n.astype("int32") for n in (*index[:3], index[3] - first))
                row, col = y - self.corner[0], x - self.corner[1]
                return self.pixels[c * self.area + row * self.wide + col]

            yield first, count, {stage.buffer: read for stage in maps}
            self.block.barrier()

    def _copy(
        self, source: Reader, place: Sequence[Expr], pixel: Expr, first: Expr, count: Expr
    ) -> None:
        program, formula = self.program, source([*place, first])
        load = collect(formula, tvm.ir.TensorLoad)[-1]
        start = program.variable("start", sum(offsets(load)))
        plane = program.variable("plane", load.source.shape[2] * load.source.shape[3])
        last = program.variable("last", (count - 1).astype("int32"))
        parts = program.variable("parts", ceil_div(count, _IN_FLIGHT))
        with (
            program.loop("part", parts, ROLLED) as part,
            program.unrolled("lane", _IN_FLIGHT) as lane,
        ):
            # Past the end, the last channel is copied again. A test would serialise the loads.
            c = program.variable("c", te.min((part * _IN_FLIGHT + lane).astype("int32"), last))
            element = load.source[0, 0, 0, start + as_index(c) * plane]
            value = redirect(formula, {load.source: lambda _: element})
            program.add(tirx.BufferStore(self.pixels, value, [c * self.area + pixel]))
