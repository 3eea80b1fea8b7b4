"""ONNX models, against onnxruntime."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper
from relax_models import fast, onnx_model, plain, split
from targets import assert_close

from topi_ext.relax import from_onnx
from topi_ext.testing.reference.boxes import awkward_boxes

INPUTS = {
    "x": (("n", 8, "h", "w"), "float32"),
    "rows": (("k", 5), "float32"),
    "corners": (("k", 4), "float32"),
    "images": (("k",), "int64"),
}


def three_poolings(opset, scale):
    def align(output, **attributes):
        size = {"output_height": 3, "output_width": 2, "spatial_scale": scale}
        return helper.make_node(
            "RoiAlign", ["x", "corners", "images"], [output], **size, **attributes
        )

    nodes = [
        align("a"),
        align("b", mode="max", sampling_ratio=2),
        helper.make_node(
            "MaxRoiPool", ["x", "rows"], ["c"], pooled_shape=[3, 2], spatial_scale=scale
        ),
        helper.make_node("Concat", ["a", "b", "c"], ["y"], axis=1),
    ]
    return onnx_model(nodes, INPUTS, opset)


@pytest.mark.parametrize(
    ("opset", "scale", "compiled"),
    [(10, 1 / 4, plain), (10, 1 / 16, fast), (16, 1 / 4, fast), (16, 1 / 16, plain)],
)
def test_models_match_at_every_size(opset, scale, compiled):
    model = three_poolings(opset, scale)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    run = compiled(from_onnx(model))
    for images, height, width, count in (1, 7, 9, 0), (1, 7, 9, 1), (3, 14, 19, 99):
        data = np.random.default_rng(0).standard_normal((images, 8, height, width), "float32")
        rois = awkward_boxes(height, width, scale, images=images)[:-3]
        # onnxruntime refuses inverted boxes.
        rois = rois[(rois[:, 3:] >= rois[:, 1:3]).all(axis=1)][:count]
        expected = session.run(None, dict(zip(INPUTS, (data, rois, *split(rois)), strict=True)))
        assert_close(run(data, rois, *split(rois)), expected)
    # It refuses these too.
    rois[:3, 0], expected[0][:3] = (3, 1e6, -1), 0
    assert_close(run(data, rois, *split(rois)), expected)


def test_space_to_depth():
    node = helper.make_node("SpaceToDepth", ["x"], ["y"], blocksize=3)
    model = onnx_model([node], {"x": INPUTS["x"]})
    data = np.random.default_rng(0).standard_normal((2, 8, 9, 33), "float32")
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": data})
    assert_close(fast(from_onnx(model))(data), expected)
