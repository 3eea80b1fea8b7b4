"""ps_roi_pool and its gradient, on NCHW arrays."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from topi_ext.dialects.tables import DEFORMABLE_PS_ROI_POOL, PS_ROI_POOL, PsRoiPoolDialect
from topi_ext.testing.reference import geometry, linear
from topi_ext.testing.reference.geometry import (
    Axis,
    Box,
    Size,
    Taps,
    ceil,
    cut,
    floor,
    look_up,
    round_away,
)
from topi_ext.testing.reference.registry import registered


@registered
def ps_roi_pool(
    data: np.ndarray,
    rois: ArrayLike,
    pooled_size: Size,
    spatial_scale: float = 1.0,
    *,
    mode: str = "avg",
    spatial_bins: Size = (1, 1),
    dialect: str = "torchvision",
) -> np.ndarray:
    size, parts = geometry.pair(pooled_size), geometry.pair(spatial_bins)
    channels = linear.channels_per_group(data, parts if mode == "bilinear" else size)
    terms = _terms(data, rois, size, np.float32(spatial_scale), mode, parts, dialect)
    return linear.add_up(terms, data, (len(geometry.as_rois(rois)), channels, *size))


@registered
def ps_roi_pool_grad(
    grad: np.ndarray,
    data: np.ndarray,
    rois: ArrayLike,
    pooled_size: Size,
    spatial_scale: float = 1.0,
    *,
    mode: str = "avg",
    spatial_bins: Size = (1, 1),
    dialect: str = "torchvision",
) -> np.ndarray:
    parts = geometry.pair(spatial_bins)
    terms = _terms(data, rois, pooled_size, np.float32(spatial_scale), mode, parts, dialect)
    return linear.send_back(terms, grad, data)


def _terms(
    data: np.ndarray,
    rois: ArrayLike,
    size: Size,
    scale: np.float32,
    mode: str,
    parts: tuple[int, int],
    dialect: str,
) -> Iterator[linear.Term]:
    rules = geometry.look_up(PS_ROI_POOL, dialect)
    geometry.check_mode(mode, rules.modes)
    for box in geometry.live_boxes(data, rois, size, rules.ends_list):
        if mode == "bilinear":
            yield from _part_terms(box, scale, parts, linear.channels_per_group(data, parts))
        else:
            ys, xs = ([_mean(s) for s in _spans(axis, scale, rules)] for axis in (box.y, box.x))
            yield from linear.box_terms(box, ys, xs, position_sensitive=True)


def _spans(axis: Axis, scale: np.float32, rules: PsRoiPoolDialect) -> list[slice]:
    first, last, length, bins = axis
    if rules.far_end == "round_scaled":
        pixel = round_away(first * scale)
        size = np.float32(max(round_away(last * scale) - pixel, 1)) / bins
        edges = [(pixel + floor(i * size), pixel + ceil((i + 1) * size)) for i in range(bins)]
        return [cut(low, high, length - 1) for low, high in edges]
    beyond = round_away(last + 1) if rules.far_end == "round_next" else round_away(last) + 1
    start, end = np.float32(round_away(first)) * scale, np.float32(beyond) * scale
    size = max(end - start, np.float32(0.1)) / bins
    return [cut(floor(i * size + start), ceil((i + 1) * size + start), length) for i in range(bins)]


def _mean(span: slice) -> Taps:
    pixels = np.arange(span.start, span.stop)
    return Taps(pixels, np.ones(len(pixels)) / len(pixels))


def _part_terms(
    box: Box, scale: np.float32, parts: tuple[int, int], channels: int
) -> Iterator[linear.Term]:
    """Each part of the box is resized to the whole output, from channels of its own."""
    for part, (u, v) in enumerate(np.ndindex(parts)):
        ys, xs = _resize_part(box.y, scale, u, parts[0]), _resize_part(box.x, scale, v, parts[1])
        for term in linear.box_terms(box, ys, xs):
            yield term._replace(channels=slice(part * channels, (part + 1) * channels))


def _resize_part(axis: Axis, scale: np.float32, part: int, parts: int) -> list[Taps]:
    start = axis.first * scale
    size = (axis.last * scale - start) / parts
    piece = axis._replace(first=start + part * size, last=start + (part + 1) * size)
    resized = geometry.crop_and_resize(piece, pin_last=False)
    return [Taps(pixels, weights / parts) for pixels, weights in resized]


@registered
def deformable_ps_roi_pool(
    data: np.ndarray,
    rois: np.ndarray,
    offsets: np.ndarray,
    pooled_size: int,
    spatial_scale: float = 1.0,
    *,
    spatial_bins: Any = (1, 1),
    trans_std: float = 1.0,
    dialect: str = "openvino",
) -> np.ndarray:
    look_up(DEFORMABLE_PS_ROI_POOL, dialect)
    size, rois, single = pooled_size, np.asarray(rois, "float32"), np.float32
    planes = data.reshape(len(data), offsets.shape[1] // 2, -1, size, size, *data.shape[2:])
    out = np.zeros((len(rois), *planes.shape[1:5]))
    for k, pair, i, j in np.ndindex(len(rois), planes.shape[1], size, size):
        if not (np.isfinite(rois[k]).all() and 0 <= rois[k, 0] < len(data)):
            continue
        corners = np.trunc(rois[k, 1:] + np.copysign(0.5, rois[k, 1:].astype(float))).astype(single)
        edges = (corners + np.array([0, 0, 1, 1], single)) * single(spatial_scale) - single(0.5)
        part = i * offsets.shape[2] // size, j * offsets.shape[3] // size
        weights = []
        for axis, n, count in zip((1, 0), (i, j), np.broadcast_to(spatial_bins, 2), strict=True):
            length, limit = max(edges[axis + 2] - edges[axis], single(0.1)), data.shape[3 - axis]
            shift = single(offsets[k, 2 * pair + axis][part]) * single(trans_std) * length
            first = edges[axis] + single(n) * (length / single(size)) + shift
            at = first + np.arange(count, dtype=single) * (length / single(size) / single(count))
            at = at[(at >= -0.5) & (at <= limit - 0.5)].clip(0, limit - 1)
            tents = (1 - np.abs(at[:, None] - np.arange(limit))).clip(0)
            weights.append(tents.sum(0) / max(len(at), 1))
        rows, cols = map(np.flatnonzero, weights)
        seen = planes[int(rois[k, 0]), pair, :, i, j][:, rows][:, :, cols]
        out[k, pair, :, i, j] = seen @ weights[1][cols] @ weights[0][rows]
    return out.reshape(len(rois), data.shape[1] // size**2, size, size).astype("float32")
