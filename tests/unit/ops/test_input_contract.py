"""The input contract of docs/operators.md, row by row, but for threads and the cache."""

import dataclasses

import numpy as np
import pytest
import tvm

import topi_ext
from topi_ext.runtime import arrays, build, threads
from topi_ext.testing import random_boxes, reference

SETTINGS = {"pooled_size": (2, 3), "spatial_scale": 0.5}
ROIS = random_boxes(5, (20, 28), images=2, size=(4, 16))


def features(*shape):
    return np.random.default_rng(0).standard_normal(shape or (2, 3, 10, 14), "float32")


def pool(data, rois=ROIS, **options):
    return topi_ext.roi_pool(data, rois, **{**SETTINGS, **options})


def expected(data, rois=ROIS, **options):
    return reference("roi_pool", data, rois, **{**SETTINGS, **options})


@pytest.fixture
def kernel_arguments(monkeypatch):
    """What the kernels were given."""
    seen, run = [], threads.run
    monkeypatch.setattr(
        threads, "run", lambda k, given, work: run(k, seen.extend(given) or given, work)
    )
    return seen


def test_new_box_counts_and_map_sizes_need_no_new_kernel(monkeypatch):
    pool(features())
    monkeypatch.setattr(build, "build_module", None)
    for count, images, height, width in [
        (0, 1, 5, 5),
        (1, 3, 31, 2),
        (700, 2, 17, 40),
        (9, 1, 1, 1),
    ]:
        data = features(images, 3, height, width)
        rois = random_boxes(count, (2 * height, 2 * width), images=images, size=(1, 30))
        np.testing.assert_array_equal(pool(data, rois), expected(data, rois), strict=True)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("channels", [0, 1, 3, 21, 1029])
@pytest.mark.slow
def test_any_channel_count(channels, layout):
    data = features(*((2, channels, 10, 14) if layout == "NCHW" else (2, 10, 14, channels)))
    rois = random_boxes(12, (20, 28), images=2, size=(4, 16))
    result = pool(data, rois, layout=layout)
    np.testing.assert_array_equal(result, expected(data, rois, layout=layout), strict=True)


def test_a_map_with_no_pixels_gives_zeros():
    np.testing.assert_array_equal(pool(features(2, 3, 0, 14)), np.zeros((5, 3, 2, 3)))


def misaligned(data):
    block = np.empty(data.nbytes + 128, np.uint8)
    start = -block.ctypes.data % 64 + 4
    view = block[start : start + data.nbytes].view(data.dtype).reshape(data.shape)
    view[...] = data
    return view


def read_only(data):
    return np.frombuffer(data.tobytes(), data.dtype).reshape(data.shape)


def channels_last(data):
    return np.ascontiguousarray(data.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)


@pytest.mark.parametrize("form", [misaligned, read_only, channels_last])
def test_the_map_is_not_copied(form, kernel_arguments):
    data = form(features(2, 21, 10, 14))
    result = pool(data)
    np.testing.assert_array_equal(result, expected(data))
    assert kernel_arguments[0].ctypes.data == data.ctypes.data
    assert result.flags.c_contiguous == (form is not channels_last)


@pytest.mark.parametrize(
    "view",
    [
        lambda data: data[:, :, ::2, ::-1],
        lambda data: np.broadcast_to(data[:1], data.shape),
        np.asfortranarray,
        lambda data: data.astype(">f4"),
    ],
    ids=["sliced", "broadcast", "fortran", "big-endian"],
)
def test_other_views_are_converted(view):
    data = view(features())
    np.testing.assert_array_equal(pool(data), expected(data.astype("float32")))


@pytest.mark.parametrize(
    "form",
    [
        lambda rois: rois.astype("float64"),
        lambda rois: rois.astype("int64"),
        lambda rois: rois.astype("uint8"),
        lambda rois: rois.tolist(),
        np.asfortranarray,
        tvm.runtime.tensor,
    ],
    ids=["float64", "int64", "uint8", "lists", "fortran", "tvm"],
)
def test_boxes_in_any_form(form):
    rois = ROIS.round()
    np.testing.assert_array_equal(pool(features(), form(rois)), expected(features(), rois))


def test_an_empty_list_is_no_boxes():
    assert pool(features(), []).shape == (0, 3, 2, 3)


def test_the_result_is_of_the_inputs_kind():
    result = pool(tvm.runtime.tensor(features()))
    assert isinstance(result, tvm.runtime.Tensor)
    assert np.from_dlpack(result).ctypes.data % 64 == 0
    np.testing.assert_array_equal(result.numpy(), expected(features()))


def test_any_dlpack_array_is_taken():
    @dataclasses.dataclass
    class Foreign:
        array: np.ndarray

        def __dlpack__(self, **options):
            return self.array.__dlpack__(**options)

        def __dlpack_device__(self):
            return self.array.__dlpack_device__()

    np.testing.assert_array_equal(pool(Foreign(features()), Foreign(ROIS)), expected(features()))


@pytest.mark.parametrize("data_form", [np.asarray, channels_last])
@pytest.mark.parametrize("out_form", [misaligned, channels_last, tvm.runtime.tensor])
def test_out_is_filled_and_returned(data_form, out_form):
    out = out_form(np.full((5, 3, 2, 3), np.nan, "float32"))
    assert pool(data_form(features()), out=out) is out
    np.testing.assert_array_equal(arrays.to_numpy("out", out), expected(features()))


@pytest.mark.parametrize("dtype", ["bool", "int8", "bfloat16", "int32", "complex64", "M8[s]"])
def test_reorg_keeps_any_dtype(dtype):
    data = np.random.default_rng(0).integers(0, 100, (2, 4, 4, 22)).astype(dtype)
    np.testing.assert_array_equal(topi_ext.reorg(data, 2), reference("reorg", data, 2), strict=True)


def test_a_negative_index_is_padding_whatever_else_the_row_holds():
    rois = ROIS.copy()
    rois[1] = -1, np.nan, np.inf, 0, 0
    result = pool(features(), rois)
    assert not result[1].any()
    np.testing.assert_array_equal(result[2:], expected(features())[2:])


def test_in_openvino_minus_one_ends_the_list():
    rois = ROIS.copy()
    rois[0, 0], rois[2, 0], rois[4, 0] = -2, -1, 99
    result = pool(features(), rois, dialect="openvino")
    assert [bool(row.any()) for row in result] == [False, True, False, False, False]


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        (0, 2, "past the batch of 2"),
        (0, 1e6, "past the batch of 2"),
        (0, np.nan, "NaN or infinite"),
        (1, np.nan, "NaN or infinite"),
        (4, -np.inf, "NaN or infinite"),
        (3, 1e300, "NaN or infinite"),
    ],
)
def test_a_bad_row_is_named(column, value, message):
    rois, out = ROIS.astype("float64"), np.full((5, 3, 2, 3), 7, "float32")
    rois[3, column] = value
    with pytest.raises(ValueError, match=f"row 3 of rois .*{message}"):
        pool(features(), rois, out=out)
    assert (out == 7).all()


@pytest.mark.parametrize(
    ("operator", "options"),
    [
        ("roi_pool", {}),
        ("roi_pool", {"dialect": "openvino"}),
        ("roi_align", {}),
        ("roi_align", {"mode": "max"}),
        ("roi_align", {"dialect": "ncnn_v0"}),
        ("ps_roi_pool", {}),
    ],
)
@pytest.mark.slow
def test_enormous_boxes_cost_no_more_than_the_map(operator, options):
    """Work in proportion to these boxes would not end."""
    rois = [[0, -r, -r, r, r] for r in (1e9, 1e18, 3e38)] + [
        [1, 0, 0, 1e9, 5],
        [1, 3e38, 0, -3e38, 9],
    ]
    data = np.ones((2, 10, 14, 6), "float32")
    result = getattr(topi_ext, operator)(data, rois, **SETTINGS, **options, layout="NHWC")
    assert ((result >= 0) & (result <= 1 + 1e-5)).all()


DATA = features()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: pool(DATA[0]), ValueError, r"4 dimensions, NCHW; got shape \(3, 10, 14\)"),
        (lambda: pool(DATA.astype("int32")), TypeError, "float32, float64; got int32"),
        (lambda: pool(DATA.tolist()), TypeError, "data must be an array .* got list"),
        (lambda: pool(DATA, None), TypeError, "rois must be an array .* got NoneType"),
        (lambda: pool(DATA, ROIS[:, 1:]), ValueError, "lacks the image index column"),
        (lambda: pool(DATA, ROIS[0]), ValueError, r"shape \(K, 5\).* got \(5,\)"),
        (lambda: pool(DATA, [[0, 1], [2]]), ValueError, "rows of rois"),
        (lambda: pool(DATA, [["a"] * 5]), TypeError, "rois must hold floats"),
        (lambda: pool(DATA, dialect="caffe"), ValueError, "torchvision, onnx.* got 'caffe'"),
        (lambda: pool(DATA, mode="bilinear"), ValueError, "max in dialect torchvision"),
        (lambda: pool(DATA, layout="nchw"), ValueError, "NCHW, NHWC; got 'nchw'"),
        (lambda: pool(DATA, pooled_size=0), ValueError, "from 1 to 4096, got 0"),
        (lambda: pool(DATA, pooled_size=10**6), ValueError, "from 1 to 4096, got 1000000"),
        (lambda: pool(DATA, pooled_size=2.5), TypeError, "must be an integer, got 2.5"),
        (lambda: pool(DATA, pooled_size=[1, 2, 3]), ValueError, r"\(height, width\)"),
        (lambda: pool(DATA, spatial_scale=0), ValueError, "must be positive"),
        (lambda: pool(DATA, spatial_scale=np.nan), ValueError, "must be finite"),
        (lambda: pool(DATA, spatial_scale="1"), TypeError, "must be a number"),
        (lambda: topi_ext.roi_align(DATA, ROIS, 2, 1, 10**6), ValueError, "at most 256"),
        (lambda: topi_ext.roi_align(DATA, ROIS, 2, 1, 2, "avg"), TypeError, "True or False"),
        (lambda: topi_ext.ps_roi_pool(DATA, ROIS, 2), ValueError, "divide by 4 .* got 3"),
        (lambda: topi_ext.reorg(DATA, 2), ValueError, "channels must divide by 4"),
        (lambda: topi_ext.reorg(DATA, 5, dialect="focus"), ValueError, "width must divide by 5"),
        (lambda: topi_ext.multiscale_roi_align([DATA], ROIS, 2, [1, 0.5]), ValueError, "features1"),
        (lambda: pool(DATA, out=np.empty((5, 3, 3, 2), "f")), ValueError, r"\(5, 3, 2, 3\), got"),
        (lambda: pool(DATA, out=np.empty((5, 3, 2, 3))), TypeError, "float32, got float64"),
        (lambda: pool(DATA, out=np.empty((5, 3, 2, 6), "f")[..., ::2]), ValueError, "contiguous"),
        (lambda: pool(DATA, out=read_only(features(5, 3, 2, 3))), ValueError, "read-only"),
        (lambda: pool(DATA, out=DATA.ravel()[:90].reshape(5, 3, 2, 3)), ValueError, "overlap"),
        (lambda: pool(DATA, np.zeros((10**5, 5)), pooled_size=4096), MemoryError, "GiB"),
    ],
)
def test_bad_input_is_refused_before_anything_is_built(call, error, message, monkeypatch):
    monkeypatch.setattr(build, "cached_kernel", None)
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_a_map_past_two_billion_elements(layout):
    # Pages that are never written take no memory.
    patch, side = features(1, 3, 10, 14), 27_000
    data = np.zeros((1, 3, side, side) if layout == "NCHW" else (1, side, side, 3), "float32")
    assert data.size > 2**31
    planes = data if layout == "NCHW" else data.transpose(0, 3, 1, 2)
    planes[..., -10:, -14:] = patch
    rois = np.float32([[0, 2, 2, 20, 16]])
    moved = rois + np.float32([0, *[2 * (side - 14), 2 * (side - 10)] * 2])
    np.testing.assert_array_equal(pool(planes, moved), expected(patch, rois))


def test_a_result_past_two_billion_elements():
    data = np.zeros((33, 4, 4096, 4096), "uint8")
    data[-1] = np.random.default_rng(0).integers(0, 256, data.shape[1:], "uint8")
    result = topi_ext.reorg(data, 2)
    assert result.size > 2**31
    assert np.array_equal(result[-1:], reference("reorg", data[-1:], 2))


def test_a_large_result_is_recycled_only_when_nothing_views_it():
    data = np.arange(2**19, dtype="int32").reshape(1, 4, 256, 512)
    first = topi_ext.reorg(data, 2)
    address, view, values = first.ctypes.data, first[0, 3].T, first[0, 3].T.copy()
    del first
    second = topi_ext.reorg(-data, 2)
    np.testing.assert_array_equal(view, values)
    del view
    assert topi_ext.reorg(data, 2).ctypes.data == address != second.ctypes.data
