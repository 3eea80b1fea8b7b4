"""The geometry of one box, computed by a thread block."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence

import tvm
from tvm import tirx

from topi_ext.compute.arithmetic import Expr, ceil_div, unravel
from topi_ext.core.roles import Role
from topi_ext.schedules.cuda.launch import WARP, Block, declare, strided
from topi_ext.schedules.cuda.stages import Reader, in_registers
from topi_ext.schedules.kernel import Kernel
from topi_ext.schedules.lowering.exact import exact
from topi_ext.schedules.lowering.ir import redirect, simplify
from topi_ext.schedules.stage import Stage


def bytes_per_bin(kernel: Kernel, axis: str) -> int:
    """The shared memory that the tables take for each bin along "row" or "col"."""
    tables = [table for table in kernel.tables if table.facts.axis == axis]
    return sum(_bytes(table.shape[2:], table.dtype) for table in tables)


def _bytes(shape: Sequence[Expr], dtype: str) -> int:
    return math.prod(map(int, shape)) * tvm.DataType(str(dtype)).itemsize


class SharedTables:
    """Room for one box's tables, over `bins["row"]` by `bins["col"]` of its bins."""

    def __init__(self, kernel: Kernel, bins: Mapping[str, int]) -> None:
        self.list_end, self.shared = ListEnd(kernel), {}
        for table in kernel.tables:
            axis, entries = table.facts.axis, table.shape[1:]
            shape = (1, bins[axis], *entries[1:]) if axis else (1, *entries)
            self.shared[table] = declare(table.buffer.name, shape, table.dtype, "shared")

    @property
    def bytes(self) -> int:
        buffers = (*self.shared.values(), *self.list_end.shared.values())
        return sum(_bytes(buffer.shape, buffer.dtype) for buffer in buffers)

    def prepare(self, block: Block) -> None:
        """Once a block, before any `fill`."""
        for buffer in self.shared.values():
            block.program.add(tirx.AllocBuffer(buffer))
        self.list_end.find(block)

    def readers(self, origin: Mapping[str, Expr]) -> dict[tirx.Var, Reader]:
        """For `redirect`, where `origin` gives the first bin that is held along each axis."""

        def read(stage: Stage, index: Sequence[Expr]) -> Expr:
            place = [0, *index[1:]]
            if stage.facts.axis:
                place[1] = simplify(index[1] - origin[stage.facts.axis])
            return tirx.BufferLoad(self.shared[stage], place)

        own = {stage.buffer: functools.partial(read, stage) for stage in self.shared}
        return {**self.list_end.readers, **own}

    def fill(self, block: Block, box: Expr, origin: Mapping[str, Expr]) -> None:
        """Compute the tables. They may be read as soon as this ends."""
        shapes = {stage: list(buffer.shape)[1:] for stage, buffer in self.shared.items()}
        for stage, place in in_waves(block, shapes):
            index = [box, *place]
            if stage.facts.axis:
                index[1] += origin[stage.facts.axis]
            value = exact(redirect(stage.at(index), self.readers(origin)))
            block.program.store(self.shared[stage], [0, *place], value)


def in_waves(
    block: Block, shapes: Mapping[Stage, Sequence[Expr]]
) -> Iterator[tuple[Stage, list[Expr]]]:
    """Each table and a thread's entry of it, with a barrier before the tables that read it."""
    program, thread, threads = block.program, block.thread, block.threads
    wave: dict[tirx.Var, int] = {}
    for stage in shapes:
        wave[stage.buffer] = 1 + max((wave.get(b, -1) for b in stage.sources), default=-1)

    for number in range(max(wave.values()) + 1):
        first = 0
        for stage in (stage for stage in shapes if wave[stage.buffer] == number):
            # Each table of a wave starts on another warp, so that they run side by side.
            count = math.prod(map(int, shapes[stage]))
            first = first if first + count <= threads else 0
            with (
                program.when(thread >= first),
                strided(program, "iteration", count, thread - first, threads) as entry,
            ):
                yield stage, unravel(entry, shapes[stage], bounded=True)
            first += ceil_div(count, WARP) * WARP
        block.barrier()


class ListEnd:
    """The row that ends the list of boxes. Each block finds it, which saves a launch."""

    def __init__(self, kernel: Kernel) -> None:
        self.shared = {
            stage: declare(stage.buffer.name, stage.shape, stage.dtype, "shared")
            for stage in kernel.having(Role.LIST_END)
        }
        self.readers: dict[tirx.Var, Reader] = {
            stage.buffer: functools.partial(tirx.BufferLoad, buffer)
            for stage, buffer in self.shared.items()
        }

    def find(self, block: Block) -> None:
        program = block.program
        for buffer in self.shared.values():
            program.add(tirx.AllocBuffer(buffer))
        for stage, buffer in self.shared.items():
            count = stage.buffer.shape[0]
            with strided(program, "iteration", count, block.thread, block.threads) as index:
                in_registers(program, [stage], [index], self.readers, buffer)
            block.barrier()
