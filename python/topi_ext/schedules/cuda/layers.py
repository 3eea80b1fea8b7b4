"""A layer on a GPU, which is any kernel that is not one of our operators.

A matrix product or a convolution is one tiled kernel with its epilogue. Any other layer has a
kernel for each stage that is not inlined: a thread for each element, or a block for a long sum.
"""

import functools
import math
from collections.abc import Iterable, Sequence

import tvm
from tvm import tirx
from tvm.s_tir import dlight
from tvm.target import Target

from topi_ext.compute.arithmetic import Expr, ceil_div, unravel
from topi_ext.compute.detection.steps import LISTS_KEY
from topi_ext.compute.program import Program
from topi_ext.core.spec import as_index
from topi_ext.schedules.cuda import tiling
from topi_ext.schedules.cuda.launch import launch, strided
from topi_ext.schedules.cuda.matmul import matmul
from topi_ext.schedules.cuda.nms import Config, schedule_steps
from topi_ext.schedules.cuda.stages import with_kernels
from topi_ext.schedules.formula import Formula, inlined, is_contiguous, volume
from topi_ext.schedules.lowering import ir
from topi_ext.schedules.lowering.exact import exact
from topi_ext.schedules.product import Product
from topi_ext.schedules.rule import Choices
from topi_ext.schedules.stage import formulas

_THREADS = 128
#: A block shares a reduction of at least this many terms, unless they lie far apart and there are
#: enough elements to give every thread its own.
_LONG_REDUCTION, _MANY_ELEMENTS = 64, 2**14


def layer_choices(func: tirx.PrimFunc, target: Target) -> Choices:
    if ir.is_marked(func.body, LISTS_KEY):
        return Choices(None, {}, lambda _: schedule_steps(func, Config()))
    if (stages := formulas(func)) is None:
        fallback = dlight.ApplyDefaultSchedule(dlight.gpu.Fallback())
        return Choices(None, {}, lambda _: fallback(tvm.IRModule({"main": func}))["main"])
    outputs = {stage.buffer for stage in stages} & set(func.params)
    product = Product.of(stages) if len(outputs) == 1 else None
    if product is None:
        return Choices(None, {}, lambda _: _finished(func, map(_kernel, inlined(stages, outputs))))
    fit = functools.partial(tiling.fit, product)

    def apply(config: tiling.Config) -> tirx.PrimFunc:
        return _finished(func, [matmul(product, fit(config))])

    return Choices(tiling.default(product), tiling.SPACE, apply, fit)


def _finished(func: tirx.PrimFunc, kernels: Iterable[tirx.Stmt]) -> tirx.PrimFunc:
    func = with_kernels(func, [*map(_as_declared, kernels)])
    return tirx.transform.ConvertSSA()(tvm.IRModule({"main": func}))["main"]


def _kernel(stage: Formula) -> tirx.Stmt:
    program, count = Program(), _product(stage.shape)
    is_long = volume(extent for _, extent in stage.steps) >= _LONG_REDUCTION
    with program.when(count > 0):
        if is_long and (volume(stage.shape) < _MANY_ELEMENTS or _runs_along_steps(stage)):
            _by_blocks(program, stage, count)
        else:
            _by_threads(program, stage, count)
    return program.body


def _runs_along_steps(stage: Formula) -> bool:
    return all(is_contiguous(load, stage.steps[-1][0]) for load in stage.loads)


def _by_threads(program: Program, stage: Formula, count: Expr) -> None:
    """The last axis runs along a warp."""
    with (
        launch(program, ceil_div(count, _THREADS), _THREADS) as block,
        strided(
            program,
            "element",
            count,
            block.index * _THREADS + block.thread,
            block.blocks * _THREADS,
        ) as number,
    ):
        index = [*map(program.let, unravel(number, stage.shape))]
        value = stage.at(index)
        if stage.steps:
            total = program.variable("total", stage.init)
            with program.grid([extent for _, extent in stage.steps]) as steps:
                program.assign(total, stage.combine(total, _term(stage, value, steps)))
            value = total
        program.store(stage.buffer, index, value)


def _by_blocks(program: Program, stage: Formula, count: Expr) -> None:
    """Each thread reduces every 128th term, and a tree in shared memory combines the threads."""
    extents = [extent for _, extent in stage.steps]
    with launch(program, count, _THREADS) as block, block.tasks(count) as number:
        thread, index = block.thread, [*map(program.let, unravel(number, stage.shape))]
        totals = block.shared("totals", [_THREADS], stage.buffer.dtype)
        total = program.variable("total", stage.init)
        with block.strided("step", _product(extents)) as step:
            term = _term(stage, stage.at(index), [*map(program.let, unravel(step, extents))])
            program.assign(total, stage.combine(total, term))
        program.store(totals, [thread], total)
        block.barrier()
        for half in (_THREADS >> n for n in range(1, _THREADS.bit_length())):
            with program.when(thread < half):
                program.store(
                    totals, [thread], stage.combine(totals[thread], totals[thread + half])
                )
            block.barrier()
        with program.when(thread < 1):
            program.store(stage.buffer, index, totals[thread])


def _product(sizes: Sequence[Expr]) -> Expr:
    return math.prod(sizes, start=as_index(1))


def _term(stage: Formula, value: Expr, steps: Sequence[Expr]) -> Expr:
    return ir.substitute(value, dict(zip(dict(stage.steps), steps, strict=True)))


def _as_declared(kernel: tirx.Stmt) -> tirx.Stmt:
    """CUDA's fast division is approximate, and its `max` and `min` drop a NaN."""

    def keeping_nan(node: Expr) -> Expr:
        if "float" not in str(node.ty.dtype):
            return node
        a, b = tirx.Var("a", node.ty), tirx.Var("b", node.ty)
        wins = a > b if isinstance(node, tirx.Max) else a < b
        return tirx.Let(a, node.a, tirx.Let(b, node.b, tirx.Select(wins, a, b)))

    return exact(ir.rewrite(kernel, (tirx.Max, tirx.Min), keeping_nan), (tirx.Div,))
