"""The suite that times a Faster R-CNN, and the steps around its ROI operator."""

import functools
import importlib.util
import io
import os
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

import topi_ext
from topi_ext.bench.measure import Case, Contender, assert_close
from topi_ext.extras import require
from topi_ext.testing import random_boxes, reference
from topi_ext.testing.detectors import assert_same_detections, photograph, seeded_detector

_IMAGE = (800, 1216)
_DETECTOR = "fasterrcnn_mobilenet_v3_large_320_fpn"


def _torch(threads: int) -> tuple[Any, Any]:
    torch = require("torch", "torch")
    torch.set_num_threads(threads)
    return torch, require("torchvision.ops", "torch")


def _multiscale(threads: int) -> Case:
    torch, ops = _torch(threads)
    random, strides = np.random.default_rng(0), (4, 8, 16, 32)
    maps = [
        random.standard_normal((1, 256, _IMAGE[0] // n, _IMAGE[1] // n), "float32") for n in strides
    ]
    rois, settings = random_boxes(1000, _IMAGE, size=(32, 512)), (7, [1 / n for n in strides], 2)
    expected = reference("multiscale_roi_align", maps, rois[::40], *settings)

    def check(result: Any) -> None:
        assert_close(result[::40], expected)

    named = {str(n): torch.from_numpy(data) for n, data in enumerate(maps)}
    pool, boxes = ops.MultiScaleRoIAlign(list(named), 7, 2), [torch.from_numpy(rois[:, 1:].copy())]
    ours = functools.partial(topi_ext.multiscale_roi_align, maps, rois, *settings)
    theirs = functools.partial(pool, named, boxes, [_IMAGE])
    return Case(
        [Contender("topi-ext", ours, check, "ours"), Contender("torchvision", theirs, check)]
    )


def _nms(threads: int) -> Case:
    torch, ops = _torch(threads)
    boxes = random_boxes(5000, _IMAGE, size=(32, 512))[:, 1:].copy()
    scores = np.random.default_rng(0).random(len(boxes), "float32")
    keep, count = reference("nms", boxes, scores, 0.7)
    ours = functools.partial(topi_ext.nms, boxes, scores, 0.7)
    theirs = functools.partial(ops.nms, torch.from_numpy(boxes), torch.from_numpy(scores), 0.7)
    return Case(
        [
            Contender("topi-ext", ours, lambda result: assert_close(result[0], keep, 0), "ours"),
            Contender("torchvision", theirs, lambda result: assert_close(result, keep[:count], 0)),
        ],
        {"boxes kept": float(count)},
    )


def _detector(threads: int) -> Case:
    """With TOPI_EXT_BENCH_DATABASE set to a work folder of `topi-ext tune`, that is timed too."""
    torch, _ = _torch(threads)
    model, image = _model()
    eager = torch.no_grad()(functools.partial(model, [image]))
    expected = eager()[0]

    def check(result: Any) -> None:
        assert_same_detections(result[0], expected)

    contenders = [
        Contender("topi-ext", functools.partial(_compiled(None), [image]), check, "ours"),
        Contender("torch eager", eager, check),
    ]
    if all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
        contenders.append(Contender("onnxruntime", _onnxruntime(threads), check))
    if database := os.environ.get("TOPI_EXT_BENCH_DATABASE"):
        tuned = functools.partial(_compiled(database), [image])
        contenders.append(Contender("topi-ext, tuned", tuned, check, "ours"))
    return Case(contenders)


@functools.cache
def _model() -> tuple[Any, Any]:
    # The model halves this size exactly. Its ONNX export rounds other sizes a pixel differently.
    resize = require("torch.nn.functional", "torch").interpolate
    image = resize(photograph("coffee")[None], (640, 960), mode="bilinear")[0]
    return seeded_detector(_DETECTOR, image), image


@functools.cache
def _compiled(database: str | None) -> Callable[..., Any]:
    model, image = _model()
    return topi_ext.torch.compile_detector(model, image.shape[1:], database=database)


def _onnxruntime(threads: int) -> Callable[[], Any]:
    """On the model as torchvision exports it, which only torch's tracing exporter can."""
    import onnxruntime

    (model, image), file = _model(), io.BytesIO()
    names = ["boxes", "labels", "scores"]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        require("torch", "torch").onnx.export(
            model, ([image],), file, input_names=["image"], output_names=names, dynamo=False
        )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(file.getvalue(), options)
    return lambda: [dict(zip(names, session.run(names, {"image": image.numpy()}), strict=True))]


CASES: dict[str, Callable[[int], Case]] = {
    "multiscale": _multiscale,
    "nms": _nms,
    "detector": _detector,
}
