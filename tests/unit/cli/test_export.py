"""`topi-ext compile` and `topi-ext export`."""

import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import tvm
from onnx import helper
from relax_models import load, onnx_model, onnx_roi_align, split
from targets import assert_close

from topi_ext.cli import main
from topi_ext.testing import nvcc, reference
from topi_ext.testing.reference.boxes import random_boxes

DATA = np.random.default_rng(0).standard_normal((2, 8, 12, 16)).astype("float32")
ROIS = random_boxes(9, (48, 64), images=2)
EXPECTED = reference("roi_align", DATA, ROIS, 1, 0.25, 1, True)
KERNEL = "roi_align pooled_size=1,1 spatial_scale=1/4 sampling_ratio=1 aligned=true --channels 8"
REORG = ["export", "reorg", "stride=2", "--channels", "4"]
ELF_AARCH64 = b"\xb7\x00"

RUN_MODEL = """
import sys
sys.modules["topi_ext"] = sys.modules["torch"] = None
import numpy as np, tvm
machine = tvm.relax.VirtualMachine(tvm.runtime.load_module(sys.argv[1]), tvm.cpu())
inputs = map(tvm.runtime.tensor, np.load("inputs.npz").values())
np.save("result.npy", machine["main"](*inputs).numpy())
"""

RUN_KERNEL = """
import ctypes, sys
sys.modules["topi_ext"] = sys.modules["tvm"] = sys.modules["torch"] = None
import numpy as np, tvm_ffi
ctypes.CDLL(sys.argv[2], ctypes.RTLD_GLOBAL)
data, rois = np.load("inputs.npz").values()
result = np.full((len(rois), 8, 1, 1), np.nan, "float32")
tvm_ffi.load_module(sys.argv[1])["pool"](data, rois, result)
assert "libtvm_compiler" not in open("/proc/self/maps").read()
np.save("result.npy", result)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = onnx_roi_align(("n", 8, "h", "w"), spatial_scale=0.25, sampling_ratio=1)
    onnx.save(model, "model.onnx")


def run_alone(script, arguments, *inputs):
    np.savez("inputs.npz", *inputs)
    subprocess.run([sys.executable, "-c", script, *arguments], check=True)
    return [np.load("result.npy")]


@pytest.mark.slow
def test_a_model_runs_without_topi_ext_and_paths_are_text():
    output = Path('it\'s a "$(touch x)" folder; -o', "my `model`.so")
    output.parent.mkdir()
    output.write_text("an older model")
    assert main(["compile", "model.onnx", "-o", str(output)]) == 0
    assert list(output.parent.iterdir()) == [output] and not Path("x").exists()
    assert_close(run_alone(RUN_MODEL, [output.resolve()], DATA, *split(ROIS)), [EXPECTED])


def test_a_kernel_runs_on_tvms_runtime_alone(capsys):
    assert main(["export", *KERNEL.split(), "--name", "pool", "-o", "kernel.so"]) == 0
    assert "pool(data: float32[images, 8, height, width], rois: " in capsys.readouterr().out
    runtime = next(Path(tvm.__file__).parent.rglob("libtvm_runtime.so"))
    assert_close(run_alone(RUN_KERNEL, ["./kernel.so", runtime], DATA, ROIS), [EXPECTED])


def test_a_model_as_one_object_links_and_runs(capsys):
    shapes = ["--shape", "x=2,8,12,16", "--shape", "rois=k,4", "--shape", "images=k"]
    assert main(["compile", "model.onnx", "--target", "llvm", "-o", "model.o", *shapes]) == 0
    assert "(2, 8, 12, 16)" in capsys.readouterr().out
    subprocess.run(["cc", "-shared", "model.o", "-o", "linked.so"], check=True)
    run = load(tvm.runtime.load_module(Path("linked.so").resolve()))
    assert_close(run(DATA, *split(ROIS)), [EXPECTED])


def test_aarch64_needs_no_cross_linker():
    assert main(["compile", "model.onnx", "--target", "aarch64", "-o", "model.tar"]) == 0
    with tarfile.open("model.tar") as archive:
        objects = [archive.extractfile(member).read() for member in archive]
    assert main([*REORG, "--target", "aarch64", "-o", "kernel.o"]) == 0
    objects.append(Path("kernel.o").read_bytes())
    assert [code[18:20] for code in objects] == [ELF_AARCH64] * 3


def test_a_kernel_for_cuda_carries_its_source():
    with nvcc.keeping_source():
        assert main([*REORG, "--target", "cuda", "-o", "kernel.o"]) == 0
    assert b"__global__" in Path("kernel.o").read_bytes()


def refused(capfd, *arguments, lines=1):
    """The error, which must be one line, and must leave the folder as it was."""
    Path("out.so").write_text("an older model")
    before = sorted(Path().iterdir())
    assert main([*arguments[:1], "-o", "out.so", *arguments[1:]]) == 1
    assert Path("out.so").read_text() == "an older model" and sorted(Path().iterdir()) == before
    output = capfd.readouterr()
    assert not output.out and output.err.count("\n") == lines
    return output.err


def test_bad_models_are_named(capfd):
    whole = Path("model.onnx").read_bytes()
    for content in b"", whole[: len(whole) // 2], b"\xff" * 99:
        Path("bad.onnx").write_bytes(content)
        assert "cannot read 'bad.onnx'" in refused(capfd, "compile", "bad.onnx")
    assert "No such file" in refused(capfd, "compile", "absent.onnx")
    for node, message in [
        (helper.make_node("Frobnicate", ["x"], ["y"]), "Frobnicate"),
        (
            helper.make_node("SpaceToDepth", ["x"], ["y"], "stem", blocksize=5),
            "the height must divide by 5 (the stride), got 12 (stem)",
        ),
        (helper.make_node("Conv", ["x"], ["y"]), "Conv"),
        (helper.make_node("Relu", ["nothing"], ["y"]), "nothing"),
    ]:
        onnx.save(onnx_model([node], {"x": (DATA.shape, "float32")}), "bad.onnx")
        assert message in refused(capfd, "compile", "bad.onnx", lines=3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["compile", "model.onnx", "--shape", "z=1"], "no input 'z'"),
        (["compile", "model.onnx", "--target", "aarch64"], "--cc aarch64-linux-gnu-g++"),
        ([*REORG, "--target", "abacus"], "'abacus' is not a target"),
        ([*REORG, "--target", "opencl"], "must be llvm or cuda"),
        ([*REORG, "--target", '{"kind": "llvm", "mtriple": "abacus"}'], "abacus"),
        ([*REORG, "--cc", "no-such-linker"], "no-such-linker was not found"),
        ([*REORG, "--cc", "false"], "cannot write 'out.so'"),
        ([*REORG, "-o", "out.dll"], "must end in .so, .tar, .o"),
        ([*REORG, "-o", "absent/out.so"], "no folder 'absent'"),
        ([*REORG, "--name", "a b"], "--name must be"),
        (["export", "reorg", "stride=3", "--channels", "4"], "must divide by 9"),
        (["export", "reorg", "strde=2"], "no setting 'strde'; it has stride"),
        (["export", "reorg"], "needs stride=VALUE"),
        (["export", "reorg", "stride=2"], "number of channels"),
    ],
)
def test_bad_arguments_are_named(capfd, arguments, message):
    assert message in refused(capfd, *arguments)
