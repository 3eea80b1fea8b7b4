"""cases/with_variants: in each, one set of inputs and an engine's output for several settings."""

import json
from pathlib import Path

import numpy as np
import pytest
from targets import TARGETS, compile_for

from topi_ext.core.operator import OPERATORS
from topi_ext.testing.reference.registry import right_answer

DIALECTS = {"onnxruntime": "onnx", "shapely": "detectron2"}


def calls(op, engine, settings, given, expected):
    """For one variant: each operator, its inputs, and what its first output must start with."""
    settings["dialect"] = DIALECTS.get(engine, engine)
    names = [name for name in given if not name.startswith(("expected", "engine", "meta"))]
    if op == "crop_and_resize":
        given["box_indices"], settings["layout"] = given["box_indices"].astype("int64"), "NHWC"
    elif op == "ms_deform_attn":
        op, given["level_shapes"] = "deformable_attention", given["spatial_shapes"]
        del settings["dialect"]
        settings["points"] = settings["points"] if given["weights"].ndim == 4 else None
    elif op == "deform_conv2d":
        dialect = "onnx" if settings.get("bilinear_interpolation_pad") else settings["dialect"]
        moves = settings["strides"], settings["pads"], settings["dilations"]
        flags = {"has_bias": "bias" in names, "has_mask": settings.get("use_mask", False)}
        settings = dict(
            zip(("stride", "padding", "dilation"), moves, strict=True), **flags, dialect=dialect
        )
    elif op in ("probiou", "box_iou_rotated"):
        if settings.pop("fmt", "cxcywhr") != "cxcywhr":
            return
        op, settings["dialect"] = (
            "box_iou_rotated",
            settings["dialect"].replace("torchvision", "detectron2"),
        )
    elif op == "quantized_roi_align":
        rois = (given["rois"] - np.float32(settings.pop("rois_zero_point"))) * settings.pop(
            "rois_scale"
        )
        given["rois"] = rois * np.float32([0, 1, 1, 1, 1])
        del settings["scale"], settings["dialect"]
    elif op == "quantized_nms":
        # Recorded on a CPU. A GPU would round this threshold the other way, as torchvision's does.
        settings["iou_threshold"] = float(
            OPERATORS["nms"](**settings).limits("float32", "float32")[0]
        )
        op, given = "nms", {name: given[name].astype("float32") for name in names}
    elif op == "nms_rotated" and engine == "openvino":
        del settings["sort_result_descending"]
        for image, label in np.ndindex(given["scores"].shape[:2]):
            own = expected[(expected[:, :2] == (image, label)).all(axis=1), 2]
            yield (
                OPERATORS[op](**settings),
                [given["boxes"][image], given["scores"][image, label]],
                own,
            )
        return
    operator = OPERATORS[op](**settings)
    yield operator, [given[x.name] for x in operator.inputs], expected


def recorded():
    for path in sorted((Path(__file__).parent / "cases/with_variants").glob("*.npz")):
        with np.load(path) as file:
            meta = json.loads(str(file["meta"]))
            for name, own in meta["variants"].items():
                key = f"expected_{name}".rstrip("_")
                expected = file[key if key in file else f"{key}_indices"]
                settings = {**meta["params"], **own}
                if found := [*calls(meta["op"], meta["engine"], settings, dict(file), expected)]:
                    yield f"{path.stem}-{name}", (found, max(meta.get("atol", 0), 1e-4))


RECORDED = dict(recorded())


def check(outputs, expected, tolerance):
    result = outputs[0][: int(outputs[1])] if len(outputs) == 2 else outputs[0]
    steps = result.dtype == np.uint8  # At a near tie, either.
    np.testing.assert_allclose(
        result.astype(float), expected.astype(float), 0, max(tolerance, steps), strict=True
    )
    assert not steps or np.mean(result != np.rint(expected)) < 0.05


def test_the_references_match_every_case():
    assert len(RECORDED) > 130
    for found, tolerance in RECORDED.values():
        for operator, arrays, expected in found:
            check(right_answer(operator, arrays), expected, tolerance)


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", RECORDED)
def test_kernels_match(target, name):
    found, tolerance = RECORDED[name]
    run = compile_for(target, *found[0][:2], fixed_shapes=True)
    for _, arrays, expected in found:
        check(run(*arrays), expected, tolerance)
