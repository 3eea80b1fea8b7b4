"""Writing CUDA kernels step by step, with the statements that declarations use and a few more."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import tvm
from tvm import tirx

from topi_ext.compute.arithmetic import Expr
from topi_ext.compute.detection.steps import FINAL_KEY, Steps
from topi_ext.core.spec import as_index
from topi_ext.schedules.cuda import launch
from topi_ext.schedules.cuda.stages import whole
from topi_ext.schedules.lowering.ir import collect, rewrite, sequence

#: Past this many, blocks take several tasks each.
_MOST_BLOCKS = 2**16


class Program(Steps):
    """The host's steps, and within `kernel` those that every thread of a block takes."""

    def __init__(self, thread: Expr = None, threads: int = 1) -> None:
        super().__init__()
        self.thread, self.threads = thread, threads
        #: The global buffers that the kernels pass to each other.
        self.workspace: list[Any] = []
        self.shared: list[Any] = []

    def reserve(self, name: str, shape: Sequence[Expr], dtype: str) -> Any:
        self.workspace.append(launch.scratch(name, shape, dtype, "global"))
        return self.workspace[-1]

    def allocate(self, name: str, shape: Sequence[int], dtype: str, scope: str = "shared") -> Any:
        buffer = launch.scratch(name, shape, dtype, scope)
        if scope == "shared":
            self.shared.append(buffer)
        else:
            self.add(tirx.AllocBuffer(buffer))
        return buffer

    @contextlib.contextmanager
    def kernel(self, tasks: Expr, threads: int, registers: int = 128) -> Iterator[Expr]:
        """A launch with a block for each task, up to a limit. It gives the block's number."""
        block, self.thread = tirx.Var("block", "int64"), tirx.Var("thread", "int64")
        self.blocks, self.threads = launch.grid_extent(tasks, _MOST_BLOCKS), threads
        self.shared = []

        def bind(body: tirx.Stmt) -> tirx.Stmt:
            body = launch.with_registers(registers, threads, self.as_written(body))
            body = launch.bound_to("threadIdx.x", self.thread, threads, body)
            return launch.bound_to("blockIdx.x", block, self.blocks, body)

        with self.inside(bind):
            yield block

    def as_written(self, body: tirx.Stmt) -> tirx.Stmt:
        """A kernel's body with its shared memory, and no barriers but those that it has.

        TVM would add one between any load and store that it cannot prove apart, even in a loop
        that only some threads enter.
        """
        body = tirx.AttrStmt(0, "hand_threaded", 0, in_program_order(body))
        return sequence([*map(tirx.AllocBuffer, self.shared), *map(whole, self.shared), body])

    @contextlib.contextmanager
    def tasks(self, count: Expr, block: Expr) -> Iterator[Expr]:
        """The tasks that fall to this block."""
        turns = launch.turns(count, block, self.blocks)
        with self.loop("task", turns, launch.KEEP_KEY) as turn:
            yield self.variable("task", turn * self.blocks + block)

    @contextlib.contextmanager
    def strided(self, name: str, count: Expr, worker: Expr, workers: Expr) -> Iterator[Expr]:
        """The worker's own number, and every `workers`th after it below `count`."""
        with self.counted("turn", launch.turns(count, worker, workers)) as turn:
            yield self.variable(name, turn * workers + worker)

    def counted(self, name: str, extent: Expr, *marks: str) -> Any:
        """`loop`, for an extent that may load from shared memory, on which TVM would crash."""
        return self.loop(name, self.variable("extent", extent), *marks)

    @contextlib.contextmanager
    def each(self, name: str, extent: Expr, *marks: str, start: Expr = 0) -> Iterator[Expr]:
        """The block's threads share the turns, and then wait unless the loop is marked final."""
        with self.strided(name, extent, self.thread, self.threads) as turn:
            yield turn + start
        if FINAL_KEY not in marks:
            self.barrier()

    @contextlib.contextmanager
    def unrolled(self, name: str, count: int) -> Iterator[Expr]:
        var, kind = tirx.Var(name, "int64"), tirx.ForKind.UNROLLED
        with self.inside(lambda body: tirx.For(var, as_index(0), as_index(count), kind, body)):
            yield var

    def barrier(self) -> None:
        self.add(launch.barrier())

    def atomic(self, operation: str, element: Expr, value: Expr) -> Expr:
        """Update an element by "Add", "Min" or "Max", and give its earlier value."""
        dtype, address = str(element.ty.dtype), tirx.address_of(element)
        operand = as_index(value).astype(dtype)
        return self.variable("old", tirx.call_extern(dtype, f"atomic{operation}", address, operand))


def count_bits(word: Expr) -> Expr:
    return as_index(tirx.popcount(word))


def in_program_order(body: tirx.Stmt) -> tirx.Stmt:
    """Access the buffers through which threads pass values with intrinsics that nvcc cannot move.

    TVM marks every parameter `__restrict__`, which lets nvcc move plain accesses over a barrier.
    """
    stored = {store.buffer for store in collect(body, tirx.BufferStore)}
    loaded = {load.source for load in collect(body, tvm.ir.TensorLoad)}
    passed = {buffer for buffer in stored & loaded if buffer.scope() == "global"}

    def load(at: tvm.ir.TensorLoad) -> Expr:
        if at.source not in passed:
            return at
        return tirx.call_extern(str(at.source.dtype), "__ldca", tirx.address_of(at))

    def store(at: tirx.BufferStore) -> tirx.Stmt:
        if at.buffer not in passed:
            return at
        address = tirx.address_of(tirx.BufferLoad(at.buffer, at.indices))
        return tirx.Evaluate(tirx.call_extern("int32", "__stwb", address, at.value))

    return rewrite(rewrite(body, tvm.ir.TensorLoad, load), tirx.BufferStore, store)
