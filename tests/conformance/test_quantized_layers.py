"""Quantized layers give the references' bits on every target."""

import platform

import pytest
import tvm
from newer_x86 import emulate
from quantized_layers import every_layer
from tvm import relax

import topi_ext
from topi_ext.testing import nvcc
from topi_ext.testing.emulation.models import emulated_model

#: For each CPU, the instructions that its code must hold.
X86 = {
    "x86-64": ["pmaddwd"],
    "haswell": ["vpmaddwd", "vpshufb"],
    "alderlake": ["vpdpbusd", "vpdpwssd", "vpshufb"],
    "skylake-avx512": ["vpmaddwd", "zmm"],
    "cascadelake": ["vpdpbusd", "vpdpwssd", "zmm"],
    "znver4": ["vpdpbusd", "vpdpwssd", "vpermi2b"],
}


def test_on_this_cpu():
    layers = every_layer()
    layers.assert_right(topi_ext.compile_model(layers.model()).run(None, layers.feeds))


@pytest.mark.slow
@pytest.mark.parametrize("cpu", X86 if platform.machine() == "x86_64" else [])
def test_on_every_x86(cpu, monkeypatch):
    layers, assembly = every_layer(), emulate(monkeypatch)
    layers.assert_right(topi_ext.compile_model(layers.model(), target=cpu).run(None, layers.feeds))
    code = assembly[0].replace("vpermt2b", "vpermi2b")
    assert [name for name in X86[cpu] if name not in code] == []
    assert "maddubs" not in code


@pytest.mark.slow
@pytest.mark.toolkit
def test_on_cuda():
    layers, target = every_layer(), {"kind": "cuda", "arch": "sm_90"}
    mod = topi_ext.relax.from_onnx(layers.model())
    main = relax.VirtualMachine(emulated_model(mod, target), tvm.cpu())["main"]
    layers.assert_right([x.numpy() for x in main(*map(tvm.runtime.tensor, layers.feeds.values()))])
    target = tvm.target.Target({**target, "host": "llvm"})
    with nvcc.keeping_source():
        built = tvm.compile(mod, target, relax_pipeline=topi_ext.relax.get_pipeline(target))
    assert nvcc.fatbin(nvcc.cuda_source(built), "sm_90")
