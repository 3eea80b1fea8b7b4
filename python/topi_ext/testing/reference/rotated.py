"""The operators on rotated boxes."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from topi_ext.dialects.tables import ROI_ALIGN_ROTATED, ROTATED_OVERLAP
from topi_ext.testing.reference import geometry
from topi_ext.testing.reference.nms import compared, limited
from topi_ext.testing.reference.points import Samples, clamped
from topi_ext.testing.reference.registry import registered

_EPSILON = 1e-7


def _boxes(
    data: np.ndarray,
    rois: ArrayLike,
    pooled_size: geometry.Size,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    *,
    aligned: bool = True,
    clockwise: bool = False,
    dialect: str = "detectron2",
) -> Iterator[tuple[int, int, Samples]]:
    """Each live row, its image, and its samples by bin row, sample row, bin column and column."""
    rules, bins = geometry.look_up(ROI_ALIGN_ROTATED, dialect), geometry.pair(pooled_size)
    images, _, height, width = data.shape
    for k, row in enumerate(np.asarray(rois, np.float32).reshape(-1, 6)):
        if not (np.isfinite(row).all() and 0 <= row[0] < images):
            continue
        cx, cy, w, h = row[1:5] * np.float32(spatial_scale)
        cx, cy, w, h = (cx - 0.5, cy - 0.5, w, h) if aligned else (cx, cy, *np.maximum([w, h], 1))
        counts = [
            sampling_ratio if sampling_ratio > 0 else math.ceil(side / n)
            for side, n in zip((h, w), bins, strict=True)
        ]
        if min(counts) < 1 or (min(w, h) < 0 and not rules.mirrors):
            continue
        offsets = []
        for side, n, count in zip((h, w), bins, counts, strict=True):
            size, middles = side / n, np.arange(count, dtype=np.float32) + 0.5
            within = middles * (size / count) if rules.rounds_step else middles * size / count
            offsets.append((np.arange(n, dtype=np.float32) * size - side / 2)[:, None] + within)
        angle = np.float32(math.radians(row[5]) if rules.degrees else row[5]) * (
            -1 if clockwise else 1
        )
        cos, sin = np.float32(math.cos(angle)), np.float32(math.sin(angle))
        v, u = offsets[0][:, :, None, None], offsets[1]
        rows, cols = (
            clamped(place, size, counts=(place >= -1) & (place <= size))
            for place, size in ((v * cos - u * sin + cy, height), (v * sin + u * cos + cx, width))
        )
        share = np.full(rows[0][0].shape, 1 / math.prod(counts))
        yield k, int(row[0]), Samples(data[int(row[0])].transpose(1, 2, 0), rows, cols, share)


@registered
def roi_align_rotated(
    data: np.ndarray, rois: Any, pooled_size: geometry.Size, *args: Any, **kwargs: Any
) -> np.ndarray:
    out = np.zeros((len(rois), data.shape[1], *geometry.pair(pooled_size)))
    for k, _, samples in _boxes(data, rois, pooled_size, *args, **kwargs):
        out[k] = samples.values().sum((1, 3)).transpose(2, 0, 1)
    return out.astype(data.dtype)


@registered
def roi_align_rotated_grad(
    grad: np.ndarray, data: np.ndarray, *args: Any, **kwargs: Any
) -> np.ndarray:
    out = np.zeros((len(data), grad.shape[1], *data.shape[2:]))
    for k, image, samples in _boxes(out, *args, **kwargs):
        seen = grad[k].transpose(1, 2, 0)[:, None, :, None]
        seen = np.broadcast_to(seen, (*samples.share.shape, grad.shape[1]))
        out[image] += samples.gradients(seen)[0].transpose(2, 0, 1)
    return out.astype(data.dtype)


def _shared_area(a: np.ndarray, b: np.ndarray) -> float:
    """`b` as a polygon in the frame of `a`, cut by each side of `a` in turn."""
    local = np.array([1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j])
    corners = (
        (local.real * abs(b[2]) + 1j * local.imag * abs(b[3])) / 2 * np.exp(1j * (b[4] - a[4]))
    )
    polygon = list(corners + complex(*(b[:2] - a[:2])) * np.exp(-1j * a[4]))
    for half in abs(a[[2, 3, 2, 3]]) / 2:
        kept = []
        for p, q in zip(polygon, polygon[1:] + polygon[:1], strict=True):
            kept += [p] * bool(p.real <= half)
            if (p.real - half) * (q.real - half) < 0:
                kept.append(p + (q - p) * (half - p.real) / (q.real - p.real))
        polygon = [point * 1j for point in kept]
    pairs = zip(polygon, polygon[1:] + polygon[:1], strict=True)
    area = abs(sum((p.conjugate() * q).imag for p, q in pairs)) / 2
    # cos(90 degrees) is not 0, so boxes that touch would share a sliver.
    return area if area > 1e-12 * min(a[2] * a[3], b[2] * b[3]) else 0.0


def _probiou(a: np.ndarray, b: np.ndarray) -> float:
    def covariance(box: np.ndarray) -> np.ndarray:
        cos, sin = math.cos(box[4]), math.sin(box[4])
        rotation = np.array([[cos, -sin], [sin, cos]])
        return rotation @ np.diag(box[2:4] ** 2 / 12) @ rotation.T

    (xx, xy), (_, yy) = covariance(a) + covariance(b)
    (dx, dy), determinant = a[:2] - b[:2], max(xx * yy - xy * xy, 0)
    distance = (xx * dy * dy + yy * dx * dx - 2 * xy * dx * dy) / (4 * (determinant + _EPSILON))
    each = abs(a[2] * a[3] * b[2] * b[3]) / 144
    distance += math.log(determinant / (4 * each + _EPSILON) + _EPSILON) / 2
    return 1 - math.sqrt(1 - math.exp(-min(max(distance, _EPSILON), 100)) + _EPSILON)


@registered
def box_iou_rotated(
    boxes1: Any,
    boxes2: Any,
    *,
    mode: str = "iou",
    aligned: bool = False,
    clockwise: bool | None = None,
    dialect: str = "detectron2",
) -> np.ndarray:
    rules = geometry.look_up(ROTATED_OVERLAP, dialect)
    geometry.check_mode(mode, ("iou", "iof"))
    unit = math.pi / 180 if rules.degrees else 1
    unit *= 1 if (rules.clockwise if clockwise is None else clockwise) else -1
    first, second = (
        compared(x).reshape(-1, 5) * np.array([1, 1, 1, 1, unit], float) for x in (boxes1, boxes2)
    )

    def measure(a: np.ndarray, b: np.ndarray) -> float:
        if not np.isfinite([a, b]).all():
            return 0
        if rules.gaussian:
            return _probiou(a, b)
        areas = a[2] * a[3], b[2] * b[3]
        far = math.dist(a[:2], b[:2]) * 2 > math.hypot(*a[2:4]) + math.hypot(*b[2:4])
        if far or min(areas) <= 0 or min(areas) < rules.least_area:
            return 0
        shared = _shared_area(a, b)
        return shared / (areas[0] if mode == "iof" else sum(areas) - shared)

    if aligned:
        return np.array([*map(measure, first, second)], np.float32)
    return np.array([measure(a, b) for a in first for b in second], np.float32).reshape(
        len(first), len(second)
    )


@registered
def nms_rotated(
    boxes: Any,
    scores: Any,
    *limits: Any,
    clockwise: bool | None = None,
    dialect: str = "detectron2",
    **settings: Any,
) -> tuple[np.ndarray, np.ndarray]:
    rules, rows = geometry.look_up(ROTATED_OVERLAP, dialect), compared(boxes).reshape(-1, 5)

    def survivors(order: np.ndarray, threshold: Any) -> np.ndarray:
        limit = float(threshold if rules.double_threshold else np.float32(threshold))
        kept: list[int] = []
        order = order[np.isfinite(rows[order]).all(axis=1)]
        for rank, box in enumerate(order):
            earlier = rows[order[:rank] if rules.gaussian else kept]
            iou = box_iou_rotated(earlier, rows[box], clockwise=clockwise, dialect=dialect).astype(
                float
            )
            kept += [box] * (not (iou >= limit if rules.drops_equal else iou > limit).any())
        return np.array(kept, np.int64)

    return limited(survivors, compared(scores), *limits, **settings)
