"""The array functions that resize boxes out of an image, and masks into one."""

from topi_ext.compute.roi.crop_and_resize import CropAndResize
from topi_ext.compute.roi.paste_masks import PasteMasks, canvas_for
from topi_ext.core.checks import Size
from topi_ext.runtime.call import Array, call, configure


def crop_and_resize(
    image: Array,
    boxes: Array,
    box_indices: Array,
    crop_size: Size,
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
    *,
    dialect: str = "tensorflow",
    layout: str = "NCHW",
    out: Array = None,
) -> Array:
    """Sample each box on an even grid that includes its corners.

    Args:
        image: (N, C, H, W), or TensorFlow's (N, H, W, C) with `layout="NHWC"`.
        boxes: (K, 4) rows of y1, x1, y2, x2, where 0 and 1 are the first and last pixel's centres.
        box_indices: (K,) the image of each box. A negative index gives a crop of zeros.
        crop_size: the number of samples, as an int or (height, width).
        method: "bilinear" or "nearest".
        extrapolation_value: the value of a sample outside the image.
        dialect: "tensorflow" or "tvm", which differ on a nearest sample between two pixels.
        layout: "NCHW" or "NHWC", of `image` and the result alike.
        out: an array to write the result to.

    Returns:
        (K, C, height, width) in `layout`, of the dtype of `image`, or float32 if that is uint8.

    >>> import numpy as np
    >>> image = np.arange(9.0).reshape(1, 1, 3, 3)
    >>> crop_and_resize(image, [[0, 0, 0.5, 1.5]], [0], (2, 3), "bilinear", -1).ravel().tolist()
    [0.0, 1.5, -1.0, 3.0, 4.5, -1.0]
    """
    operator = configure(
        CropAndResize, crop_size, method, extrapolation_value, dialect=dialect, layout=layout
    )
    return call(operator, (image, boxes, box_indices), out)


def paste_masks(
    masks: Array,
    boxes: Array,
    image_size: Size,
    *,
    padding: int | None = None,
    threshold: float | None = None,
    dialect: str = "torchvision",
    out: Array = None,
) -> Array:
    """Stretch each mask over its box, in an image of zeros.

    Args:
        masks: (K, M, M) probabilities.
        boxes: (K, 4) rows of x1, y1, x2, y2 in the image's pixels.
        image_size: an int or (height, width).
        padding: torchvision's border of zeros round each mask, 1 unless given.
        threshold: give bools, set where the value is at least this; or if it is negative, uint8
            from 0 to 255. Unless given it is 0.5 for detectron2, and torchvision has none.
        dialect: "torchvision" or "detectron2".
        out: an array to write the result to.

    Returns:
        (K, height, width), of the dtype of `masks` if there is no threshold.

    >>> import numpy as np
    >>> paste_masks(np.ones((1, 2, 2)), [[1, 0, 3, 1]], (1, 4), dialect="detectron2").tolist()
    [[[False, True, True, False]]]
    """
    canvas = canvas_for(image_size)
    operator = configure(PasteMasks, None, padding=padding, threshold=threshold, dialect=dialect)
    return call(operator, (masks, boxes, canvas), out)
