"""Non-maximum suppression in its three forms."""

from collections.abc import Callable
from typing import Any

import numpy as np

from topi_ext.dialects.tables import NMS, NmsDialect
from topi_ext.testing.reference.geometry import look_up
from topi_ext.testing.reference.registry import registered


def best_first(scores: np.ndarray) -> np.ndarray:
    """The indices of the scores that are not NaN."""
    return np.argsort(-scores, kind="stable")[: np.count_nonzero(~np.isnan(scores))]


def survivors(
    boxes: np.ndarray,
    order: np.ndarray,
    threshold: float,
    rules: NmsDialect,
    classes: np.ndarray | None = None,
) -> np.ndarray:
    """Those of `order` that overlap no earlier survivor of their class."""
    extra = np.float32(rules.counts_pixels)
    low, high = boxes[:, :2], boxes[:, 2:]
    areas = (high - low + extra).prod(axis=1)
    limit = np.float64(threshold if rules.double_threshold else boxes.dtype.type(threshold))
    kept = np.empty(0, np.int64)
    for box in order[np.isfinite(boxes[order]).all(axis=1)]:
        earlier = kept if classes is None else kept[classes[kept] == classes[box]]
        sides = np.minimum(high[earlier], high[box]) - np.maximum(low[earlier], low[box])
        meet = sides >= (-1 if rules.overlaps_gaps else 0)
        shared = np.where(meet, sides + extra, np.float32(0)).prod(axis=1)
        iou = shared / (areas[earlier] + areas[box] - shared)
        if not (iou.astype(np.float64) > limit).any():
            kept = np.append(kept, box)
    return kept


def compared(values: Any) -> np.ndarray:
    """float64 stays, as do lists and integers that float32 cannot hold. The rest is float32."""
    array = np.asarray(values)
    narrow = array.astype(np.float32)
    typed = array is values and array.dtype == np.float64
    return (
        array.astype(np.float64) if typed or (narrow != array)[narrow == narrow].any() else narrow
    )


def limited(
    suppress: Callable[[np.ndarray, Any], np.ndarray],
    scores: np.ndarray,
    limits: Any = None,
    /,
    *,
    iou_threshold: float | None = None,
    score_threshold: float | None = None,
    top_k: int | None = None,
    max_output: int | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """`limits` is the IoU threshold, or that with the score threshold and the most to keep."""
    threshold: Any = iou_threshold if limits is None else limits
    most = size = len(scores) if max_output is None else max_output
    if np.ndim(threshold):
        threshold, score_threshold, wanted = np.asarray(limits)
        most = int(min(wanted, size)) if wanted > 0 else 0
    order = best_first(scores)[:top_k]
    if score_threshold is not None:
        order = order[~(scores[order] <= scores.dtype.type(score_threshold))]
    kept = suppress(order, threshold)[:most]
    return np.pad(kept, (0, size - len(kept)), constant_values=-1), np.array(len(kept))


@registered
def batched_nms(
    boxes: Any,
    scores: Any,
    idxs: Any,
    *limits: Any,
    box_format: str = "corners",
    dialect: str = "torchvision",
    **settings: Any,
) -> tuple[np.ndarray, np.ndarray]:
    rules, boxes = look_up(NMS, dialect), compared(boxes).reshape(-1, 4)
    first, second = boxes[:, :2], boxes[:, 2:]
    if box_format == "center":
        boxes = np.hstack([first - second / 2, first + second / 2])
    elif rules.sorts_corners:
        boxes = np.hstack([np.minimum(first, second), np.maximum(first, second)])
    classes = None if idxs is None else np.asarray(idxs)

    def suppress(order: np.ndarray, threshold: Any) -> np.ndarray:
        return survivors(boxes, order, threshold, rules, classes)

    return limited(suppress, compared(scores), *limits, **settings)


@registered
def nms(boxes: Any, scores: Any, *limits: Any, **settings: Any) -> tuple[np.ndarray, np.ndarray]:
    return batched_nms(boxes, scores, None, *limits, **settings)


@registered
def multiclass_nms(
    boxes: np.ndarray, scores: np.ndarray, *limits: Any, dialect: str = "onnx", **settings: Any
) -> tuple[np.ndarray, np.ndarray]:
    rows, size = [], 0
    for image, label in np.ndindex(*scores.shape[:2]):
        keep, count = nms(boxes[image], scores[image, label], *limits, dialect=dialect, **settings)
        rows += [(image, label, box) for box in keep[:count]]
        size += len(keep)
    padded = rows + [(-1, -1, -1)] * (size - len(rows))
    return np.array(padded, np.int64).reshape(-1, 3), np.array(len(rows))
