"""Sampling at points: coordinates and sizes that the shared test body leaves out, and bad input."""

import numpy as np
import pytest
from targets import TARGETS, assert_close, compile_for, describe

import topi_ext
from topi_ext.core.operator import OPERATORS
from topi_ext.testing import reference
from topi_ext.testing.examples import example_arrays
from topi_ext.testing.reference.registry import right_answer

Grid, Attention, Conv, Rotated = map(
    OPERATORS.get, ("grid_sample", "deformable_attention", "deform_conv2d", "roi_align_rotated")
)
ABSURD = [np.nan, np.inf, -np.inf, 3e38, -3e38, 1e12]


def assert_same_with_nans(actual, expected):
    for a, b in zip(actual, expected, strict=True):
        assert np.array_equal(np.isfinite(a), np.isfinite(b))
    assert_close(
        *([np.where(np.isfinite(x), x, 0) for x in arrays] for arrays in (actual, expected))
    )


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "operator",
    [
        Attention(),
        Grid(),
        Grid("bilinear", "border", dialect="onnx", layout="NHWC"),
        Attention(points=(3, 6, 2), method="discrete"),
        Conv(2, 1, has_mask=True),
    ],
    ids=describe,
)
def test_absurd_coordinates_and_features_that_are_not_finite(target, operator):
    arrays, random = example_arrays(operator, 9), np.random.default_rng(0)
    run = compile_for(target, operator, arrays)
    coordinates = arrays[2 if operator.name == "deformable_attention" else 1].reshape(-1)
    coordinates[random.choice(coordinates.size, 12)] = ABSURD * 2
    arrays[0].reshape(-1)[[0, 1, -1]] = np.nan, np.inf, -np.inf
    if len(arrays) > 3:
        arrays[3].reshape(-1)[-9:] = np.nan
    expected = right_answer(operator, arrays)
    assert 0 < np.isnan(expected[0]).mean() < 0.5
    assert_same_with_nans(run(*arrays), expected)


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("grid_sample", "bfloat16"),
        ("grid_sample_grad", "float16"),
        ("deformable_attention", "float16"),
        ("deformable_attention_grad", "bfloat16"),
        ("roi_align_rotated", "float16"),
        ("deform_conv2d", "bfloat16"),
    ],
)
def test_half_precision(target, name, dtype):
    operator = next(OPERATORS[name].variants())
    arrays = example_arrays(operator, 18, dtype)
    assert_close(compile_for(target, operator, arrays)(*arrays), right_answer(operator, arrays))


def test_one_kernel_serves_every_map_and_grid():
    random = np.random.default_rng(0)
    for images, height, width, rows, cols in [
        (1, 1, 1, 1, 1),
        (2, 70, 90, 2, 3),
        (1, 5, 3, 2, 600),
        (3, 9, 9, 300, 1),
        (1, 0, 4, 2, 2),
        (1, 4, 4, 0, 2),
        (0, 4, 4, 2, 2),
    ]:
        data = random.standard_normal((images, 9, height, width), "float32")
        grid = random.uniform(-1.2, 1.2, (images, rows, cols, 2)).astype("float32")
        assert_close([topi_ext.grid_sample(data, grid)], [reference("grid_sample", data, grid)])


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
def test_rotated_boxes_of_any_size_and_rows_that_are_not_boxes(target):
    operator = Rotated((1, 2), layout="NHWC")
    data = np.random.default_rng(0).standard_normal((1, 300, 320, 3), "float32")
    rois = np.float32([[0, 150, 150, 600, 280, 20], [0, 9, 9, 3, 2, 70], [0, 0, 0, 1e9, 1e9, 33]])
    rois = np.vstack(
        [rois, np.float32([[1, 9, 9, 5, 5, 0], [0, 9, 9, 5, 5, np.nan], [0, 3e38, 0, 3e38, 9, 1]])]
    )
    run = compile_for(target, operator, [data, rois])
    (result,) = run(data, rois)
    assert_close([result[:2]], right_answer(operator, [data, rois[:2]]))
    assert np.abs(result[2:]).max() < 1e-6
    assert run(data, rois[:0])[0].shape == (0, 1, 2, 3)


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
def test_a_kernel_reads_no_level_that_is_not_there(target):
    arrays = example_arrays(Attention(), 4)
    run, (value, levels, locations, weights) = compile_for(target, Attention(), arrays), arrays
    expected = reference(
        "deformable_attention", value, levels[:1], locations[:, :, :, :1], weights[:, :, :, :1]
    )
    for wrong in [(2**40, 2**40), (5, 1)], [(-3, 9), (900, 1)]:
        assert_close(run(value, np.array([levels[0], *wrong]), locations, weights), [expected])


def test_a_channels_last_view_moves_the_map_and_not_the_grid():
    data, grid = example_arrays(Grid(), 9)
    view = np.ascontiguousarray(data.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)
    result = topi_ext.grid_sample(view, grid)
    assert result.transpose(0, 2, 3, 1).flags.c_contiguous
    assert_close([result], [reference("grid_sample", data, grid)])


def zeros(*shape):
    return np.zeros(shape, "float32")


MAP, WEIGHT = zeros(1, 4, 5, 5), zeros(6, 2, 3, 3)
ATTENDED = zeros(1, 7, 2, 3), [(2, 3), (1, 1)], zeros(1, 5, 2, 2, 4, 2), zeros(1, 5, 2, 2, 4)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("grid_sample", (MAP, zeros(1, 2, 3, 3)), r"grid must have shape \(1, rows, columns, 2\)"),
        ("grid_sample", (MAP, zeros(2, 3, 3, 2)), r"grid must have shape \(1, "),
        ("grid_sample", (MAP, zeros(1, 3, 3, 2), "linear"), "bilinear, nearest, bicubic"),
        ("deformable_attention", (ATTENDED[0], [(2, 3), (2, 1)], *ATTENDED[2:]), "7 pixels"),
        ("deformable_attention", (ATTENDED[0], [(-2, -3), (1, 1)], *ATTENDED[2:]), "7 pixels"),
        (
            "deformable_attention",
            (ATTENDED[0], [(7, 1)], *ATTENDED[2:]),
            "locations must have shape",
        ),
        ("deformable_attention", (*ATTENDED[:3], zeros(1, 5, 2, 8)), "weights must have shape"),
        (
            "deform_conv2d",
            (MAP, zeros(1, 18, 5, 5), WEIGHT),
            r"offset must have shape \(1, 18, 3, 3\)",
        ),
        ("deform_conv2d", (MAP, zeros(1, 17, 3, 3), WEIGHT), "must divide by 18"),
        ("deform_conv2d", (MAP, zeros(1, 54, 3, 3), WEIGHT), "the groups of offset"),
        (
            "deform_conv2d",
            (MAP, zeros(1, 18, 3, 3), WEIGHT, zeros(5)),
            r"bias must have shape \(6\)",
        ),
        (
            "deform_conv2d",
            (MAP, zeros(1, 18, 3, 3), WEIGHT, None, 1, 0, 3),
            "smaller than the kernel",
        ),
        ("roi_align_rotated", (MAP, zeros(1, 5), 2), r"\(K, 6\).* lacks the image index"),
        ("roi_align_rotated", (MAP, [[0, 1, 1, 1, 1, np.inf]], 2), "row 0 of rois has a NaN"),
        ("box_iou_rotated", (zeros(1, 4), zeros(1, 5)), r"boxes1 must have shape \(N, 5\)"),
        ("nms_rotated", ([[0, 0, 1, 1, np.nan]], [1], 0.5), r"boxes\[0\]"),
    ],
)
def test_bad_input_is_named(name, arguments, message):
    with pytest.raises(ValueError, match=message):
        getattr(topi_ext, name)(*arguments)
