"""The array functions that lower the scores of boxes that overlap."""

from collections.abc import Sequence

from topi_ext.compute.detection.matrix_nms import MatrixNms
from topi_ext.compute.detection.soft_nms import SoftNms
from topi_ext.runtime.call import Array, call, configure


def soft_nms(
    boxes: Array,
    scores: Array,
    iou_threshold: float = 0.3,
    sigma: float = 0.5,
    *,
    score_threshold: float = 0.001,
    method: str | None = None,
    offset: int = 0,
    max_output: int | None = None,
    dialect: str = "mmcv",
    out: Sequence[Array] | None = None,
) -> tuple[Array, ...]:
    """Emit the best box, lower the scores of those that it overlaps, and repeat.

    Args:
        boxes: (K, 4) rows of x1, y1, x2, y2.
        scores: (K,).
        iou_threshold: from which "linear" and "naive" lower a score. See the dialects' page.
        sigma: the width of the Gaussian. Outside mmcv, 0 gives plain NMS.
        score_threshold: a box goes when its score falls to this.
        method: "gaussian"; or in mmcv also "linear", its default, or "naive".
        offset: mmcv's. With 1, both ends belong to a box.
        max_output: the most boxes to emit, and the length of the results; K if None.
        dialect: "mmcv", "tensorflow", "openvino" or "tvm".

    Returns:
        The indices of the boxes, padded with -1; their lowered scores; and their count.
    """
    operator = configure(
        SoftNms,
        iou_threshold,
        sigma,
        score_threshold=score_threshold,
        method=method,
        offset=offset,
        max_output=max_output,
        dialect=dialect,
    )
    return call(
        operator,
        (
            boxes,
            scores,
        ),
        out,
    )


def matrix_nms(
    boxes: Array,
    scores: Array,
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
    out: Sequence[Array] | None = None,
) -> tuple[Array, ...]:
    """Lower each score by its box's overlap with the better boxes of its class, all at once.

    Args:
        boxes: (N, K, 4) rows of x1, y1, x2, y2.
        scores: (N, classes, K).
        score_threshold: only greater scores take part; `post_threshold` is for the lowered ones.
        top_k: the boxes of a class that take part. None or -1 is all.
        keep_top_k: the most that an image keeps.
        background: the class to leave out, or -1.
        decay: "linear", or "gaussian", whose exponent `sigma` multiplies.
        normalized: False if both ends belong to a box.
        dialect: "openvino" or "paddle", which agree.

    Returns:
        (N, rows, 6) of class, score, x1, y1, x2, y2, best first and padded with -1; each row's box
        in its image; and the counts.
    """
    operator = configure(
        MatrixNms,
        score_threshold=score_threshold,
        post_threshold=post_threshold,
        top_k=top_k,
        keep_top_k=keep_top_k,
        background=background,
        decay=decay,
        sigma=sigma,
        normalized=normalized,
        dialect=dialect,
    )
    return call(
        operator,
        (
            boxes,
            scores,
        ),
        out,
    )
