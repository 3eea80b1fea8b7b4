"""Whole models, compiled for CUDA and run in emulation, against onnxruntime."""

import numpy as np
import pytest
import tvm
from graphs import assert_same, merged, model, onnxruntimes
from random_graphs import Drawn
from relax_models import CUDA, load

import topi_ext.relax
from topi_ext.models.reference import Reference
from topi_ext.runtime import host
from topi_ext.schedules.lowering.ir import collect
from topi_ext.testing import nvcc, small_models
from topi_ext.testing.emulation.models import emulated_model

pytestmark = [pytest.mark.toolkit, pytest.mark.slow]


def emulated(proto):
    return load(emulated_model(topi_ext.relax.from_onnx(proto), CUDA))


@pytest.mark.parametrize("name", small_models.DETECTORS)
def test_a_detector_gives_onnxruntimes_detections(name):
    proto = small_models.DETECTORS[name]()
    on_gpu, on_cpu, reference = emulated(proto), topi_ext.compile_model(proto), Reference(proto)
    for shape in (small_models.SHAPE, (1, 3, 48, 16)):
        feeds = {"images": small_models.picture(shape)}
        assert len(reference.run(feeds)[0]) > 2
        assert reference.disagreement(feeds, on_gpu(feeds["images"])) is None
        assert reference.disagreement(feeds, on_cpu.run(None, feeds)) is None


@pytest.mark.parametrize("name", small_models.DETECTORS)
def test_a_detector_has_the_cpus_kernels_and_passes_nvcc(name):
    mod = topi_ext.relax.from_onnx(small_models.DETECTORS[name]())
    on_gpu, on_cpu = (
        [
            x.args[0].name_hint
            for x in collect(topi_ext.relax.FuseKernels(target)(mod)["main"], tvm.ir.Call)
            if x.op == tvm.ir.Op.get("relax.call_tir")
        ]
        for target in (CUDA, host.cpu_target())
    )
    assert on_gpu == on_cpu and any(name.startswith("fused_conv2d_add") for name in on_gpu)
    with nvcc.keeping_source():
        built = tvm.compile(mod, CUDA, relax_pipeline=topi_ext.relax.get_pipeline(CUDA))
    convolutions = [x for name, x in nvcc.compile_source(built).items() if "fused_conv2d" in name]
    assert convolutions and all("ld.shared" in x.ptx and not x.spill_bytes for x in convolutions)


def test_random_graphs():
    drawn = [Drawn(seed) for seed in range(8)]
    protos = [x.model([9, 12] if n % 2 else [f"h{n}", f"w{n}"]) for n, x in enumerate(drawn)]
    inputs = [x.random.standard_normal((1, x.channels, 9, 12), "float32") for x in drawn]
    expected = [y for p, x in zip(protos, inputs, strict=True) for y in onnxruntimes(p, {"x": x})]
    assert_same(emulated(merged(protos))(*inputs), expected, 1e-3)


def test_a_product_with_a_larger_batch_than_a_grids_y_axis():
    proto = model("float[70000,2,2] a, float[70000,2,1] b", "y = MatMul(a, b)")
    with nvcc.keeping_source():
        mod = topi_ext.relax.from_onnx(proto)
        built = tvm.compile(mod, CUDA, relax_pipeline=topi_ext.relax.get_pipeline(CUDA))
    source = nvcc.cuda_source(built)
    assert "blockIdx.x" in source and "blockIdx.y" not in source and "blockIdx.z" not in source


def test_divisions_are_exact_and_nan_survives():
    body = """q = Div(x, z) a = Floor(q) b = Resize(x, , , size) c = Relu(x)
        d = ReduceMax(x) m = Div(x, x) e = Max(m, z)"""
    proto = model("float[14] x, float[14] z", body, "a, b, c, d, e", size=[19])
    x, z = np.float32([np.nan, *range(13)]) * 49, np.full(14, 49, "float32")
    a, b, *_ = onnxruntimes(proto, {"x": x, "z": z})
    expected = [a, b, x, x[:1], np.float32([np.nan, np.nan, *z[2:]])]
    assert_same(emulated(proto)(x, z), expected, 0)
    with nvcc.keeping_source():
        mod = topi_ext.relax.from_onnx(proto)
        built = tvm.compile(mod, CUDA, relax_pipeline=topi_ext.relax.get_pipeline(CUDA))
    ptx = "".join(kernel.ptx for kernel in nvcc.compile_source(built).values())
    assert "div.rn" in ptx and "div.approx" not in ptx and "div.full" not in ptx


def test_a_branch_leaves_the_memory_plan_on():
    body = """a = MatMul(x, x) b = MatMul(a, a) c = MatMul(b, b) d = MatMul(c, c)
        y = If<then_branch = t () => (p) { o = MatMul(d, d) p = MatMul(o, x) },
               else_branch = e () => (q) { q = Neg(d) }>(flag)"""
    proto = model("float[4,4] x, bool flag", body)
    lowered = topi_ext.relax.get_pipeline(CUDA)(topi_ext.relax.from_onnx(proto))
    script = lowered["main"].script()
    assert script.count("alloc_storage") < script.count("alloc_tensor")
    run, x = emulated(proto), np.eye(4, dtype="float32") + 0.01
    for flag in map(np.array, (True, False)):
        assert_same(run(x, flag), onnxruntimes(proto, {"x": x, "flag": flag}))
