"""SSD's last layer: decoding from the default boxes, NMS in each class, and the best of all."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np
from tvm import te, tirx

from topi_ext.compute.arithmetic import (
    Expr,
    clamp_index,
    constants,
    real,
)
from topi_ext.compute.declaration import declares
from topi_ext.compute.detection.best import best_of_lists, kept_count
from topi_ext.compute.detection.overlap import UprightOverlap
from topi_ext.compute.detection.ranking import DROPPED, score_key
from topi_ext.compute.detection.sweep import MAX_OUTPUT, Sweep
from topi_ext.compute.nn.indexing import choose
from topi_ext.core import checks
from topi_ext.core.operator import Operator
from topi_ext.core.roles import Role, stage
from topi_ext.core.spec import Input, Spec, Tensor, as_index
from topi_ext.dialects.tables import (
    DETECTION_OUTPUT,
    NmsDialect,
)


@dataclass(frozen=True)
class DetectionOutput(Operator):
    name = "detection_output"
    pattern = "nms"
    tensor_arguments = 3

    iou_threshold: float = 0.45
    _: KW_ONLY
    score_threshold: float = 0.01
    top_k: int | None = 400
    keep_top_k: int | None = 200
    background: int = 0
    coding: str = "center"
    clip: str | None = None
    dialect: str = "openvino"

    def __post_init__(self) -> None:
        checks.choice("dialect", self.dialect, DETECTION_OUTPUT)
        checks.choice("coding", self.coding, ("center", "corners"))
        if self.clip is not None:
            checks.choice("clip", self.clip, ("before", "after"))
        self._normalise(
            iou_threshold=checks.number("iou_threshold", self.iou_threshold),
            score_threshold=checks.number("score_threshold", self.score_threshold),
            top_k=kept_count("top_k", self.top_k),
            keep_top_k=kept_count("keep_top_k", self.keep_top_k),
            background=checks.integer("background", self.background, -1, MAX_OUTPUT),
        )

    @functools.cached_property
    def inputs(self) -> tuple[Input, ...]:
        return (
            Input("deltas", ("images", "boxes", None), "floats"),
            Input("scores", ("images", "boxes", "classes"), "floats"),
            Input("priors", (None, "boxes", None), "floats"),
        )

    def outputs(self, *inputs: Spec) -> tuple[Spec, ...]:
        checks.shape("scores", inputs[1], ("N", "P", "C"))
        images, boxes, classes = inputs[1].shape
        checks.shape("deltas", inputs[0], (images, boxes, 4))
        checks.shape("priors", inputs[2], (2, boxes, 4))
        rows = classes * boxes if self.keep_top_k is None else self.keep_top_k
        return Spec((images, rows, 6), "float32"), Spec((images,), "int64")

    def check_values(self, *arrays: np.ndarray) -> None:
        checks.finite("deltas", arrays[0])
        checks.not_nan("scores", arrays[1])
        checks.finite("priors", arrays[2])

    def declare(self, *inputs: te.Tensor) -> Sequence[te.Tensor]:
        deltas, scores, priors = inputs
        images, size, classes = map(as_index, scores.shape)
        per_image = te.max(classes, 1)

        def clipped(edge: Expr, when: str) -> Expr:
            return tirx.Min(real(1), tirx.Max(real(0), edge)) if self.clip == when else edge

        def corner(n: Expr, k: Expr, side: Expr) -> Expr:
            def shift(column: Expr) -> Expr:
                return real(priors[1, k, column]) * real(deltas[n, k, column])

            if self.coding == "corners":
                return clipped(real(priors[0, k, side]) + shift(side), "before")
            low, high = (real(priors[0, k, side % 2 + m]) for m in (0, 2))
            centre = shift(side % 2) * (high - low) + (low + high) * 0.5
            half = te.exp(shift(side % 2 + 2)) * (high - low) * 0.5
            return clipped(tirx.Select(side < 2, centre - half, centre + half), "before")

        def score(row: Expr, k: Expr) -> Expr:
            return real(scores[row // per_image, k, row % per_image])

        def key(row: Expr, k: Expr) -> Expr:
            counts = score(row, k) > self.score_threshold, row % per_image != self.background
            return tirx.Select(
                tirx.all(*counts, self.top_k != 0), score_key(score(row, k)), DROPPED
            )

        corners = stage(Role.CANDIDATES, (images, size, 4), corner, "corners")
        keys = stage(Role.CANDIDATES, (images * classes, size), key, "keys", self.annotation())
        # No class gives more than an image keeps.
        length = functools.reduce(te.min, filter(None, (self.top_k, self.keep_top_k)), size)
        sweep = Sweep(UprightOverlap(NmsDialect()), length, self.top_k or None, classes)
        limits = constants("limits", (self.iou_threshold, math.nan, math.inf))
        picks, counts = sweep(corners, keys, limits)

        def box(row: Expr, place: Expr) -> Expr:
            return clamp_index(picks[row, place], size)

        def kept_key(row: Expr, place: Expr) -> Expr:
            return tirx.if_then_else(place < counts[row], keys[row, box(row, place)], DROPPED)

        by_class = DETECTION_OUTPUT[self.dialect].by_class
        best = best_of_lists(kept_key, (images, classes, length), self.keep_top_k, by_class)

        def entry(n: Expr, place: Expr, column: Expr) -> Expr:
            row, k = best.at(n, place)
            edge = clipped(corners[n, box(row, k), te.max(column - 2, 0)], "after")
            value = choose(column, [real(row % per_image), score(row, box(row, k)), edge])
            return tirx.if_then_else(place < best.count[n], value, real(-1))

        rows, _ = self.outputs(*map(Spec.of, inputs))
        return [te.compute([*map(as_index, rows.shape)], entry, "out"), best.count]

    def example_specs(self, channels: int) -> tuple[Spec, ...]:
        boxes = 4 * channels
        return tuple(Spec((2, boxes, n), "float32") for n in (4, 3, 4))

    @classmethod
    def variants(cls) -> Iterator[DetectionOutput]:
        yield from (cls(0.375, top_k=30, keep_top_k=12, dialect=name) for name in DETECTION_OUTPUT)
        yield cls(0.5, top_k=None, keep_top_k=None, background=-1, coding="corners", clip="before")


@declares(DetectionOutput)
def detection_output(
    deltas: Tensor,
    scores: Tensor,
    priors: Tensor,
    iou_threshold: float = 0.45,
    *,
    score_threshold: float = 0.01,
    top_k: int | None = 400,
    keep_top_k: int | None = 200,
    background: int = 0,
    coding: str = "center",
    clip: str | None = None,
    dialect: str = "openvino",
) -> tuple[Tensor, ...]:
    """Declare `topi_ext.detection_output` on tensors."""
