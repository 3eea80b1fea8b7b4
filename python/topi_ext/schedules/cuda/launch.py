"""What a CUDA kernel adds to a `Program`: its launch, its threads, shared memory and barriers.

    with launch(program, rows, threads=128) as block, block.tasks(rows) as row:
        with block.each("x", width) as x:
            program.store(out, [row, x], data[row, x] * 2)

A kernel whose threads pass nothing to each other needs only `along` and `block_threads`.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import tvm
from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr, ceil_div, constant
from topi_ext.compute.detection.steps import EACH_KEY, FINAL_KEY
from topi_ext.compute.program import Loop, Program
from topi_ext.core.spec import as_index
from topi_ext.schedules.lowering.ir import collect, rewrite, sequence, substitute

WARP = 32
#: The most blocks along a grid's y or z axis.
GRID_LIMIT = 65535
#: What a multiprocessor holds on every device from sm_75 on: registers, blocks and threads.
_REGISTER_FILE, _RESIDENT_BLOCKS, _RESIDENT = 65536, 16, 1024
#: Those of an H100, for which the default tiles are chosen.
MULTIPROCESSORS = 132
#: What a kernel may declare, less a margin for alignment.
STATIC_SHARED_BYTES = 47 * 1024
#: On a loop, it tells nvcc not to unroll.
ROLLED = "disable_unroll"
#: Any annotation keeps a loop of one iteration from being dissolved.
_KEEP_KEY = "topi_ext.keep"


# Sizes


def even_tile(count: int, most: int) -> int:
    """The size of the fewest equal parts of `count` that are no larger than `most`."""
    return max(ceil_div(count, max(ceil_div(count, most), 1)), 1)


def grid_extent(count: Expr, most: int) -> Expr:
    """Blocks for `count` tasks: at least one, which `strided` then leaves idle."""
    return te.max(te.min(as_index(count), most), 1)


def _iterations(count: Expr, worker: Expr, workers: Expr) -> Expr:
    """How many of `count` tasks fall to a worker."""
    return tirx.truncdiv(as_index(count) - worker + workers - 1, as_index(workers))


# Any kernel


@contextlib.contextmanager
def along(program: Program, axis: str, extent: Expr) -> Iterator[Expr]:
    """The index along an axis of a launch, such as "blockIdx.x"."""
    index = tirx.Var(axis.replace(".", "_"), "int64")
    binding = tirx.IterVar(None, index, tirx.IterVar.ThreadIndex, axis)
    header = index, as_index(0), as_index(extent), tirx.ForKind.THREAD_BINDING
    with program.inside(lambda body: tirx.For(*header, body, binding)):
        yield index


@contextlib.contextmanager
def block_threads(program: Program, threads: int, registers: int = 128) -> Iterator[Expr]:
    """The index of a thread, which may have `registers`. Left to choose, ptxas spills a few."""
    blocks = min(_REGISTER_FILE // (registers * threads), _RESIDENT_BLOCKS, _RESIDENT // threads)
    with (
        along(program, "threadIdx.x", threads) as thread,
        _attribute(program, "tirx.launch_bounds_min_blocks_per_sm", max(blocks, 1)),
    ):
        yield thread


def _attribute(program: Program, key: str, value: int) -> Loop:
    return program.inside(lambda body: tirx.AttrStmt(0, key, value, body))


@contextlib.contextmanager
def strided(
    program: Program, name: str, count: Expr, worker: Expr, workers: Expr
) -> Iterator[Expr]:
    """The worker's own number, and every `workers`th after it below `count`."""
    if constant(count) is None or constant(workers) is None:
        with program.loop(name, _iterations(count, worker, workers)) as iteration:
            yield iteration * workers + worker
    else:
        with rolled(program, name, ceil_div(count, workers)) as iteration:
            number = iteration * workers + worker
            with program.when(number < count):
                yield number


def rolled(program: Program, name: str, extent: Expr) -> Loop:
    """nvcc would unroll a loop of known length in full, and spill what it hoists."""
    marks = [] if constant(extent) == 1 else [ROLLED]
    return program.loop(name, extent, *marks)


def barrier(program: Program) -> None:
    program.add(tirx.Evaluate(tirx.call_intrin("int32", "tirx.tvm_storage_sync", "shared")))


def atomic(program: Program, operation: str, element: Expr, value: Expr) -> Expr:
    """Update an integer by "Add", "Min" or "Max", and give its earlier value."""
    dtype, address = str(element.ty.dtype), tirx.address_of(element)
    operand = as_index(value).astype(dtype)
    return program.variable("old", tirx.call_extern(dtype, f"atomic{operation}", address, operand))


def count_bits(word: Expr) -> Expr:
    return as_index(tirx.popcount(word))


def declare(name: str, shape: Sequence[Expr], dtype: str, scope: str = "global") -> Any:
    """A buffer that is allocated elsewhere than where it is first needed."""
    return tirx.decl_buffer([*map(as_index, shape)], dtype, name, scope=scope)


def keep_size(buffer: Any) -> tirx.Stmt:
    """Compiles to nothing. TVM would shrink a buffer to one element if a variable indexes it."""
    return tirx.Evaluate(tirx.call_pure_extern("int32", "keep_size", buffer.data))


# A kernel whose threads work together


class Block:
    """Block `index` of `blocks`, as its thread `thread` of `threads` sees it."""

    def __init__(
        self, program: Program, index: Expr, blocks: Expr, thread: Expr, threads: int
    ) -> None:
        self.program = program
        self.index, self.blocks = index, blocks
        self.thread, self.threads = thread, threads
        self.shared_buffers: list[Any] = []

    def shared(self, name: str, shape: Sequence[Expr], dtype: str) -> Any:
        """A buffer in shared memory, which lasts as long as the kernel."""
        self.shared_buffers.append(declare(name, shape, dtype, "shared"))
        return self.shared_buffers[-1]

    def barrier(self) -> None:
        barrier(self.program)

    @contextlib.contextmanager
    def tasks(self, count: Expr, first: Expr = None) -> Iterator[Expr]:
        """The tasks that fall to this block, from `first` or else from its own index.

        The loop stays even if it has one iteration. Without it TVM lets shared buffers take each
        other's place, which needs more barriers.
        """
        first = self.index if first is None else first
        with self.program.loop("task", _iterations(count, first, self.blocks), _KEEP_KEY) as n:
            yield self.program.variable("task", n * self.blocks + first)

    @contextlib.contextmanager
    def strided(self, name: str, count: Expr, team: int = 1) -> Iterator[Expr]:
        """The iterations are dealt out to the threads, or to teams of `team` neighbouring ones."""
        program, worker, workers = self.program, self.thread // team, self.threads // team
        # Lowering crashes on a loop whose extent is a load from shared memory.
        extent = program.variable("extent", _iterations(count, worker, workers))
        with program.loop("iteration", extent) as iteration:
            yield program.variable(name, iteration * workers + worker)

    @contextlib.contextmanager
    def each(self, name: str, count: Expr) -> Iterator[Expr]:
        """`strided`, after which the threads wait for each other."""
        with self.strided(name, count) as number:
            yield number
        self.barrier()


@contextlib.contextmanager
def launch(
    program: Program,
    tasks: Expr,
    threads: int,
    registers: int = 128,
    most_blocks: int | None = 2**16,
) -> Iterator[Block]:
    """A kernel with a block for each task. Past `most_blocks`, blocks take several tasks each."""
    blocks = tasks if most_blocks is None else grid_extent(tasks, most_blocks)
    with (
        along(program, "blockIdx.x", blocks) as index,
        block_threads(program, threads, registers) as thread,
    ):
        block = Block(program, index, blocks, thread, threads)
        with (
            program.inside(lambda body: _with_shared(block.shared_buffers, body)),
            _without_added_barriers(program),
            program.inside(in_program_order),
        ):
            yield block


def _with_shared(buffers: Sequence[Any], body: tirx.Stmt) -> tirx.Stmt:
    return sequence([*map(tirx.AllocBuffer, buffers), *map(keep_size, buffers), body])


def _without_added_barriers(program: Program) -> Loop:
    """TVM would add a barrier between any load and store that it cannot prove apart.

    It does so even in a loop that only some threads enter.
    """
    return _attribute(program, "hand_threaded", 0)


def among_threads(body: tirx.Stmt, thread: Expr, threads: int) -> tirx.Stmt:
    """Deal out the loops that a declaration marks with `each`. All but a final one then wait."""

    def deal(at: tirx.For) -> tirx.Stmt:
        if EACH_KEY not in at.annotations:
            return at
        program = Program()
        with program.loop("iteration", _iterations(at.extent, thread, threads)) as n:
            program.add(substitute(at.body, {at.loop_var: at.min + n * threads + thread}))
        if FINAL_KEY not in at.annotations:
            barrier(program)
        return program.body

    return rewrite(body, tirx.For, deal)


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
