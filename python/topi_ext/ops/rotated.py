"""The array functions on rotated boxes, each of which is cx, cy, width, height and an angle."""

from topi_ext.compute.detection.box_iou_rotated import BoxIouRotated
from topi_ext.compute.detection.nms_rotated import NmsRotated
from topi_ext.compute.roi.roi_align_rotated import RoiAlignRotated, RoiAlignRotatedGrad
from topi_ext.core import checks
from topi_ext.core.checks import Size
from topi_ext.runtime.call import Array, at_run_time, call, configure


def roi_align_rotated(
    data: Array,
    rois: Array,
    pooled_size: Size,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    *,
    aligned: bool = True,
    clockwise: bool = False,
    dialect: str = "detectron2",
    layout: str = "NCHW",
    out: Array = None,
) -> Array:
    """`roi_align` of boxes that are turned about their centres.

    Args:
        data: (N, C, H, W), or (N, H, W, C) with `layout="NHWC"`.
        rois: (K, 6) rows of image index, cx, cy, width, height, angle.
        pooled_size: the number of bins, as an int or (height, width).
        spatial_scale: the factor from box coordinates to the map's pixels.
        sampling_ratio: samples along a bin's side. If not positive, about one a pixel.
        aligned: only "mmcv" has False, which subtracts no half pixel and makes sides at least 1.
        clockwise: a positive angle turns a box clockwise on screen, where y points down.
        dialect: "detectron2", in degrees; or "mmcv" or "openvino", in radians.
        layout: "NCHW" or "NHWC", of `data` and the result alike.
        out: an array to write the result to.

    Returns:
        (K, C, height, width) in `layout`, of the dtype of `data`.

    >>> import numpy as np
    >>> data = np.float32([[[[1, 2], [3, 4]]]])
    >>> roi_align_rotated(data, [[0, 1, 1, 2, 2, 90]], 2).round(3).ravel().tolist()
    [3.0, 1.0, 4.0, 2.0]
    """
    settings = pooled_size, spatial_scale, sampling_ratio
    options = {"aligned": aligned, "clockwise": clockwise, "dialect": dialect, "layout": layout}
    return call(configure(RoiAlignRotated, *settings, **options), (data, rois), out)


def roi_align_rotated_grad(
    grad: Array,
    data: Array,
    rois: Array,
    pooled_size: Size,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    *,
    aligned: bool = True,
    clockwise: bool = False,
    dialect: str = "detectron2",
    layout: str = "NCHW",
    out: Array = None,
) -> Array:
    """The gradient of `roi_align_rotated` with respect to `data`, from that of its result."""
    settings = pooled_size, spatial_scale, sampling_ratio
    options = {"aligned": aligned, "clockwise": clockwise, "dialect": dialect, "layout": layout}
    return call(configure(RoiAlignRotatedGrad, *settings, **options), (grad, data, rois), out)


def box_iou_rotated(
    boxes1: Array,
    boxes2: Array,
    *,
    mode: str = "iou",
    aligned: bool = False,
    clockwise: bool | None = None,
    dialect: str = "detectron2",
    out: Array = None,
) -> Array:
    """The true intersection over union of each box of one list with each of another.

    Args:
        boxes1: (N, 5) rows of cx, cy, width, height, angle.
        boxes2: (M, 5).
        mode: "iou", or "iof" for the share of the first box that the second covers.
        aligned: pair row with row, and give (N,).
        clockwise: how a positive angle turns a box on screen. All but detectron2's turn clockwise.
        dialect: "detectron2", in degrees; or "mmcv", "openvino" or "ultralytics", in radians.
            The last gives ProbIoU.
        out: an array to write the result to.

    Returns:
        (N, M) float32.

    >>> box_iou_rotated([[0, 0, 4, 1, 0]], [[0, 0, 4, 1, 180], [0, 0, 1, 2, 90]]).tolist()
    [[1.0, 0.5]]
    """
    options = {"mode": mode, "aligned": aligned, "clockwise": clockwise, "dialect": dialect}
    return call(configure(BoxIouRotated, **options), (boxes1, boxes2), out)


def nms_rotated(
    boxes: Array,
    scores: Array,
    iou_threshold: float,
    *,
    score_threshold: float | None = None,
    top_k: int | None = None,
    max_output: int | None = None,
    clockwise: bool | None = None,
    dialect: str = "detectron2",
) -> tuple[Array, Array]:
    """`nms` of (K, 5) rotated boxes, which are read as `box_iou_rotated` reads them.

    In "detectron2" and "mmcv" an IoU equal to the threshold drops a box. In "ultralytics" a box is
    dropped by any better box, kept or not.

    >>> boxes = [[0, 0, 4, 1, 0], [0, 0, 4, 1, 90], [0, 0, 1, 4, 0]]
    >>> keep, count = nms_rotated(boxes, [3, 2, 1], 0.5)
    >>> keep.tolist(), int(count)
    ([0, 1, -1], 2)
    """
    checks.number("iou_threshold", iou_threshold)
    limits = {"score_threshold": score_threshold, "top_k": top_k, "max_output": max_output}
    operator = configure(NmsRotated, iou_threshold, **limits, clockwise=clockwise, dialect=dialect)
    return call(*at_run_time(operator, (boxes, scores)))
