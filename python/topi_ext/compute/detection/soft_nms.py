"""Soft-NMS: emit the best box, lower the scores of those that it overlaps, and repeat."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from tvm import te, tirx

from topi_ext.compute.arithmetic import (
    Expr,
    clamp_index,
    is_finite,
    nearest_exp,
    opaque,
    product,
    real,
)
from topi_ext.compute.declaration import declares
from topi_ext.compute.detection.best import kept_count
from topi_ext.compute.detection.ranking import DROPPED, MAX_CANDIDATES, candidate, rank, score_key
from topi_ext.compute.detection.steps import each, stepwise
from topi_ext.compute.nn.elementwise import less
from topi_ext.compute.program import Program
from topi_ext.core import checks
from topi_ext.core.operator import Operator
from topi_ext.core.roles import Role, stage
from topi_ext.core.spec import Input, Spec, Tensor, as_index
from topi_ext.dialects.tables import (
    SOFT_NMS,
)


@dataclass(frozen=True)
class SoftNms(Operator):
    name = "soft_nms"
    pattern = "nms"
    tensor_arguments = 2

    iou_threshold: float = 0.3
    sigma: float = 0.5
    _: KW_ONLY
    score_threshold: float = 0.001
    method: str | None = None
    offset: int = 0
    max_output: int | None = None
    dialect: str = "mmcv"

    def __post_init__(self) -> None:
        rules = SOFT_NMS[checks.choice("dialect", self.dialect, SOFT_NMS)]
        method = rules.methods[0] if self.method is None else self.method
        self._normalise(
            iou_threshold=checks.number("iou_threshold", self.iou_threshold),
            sigma=checks.number("sigma", self.sigma),
            score_threshold=checks.number("score_threshold", self.score_threshold),
            method=checks.choice("method", method, rules.methods, f" for dialect {self.dialect}"),
            offset=checks.integer("offset", self.offset, 0, 0 if rules.sorts_corners else 1),
            max_output=kept_count("max_output", self.max_output),
        )
        if self.sigma < 0 or (self.sigma == 0 and method == "gaussian" and not rules.filters_first):
            raise ValueError(f"sigma must be positive, got {self.sigma}")

    @functools.cached_property
    def inputs(self) -> tuple[Input, ...]:
        boxes = Input("boxes", ("boxes", None), "floats", (0, 4))
        return boxes, Input("scores", ("boxes",), "floats", (0,))

    def outputs(self, *inputs: Spec) -> tuple[Spec, ...]:
        checks.shape("boxes", inputs[0], ("K", 4))
        checks.shape("scores", inputs[1], inputs[0].shape[:1])
        shape = inputs[1].shape if self.max_output is None else (self.max_output,)
        return Spec(shape, "int64"), Spec(shape, "float32"), Spec((), "int64")

    def check_values(self, *arrays: np.ndarray) -> None:
        checks.finite("boxes", arrays[0])
        checks.not_nan("scores", arrays[1])

    def declare(self, *inputs: te.Tensor) -> Sequence[te.Tensor]:
        (boxes, scores), rules = inputs, SOFT_NMS[self.dialect]
        size = as_index(scores.shape[0])

        def key(_: Expr, k: Expr) -> Expr:
            own = score_key(real(scores[k]))
            counts = [own != DROPPED, *(is_finite(real(boxes[k, n])) for n in range(4))]
            counts += [real(scores[k]) > self.score_threshold] * rules.filters_first
            return tirx.Select(tirx.all(*counts), own if rules.ties == "sorted" else 0, DROPPED)

        order, ranked = rank(stage(Role.CANDIDATES, (1, size), key, "keys", self.annotation()))
        given = {"boxes": boxes, "scores": scores, "order": order, "ranked": ranked}
        outputs = {"line": Spec((size,), "int64"), "lowered": Spec((size,), "float32")}
        outputs |= {"is_gone": Spec((size,), "int32"), "length": Spec((1,), "int64")}
        swept = stepwise("soften", 1, given, outputs, self._sweep)
        (room,), first = self.outputs(*map(Spec.of, inputs))[0].shape, as_index(0)
        count = te.compute((), lambda: te.min(swept["length"][first], as_index(room)), "out_count")

        def index(n: Expr) -> Expr:
            return tirx.if_then_else(n < count(), swept["line"][clamp_index(n, size)], as_index(-1))

        def score(n: Expr) -> Expr:
            lowered = swept["lowered"][clamp_index(indices[n], size)]
            return tirx.if_then_else(n < count(), lowered, real(0))

        indices = te.compute([as_index(room)], index, "out")
        return [indices, te.compute([as_index(room)], score, "out_scores"), count]

    def _sweep(self, program: Program, row: Expr, **at: Any) -> None:
        """`line` holds the boxes that were emitted, and after them those that are left."""
        line, lowered, is_gone, length = (at[x] for x in ("line", "lowered", "is_gone", "length"))
        rules, most = (
            SOFT_NMS[self.dialect],
            MAX_CANDIDATES if self.max_output is None else self.max_output,
        )
        live, done = program.variable("live", at["ranked"][row]), program.variable("done", 0)
        with each(program, "place", live) as place:
            box = program.let(candidate(at["order"][row, place]))
            program.store(line, [place], box)
            program.store(lowered, [box], real(at["scores"][box]))
        with each(program, "once", 1):
            program.store(length, [row], live)
        with program.repeat_while(done < te.min(live, most)):
            with each(program, "once", 1):
                best = program.variable("best", done)
                with program.counted("place", live - done, start=done) as place:
                    own, top = (program.let(lowered[line[n]]) for n in (place, best))
                    is_earlier = tirx.all(
                        own == top, line[place] < line[best], rules.ties == "index"
                    )
                    program.assign(best, tirx.Select(tirx.any(own > top, is_earlier), place, best))
                front = program.let(line[done])
                program.store(line, [done], line[best])
                program.store(line, [best], front)
            program.assign(done, done + 1)
            with each(program, "place", live - done, start=done) as place:
                other = program.let(line[place])
                iou = self._iou(program, at["boxes"], program.let(line[done - 1]), other)
                program.store(lowered, [other], lowered[other] * self._factor(iou))
                program.store(is_gone, [other], self._is_gone(iou, lowered[other]).astype("int32"))
            with each(program, "once", 1):
                program.store(
                    length, [row], _closed_up(program, line, is_gone, done, live, rules.ties)
                )
            program.assign(live, length[row])

    def _iou(self, program: Program, boxes: Any, *pair: Expr) -> Expr:
        is_sorted, extra = SOFT_NMS[self.dialect].sorts_corners, self.offset
        a, b = ([program.let(real(boxes[k, n])) for n in range(4)] for k in pair)
        if is_sorted:
            a, b = (
                [program.let(f(x[n], x[n + 2])) for f in (te.min, te.max) for n in (0, 1)]
                for x in (a, b)
            )
        first, second = (
            program.let(product(x[2] - x[0] + extra, x[3] - x[1] + extra)) for x in (a, b)
        )
        sides = (te.max(te.min(a[n + 2], b[n + 2]) - te.max(a[n], b[n]) + extra, 0) for n in (0, 1))
        shared = program.let(product(*sides))
        iou = shared / (first + second - shared)
        return program.let(
            tirx.Select(te.min(first, second) > 0, iou, real(0)) if is_sorted else iou
        )

    def _factor(self, iou: Expr) -> Expr:
        if self.method != "gaussian":
            lower = 1 - iou if self.method == "linear" else real(0)
            return tirx.Select(
                tirx.any(less(iou, real(self.iou_threshold)), tirx.isnan(iou)), real(1), lower
            )
        if not self.sigma:
            return real(1)
        if SOFT_NMS[self.dialect].spread == 1:
            return nearest_exp(-(iou * iou) / real(self.sigma))
        return nearest_exp(opaque(real(-0.5 / self.sigma) * iou) * iou)

    def _is_gone(self, iou: Expr, score: Expr) -> Expr:
        rules, limit, floor = (
            SOFT_NMS[self.dialect],
            real(self.iou_threshold),
            real(self.score_threshold),
        )
        if not rules.filters_first:
            return less(score, floor)
        overlaps = iou >= limit if rules.drops_equal else iou > limit
        return tirx.any(score <= floor, tirx.all(overlaps, rules.always_drops or not self.sigma))

    def example_specs(self, channels: int) -> tuple[Spec, ...]:
        return Spec((3 * channels, 4), "float32"), Spec((3 * channels,), "float32")

    @classmethod
    def variants(cls) -> Iterator[SoftNms]:
        yield from (cls(0.375, score_threshold=0.1, dialect=name) for name in SOFT_NMS)
        yield cls(method="gaussian", offset=1, score_threshold=0.1, max_output=20)


def _closed_up(
    program: Program, line: Any, is_gone: Any, start: Expr, stop: Expr, ties: str
) -> Expr:
    """Takes the boxes that are gone out of a part of the line, and gives that part's new end."""
    place, end = program.variable("place", start), program.variable("end", stop)
    if ties == "refilled":
        with program.repeat_while(place < end):
            with program.when(is_gone[line[place]] > 0):
                program.assign(end, end - 1)
                program.store(line, [place], line[end])
            with program.otherwise():
                program.assign(place, place + 1)
        return end
    with program.counted("n", stop - start, start=start) as n, program.when(is_gone[line[n]] == 0):
        program.store(line, [place], line[n])
        program.assign(place, place + 1)
    return place


@declares(SoftNms)
def soft_nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float = 0.3,
    sigma: float = 0.5,
    *,
    score_threshold: float = 0.001,
    method: str | None = None,
    offset: int = 0,
    max_output: int | None = None,
    dialect: str = "mmcv",
) -> tuple[Tensor, ...]:
    """Declare `topi_ext.soft_nms` on tensors."""
