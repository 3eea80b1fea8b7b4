"""The stages of sampling at points as formulas, which each target places in loops of its own."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import tvm
from tvm import tirx

from topi_ext.compute.arithmetic import Expr, has_weight
from topi_ext.compute.nn.indexing import ravel
from topi_ext.compute.program import Program
from topi_ext.compute.sampling.points import SCATTER_KEY
from topi_ext.core.roles import Role
from topi_ext.core.spec import as_index
from topi_ext.schedules.kernel import Kernel
from topi_ext.schedules.lowering import ir
from topi_ext.schedules.lowering.sharing import bind_repeats
from topi_ext.schedules.stage import Stage


def flat(buffer: Any, place: Expr) -> list[Expr]:
    """The indices of the element at `place` in memory."""
    return [*[as_index(0)] * (len(buffer.shape) - 1), place]


def source_of(features: Stage) -> Any:
    return ir.collect(features.value, tvm.ir.TensorLoad)[0].source


def in_place(features: Stage, index: Sequence[Expr]) -> Expr:
    """An element of `Role.FEATURES`, read from its source with no division."""
    order = (0, 2, 3, 1) if features.facts.planar else (0, 1, 2, 3)
    place = ravel([index[n] for n in order], [as_index(features.shape[n]) for n in order])
    source = source_of(features)
    return tirx.BufferLoad(source, flat(source, place)).astype(features.dtype)


class Gather:
    """`Role.TOTAL`: each tap adds `weight` times `features[image, pixel, group]` to its item."""

    def __init__(self, kernel: Kernel) -> None:
        self.features, self.total, self.out = (
            kernel[role] for role in (Role.FEATURES, Role.TOTAL, Role.OUT)
        )
        *self.items, self.channels = map(as_index, self.total.shape)
        self.item = self.total.axes[:3]
        # Where the samples vary in number, the taps' loops are around the block that sums.
        outer = [v for v in self.total.outer.iter_vars if v.iter_type == tirx.IterVar.CommReduce]
        self.taps = [(self.total.steps[n][0], outer[n].dom.extent) for n in (0, 1)]
        self.samples = self.total.steps[2:]
        # The choice is on a weight of zero, and a tap's pixel is on the map whenever it is not.
        term = self.total.value
        term = term.args[1] if ir.is_choice(term) else term
        own = self.features.buffer
        (load,) = (x for x in ir.collect(term, tvm.ir.TensorLoad) if x.source.same_as(own))
        self.image, self.pixel, self.group, _ = map(as_index, load.indices)
        self.weight = ir.redirect(term, {own: lambda _: tirx.const(1, self.total.dtype)})

    @property
    def planar(self) -> bool:
        """Whether the map and the result have a plane for each channel."""
        return self.features.facts.planar

    def store(self, item: Sequence[Expr], channel: Expr, value: Expr) -> tirx.Stmt:
        index, shape = [*item, channel], [*self.items, self.channels]
        order = (0, 3, 1, 2) if self.planar else (0, 1, 2, 3)
        place = ravel([index[n] for n in order], [shape[n] for n in order])
        return tirx.BufferStore(
            self.out.buffer, value.astype(self.out.dtype), flat(self.out.buffer, place)
        )


class Scatter(NamedTuple):
    """The stage of `compute.sampling.points.scattered`: `buffer[place] += weight * gradient`."""

    buffer: Any
    #: An item's three, its samples', the two taps', and the channel.
    loops: list[tirx.For]
    place: list[Expr]
    weight: Expr
    gradient: Expr

    @staticmethod
    def of(nest: tirx.Stmt) -> "Scatter | None":
        marked = [at for at in ir.collect(nest, tirx.For) if SCATTER_KEY in at.annotations]
        if not marked:
            return None
        loops = ir.perfect_nest(*marked)
        store = loops[-1].body.then_case
        return Scatter(store.buffer, loops, list(store.indices), store.value.b.a, store.value.b.b)

    @contextlib.contextmanager
    def taps(
        self, program: Program, loops: Sequence[tirx.For]
    ) -> Iterator[tuple[Expr, list[Expr]]]:
        """The weight and the place less its channel, for each tap of `loops` that has a weight."""
        with ir.reopen(program, loops):
            formulas = bind_repeats(program, [self.weight, *self.place[:3]])
            weight, *place = (program.bind("tap", formula) for formula in formulas)
            with program.when(has_weight(weight)):
                yield weight, place
