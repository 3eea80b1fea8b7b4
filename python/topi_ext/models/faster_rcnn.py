"""The steps of a Faster R-CNN around its networks, with every shape fixed.

Where torchvision filters a list, a score or a box becomes NaN, which NMS never keeps.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr, clamp, real
from topi_ext.compute.nn import indexing
from topi_ext.compute.nn.resampling import Resize
from topi_ext.relax import emitters
from topi_ext.relax.graph import reductions, regions, resampling, shapes
from topi_ext.relax.graph.builder import GraphBuilder
from topi_ext.relax.graph.elementwise import apply, mapped
from topi_ext.relax.graph.values import Value, dtype_of, rank_of, shape_of

#: No IoU is above this, so NMS only merges and sorts.
_KEEP_ALL = 2.0
_BILINEAR = Resize("linear", "half_pixel", "floor", -0.75, False, 0.0)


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


def prepare(
    graph: GraphBuilder,
    image: Value,
    mean: np.ndarray,
    deviation: np.ndarray,
    resized: Sequence[int],
    padded: Sequence[int],
) -> Value:
    """A batch of one: normalised, resized, and padded below and to the right."""
    batch = shapes.unsqueeze(graph, image, [0])
    batch = apply(graph, "subtract", batch, mean.reshape(-1, 1, 1))
    batch = apply(graph, "divide", batch, deviation.reshape(-1, 1, 1))
    axes = {2 + n: resampling.by_length(shape_of(batch)[2 + n], resized[n]) for n in (0, 1)}
    batch = resampling.resize(graph, batch, _BILINEAR, axes)
    return shapes.pad(graph, batch, {2 + n: (0, padded[n] - resized[n]) for n in (0, 1)})


def propose(
    graph: GraphBuilder,
    levels: Sequence[tuple[np.ndarray, Value, Value]],
    rules: Selection,
    top_k: int,
) -> Value:
    """(max_output, 5) `rois`, from each level's anchors, and its NHWC logits and deltas."""

    def if_likely(logit: Expr, row: Expr) -> Expr:
        chance = te.sigmoid(logit)
        return _only_if(tirx.all(row >= 0, chance >= real(rules.score_threshold)), chance)

    kept_boxes, kept_scores = [], []
    for anchors, logits, deltas in levels:
        logits = graph.reshape(logits, [len(anchors)])
        boxes = _decode(graph, anchors, graph.reshape(deltas, [len(anchors), 4]), rules)
        # torchvision takes a level's best before it drops the small ones, as NMS does with NaN.
        boxes = _if_large(graph, boxes, boxes, rules)
        most = min(rules.max_output, top_k, len(anchors))
        keep, _ = emitters.nms(boxes, logits, rules.iou_threshold, top_k=top_k, max_output=most)
        kept_boxes.append(_take(graph, boxes, keep))
        kept_scores.append(mapped(graph, "likely", if_likely, _take(graph, logits, keep), keep))
    boxes, scores = (shapes.concat(graph, parts, 0) for parts in (kept_boxes, kept_scores))
    keep, _ = emitters.nms(boxes, scores, _KEEP_ALL, max_output=rules.max_output)
    # A kept box is in image 0, and padding in image -1.
    return regions.as_rois(graph, apply(graph, "minimum", keep, 0), _take(graph, boxes, keep))


def detect(
    graph: GraphBuilder,
    rois: Value,
    logits: Value,
    deltas: Value,
    rules: Selection,
    original_size: Sequence[int],
) -> list[Value]:
    """Boxes in the original image, scores, labels and their count. Unused rows are zeros."""
    count, classes = shape_of(logits)
    images, proposals = shapes.split(graph, rois, 1, [1, 4])
    # Class 0 is the background.
    _, chances = shapes.split(graph, reductions.softmax(graph, logits, 1), 1, [1, classes - 1])
    _, deltas = shapes.split(graph, deltas, 1, [4, 4 * (classes - 1)])
    labels = np.tile(np.arange(1, classes, dtype="int64"), count)

    boxes = _decode(graph, proposals, deltas, rules)
    scores = mapped(graph, "proposed", lambda n, x: _only_if(n >= 0, x), images, chances)
    scores = _if_large(graph, boxes, graph.reshape(scores, [len(labels)]), rules)
    keep, found = emitters.batched_nms(
        boxes,
        scores,
        labels,
        rules.iou_threshold,
        score_threshold=rules.score_threshold,
        max_output=rules.max_output,
    )
    boxes, scores, labels = (_take(graph, x, keep) for x in (boxes, scores, labels))
    ratios = np.divide(original_size, rules.image_size, dtype="float32")[[1, 0, 1, 0]]
    return [apply(graph, "multiply", boxes, ratios), scores, labels, found]


def _decode(graph: GraphBuilder, references: Value, deltas: Value, rules: Selection) -> Value:
    """(K * C, 4) clipped corners, from (K, 4) boxes and (K, C * 4) deltas."""
    count, columns = shape_of(deltas)
    classes = columns // 4

    def declare(references: te.Tensor, deltas: te.Tensor) -> te.Tensor:
        def corner(k: Expr, side: Expr) -> Expr:
            row, axis = k // classes, side % 2
            start = references[row, axis]
            extent = references[row, axis + 2] - start
            shift, growth = (
                deltas[row, k % classes * 4 + n + axis] / pick(axis, rules.weights[n : n + 2])
                for n in (0, 2)
            )
            centre = shift * extent + (start + extent * 0.5)
            size = te.exp(te.min(growth, real(rules.largest_growth))) * extent
            end = centre + size * pick(side // 2, (-0.5, 0.5))
            return clamp(end, 0, pick(axis, rules.image_size[::-1]))

        return indexing.compute([count * classes, 4], corner, "boxes")

    def pick(number: Expr, values: Sequence[float]) -> Expr:
        return indexing.choose(number, [*map(real, values)])

    return graph.kernel("decode", declare, references, deltas)


def _if_large(graph: GraphBuilder, boxes: Value, values: Value, rules: Selection) -> Value:
    """`values`, with NaN in the row of each box that has a side below the least."""

    def declare(boxes: te.Tensor, values: te.Tensor) -> te.Tensor:
        def element(k: Expr, *rest: Expr) -> Expr:
            large = (boxes[k, n + 2] - boxes[k, n] >= real(rules.min_side) for n in (0, 1))
            return _only_if(tirx.all(*large), values(k, *rest))

        return indexing.compute(values.shape, element, "large")

    return graph.kernel("large", declare, boxes, values)


def _take(graph: GraphBuilder, values: Value, keep: Value) -> Value:
    """The rows that NMS kept, and zeros for its padding. Its indices need no check of range."""
    rows = graph.kernel("gather", lambda x, at: indexing.gather(x, at, 0), values, keep)
    keep = shapes.unsqueeze(graph, keep, range(1, rank_of(rows)))
    zero = tirx.const(0, dtype_of(rows))
    return mapped(graph, "kept", lambda n, x: tirx.Select(n >= 0, x, zero), keep, rows)


def _only_if(condition: Expr, value: Expr) -> Expr:
    return tirx.Select(condition, value, real(math.nan))
