import numpy as np
import pytest
from hypothesis import given
from live import assert_agrees, both, compute
from openvino import opset1, opset2, opset9
from scenes import scenes, seeded
from single_nodes import run_in_openvino


def with_ended_list(rois):
    """Two more rows: index -1, and an ordinary box that it hides."""
    return np.vstack([rois, np.float32([-1, *rois[0, 1:]]), rois[0]])


@both
@pytest.mark.parametrize(
    ("mode", "size"), [("max", (3, 7)), ("bilinear", (3, 7)), ("bilinear", (1, 1))], ids=str
)
@seeded(12)
@given(scene=scenes)
def test_roi_pooling(implementation, mode, size, scene):
    data = scene.features(3)
    rois = with_ended_list(scene.boxes(0.3) if mode == "max" else scene.normalised_boxes())
    theirs = run_in_openvino(opset2.roi_pooling, [data, rois], size, 0.3, mode)
    ours = compute(implementation, "roi_pool", data, rois, size, 0.3, mode=mode, dialect="openvino")
    assert_agrees(ours, theirs)


@both
@pytest.mark.parametrize(
    ("aligned_mode", "mode", "ratio"),
    [
        ("asymmetric", "avg", 0),
        ("asymmetric", "max", 2),
        ("half_pixel_for_nn", "avg", 2),
        ("half_pixel_for_nn", "max", 0),
        ("half_pixel", "avg", 0),
        ("half_pixel", "max", 2),
    ],
)
@seeded(8)
@given(scene=scenes)
def test_roi_align(implementation, aligned_mode, mode, ratio, scene):
    data, rois = scene.features(3), scene.boxes(0.3)
    aligned = aligned_mode != "asymmetric"
    if aligned and ratio == 0:
        # It has no answer for a box without samples.
        rois = rois[(rois[:, 3:] > rois[:, 1:3]).all(axis=1)]
    arrays = [data, rois[:, 1:], rois[:, 0].astype(np.int32)]
    theirs = run_in_openvino(opset9.roi_align, arrays, 3, 5, ratio, 0.3, mode, aligned_mode)
    dialect = "openvino_half_pixel" if aligned_mode == "half_pixel" else "openvino"
    settings = ((3, 5), 0.3, ratio, aligned)
    ours = compute(implementation, "roi_align", data, rois, *settings, mode=mode, dialect=dialect)
    assert_agrees(ours, theirs)


@both
@pytest.mark.parametrize(
    ("mode", "size", "bins", "scale"),
    [("avg", 3, (1, 1), 0.3), ("bilinear", 4, (3, 2), 0.5), ("bilinear", 1, (2, 3), 1.0)],
    ids=str,
)
@seeded(12)
@given(scene=scenes)
def test_psroi_pooling(implementation, mode, size, bins, scale, scene):
    data = scene.features(18 if mode == "avg" else 12)
    rois = with_ended_list(scene.boxes(scale) if mode == "avg" else scene.normalised_boxes(scale))
    their_mode = "average" if mode == "avg" else mode
    theirs = run_in_openvino(
        opset1.psroi_pooling, [data, rois], 2, size, scale, *bins[::-1], their_mode
    )
    options = {"mode": mode, "spatial_bins": bins, "dialect": "openvino"}
    ours = compute(implementation, "ps_roi_pool", data, rois, size, scale, **options)
    assert_agrees(ours, theirs)


@both
@pytest.mark.parametrize(
    ("dialect", "make_node", "attributes"),
    [
        ("darknet", opset2.reorg_yolo, ([2],)),
        ("space_to_depth", opset1.space_to_depth, ("blocks_first", 2)),
        ("pixel_unshuffle", opset1.space_to_depth, ("depth_first", 2)),
    ],
    ids=["ReorgYolo", "blocks_first", "depth_first"],
)
@seeded(4)
@given(scene=scenes)
def test_reorg(implementation, dialect, make_node, attributes, scene):
    data = scene.features(8, times=2)
    ours = compute(implementation, "reorg", data, 2, dialect=dialect)
    assert_agrees(ours, run_in_openvino(make_node, [data], *attributes))
