"""The CUDA schedule of an operator whose stages run one after another, a kernel for each."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import tvm
from tvm import tirx
from tvm.target import Target

from topi_ext.compute.arithmetic import Expr, ceil_div
from topi_ext.compute.program import Program
from topi_ext.core.roles import Role
from topi_ext.core.spec import as_index
from topi_ext.schedules.cuda import tiling
from topi_ext.schedules.cuda.launch import along, block_threads, grid_extent, strided
from topi_ext.schedules.cuda.matmul import matmul
from topi_ext.schedules.cuda.stages import in_registers, replacing, with_kernels
from topi_ext.schedules.cuda.vectors import is_widened
from topi_ext.schedules.formula import Formula
from topi_ext.schedules.kernel import Kernel
from topi_ext.schedules.lowering import ir
from topi_ext.schedules.lowering.addresses import at_any_address
from topi_ext.schedules.lowering.exact import exact
from topi_ext.schedules.lowering.sharing import shared_in_stores
from topi_ext.schedules.points import Scatter, flat, in_place
from topi_ext.schedules.product import Product
from topi_ext.schedules.rule import Rule
from topi_ext.schedules.stage import Stage

#: Past this many blocks, threads take several elements each.
_MOST_BLOCKS = 2**20


@dataclass(frozen=True)
class Config:
    threads: int = 256


def default(kernel: Kernel, target: Target) -> Config:
    return Config()


def space(kernel: Kernel, target: Target) -> dict[str, Sequence[int]]:
    return {"threads": (64, 128, 256, 512)}


@contextlib.contextmanager
def elements(program: Program, shape: Sequence[Expr], threads: int) -> Iterator[list[Expr]]:
    """A kernel with a thread for each index of `shape`. The last axis runs along a warp."""
    count = math.prod(map(as_index, shape), start=as_index(1))
    blocks = grid_extent(ceil_div(count, threads), _MOST_BLOCKS)
    with (
        program.when(count > 0),
        along(program, "blockIdx.x", blocks) as block,
        block_threads(program, threads) as thread,
        strided(program, "element", count, block * threads + thread, blocks * threads) as number,
    ):
        yield program.unravel(number, shape)


def scheduled(
    kernel: Kernel, target: Target, threads: int, own: Mapping[Stage, tirx.Stmt | None]
) -> tirx.PrimFunc:
    """`own` has the kernels of some stages, with None for one that needs none."""
    if any(is_widened(str(param.dtype), target) for param in kernel.func.params):
        raise ValueError(f"bfloat16 needs sm_80 or later, got {target.attrs['arch']}")
    nests = dict(zip(kernel.stages, ir.nests(kernel.func), strict=True))
    lhs_of = {stage.buffer: stage for stage in kernel.having(Role.LHS)}
    # Threads run along the channels, so a map in planes is repacked. Any other is read in place.
    views = {
        stage.buffer: lambda index, stage=stage: in_place(stage, index)
        for stage in kernel.having(Role.FEATURES)
        if not stage.facts.planar
    }

    program = Program()
    for stage, nest in nests.items():
        if stage in own:
            if (given := own[stage]) is not None:
                program.add(given)
        elif scatter := Scatter.of(nest):
            _scatter(program, scatter, threads)
        elif stage.facts.role is None:
            program.add(nest)
        elif stage.facts.role == Role.PRODUCT:
            lhs = next(lhs_of[x] for x in stage.sources if x in lhs_of)
            product = Product(lhs, stage, Formula.copy(stage.buffer))
            tiles = tiling.fit(product, tiling.default(product))
            program.add(matmul(product, tiles, aligned=False))
        elif stage.buffer not in views and stage.buffer not in lhs_of:
            with elements(program, stage.shape, threads) as index, program.inside(shared_in_stores):
                in_registers(program, [stage], index, {}, stage.buffer)

    func = with_kernels(kernel.func, [ir.redirect(program.body, views)])
    return tirx.transform.ConvertSSA()(tvm.IRModule({"main": at_any_address(func)}))["main"]


def _scatter(program: Program, scatter: Scatter, threads: int) -> None:
    """A thread for each item and channel. Atomic sums round differently from run to run."""
    buffer, loops = scatter.buffer, [*scatter.loops[:3], scatter.loops[-1]]
    with elements(program, [math.prod(buffer.shape)], threads) as (n,):
        program.store(buffer, flat(buffer, n), 0)

    with elements(program, [at.extent for at in loops], threads) as index:
        names = {at.loop_var: n for at, n in zip(loops, index, strict=True)}
        with (
            replacing(program, names),
            program.inside(exact),
            scatter.taps(program, scatter.loops[3:-1]) as (weight, place),
        ):
            address = tirx.address_of(buffer[(*place, index[-1])])
            term = weight * scatter.gradient
            program.add(
                tirx.Evaluate(tirx.call_extern(str(buffer.dtype), "atomicAdd", address, term))
            )


RULE = Rule(
    default, space, lambda kernel, target, config: scheduled(kernel, target, config.threads, {})
)
