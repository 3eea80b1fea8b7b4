"""The suite that times crop_and_resize and paste_masks."""

import functools
import importlib.util
from collections.abc import Callable
from typing import Any

import numpy as np

import topi_ext
from topi_ext.bench import baselines, memory
from topi_ext.bench.measure import Case, Contender, assert_close
from topi_ext.extras import require
from topi_ext.testing import random_boxes, reference

_IMAGE = (800, 1333)
#: The references check every so many boxes.
_CHECKED = slice(None, None, 25)


def _crop(threads: int) -> Case:
    """The second stage of TensorFlow's Faster R-CNN on ResNet."""
    image = np.random.default_rng(0).standard_normal((1, 1024, 38, 63), "float32")
    boxes = random_boxes(300, (600, 1000), size=(32, 512))[:, [2, 1, 4, 3]]
    boxes = np.ascontiguousarray(boxes / np.array([600, 1000, 600, 1000], "float32"))
    indices = np.zeros(len(boxes), "int64")
    expected = reference("crop_and_resize", image, boxes[_CHECKED], indices[_CHECKED], 14)

    def check(result: np.ndarray) -> None:
        assert_close(result[_CHECKED], expected)

    def check_last(result: np.ndarray) -> None:
        check(result.transpose(0, 3, 1, 2))

    last, crop = np.ascontiguousarray(image.transpose(0, 2, 3, 1)), topi_ext.crop_and_resize
    in_nhwc = functools.partial(crop, last, boxes, indices, 14, layout="NHWC")
    in_nchw = functools.partial(crop, image, boxes, indices, 14)
    contenders = [
        Contender("topi-ext", in_nhwc, check_last, "ours", "NHWC"),
        Contender("topi-ext", in_nchw, check, "ours", "NCHW"),
    ]
    if all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
        theirs = onnxruntime_crop(image, boxes, indices, (14, 14), threads=threads)
        contenders.append(Contender("onnxruntime", theirs, check, group="NCHW"))
    return Case([*contenders, memory.traffic(image.size, len(boxes) * expected[0].size)])


def onnxruntime_crop(
    image: np.ndarray,
    boxes: np.ndarray,
    indices: np.ndarray,
    size: tuple[int, int],
    threads: int = 1,
    **attributes: Any,
) -> Callable[[], np.ndarray]:
    """Its `com.microsoft.CropAndResize`, which is TensorFlow's in NCHW."""
    from onnx import helper

    feed = {"image": image, "boxes": boxes}
    feed |= {"indices": indices.astype("int32"), "size": np.array(size, "int32")}
    node = helper.make_node("CropAndResize", feed, ["out"], domain="com.microsoft", **attributes)
    return baselines.onnxruntime_runner(baselines.single_node(node, feed), feed, threads)


def _paste(threads: int) -> Case:
    """The last step of Mask R-CNN."""
    torch, heads = (
        require(n, "torch") for n in ("torch", "torchvision.models.detection.roi_heads")
    )
    torch.set_num_threads(threads)
    masks = np.random.default_rng(0).random((100, 28, 28), "float32")
    boxes = random_boxes(len(masks), _IMAGE, size=(32, 512))[:, 1:].copy()
    expected = reference("paste_masks", masks[_CHECKED], boxes[_CHECKED], _IMAGE)

    def check(result: Any) -> None:
        assert_close(result[_CHECKED].reshape(expected.shape), expected)

    ours = functools.partial(topi_ext.paste_masks, masks, boxes, _IMAGE)
    tensors = torch.from_numpy(masks[:, None]), torch.from_numpy(boxes)
    theirs = functools.partial(heads.paste_masks_in_image, *tensors, _IMAGE)
    return Case(
        [
            Contender("topi-ext", ours, check, "ours"),
            Contender("torchvision", theirs, check),
            memory.traffic(masks.size, len(masks) * expected[0].size),
        ]
    )


CASES: dict[str, Callable[[int], Case]] = {"crop_and_resize": _crop, "paste_masks": _paste}
