"""The GPU kit, packed and run as a user would: with emulated kernels, and with CUDA's on a GPU."""

import json
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

PACK = Path(__file__).parents[2] / "benchmarks/gpu_kit/pack.py"
PYTHON = "{}.{}".format(*sys.version_info)
SMALL = "^nms-|tiny|nms_100|^(reorg_yolo-NHWC|pyramid_backward-NHWC|batched_nms_5000)"
SMALL += "|^(flow_warp|deform_conv-|attention|model-)"


def pack(folder, *options):
    archive = folder / "kit.tar.xz"
    subprocess.run([sys.executable, PACK, archive, f"--python={PYTHON}", *options], check=True)
    with tarfile.open(archive) as file:
        file.extractall(folder)
    return folder / "gpu-kit"


def run(kit):
    done = subprocess.run(
        [sys.executable, kit / "run.py"], cwd=kit.parent, capture_output=True, text=True
    )
    return done, json.loads((kit.parent / "gpu-kit.json").read_text())


@pytest.mark.long
def test_rehearsal_survives_faulty_kernels(tmp_path):
    kit = pack(tmp_path, "--arch=cpu", "--spread=1", f"--only={SMALL}")
    done, report = run(kit)
    assert done.returncode == 0, done.stdout + done.stderr
    assert {result["kind"] for result in report["results"]} == {
        *("check", "timing", "two_streams", "graph", "new_thread", "overhead", "training", "model")
    }
    assert report["summary"]["tiny NHWC"]["default_speedup"] > 0
    assert report["summary"]["reorg_yolo NHWC"]["copy_us"] > 0

    manifest = json.loads((kit / "manifest.json").read_text())
    good = next(case for case in manifest["cases"] if case["kind"] == "check")
    (kit / "zeros").write_bytes(bytes((kit / good["expected"][0]["file"]).stat().st_size))
    crash = "__attribute__((constructor)) void crash() { __builtin_trap(); }"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", kit / "crash.so"],
        input=crash,
        text=True,
        check=True,
    )
    manifest["cases"] = [
        {**good, "expected": [{**good["expected"][0], "file": "zeros"}, *good["expected"][1:]]},
        {**good, "kernels": [["nms", "crash"]]},
        {**good, "kernels": [["nms", "absent"]]},
        good,
    ]
    (kit / "manifest.json").write_text(json.dumps(manifest))
    done, report = run(kit)
    assert done.returncode == 1
    assert [r["status"] for r in report["results"]] == ["wrong", "crashed", "failed", "passed"]


@pytest.mark.toolkit
@pytest.mark.long
def test_a_cuda_kit_says_when_there_is_no_device(tmp_path, monkeypatch):
    kit = pack(tmp_path, "--spread=0", "--only=^reorg_yolo-NCHW")
    assert b"main_kernel" in (kit / "kernels/0.fatbin").read_bytes()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    done, report = run(kit)
    assert done.returncode == 1 and "torch finds no CUDA device" in done.stdout
    assert [result["status"] for result in report["results"]] == ["not run"]


@pytest.mark.gpu
def test_on_a_gpu(tmp_path):
    done, _ = run(pack(tmp_path, "--arch=sm_80", "--spread=1", f"--only={SMALL}"))
    assert done.returncode == 0, done.stdout + done.stderr
