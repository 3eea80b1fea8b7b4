import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import ncnn_layer
import numpy as np
import pytest
from hypothesis import given
from live import assert_agrees, both, compute, without_half_inverted
from scenes import scenes, seeded


@pytest.fixture(scope="module")
def ncnn():
    """ncnn in a subprocess, where a crash fails a test instead of ending the run."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:

        def run(layer, parameters, data, rois=None):
            if rois is None:
                calls = [(image,) for image in data]
            else:
                calls = [(data[int(row[0])], row[1:]) for row in rois]
            return pool.submit(ncnn_layer.run, layer, parameters, calls).result(timeout=120)

        yield run


@both
@seeded(15)
@given(scene=scenes)
def test_roi_pooling(implementation, ncnn, scene):
    data, rois = scene.features(3), scene.boxes(0.3)
    # The wheel divides approximately, which can move a bin edge that falls on a whole pixel. With
    # odd extents and a power of two of bins, only the last edge does.
    scaled = (rois[:, 1:] * 0.3).astype(float)
    pixels = np.trunc(scaled + np.copysign(0.5, scaled))
    extents = np.maximum(pixels[:, 2:] - pixels[:, :2] + 1, 1)
    rois = rois[(extents % 2 == 1).all(axis=1)]
    ours = compute(implementation, "roi_pool", data, rois, (4, 8), 0.3, dialect="ncnn")
    theirs = ncnn("ROIPooling", (8, 4, 0.3), data, rois)
    assert_agrees(ours[..., :-1, :-1], theirs[..., :-1, :-1])


@both
@pytest.mark.parametrize("version", [0, 1])
@pytest.mark.parametrize(("ratio", "aligned"), [(0, False), (2, True), (0, True)])
@seeded(10)
@given(scene=scenes)
def test_roi_align(implementation, version, ratio, aligned, ncnn, scene):
    data, rois = scene.features(3), scene.boxes(0.3)
    # The wheel's arithmetic is not exact, so keep off the values at which a grid or a bin jumps.
    rois[:, 1:] += np.random.default_rng(scene.seed).uniform(-0.1, 0.1, (len(rois), 4))
    if aligned and ratio == 0:
        rois = without_half_inverted(rois)
    if version == 0:
        # It reads out of bounds once a sample passes the right or bottom edge.
        near, far = rois[:, 1:3] * 0.3, rois[:, 3:] * 0.3
        reach = np.maximum(far, near + 1) - np.minimum(near - 0.5, 0)
        rois = rois[(reach < [scene.width, scene.height]).all(axis=1)]
    theirs = ncnn("ROIAlign", (5, 3, 0.3, ratio, int(aligned), version), data, rois)
    settings, dialect = ((3, 5), 0.3, ratio, aligned), ["ncnn_v0", "ncnn"][version]
    ours = compute(implementation, "roi_align", data, rois, *settings, dialect=dialect)
    assert_agrees(ours, theirs)


@both
@seeded(15)
@given(scene=scenes)
def test_psroi_pooling(implementation, ncnn, scene):
    data, rois = scene.features(12), scene.boxes(0.3)
    ours = compute(implementation, "ps_roi_pool", data, rois, (2, 3), 0.3, dialect="ncnn")
    assert_agrees(ours, ncnn("PSROIPooling", (3, 2, 0.3, 2), data, rois))


@both
@pytest.mark.parametrize(("mode", "dialect"), [(0, "pixel_unshuffle"), (1, "space_to_depth")])
@seeded(4)
@given(scene=scenes)
def test_reorg(implementation, mode, dialect, ncnn, scene):
    data = scene.features(8, times=2)
    ours = compute(implementation, "reorg", data, 2, dialect=dialect)
    assert_agrees(ours, ncnn("Reorg", (2, mode), data))
