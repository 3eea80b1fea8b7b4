"""meta-schedule's own entry points, on our kernels."""

import logging
import os
import sys
import time
import types

import numpy as np
import pytest
import relax_models
import tvm
from targets import CUDA, assert_close, compile_for
from tuning_helpers import DATA, in_this_process, without_torch
from tvm import relax, te
from tvm.s_tir import meta_schedule as ms

import topi_ext
from topi_ext import schedules, tuning
from topi_ext.compute.roi.roi_align import RoiAlign
from topi_ext.core.operator import OPERATORS
from topi_ext.core.spec import Spec
from topi_ext.runtime import database, host
from topi_ext.schedules import dispatch, marks
from topi_ext.schedules.cpu import banding, tiling
from topi_ext.schedules.kernel import Kernel
from topi_ext.testing import build_emulated, random_boxes
from topi_ext.testing.examples import example_arrays
from topi_ext.testing.reference.registry import right_answer
from topi_ext.tuning import tasks, workers
from topi_ext.tuning.search import Search

HOST = host.cpu_target()
RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def quick_contexts(monkeypatch):
    """Half a minute of importing intrinsics, which no kernel of ours uses, is left out."""
    monkeypatch.setitem(sys.modules, "tvm.s_tir.tensor_intrin", types.ModuleType("tensor_intrin"))
    yield
    # TVM takes this logger over, and then trips on the handlers that pytest gives it.
    logger = logging.getLogger("tvm.s_tir.meta_schedule")
    logger.handlers, logger.propagate = [], True
    logger.setLevel(logging.NOTSET)


def run(mod, operator, arrays):
    return compile_for(lambda *_: on_host(mod), operator, arrays)(*arrays)


def on_host(mod):
    kernel = tvm.compile(mod, HOST)

    def call(*arrays):
        tensors = [*map(tvm.runtime.tensor, arrays)]
        kernel(*tensors)
        for array, tensor in zip(arrays, tensors, strict=True):
            array[...] = tensor.numpy()

    return call


@pytest.mark.slow
def test_tune_tir_stores_real_traces_that_compile_tir_replays(tmp_path, monkeypatch):
    without_torch(monkeypatch, tmp_path)
    operator = RoiAlign(3, 0.5, 2, True)
    arrays = RANDOM.standard_normal((1, 40, 20, 24), "float32"), random_boxes(30, (40, 48))
    func = operator.prim_func([*map(Spec.of, arrays)])
    ms.tune_tir(func, HOST, str(tmp_path), 8, **tuning.components(HOST, boxes=arrays[1]))

    stored = ms.database.JSONDatabase(work_dir=str(tmp_path))
    records = stored.get_all_tuning_records()
    assert len(records) >= 8 and all(float(x.run_secs[0]) < 1 for x in records)
    assert len({str(x.trace) for x in records}) == len(records)
    tvm.ir.assert_structural_equal(records[0].workload.mod["main"], func)
    best = min(records, key=lambda record: float(record.run_secs[0]))
    sch = ms.tir_integration.compile_tir(stored, func, HOST)
    assert marks.read_marks(sch.mod["main"]) == marks.read_marks(
        best.as_measure_candidate().sch.mod["main"]
    )
    assert {"SampleCategorical", "Parallel"} <= {step.kind.name for step in sch.trace.insts}
    for mod in (sch.mod, schedules.lower(sch.mod, HOST)):
        assert_close(run(mod, operator, arrays), right_answer(operator, arrays))


@pytest.mark.parametrize("name", sorted(OPERATORS))
@pytest.mark.parametrize("target", [HOST, CUDA], ids=["cpu", "cuda"])
@pytest.mark.slow
def test_a_replayed_trace_lowers_to_the_schedule_of_its_config(name, target):
    operator = next(OPERATORS[name].variants())
    task = tasks.array_task(operator, example_arrays(operator, 16))
    found = Search(task, target).space
    *_, candidate = found.default, *found.propose(99, [(found.default, 1)], None)
    sch = tvm.s_tir.Schedule(task.mod)
    tvm.s_tir.Trace.apply_json_to_schedule(candidate.sch.trace.as_json(), sch)
    direct = dispatch.scheduled(Kernel.of(task.mod), target, candidate.config)
    assert schedules.lower(sch.mod, target)["main"].script() == direct.script()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["roi_align", "roi_pool", "roi_align_grad", "reorg", "nms"])
@pytest.mark.parametrize(
    "target", [HOST, pytest.param(CUDA, marks=pytest.mark.toolkit)], ids=["cpu", "cuda"]
)
@pytest.mark.slow
def test_a_trace_is_right_before_it_is_lowered(name, target):
    operator = next(OPERATORS[name].variants())
    arrays = example_arrays(operator, 4)
    mod = Search(tasks.array_task(operator, arrays), target).space.default.sch.mod
    kernel = on_host(mod) if target is HOST else build_emulated(mod["main"], target)
    assert_close(
        compile_for(lambda *_: kernel, operator, arrays)(*arrays), right_answer(operator, arrays)
    )


@pytest.mark.slow
@pytest.mark.parametrize("winograd", [0, 1])
def test_tune_relax_chooses_a_convolutions_algorithm(winograd, tmp_path, monkeypatch):
    in_this_process(monkeypatch, lambda config: 2 - (config.get("winograd") == winograd))
    # Only the algorithm is searched. By default the first is direct, and the second Winograd's.
    monkeypatch.setattr(tiling, "tile_space", lambda _: {})
    monkeypatch.setattr(tiling, "BLOCK_SPACE", {})
    monkeypatch.setattr(banding, "space", lambda _: {})
    shapes = (16, 3, 3, 3), (16, 16, 3, 3)
    weights = [relax.const(RANDOM.standard_normal(shape, "float32") / 9) for shape in shapes]

    def body(x, rois):
        for weight in weights:
            x = relax.op.nn.relu(relax.op.nn.conv2d(x, weight, padding=1))
        return topi_ext.relax.roi_pool(x, rois, 2)

    arrays = RANDOM.standard_normal((1, 3, 18, 21), "float32"), random_boxes(5, (18, 21))
    model = relax_models.module(body, (arrays[0].shape, "float32"), (("boxes", 5), "float32"))
    mod = topi_ext.relax.FuseKernels(HOST)(model)
    ms.relax_integration.tune_relax(mod, {}, HOST, str(tmp_path), 16, 3, **tuning.components(HOST))
    with HOST:
        mod = relax.transform.MetaScheduleApplyDatabase(str(tmp_path))(mod)
    tuned = {name: marks.read_marks(func) for name, func in relax_models.kernels(mod).items()}
    assert [config["winograd"] for name, config in tuned.items() if "conv" in name] == [
        winograd
    ] * 2
    assert "lanes" in tuned["roi_pool"]
    opened = database.Database.open(tmp_path)
    for name, func in relax_models.kernels(topi_ext.relax.FuseKernels(HOST)(model)).items():
        if "conv" in name:
            assert marks.read_marks(opened.scheduled(func, HOST))["winograd"] == winograd
    assert schedules.lower(mod, HOST).script().count("spread = T.alloc") == 2 * winograd
    expected = relax_models.plain(model)(*arrays)
    for build in (relax_models.plain, relax_models.fast):
        assert_close(build(mod)(*arrays), expected)


@pytest.mark.slow
def test_a_kernel_with_stages_of_the_callers_is_checked_against_its_default(tmp_path, monkeypatch):
    in_this_process(monkeypatch)
    data, rois = te.placeholder((1, 9, 9, 32)), te.placeholder((6, 5))
    pooled = topi_ext.compute.roi_pool(data, rois, 2, layout="NHWC")
    func = te.create_prim_func([data, rois, te.compute(pooled.shape, lambda *at: pooled(*at) + 1)])
    stored = ms.tune_tir(func, HOST, str(tmp_path), 2, **tuning.components(HOST))
    assert [float(x.run_secs[0]) < 1 for x in stored.get_all_tuning_records()] == [True] * 2


@pytest.mark.slow
def test_a_candidate_that_crashes_or_hangs_costs_one_trial(tmp_path, monkeypatch):
    without_torch(monkeypatch, tmp_path)
    monkeypatch.setattr(workers, "TIME_LIMIT", 15)

    def build(mod, target, path):
        from topi_ext.tuning import workers

        lanes = marks.read_marks(mod["main"])["lanes"]
        if lanes == 1:
            os.abort()
        time.sleep(999 * (lanes == 4))
        return workers._build(mod, target, path)

    monkeypatch.setattr(workers, "_build", build)
    result = tuning.tune("reorg", DATA, 3, work_dir=tmp_path, trials=4)
    errors = {trial.tiles["lanes"]: trial.error for trial in result.trials if trial.error}
    assert len(result.trials) == 5
    assert errors == {1: "Subprocess terminated", 4: "it took over 15 s"}


def test_lower_names_what_it_takes():
    with pytest.raises(TypeError, match=r"such as `sch.mod`; got Schedule"):
        schedules.lower(
            tvm.s_tir.Schedule(RoiAlign(2).prim_func(RoiAlign(2).example_specs(1))), HOST
        )
