"""The rows of a map that a layer's window covers, with their padding, in a thread's own memory."""

import contextlib
from collections.abc import Callable, Iterator

import tvm
from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr, ceil_div
from topi_ext.compute.program import Program
from topi_ext.core.spec import as_index
from topi_ext.schedules.cpu.chain import Layer
from topi_ext.schedules.cpu.prefetching import prefetch_run, streamed
from topi_ext.schedules.cpu.tiling import LINE_BYTES
from topi_ext.schedules.cpu.vectors import store_along
from topi_ext.schedules.formula import is_contiguous


class Ring:
    def __init__(self, program: Program, layer: Layer, tile_pixels: int, lanes: int) -> None:
        """A tile of `tile_pixels` may start at any pixel of the result."""
        self._program, self._layer, self._lanes = program, layer, lanes
        source, down, across = layer.source, layer.down, layer.across
        self.channels, self._width = int(source.shape[3]), program.bind("width", source.shape[2])
        #: A product reads one number at a time, so an image's planes need not be interleaved.
        self.is_planar = (
            layer.product is not None
            and layer.product.arithmetic.terms == 1
            and not all(is_contiguous(load, source.axes[3]) for load in source.loads)
        )
        read = (layer.sums.shape[2] + tile_pixels - 2) * across.stride + across.span
        pixels = te.max(as_index(read), as_index(across.before + source.shape[2]))
        self._pixels = program.bind("pixels", pixels)
        # Rows start on cache lines, and never a whole number of pages apart.
        line = LINE_BYTES // tvm.DataType(source.dtype).itemsize
        stride = (ceil_div(pixels * self.channels, 2 * line) * 2 + 1) * line
        self._buffer = program.allocate("ring", [down.span * stride], source.dtype)
        self._stride = program.bind("stride", stride)
        self._starts = program.allocate("starts", [down.size], "int64")
        #: The first row, counting the padding, that is not in the ring yet.
        self._next = program.variable("next", 0)
        with program.grid([down.span]) as (slot,):
            self._fill(slot * self._stride, as_index(0), as_index(across.before))
            self._fill(slot * self._stride, across.before + self._width, self._pixels)

    def _at(self, start: Expr, x: Expr, channel: Expr) -> Expr:
        offset = channel * self._pixels + x if self.is_planar else x * self.channels + channel
        return self._buffer[start + offset]

    def _start(self, row: Expr) -> Expr:
        return tirx.truncmod(row, as_index(self._layer.down.span)) * self._stride

    def _fill(self, start: Expr, first: Expr, stop: Expr) -> None:
        program, fill = self._program, self._layer.fill
        planes, run = (self.channels, 1) if self.is_planar else (1, self.channels)
        with program.grid([planes]) as (plane,), program.loop("n", (stop - first) * run) as n:
            program.store(self._buffer, [self._at(start, first, plane).indices[0] + n], fill)

    @contextlib.contextmanager
    def advanced(self, y: Expr) -> Iterator[tuple[Expr, Callable[[Expr, Expr], Expr]]]:
        """Moves the window to the result's row `y`.

        It loops over the source's rows that are new, with the place of (x, channel) for each.
        """
        program, down, across = self._program, self._layer.down, self._layer.across
        top = y * down.stride
        first = te.max(self._next, top)
        with program.counted("row", top + down.span - first, start=first) as padded:
            row = program.bind("row", padded - down.before)
            start = program.bind("start", self._start(padded))
            with program.when(program.flag(tirx.all(row >= 0, row < self._layer.source.shape[1]))):
                yield row, lambda x, channel: self._at(start, across.before + x, channel)
            with program.otherwise():
                self._fill(start, as_index(across.before), across.before + self._width)
        program.assign(self._next, top + down.span)
        with program.grid([down.size]) as (tap,):
            program.store(self._starts, [tap], self._start(top + tap * down.dilation))

    def copy_in(self, image: Expr, row: Expr, place: Callable[[Expr, Expr], Expr]) -> None:
        """One row of the source."""
        program, inner = self._program, tirx.Var("inner", "int64")
        sizes = [self._width, self.channels][:: -1 if self.is_planar else 1]
        with program.loop("outer", sizes[0]) as outer:
            x, channel = (inner, outer) if self.is_planar else (outer, inner)
            value, index = (
                self._layer.source.at([image, row, x, channel]),
                place(x, channel).indices,
            )
            store_along(program, inner, sizes[1], value, 2 * self._lanes, self._buffer, index)

    def prefetch(self, image: Expr, left: Expr, pixels: int) -> None:
        """What the result's next row will copy in for so many pixels."""
        program, (source, _, down, across, *_) = self._program, self._layer
        count = pixels * across.stride
        for load in streamed(source):
            extents = [min(down.stride, down.span), self.channels if self.is_planar else 1]
            if len(load.indices) == 4 and is_contiguous(load, source.axes[3 - self.is_planar]):
                with program.grid(extents) as (row, plane):
                    y = self._next + max(down.stride - down.span, 0) + row - down.before
                    first = source.bound(load, [image, y, left * across.stride, plane])
                    if not self.is_planar:
                        first = load.source[(*first.indices[:3], as_index(0))]
                    prefetch_run(program, first, count * (self.is_planar or load.source.shape[3]))

    def seen(self, tap: Expr, x: Expr, channel: Expr) -> Expr:
        """An element in a row of the window. `x` counts the padding."""
        return self._at(self._starts[as_index(tap)], x, channel)
