"""The array functions that turn a one-stage detector's maps into boxes."""

from collections.abc import Sequence

from topi_ext.compute.detection.detection_output import DetectionOutput
from topi_ext.compute.detection.prior_box import PriorBox
from topi_ext.compute.detection.yolo_decode import YoloDecode
from topi_ext.runtime.call import Array, call, configure


def prior_box(
    data: Array,
    image: Array,
    min_sizes: Sequence[float],
    max_sizes: Sequence[float] = (),
    ratios: Sequence[float] = (),
    *,
    flip: bool = True,
    clip: bool = False,
    step: float | Sequence[float] | None = None,
    offset: float = 0.5,
    variances: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
    dialect: str = "openvino",
    out: Array = None,
) -> Array:
    """SSD's default boxes for a map, as fractions of the image.

    Args:
        data: the (N, C, H, W) map. Only its height and width are read, as are the `image`'s.
        min_sizes: in pixels. Each gives a square, and a box for each ratio.
        max_sizes: none, or one for each of `min_sizes`. It adds a square of their geometric mean.
        ratios: widths over heights. With `flip`, each is followed by its inverse.
        clip: whether to cut the boxes to the image.
        step: pixels from one cell to the next, or those for y and x. By default cells fill the
            image.
        offset: where in its cell a centre lies.
        dialect: "openvino", or "ncnn", which keeps a ratio that is 1 or repeats.

    Returns:
        (2, 4 * boxes) float32: x1, y1, x2 and y2 of each box, and below them its `variances`.
    """
    operator = configure(
        PriorBox,
        min_sizes,
        max_sizes,
        ratios,
        flip=flip,
        clip=clip,
        step=step,
        offset=offset,
        variances=variances,
        dialect=dialect,
    )
    return call(
        operator,
        (
            data,
            image,
        ),
        out,
    )


def yolo_decode(
    data: Array,
    anchors: Sequence[float],
    stride: float | Sequence[float] = 1,
    *,
    scale_x_y: float = 1.0,
    new_coords: bool = False,
    softmax: bool = False,
    dialect: str = "darknet",
    layout: str = "NCHW",
    out: Array = None,
) -> Array:
    """Decode the map of a YOLO head with anchors, from YOLOv2 to v7.

    Args:
        data: (N, A * (5 + classes), H, W), or with its channels last.
        anchors: a width and a height in pixels for each of A anchors.
        stride: pixels to a cell, or a pair for y and x. YOLOv2's anchors are in cells, so it is 1.
        scale_x_y: how far a centre may leave its cell.
        new_coords: the map holds probabilities, and a side grows with the square.
        softmax: the classes share one softmax, as in YOLOv2.
        dialect: "darknet", or "ncnn", whose score is 1 / (1 + exp(-o) * (1 + exp(-c))).

    Returns:
        (N, H * W * A, 5 + classes) float32: centre x, centre y, width and height as fractions of
        the image, objectness, and each class's score.
    """
    operator = configure(
        YoloDecode,
        anchors,
        stride,
        scale_x_y=scale_x_y,
        new_coords=new_coords,
        softmax=softmax,
        dialect=dialect,
        layout=layout,
    )
    return call(operator, (data,), out)


def detection_output(
    deltas: Array,
    scores: Array,
    priors: Array,
    iou_threshold: float = 0.45,
    *,
    score_threshold: float = 0.01,
    top_k: int | None = 400,
    keep_top_k: int | None = 200,
    background: int = 0,
    coding: str = "center",
    clip: str | None = None,
    dialect: str = "openvino",
    out: Sequence[Array] | None = None,
) -> tuple[Array, ...]:
    """SSD's last layer: decode the boxes, run NMS in each class, and keep the best.

    Args:
        deltas: (N, P, 4) offsets from the default boxes.
        scores: (N, P, classes) probabilities.
        priors: (2, P, 4): the default boxes and their variances, as `prior_box` gives them.
        top_k: the boxes of a class that go into NMS. None or -1 is all.
        keep_top_k: the most that an image keeps.
        background: the class to leave out, or -1.
        coding: whether the deltas move a "center" and scale the sides, or move the "corners".
        clip: cut the boxes to the image "before" or "after" NMS.
        dialect: "openvino" lists the kept boxes class by class, and "ncnn" best first.

    Returns:
        (N, keep_top_k, 6) rows of class, score, x1, y1, x2, y2, padded with -1; and their counts.
    """
    operator = configure(
        DetectionOutput,
        iou_threshold,
        score_threshold=score_threshold,
        top_k=top_k,
        keep_top_k=keep_top_k,
        background=background,
        coding=coding,
        clip=clip,
        dialect=dialect,
    )
    return call(
        operator,
        (
            deltas,
            scores,
            priors,
        ),
        out,
    )
