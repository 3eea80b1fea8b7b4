"""The suite that times the operators on rotated boxes."""

import functools
import importlib.util
from collections.abc import Callable
from typing import Any

import numpy as np

import topi_ext
from topi_ext.bench import baselines
from topi_ext.bench.measure import Case, Contender, assert_close
from topi_ext.bench.workloads import WORKLOADS
from topi_ext.extras import require
from topi_ext.testing import random_boxes, reference
from topi_ext.testing.reference.boxes import turned

_IMAGE = (1024, 1024)


def at_any_angle(rois: np.ndarray, full_turn: float = 360) -> np.ndarray:
    return turned(rois, np.random.default_rng(1).uniform(-0.5, 0.5, len(rois)) * full_turn)


def _align(threads: int) -> Case:
    """The baseline is our own upright kernel: OpenVINO's takes milliseconds for each box."""
    workload, contenders = WORKLOADS["align_box"], []
    bins, scale, ratio, _ = workload.settings.values()
    settings = bins, scale, ratio
    for layout in ("NCHW", "NHWC"):
        data, rois = workload.arrays(layout)
        boxes = at_any_angle(rois)
        expected = reference("roi_align_rotated", data, boxes[::50], *settings, layout=layout)

        def check(result: np.ndarray, expected: np.ndarray = expected) -> None:
            assert_close(result[::50], expected)

        ours = functools.partial(topi_ext.roi_align_rotated, data, boxes, *settings, layout=layout)
        upright = functools.partial(topi_ext.roi_align, data, rois, *settings, True, layout=layout)
        contenders += [
            Contender("topi-ext", ours, check, "ours", layout),
            Contender("topi-ext, upright", upright, None, "baseline", layout),
        ]
    return Case(contenders)


def matching_arrays() -> list[np.ndarray]:
    """An aerial image's objects, and a RetinaNet's anchors."""
    objects = at_any_angle(random_boxes(50, _IMAGE, size=(16, 256)))
    anchors = at_any_angle(random_boxes(21_824, _IMAGE, size=(32, 256), seed=1))
    return [np.ascontiguousarray(boxes[:, 1:]) for boxes in (objects, anchors)]


def _iou(threads: int) -> Case:
    torch, ops = (require(name, "torch") for name in ("torch", "torchvision.ops"))
    torch.set_num_threads(threads)
    objects, anchors = matching_arrays()
    expected = reference("box_iou_rotated", objects, anchors[::100])

    def check(result: Any) -> None:
        assert_close(result[:, ::100], expected)

    ours = functools.partial(topi_ext.box_iou_rotated, objects, anchors)
    theirs = functools.partial(ops.box_iou, *map(torch.from_numpy, (objects, anchors)), "cxcywhr")
    return Case(
        [Contender("topi-ext", ours, check, "ours"), Contender("torchvision", theirs, check)]
    )


def crowd_arrays() -> list[np.ndarray]:
    """2000 detections of 200 objects, in radians, and their scores."""
    random = np.random.default_rng(0)
    objects = at_any_angle(random_boxes(200, _IMAGE, size=(16, 96)), np.pi)[:, 1:].repeat(10, 0)
    noise = random.normal(0, 0.08, objects.shape)
    objects += noise * np.column_stack([objects[:, 2:4], objects[:, 2:4], np.ones(len(noise))])
    return [objects, random.random(len(objects), "float32") + 1]


def _nms(threads: int) -> Case:
    boxes, scores = crowd_arrays()
    keep, count = reference("nms_rotated", boxes, scores, 0.1, dialect="openvino")
    ours = functools.partial(topi_ext.nms_rotated, boxes, scores, 0.1, dialect="openvino")
    contenders = [Contender("topi-ext", ours, lambda x: assert_close(x[0], keep, 0), "ours")]
    if importlib.util.find_spec("openvino"):
        from openvino import opset13

        def network(*lists: Any) -> Any:
            limits = np.int64(len(boxes)), np.float32(0.1), np.float32(0)
            return opset13.nms_rotated(*lists, *limits).outputs()[:1]

        theirs = baselines.openvino_runner(threads, [boxes[None], scores[None, None]], network)
        contenders.append(
            Contender("OpenVINO", theirs, lambda x: assert_close(x[:count, 2], keep[:count], 0))
        )
    return Case(contenders, {"boxes kept": float(count)})


CASES: dict[str, Callable[[int], Case]] = {
    "align_rotated": _align,
    "iou_rotated": _iou,
    "nms_rotated": _nms,
}
