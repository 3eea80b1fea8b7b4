"""The steps of a Faster R-CNN between its networks, with every shape fixed.

Where torchvision filters a list, a score or a box becomes NaN, which NMS never keeps.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from tvm import ir, relax, te, tirx

from topi_ext.compute.arithmetic import Expr, clamp, real
from topi_ext.compute.nn.indexing import choose
from topi_ext.core.spec import as_index
from topi_ext.relax import emitters

#: No IoU is above this, so NMS only merges and sorts.
_KEEP_ALL = 2.0


@dataclass(frozen=True)
class Selection:
    """How one of the two stages decodes its boxes, and which it keeps."""

    #: The divisors of dx, dy, log dw and log dh.
    weights: Sequence[float]
    #: The limit on log dw and log dh.
    largest_growth: float
    #: The height and width that boxes are clipped to.
    image_size: Sequence[int]
    min_side: float
    score_threshold: float
    iou_threshold: float
    max_output: int

    def box(self, reference: Sequence[Expr], deltas: Sequence[Expr]) -> list[Expr]:
        """x1, y1, x2, y2."""
        ends = []
        for axis, limit in enumerate(map(real, reversed(self.image_size))):
            extent = reference[axis + 2] - reference[axis]
            shift, growth = (deltas[n] / real(self.weights[n]) for n in (axis, axis + 2))
            centre = shift * extent + (reference[axis] + extent * 0.5)
            half = te.exp(te.min(growth, real(self.largest_growth))) * extent * 0.5
            ends.append([clamp(end, 0, limit) for end in (centre - half, centre + half)])
        return [ends[axis][far] for far in (0, 1) for axis in (0, 1)]

    def if_large(self, boxes: te.Tensor, k: Expr, value: Expr) -> Expr:
        large = (boxes[k, n + 2] - boxes[k, n] >= real(self.min_side) for n in (0, 1))
        return _only_if(tirx.all(*large), value)


def propose(
    builder: relax.BlockBuilder,
    levels: Sequence[tuple[np.ndarray, ir.Expr, ir.Expr]],
    rules: Selection,
    top_k: int,
) -> ir.Expr:
    """(max_output, 5) `rois`, from each level's anchors, and its NHWC logits and deltas."""
    kept_boxes, kept_scores = [], []
    for anchors, logits, deltas in levels:
        logits = builder.emit(relax.op.reshape(logits, [len(anchors)]))
        deltas = relax.op.reshape(deltas, [len(anchors), 4])
        boxes = _stage(builder, _decode_anchors, rules, relax.const(anchors), deltas)
        # torchvision takes a level's best before it drops the small ones, as NMS does with NaN.
        boxes = _stage(builder, _drop_small, rules, boxes)
        most = min(rules.max_output, top_k, len(anchors))
        keep, _ = emitters.nms(boxes, logits, rules.iou_threshold, top_k=top_k, max_output=most)
        kept_boxes.append(builder.emit_te(_take, boxes, keep))
        kept_scores.append(_stage(builder, _likely, rules, logits, keep))
    boxes, scores = (builder.emit(relax.op.concat(parts)) for parts in (kept_boxes, kept_scores))
    keep, _ = emitters.nms(boxes, scores, _KEEP_ALL, max_output=rules.max_output)
    return builder.emit_te(_as_rois, boxes, keep)


def detect(
    builder: relax.BlockBuilder,
    rois: ir.Expr,
    logits: ir.Expr,
    deltas: ir.Expr,
    rules: Selection,
    original_size: Sequence[int],
) -> list[ir.Expr]:
    """Boxes in the original image, scores, labels and their count. Unused rows are zeros."""
    count, classes = map(int, logits.ty.shape)
    labels = relax.const(np.tile(np.arange(1, classes), count), "int64")
    boxes = _stage(builder, _decode_classes, rules, rois, deltas)
    scores = _stage(builder, _class_scores, rules, rois, boxes, relax.op.nn.softmax(logits))
    keep, found = emitters.batched_nms(
        boxes,
        scores,
        labels,
        rules.iou_threshold,
        score_threshold=rules.score_threshold,
        max_output=rules.max_output,
    )
    boxes, scores, labels = (builder.emit_te(_take, x, keep) for x in (boxes, scores, labels))
    ratios = np.divide(original_size, rules.image_size, dtype="float32")[[1, 0, 1, 0]]
    return [builder.emit(relax.op.multiply(boxes, relax.const(ratios))), scores, labels, found]


def _stage(builder: relax.BlockBuilder, stage: Any, rules: Selection, *tensors: ir.Expr) -> ir.Expr:
    inputs = [builder.normalize(tensor) for tensor in tensors]
    return builder.emit_te(partial(stage, rules), *inputs, primfunc_name_hint=stage.__name__[1:])


def _decode_anchors(rules: Selection, anchors: te.Tensor, deltas: te.Tensor) -> te.Tensor:
    def corner(k: Expr, side: Expr) -> Expr:
        return choose(side, rules.box(_four(anchors, k), _four(deltas, k)))

    return te.compute(anchors.shape, corner, name="boxes")


def _drop_small(rules: Selection, boxes: te.Tensor) -> te.Tensor:
    return te.compute(boxes.shape, lambda k, n: rules.if_large(boxes, k, boxes[k, n]), name="large")


def _likely(rules: Selection, logits: te.Tensor, keep: te.Tensor) -> te.Tensor:
    def score(n: Expr) -> Expr:
        chance = te.sigmoid(logits[_row(logits, keep[n])])
        return _only_if(tirx.all(keep[n] >= 0, chance >= real(rules.score_threshold)), chance)

    return te.compute(keep.shape, score, name="scores")


def _as_rois(boxes: te.Tensor, keep: te.Tensor) -> te.Tensor:
    def entry(n: Expr, column: Expr) -> Expr:
        corner = boxes[_row(boxes, keep[n]), te.max(column - 1, 0)]
        kept, padding = choose(column, [real(0), corner]), choose(column, [real(-1), real(0)])
        return tirx.Select(keep[n] >= 0, kept, padding)

    return te.compute((keep.shape[0], as_index(5)), entry, name="rois")


def _decode_classes(rules: Selection, rois: te.Tensor, deltas: te.Tensor) -> te.Tensor:
    """A box for each proposal and each class but the first, which is the background."""
    classes = deltas.shape[1] // 4 - 1

    def corner(k: Expr, side: Expr) -> Expr:
        roi, label = k // classes, k % classes + 1
        return choose(side, rules.box(_four(rois, roi, 1), _four(deltas, roi, label * 4)))

    return te.compute((rois.shape[0] * classes, as_index(4)), corner, name="boxes")


def _class_scores(
    rules: Selection, rois: te.Tensor, boxes: te.Tensor, chances: te.Tensor
) -> te.Tensor:
    classes = chances.shape[1] - 1

    def score(k: Expr) -> Expr:
        chance = _only_if(rois[k // classes, 0] >= 0, chances[k // classes, k % classes + 1])
        return rules.if_large(boxes, k, chance)

    return te.compute(boxes.shape[:1], score, name="scores")


def _take(values: te.Tensor, keep: te.Tensor) -> te.Tensor:
    def entry(*index: Expr) -> Expr:
        value = values(_row(values, keep[index[0]]), *index[1:])
        return tirx.Select(keep[index[0]] >= 0, value, tirx.const(0, values.dtype))

    return te.compute((keep.shape[0], *values.shape[1:]), entry, name="taken")


def _row(values: te.Tensor, index: Expr) -> Expr:
    return clamp(index, 0, values.shape[0] - 1)


def _four(table: te.Tensor, row: Expr, start: Expr = 0) -> list[Expr]:
    return [table[row, as_index(start) + n] for n in range(4)]


def _only_if(condition: Expr, value: Expr) -> Expr:
    return tirx.Select(condition, value, real(math.nan))
