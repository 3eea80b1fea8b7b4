"""Matrix NMS: each score decays by its box's overlap with the better ones, all at once."""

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
    product,
    real,
)
from topi_ext.compute.declaration import declares
from topi_ext.compute.detection.best import best_of_lists, kept_count
from topi_ext.compute.detection.ranking import DROPPED, candidate, rank, score_key
from topi_ext.compute.detection.steps import each, stepwise
from topi_ext.compute.detection.sweep import MAX_OUTPUT
from topi_ext.compute.nn.indexing import choose
from topi_ext.compute.program import Program
from topi_ext.core import checks
from topi_ext.core.operator import Operator
from topi_ext.core.roles import Role, stage
from topi_ext.core.spec import Input, Spec, Tensor, as_index
from topi_ext.dialects.tables import (
    MATRIX_NMS,
)


@dataclass(frozen=True)
class MatrixNms(Operator):
    name = "matrix_nms"
    pattern = "nms"
    tensor_arguments = 2

    _: KW_ONLY
    score_threshold: float = 0.0
    post_threshold: float = 0.0
    top_k: int | None = None
    keep_top_k: int | None = None
    background: int = -1
    decay: str = "linear"
    sigma: float = 2.0
    normalized: bool = True
    dialect: str = "openvino"

    def __post_init__(self) -> None:
        checks.choice("dialect", self.dialect, MATRIX_NMS)
        checks.choice("decay", self.decay, ("linear", "gaussian"))
        self._normalise(
            score_threshold=checks.number("score_threshold", self.score_threshold),
            post_threshold=checks.number("post_threshold", self.post_threshold),
            top_k=kept_count("top_k", self.top_k),
            keep_top_k=kept_count("keep_top_k", self.keep_top_k),
            background=checks.integer("background", self.background, -1, MAX_OUTPUT),
            sigma=checks.number("sigma", self.sigma),
            normalized=checks.flag("normalized", self.normalized),
        )

    @functools.cached_property
    def inputs(self) -> tuple[Input, ...]:
        boxes = Input("boxes", ("images", "boxes", None), "floats")
        return boxes, Input("scores", ("images", "classes", "boxes"), "floats")

    def outputs(self, *inputs: Spec) -> tuple[Spec, ...]:
        checks.shape("scores", inputs[1], ("N", "C", "K"))
        images, classes, boxes = inputs[1].shape
        checks.shape("boxes", inputs[0], (images, boxes, 4))
        shape = images, classes * boxes if self.keep_top_k is None else self.keep_top_k
        return Spec((*shape, 6), "float32"), Spec(shape, "int64"), Spec((images,), "int64")

    def check_values(self, *arrays: np.ndarray) -> None:
        checks.finite("boxes", arrays[0])
        checks.not_nan("scores", arrays[1])

    def declare(self, *inputs: te.Tensor) -> Sequence[te.Tensor]:
        boxes, scores = inputs
        images, classes, size = map(as_index, scores.shape)
        per_image, length = (
            te.max(classes, 1),
            size if self.top_k is None else te.min(size, self.top_k),
        )

        def key(row: Expr, k: Expr) -> Expr:
            score = real(scores[row // per_image, row % per_image, k])
            counts = [is_finite(real(boxes[row // per_image, k, n])) for n in range(4)]
            counts += [score > self.score_threshold, row % per_image != self.background]
            return tirx.Select(tirx.all(*counts), score_key(score), DROPPED)

        keys = stage(Role.CANDIDATES, (images * classes, size), key, "keys", self.annotation())
        order, ranked = rank(keys, self.top_k or None)
        given = {"boxes": boxes, "scores": scores, "order": order, "ranked": ranked}
        outputs = {"decayed": Spec((images * classes, length), "float32")}
        outputs["columns"] = Spec((images * classes, 6, length), "float32")
        decayed = stepwise("decay", images * classes, given, outputs, self._decay)["decayed"]

        def kept_key(row: Expr, place: Expr) -> Expr:
            own = decayed(row, place)
            stays = tirx.Select(own > self.post_threshold, score_key(own), DROPPED)
            return tirx.if_then_else(place < ranked[row], stays, DROPPED)

        best = best_of_lists(kept_key, (images, classes, length), self.keep_top_k)

        def index(n: Expr, place: Expr) -> Expr:
            box = clamp_index(candidate(order[best.at(n, place)]), size)
            return tirx.if_then_else(place < best.count[n], box, as_index(-1))

        def entry(n: Expr, place: Expr, column: Expr) -> Expr:
            row, k = best.at(n, place)
            edge = real(boxes[n, clamp_index(indices[n, place], size), te.max(column - 2, 0)])
            value = choose(column, [real(row % per_image), decayed[row, k], edge])
            return tirx.if_then_else(place < best.count[n], value, real(-1))

        shape = [*map(as_index, self.outputs(*map(Spec.of, inputs))[0].shape)]
        indices = te.compute(shape[:2], index, "out_indices")
        return [te.compute(shape, entry, "out"), indices, best.count]

    def _decay(self, program: Program, row: Expr, **at: Any) -> None:
        """`columns` holds each box in order, its area, and its largest IoU with a better one."""
        columns, extra, classes = at["columns"], 0 if self.normalized else 1, at["scores"].shape[1]
        live = program.variable("live", te.min(at["ranked"][row], columns.shape[2]))
        image, label = row // te.max(classes, 1), row % te.max(classes, 1)

        def iou(i: Expr, j: Expr) -> Expr:
            a, b = ([columns[row, n, k] for n in range(5)] for k in (i, j))
            width, height = (te.min(a[n + 2], b[n + 2]) - te.max(a[n], b[n]) for n in (0, 1))
            apart = tirx.any(*(x[n] > y[n + 2] for x, y in ((a, b), (b, a)) for n in (0, 1)))
            shared = program.let(product(width + extra, height + extra))
            return program.let(tirx.Select(apart, real(0), shared / (a[4] + b[4] - shared)))

        with each(program, "i", live) as i:
            box = [
                program.let(real(at["boxes"][image, candidate(at["order"][row, i]), n]))
                for n in range(4)
            ]
            width, height = box[2] - box[0], box[3] - box[1]
            area = tirx.Select(
                te.min(width, height) < 0, real(0), (width + extra) * (height + extra)
            )
            for n, value in enumerate([*box, area]):
                program.store(columns, [row, n, i], value)
        # Each comparison is false for a NaN, which is so skipped.
        with each(program, "i", live) as i:
            worst = program.let(real(0))
            with program.loop("j", i) as j:
                own = iou(i, j)
                program.assign(worst, tirx.Select(own > worst, own, worst))
            program.store(columns, [row, 5, i], worst)
        with each(program, "i", live) as i:
            is_linear = self.decay == "linear"
            least = program.let(real(int(is_linear)))
            with program.loop("j", i) as j:
                own, other = iou(i, j), columns[row, 5, j]
                exponent = (product(other, other) - product(own, own)) * self.sigma
                factor = program.let((1 - own) / (1 - other) if is_linear else exponent)
                factor = (
                    factor
                    if is_linear
                    else program.let(tirx.Select(tirx.isnan(own), real(0), factor))
                )
                program.assign(least, tirx.Select(factor < least, factor, least))
            score = real(at["scores"][image, label, candidate(at["order"][row, i])])
            program.store(
                at["decayed"], [row, i], score * (least if is_linear else nearest_exp(least))
            )

    def example_specs(self, channels: int) -> tuple[Spec, ...]:
        return Spec((2, 2 * channels, 4), "float32"), Spec((2, 3, 2 * channels), "float32")

    @classmethod
    def variants(cls) -> Iterator[MatrixNms]:
        yield cls(post_threshold=0.05)
        yield cls(
            top_k=20,
            keep_top_k=25,
            background=0,
            decay="gaussian",
            normalized=False,
            dialect="paddle",
        )


@declares(MatrixNms)
def matrix_nms(
    boxes: Tensor,
    scores: Tensor,
    *,
    score_threshold: float = 0.0,
    post_threshold: float = 0.0,
    top_k: int | None = None,
    keep_top_k: int | None = None,
    background: int = -1,
    decay: str = "linear",
    sigma: float = 2.0,
    normalized: bool = True,
    dialect: str = "openvino",
) -> tuple[Tensor, ...]:
    """Declare `topi_ext.matrix_nms` on tensors."""
