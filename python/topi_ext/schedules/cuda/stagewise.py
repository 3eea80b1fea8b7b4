"""The CUDA schedule of an operator whose stages run one after another, a kernel for each."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import tvm
from tvm import tirx
from tvm.target import Target

from topi_ext.compute.arithmetic import Expr
from topi_ext.core.roles import Role
from topi_ext.core.spec import as_index
from topi_ext.schedules.cpu.vectors import unravel
from topi_ext.schedules.cuda import launch
from topi_ext.schedules.cuda.matmul import matmul
from topi_ext.schedules.cuda.stages import in_registers, sources, with_kernels
from topi_ext.schedules.cuda.vectors import at_any_address, is_widened
from topi_ext.schedules.formula import formula_of
from topi_ext.schedules.kernel import Kernel
from topi_ext.schedules.lowering import ir
from topi_ext.schedules.lowering.exact import exact
from topi_ext.schedules.lowering.sharing import shared_in_stores
from topi_ext.schedules.points import Scatter, flat, in_place
from topi_ext.schedules.product import Product
from topi_ext.schedules.rule import Rule
from topi_ext.schedules.stage import Stage

_REGISTERS = 128
#: Past this many blocks, threads take several elements each.
_MOST_BLOCKS = 2**20


@dataclass(frozen=True)
class Config:
    threads: int = 256


def default(kernel: Kernel, target: Target) -> Config:
    return Config()


def space(kernel: Kernel, target: Target) -> dict[str, Sequence[int]]:
    return {"threads": (64, 128, 256, 512)}


def each(shape: Sequence[Expr], threads: int, body: Callable[..., tirx.Stmt]) -> tirx.Stmt:
    """A kernel with a thread for each index of `shape`. The last axis runs along a warp."""
    count = math.prod(map(as_index, shape), start=as_index(1))
    blocks = launch.grid_extent(launch.ceil_div(count, threads), _MOST_BLOCKS)

    def element(n: Expr) -> tirx.Stmt:
        return ir.bound("i", unravel(n, shape), body)

    def run(block: Expr, thread: Expr) -> tirx.Stmt:
        work = launch.strided("element", count, block * threads + thread, blocks * threads, element)
        return launch.with_registers(_REGISTERS, threads, work)

    return launch.when(
        count > 0, launch.kernel({"blockIdx.x": blocks, "threadIdx.x": threads}, run)
    )


def scheduled(
    kernel: Kernel, target: Target, threads: int, own: Mapping[Stage, tirx.Stmt | None]
) -> tirx.PrimFunc:
    """`own` has the kernels of some stages, with None for one that needs none."""
    if any(is_widened(str(param.dtype), target) for param in kernel.func.params):
        raise ValueError(f"bfloat16 needs sm_80 or later, got {target.attrs['arch']}")
    nests = dict(zip(kernel.stages, ir.nests(kernel.func), strict=True))
    lefts = {stage.buffer: formula_of(nests[stage]) for stage in kernel.having(Role.LHS)}
    # Threads run along the channels, so a map in planes is repacked. Any other is read in place.
    views = {
        stage.buffer: lambda index, stage=stage: in_place(stage, index)
        for stage in kernel.having(Role.FEATURES)
        if not stage.facts.planar
    }

    def statement(stage: Stage, nest: tirx.Stmt) -> tirx.Stmt | None:
        if stage in own:
            return own[stage]
        if scatter := Scatter.of(nest):
            return _scatter(scatter, threads)
        if stage.facts.role is None:
            return nest
        if stage.buffer in views or stage.buffer in lefts:
            return None
        if stage.facts.role == Role.PRODUCT:
            lhs, sums = next(lefts[x] for x in sources(stage.value) if x in lefts), formula_of(nest)
            assert lhs and sums
            return matmul(Product(lhs, sums, sums))
        return each(stage.shape, threads, functools.partial(_element, stage))

    statements = map(statement, kernel.stages, ir.nests(kernel.func))
    func = with_kernels(kernel.func, [ir.redirect(x, views) for x in statements if x])
    return tirx.transform.ConvertSSA()(tvm.IRModule({"main": at_any_address(func)}))["main"]


def _element(stage: Stage, *index: Expr) -> tirx.Stmt:
    return shared_in_stores(in_registers([stage], index, {}, stage.buffer))


def _scatter(scatter: Scatter, threads: int) -> tirx.Stmt:
    """A thread for each item and channel. Atomic sums round differently from run to run."""
    buffer, loops = scatter.buffer, [*scatter.loops[:3], scatter.loops[-1]]

    def add(weight: Expr, place: Sequence[Expr]) -> tirx.Stmt:
        address = tirx.address_of(buffer[(*place, loops[-1].loop_var)])
        term = weight * scatter.gradient
        return tirx.Evaluate(tirx.call_extern(str(buffer.dtype), "atomicAdd", address, term))

    def item(*index: Expr) -> tirx.Stmt:
        names = {at.loop_var: n for at, n in zip(loops, index, strict=True)}
        return ir.substitute(exact(scatter.over(scatter.loops[3:-1], add)), names)

    def clear(n: Expr) -> tirx.Stmt:
        return tirx.BufferStore(buffer, tirx.const(0, buffer.dtype), flat(buffer, n))

    cleared = each([math.prod(buffer.shape)], threads, clear)
    return ir.sequence([cleared, each([at.extent for at in loops], threads, item)])


RULE = Rule(
    default, space, lambda kernel, target, config: scheduled(kernel, target, config.threads, {})
)
