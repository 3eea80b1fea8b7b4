import numpy as np
import pytest
import torch
from hypothesis import given
from live import assert_agrees, both, compute, without_half_inverted
from scenes import scenes, seeded
from torchvision import ops

from topi_ext.testing import random_boxes, reference

# Operator, channels, and the settings in the order that torchvision and topi_ext share.
CALLS = [
    ("roi_pool", 3, (7, 0.25)),
    ("roi_pool", 3, ((3, 5), 0.3)),
    ("roi_align", 3, ((3, 5), 0.3, 2, True)),
    ("roi_align", 3, ((3, 5), 0.3, -1, True)),
    ("roi_align", 3, ((4, 2), 0.25, 3, False)),
    ("roi_align", 3, ((4, 2), 0.25, -1, False)),
    ("ps_roi_pool", 18, (3, 0.25)),
    ("ps_roi_pool", 14, ((2, 7), 0.3)),
    ("ps_roi_align", 12, ((2, 3), 0.3, 2)),
    ("ps_roi_align", 12, ((2, 3), 0.25, -1)),
]
every_call = pytest.mark.parametrize(("operator", "channels", "settings"), CALLS, ids=str)
PYRAMID = {"pooled_size": (3, 2), "spatial_scales": (1 / 4, 1 / 8, 1 / 16), "sampling_ratio": 2}


def torchvision(operator, data, rois, settings):
    return getattr(ops, operator)(torch.as_tensor(data), torch.as_tensor(rois), *settings)


def boxes(scene, operator, settings):
    rois = scene.boxes(settings[1])
    aligned_and_adaptive = operator == "roi_align" and settings[2:] == (-1, True)
    return without_half_inverted(rois) if aligned_and_adaptive else rois


def gradients(out, inputs):
    grad = np.random.default_rng(0).standard_normal(out.shape, np.float32)
    return grad, [each.numpy() for each in torch.autograd.grad(out, inputs, torch.tensor(grad))]


@both
@every_call
@seeded(15)
@given(scene=scenes)
def test_forward(implementation, operator, channels, settings, scene):
    data, rois = scene.features(channels), boxes(scene, operator, settings)
    theirs = torchvision(operator, data, rois, settings).numpy()
    if operator == "ps_roi_align":
        theirs = np.nan_to_num(theirs)  # It divides an empty bin's sum by no samples.
    assert_agrees(compute(implementation, operator, data, rois, *settings), theirs)


@every_call
@seeded(6)
@given(scene=scenes)
def test_gradient(operator, channels, settings, scene):
    # Whole numbers, so that maxima tie.
    data, rois = scene.features(channels).round(), boxes(scene, operator, settings)
    if operator == "ps_roi_pool":
        # Its backward cuts bins to [0, L] where its forward cuts them to [0, L - 1].
        limits = np.tile([scene.width, scene.height], 2) - 3
        rois = rois[(rois[:, 1:] * settings[1] <= limits).all(axis=1)]
    leaf = torch.tensor(data, requires_grad=True)
    grad, [theirs] = gradients(torchvision(operator, leaf, rois, settings), [leaf])
    assert_agrees(reference(f"{operator}_grad", grad, data, rois, *settings), theirs)


def pyramid(scene):
    """Three levels and boxes on all of them, those on the boundaries and of no area included."""
    features = [scene.features(3, times) for times in (4, 2, 1)]
    image_size = (scene.height * 16, scene.width * 16)
    sides = np.float32([28, 56, 112, 224, 448])
    sides = np.concatenate([sides, np.nextafter(sides, 0), sides - 1e-4, sides - 1e-3])
    squares = sides[:, None] * [0, 0, 0, 1, 1]
    spread = random_boxes(20, image_size, images=scene.images, size=(8, 500), seed=scene.seed)
    rois = np.vstack([squares, spread, scene.boxes(1 / 16)]).astype(np.float32)
    return features, rois[np.argsort(rois[:, 0], stable=True)], image_size


def torchvision_pyramid(features, rois, image_size, canonical):
    names = [str(level) for level in range(len(features))]
    size, level = canonical
    module = ops.MultiScaleRoIAlign(names, (3, 2), 2, canonical_scale=size, canonical_level=level)
    per_image = [torch.tensor(rois[rois[:, 0] == image, 1:]) for image in range(len(features[0]))]
    maps = dict(zip(names, map(torch.as_tensor, features), strict=True))
    return module(maps, per_image, [image_size] * len(per_image))


@both
@pytest.mark.parametrize("canonical", [(224, 4), (100, 3)], ids=str)
@seeded(8)
@given(scene=scenes)
def test_multiscale(implementation, canonical, scene):
    features, rois, image_size = pyramid(scene)
    options = {**PYRAMID, "canonical_size": canonical[0], "canonical_level": canonical[1]}
    ours = compute(implementation, "multiscale_roi_align", features, rois, **options)
    assert_agrees(ours, torchvision_pyramid(features, rois, image_size, canonical).numpy())


@seeded(5)
@given(scene=scenes)
def test_multiscale_gradient(scene):
    features, rois, image_size = pyramid(scene)
    leaves = [torch.tensor(level, requires_grad=True) for level in features]
    grad, theirs = gradients(torchvision_pyramid(leaves, rois, image_size, (224, 4)), leaves)
    ours = reference("multiscale_roi_align_grad", grad, features, rois, **PYRAMID)
    for our_level, their_level in zip(ours, theirs, strict=True):
        assert_agrees(our_level, their_level)


@both
@seeded(5)
@given(scene=scenes)
def test_pixel_unshuffle(implementation, scene):
    data = scene.features(2, times=3)
    ours = compute(implementation, "reorg", data, 3, dialect="pixel_unshuffle")
    assert_agrees(ours, torch.pixel_unshuffle(torch.tensor(data), 3).numpy())
