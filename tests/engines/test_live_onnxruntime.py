import numpy as np
import pytest
from hypothesis import given
from live import assert_agrees, both, compute, without_half_inverted
from scenes import scenes, seeded
from single_nodes import run_in_onnxruntime


@both
@seeded(20)
@given(scene=scenes)
def test_max_roi_pool(implementation, scene):
    data, rois = scene.features(3), scene.boxes(0.3)
    theirs = run_in_onnxruntime("MaxRoiPool", [data, rois], pooled_shape=(3, 7), spatial_scale=0.3)
    ours = compute(implementation, "roi_pool", data, rois, (3, 7), 0.3, dialect="onnx")
    assert_agrees(ours, theirs)


@both
@pytest.mark.parametrize(
    ("transformation", "mode", "ratio"),
    [
        (None, "avg", 2),
        (None, "max", 0),
        ("output_half_pixel", "avg", 0),
        ("half_pixel", "avg", 0),
        ("half_pixel", "max", 2),
    ],
)
@seeded(12)
@given(scene=scenes)
def test_roi_align(implementation, transformation, mode, ratio, scene):
    data, rois = scene.features(3), scene.boxes(0.3)
    aligned = transformation == "half_pixel"
    if aligned and ratio == 0:
        rois = without_half_inverted(rois)
    theirs = run_in_onnxruntime(
        "RoiAlign",
        [data, rois[:, 1:], rois[:, 0].astype(np.int64)],
        opset=16 if transformation else 10,
        coordinate_transformation_mode=transformation,
        mode=mode,
        output_height=3,
        output_width=5,
        sampling_ratio=ratio,
        spatial_scale=0.3,
    )
    settings = ((3, 5), 0.3, ratio, aligned)
    ours = compute(implementation, "roi_align", data, rois, *settings, mode=mode, dialect="onnx")
    assert_agrees(ours, theirs)


@both
@seeded(5)
@given(scene=scenes)
def test_space_to_depth(implementation, scene):
    data = scene.features(3, times=2)
    ours = compute(implementation, "reorg", data, 2, dialect="space_to_depth")
    assert_agrees(ours, run_in_onnxruntime("SpaceToDepth", [data], blocksize=2))
