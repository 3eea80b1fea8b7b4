"""The CUDA schedule of reorg: threads follow the output, so that every store is coalesced.

The output is taken as (image, slice, place), where a place spans its last two axes. A thread
works out its place once, and moves it in several slices.
"""

from dataclasses import dataclass
from typing import Any

import tvm
from tvm import te, tirx
from tvm.target import Target

from topi_ext.compute.arithmetic import Expr, ceil_div, constant, unravel
from topi_ext.compute.program import Program
from topi_ext.core.roles import Role
from topi_ext.core.spec import as_index
from topi_ext.schedules.cuda.launch import GRID_LIMIT, along, block_threads, grid_extent, strided
from topi_ext.schedules.cuda.stages import replace_stages
from topi_ext.schedules.cuda.vectors import vector_versions, vector_width
from topi_ext.schedules.kernel import Kernel
from topi_ext.schedules.lowering.addresses import at_any_address
from topi_ext.schedules.lowering.ir import collect, simplify
from topi_ext.schedules.rule import Rule
from topi_ext.schedules.stage import Stage


@dataclass(frozen=True)
class Config:
    threads: int = 128
    #: The slices that a thread loads before it stores any.
    depth: int = 4


def default(kernel: Kernel, target: Target) -> Config:
    return Config()


def space(kernel: Kernel, target: Target) -> dict[str, Any]:
    return {"threads": (64, 128, 256, 512), "depth": (1, 2, 4, 8)}


def apply(kernel: Kernel, target: Target, config: Config) -> tirx.PrimFunc:
    out = kernel[Role.OUT]
    widest = vector_width(out.shape[-1], out.dtype, target)
    tensors, program = {out.buffer, _load(out).source}, Program()
    for vector in vector_versions(program, kernel.func, tensors, widest):
        _move(program, out, config, vector)
    return at_any_address(replace_stages(kernel, [out], program.body))


def _load(out: Stage) -> tvm.ir.TensorLoad:
    return collect(out.value, tvm.ir.TensorLoad)[-1]


def _is_contiguous(out: Stage, vector: int) -> bool:
    """Whether each vector of the output is also one in the input."""
    *outer, last = out.axes
    starts, *others = (
        [out.bound(index, [*outer, last * vector + lane]) for index in _load(out).indices]
        for lane in range(vector)
    )
    return all(
        [constant(simplify(a - b)) for a, b in zip(indices, starts, strict=True)] == [0, 0, 0, lane]
        for lane, indices in enumerate(others, start=1)
    )


def _move(program: Program, out: Stage, config: Config, vector: int) -> None:
    images, slices, lines, length = map(as_index, out.buffer.shape)
    plane = (lines, length // vector)
    places, stacks = plane[0] * plane[1], ceil_div(slices, config.depth)
    image_blocks, stack_blocks = grid_extent(images, GRID_LIMIT), grid_extent(stacks, GRID_LIMIT)
    with (
        program.when(images * slices * places > 0),
        along(program, "blockIdx.z", image_blocks) as z,
        along(program, "blockIdx.y", stack_blocks) as y,
        along(program, "blockIdx.x", ceil_div(places, config.threads)) as x,
        block_threads(program, config.threads) as thread,
    ):
        place = x * config.threads + thread
        line, part = unravel(place, plane)
        with (
            program.when(place < places),
            strided(program, "image", images, z, image_blocks) as image,
            strided(program, "stack", stacks, y, stack_blocks) as stack,
        ):

            def index(n: Expr, lane: Expr) -> list[Expr]:
                # Past the end, the last slice is moved again. A test would serialise the loads.
                number = te.min(stack * config.depth + n, slices - 1)
                return [image, number, line, part * vector + lane]

            held = program.allocate("held", [config.depth * vector], out.dtype, "local")
            contiguous = _is_contiguous(out, vector)
            gather = program.lanes(vector) if contiguous else program.unrolled("lane", vector)
            with program.unrolled("n", config.depth) as n, gather as lane:
                program.store(held, [n * vector + lane], out.at(index(n, lane)))
            with program.unrolled("n", config.depth) as n, program.lanes(vector) as lane:
                program.store(out.buffer, index(n, lane), held[n * vector + lane])


RULE = Rule(default, space, apply)
