"""The array functions that choose among boxes."""

from collections.abc import Sequence
from typing import Any

from topi_ext.compute.detection.nms import BatchedNms, MulticlassNms, Nms, NmsOperator
from topi_ext.compute.detection.proposal import Proposal
from topi_ext.runtime.call import Array, at_run_time, call, configure

_KEYWORDS = ("score_threshold", "top_k", "max_output", "box_format", "dialect")


def nms(
    boxes: Array,
    scores: Array,
    iou_threshold: float,
    *,
    score_threshold: float | None = None,
    top_k: int | None = None,
    max_output: int | None = None,
    box_format: str = "corners",
    dialect: str = "torchvision",
) -> tuple[Array, Array]:
    """Going from the best score down, keep each box that no kept box overlaps too much.

    Args:
        boxes: (K, 4) rows of x1, y1, x2, y2. float64 is compared as it is, the rest in float32.
        scores: (K,). Of equal scores the earlier goes first.
        iou_threshold: a box is dropped if its intersection over union with a kept box is greater.
        score_threshold: only boxes with a greater score take part.
        top_k: only this many of the best boxes take part.
        max_output: the most boxes to keep, and the length of the result; K if None.
        box_format: "corners", or "center" for rows of centre x, centre y, width, height.
        dialect: "torchvision" or "onnx".

    Returns:
        The int64 indices of the kept boxes, best first and padded with -1; and their count.

    >>> keep, count = nms([[0, 0, 9, 9], [1, 0, 9, 9], [20, 0, 29, 9]], [0.5, 0.9, 0.1], 0.7)
    >>> keep.tolist(), int(count)
    ([1, 2, -1], 2)
    """
    settings = iou_threshold, score_threshold, top_k, max_output, box_format, dialect
    return _suppress(Nms, (boxes, scores), *settings)


def batched_nms(
    boxes: Array,
    scores: Array,
    idxs: Array,
    iou_threshold: float,
    *,
    score_threshold: float | None = None,
    top_k: int | None = None,
    max_output: int | None = None,
    box_format: str = "corners",
    dialect: str = "torchvision",
) -> tuple[Array, Array]:
    """`nms` in which a box drops only boxes with its own integer in `idxs`, which is (K,).

    >>> batched_nms([[0, 0, 9, 9]] * 3, [0.5, 0.9, 0.1], [7, 7, 2], 0.7)[0].tolist()
    [1, 2, -1]
    """
    settings = iou_threshold, score_threshold, top_k, max_output, box_format, dialect
    return _suppress(BatchedNms, (boxes, scores, idxs), *settings)


def multiclass_nms(
    boxes: Array,
    scores: Array,
    iou_threshold: float,
    *,
    score_threshold: float | None = None,
    top_k: int | None = None,
    max_output: int | None = None,
    box_format: str = "corners",
    dialect: str = "onnx",
) -> tuple[Array, Array]:
    """ONNX's NonMaxSuppression: `nms` of each image's boxes under each class's scores.

    Args:
        boxes: (N, K, 4).
        scores: (N, C, K).
        max_output: the most boxes to keep for each image and class; K if None.

    Returns:
        (N * C * max_output, 3) int64 rows of image, class and box, in that order and best first,
        with rows of -1 at the end; and the count of the others.

    >>> multiclass_nms([[[0, 0, 9, 9]] * 2], [[[0.5, 0.9], [0.4, 0.3]]], 0.7)[0].tolist()
    [[0, 0, 1], [0, 1, 0], [-1, -1, -1], [-1, -1, -1]]
    """
    settings = iou_threshold, score_threshold, top_k, max_output, box_format, dialect
    return _suppress(MulticlassNms, (boxes, scores), *settings)


def proposal(
    cls_prob: Array,
    bbox_pred: Array,
    im_info: Array,
    scales: Sequence[float] = (4, 8, 16, 32),
    ratios: Sequence[float] = (0.5, 1, 2),
    feature_stride: int = 16,
    threshold: float = 0.7,
    rpn_pre_nms_top_n: int = 6000,
    rpn_post_nms_top_n: int = 300,
    rpn_min_size: float = 16,
    *,
    dialect: str = "openvino",
    out: Array = None,
) -> Array:
    """Turn a region proposal network's maps into boxes.

    Args:
        cls_prob: (N, 2 * A, H, W): the background scores of the A anchors, then the objects'.
        bbox_pred: (N, 4 * A, H, W): dx, dy, log dw and log dh for one anchor after another.
        im_info: (N, 3): each image's height, width and the scale by which it was resized.
        scales: anchor sizes, in strides. A is `len(ratios) * len(scales)`, ratios outermost.
        ratios: anchor heights over widths.
        feature_stride: image pixels to a cell of the maps.
        threshold: the IoU above which NMS drops a box.
        rpn_pre_nms_top_n: how many of an image's best boxes go into NMS; 0 or -1 for all.
        rpn_post_nms_top_n: the rows of the result for each image.
        rpn_min_size: a box with a side below this times the image's scale scores 0.
        dialect: "openvino"; "ncnn", which drops small boxes; or "relay", which repeats the kept
            boxes in unused rows.
        out: an array to write the result to.

    Returns:
        (N * rpn_post_nms_top_n, 5) float32 `rois` for the ROI operators, best first within each
        image. Unused rows are (-1, 0, 0, 0, 0).
    """
    sizes = rpn_pre_nms_top_n, rpn_post_nms_top_n, rpn_min_size
    operator = configure(
        Proposal, scales, ratios, feature_stride, threshold, *sizes, dialect=dialect
    )
    return call(operator, (cls_prob, bbox_pred, im_info), out)


def _suppress(
    kind: type[NmsOperator], inputs: Sequence[Array], iou_threshold: float, *settings: Any
) -> tuple[Array, Array]:
    if iou_threshold is None:
        raise TypeError("iou_threshold must be a number, got None")
    operator = configure(kind, iou_threshold, **dict(zip(_KEYWORDS, settings, strict=True)))
    return call(*at_run_time(operator, inputs))
