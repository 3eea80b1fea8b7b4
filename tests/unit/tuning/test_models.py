"""Tuning whole models, and the tune command."""

import copy
import re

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
from topi_ext.tuning.in_model import InModel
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


def tasks_of(mod, target, boxes=None):
    return tasks.model_tasks(topi_ext.relax.FuseKernels(target)(mod), target, boxes)


def made_up_times(patch, whole):
    """Every default takes 2 and every other schedule 1. `whole` is the tuned model's time."""
    defaults = []
    for task in tasks_of(head(len(ROIS)), host.cpu_target(), ROIS)[0]:
        space = Search(task, host.cpu_target()).space
        defaults.append(marks.read_marks(space.default.sch.mod["main"]))
    in_this_process(patch, lambda config: 2 if config in defaults else 1)
    real = InModel._run

    def run(model, build):
        usual = build is model._default
        return {key: 2 if usual else 1 if key else whole for key in real(model, build)}

    patch.setattr(InModel, "_run", run)
    patch.setattr(session, "BATCH", 1)


@pytest.mark.slow
def test_the_pipeline_uses_what_was_chosen_alone_and_in_the_model(tmp_path, monkeypatch):
    made_up_times(monkeypatch, whole=1.5)
    mod, target = head(len(ROIS)), host.cpu_target()
    result = tuning.tune_model(mod, work_dir=tmp_path, trials=4, boxes=ROIS)
    assert [(x.name, x.before, x.after) for x in result.kernels] == [
        (name, 2, 1) for name in ("roi_align", "matmul")
    ]
    assert [trial.error for trial in result.trials] == [None] * 6
    assert (result.model, result.skipped) == ((2, 1.5), {"mean": "it has only one schedule"})

    applied = []
    for module, name in ((pooling, "PoolingSchedule"), (matmul, "tiling")):
        real = getattr(module, name)
        monkeypatch.setattr(
            module, name, lambda *x, real=real: applied.append(vars(x[2])) or real(*x)
        )
    tuned = topi_ext.relax.get_pipeline(target, database=tmp_path)(mod)
    assert all(kernel.tiles in applied for kernel in result.kernels)
    run = relax_models.load(tvm.compile(tuned, target, relax_pipeline=None))
    pooled = reference("roi_align", DATA, ROIS, 2, layout="NHWC")
    assert_close(run(DATA, ROIS), [(pooled @ WEIGHT).mean((1, 2))])

    again = tuning.tune_model(mod, work_dir=tmp_path, trials=5, boxes=ROIS)
    assert [trial.resumed for trial in again.trials].count(False) == 1


@pytest.mark.slow
def test_quicker_kernels_are_refused_if_the_model_is_no_quicker(tmp_path, monkeypatch):
    made_up_times(monkeypatch, whole=2.1)
    result = tuning.tune_model(head(len(ROIS)), work_dir=tmp_path, trials=2, boxes=ROIS)
    assert min(trial.seconds for trial in result.trials) == 1
    assert (result.model, [x.tiles for x in result.kernels]) == ((2, 2), [None, None])
    chosen = [x.note for x in database.read_records(host_folder(tmp_path)) if x.note.get("chosen")]
    assert [note["default"] for note in chosen] == [True, True]


def test_a_stored_trace_of_tvms_own_primitives_is_replayed(tmp_path):
    mod, target = head(len(ROIS)), host.cpu_target()
    mean = topi_ext.relax.FuseKernels(target)(mod)["mean"]
    sch = tvm.s_tir.Schedule(database.as_main(copy.deepcopy(mean)))
    sch.parallel(sch.get_loops(sch.get_sblock("sum"))[0])
    note = {"task": database.function_task(mean), "default": False, "chosen": True}
    Store(tmp_path, target).append(database.as_main(mean), sch, note, [1.0])
    tuned = topi_ext.relax.get_pipeline(target, database=tmp_path)(mod)
    assert database.NOTE_KEY in tuned["mean"].script()
    run = relax_models.load(tvm.compile(tuned, target, relax_pipeline=None))
    pooled = reference("roi_align", DATA, ROIS, 2, layout="NHWC")
    assert_close(run(DATA, ROIS), [(pooled @ WEIGHT).mean((1, 2))])

    path = host_folder(tmp_path) / database.RECORDS
    path.write_text(path.read_text().replace('"sum"', '"renamed"'))
    with pytest.warns(UserWarning, match="no longer applies"):
        untuned = topi_ext.relax.get_pipeline(target, database=tmp_path)(mod)
    assert database.NOTE_KEY not in untuned["mean"].script()


def test_only_region_operators_are_tuned_with_a_symbolic_count_of_boxes():
    found, skipped = tasks_of(head("boxes"), host.cpu_target(), ROIS)
    assert skipped["matmul"] == "its shapes are known only at run time"
    assert [task.name for task in found] == ["roi_align"]
    np.testing.assert_array_equal(found[0].problem().inputs[1], ROIS)


@pytest.mark.toolkit
@pytest.mark.slow
@pytest.mark.long
def test_cuda_layers_pass_the_emulation_tuned_or_not():
    target = tvm.target.Target({"kind": "cuda", "arch": "sm_75"})
    *_, task = tasks_of(head(256), target)[0]
    space = Search(task, target).space
    (candidate,) = space.propose(1, [], ms.cost_model.RandomModel())
    (data, panels), (spec,), _ = task.problem()
    for mod in (
        space.default.sch.mod,
        *(lower(x.sch.mod, target) for x in (space.default, candidate)),
    ):
        out = np.full(spec.shape, np.nan, spec.dtype)
        build_emulated(mod["main"], target)(data, panels, out)
        assert_close([out], [data @ panels[0, :, :8]])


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
    assert out.count("(default)") == 1
    assert re.fullmatch(r"before: .*, for the whole model", out.splitlines()[-1])
    words = "compile", model, *shape, "-o", tmp_path / "model.tar", "--database"
    assert command(capsys, *words, tmp_path)[0] == 0
    assert "no tuning database" in command(capsys, *words, tmp_path / "missing")[2]


def test_the_command_measures_on_the_users_boxes(tmp_path, capsys, monkeypatch):
    measured = []

    def record(_, found):
        measured.append(found[0].problem().inputs)
        kernel = tuning.KernelResult("roi_align", 1, 0.003, 0.002, {"lanes": 8}, ())
        return tuning.Result((kernel,), {})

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
        ("nothing", "not a model's file, a workload (align_box"),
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
