"""The proposal layer."""

from collections.abc import Sequence

import numpy as np

from topi_ext.dialects.tables import PROPOSAL
from topi_ext.testing.reference.geometry import look_up
from topi_ext.testing.reference.nms import best_first, survivors
from topi_ext.testing.reference.registry import registered


@registered
def proposal(
    cls_prob: np.ndarray,
    bbox_pred: np.ndarray,
    im_info: np.ndarray,
    scales: Sequence[float] = (4, 8, 16, 32),
    ratios: Sequence[float] = (0.5, 1, 2),
    feature_stride: int = 16,
    threshold: float = 0.7,
    rpn_pre_nms_top_n: int = 6000,
    rpn_post_nms_top_n: int = 300,
    rpn_min_size: float = 16,
    *,
    dialect: str = "openvino",
) -> np.ndarray:
    rules = look_up(PROPOSAL, dialect)
    images, _, height, width = cls_prob.shape
    aspect: np.ndarray = np.asarray(ratios, np.float64 if rules.floors_area else np.float32)
    areas = feature_stride**2 / aspect
    widths = np.floor(np.sqrt(np.floor(areas) if rules.floors_area else areas) + 0.5)
    shapes = np.column_stack([widths, np.floor(widths * aspect + 0.5)])
    sizes = (shapes[:, None] * np.asarray(scales, np.float32)[:, None]).reshape(-1, 2)
    sizes, last = sizes.astype(np.float32), np.float32(rules.inclusive)
    cells = np.dstack(np.meshgrid(np.arange(width), np.arange(height)))[:, :, None]
    centres = ((cells + 0.5) * feature_stride - last / 2).astype(np.float32)

    rois = np.zeros((images, rpn_post_nms_top_n, 5), np.float32)
    rois[..., 0] = -1
    for image, info in enumerate(np.asarray(im_info, np.float32)):
        scores = cls_prob[image, len(sizes) :].transpose(1, 2, 0).astype(np.float32).ravel()
        deltas = bbox_pred[image].transpose(1, 2, 0).astype(np.float32)
        deltas = deltas.reshape(height, width, len(sizes), 4)
        middle = deltas[..., :2] * sizes + centres
        half = (np.exp(deltas[..., 2:]) * sizes - last) / 2
        boxes = np.concatenate([middle - half, middle + half], axis=-1).reshape(-1, 4)
        boxes = np.maximum(np.minimum(boxes, info[[1, 0, 1, 0]] - 1), 0)
        small = (boxes[:, 2:] - boxes[:, :2] + 1 < rpn_min_size * info[2]).any(axis=1)
        if rules.demotes:
            boxes[small] += np.array([-0.5, -0.5, 0.5, 0.5], np.float32) * (rpn_min_size * info[2])
            outside = cells >= np.floor(info[[1, 0]] * np.float32(1 / feature_stride))
            small |= outside.any(axis=-1).repeat(len(sizes))
        scores[small & ~np.isnan(scores)] = np.nan if rules.drops_small else -1 * rules.demotes
        scores[~(np.isfinite(deltas).all(axis=-1).ravel() & np.isfinite(info).all())] = np.nan
        order = best_first(scores)[: rpn_pre_nms_top_n if rpn_pre_nms_top_n > 0 else None]
        kept = survivors(boxes, order, threshold, rules.nms)[:rpn_post_nms_top_n]
        if rules.repeats and len(kept):
            kept = np.resize(kept, rpn_post_nms_top_n)
        rois[image, : len(kept)] = np.insert(boxes[kept], 0, image, axis=1)
    return rois.reshape(-1, 5)
