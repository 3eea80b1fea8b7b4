"""The CPU schedule of an operator whose stages run in turn, each in its role's loop pattern."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import tvm
from tvm import s_tir, tirx
from tvm.target import Target

from topi_ext.compute.arithmetic import Expr
from topi_ext.compute.program import Program
from topi_ext.core.roles import Facts, Role
from topi_ext.core.spec import as_index
from topi_ext.schedules.cpu import machine, matmul, tiling, vectors
from topi_ext.schedules.cpu.planes import repack
from topi_ext.schedules.cpu.rowwise import reduce_along_steps, rowwise
from topi_ext.schedules.formula import Formula, formula_of
from topi_ext.schedules.kernel import Kernel
from topi_ext.schedules.lowering import ir
from topi_ext.schedules.lowering.bfloat16 import widened_in_binds
from topi_ext.schedules.lowering.flat import finish, flatten
from topi_ext.schedules.lowering.sharing import shared, shared_in_stores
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
    tiles = tiling.space(target) if kernel.having(Role.PRODUCT) else {}
    return {**tiles, **({"channels": [16, 32, 64, 128]} if scatters else {})}


def scheduled(
    kernel: Kernel, target: Target, config: Config, own: Mapping[Stage, tirx.Stmt | None]
) -> tirx.PrimFunc:
    """`own` has the statements of some stages, with None for one that needs none."""
    nests = dict(zip(kernel.stages, ir.nests(kernel.func), strict=True))
    lefts = {stage.buffer: formula_of(nests[stage]) for stage in kernel.having(Role.LHS)}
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
        if stage.buffer in views or (role == Role.LHS and stage.dtype == "float32"):
            return None
        if stage.facts.planar and isinstance(stage.shape[3], int):
            return repack(
                stage, stage.buffer, as_index(0), machine.vector_lanes(target, stage.dtype)
            )
        formula: Any = formula_of(nest)
        if role == Role.PRODUCT and stage.dtype == "float32":
            left: Any = next(lefts[source] for source in formula.sources if source in lefts)
            product = Product(left, formula, formula)
            return matmul.matmul(product, target, matmul.tiling(product, target, config))
        if role == Role.DOTS:
            return _dots(formula, lanes)
        return shared_in_stores(rowwise([formula], {stage.buffer}, lanes))

    statements = [ir.redirect(x, views) for x in map(statement, kernel.stages) if x]
    return finish(flattened(kernel.func, statements))


def flattened(func: tirx.PrimFunc, statements: list[tirx.Stmt]) -> tirx.PrimFunc:
    """`func` with a new body, which allocates those of its buffers that it stores to."""
    stored = {store.buffer for store in ir.collect(statements, tirx.BufferStore)}
    buffers = [buffer for buffer in func.body.block.alloc_buffers if buffer in stored]
    mod = tvm.IRModule({"main": ir.with_nests(func, map(widened_in_binds, statements), buffers)})
    # Loops and buffers that stand in several places may be defined only once.
    return flatten(s_tir.Schedule(tirx.transform.ConvertSSA()(mod)), compact=False)


def _dots(stage: Formula, lanes: int) -> tirx.Stmt:
    """A tap's place is worked out once, and not for each vector of channels."""
    (channel, _), value = stage.steps[0], stage.value
    inside, term = value.args[:2] if ir.is_choice(value) else (tirx.const(True), value)
    loads = ir.collect(term, tvm.ir.TensorLoad)
    places = [load.indices[1] for load in loads if ir.mentions(load, channel)]

    def dot(*held: Expr) -> tirx.Stmt:
        names = dict(zip(map(ir.key, places), held, strict=True))

        def read(load: tvm.ir.TensorLoad) -> Expr:
            if not ir.mentions(load, channel):
                return load
            image, place, *rest = load.indices
            return tirx.BufferLoad(load.source, [image, names[ir.key(place)], *rest])

        plain = ir.rewrite(term, tvm.ir.TensorLoad, read)
        reduce_along_steps(program := Program(), stage, plain, lanes, stage.buffer, stage.axes)
        return program.body

    zero = tirx.BufferStore(stage.buffer, stage.init, stage.axes)
    element = shared(
        [inside, *places],
        lambda on_map, *at: tirx.IfThenElse(on_map, ir.bound("place", at, dot), zero),
    )

    def row(*outer: Expr) -> tirx.Stmt:
        return vectors.nest(
            stage.shape[2:],
            lambda *inner: ir.substitute(
                element, dict(zip(stage.axes, outer + inner, strict=True))
            ),
        )

    return vectors.tasks(stage.shape[:2], True, row)


def _scatter(scatter: Scatter, most: int, lanes: int) -> tirx.Stmt:
    """A task has channels of its own, and its own image and group where those are loops.

    So no two tasks meet, and each sum is taken in one order on any number of threads.
    """
    *loops, channels = scatter.loops
    buffer, c = scatter.buffer, channels.loop_var
    apart = [at for at in loops if any(at.loop_var.same_as(n) for n in scatter.place)]
    known = ir.constant(channels.extent)
    width = min(most, known) if known else 1

    def slab(start: Expr, size: int) -> tirx.Stmt:
        def add(weight: Expr, place: Any) -> tirx.Stmt:
            total = buffer[(*place, c)] + weight * scatter.gradient
            store = tirx.BufferStore(buffer, total, [*place, c])
            return vectors.lanes_loop(size, lambda n: ir.substitute(store, {c: start + n}))

        return scatter.over([at for at in loops if not any(at.same_as(x) for x in apart)], add)

    def task(*index: Expr) -> tirx.Stmt:
        start, rest = index[-1] * width, (known or 0) % width
        body = slab(start, width)
        if rest:
            body = tirx.IfThenElse(start + width <= known, body, slab(start, rest))
        return ir.substitute(body, {at.loop_var: n for at, n in zip(apart, index, strict=False)})

    axes = [tirx.Var("i", "int64") for _ in buffer.shape]
    zeros = Formula(buffer, axes, tirx.const(0, buffer.dtype), Facts())
    counts = [*(at.extent for at in apart), vectors.ceil_div(channels.extent, width)]
    return ir.sequence([rowwise([zeros], {buffer}, lanes), vectors.tasks(counts, True, task)])


RULE = Rule(default, space, lambda kernel, target, config: scheduled(kernel, target, config, {}))
