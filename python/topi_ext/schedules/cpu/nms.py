"""NMS on a CPU: a thread for each list. Ranking and the sweep have steps of their own."""

from dataclasses import dataclass

from tvm import s_tir, tirx
from tvm.target import Target

from topi_ext.compute.arithmetic import constant
from topi_ext.compute.detection.steps import SEMANTICS_KEY, Semantics
from topi_ext.compute.program import Program
from topi_ext.core.roles import Role
from topi_ext.schedules.cpu.machine import vector_lanes
from topi_ext.schedules.cpu.ranking import rank
from topi_ext.schedules.cpu.sweep import sweep
from topi_ext.schedules.kernel import Kernel
from topi_ext.schedules.lowering.flat import finish, flattened
from topi_ext.schedules.lowering.ir import collect, nests
from topi_ext.schedules.rule import Rule


@dataclass(frozen=True)
class Config:
    #: float32 boxes compared with a kept box at once. A power of two, up to 64.
    lanes: int


def default(kernel: Kernel, target: Target) -> Config:
    return Config(vector_lanes(target, "float32"))


def space(kernel: Kernel, target: Target) -> dict[str, list[int]]:
    return {"lanes": [n * vector_lanes(target, "float32") for n in (1, 2, 4)]}


def apply(kernel: Kernel, target: Target, config: Config) -> tirx.PrimFunc:
    sch = s_tir.Schedule(kernel.func)
    for stage in kernel.having(Role.CANDIDATES):
        rows = sch.get_loops(stage.in_schedule(sch))[0]
        if constant(sch.get(rows).extent) != 1:
            sch.parallel(rows)
    (func,) = sch.mod.functions.values()
    return schedule_steps(func, config)


def schedule_steps(func: tirx.PrimFunc, config: Config) -> tirx.PrimFunc:
    """Any function that ranks or sweeps, such as a model's TopK."""
    return finish(flattened(func, [_with_own_steps(nest, config) for nest in nests(func)]))


def _with_own_steps(nest: tirx.Stmt, config: Config) -> tirx.Stmt:
    stated = [at for at in collect(nest, tirx.For) if SEMANTICS_KEY in at.annotations]
    if not stated:
        return nest
    program, semantics = Program(), Semantics.of(*stated)
    if semantics.name == "rank":
        rank(program, semantics.operands)
    else:
        sweep(program, semantics, config.lanes)
    return program.body


RULE = Rule(default, space, apply)
