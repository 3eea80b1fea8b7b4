"""The CPU schedules on other targets, config, dtypes and shapes than the shared body gives them."""

import functools
import re
from dataclasses import replace

import numpy as np
import pytest
import tvm
from targets import assert_close, compile_for, describe, on_cpu, on_cpu_fenced, unscheduled
from tvm import te
from tvm.target import Target

import topi_ext
from topi_ext.core.operator import OPERATORS
from topi_ext.core.spec import Spec
from topi_ext.runtime import build, host
from topi_ext.schedules.cpu import machine
from topi_ext.schedules.cpu.pooling_loops import Config
from topi_ext.testing import random_boxes, reference
from topi_ext.testing.examples import example_arrays
from topi_ext.testing.reference.registry import right_answer

TAPS = OPERATORS["roi_align"]((3, 5), 0.25, 2, True)
ADAPTIVE = OPERATORS["roi_align"]((4, 5), 0.25, -1, True)
WINDOW = OPERATORS["roi_pool"]((7, 3), 0.25)
PER_BIN = OPERATORS["ps_roi_pool"]((3, 4), 0.25)
REORG = OPERATORS["reorg"](2)
NESTS = [TAPS, ADAPTIVE, WINDOW, PER_BIN, REORG]


def nhwc(operator):
    return replace(operator, layout="NHWC")


def check(operator, channels, target=on_cpu_fenced, dtype="float32"):
    arrays = example_arrays(operator, channels, dtype)
    assert_close(compile_for(target, operator, arrays)(*arrays), right_answer(operator, arrays))


@pytest.mark.parametrize("operator", [nhwc(TAPS), WINDOW, REORG], ids=describe)
@pytest.mark.parametrize("cpu", ["haswell", "x86-64"], ids=["avx2", "sse2"])
@pytest.mark.slow
def test_runs_when_built_for_an_older_cpu(cpu, operator):
    check(operator, 21, functools.partial(on_cpu, target=Target({"kind": "llvm", "mcpu": cpu})))


@pytest.mark.parametrize("operator", [TAPS, nhwc(WINDOW), PER_BIN], ids=describe)
@pytest.mark.slow
def test_the_avx512_loop_nests_are_right_on_any_cpu(operator, monkeypatch):
    monkeypatch.setattr(machine, "vector_lanes", lambda _, d: 512 // tvm.DataType(d).bits)
    check(operator, 40)


@pytest.mark.parametrize(
    ("target", "vector_maximum"),
    [
        ({"mtriple": "aarch64-linux-gnu", "mcpu": "neoverse-n1"}, r"f(cmgt|max\w*)\s+v\d+\.4s"),
        ({"mtriple": "x86_64-linux-gnu", "mcpu": "haswell"}, r"vmaxps\s+\S*\(.*%ymm"),
        ({"mtriple": "x86_64-linux-gnu", "mcpu": "znver4"}, r"vmaxps\s+\S*\(.*%zmm"),
    ],
    ids=["neon", "avx2", "avx512"],
)
@pytest.mark.slow
def test_compiles_to_the_targets_own_vectors(target, vector_maximum):
    target = Target({"kind": "llvm", **target})
    module = build.build_module(WINDOW, WINDOW.generalise(WINDOW.example_specs(64)), target)
    assembly = module.inspect_source("s")
    assert re.search(vector_maximum, assembly)
    assert "TVMBackendParallelLaunch" in assembly


@pytest.mark.parametrize("operator", [TAPS, nhwc(ADAPTIVE), PER_BIN, REORG], ids=describe)
@pytest.mark.slow
def test_cross_compiles_for_aarch64(operator, tmp_path):
    target = Target({"kind": "llvm", "mtriple": "aarch64-linux-gnu"})
    module = build.build_module(operator, operator.generalise(operator.example_specs(16)), target)
    module.write_to_file(str(tmp_path / "kernel.o"))
    assert (tmp_path / "kernel.o").read_bytes()[18:20] == (183).to_bytes(2, "little")


@pytest.mark.parametrize("operator", NESTS, ids=describe)
@pytest.mark.slow
def test_declarations_are_right_with_no_schedule(operator):
    check(operator, 5, unscheduled)


@pytest.mark.parametrize(
    ("operator", "channels", "dtype"),
    [
        (TAPS, 21, "float16"),
        (replace(WINDOW, pooled_size=(7, 5)), 19, "bfloat16"),
        (nhwc(TAPS), 40, "bfloat16"),
        (nhwc(ADAPTIVE), 5, "bfloat16"),
        (nhwc(WINDOW), 16, "float16"),
        (PER_BIN, 3, "bfloat16"),
        (WINDOW, 9, "float64"),
        (nhwc(ADAPTIVE), 16, "float64"),
    ],
    ids=lambda value: describe(value) if hasattr(value, "pattern") else None,
)
@pytest.mark.slow
def test_other_precisions(operator, channels, dtype):
    check(operator, channels, dtype=dtype)


@pytest.mark.parametrize(
    ("operator", "dtype", "config"),
    [
        (TAPS, "float32", Config(16, stream_mib=1)),
        (WINDOW, "bfloat16", Config(32, repack_whole=True, stream_mib=1)),
        (nhwc(TAPS), "bfloat16", Config(32, ordered=False, stream_mib=1)),
        (nhwc(ADAPTIVE), "float32", Config(16, stream_mib=1, unrolled=5)),
        (nhwc(WINDOW), "bfloat16", Config(32, stream_mib=1, copy_kib=2048)),
    ],
    ids=["nchw", "nchw-whole", "nhwc-bfloat16", "nhwc", "nhwc-copied"],
)
@pytest.mark.slow
def test_streamed_outputs_at_every_alignment(operator, dtype, config):
    """Boxes of all sizes, so that each version of the loop over bins is taken too."""
    data, _ = example_arrays(operator, 64, dtype)
    distinct = random_boxes(60, (84, 148), images=2, size=(4, 140))
    expected = np.tile(right_answer(operator, [data, distinct])[0], (10, 1, 1, 1))
    rois = np.tile(distinct, (10, 1))
    assert expected.nbytes >= 2**20
    kernel = on_cpu(operator, operator.generalise([Spec.of(data), Spec.of(rois)]), config=config)
    for offset in (0, 4, 16, 32):
        block = np.full(expected.nbytes + 256, 0xFF, np.uint8)
        start = -block.ctypes.data % 64 + 64 + offset
        out = block[start : start + expected.nbytes].view(dtype).reshape(expected.shape)
        kernel(data, rois, out)
        assert_close([out], [expected])
        assert block[start - 1] == block[start + expected.nbytes] == 0xFF


@pytest.mark.parametrize("operator", [WINDOW, nhwc(WINDOW)], ids=describe)
def test_streaming_with_every_shape_fixed(operator):
    """TVM then narrows indices to int32."""
    data, distinct = example_arrays(operator, 64)
    rois = np.tile(distinct, (8, 1))
    expected = np.tile(right_answer(operator, [data, distinct])[0], (8, 1, 1, 1))
    assert expected.nbytes >= 2**20
    target = functools.partial(on_cpu_fenced, config=Config(32, ordered=False, stream_mib=1))
    run = compile_for(target, operator, [data, rois], fixed_shapes=True)
    assert_close(run(data, rois), [expected])


def test_wide_channels_last_maps_with_few_boxes_and_with_many():
    """With many, the blocks of channels are copied, and the last of them steps back."""
    operator, target = nhwc(WINDOW), Target({**host.cpu_target().export(), "num-cores": 2})
    data, distinct = example_arrays(operator, 700)
    expected = right_answer(operator, [data, distinct])[0]
    specs = operator.generalise([Spec.of(data), Spec.of(distinct)])
    assert "features" in build.scheduled_func(operator, specs, target).script(show_meta=False)
    run = compile_for(functools.partial(on_cpu, target=target), operator, [data, distinct])
    assert_close(run(data, distinct[:3]), [expected[:3]])
    assert_close(run(data, np.tile(distinct, (8, 1))), [np.tile(expected, (8, 1, 1, 1))])


@pytest.mark.slow
def test_bins_wider_than_the_weight_table():
    data = np.random.default_rng(0).standard_normal((1, 90, 150, 5), "float32")
    rois = np.float32([[0, 3.3, 2.1, 141.7, 83.9], [0, -40, -30, 400, 200]])
    for dialect in ("torchvision", "ncnn_v0"):
        settings = {"pooled_size": 2, "aligned": True, "dialect": dialect, "layout": "NHWC"}
        expected = reference("roi_align", data, rois, **settings)
        np.testing.assert_allclose(topi_ext.roi_align(data, rois, **settings), expected, atol=1e-6)


@pytest.mark.parametrize(
    "shape",
    [(2, 20, 9, 11), (1, 20, 1, 1), (te.var("n"), te.var("c"), te.var("h"), te.var("w"))],
    ids=["static", "one-pixel", "int32-variables"],
)
@pytest.mark.slow
def test_topi_style_among_other_stages(shape):
    data, rois = te.placeholder(shape), te.placeholder((6, 5))
    doubled = te.compute(shape, lambda *i: data[i] * 2, "doubled")
    pooled = topi_ext.compute.roi_align(doubled, rois, (2, 3), 0.25, 2, True)
    out = te.compute(pooled.shape, lambda *i: pooled[i] + 1, "shifted")
    sch = topi_ext.schedules.schedule(te.create_prim_func([data, rois, out]), host.cpu_target())
    sizes = shape if isinstance(shape[0], int) else (2, 3, 9, 11)
    features = np.random.default_rng(0).standard_normal(sizes, "float32")
    boxes = random_boxes(6, (36, 44), images=sizes[0], size=(4, 30))
    result = np.empty((6, sizes[1], 2, 3), "float32")
    tvm.compile(sch.mod, host.cpu_target()).jit()["main"](features, boxes, result)
    assert_close([result], [reference("roi_align", features * 2, boxes, (2, 3), 0.25, 2, True) + 1])


def test_a_named_schedule_refuses_another_operator_or_target():
    func = WINDOW.prim_func(WINDOW.example_specs(4))
    assert isinstance(topi_ext.schedules.cpu.schedule_roi_pool(func, "llvm"), tvm.s_tir.Schedule)
    with pytest.raises(ValueError, match="schedules roi_align for llvm; got roi_pool for llvm"):
        topi_ext.schedules.cpu.schedule_roi_align(func, "llvm")
    with pytest.raises(ValueError, match="must be llvm or cuda, got opencl"):
        topi_ext.schedules.schedule(func, "opencl")
    data = te.placeholder((4,))
    other = te.create_prim_func([data, te.compute((4,), lambda i: data[i])])
    with pytest.raises(ValueError, match="exactly one unscheduled operator"):
        topi_ext.schedules.schedule(other, "llvm")
