"""crop_and_resize and paste_masks: what only these two can be given."""

import numpy as np
import pytest
from targets import TARGETS, assert_close, compile_for, describe

import topi_ext
from topi_ext.compute.roi.crop_and_resize import CropAndResize
from topi_ext.compute.roi.paste_masks import PasteMasks
from topi_ext.testing import reference
from topi_ext.testing.examples import example_arrays
from topi_ext.testing.reference.registry import right_answer


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("operator", "dtype"),
    [
        (CropAndResize((3, 5), "bilinear", 2.5), "uint8"),
        (PasteMasks((150, 140)), "float32"),
        (CropAndResize(3, "nearest", layout="NHWC"), "uint8"),
        (CropAndResize(3, "bilinear", 2.5, layout="NHWC"), "bfloat16"),
        (CropAndResize(3, "nearest", 2.5), "float16"),
        (CropAndResize(3, "bilinear", 0.1), "float64"),
        (PasteMasks((150, 140), dialect="detectron2"), "float64"),
        (PasteMasks((21, 37), threshold=0.25), "float16"),
        (PasteMasks((21, 37)), "float16"),
        (PasteMasks((21, 37)), "bfloat16"),
        (PasteMasks((1, 1)), "float64"),
    ],
    ids=lambda value: value if isinstance(value, str) else describe(value),
)
@pytest.mark.slow
def test_hostile_boxes_and_other_dtypes(target, operator, dtype):
    """Rows that the array API would refuse give zeros, and huge ones an answer."""
    first, boxes, *indices = example_arrays(operator, 20)
    first = (np.abs(first) * 50 if dtype == "uint8" else first).astype(dtype)
    boxes *= 1 if indices else 5
    boxes[:3] = [np.nan, 0, 1, 1], [0, 0, np.inf, 1], [0, -np.inf, 1, np.nan]
    boxes[3:6] = [-3e38, -3e38, 3e38, 3e38], [0, 0, 1e9, 1e9], [3e38, 3e38, 3.1e38, 3.1e38]
    for column in indices:
        column[6:9] = 2, 2**32, -(2**32)
    run = compile_for(target, operator, [first, boxes, *indices])
    for rows in (slice(None), slice(16, 17), slice(0)):
        arrays = [first, boxes[rows], indices[0][rows]] if indices else [first[rows], boxes[rows]]
        assert_close(run(*arrays), right_answer(operator, arrays))


@pytest.mark.parametrize(("side", "size"), [(0, (4, 5)), (1, (1, 1)), (5, (300, 7)), (40, (9, 70))])
def test_one_kernel_pastes_any_mask_into_any_image(side, size):
    masks = np.random.default_rng(0).uniform(size=(9, side, side)).astype("float32")
    boxes = topi_ext.testing.random_boxes(9, size, size=(2, 200))[:, 1:] - 1
    out = np.full((9, *size), np.nan, "float32")
    assert topi_ext.paste_masks(masks, boxes, size, out=out) is out
    assert_close([out], [reference("paste_masks", masks, boxes, size)])
    assert topi_ext.paste_masks(masks[:0], [], size).shape == (0, *size)


def test_a_nan_in_a_mask_reaches_only_the_pixels_that_read_it():
    masks, boxes = np.ones((1, 4, 4), "float32"), [[5, 5, 25, 25]]
    masks[0, 0, 3] = np.nan
    pasted = topi_ext.paste_masks(masks, boxes, 32)
    assert 0 < np.isnan(pasted).sum() <= 11 * 11
    np.testing.assert_allclose(pasted, reference("paste_masks", masks, boxes, 32), atol=1e-5)


IMAGE, MASKS, BOX = np.ones((1, 2, 4, 4), "float32"), np.ones((1, 4, 4), "float32"), [[0, 0, 1, 1]]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((IMAGE, BOX, [1], 2), ValueError, r"within the batch of 1; box_indices\[0\] is 1"),
        ((IMAGE, [[0, 0, np.nan, 1]], [0], 2), ValueError, r"must be finite; boxes\[0\]"),
        ((IMAGE, [[0, 0, 0, 1, 1]], [0], 2), ValueError, r"boxes must have shape \(K, 4\)"),
        ((IMAGE, BOX, [0, 0], 2), ValueError, r"box_indices must have shape \(1\)"),
        ((IMAGE, BOX, [0.5], 2), TypeError, "box_indices must hold integers"),
        ((IMAGE.astype("int32"), BOX, [0], 2), TypeError, "uint8; got int32"),
        ((IMAGE, BOX, [0], 0), ValueError, "crop_size must be from 1"),
        ((IMAGE, BOX, [0], 2, "cubic"), ValueError, "bilinear, nearest"),
        ((IMAGE, BOX, [0], 2, "nearest", np.nan), ValueError, "extrapolation_value must be finite"),
    ],
)
def test_crop_and_resize_refuses(arguments, error, message):
    with pytest.raises(error, match=message):
        topi_ext.crop_and_resize(*arguments)


@pytest.mark.parametrize(
    ("arguments", "keywords", "error", "message"),
    [
        ((MASKS[:, None], BOX, 8), {}, ValueError, r"masks must have shape \(K, M, M\)"),
        ((MASKS[:, :3], BOX, 8), {}, ValueError, r"shape \(K, 4, 4\), got \(1, 3, 4\)"),
        ((MASKS > 0, BOX, 8), {}, TypeError, "got bool"),
        ((MASKS, BOX * 2, 8), {}, ValueError, r"boxes must have shape \(1, 4\)"),
        ((MASKS, [[0, 0, np.inf, 1]], 8), {}, ValueError, r"must be finite; boxes\[0\]"),
        ((MASKS, BOX, (8, 0)), {}, ValueError, "image_size must be from 1"),
        ((MASKS, BOX, None), {}, TypeError, "image_size must be an integer"),
        ((MASKS, BOX, 2**23), {}, MemoryError, "a result of shape"),
        ((MASKS, BOX, 8), {"padding": 1, "dialect": "detectron2"}, ValueError, "has no padding"),
    ],
)
def test_paste_masks_refuses(arguments, keywords, error, message):
    with pytest.raises(error, match=message):
        topi_ext.paste_masks(*arguments, **keywords)
