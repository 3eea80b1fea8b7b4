"""`compute.detection.sweep.Sweep` on a CPU: a class at a time, and a vector of boxes at a time.

A kept box is compared with all that follow it, which is quickest for a short or crowded list. If a
long list goes on keeping boxes, those that still stand move to a spatial index.
"""

from collections.abc import Callable

from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr
from topi_ext.compute.detection.overlap import Overlap
from topi_ext.compute.detection.ranking import candidate
from topi_ext.compute.detection.steps import Semantics
from topi_ext.compute.detection.sweep import most_kept, read_box
from topi_ext.compute.program import Program
from topi_ext.core.spec import as_index
from topi_ext.schedules.cpu.box_tree import BoxTree
from topi_ext.schedules.cpu.box_vectors import BoxVectors, stands
from topi_ext.schedules.cpu.ranking import Sorter

#: Comparing this many kept boxes with a list costs a good part of what indexing it does.
_PATIENCE = 64
#: Comparing a box with this many vectors costs about as much as a search of the index.
_SHORT = 128


def sweep(program: Program, semantics: Semantics, lanes: int) -> None:
    with program.parallel("list", semantics.operands["picks"].shape[0]) as row:
        _ListSweep(program, semantics, lanes, row).run()


class _ListSweep:
    """A candidate's position is in the ranking, and its place is among those of its class."""

    def __init__(self, program: Program, semantics: Semantics, lanes: int, row: Expr) -> None:
        self.program, self.at, self.row = program, semantics.operands, row
        at, given = self.at, str(self.at["corners"].dtype)
        self.overlap = Overlap.from_json(semantics.settings["overlap"])
        dtype = self.overlap.dtype(given)
        self.live = program.bind("live", te.min(at["ranked"][row], at["size"]))
        self.most = program.bind("most", most_kept(at["limits"], at["picks"].shape[1]))
        self.threshold = program.bind("threshold", self.overlap.threshold(at["limits"][0], given))
        self.image = program.bind("image", row // te.max(as_index(at["lists_per_image"]), 1))
        lanes = max(lanes // 2 if dtype == "float64" else lanes, 8)
        self.size = as_index(at["size"])
        self.boxes = BoxVectors(program, self.overlap, self.size, lanes, dtype)
        self.is_kept = program.allocate("is_kept", [self.size + 1], "int8")

    def _index(self, position: Expr) -> Expr:
        return candidate(self.at["order"][self.row, position])

    def run(self) -> None:
        """When few boxes are wanted, the best few candidates are tried first."""
        program, live, most = self.program, self.live, self.most
        kept, tried = program.variable("kept", 0), program.variable("tried", 0)
        with program.repeat_while(tirx.And(tried < live, kept < most)):
            more = te.max(tried * 8, most * 2)
            program.assign(tried, tirx.Select(more * 3 > live, live, more))
            count = program.bind("count", tried)
            with program.loop("position", count) as position:
                program.store(self.is_kept, [position], 0)
            if "classes" in self.at:
                self._by_class(count)
            else:
                self._sweep(count, lambda place: place)
            position = program.variable("position", 0)
            program.assign(kept, 0)
            with program.repeat_while(tirx.And(position < count, kept < most)):
                program.store(self.at["picks"], [self.row, kept], self._index(position))
                program.assign(kept, kept + as_index(self.is_kept[position]))
                program.assign(position, position + 1)
        program.store(self.at["count"], [self.row], kept)

    def _by_class(self, count: Expr) -> None:
        program = self.program
        positions = Sorter(program, self.size)
        labels = program.allocate("labels", [self.size + 1], "int64")
        with program.loop("position", count) as position:
            program.store(labels, [position], as_index(self.at["classes"][self._index(position)]))
            positions.put(position, position)
        positions.sort(count, lambda position: labels[position], 2)
        stop = program.variable("stop", 0)
        with program.repeat_while(stop < count):
            start = program.bind("start", stop)
            label = program.bind("label", labels[positions[start]])
            with program.repeat_while(
                tirx.if_then_else(stop < count, labels[positions[stop]] == label, False)
            ):
                program.assign(stop, stop + 1)
            self._sweep(program.bind("count", stop - start), lambda place: positions[start + place])

    def _sweep(self, count: Expr, position_at: Callable[[Expr], Expr]) -> None:
        """Mark the boxes to keep among `count` of one class."""
        program, overlap, boxes = self.program, self.overlap, self.boxes
        boxes.pad(count)
        with program.loop("place", count) as place:
            index = self._index(position_at(place))
            boxes.put(place, read_box(program, overlap, self.at["corners"], self.image, index))

        place, kept = program.variable("place", 0), program.variable("kept", 0)
        goes_on = tirx.And(place < count, kept < self.most)
        can_index = overlap.spares_distant(self.threshold)
        scans = goes_on
        if can_index is not None:
            is_long = tirx.And(count - place > _SHORT * boxes.lanes, self.most > _PATIENCE * 4)
            scans = tirx.And(goes_on, tirx.Not(tirx.all(kept >= _PATIENCE, is_long, can_index)))
        with program.repeat_while(scans):
            own = [*map(program.let, boxes[place])]
            with program.when(stands(own)):
                program.store(self.is_kept, [position_at(place)], 1)
                program.assign(kept, kept + 1)
            with program.when(stands(own) if overlap.is_greedy else tirx.const(True)):
                first = place + 1 >> boxes.bits
                with program.counted("vector", boxes.vectors(count) - first, first) as vector:
                    boxes.strike(own, vector, self.threshold)
            program.assign(place, place + 1)
        if can_index is not None:
            with program.when(goes_on):
                self._sweep_indexed(program.bind("start", place), count, kept, position_at)

    def _sweep_indexed(
        self, start: Expr, stop: Expr, kept: Expr, position_at: Callable[[Expr], Expr]
    ) -> None:
        program, boxes = self.program, self.boxes
        standing = program.allocate("standing", [self.size + 1], "int32")
        found = program.variable("found", 0)
        with program.loop("place", stop - start, start=start) as place:
            program.store(standing, [found], place.astype("int32"))
            program.assign(found, found + as_index(stands(boxes[place])))
        count = program.bind("count", found)
        with program.when(count > 0):
            tree = BoxTree(boxes, count, lambda n: boxes[as_index(standing[n])])
            n = program.variable("n", 0)
            with program.repeat_while(tirx.And(n < count, kept < self.most)):
                own = [*map(program.let, tree.leaves[program.let(as_index(tree.places[n]))])]
                with program.when(stands(own)):
                    program.store(self.is_kept, [position_at(as_index(standing[n]))], 1)
                    program.assign(kept, kept + 1)
                    with tree.near(own, self.threshold) as vector:
                        tree.leaves.strike(own, vector, self.threshold)
                program.assign(n, n + 1)
