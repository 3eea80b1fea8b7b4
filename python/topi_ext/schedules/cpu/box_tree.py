"""A spatial index for NMS: a packed R-tree, whose nodes and leaves are each one vector wide.

Boxes are sorted by the size of their sides, then into upright tiles a few boxes wide, and then
from top to bottom. Neighbours in that order make a leaf. Tiles follow the boxes' size and not the
image's, so neither a far outlier nor a few large boxes spoil the rest. The order affects speed
alone: every node bounds what is below it.
"""

import functools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr, clamp, real
from topi_ext.compute.detection.overlap import Box
from topi_ext.core.spec import as_index
from topi_ext.schedules.cpu.box_vectors import BoxVectors
from topi_ext.schedules.cpu.ranking import Sorter
from topi_ext.schedules.cpu.vectors import mask, set_bits

#: A node holds the least x1, y1, area, -x2, -y2 and -area below each of its children.
_LIMITS = 6
#: Enough for 2**31 boxes in vectors of 8.
_MOST_LEVELS = 12
#: The bits of a positive float32, read as an integer, grow by this when the number doubles.
_OCTAVE = 2**23
#: Sides within this many octaves of each other are of one size.
_SIZE_OCTAVES = 3
#: The bits of a sort key for the tile, and for the place along it.
_CELL_BITS = 24
#: Boxes are ruled out by a slightly lower threshold, which covers all rounding of the IoU.
_MARGIN = 0.99
#: Below this area, a product of sides may lose more digits than that.
_LEAST_AREA = 1e-30


class BoxTree:
    def __init__(self, like: BoxVectors, count: Expr, box: Callable[[Expr], Box]) -> None:
        """Index `box(n)` for each n below `count`, which is at least 1. All of them stand."""
        self._program = program = like.program
        self._overlap, self._lanes = like.overlap, like.lanes
        self._room = like.capacity + 1
        self.leaves = BoxVectors(program, like.overlap, like.capacity, like.lanes, like.dtype)
        #: For each n, its box's place in `leaves`.
        self.places = program.allocate("places", [self._room], "int32")
        leaves = self.leaves.vectors(self._room)
        nodes = leaves // (like.lanes - 1) + _MOST_LEVELS + 1
        self._nodes = program.allocate("nodes", [nodes, _LIMITS, like.lanes], like.dtype)
        #: The first node of each level, from the one above the leaves to the root.
        self._levels = program.allocate("levels", [_MOST_LEVELS], "int64")
        self._queue = program.allocate("queue", [leaves + nodes], "int32")
        self._fill_leaves(count, box)
        self._depth = self._build_nodes(count)

    def _fill_leaves(self, count: Expr, box: Callable[[Expr], Box]) -> None:
        program = self._program
        sorter, cells = (
            Sorter(program, self._room),
            program.allocate("cells", [self._room], "int64"),
        )
        sums = [program.variable("sum", 0) for _ in "xy"]
        with program.loop("n", count) as n:
            for total, size in zip(sums, self._log_sizes(box(n)), strict=True):
                program.assign(total, total + size)
        usual = [program.let(tirx.truncdiv(total, count)) for total in sums]
        with program.loop("n", count) as n:
            program.store(cells, [n], self._cell(box(n), usual))
            sorter.put(n, n)
        sorter.sort(count, lambda n: cells[n], 2)
        self.leaves.pad(count)
        with program.loop("place", count) as place:
            n = program.let(sorter[place])
            self.leaves.put(place, box(n))
            program.store(self.places, [n], place.astype("int32"))

    def _log_sizes(self, box: Box) -> list[Expr]:
        x1, y1, x2, y2 = self._overlap.bounds(box)
        sides = (clamp(real(side), real(1e-18), real(1e18)) for side in (x2 - x1, y2 - y1))
        return [as_index(tirx.reinterpret("int32", side)) for side in sides]

    def _cell(self, box: Box, usual: list[Expr]) -> Expr:
        """The sort key. Sizes are counted from the usual one, so that most lists have but one."""
        program, step = self._program, _OCTAVE * _SIZE_OCTAVES
        bounds, sizes, cells = self._overlap.bounds(box), [], []
        for axis, log_size in enumerate(self._log_sizes(box)):
            size = program.let((log_size - usual[axis] + step // 2) // step)
            side = tirx.reinterpret("float32", (usual[axis] + size * step).astype("int32"))
            centre = (bounds[axis] + bounds[axis + 2]) * 0.5
            cell = clamp(centre / (side * (2, 0.5)[axis]).astype(centre.ty), -(2.0**62), 2.0**62)
            sizes.append(size & 255)
            cells.append(cell.astype("int64") & 2**_CELL_BITS - 1)
        return ((sizes[0] << 8 | sizes[1]) << _CELL_BITS | cells[0]) << _CELL_BITS | cells[1]

    def _build_nodes(self, count: Expr) -> Expr:
        """Gives the number of levels."""
        program, leaves, nodes, lanes = self._program, self.leaves, self._nodes, self._lanes

        def bound_children(
            first: Expr,
            children: Expr,
            entries: Callable[[Expr], Expr],
            limits: Callable[[Expr, Expr], list[Expr]],
        ) -> None:
            with program.counted("child", leaves.vectors(children) * lanes) as child:
                least = [program.let(leaves.constant(math.inf)) for _ in range(_LIMITS)]
                filled = tirx.Select(child < children, entries(child), as_index(0))
                with program.counted("lane", filled) as lane:
                    for so_far, value in zip(least, limits(child, lane), strict=True):
                        program.assign(so_far, te.min(so_far, value))
                for n, value in enumerate(least):
                    program.store(
                        nodes, [first + (child >> leaves.bits), n, child & lanes - 1], value
                    )

        def of_box(leaf: Expr, lane: Expr) -> list[Expr]:
            box = leaves.in_lane(leaf, lane)
            x1, y1, x2, y2 = self._overlap.bounds(box)
            return [x1, y1, box[-1], -x2, -y2, -box[-1]]

        def of_node(node: Expr, lane: Expr) -> list[Expr]:
            return [nodes[first + node, n, lane] for n in range(_LIMITS)]

        first, depth = program.variable("first", 0), program.variable("depth", 1)
        width = program.variable("width", leaves.vectors(count))
        bound_children(first, width, lambda leaf: te.min(count - leaf * lanes, lanes), of_box)
        program.store(self._levels, [0], 0)
        with program.repeat_while(width > lanes):
            program.assign(width, leaves.vectors(width))
            bound_children(first + width, width, lambda _: as_index(lanes), of_node)
            program.assign(first, first + width)
            program.store(self._levels, [depth], first)
            program.assign(depth, depth + 1)
        return depth

    @contextmanager
    def near(self, own: Box, threshold: Expr) -> Iterator[Expr]:
        """Each vector of `leaves` that may hold a box which `own` drops."""
        program, queue = self._program, self._queue
        wanted = [*map(program.let, self._query(own, threshold))]
        # A level at a time, so that its cache misses overlap.
        head, tail = program.variable("head", 0), program.variable("tail", 1)
        program.store(queue, [0], 0)
        with program.counted("step", self._depth) as step:
            first, stop = program.let(self._levels[self._depth - 1 - step]), program.let(tail)
            with program.repeat_while(head < stop):
                node = program.bind("node", as_index(queue[head]))
                row = program.bind("row", first + node)

                def meets(lane: Expr) -> Expr:
                    tests = (self._nodes[row, n, lane] <= x for n, x in enumerate(wanted))
                    return functools.reduce(tirx.And, tests)

                with set_bits(program, mask(program, self._lanes, meets)) as lane:
                    program.store(queue, [tail], (node * self._lanes + lane).astype("int32"))
                    program.assign(tail, tail + 1)
                program.assign(head, head + 1)
        with program.counted("n", tail - head, head) as n:
            yield program.bind("leaf", as_index(queue[n]))

    def _query(self, own: Box, threshold: Expr) -> list[Expr]:
        """The most that each limit may be, for a box that `own` drops.

        That box covers more than the threshold's fraction of `own`, so it reaches that far in from
        each side. Neither area is less than that fraction of the other.
        """
        program, constant, area = self._program, self.leaves.constant, own[-1]
        fraction = threshold.astype(area.ty) * constant(_MARGIN)
        fraction = program.let(tirx.Select(area > constant(_LEAST_AREA), fraction, constant(0)))
        depth = te.min(fraction, constant(self._overlap.evenness))
        x1, y1, x2, y2 = self._overlap.bounds(own)
        dx, dy = (x2 - x1) * depth, (y2 - y1) * depth
        largest = tirx.Select(fraction > 0, area / fraction, constant(math.inf))
        least = tirx.Select(fraction > 0, area * fraction, constant(-math.inf))
        return [x2 - dx, y2 - dy, largest, -(x1 + dx), -(y1 + dy), -least]
