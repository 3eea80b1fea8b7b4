"""Layers that slide over a channels-last map, each of which may read the one before it.

Convolutions and pools are of this kind. Their windows are read from the indices of their formulas.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import tvm
from tvm import tirx

from topi_ext.compute.arithmetic import Expr, constant
from topi_ext.core.roles import Facts, Role
from topi_ext.core.spec import as_index
from topi_ext.schedules.cpu.vectors import assuming, is_vectorizable
from topi_ext.schedules.formula import Formula, expanded, volume
from topi_ext.schedules.lowering import ir
from topi_ext.schedules.lowering.guards import conjuncts, slack
from topi_ext.schedules.product import Product, lhs_of

#: A row of a window is unrolled.
_MOST_TAPS = 16


class Slide(NamedTuple):
    """How a window moves along one axis."""

    size: int = 1
    stride: int = 1
    dilation: int = 1
    #: The padding.
    before: int = 0

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1


class Layer(NamedTuple):
    """Its formulas are of (image, y, x, channel)."""

    #: The map that it reads, and the value of that map's padding.
    source: Formula
    fill: Expr
    down: Slide
    across: Slide
    #: Unless it is a product, its terms read the source's buffer at the output's own indices.
    sums: Formula
    product: Product | None
    #: It reads `sums` in place.
    out: Formula

    @property
    def channels(self) -> int:
        return int(self.sums.shape[3])


def layers_of(stages: Sequence[Formula]) -> list[Layer] | None:
    """The layers, if the stages are a chain of them. Each one's `out` is the next one's source."""
    heads = [stage for stage in stages if stage.steps]
    if not heads or any(stage.facts.role == Role.PANELS for stage in stages):
        return None
    layers: list[Layer] = []
    out, sums = expanded(stages[-1], stages), {head.buffer for head in heads}
    for head in reversed(heads):
        follows = sums & {*out.sources} == {head.buffer} and out.reads_in_place(head.buffer)
        if not follows or (layer := _layer(head, stages, out)) is None:
            return None
        layers.insert(0, layer)
        out = layer.source
    return None if sums & {*out.sources} else layers


def _layer(sums: Formula, stages: Sequence[Formula], out: Formula) -> Layer | None:
    if len(sums.shape) != 4 or constant(sums.shape[3]) is None or 0 in sums.shape:
        return None
    if sums.facts.role == Role.PRODUCT:
        return _product(sums, stages, out)
    if sums.facts.role or len(sums.steps) != 2 or not is_vectorizable(sums.value, sums.axes[3]):
        return None
    maps = [load for load in sums.loads if len(load.indices) == 4]
    choices = [call for call in ir.collect(sums.value, tvm.ir.Call) if ir.is_choice(call)]
    if len(maps) != 1 or len(choices) > 1:
        return None
    seen = choices[0] if choices else maps[0]
    if not (found := _window(seen, sums.axes, sums.steps, sums.shape[3], stages)):
        return None
    source = found[0]
    term = ir.replace(sums.value, seen, tirx.BufferLoad(source.buffer, sums.axes))
    own = {stage.buffer for stage in stages}
    if any(load.source in own for load in ir.collect(term, tvm.ir.TensorLoad)):
        return None
    return Layer(*found, dataclasses.replace(sums, value=term), None, out)


def _product(sums: Formula, stages: Sequence[Formula], out: Formula) -> Layer | None:
    lhs = next(x for x in stages if x.facts.role == Role.LHS and x.buffer in sums.sources)
    if sums.facts.batch or len(lhs.shape) != 6 or None in map(constant, lhs.shape[3:]):
        return None
    product, channels = Product(lhs_of(lhs, stages), sums, out), lhs.shape[5]
    if volume(lhs.shape[3:5]) == 1:
        # Each pixel is read once, so any stride or padding may stay in the source.
        axes, whole = [*lhs.axes[:3], lhs.axes[5]], product.lhs
        value = whole.at([*axes[:3], 0, 0, axes[3]])
        source = Formula(_map([*lhs.shape[:3], channels], lhs.dtype), axes, value, Facts())
        return Layer(source, tirx.const(0, lhs.dtype), Slide(), Slide(), sums, product, out)
    taps = list(zip(lhs.axes[3:5], lhs.shape[3:5], strict=True))
    found = _window(lhs.value, [*lhs.axes[:3], lhs.axes[5]], taps, channels, stages)
    return found and Layer(*found, sums, product, out)


def _map(shape: Sequence[Expr], dtype: Any) -> Any:
    return tirx.decl_buffer([*map(as_index, shape)], str(dtype), "map")


def _window(
    seen: Expr,
    axes: Sequence[Any],
    taps: Sequence[tuple[Any, Expr]],
    channels: Expr,
    stages: Sequence[Formula],
) -> tuple[Formula, Expr, Slide, Slide] | None:
    """The first fields of a layer, from what a tap sees for the output at `axes`."""
    loads = ir.collect(seen, tvm.ir.TensorLoad)
    fill = seen.args[2] if ir.is_choice(seen) else tirx.const(0, seen.ty.dtype)
    if len(loads) != 1 or len(loads[0].indices) != 4 or ir.collect(fill, tvm.ir.Var):
        return None
    (image, *pixel, channel), (_, *sizes, _) = loads[0].indices, loads[0].source.shape
    down, across = (_slide(pixel[n], axes[1 + n], *taps[n]) for n in (0, 1))
    margins = [x for n, size in zip(pixel, sizes, strict=True) for x in (n, size - 1 - n)]
    for test in conjuncts(seen.args[0]) if ir.is_choice(seen) else ():
        if (room := slack(test)) is not None and any(ir.same(room, x) for x in margins):
            seen = assuming(seen, test, True)
    y, x = tirx.Var("y", "int64"), tirx.Var("x", "int64")
    value = ir.redirect(seen, {loads[0].source: lambda _: loads[0].source[image, y, x, channel]})
    moving = [*axes[1:3], *(tap for tap, _ in taps)]
    if not (down and across) or any(ir.mentions(value, var) for var in moving):
        return None
    images = next(stage.shape[0] for stage in stages if stage.steps)
    buffer = _map([images, *sizes, channels], seen.ty.dtype)
    source = Formula(buffer, [axes[0], y, x, axes[3]], value, Facts())
    return expanded(source, stages), fill, down, across


def _slide(index: Expr, output: Any, tap: Any, size: Expr) -> Slide | None:
    def at(a: int, b: int) -> int | None:
        return constant(ir.simplify(ir.substitute(index, {output: as_index(a), tap: as_index(b)})))

    first, beside, next_tap = at(0, 0), at(1, 0), at(0, 1)
    if first is None or beside is None or next_tap is None or volume([size]) > _MOST_TAPS:
        return None
    stride, dilation = beside - first, next_tap - first
    is_linear = ir.same(index, output * stride + tap * dilation + first)
    if not is_linear or first > 0 or stride < 1 or dilation < (int(size) > 1):
        return None
    return Slide(int(size), stride, dilation, -first)
