"""The CUDA schedule of every region operator's gradient: at most four launches, and no atomics.

The first computes each box's tables, and the second files the boxes by the bands that they read.
A maximum then finds each bin's argmax. The last gathers the gradient of every map.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tvm import tirx
from tvm.target import Target

from topi_ext.compute.arithmetic import ceil_div, unravel
from topi_ext.compute.program import Program
from topi_ext.core.roles import Role
from topi_ext.core.spec import as_index
from topi_ext.schedules.cuda.gather import Gather
from topi_ext.schedules.cuda.launch import launch, strided
from topi_ext.schedules.cuda.stages import Reader, in_registers, replace_stages
from topi_ext.schedules.cuda.tables import ListEnd, in_waves
from topi_ext.schedules.kernel import Kernel
from topi_ext.schedules.rule import Rule
from topi_ext.schedules.stage import Stage

_THREADS = 128


@dataclass(frozen=True)
class Config:
    #: The threads that share a tile of pixels. A power of two.
    threads: int = 256
    #: The most channels that share one thread's search for its bins.
    depth: int = 8


def default(kernel: Kernel, target: Target) -> Config:
    return Config()


def space(kernel: Kernel, target: Target) -> dict[str, Any]:
    return {"threads": (64, 128, 256), "depth": (2, 4, 8, 16)}


def apply(kernel: Kernel, target: Target, config: Config) -> tirx.PrimFunc:
    inlined = {stage.buffer: stage.at for stage in kernel.having(Role.INCOMING, Role.FEATURES)}
    program = Program()
    _tables(program, kernel)
    _each_element(program, [kernel[Role.MASKS]], inlined)
    if argmax := kernel.having(Role.MAXIMUM, Role.ARGMAX):
        _each_element(program, argmax, inlined)
    levels = [
        Gather(kernel, stage, inlined, config.threads, config.depth)
        for stage in kernel.having(Role.GATHERED)
    ]
    with launch(program, sum(level.tasks for level in levels), config.threads) as block:
        lists = levels[0].allocate(block)
        for number, level in enumerate(levels):
            # Each map's tiles start on the block after the last that the map before it took.
            before = sum((earlier.tasks for earlier in levels[:number]), as_index(0))
            worker = program.variable("worker", (block.index - before) % block.blocks)
            with block.tasks(level.tasks, worker) as task:
                level.tile(block, task, lists)
    stages = [stage for stage in kernel.stages if stage.facts.role]
    return replace_stages(kernel, stages, program.body)


def _tables(program: Program, kernel: Kernel) -> None:
    """A block a box."""
    list_end, stages = ListEnd(kernel), [*kernel.tables, kernel[Role.BANDS]]
    boxes = stages[0].buffer.shape[0]
    shapes = {stage: stage.shape[1:] for stage in stages}
    with launch(program, boxes, _THREADS) as block:
        list_end.find(block)
        with block.tasks(boxes) as box:
            for stage, place in in_waves(block, shapes):
                in_registers(program, [stage], [box, *place], list_end.readers, stage.buffer)


def _each_element(program: Program, stages: Sequence[Stage], inlined: Mapping[Any, Reader]) -> None:
    """A thread an element. Of several stages of one shape, the last alone is stored."""
    buffer = stages[-1].buffer
    count = math.prod(map(as_index, buffer.shape))
    with launch(program, ceil_div(count, _THREADS), _THREADS) as block:
        worker, workers = block.index * _THREADS + block.thread, block.blocks * _THREADS
        with strided(program, "element", count, worker, workers) as element:
            index = [program.variable("index", n) for n in unravel(element, buffer.shape)]
            in_registers(program, stages, index, inlined, buffer)


RULE = Rule(default, space, apply)
