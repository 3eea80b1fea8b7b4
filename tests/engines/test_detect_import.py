"""Both importers lower NMS to our kernels, and give their framework's result."""

import numpy as np
import onnxruntime
import pytest
import torch
import torchvision
import tvm
from crowds import Crowd
from onnx import TensorProto, helper, numpy_helper
from tvm import relax

import topi_ext.relax
import topi_ext.torch
from topi_ext.runtime import host
from topi_ext.testing import nvcc

LIMITS = ("most", "iou", "floor")


def load(mod):
    assert any("nms" in name.name_hint for name in mod.get_global_vars())
    assert "R.vision" not in mod.script()
    target = host.cpu_target()
    built = tvm.compile(mod, target, relax_pipeline=topi_ext.relax.get_pipeline(target))
    main = relax.VirtualMachine(built, tvm.cpu())["main"]
    return lambda *arrays: main(*(tvm.runtime.tensor(np.array(a)) for a in arrays))


def limits(most, iou, floor):
    return [np.int64([most]), np.float32([iou]), np.float32([floor])]


def onnx_model(constants=None, **attributes):
    """With `constants` for the first limits and no others, or else with all three as inputs."""
    value = helper.make_tensor_value_info
    inputs = [
        value("boxes", TensorProto.FLOAT, ["n", "k", 4]),
        value("scores", TensorProto.FLOAT, ["n", 3, "k"]),
    ]
    fixed = list(map(numpy_helper.from_array, constants or [], LIMITS))
    if constants is None:
        kinds = TensorProto.INT64, TensorProto.FLOAT, TensorProto.FLOAT
        inputs += [value(name, kind, [1]) for name, kind in zip(LIMITS, kinds, strict=True)]
    names = [x.name for x in (*inputs, *fixed)]
    nodes = [
        helper.make_node("NonMaxSuppression", names, ["kept"], **attributes),
        helper.make_node("Add", ["kept", "kept"], ["out"]),
    ]
    out = value("out", TensorProto.INT64, [None, 3])
    graph = helper.make_graph(nodes, "nms", inputs, [out], fixed)
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 16)])


def assert_like_onnxruntime(model, *cases):
    run = load(topi_ext.relax.from_onnx(model))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for arrays in cases:
        feed = {x.name: array for x, array in zip(model.graph.input, arrays, strict=True)}
        np.testing.assert_array_equal(run(*arrays).numpy(), session.run(None, feed)[0], strict=True)


def test_onnx_limits_at_run_time():
    settings = [(2**63 - 1, 0.5, -1), (3, 0, 0.25), (0, 0.5, 0), (-1, 0.5, 0), (9, 1, 100)]
    cases = [[*Crowd(40 + n, n).batch(), *limits(*s)] for n, s in enumerate(settings)]
    assert_like_onnxruntime(onnx_model(), *cases, [*Crowd(0, 0).batch(), *limits(5, 0.5, 0)])


@pytest.mark.parametrize(
    ("constants", "center"),
    [(limits(7, 0.25, -0.5), 1), (limits(2**63 - 1, 0.5, 0)[:2], 0), ([], 0)],
    ids=["all", "unlimited", "none"],
)
def test_onnx_constant_limits(constants, center):
    assert_like_onnxruntime(onnx_model(constants, center_point_box=center), Crowd(60, 1).batch())


def test_onnx_threshold_out_of_range():
    with pytest.raises(ValueError, match="NonMaxSuppression: iou_threshold must be from 0 to 1"):
        topi_ext.relax.from_onnx(onnx_model(limits(7, 1.5, 0)))


@pytest.mark.toolkit
def test_onnx_builds_for_cuda():
    target = tvm.target.Target({"kind": "cuda", "arch": "sm_90"})
    mod = topi_ext.relax.from_onnx(onnx_model())
    with target, nvcc.keeping_source():
        built = tvm.compile(mod, target, relax_pipeline=topi_ext.relax.get_pipeline(target))
    assert any("multiclass_nms" in name for name in nvcc.compile_source(built))


class Select(torch.nn.Module):
    def __init__(self, ops):
        super().__init__()
        self.ops = ops

    def forward(self, boxes, scores, idxs):
        keep = self.ops.nms(boxes, scores, 0.5)
        return keep, boxes[keep], self.ops.batched_nms(boxes, scores, idxs, 0.25)


@pytest.mark.parametrize("ops", [torchvision.ops, topi_ext.torch], ids=lambda ops: ops.__name__)
def test_exported_program(ops):
    def tensors(crowd):
        return tuple(map(torch.from_numpy, (crowd.boxes, crowd.scores, crowd.classes)))

    program = torch.export.export(Select(ops), tensors(Crowd(50, 0)))
    run = load(topi_ext.relax.from_exported_program(program))
    for seed in (1, 2):
        inputs = tensors(Crowd(50, seed))
        for ours, theirs in zip(run(*inputs), Select(torchvision.ops)(*inputs), strict=True):
            np.testing.assert_array_equal(ours.numpy(), theirs.numpy(), strict=True)
