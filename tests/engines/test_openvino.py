"""OpenVINO's IR files, against OpenVINO."""

import subprocess
import sys

import numpy as np
import openvino
import pytest
from model_files import check
from openvino import opset13 as ops

import topi_ext
from topi_ext.models.reference import judge_of
from topi_ext.testing import random_boxes

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, "float32")


def written(folder, body, compress=False, **shapes):
    given = [ops.parameter(shape, np.float32, name=name) for name, shape in shapes.items()]
    results = [
        x for node in body(*given) for x in (node.outputs() if hasattr(node, "outputs") else [node])
    ]
    openvino.save_model(openvino.Model(results, given), folder / "net.xml", compress)
    return folder / "net.xml"


def plain_layers(x):
    axes, moves = np.int64([2, 3]), ([2, 1], [1, 0], [0, 2], [1, 2])
    slice_masks = [0, 0, 1, 0], [0, 0, 0, 1], [0, 0, 0, 0], [0, 0, 0, 0], [1, 0, 0, 0]
    return [
        ops.convolution(x, normal(5, 4, 3, 3), *moves),
        ops.convolution(x, normal(5, 4, 2, 3), *moves, auto_pad="same_lower"),
        ops.group_convolution(x, normal(2, 3, 2, 3, 3), *moves),
        ops.convolution_backprop_data(x, normal(4, 3, 2, 2), [2, 2]),
        ops.max_pool(x, [2, 2], [1, 1], [1, 1], [0, 0], [3, 3], "ceil").output(0),
        *(ops.avg_pool(x, [2, 2], [1, 1], [1, 1], [3, 3], skip) for skip in (False, True)),
        *(f(x) for f in (ops.hswish, ops.hsigmoid, ops.mish, ops.swish, ops.softplus, ops.ceiling)),
        *(ops.prelu(ops.subtract(x, np.float32(0.5)), normal(n)) for n in (1, 4)),
        *(ops.gelu(x, mode) for mode in ("erf", "tanh")),
        *(ops.mvn(x, np.int64(own), True, 1e-3, "inside_sqrt") for own in ([2, 3], [1])),
        *(f(x, axes, True) for f in (ops.reduce_l2, ops.reduce_mean, ops.reduce_max)),
        ops.normalize_l2(x, np.int64([1]), 1e-6, "add"),
        ops.divide(
            ops.convert(ops.subtract(ops.multiply(x, np.float32(20)), np.float32(10)), "i32"),
            np.int32(3),
        ),
        ops.strided_slice(x, [0, 1, 0, -2], [0, 3, 5, 0], [1, 1, 2, -1], *slice_masks),
        ops.strided_slice(x, [0, 0], [1, 0], [1, 1], [0, 0], [0, 0], [0, 1]),
        ops.strided_slice(x, [0, -1], [1, 0], [1, 1], [0, 0], [0, 0], [0, 0], [0, 1]),
        ops.pad(x, [0, 0, 1, 2], [0, 0, 2, -1], "reflect"),
        ops.tile(x, [2, 1]),
        ops.split(x, 1, 2),
        ops.shuffle_channels(x, 1, 2),
        ops.space_to_depth(x, "blocks_first", 2),
        ops.depth_to_space(x, "depth_first", 2),
        ops.interpolate(x, [9, 20], "linear_onnx", "sizes", axes=axes),
        ops.gather(x, np.int64([[3, 0]]), 1, 1),
        ops.matmul(x, normal(5, 10), False, True),
        ops.reorg_yolo(x, [2]),
    ]


def test_plain_layers_with_weights_in_half_precision(tmp_path):
    check(written(tmp_path, plain_layers, compress=True, x=[1, 4, 8, 10]))


def fake(x, low, high, levels=256):
    return ops.fake_quantize(x, *[np.float32(low), np.float32(high)] * 2, levels)


def quantized_layers(x):
    def stored(*shape):
        integers = ops.convert(RANDOM.integers(-127, 128, shape, np.int8), "f32")
        return integers * RANDOM.uniform(0.001, 0.003, (shape[0], *[1] * (len(shape) - 1))).astype(
            "f"
        )

    moves, ranges = ([1, 1], [1, 1], [1, 1], [1, 1]), RANDOM.uniform(1, 2, (1, 8, 1, 1))
    a = ops.relu(ops.convolution(fake(x, 0, 1), stored(8, 4, 3, 3), *moves) + normal(1, 8, 1, 1))
    b = ops.group_convolution(fake(a, 0 * ranges, ranges), stored(8, 1, 1, 3, 3), *moves)
    c = ops.convolution(
        fake(b, -1.28, 1.27), fake(ops.constant(normal(6, 8, 3, 3)), -2, 2, 255), *moves
    )
    return [ops.matmul(fake(c, -3, 12.3), stored(5, 10), False, True), fake(x, 0.13, 0.9, 16)]


def test_quantized_layers_multiply_integers(tmp_path):
    model = check(written(tmp_path, quantized_layers, x=[1, 4, 8, 10]))
    convolutions = [step for step in model.code.host.steps if "conv2d" in step.kernel]
    assert "requantize" in convolutions[-1].kernel


def region_layers(x, rois, offsets):
    corners, images = ops.slice(rois, [1], [5], [1], [1]), np.zeros(6, "int32")
    return [
        *(
            ops.roi_align(x, corners, images, 2, 3, 2, 0.25, "avg", shift)
            for shift in ("asymmetric", "half_pixel", "half_pixel_for_nn")
        ),
        ops.roi_pooling(x, rois, [2, 3], 0.25, "max"),
        ops.psroi_pooling(x, rois, 4, 2, 0.25, 1, 1, "average"),
        ops.deformable_psroi_pooling(
            x, rois, 4, 0.25, 2, "bilinear_deformable", 2, 3, 0.1, 2, offsets
        ),
        ops.region_yolo(x, 4, 3, 2, True, [], 1, 3, []),
        ops.region_yolo(x, 4, 3, 6, False, [0, 1], 1, 3, []),
    ]


def test_region_layers(tmp_path):
    path = written(tmp_path, region_layers, x=[1, 16, 9, 11], rois=[6, 5], offsets=[6, 4, 2, 2])
    check(path, None, {"rois": random_boxes(6, (36, 44), size=(6, 30))})


def assert_exact(path, feeds):
    """Lists in the engine's own order, with its padding."""
    actual = topi_ext.compile_model(path).run(None, feeds)
    for ours, theirs in zip(actual, judge_of(path).run(feeds), strict=True):
        assert ours.size
        np.testing.assert_allclose(ours, theirs, 1e-5, 1e-4, strict=True)


def test_ssds_head(tmp_path):
    def body(deltas, scores):
        sizes = {"min_size": [8.0], "max_size": [14.0], "aspect_ratio": [2.0, 0.5], "flip": True}
        given = {**sizes, "offset": 0.3, "variance": [0.1, 0.1, 0.2, 0.2], "scale_all_sizes": True}
        priors = ops.unsqueeze(ops.prior_box(ops.constant([3, 4]), np.int64([30, 40]), given), 0)
        usual = {"nms_threshold": 0.4, "normalized": True, "confidence_threshold": 0.8, "top_k": 20}
        centred = {"code_type": "caffe.PriorBoxParameter.CENTER_SIZE", "clip_after_nms": True}
        heads = (
            {**usual, "keep_top_k": [9], **centred},
            {**usual, "keep_top_k": [-1], "background_label_id": -1},
        )
        return [priors, *(ops.detection_output(deltas, scores, priors, x) for x in heads)]

    path = written(tmp_path, body, deltas=[2, 48 * 4], scores=[2, 48 * 3])
    assert_exact(path, {"deltas": normal(2, 192), "scores": RANDOM.random((2, 144), "float32")})


def test_proposal(tmp_path):
    def body(scores, deltas):
        sizes = {
            "base_size": np.uint32(8),
            "feat_stride": np.uint32(8),
            "min_size": np.uint32(4),
            "ratio": [0.5, 2.0],
            "scale": [2.0],
        }
        given = {
            **sizes,
            "pre_nms_topn": np.uint32(30),
            "post_nms_topn": np.uint32(25),
            "nms_thresh": 0.3,
        }
        return [ops.proposal(scores, deltas, np.float32([40, 48, 1]), given).output(0)]

    path = written(tmp_path, body, scores=[1, 4, 5, 6], deltas=[1, 8, 5, 6])
    assert_exact(
        path, {"scores": RANDOM.random((1, 4, 5, 6), "float32"), "deltas": normal(1, 8, 5, 6) / 4}
    )


def test_each_kind_of_nms(tmp_path):
    def body(boxes, scores):
        limits, first = (
            (np.int64([9]), np.float32([0.25]), np.float32([0.2])),
            ops.slice(scores, [0], [1], [1], [1]),
        )
        listed = ops.multiclass_nms(boxes, scores, None, "score", False, "i64", 0.3, 0.4, 20, 15, 0)
        return [
            *(
                ops.non_max_suppression(boxes, scores, *limits, sort_result_descending=x)
                for x in (False, True)
            ),
            ops.non_max_suppression(boxes, first, *limits, np.float32([0.5])),
            ops.matrix_nms(
                boxes, scores, "score", False, "i64", 0.1, 20, 30, 0, "gaussian", 2.0, 0.2
            ),
            *(listed.output(n) for n in (0, 2)),
        ]

    path = written(tmp_path, body, boxes=[1, 40, 4], scores=[1, 3, 40])
    boxes = RANDOM.integers((0, 0, 5, 5), (5, 5, 11, 11), (1, 40, 4)).astype("float32")
    assert_exact(path, {"boxes": boxes, "scores": RANDOM.random((1, 3, 40), "float32")})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('type="ReLU"', 'type="LSTMCell"', "LSTMCell: layers of this type are not supported"),
        ("</net>", "", "cannot read .* as OpenVINO's IR"),
        ('to-layer="2"', 'to-layer="77"', "cannot read .* as OpenVINO's IR"),
        ('size="720"', 'size="724"', "Const .*cut short"),
        ('size="720"', 'size="716"', "4 bytes after the weights of Const"),
        ('auto_pad="explicit"', 'auto_pad="wrap"', "Convolution .*auto_pad"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, old, new, message):
    def body(x):
        return [ops.relu(ops.convolution(x, normal(5, 4, 3, 3), [1, 1], [0, 0], [0, 0], [1, 1]))]

    path = written(tmp_path, body, x=[1, 4, 8, 10])
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(ValueError, match=message):
        topi_ext.compile_model(path)


def test_a_file_compiles_without_openvino_and_onnx(tmp_path):
    path = written(tmp_path, lambda x: [ops.relu(x)], x=[-1, 3])
    code = (
        "import sys; sys.modules.update(dict.fromkeys(['openvino', 'onnx', 'torch']))\n"
        "import topi_ext\n"
        "model = topi_ext.compile_model(sys.argv[1])\n"
        "assert model.run(None, {'x': [[1, -1, 2]]})[0].tolist() == [[1, 0, 2]]"
    )
    subprocess.run([sys.executable, "-c", code, path], check=True)
