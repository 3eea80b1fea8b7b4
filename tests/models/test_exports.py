"""Real exports, compiled to both kinds of library and compared with onnxruntime."""

import itertools
import subprocess
import sys
from pathlib import Path

import exporters
import numpy as np
import onnx
import pytest
import tvm
from c_programs import from_c
from graphs import assert_same
from quantizer import quantized

import topi_ext
from topi_ext.cli import main
from topi_ext.models.reference import Reference
from topi_ext.testing import nvcc

EXAMPLES = Path(__file__).parents[2] / "examples"
#: CI runs this one on every commit, and the others in turn.
USUAL = ["fasterrcnn_mobilenet_v3_large_320_fpn"]
OTHERS = [
    "maskrcnn_resnet50_fpn",
    "fasterrcnn_resnet50_fpn+800",
    "fasterrcnn_mobilenet_v3_large_320_fpn+dynamic",
    "retinanet_resnet50_fpn",
    "ssdlite320_mobilenet_v3_large",
    "detr",
    "rtdetr-l",
    "yolo11n-seg",
    *(f"yolo11n{flag}" for flag in ("", "+raw", "+dynamic", "+nms", "+half")),
    "rf_detr+23",
    "d_fine+23",
]


@pytest.mark.parametrize(
    "name", [*USUAL, *(pytest.param(x, marks=pytest.mark.long) for x in OTHERS)]
)
def test_gives_onnxruntimes_detections(name, tmp_path):
    subprocess.run([sys.executable, exporters.__file__, name, tmp_path], check=True)
    path, library = tmp_path / f"{name}.onnx", tmp_path / "model.so"
    compiled, reference = topi_ext.compile_model(path), Reference(path)
    compiled.save(library)
    compiled.save(tmp_path / "plain.so", abi="c")
    assert (tmp_path / "plain.so").stat().st_size - compiled.code.host.weights.words.nbytes < 2e6
    model, plain = topi_ext.load_model(library), from_c(tmp_path / "plain.so")
    both = np.load(tmp_path / f"{name}.npy")
    batches = [both[:1], both[1:], both[:1] * 0]
    if "dynamic" in name:
        batches += [both[:1, :, :192, :256], np.tile(both[:1], (1, 1, 2, 1))]
        # torchvision's loop over the images is traced, so its batch is fixed.
        batches += [both, both[:, :, :192, :256]] if "yolo" in name else []
    found = 0
    for images in batches:
        actual = model.run(None, {"images": images})
        assert_same(plain(images), actual, 0)
        if fault := reference.disagreement({"images": images}, actual):
            # Seeded weights amplify the rounding of a flat image, in onnxruntime too.
            assert not images.any(), fault
            assert_scores_within_rounding(reference, images, actual[2])
        found += np.count_nonzero(actual[0])
    assert found
    assert (b"deformable_attention" in library.read_bytes()) == name.startswith(
        ("rtdetr", "rf_detr", "d_fine")
    )
    if name == USUAL[0]:
        check_the_cpp_example(tmp_path, batches[0], model.run(None, {"images": batches[0]}))


@pytest.mark.long
@pytest.mark.parametrize("form", ["qdq", "dynamic"])
def test_a_quantized_yolo_passes_the_check(form, tmp_path):
    subprocess.run([sys.executable, exporters.__file__, "yolo11n", tmp_path], check=True)
    samples = [{"images": image[None]} for image in np.load(tmp_path / "yolo11n.npy")]
    path, inputs = tmp_path / "int8.onnx", tmp_path / "inputs.npz"
    onnx.save(quantized(onnx.load(tmp_path / "yolo11n.onnx"), form, samples), path)
    np.savez(inputs, **samples[0])
    options = ["--abi=c", f"--output={tmp_path}/int8.so", "--check", f"--inputs={inputs}"]
    assert main(["compile", str(path), *options]) == 0


@pytest.mark.toolkit
@pytest.mark.long
def test_a_two_stage_detector_builds_for_cuda(tmp_path):
    subprocess.run([sys.executable, exporters.__file__, USUAL[0], tmp_path], check=True)
    target = tvm.target.Target({"kind": "cuda", "arch": "sm_90"})
    mod = topi_ext.relax.from_onnx(onnx.load(tmp_path / f"{USUAL[0]}.onnx"))
    with nvcc.keeping_source():
        # TVM refuses a function that touches the device's memory outside a kernel.
        built = tvm.compile(mod, target, relax_pipeline=topi_ext.relax.get_pipeline(target))
    kernels = nvcc.compile_source(built)
    for operator in ("roi_align", "nms"):
        ours = [kernel for name, kernel in kernels.items() if operator in name]
        assert any("%tid.x" in kernel.ptx and "%ctaid.x" in kernel.ptx for kernel in ours)
        assert not any(kernel.spill_bytes for kernel in ours)


def assert_scores_within_rounding(reference, images, ours):
    """Within twice what onnxruntime's move when each colour changes by a millionth."""
    theirs = reference.run({"images": images})[2]
    nudges = itertools.product(np.float32([-1e-6, 1e-6]), repeat=3)
    others = [reference.run({"images": images + np.reshape(x, (3, 1, 1))})[2] for x in nudges]
    moved = np.abs([x for x in others if x.shape == theirs.shape] - theirs).max()
    assert ours.shape == theirs.shape
    assert np.abs(ours - theirs).max() <= 2 * moved


def check_the_cpp_example(folder, images, outputs):
    make = ["make", "-f", EXAMPLES / "Makefile", f"PYTHON={sys.executable}", "run_detector"]
    subprocess.run(make, cwd=folder, check=True)
    images.tofile(folder / "image.f32")
    command = ["./run_detector", "./model.so", "image.f32", *map(str, images.shape)]
    lines = subprocess.check_output(command, cwd=folder, text=True).splitlines()
    for line, output in zip(lines, outputs, strict=True):
        shape, row = (np.float64(part.split()) for part in line.split(":"))
        assert tuple(shape) == output.shape and len(row)
        np.testing.assert_allclose(row, output.ravel()[: len(row)], rtol=1e-4)
