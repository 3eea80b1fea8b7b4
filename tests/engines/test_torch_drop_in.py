"""What programs do with torchvision's operators, other than call them on floats."""

import copy
import io

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import torchvision
from torch import fx, nn
from torch.testing import assert_close
from torchvision import ops
from torchvision.models.feature_extraction import get_graph_node_names

import topi_ext.torch as ours
from topi_ext.bench.ordinary import clustered
from topi_ext.models.matching import disagreement
from topi_ext.testing import random_boxes
from topi_ext.testing.detectors import photograph, seeded_detector

SIZE, SCALE = (2, 3), 0.25
#: Each module, its function, and their settings after the size and scale.
KINDS = {
    "RoIAlign": ("roi_align", (2, True)),
    "RoIPool": ("roi_pool", ()),
    "PSRoIPool": ("ps_roi_pool", ()),
    "PSRoIAlign": ("ps_roi_align", (2,)),
}
DATA = torch.randn(2, 12, 19, 23, generator=torch.Generator().manual_seed(0))
ROIS = torch.from_numpy(random_boxes(20, (68, 84), images=2, size=(6, 60)))
LISTED = [ROIS[:5, 1:], ROIS[5:, 1:]]
BOXES, SCORES = map(torch.from_numpy, clustered(100, 8))
CLASSES = torch.arange(100) % 3
each_kind = pytest.mark.parametrize("kind", KINDS)


def module(library, kind):
    return getattr(library, kind)(SIZE, SCALE, *KINDS[kind][1])


@each_kind
def test_script_and_trace(kind):
    (name, settings), layer, theirs = KINDS[kind], module(ours, kind), module(ops, kind)
    function, file = torch.jit.script(getattr(ours, name)), io.BytesIO()
    torch.jit.save(torch.jit.script(layer), file)
    scripted = torch.jit.load(io.BytesIO(file.getvalue()))
    for boxes in ROIS, LISTED:
        expected = theirs(DATA, boxes)
        assert_close(function(DATA, boxes, SIZE, SCALE, *settings), expected)
        assert_close(scripted(DATA, boxes), expected)
    traced = torch.jit.trace(layer, (DATA[:, :, :9].contiguous(), ROIS[:3]))
    assert f"topi_ext::{name}" in str(traced.graph)
    assert_close(traced(DATA, ROIS), theirs(DATA, ROIS))


def test_scripted_functions_take_one_size_and_have_gradients():
    data = DATA.clone().requires_grad_()
    results = [torch.jit.script(library.roi_pool)(data, ROIS, 2) for library in (ours, ops)]
    assert_close(*(torch.autograd.grad(result.sum(), data) for result in results))
    for name in "roi_align_rotated", "grid_sample", "deformable_attention", "deform_conv2d":
        assert f"topi_ext::{name}" in str(torch.jit.script(getattr(ours, name)).graph)


def test_nms_is_scripted_and_traced():
    for name, lists in ("nms", (BOXES, SCORES)), ("batched_nms", (BOXES, SCORES, CLASSES)):
        function, expected = getattr(ours, name), getattr(ops, name)(*lists, 0.5)
        traced = torch.jit.trace(lambda *x, f=function: f(*x, 0.5), tuple(x[:9] for x in lists))
        for result in (
            function(*lists, 0.5),
            torch.jit.script(function)(*lists, 0.5),
            traced(*lists),
        ):
            assert_close(result, expected)


@each_kind
def test_symbolic_trace(kind):
    layer, name = module(ours, kind), KINDS[kind][0]
    traced = fx.symbolic_trace(layer)
    assert [n.target for n in traced.graph.nodes if n.op == "call_function"] == [
        getattr(ours, name)
    ]
    assert_close(traced(DATA, ROIS), module(ops, kind)(DATA, ROIS))

    class Wrapper(nn.Module):
        def __init__(self):
            super().__init__()
            self.pool = layer

        def forward(self, data, boxes, scores):
            return self.pool(data, [boxes[ours.nms(boxes, scores, 0.5)]])

    assert get_graph_node_names(Wrapper())[0] == [
        "data",
        "boxes",
        "scores",
        "nms",
        "getitem",
        "pool",
    ]


@pytest.mark.parametrize(
    ("dtype", "zero_point", "ratio"),
    [(torch.quint8, 100, 2), (torch.qint8, -7, -1), (torch.qint32, 50, -1)],
    ids=str,
)
def test_quantized(dtype, zero_point, ratio):
    data = torch.quantize_per_tensor(DATA[:1], 0.03, zero_point, dtype)
    rois = torch.quantize_per_tensor(ROIS * torch.tensor([0, 1.5, 1.5, 1.5, 1.5]), 1.0, 0, dtype)
    result, expected = (x.roi_align(data, rois, SIZE, SCALE, ratio, True) for x in (ours, ops))
    assert (result.dtype, result.q_scale(), result.q_zero_point()) == (dtype, 0.03, zero_point)
    gaps = (result.int_repr().long() - expected.int_repr()).abs()
    assert gaps.max() <= 1 and gaps.float().mean() < 0.02
    with pytest.raises(RuntimeError, match="Only one image"):
        ours.roi_align(torch.quantize_per_tensor(DATA, 0.03, zero_point, dtype), rois, SIZE)
    with pytest.raises(ValueError, match="must be quantized"):
        ours.roi_align(data, ROIS, SIZE)
    lists = [torch.quantize_per_tensor(x, 10.0, 3, dtype) for x in (BOXES, SCORES * 1200)]
    assert_close(ours.nms(*lists, 0.5), ops.nms(*lists, 0.5))


def test_batched_nms_of_nothing():
    empty, none = torch.empty(0), torch.empty(0, dtype=torch.int64)
    for lists in (
        (empty, empty, none, 0.5),
        (none, None, None, None),
        (BOXES[:0], empty, empty, 0.5),
    ):
        assert_close(ours.batched_nms(*lists), ops.batched_nms(*lists))


@pytest.mark.parametrize(
    ("call", "kind"),
    [
        (lambda x: x.roi_align(DATA, ROIS[:, 1:], SIZE), ValueError),
        (lambda x: x.roi_pool(DATA, [ROIS[:, 2:]], SIZE), ValueError),
        (lambda x: x.ps_roi_pool(DATA, ROIS.numpy(), SIZE), TypeError),
        (lambda x: x.ps_roi_align(DATA, ROIS, 5), ValueError),
        (lambda x: x.nms(SCORES[:4], SCORES[:3], 0.5), ValueError),
        (lambda x: x.nms(BOXES[:, :3], SCORES, 0.5), ValueError),
        (lambda x: x.nms(BOXES, SCORES[:, None], 0.5), ValueError),
        (lambda x: x.nms(BOXES, SCORES[1:], 0.5), ValueError),
        (lambda x: x.deform_conv2d(DATA, DATA, torch.ones(2, 12, 3, 3)), ValueError),
    ],
)
def test_an_error_is_both_torchvisions_and_the_usual_one(call, kind):
    with pytest.raises((AssertionError, RuntimeError)) as theirs:
        call(ops)
    with pytest.raises(theirs.type) as raised:
        call(ours)
    assert isinstance(raised.value, kind)


def test_short_calls_refuse_what_long_ones_do():
    for column, value in (0, 2), (3, np.nan):
        rois = ROIS.clone()
        rois[7, column] = value
        with pytest.raises(ValueError, match="row 7 of rois"):
            ours.roi_pool(DATA, rois, SIZE, SCALE)
    with pytest.raises(ValueError, match=r"scores\[0\] is nan"):
        ours.nms(BOXES, SCORES * np.nan, 0.5)


def test_repr():
    for make in (
        *(lambda x, kind=kind: module(x, kind) for kind in KINDS),
        lambda x: x.MultiScaleRoIAlign(["0"], 7, 2),
        lambda x: x.DeformConv2d(4, 4, 3),
    ):
        assert repr(make(ours)) == repr(make(ops))


def test_numpy_integers_serve_as_sizes():
    expected = ops.roi_align(DATA, ROIS, SIZE, SCALE, 2, True)
    for size in np.array(SIZE), tuple(np.array(SIZE)):
        for boxes in ROIS, ROIS.T.contiguous().T:
            assert_close(ours.roi_align(DATA, boxes, size, SCALE, np.int64(2), True), expected)
    assert_close(ours.RoIPool(np.int32(2), 1.0)(DATA, LISTED), ops.roi_pool(DATA, LISTED, 2))


def test_a_symbolic_output_size():
    def pool(library, data, like):
        return library.roi_pool(data, ROIS, (like.shape[0], 3), SCALE)

    compiled = torch.compile(pool, backend="aot_eager", fullgraph=True, dynamic=True)
    data = DATA.clone().requires_grad_()
    for rows in 6, 2:
        with torch.compiler.set_stance("default" if rows == 6 else "fail_on_recompile"):
            results = compiled(ours, data, torch.empty(rows)), pool(ops, data, torch.empty(rows))
        assert_close(*((x, *torch.autograd.grad(x.sum(), data)) for x in results))


def in_onnxruntime(model, inputs, dynamo):
    file = io.BytesIO()
    if dynamo:
        file.write(torch.onnx.export(model, inputs, verbose=False).model_proto.SerializeToString())
    else:
        torch.onnx.export(model, inputs, file, dynamo=False, opset_version=17)
    assert {node.domain for node in onnx.load_from_string(file.getvalue()).graph.node} == {""}
    session = onnxruntime.InferenceSession(file.getvalue())
    return session.run(
        None, {port.name: x.numpy() for port, x in zip(session.get_inputs(), inputs, strict=True)}
    )


@pytest.mark.parametrize("dynamo", [False, True])
def test_onnx_export_gives_standard_operators(dynamo):
    class Head(nn.Module):
        def __init__(self):
            super().__init__()
            self.align, self.pool = module(ops, "RoIAlign"), module(ops, "RoIPool")

        def forward(self, data, rois, boxes, scores):
            # The newer exporter fails on torchvision's own roi_pool.
            pooled = [] if dynamo else [self.pool(data, rois)]
            return self.align(data, rois), *pooled, ours.nms(boxes, scores, 0.5)

    model, inputs = ours.accelerate(Head().eval()), (DATA, ROIS, BOXES, SCORES)
    assert_close(
        [*map(torch.from_numpy, in_onnxruntime(model, inputs, dynamo))], list(model(*inputs))
    )
    with pytest.raises(ValueError, match="only in dialect torchvision"):
        in_onnxruntime(ours.RoIPool(2, 1.0, dialect="ncnn"), inputs[:2], False)


@pytest.mark.long
def test_an_accelerated_mask_rcnn_scripts_and_exports():
    image = nn.functional.interpolate(photograph("astronaut")[None], 96, mode="area")
    sizes = {
        "min_size": 96,
        "max_size": 96,
        "rpn_post_nms_top_n_test": 30,
        "box_detections_per_img": 5,
    }
    model = seeded_detector("maskrcnn_resnet50_fpn", image[0], **sizes)
    fast = ours.accelerate(copy.deepcopy(model))
    scripted = torch.jit.script(fast)
    for name in "multiscale_roi_align", "batched_nms", "paste_masks":
        assert f"topi_ext::{name}" in str(scripted.inlined_graph)
    with torch.no_grad():
        (expected,) = model(list(image))
        assert len(expected["masks"]) == 5 and expected["masks"].any()
        for (result,) in fast(list(image)), scripted(list(image))[1]:
            assert_close(result, expected, rtol=1e-3, atol=1e-3)
        exported = in_onnxruntime(fast, (image,), False)
    arrays, names = [x.numpy() for x in expected.values()], list(expected)
    assert disagreement(exported, arrays, names, lists=names) is None


@pytest.mark.long
@pytest.mark.parametrize(
    "name", ["retinanet_resnet50_fpn", "fcos_resnet50_fpn", "ssdlite320_mobilenet_v3_large"]
)
def test_other_accelerated_detectors_script(name):
    model = ours.accelerate(torchvision.models.get_model(name, weights_backbone=None).eval())
    assert "topi_ext::batched_nms" in str(torch.jit.script(model).inlined_graph)
