"""Whole detectors, compiled, against torchvision on photographs."""

import copy
import functools
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from small_detectors import SIZE, photographs, tiny
from torch import nn
from torchvision.models import detection

from topi_ext import cli
from topi_ext.testing import nvcc
from topi_ext.testing.detectors import assert_same_detections, seeded_detector
from topi_ext.torch import accelerate, compile_detector, import_detector

MODELS = {
    # The first has more detections than rows on some photographs, and fewer on others.
    "fasterrcnn_mobilenet_v3_large_320_fpn": {"box_detections_per_img": 30},
    "fasterrcnn_resnet50_fpn": {
        "num_classes": 12,
        "min_size": 128,
        "rpn_pre_nms_top_n_test": 40,
        "rpn_post_nms_top_n_test": 200,
    },
}
MOBILENET, RESNET = MODELS


@functools.cache
def compiled(name):
    model = seeded_detector(name, photographs()[0], **MODELS[name])
    return model, compile_detector(model, SIZE)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.long
def test_gives_torchvisions_detections(name):
    model, detector = compiled(name)
    with torch.no_grad():
        expected = model(photographs())
    for ours, theirs in zip(detector(photographs()), expected, strict=True):
        assert [(k, v.dtype) for k, v in ours.items()] == [(k, v.dtype) for k, v in theirs.items()]
        assert len(theirs["labels"]) > 5 and len(theirs["labels"].unique()) > 1
        assert_same_detections(ours, theirs)
    full = [len(found["scores"]) == model.roi_heads.detections_per_img for found in expected]
    assert not all(full) and (any(full) or name == RESNET)
    with pytest.raises(AssertionError):
        assert_same_detections({**ours, "boxes": ours["boxes"] + 0.1}, theirs)


WITHOUT_TORCH = """
import sys
sys.modules["torch"] = sys.modules["topi_ext"] = None
import numpy as np, tvm
from tvm.runtime.vm import VirtualMachine
main = VirtualMachine(tvm.runtime.load_module("detector.so"), tvm.cpu())["main"]
boxes, scores, labels, count = (x.numpy() for x in main(tvm.runtime.tensor(np.load("image.npy"))))
np.savez("found.npz", boxes=boxes[:count], scores=scores[:count], labels=labels[:count])
"""


@pytest.mark.long
def test_exported_detector_runs_without_torch(tmp_path, capfd):
    # Not the shared one: once a model has run, TVM logs a line for each weight that it saves.
    (model, detector), image = compiled.__wrapped__(MOBILENET), photographs()[1]
    detector.export(tmp_path / "detector.so")
    np.save(tmp_path / "image.npy", image.numpy())
    subprocess.run([sys.executable, "-c", WITHOUT_TORCH], cwd=tmp_path, check=True)
    assert not capfd.readouterr().err
    with torch.no_grad():
        assert_same_detections(np.load(tmp_path / "found.npz"), model([image])[0])


@pytest.mark.long
def test_accelerated_model_with_other_parts():
    model, image = tiny(rpn_score_thresh=0.50001), photographs()[0][:, :64, :90]
    detector = compile_detector(accelerate(copy.deepcopy(model)), (64, 90))
    with torch.no_grad():
        (expected,) = model([image])
    assert len(expected["scores"]) > 5
    assert_same_detections(detector([image])[0], expected)
    # An image of the mean colour gives logits of 0, and so no proposals at all.
    blank = torch.tensor(model.transform.image_mean)[:, None, None].expand(3, 64, 90)
    assert [tuple(x.shape) for x in detector([blank])[0].values()] == [(0, 4), (0,), (0,)]


@pytest.mark.toolkit
@pytest.mark.long
def test_compiles_for_cuda():
    with nvcc.keeping_source():
        detector = compile_detector(tiny(), (50, 70), {"kind": "cuda", "arch": "sm_90"})
    kernels = nvcc.compile_source(detector._model.code)
    for operator in ("nms", "multiscale_roi_align", "batched_nms"):
        assert any(name.startswith(operator) for name in kernels)


def test_refuses_other_models():
    own_heads = tiny()
    own_heads.roi_heads.__class__ = type("Own", (detection.roi_heads.RoIHeads,), {})
    for model, error, message in [
        (nn.Linear(1, 1), TypeError, "FasterRCNN.*got Linear"),
        (tiny(detection.MaskRCNN, mask_predictor=nn.Identity()), TypeError, "got MaskRCNN"),
        (own_heads, TypeError, "roi_heads must be torchvision's RoIHeads"),
        (tiny().train(), ValueError, r"model.eval\(\)"),
        (tiny().half(), TypeError, "float32"),
    ]:
        with pytest.raises(error, match=message):
            compile_detector(model, 64)


def test_refuses_bad_arguments(tmp_path):
    with pytest.raises(ValueError, match="image_size"):
        import_detector(tiny(), (3, 64, 64))
    with pytest.raises(ValueError, match="llvm or cuda"):
        compile_detector(tiny(), 64, "c")
    detector = compiled(MOBILENET)[1]
    with pytest.raises(ValueError, match=r"images\[1\] must have shape \(3, 200, 290\)"):
        detector([photographs()[0], torch.zeros(3, 64, 64)])
    with pytest.raises(TypeError, match=r"floats.*uint8"):
        detector([torch.zeros(3, *SIZE, dtype=torch.uint8)])
    with pytest.raises(ValueError, match=r"must end in \.so"):
        detector.export(tmp_path / "detector.onnx")


@pytest.mark.long
def test_tune_command_imports_a_detector_by_name(tmp_path, monkeypatch):
    # The search has tests of its own, and a whole detector's takes minutes.
    class Reached(BaseException):
        pass

    def stop(mod, **_):
        raise Reached(mod)

    monkeypatch.setattr("topi_ext.tuning.tune_model", stop)
    command = ["tune", MOBILENET, "box_detections_per_img=7", "--shape", "image=3,50,70"]
    with pytest.raises(Reached) as stopped:
        cli.main([*command, "--work-dir", str(tmp_path)])
    main = stopped.value.args[0]["main"]
    assert list(map(int, main.params[0].ty.shape)) == [3, 50, 70]
    assert list(map(int, main.ret_ty.fields[0].shape)) == [7, 4]


@pytest.mark.parametrize("channels", [1, 4])
@pytest.mark.long
def test_other_channel_counts_generators_and_copies(channels):
    model = tiny(channels=channels, image_mean=[0.4] * channels, image_std=[0.2] * channels)
    image = photographs()[0][[0, 1, 2, 0][:channels], :64, :90]
    detector = compile_detector(model, (64, 90))
    first, second = copy.deepcopy(detector)(x for x in [image, image])
    with torch.no_grad():
        for found in (first, second):
            assert_same_detections(found, model([image])[0])
    with pytest.raises(TypeError, match="save it with export"):
        pickle.dumps(detector)


@pytest.mark.parametrize(
    ("customise", "message"),
    [
        (
            lambda m: setattr(
                m.rpn.box_coder, "__class__", type("Own", (type(m.rpn.box_coder),), {})
            ),
            "BoxCoder",
        ),
        (lambda m: m.roi_heads.box_roi_pool.register_forward_hook(print), "forward hook"),
        (lambda m: m.register_forward_pre_hook(print), "forward hook"),
        (lambda m: setattr(m.rpn, "filter_proposals", print), "filter_proposals has been replaced"),
    ],
)
def test_refuses_what_it_would_ignore(customise, message):
    model = tiny()
    customise(model)
    with pytest.raises(TypeError, match=message):
        import_detector(model, 64)


@pytest.mark.long
def test_hooks_on_the_networks_are_compiled_in():
    model, image = tiny(), photographs()[0][:, :64, :90]
    model.backbone.register_forward_hook(lambda _, __, y: y * 3)
    model.roi_heads.box_head.register_forward_pre_hook(lambda _, x: x[0] + 1)
    with torch.no_grad():
        assert_same_detections(compile_detector(model, (64, 90))([image])[0], model([image])[0])
