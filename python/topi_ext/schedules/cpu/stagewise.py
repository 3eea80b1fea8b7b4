"""The CPU schedule of an operator whose stages run in order, each in its role's loop pattern."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import tvm
from tvm import tirx
from tvm.target import Target

from topi_ext.compute.arithmetic import Expr, ceil_div, constant
from topi_ext.compute.program import Program
from topi_ext.core.roles import Facts, Role
from topi_ext.core.spec import as_index
from topi_ext.schedules.cpu import machine, matmul, tiling
from topi_ext.schedules.cpu.planes import repack
from topi_ext.schedules.cpu.rowwise import reduce_along_steps, rowwise
from topi_ext.schedules.formula import Formula
from topi_ext.schedules.kernel import Kernel
from topi_ext.schedules.lowering import ir
from topi_ext.schedules.lowering.flat import finish, flattened
from topi_ext.schedules.lowering.sharing import bind_repeats, shared_in_stores
from topi_ext.schedules.lowering.vector_math import lower_math
from topi_ext.schedules.points import Scatter, in_place
from topi_ext.schedules.product import Product
from topi_ext.schedules.rule import Rule
from topi_ext.schedules.stage import Stage


@dataclass(frozen=True)
class Config(tiling.Config):
    """The tiles are those of any matrix products."""

    #: The channels whose gradient one task scatters.
    channels: int = 32


def default(kernel: Kernel, target: Target) -> Config:
    return Config()


def space(kernel: Kernel, target: Target) -> dict[str, list[int]]:
    scatters = any(map(Scatter.of, ir.nests(kernel.func)))
    tiles = (
        {**tiling.tile_space(target), **tiling.BLOCK_SPACE} if kernel.having(Role.PRODUCT) else {}
    )
    return {**tiles, **({"channels": [16, 32, 64, 128]} if scatters else {})}


def scheduled(
    kernel: Kernel, target: Target, config: Config, own: Mapping[Stage, tirx.Stmt | None]
) -> tirx.PrimFunc:
    """`own` has the statements of some stages, with None for one that needs none."""
    nests = dict(zip(kernel.stages, ir.nests(kernel.func), strict=True))
    lhs_of = {stage.buffer: stage for stage in kernel.having(Role.LHS)}
    lanes = machine.vector_lanes(target, "float32")
    # A map that is already as the stage would make it is read where it lies.
    views = {
        stage.buffer: lambda index, stage=stage: in_place(stage, index)
        for stage in kernel.having(Role.FEATURES)
        if isinstance(stage.value, tvm.ir.TensorLoad) and not stage.facts.planar
    }

    def statement(stage: Stage) -> tirx.Stmt | None:
        role, nest = stage.facts.role, nests[stage]
        if stage in own:
            return own[stage]
        if scatter := Scatter.of(nest):
            return _scatter(scatter, config.channels, lanes)
        if role is None:
            return nest
        is_fast = stage.dtype == "float32"
        if stage.buffer in views or (role == Role.LHS and is_fast):
            return None
        if stage.facts.planar and isinstance(stage.shape[3], int):
            program, width = Program(), machine.vector_lanes(target, stage.dtype)
            repack(program, stage, stage.buffer, as_index(0), width)
            return program.body
        if role == Role.PRODUCT and is_fast:
            lhs = next(lhs_of[x] for x in stage.sources if x in lhs_of)
            product = Product(lhs, stage, Formula.copy(stage.buffer))
            return matmul.matmul(product, target, matmul.tiling(product, target, config))
        if role == Role.DOTS:
            return _dots(stage, lanes)
        return shared_in_stores(lower_math(rowwise([stage], {stage.buffer}, lanes)))

    statements = [ir.redirect(x, views) for x in map(statement, kernel.stages) if x]
    return finish(flattened(kernel.func, statements))


def _dots(stage: Formula, lanes: int) -> tirx.Stmt:
    """A tap's place is worked out once, and not for each vector of channels."""
    program, (channel, _) = Program(), stage.steps[0]
    with program.tasks(stage.shape[:2]) as outer, program.grid(stage.shape[2:]) as inner:
        index = [*outer, *inner]
        value = stage.at(index)
        inside, term = value.args[:2] if ir.is_choice(value) else (tirx.const(True), value)
        loads = ir.collect(term, tvm.ir.TensorLoad)
        places = [load.indices[1] for load in loads if ir.mentions(load, channel)]
        on_map, *formulas = bind_repeats(program, [inside, *places])
        with program.when(on_map):
            held = [program.bind("place", formula) for formula in formulas]
            term = _with_places(term, channel, dict(zip(map(ir.key, places), held, strict=True)))
            reduce_along_steps(program, stage, term, lanes, stage.buffer, index)
        with program.otherwise():
            program.store(stage.buffer, index, stage.init)
    return program.body


def _with_places(term: Expr, channel: Expr, held: Mapping[Any, Expr]) -> Expr:
    """`term`, whose loads along `channel` take their second index from `held`."""

    def read(load: tvm.ir.TensorLoad) -> Expr:
        if not ir.mentions(load, channel):
            return load
        image, place, *rest = load.indices
        return tirx.BufferLoad(load.source, [image, held[ir.key(place)], *rest])

    return ir.rewrite(term, tvm.ir.TensorLoad, read)


def _scatter(scatter: Scatter, most: int, lanes: int) -> tirx.Stmt:
    """A task has channels of its own, and its own image and group where those are loops.

    So no two tasks meet, and each sum is taken in one order on any number of threads.
    """
    *loops, channels = scatter.loops
    buffer, c = scatter.buffer, channels.loop_var
    apart = [at for at in loops if any(at.loop_var.same_as(n) for n in scatter.place)]
    inner = [at for at in loops if not any(at.same_as(x) for x in apart)]
    known = constant(channels.extent)
    width = min(most, known) if known else 1
    program = Program()

    def add_tile(start: Expr, size: int) -> None:
        with scatter.taps(program, inner) as (weight, place), program.lanes(size) as lane:
            index = (*place, start + lane)
            gradient = ir.substitute(scatter.gradient, {c: start + lane})
            program.store(buffer, index, tirx.BufferLoad(buffer, index) + weight * gradient)

    axes = [tirx.Var("i", "int64") for _ in buffer.shape]
    zeros = Formula(buffer, axes, tirx.const(0, buffer.dtype), Facts())
    program.add(rowwise([zeros], {buffer}, lanes))
    counts = [*(at.extent for at in apart), ceil_div(channels.extent, width)]
    with program.tasks(counts) as (*outer, tile):
        names = {at.loop_var: n for at, n in zip(apart, outer, strict=True)}
        start, rest = tile * width, (known or 0) % width
        with program.inside(lambda body: ir.substitute(body, names)):
            if rest:
                with program.when(start + width <= known):
                    add_tile(start, width)
                with program.otherwise():
                    add_tile(start, rest)
            else:
                add_tile(start, width)
    return program.body


RULE = Rule(default, space, lambda kernel, target, config: scheduled(kernel, target, config, {}))
