"""The heads of SSD and YOLO."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from topi_ext.dialects.tables import DETECTION_OUTPUT, PRIOR_BOX, YOLO, NmsDialect
from topi_ext.testing.reference.geometry import look_up
from topi_ext.testing.reference.nms import best_first, survivors
from topi_ext.testing.reference.registry import registered


@registered
def prior_box(
    data: np.ndarray,
    image: np.ndarray,
    min_sizes: Sequence[float],
    max_sizes: Sequence[float] = (),
    ratios: Sequence[float] = (),
    *,
    flip: bool = True,
    clip: bool = False,
    step: Any = None,
    offset: float = 0.5,
    variances: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
    dialect: str = "openvino",
) -> np.ndarray:
    rules, cells, pixels = (
        look_up(PRIOR_BOX, dialect),
        data.shape[:1:-1],
        np.array(image.shape[:1:-1]),
    )
    aspects = [1.0]
    for ratio in ratios:
        if not (rules.skips_repeats and np.isclose(aspects, ratio, 0, 1e-6).any()):
            aspects += [ratio, 1 / ratio] if flip else [ratio]
    shapes = []
    for n, size in enumerate(min_sizes):
        own = [size * np.sqrt([aspect, 1 / aspect]) for aspect in aspects]
        shapes += [
            own[0],
            *([np.sqrt([size * max_sizes[n]] * 2)] if len(max_sizes) else []),
            *own[1:],
        ]
    if step is None:
        step, offset = (pixels / cells)[::-1], 0.5 if rules.offset_needs_step else offset
    centres = (np.dstack(np.meshgrid(*map(np.arange, cells))) + offset) * np.flip(step)
    ends = [(centres[:, :, None] + sign * np.array(shapes) / 2) / pixels for sign in (-1, 1)]
    boxes = np.concatenate(ends, axis=-1).ravel()
    rows = boxes.clip(0, 1) if clip else boxes, np.resize(variances, boxes.shape)
    return np.array(rows, "float32")


@registered
def yolo_decode(
    data: np.ndarray,
    anchors: Any,
    stride: Any = 1,
    *,
    scale_x_y: float = 1.0,
    new_coords: bool = False,
    softmax: bool = False,
    dialect: str = "darknet",
    layout: str = "NCHW",
) -> np.ndarray:
    last = np.asarray(data if layout == "NHWC" else data.transpose(0, 2, 3, 1), "float64")
    (images, height, width, channels), sides = last.shape, np.reshape(anchors, (-1, 2))
    raw = last.reshape(images, height, width, len(sides), channels // len(sides))
    squashed = raw if new_coords else 1 / (1 + np.exp(-raw))
    cells = np.dstack(np.meshgrid(np.arange(width), np.arange(height)))[:, :, None]
    centres = cells + squashed[..., :2] * scale_x_y - (scale_x_y - 1) / 2
    growth = 4 * raw[..., 2:4] ** 2 if new_coords else np.exp(raw[..., 2:4])
    boxes = np.concatenate([centres, growth * sides / np.flip(stride)], -1) / ([width, height] * 2)
    objects, scores = squashed[..., 4:5], squashed[..., 4:5] * squashed[..., 5:]
    if softmax:
        powers = np.exp(raw[..., 5:] - raw[..., 5:].max(-1, keepdims=True))
        scores = objects * powers / powers.sum(-1, keepdims=True)
    elif look_up(YOLO, dialect).nested_score:
        scores = 1 / (1 + np.exp(-raw[..., 4:5]) / squashed[..., 5:])
    rows = np.concatenate([boxes, objects, scores], -1).astype("float32")
    return rows.reshape(images, height * width * len(sides), raw.shape[-1])


@registered
def detection_output(
    deltas: np.ndarray,
    scores: np.ndarray,
    priors: np.ndarray,
    iou_threshold: float = 0.45,
    *,
    score_threshold: float = 0.01,
    top_k: int | None = 400,
    keep_top_k: int | None = 200,
    background: int = 0,
    coding: str = "center",
    clip: str | None = None,
    dialect: str = "openvino",
) -> tuple[np.ndarray, np.ndarray]:
    (corners, variances), scores = np.asarray(priors, "float32"), np.asarray(scores, "float32")
    shifts = np.asarray(deltas, "float32") * variances
    boxes = corners + shifts
    if coding == "center":
        sides = corners[:, 2:] - corners[:, :2]
        centres = (corners[:, :2] + corners[:, 2:]) / 2 + shifts[..., :2] * sides
        halves = np.exp(shifts[..., 2:]) * sides / 2
        boxes = np.concatenate([centres - halves, centres + halves], -1)
    boxes = boxes.clip(0, 1) if clip == "before" else boxes
    rows, counts = padded_rows(len(scores), scores[0].size if len(scores) else 0, keep_top_k)
    for image, own in enumerate(scores):
        found = []
        for label in (n for n in range(own.shape[1]) if n != background):
            order = ranked(own[:, label], score_threshold, top_k)
            kept = survivors(boxes[image], order, iou_threshold, NmsDialect())
            found += [(label, own[k, label], *boxes[image, k]) for k in kept]
        found = sorted(found, key=lambda row: -row[1])[: rows.shape[1]]
        if look_up(DETECTION_OUTPUT, dialect).by_class:
            found.sort(key=lambda row: row[0])
        counts[image], table = len(found), np.reshape(found, (-1, 6))
        table[:, 2:] = table[:, 2:].clip(0, 1) if clip == "after" else table[:, 2:]
        rows[image, : len(found)] = table
    return rows, counts


def ranked(scores: np.ndarray, threshold: float, most: int | None) -> np.ndarray:
    """The best of those above the threshold."""
    order = best_first(np.where(scores > np.float32(threshold), scores, np.nan))
    return order[: None if most == -1 else most]


def padded_rows(images: int, every: int, most: int | None) -> tuple[np.ndarray, np.ndarray]:
    count = every if most is None or most < 0 else most
    return np.full((images, count, 6), -1, "float32"), np.zeros(images, "int64")
