"""Soft-NMS and Matrix NMS."""

from typing import Any

import numpy as np

from topi_ext.dialects.tables import MATRIX_NMS, SOFT_NMS
from topi_ext.testing.reference.geometry import look_up
from topi_ext.testing.reference.heads import padded_rows, ranked
from topi_ext.testing.reference.registry import registered


def _exp(x: Any) -> Any:
    return np.exp(np.asarray(x, "float64")).astype("float32")


def _shared_sides(boxes: np.ndarray) -> np.ndarray:
    """The width and the height that each pair has in common, which may be negative."""
    return np.minimum(boxes[:, None, 2:], boxes[:, 2:]) - np.maximum(
        boxes[:, None, :2], boxes[:, :2]
    )


@registered
def soft_nms(
    boxes: np.ndarray,
    scores: np.ndarray,
    iou_threshold: float = 0.3,
    sigma: float = 0.5,
    *,
    score_threshold: float = 0.001,
    method: str | None = None,
    offset: int = 0,
    max_output: int | None = None,
    dialect: str = "mmcv",
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rules, scores = look_up(SOFT_NMS, dialect), np.array(scores, "float32")
    boxes = np.reshape(boxes, (-1, 4)).astype("float32")
    limit, floor = np.float32(iou_threshold), np.float32(score_threshold)
    left = [int(k) for k in np.flatnonzero(np.isfinite(boxes).all(1) & ~np.isnan(scores))]
    left = [k for k in left if scores[k] > floor or not rules.filters_first]
    left.sort(key=lambda k: -scores[k] if rules.ties == "sorted" else 0)
    if rules.sorts_corners:
        boxes = np.sort(boxes.reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    areas, shared = (
        (boxes[:, 2:] - boxes[:, :2] + offset).prod(1),
        (_shared_sides(boxes) + offset).clip(0).prod(2),
    )
    ious = shared / (areas[:, None] + areas - shared)
    ious = np.where(np.minimum.outer(areas, areas) > 0, ious, 0) if rules.sorts_corners else ious
    drops = (ious >= limit if rules.drops_equal else ious > limit) & (
        rules.always_drops or not sigma
    )
    if (method := method or rules.methods[0]) != "gaussian":
        factors = np.where(ious >= limit, (1 - ious) * (method == "linear"), 1)
    elif rules.spread == 1:
        factors = _exp(-(ious * ious) / np.float32(sigma))
    else:
        factors = _exp(np.float32(-0.5 / sigma if sigma else 0) * ious * ious)

    room, emitted = len(scores) if max_output in (None, -1) else max_output, list[int]()
    while left and len(emitted) < (room or 0):
        among = sorted(left) if rules.ties == "index" else left
        # Like the engines' loops, `max` keeps the first unless a later one is greater.
        emitted.append(best := max(among, key=lambda k: scores[k]))
        left[left.index(best)] = left[0]
        del left[0]
        scores[left] *= factors[best, left]
        is_gone = (scores <= floor) | drops[best] if rules.filters_first else scores < floor
        place = 0
        while place < len(left):
            if not is_gone[left[place]]:
                place += 1
            elif rules.ties == "refilled":
                left[place] = left[-1]
                del left[-1]
            else:
                del left[place]
    indices, lowered = np.full(room or 0, -1, "int64"), np.zeros(room or 0, "float32")
    indices[: len(emitted)], lowered[: len(emitted)] = emitted, scores[emitted]
    return indices, lowered, np.array(len(emitted), "int64")


@registered
def matrix_nms(
    boxes: np.ndarray,
    scores: np.ndarray,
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
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    look_up(MATRIX_NMS, dialect)
    boxes, scores, extra = (
        np.asarray(boxes, "float32"),
        np.asarray(scores, "float32"),
        1 - normalized,
    )
    rows, counts = padded_rows(len(scores), int(np.prod(scores.shape[1:])), keep_top_k)
    indices = np.full(rows.shape[:2], -1, "int64")
    for image, (own, every) in enumerate(zip(boxes, scores, strict=True)):
        sides, common = own[:, 2:] - own[:, :2], _shared_sides(own)
        areas, shared = (sides + extra).prod(1) * (sides >= 0).all(1), (common + extra).prod(2)
        starts_after = (own[:, None, :2] > own[:, 2:]).any(2)
        ious = np.where(
            starts_after | starts_after.T, 0, shared / (areas[:, None] + areas - shared)
        )
        found = []
        for label in (n for n in range(len(every)) if n != background):
            order = ranked(
                np.where(np.isfinite(own).all(1), every[label], np.nan), score_threshold, top_k
            )
            better = np.where(
                np.tri(len(order), k=-1, dtype=bool), ious[np.ix_(order, order)], np.nan
            )
            worst = np.fmax.reduce(better, axis=1, initial=0)
            gaussian = _exp((worst * worst - better * better) * np.float32(sigma))
            factors = (1 - better) / (1 - worst) if decay == "linear" else gaussian
            lowered = every[label, order] * np.fmin.reduce(factors, axis=1, initial=1)
            pairs = zip(order, lowered, strict=True)
            found += [(k, label, x, *own[k]) for k, x in pairs if x > np.float32(post_threshold)]
        table = np.reshape(sorted(found, key=lambda row: -row[2])[: rows.shape[1]], (-1, 7))
        counts[image] = count = len(table)
        indices[image, :count], rows[image, :count] = table[:, 0], table[:, 1:]
    return rows, indices, counts
