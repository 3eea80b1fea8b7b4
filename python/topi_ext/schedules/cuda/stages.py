"""A declaration's stages as formulas, which a CUDA schedule places in loops of its own.

TVM's `compute_at` cannot follow reads that depend on data, nor reorder loops across a reduction
of varying length. Here the arithmetic still comes from the declaration, stage by stage.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import tvm
from tvm import tirx

from topi_ext.compute.arithmetic import Expr
from topi_ext.compute.program import Loop, Program
from topi_ext.schedules.cuda.launch import keep_size
from topi_ext.schedules.kernel import Kernel
from topi_ext.schedules.lowering.exact import exact
from topi_ext.schedules.lowering.ir import (
    collect,
    nests,
    redirect,
    sequence,
    substitute,
    with_nests,
)
from topi_ext.schedules.stage import Stage

#: Gives what stands for a stage's element, from its indices.
Reader = Callable[[Sequence[Expr]], Expr]


def sources(root: Any) -> set[Any]:
    """The buffers that `root` loads from."""
    return {load.source for load in collect(root, tvm.ir.TensorLoad)}


def offsets(load: tvm.ir.TensorLoad) -> list[Expr]:
    """What each index of a load adds to its place in memory, in elements."""
    shape = list(load.source.shape)
    return [n * math.prod(shape[axis + 1 :]) for axis, n in enumerate(load.indices)]


def in_registers(
    program: Program,
    stages: Sequence[Stage],
    index: Sequence[Expr],
    readers: Mapping[Any, Reader],
    buffer: Any,
) -> None:
    """One element of each of several stages of one shape. The last is stored in `buffer`."""
    readers = dict(readers)
    for stage in stages:
        held = program.allocate(f"{stage.buffer.name}_held", [1], stage.dtype, "local")
        readers[stage.buffer] = functools.partial(lambda cell, _: cell[0], held)
        if stage.init is not None:
            program.store(held, [0], stage.init)
        steps = [(step, stage.bound(extent, index)) for step, extent in stage.steps]
        with over_steps(program, steps):
            value = redirect(stage.at(index), readers)
            program.store(held, [0], exact(stage.combine(held[0], value) if steps else value))
    program.store(buffer, index, held[0])


@contextlib.contextmanager
def over_steps(program: Program, steps: Sequence[tuple[tirx.Var, Expr]]) -> Iterator[None]:
    """A loop for each variable of a declaration and its extent, outermost first."""
    with contextlib.ExitStack() as loops:
        for step, extent in steps:
            at = loops.enter_context(program.loop(step.name, extent))
            loops.enter_context(replacing(program, {step: at}))
        yield


def replacing(program: Program, values: Mapping[tirx.Var, Expr]) -> Loop:
    """Within it, formulas may use these variables of a declaration, which stand for `values`."""
    return program.inside(lambda body: substitute(body, values))


def with_kernels(
    func: tirx.PrimFunc, statements: Sequence[tirx.Stmt], workspace: Sequence[Any] = ()
) -> tirx.PrimFunc:
    """`func` with a new body. It allocates what that uses of its own buffers and `workspace`."""
    body = sequence(statements)
    used = sources(body) | {store.buffer for store in collect(body, tirx.BufferStore)}
    buffers = [b for b in (*func.body.block.alloc_buffers, *workspace) if b in used]
    return with_nests(func, [*map(keep_size, buffers), body], buffers)


def replace_stages(kernel: Kernel, stages: Sequence[Stage], body: tirx.Stmt) -> tirx.PrimFunc:
    """The kernel's function with `body` in place of `stages`, where the last of them stood."""
    last = max(stages, key=kernel.stages.index)
    kept = [
        body if stage is last else nest
        for stage, nest in zip(kernel.stages, nests(kernel.func), strict=True)
        if stage is last or stage not in stages
    ]
    return with_kernels(kernel.func, kept)
