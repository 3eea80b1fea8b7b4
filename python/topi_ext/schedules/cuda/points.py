"""The CUDA loop pattern of sampling at points: a thread sums a few channels of one item.

They share the geometry. Neighbouring threads take neighbouring channels, or in planes, items.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tvm import te, tirx
from tvm.target import Target

from topi_ext.compute.arithmetic import Expr, ceil_div, constant, has_weight
from topi_ext.compute.program import Program
from topi_ext.schedules.cuda import stagewise
from topi_ext.schedules.cuda.launch import even_tile, rolled
from topi_ext.schedules.cuda.stages import replacing
from topi_ext.schedules.kernel import Kernel
from topi_ext.schedules.lowering.exact import exact
from topi_ext.schedules.lowering.sharing import bind_repeats
from topi_ext.schedules.points import Gather, in_place
from topi_ext.schedules.rule import Rule


@dataclass(frozen=True)
class Config:
    threads: int = 256
    #: The channels of a thread.
    depth: int = 4


def default(kernel: Kernel, target: Target) -> Config:
    return Config(depth=8 if Gather(kernel).planar else 4)


def space(kernel: Kernel, target: Target) -> dict[str, Sequence[int]]:
    return {"threads": (64, 128, 256), "depth": (1, 2, 4, 8, 16)}


def apply(kernel: Kernel, target: Target, config: Config) -> tirx.PrimFunc:
    gather, program = Gather(kernel), Program()
    channels = gather.channels
    depth = even_tile(constant(channels) or config.depth, config.depth)
    parts = ceil_div(channels, depth)
    shape = list(gather.items)
    shape.insert(1 if gather.planar else 3, parts)

    with stagewise.elements(program, shape, config.threads) as item:
        part = item.pop(1 if gather.planar else 3)

        def channel(n: Expr) -> Expr:
            # Past the end, the last channel is summed again. A test would serialise the loads.
            return te.min(n * parts + part, channels - 1)

        sums = program.allocate("sums", [depth], gather.total.dtype, "local")
        with program.unrolled("c", depth) as n:
            program.store(sums, [n], 0)
        with _taps(program, gather, item):
            formulas = bind_repeats(program, [exact(gather.weight), exact(gather.pixel)])
            weight, pixel = (program.bind("tap", formula) for formula in formulas)
            with program.when(has_weight(weight)), program.unrolled("c", depth) as n:
                value = in_place(gather.features, [gather.image, pixel, gather.group, channel(n)])
                program.store(sums, [n], sums[n] + weight * value)
        with program.unrolled("c", depth) as n:
            program.add(gather.store(item, channel(n), sums[n]))

    own = {gather.features: None, gather.total: None, gather.out: program.body}
    return stagewise.scheduled(kernel, target, config.threads, own)


@contextlib.contextmanager
def _taps(program: Program, gather: Gather, item: Sequence[Expr]) -> Iterator[None]:
    """The loops over an item's samples and their taps, in which `gather`'s formulas hold."""
    with (
        replacing(program, dict(zip(gather.item, item, strict=True))),
        contextlib.ExitStack() as loops,
    ):
        for step, extent in gather.samples:
            at = loops.enter_context(rolled(program, step.name, extent))
            loops.enter_context(replacing(program, {step: at}))
        for step, extent in gather.taps:
            at = loops.enter_context(program.unrolled(step.name, extent))
            loops.enter_context(replacing(program, {step: at}))
        yield


RULE = Rule(default, space, apply)
