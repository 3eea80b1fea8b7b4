"""NMS on a GPU, and any other function that is declared in steps.

Ranking and the sweep have kernels of their own. Any other stage takes a block for each list, whose
threads share every step and then wait.
"""

from dataclasses import dataclass

from tvm import s_tir, te, tirx
from tvm.target import Target

from topi_ext.compute.arithmetic import constant
from topi_ext.compute.detection.steps import LISTS_KEY, SEMANTICS_KEY, Semantics
from topi_ext.compute.nn.assertions import raises
from topi_ext.compute.program import Program
from topi_ext.schedules.cuda.launch import (
    ROLLED,
    along,
    among_threads,
    block_threads,
    in_program_order,
)
from topi_ext.schedules.cuda.ranking import rank
from topi_ext.schedules.cuda.stages import with_kernels
from topi_ext.schedules.cuda.sweep import MaskedSweep
from topi_ext.schedules.kernel import Kernel
from topi_ext.schedules.lowering.exact import exact
from topi_ext.schedules.lowering.ir import collect, nests, rewrite, rewrite_marked, substitute
from topi_ext.schedules.rule import Rule
from topi_ext.schedules.stage import Stage


@dataclass(frozen=True)
class Config:
    #: The threads that work on one list, or on one run of it. A multiple of 64.
    threads: int = 512
    #: The candidates that a block sorts in shared memory. A power of two.
    run: int = 2048
    #: The candidates whose overlaps are held at once. A multiple of 64.
    panel: int = 4096


def default(kernel: Kernel, target: Target) -> Config:
    return Config()


def space(kernel: Kernel, target: Target) -> dict[str, list[int]]:
    return {
        "threads": [64, 128, 256, 512, 1024],
        "run": [512, 1024, 2048],
        "panel": [1024, 2048, 4096, 8192],
    }


def apply(kernel: Kernel, target: Target, config: Config) -> tirx.PrimFunc:
    return schedule_steps(kernel.func, config)


def schedule_steps(func: tirx.PrimFunc, config: Config) -> tirx.PrimFunc:
    """Any function whose stages are `compute.detection.steps` or elementwise."""
    sch = s_tir.Schedule(func)
    for stage in filter(None, map(Stage.of, nests(func))):
        if isinstance(stage.block.body, tirx.BufferStore) and not stage.steps:
            block = stage.in_schedule(sch)
            elements = sch.fuse(*sch.get_loops(block) or [sch.add_unit_loop(block)])
            blocks, threads = sch.split(elements, [None, 128])
            sch.bind(blocks, "blockIdx.x")
            sch.bind(threads, "threadIdx.x")
    (func,) = sch.mod.functions.values()
    func = _with_own_kernels(func, config)
    func = rewrite_marked(func, LISTS_KEY, lambda lists: _in_blocks(lists, config.threads))
    return func.with_body(exact(func.body))


def _with_own_kernels(func: tirx.PrimFunc, config: Config) -> tirx.PrimFunc:
    program, workspace = Program(), []
    for nest in nests(func):
        stated = [at for at in collect(nest, tirx.For) if SEMANTICS_KEY in at.annotations]
        if not stated:
            program.add(nest)
            continue
        semantics = Semantics.of(*stated)
        if semantics.name == "rank":
            workspace += rank(program, semantics.operands, config.threads, config.run)
        else:
            sweep = MaskedSweep(program, semantics, config.panel)
            sweep.run(config.threads)
            workspace.append(sweep.masks)
    return with_kernels(func, program.statements, workspace)


def _in_blocks(lists: tirx.For, threads: int) -> tirx.Stmt:
    """Every thread keeps its own copy of the variables, so all take the same branches."""
    program = Program()
    with (
        along(program, "blockIdx.x", te.max(lists.extent, 1)) as row,
        block_threads(program, threads) as thread,
    ):
        body = rewrite(substitute(lists.body, {lists.loop_var: row}), tirx.IfThenElse, _trap)
        body = among_threads(body, thread, threads)
        body = in_program_order(rewrite(body, tirx.For, _rolled_if_long))
        if constant(lists.extent) in (None, 0):  # A grid of no blocks is launched as one.
            body = tirx.IfThenElse(row < lists.extent, body, None)
        program.add(body)
    return program.body


def _trap(choice: tirx.IfThenElse) -> tirx.Stmt:
    """A kernel cannot raise, but it can fail its launch."""
    stop = tirx.Evaluate(tirx.call_extern("int32", "__trap"))
    return tirx.IfThenElse(choice.condition, stop, None) if raises(choice.then_case) else choice


def _rolled_if_long(at: tirx.For) -> tirx.For:
    if (constant(at.extent) or 0) <= 32:
        return at
    notes = {**at.annotations, ROLLED: 1}
    return tirx.For(at.loop_var, at.min, at.extent, at.kind, at.body, None, notes)


RULE = Rule(default, space, apply)
