"""Tuning whole models, and the tune command."""

import numpy as np
import onnx
import pytest
import relax_models
import tvm
from onnx import helper
from targets import assert_close
from tuning_helpers import host_folder, in_this_process
from tvm.s_tir import meta_schedule as ms

import topi_ext.relax
from topi_ext import cli, tuning
from topi_ext.runtime import database, host
from topi_ext.schedules import lower, marks
from topi_ext.schedules.cpu import matmul, pooling
from topi_ext.testing import build_emulated, random_boxes, reference
from topi_ext.tuning import session, tasks
from topi_ext.tuning.search import Search
from topi_ext.tuning.store import Store

RANDOM = np.random.default_rng(0)
WEIGHT = RANDOM.standard_normal((32, 8), "float32")
DATA = RANDOM.standard_normal((1, 9, 9, 32), "float32")
ROIS = random_boxes(6, (9, 9), size=(2, 8))


def head(boxes):
    def body(data, rois):
        pooled = topi_ext.relax.roi_align(data, rois, 2, layout="NHWC")
        return tvm.relax.op.mean(tvm.relax.op.matmul(pooled, tvm.relax.const(WEIGHT)), [1, 2])

    return relax_models.module(body, (DATA.shape, "float32"), ((boxes, 5), "float32"))


@pytest.mark.slow
@pytest.mark.long
def test_the_pipeline_uses_what_was_chosen_in_every_space(tmp_path, monkeypatch):
    # Each default is slow. A candidate of meta-schedule's own has no config.
    defaults = []
    in_this_process(monkeypatch, lambda config: 2 if config in defaults else 1)
    mod, target = head(len(ROIS)), host.cpu_target()
    for task in tasks.model_tasks(mod, target, ROIS)[0]:
        defaults.append(marks.read_marks(Search(task, target).space.default.sch.mod["main"]))
    monkeypatch.setattr(session, "BATCH", 1)
    result = tuning.tune_model(mod, work_dir=tmp_path, trials=6, boxes=ROIS)
    assert [(x.name, x.before, x.after) for x in result.kernels] == [
        (name, 2, 1) for name in ("roi_align", "matmul", "mean")
    ]
    assert [trial.error for trial in result.trials] == [None] * 9

    applied = []
    for module, name in ((pooling, "PoolingSchedule"), (matmul, "tiling")):
        real = getattr(module, name)
        monkeypatch.setattr(
            module, name, lambda *x, real=real: applied.append(vars(x[2])) or real(*x)
        )
    tuned = topi_ext.relax.get_pipeline(target, database=tmp_path)(mod)
    assert all(kernel.tiles in applied for kernel in result.kernels[:2])
    assert database.NOTE_KEY in tuned["mean"].script()
    run = relax_models.load(tvm.compile(tuned, target, relax_pipeline=None))
    pooled = reference("roi_align", DATA, ROIS, 2, layout="NHWC")
    assert_close(run(DATA, ROIS), [(pooled @ WEIGHT).mean((1, 2))])

    again = tuning.tune_model(mod, work_dir=tmp_path, trials=7, boxes=ROIS)
    assert [trial.resumed for trial in again.trials].count(False) == 1

    path = host_folder(tmp_path) / database.RECORDS
    path.write_text(path.read_text().replace('"sum"', '"renamed"'))
    with pytest.warns(UserWarning, match="no longer applies"):
        untuned = topi_ext.relax.get_pipeline(target, database=tmp_path)(mod)
    assert database.NOTE_KEY not in untuned["mean"].script()


def stock_candidate(target):
    *_, task = tasks.model_tasks(head(256), target, None)[0]
    space = Search(task, target).space
    before = task.mod.script()
    (candidate,) = space.propose(1, [], ms.cost_model.RandomModel())
    return task, space, candidate, before


def test_replaying_a_trace_leaves_the_kernel_as_it_was(tmp_path):
    target = host.cpu_target()
    task, space, candidate, before = stock_candidate(target)
    Store(tmp_path, target).append(
        task.mod, candidate.sch, {"task": task.key, "default": False}, [1.0]
    )
    restored = space.restore(*Store(tmp_path, target).records)
    tvm.ir.assert_structural_equal(restored.sch.mod, candidate.sch.mod)
    assert task.mod.script() == before


def test_only_region_operators_are_tuned_with_a_symbolic_count_of_boxes():
    found, skipped = tasks.model_tasks(head("boxes"), host.cpu_target(), ROIS)
    assert skipped == dict.fromkeys(["matmul", "mean"], "its shapes are known only at run time")
    np.testing.assert_array_equal(found[0].problem().inputs[1], ROIS)


@pytest.mark.toolkit
@pytest.mark.slow
@pytest.mark.long
def test_cuda_layers_pass_the_emulation_tuned_or_not():
    # From sm_80 on, some of TVM's candidates copy asynchronously in PTX, which is not emulated.
    target = tvm.target.Target({"kind": "cuda", "arch": "sm_75"})
    task, space, candidate, _ = stock_candidate(target)
    ((data,), (spec,), _), default = task.problem(), space.default.sch.mod
    for mod in (candidate.sch.mod, default, lower(default, target)):
        out = np.full(spec.shape, np.nan, spec.dtype)
        build_emulated(mod["main"], target)(data, out)
        assert_close([out], [data.mean((1, 2))])


def command(capsys, *words):
    status = cli.main([str(word) for word in words])
    return status, *capsys.readouterr()


@pytest.mark.slow
@pytest.mark.long
def test_the_command_tunes_an_onnx_model_for_compile(tmp_path, capsys, monkeypatch):
    in_this_process(monkeypatch)
    nodes = [
        helper.make_node("SpaceToDepth", ["x"], ["deep"], blocksize=2),
        helper.make_node("Relu", ["deep"], ["y"]),
    ]
    model = tmp_path / "[red]model.onnx"
    onnx.save(relax_models.onnx_model(nodes, {"x": (("n", 4, 8, 8), "float32")}), model)
    shape = "--shape", "x=2,4,8,8"
    status, out, _ = command(capsys, "tune", model, *shape, "--trials", 1, "--work-dir", tmp_path)
    assert status == 0
    assert out.count("(default)") == 2
    assert out.splitlines()[-1].startswith("before: ")
    words = "compile", model, *shape, "-o", tmp_path / "model.tar", "--database"
    assert command(capsys, *words, tmp_path)[0] == 0
    assert "no tuning database" in command(capsys, *words, tmp_path / "missing")[2]


def test_the_command_measures_on_the_users_boxes(tmp_path, capsys, monkeypatch):
    measured = []

    def record(_, found):
        measured.append(found[0].problem().inputs)
        return (tuning.KernelResult("roi_align", 1, 0.003, 0.002, {"lanes": 8}, ()),)

    monkeypatch.setattr(session.Session, "run", record)
    np.save(tmp_path / "boxes.npy", ROIS.astype("float64"))
    common = "--boxes", tmp_path / "boxes.npy", "--work-dir", tmp_path
    command(capsys, "tune", "tiny", "layout=NHWC", "--dtype", "float16", *common)
    out = command(capsys, "tune", "roi_pool", "pooled_size=2", "--shape", "data=1,3,9,9", *common)[
        1
    ]
    assert out.endswith("before: 3.000 ms, after: 2.000 ms (1.50x)\n")
    assert [(data.shape, data.dtype) for data, _ in measured] == [
        ((1, 16, 16, 16), "float16"),
        ((1, 3, 9, 9), "float32"),
    ]
    for _, rois in measured:
        np.testing.assert_array_equal(rois, ROIS)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("nothing", "not an ONNX file, a workload (align_box"),
        ("missing.onnx", "No such file"),
        ("roi_align", "needs pooled_size=VALUE"),
        ("roi_align pooled_size=2 --shape data=1,3,8,8", "needs --shape data=... --shape rois=..."),
        ("roi_align pooled_size=2 --shape data=3,8,8 --shape rois=4,5", "data must"),
        ("reorg stride=2 --shape data=1,4,H,W", "must be numbers"),
        ("reorg stride=2 --shape data=99999,4,99998,99998", "GiB"),
        ("tiny --shape data=1,1,1,1", "has its own shapes"),
        ("tiny --boxes pickled.npy", "cannot read boxes"),
        ("tiny --boxes four.npy", "shape (6, 4)"),
        ("tiny --boxes nan.npy", "row 0 of rois has a NaN"),
        ("reorg_yolo --boxes nan.npy", "takes no rois"),
        ("tiny --key board", "go together"),
        ("tiny --tracker 127.0.0.1:9 --key board", "give the target"),
        ("tiny --target aarch64", "RPC tracker"),
    ],
)
def test_the_command_refuses_in_one_line(tmp_path, capsys, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    np.save("pickled", np.array([{"a": 1}]), allow_pickle=True)
    np.save("four", ROIS[:, 1:])
    np.save("nan", ROIS * np.nan)
    status, _, error = command(capsys, "tune", *words.split(), "--work-dir", "tuned")
    assert (status, error.count("\n")) == (1, 1)
    assert message in error
    assert not (tmp_path / "tuned").exists()
