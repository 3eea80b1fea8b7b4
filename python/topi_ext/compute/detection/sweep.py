"""The greedy sweep: keep the best box left, strike out those that it overlaps, and repeat."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr, real
from topi_ext.compute.detection.overlap import Overlap
from topi_ext.compute.detection.ranking import candidate, rank
from topi_ext.compute.detection.steps import FINAL_KEY, Semantics, each, stepwise
from topi_ext.compute.program import Program
from topi_ext.core.spec import Spec, as_index

MAX_OUTPUT = 2**24


class Kept(NamedTuple):
    #: (lists, capacity) int64: indices of boxes, best first. Only the first `count` are set.
    picks: te.Tensor
    #: (lists,) int64.
    count: te.Tensor


@dataclass(frozen=True)
class Sweep:
    overlap: Overlap
    #: The most boxes that a list can keep.
    capacity: Expr
    #: How many of a list's best candidates take part; None for all.
    top_k: int | None = None
    #: Successive lists that use the same image's boxes.
    lists_per_image: Expr = 1
    #: What a GPU compares with in place of the IoU threshold in `limits`.
    gpu_threshold: float | None = None

    def __call__(
        self,
        corners: te.Tensor,
        keys: te.Tensor,
        limits: te.Tensor,
        classes: te.Tensor | None = None,
    ) -> Kept:
        """Sweep each list.

        Args:
            corners: (images, K, `overlap.given`). A box that is not finite is never kept.
            keys: (lists, K), from `ranking.score_key`.
            limits: (3,): the IoU threshold, the score threshold (which `keys` have
                applied), and the most boxes to keep.
            classes: (K,) integers. Boxes of different classes leave each other alone.
        """
        lists, size = map(as_index, keys.shape)
        size = size if self.top_k is None else te.min(size, self.top_k)
        order, ranked = rank(keys, self.top_k)
        inputs = {"corners": corners, "order": order, "ranked": ranked, "limits": limits}
        inputs |= {} if classes is None else {"classes": classes}
        dtype = self.overlap.dtype(str(corners.dtype))
        outputs = {
            "picks": Spec((lists, self.capacity), "int64"),
            "count": Spec((lists,), "int64"),
            "columns": Spec((lists, self.overlap.width, size), dtype),
        }
        sizes = {"size": size, "lists_per_image": self.lists_per_image}
        settings = {"overlap": self.overlap.to_json(), "gpu_threshold": self.gpu_threshold}
        semantics = Semantics("sweep", sizes, settings)
        stage = stepwise("sweep", lists, inputs, outputs, self._sweep, semantics)
        return Kept(stage["picks"], stage["count"])

    def _sweep(self, program: Program, row: Expr, **at: Any) -> None:
        """Every pair, one at a time. Each target's schedule has faster steps to the same picks."""
        overlap, columns, last = self.overlap, at["columns"], self.overlap.width - 1
        live = program.variable("live", te.min(at["ranked"][row], columns.shape[2]))

        def index(position: Expr) -> Expr:
            return candidate(at["order"][row, position])

        def box(position: Expr) -> list[Expr]:
            return [columns[row, n, position] for n in range(overlap.width)]

        # An area of NaN marks a box as struck out.
        with each(program, "position", live) as position:
            image = row // te.max(as_index(self.lists_per_image), 1)
            for n, value in enumerate(
                read_box(program, overlap, at["corners"], image, index(position))
            ):
                program.store(columns, [row, n, position], value)

        threshold = program.let(overlap.threshold(at["limits"][0], str(at["corners"].dtype)))
        most = program.variable("most", most_kept(at["limits"], self.capacity))
        position, kept = program.variable("position", 0), program.variable("kept", 0)
        with program.repeat_while(tirx.And(position < live, kept < most)):
            own = [*map(program.let, box(position))]
            stands = tirx.Not(tirx.isnan(own[-1]))
            with program.when(stands):
                with each(program, "once", 1, FINAL_KEY):
                    program.store(at["picks"], [row, kept], index(position))
                program.assign(kept, kept + 1)
            with (
                program.when(stands if overlap.is_greedy else tirx.const(True)),
                each(program, "other", live - position - 1, start=position + 1) as other,
            ):
                drops = overlap.drops(own, box(other), threshold, program.let)
                if "classes" in at:
                    drops = tirx.And(
                        drops, at["classes"][index(position)] == at["classes"][index(other)]
                    )
                with program.when(drops):
                    program.store(columns, [row, last, other], tirx.const(math.nan, columns.dtype))
            program.assign(position, position + 1)
        with each(program, "once", 1, FINAL_KEY):
            program.store(at["count"], [row], kept)


def read_box(
    program: Program, overlap: Overlap, corners: Any, image: Expr, index: Expr
) -> list[Expr]:
    """The columns of one box of `corners`."""
    index = program.let(index)
    given = [program.let(corners[image, index, n]) for n in range(overlap.given)]
    return overlap.columns(given, program.let)


def most_kept(limits: Any, capacity: Expr) -> Expr:
    """The most boxes that a list keeps. A limit of NaN keeps none."""
    most = real(limits[as_index(2)])
    whole = tirx.Select(most > 0, te.min(most, real(2**31)), real(0)).astype("int64")
    return te.min(whole, as_index(capacity))


def first_where(program: Program, start: Expr, stop: Expr, holds: Callable[[Expr], Expr]) -> Expr:
    """By bisection, the first index from which `holds` is true; or `stop`."""
    low, high = program.variable("low", start), program.variable("high", stop)
    with program.repeat_while(low < high):
        middle = program.variable("middle", (low + high) >> 1)
        program.assign(high, tirx.Select(holds(middle), middle, high))
        program.assign(low, tirx.Select(holds(middle), low, middle + 1))
    return low
