"""Code is built for the features that a CPU has, and refuses a CPU that lacks them."""

import platform
import subprocess

import numpy as np
import pytest
import tvm
from graphs import model
from tvm.target import codegen

import topi_ext
from topi_ext.cli import main
from topi_ext.runtime import features, host, llvm

assert platform.machine() == "x86_64", "these tests name x86's instructions"
#: No CPU has both AMD's old XOP and AVX-512.
NO_CPU = '{"kind": "llvm", "mcpu": "bdver2", "mattr": ["+avx512f"]}'
LACKS = "needs instructions that this CPU lacks: .*(xop|avx512f)"
PROTO, X = model("float[64] x", "y = Exp(x)"), np.zeros(64, "float32")


def test_the_features_are_those_that_linux_sees():
    with open("/proc/cpuinfo") as file:  # noqa: PTH123
        flags = next(line for line in file if line.startswith("flags")).replace("_", "").split()
    for name in ("avx", "avx2", "fma", "fma4", "xop", "bmi2", "avx512f", "avx512bw", "avx512vnni"):
        assert (name in features.present()) == (name in flags), name


def test_the_host_target_has_no_feature_that_a_virtual_machine_hides(monkeypatch):
    real = frozenset(x for x in features.present() if not x.startswith("avx512"))
    monkeypatch.setattr(codegen, "llvm_get_system_cpu", lambda: "znver4")
    monkeypatch.setattr(features, "present", lambda: real)
    target = host.cpu_target.__wrapped__()
    assert set(features.needed(target)) == real
    compiled = topi_ext.compile_model(PROTO, target=target)
    assert "zmm" not in llvm.parsed(compiled.code.for_library("c_abi")).inspect_source("asm")
    assert compiled.run(None, {"x": X})[0].tolist() == [1] * 64


@pytest.mark.parametrize("suffix", [".so", ".tar", ".o"])
def test_a_model_refuses_a_cpu_that_lacks_its_instructions(suffix, tmp_path):
    compiled, path = topi_ext.compile_model(PROTO, target=NO_CPU), tmp_path / f"m{suffix}"
    compiled.save(path)
    with pytest.raises(ValueError, match=r"cannot run code for .*it lacks .*(xop|avx512f)"):
        compiled.run(None, {"x": X})
    with pytest.raises(ValueError, match=LACKS):
        topi_ext.load_model(path)
    with pytest.raises(RuntimeError, match=LACKS):
        tvm.relax.VirtualMachine(tvm.runtime.load_module(str(path)), tvm.cpu())["main"](
            tvm.runtime.tensor(X)
        )


def test_a_kernel_refuses_it_through_tvm(tmp_path):
    path = tmp_path / "kernel.so"
    assert (
        main(["export", "reorg", "stride=2", "--channels=4", "--target", NO_CPU, "-o", str(path)])
        == 0
    )
    with pytest.raises(RuntimeError, match=LACKS):
        tvm.runtime.load_module(str(path))["reorg"](
            np.ones((1, 4, 2, 2), "f"), np.ones((1, 16, 1, 1), "f")
        )


PROGRAM = """#include <stdio.h>
#include "k.h"
int main(void) {
  float in[16] = {0}, out[16];
  int status = k(in, out, 1, 2, 2);
  printf("%d %s", status, k_error());
}"""


@pytest.mark.parametrize(
    ("target", "emulator", "cpus"),
    [
        ('{"kind": "llvm", "mcpu": "znver3"}', "qemu-x86_64", ("Nehalem", "Haswell", "avx2")),
        (
            '{"kind": "llvm", "mtriple": "aarch64-linux-gnu", "mcpu": "cortex-a76"}',
            "qemu-aarch64",
            ("cortex-a53", "max", "dotprod"),
        ),
    ],
    ids=["x86_64", "aarch64"],
)
def test_a_c_kernel_refuses_an_older_cpu(target, emulator, cpus, tmp_path):
    options = ["--abi=c", "--name=k", "--target", target, "-o", str(tmp_path / "k.a")]
    assert main(["export", "reorg", "stride=2", "--channels=4", *options]) == 0
    (tmp_path / "main.c").write_text(PROGRAM)
    compiler = "aarch64-linux-gnu-gcc" if "aarch64" in target else "cc"
    subprocess.run([compiler, "-static", "main.c", "k.a", "-lm"], cwd=tmp_path, check=True)
    old, new = (
        subprocess.run(
            [emulator, "-cpu", cpu, "./a.out"], cwd=tmp_path, capture_output=True, text=True
        ).stdout
        for cpu in cpus[:2]
    )
    assert old.startswith(f"3 {features.MESSAGE}") and cpus[2] in old.split()
    assert new == "0 "


def test_a_library_for_arm_says_so(tmp_path):
    (tmp_path / "m.onnx").write_bytes(PROTO.SerializeToString())
    for name in ("m.so", "m.tar"):
        options = ["--target=aarch64", "--cc=aarch64-linux-gnu-gcc", "-o", str(tmp_path / name)]
        assert main(["compile", str(tmp_path / "m.onnx"), *options]) == 0
        with pytest.raises(ValueError, match="compiled for aarch64, and this machine is x86_64"):
            topi_ext.load_model(tmp_path / name)
