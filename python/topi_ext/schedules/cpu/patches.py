"""The input patches of Winograd's tiles: read in place where they can be, and else copied."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tvm
from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr
from topi_ext.compute.nn.winograd import FORMS, TILE
from topi_ext.compute.program import Program
from topi_ext.core.spec import as_index
from topi_ext.schedules.cpu.chain import Layer
from topi_ext.schedules.cpu.prefetching import prefetch_run, streamed
from topi_ext.schedules.cpu.vectors import store_along
from topi_ext.schedules.formula import is_contiguous
from topi_ext.schedules.lowering import ir
from topi_ext.schedules.lowering.addresses import pointer

#: TIR cannot choose between addresses.
EITHER = """
define linkonce_odr ptr @either(i1 %is_first, ptr %first, ptr %second) alwaysinline {
  %chosen = select i1 %is_first, ptr %first, ptr %second
  ret ptr %chosen
}"""

#: Gives the element of a buffer at (row, column, channel) of a square of points.
Square = Callable[[Expr, Expr, Expr], Expr]


class _Side(NamedTuple):
    """A patch along one axis of the source."""

    first: Expr
    #: Where the pixels end that exist and that some output sees. The others count as 0.
    stop: Expr


def _sides(layer: Layer, tile: Sequence[Expr]) -> list[_Side]:
    sides = []
    for axis, slide in ((1, layer.down), (2, layer.across)):
        seen = (layer.sums.shape[axis] - 1) * slide.stride + slide.span - slide.before
        stop = te.min(as_index(seen), as_index(layer.source.shape[axis]))
        sides.append(_Side(tile[axis] * (TILE * slide.stride) - slide.before, stop))
    return sides


def patch_of(
    program: Program, layer: Layer, tile: Sequence[Expr], spare: Square, lanes: int
) -> Square:
    """For the tile at (image, down, across). A copy goes to `spare`, which has whole vectors."""
    source, size, sides = layer.source, FORMS[layer.down.stride].patch, _sides(layer, tile)
    channel, channels = tirx.Var("channel", "int64"), int(source.shape[3])
    inside = tirx.all(*(test for x in sides for test in (x.first >= 0, x.first + size <= x.stop)))
    in_place = program.flag(inside) if _is_plain(layer) and not channels % lanes else None
    with (
        program.when(in_place is None or tirx.Not(in_place)),
        program.grid([size, size]) as point,
    ):
        pixel = [program.bind("i", x.first + n) for x, n in zip(sides, point, strict=True)]
        place = spare(point[0], point[1], channel)
        tests = (test for x, n in zip(sides, pixel, strict=True) for test in (n >= 0, n < x.stop))
        with program.when(program.flag(tirx.all(*tests))):
            value = source.at([tile[0], *pixel, channel])
            store_along(program, channel, channels, value, 2 * lanes, place.source, place.indices)
        with program.otherwise():
            store_along(program, channel, channels, layer.fill, lanes, place.source, place.indices)
    if in_place is None:
        return spare

    # One copy of the transform serves both, through an address and two strides.
    first, zero = source.at([tile[0], *(x.first for x in sides), 0]), as_index(0)
    _, _, width, depth = first.source.shape
    start, buffer = (
        pointer("patch", source.dtype),
        tirx.decl_buffer([as_index(2**40)], source.dtype),
    )
    places = map(tirx.address_of, (first, spare(zero, zero, zero)))
    program.add(tirx.Bind(start, tirx.call_extern(start.ty, "either", in_place, *places)))
    program.add(tirx.DeclBuffer(buffer, data=start))
    down, across = (
        program.variable("stride", tirx.Select(in_place, as_index(own), _distance(spare, *step)))
        for own, step in ((width * depth, (1, 0)), (depth, (0, 1)))
    )
    return lambda row, column, n: buffer[row * down + column * across + n]


def _distance(square: Square, y: Any, x: Any) -> Expr:
    return ir.simplify(square(y, x, 0).indices[0] - square(0, 0, 0).indices[0])


def _is_plain(layer: Layer) -> bool:
    """Whether its source is a tensor, or a run of a tensor's channels."""
    load, axes = layer.source.value, layer.source.axes
    if not isinstance(load, tvm.ir.TensorLoad) or len(load.indices) != 4:
        return False
    is_run = ir.constant(ir.simplify(load.indices[3] - axes[3])) is not None
    return is_run and layer.source.reads_in_place(load.source, 3)


def prefetch_pixel(
    program: Program, layer: Layer, tile: Sequence[Expr], point: Sequence[Expr]
) -> None:
    """One pixel of a tile's patch."""
    source, pixel = (
        layer.source,
        (x.first + n for x, n in zip(_sides(layer, tile), point, strict=True)),
    )
    index = [tile[0], *pixel, 0]
    for load in streamed(source):
        if len(load.indices) == 4 and is_contiguous(load, source.axes[3]):
            *outer, channel = source.bound(load, index).indices
            count = te.min(load.source.shape[3], as_index(source.shape[3]))
            prefetch_run(program, load.source[(*outer, te.max(channel, 0))], count)
