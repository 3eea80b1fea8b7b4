"""The search: what it measures, what it chooses, and what it leaves on disk."""

import dataclasses
import functools
import itertools
import json
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from targets import CUDA, assert_close, compile_for, on_cpu
from tuning_helpers import (
    DATA,
    UNBUILDABLE,
    VALID,
    WRONG,
    Toy,
    host_folder,
    in_this_process,
    toy_rule,
    tune_toy,
)
from tvm.s_tir import meta_schedule as ms
from tvm.target import Target

import topi_ext
from topi_ext import tuning
from topi_ext.compute.program import Program
from topi_ext.compute.roi.reorg import Reorg
from topi_ext.compute.roi.roi_align import RoiAlign
from topi_ext.core.operator import OPERATORS, Operator
from topi_ext.core.spec import Spec
from topi_ext.runtime import build, database, host
from topi_ext.schedules import lower
from topi_ext.schedules.cpu import pooling
from topi_ext.testing import build_emulated, nvcc, random_boxes, reference
from topi_ext.testing.examples import example_arrays
from topi_ext.testing.reference.registry import right_answer
from topi_ext.tuning import problems, tasks
from topi_ext.tuning.search import Search
from topi_ext.tuning.store import Store


def chosen(folder, shape=DATA.shape, operator=None, dtype="float32", target=None):
    look_up = database.Database.open(folder)
    return look_up(operator or Reorg(3), [Spec(shape, dtype)], target or host.cpu_target())


IN_A_NEW_PROCESS = """
import json, sys
sys.modules["torch"] = sys.modules["xgboost"] = None
import numpy as np
import topi_ext
from topi_ext.runtime import build

def spy(kernel, target, tiles, scheduled=build.scheduled):
    print(json.dumps(tiles and vars(tiles)))
    return scheduled(kernel, target, tiles)

build.scheduled = spy
with topi_ext.tuning.use("tuned"):
    np.save("out", topi_ext.roi_align(np.load("data.npy"), np.load("rois.npy"), 5, layout="NHWC"))
"""


def slow_down_the_default(patch):
    """It does its work twenty times, so a search has something to find however noisy the clock."""
    real = pooling.RULE

    def apply(kernel, target, tiles):
        func = real.apply(kernel, target, tiles)
        if tiles != real.default(kernel, target):
            return func
        program = Program()
        with program.loop("again", 20):
            program.add(func.body)
        return func.with_body(program.body)

    patch.setattr(pooling, "RULE", dataclasses.replace(real, apply=apply))


@pytest.mark.slow
@pytest.mark.long
def test_a_real_search_is_used_by_a_new_process(tmp_path, monkeypatch):
    slow_down_the_default(monkeypatch)
    in_this_process(monkeypatch)
    predictions = []
    predict = ms.cost_model.xgb_model.PackSum.predict_with_score
    monkeypatch.setattr(
        ms.cost_model.xgb_model.PackSum,
        "predict_with_score",
        lambda self, scores: predictions.append(len(scores)) or predict(self, scores),
    )
    data = np.random.default_rng(0).standard_normal((1, 20, 24, 64), "float32")
    rois = random_boxes(60, (20, 24), size=(4, 16))
    result = tuning.tune(
        "roi_align", data, rois, 5, layout="NHWC", work_dir=tmp_path / "tuned", trials=6
    )
    assert [trial.default for trial in result.trials] == [True] + [False] * 6
    assert not any(trial.error for trial in result.trials)
    assert predictions, "XGBoost did not run"
    assert result.after < result.before

    np.save(tmp_path / "data", data)
    np.save(tmp_path / "rois", rois[:50])
    monkeypatch.setenv("TOPI_EXT_CACHE", str(tmp_path / "kernels"))
    printed = subprocess.check_output([sys.executable, "-c", IN_A_NEW_PROCESS], cwd=tmp_path)
    assert json.loads(printed) == json.loads(json.dumps(result.kernels[0].tiles))
    wanted = reference("roi_align", data, rois[:50], 5, layout="NHWC")
    assert_close([np.load(tmp_path / "out.npy")], [wanted])


@pytest.mark.slow
@pytest.mark.long
def test_the_cost_model_leads_the_search(tmp_path, monkeypatch):
    toy_rule(monkeypatch, size=range(1, 201))
    sizes = [trial.tiles["size"] for trial in tune_toy(tmp_path, 12).trials]
    assert len(set(sizes)) == 13
    # Of each later batch, three are the model's. It knows that small sizes are slow.
    assert min(sizes[5:8] + sizes[9:12]) > sorted(sizes[:5])[2]
    assert chosen(tmp_path) == Toy(max(sizes))


def test_wrong_and_unbuildable_candidates_are_rejected(tmp_path, monkeypatch):
    def seconds(tiles):
        return 1 if tiles["flaw"] == VALID else 0.1

    toy_rule(monkeypatch, seconds, flaw=(WRONG, UNBUILDABLE))
    result = tune_toy(tmp_path)
    assert {trial.tiles["flaw"]: (trial.seconds, trial.error) for trial in result.trials} == {
        VALID: (1, None),
        WRONG: (None, "it gives wrong numbers"),
        UNBUILDABLE: (None, "no such schedule"),
    }
    assert chosen(tmp_path) is None


def test_a_wrong_default_is_no_yardstick(tmp_path, monkeypatch):
    toy_rule(monkeypatch, default=Toy(flaw=WRONG), size=(1, 2))
    with pytest.raises(ValueError, match="not the reference's"):
        tune_toy(tmp_path)


@pytest.mark.parametrize("lucky_samples", [6, 36], ids=["at first", "until the play-off"])
@pytest.mark.slow
def test_luck_does_not_beat_the_default(tmp_path, monkeypatch, lucky_samples):
    luck = itertools.chain([0.5] * lucky_samples, itertools.cycle([0.9, 1.2]))
    toy_rule(monkeypatch, lambda tiles: 1 if tiles["size"] == 1 else next(luck), size=(1, 2))
    result = tune_toy(tmp_path)
    assert [trial.seconds for trial in result.trials] == [1, 1.05 if lucky_samples == 6 else 0.5]
    assert (result.before, result.after, chosen(tmp_path)) == (1, 1, None)


@pytest.mark.slow
@pytest.mark.long
def test_an_interrupted_search_resumes_past_a_torn_line(tmp_path, monkeypatch):
    toy_rule(monkeypatch, size=range(1, 7))
    seen = []

    def interrupt(trial):
        seen.append(trial)
        if len(seen) == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tune_toy(tmp_path, 5, progress=interrupt)
    for name in (database.RECORDS, database.WORKLOADS):
        path = host_folder(tmp_path) / name
        path.write_bytes(path.read_bytes() + path.read_bytes()[:70])
    assert chosen(tmp_path) is None

    trials = tune_toy(tmp_path, 5).trials
    assert list(trials[:3]) == [dataclasses.replace(trial, resumed=True) for trial in seen]
    assert [trial.resumed for trial in trials[3:]] == [False] * 3
    assert sorted(trial.tiles["size"] for trial in trials) == [1, 2, 3, 4, 5, 6]
    assert chosen(tmp_path) == Toy(6)
    stock = ms.database.JSONDatabase(work_dir=str(host_folder(tmp_path)))
    assert len(stock.get_all_tuning_records()) == 6 + 1


@pytest.mark.slow
def test_records_of_other_targets_and_damaged_lines_do_no_harm(tmp_path, monkeypatch):
    toy_rule(monkeypatch, size=(1, 2))
    tune_toy(tmp_path)
    path = host_folder(tmp_path) / database.RECORDS
    lines = path.read_text().splitlines()
    foreign = json.loads(lines[-1].replace(r"\"size\": 2", r"\"size\": 5"))
    assert foreign != json.loads(lines[-1])
    foreign[1][2] = json.loads(str(CUDA))
    junk = ["", "null", "[0, [1, 2, 3, 4]]", '{"a": 1}', lines[0][:90], json.dumps(foreign)]
    path.write_bytes("\n".join([*lines, *junk]).encode() + b"\n\xff\x00\n")
    assert chosen(tmp_path) == Toy(2)
    with pytest.warns(UserWarning, match="holds nothing for cuda-sm_90"):
        assert chosen(tmp_path, target=CUDA) is None
    assert [trial.resumed for trial in tune_toy(tmp_path).trials] == [True, True]


@pytest.mark.slow
def test_a_choice_serves_the_nearest_size_of_the_same_kernel(tmp_path, monkeypatch):
    toy_rule(monkeypatch, size=(1, 2))
    tune_toy(tmp_path)
    toy_rule(monkeypatch, size=(1, 3))
    tuning.tune("reorg", np.tile(DATA, (4, 1, 1, 1)), 3, work_dir=tmp_path)
    by_images = [chosen(tmp_path, (n, 9, 6, 6)) for n in (1, 3, 16, 17)]
    assert by_images == [Toy(2), Toy(3), Toy(3), None]
    assert chosen(tmp_path, (1, 9, 9, 6), dtype="int32") == Toy(2)
    assert chosen(tmp_path, (1, 18, 6, 6)) is None
    assert chosen(tmp_path, dtype="float16") is None
    assert chosen(tmp_path, operator=Reorg(3, dialect="pixel_unshuffle")) is None


@pytest.mark.slow
def test_use_holds_for_one_thread_and_reuses_its_plans(tmp_path, monkeypatch):
    applied = toy_rule(monkeypatch, size=(1, 41))
    tune_toy(tmp_path)
    applied.clear()
    sources = []

    def work():
        sources.append(build.config_source.get())

    with tuning.use(tmp_path):
        np.testing.assert_array_equal(topi_ext.reorg(DATA, 3), reference("reorg", DATA, 3))
        work()
        for function in (work, tuning.use(tmp_path)(work)):
            thread = threading.Thread(target=function)
            thread.start()
            thread.join()
    work()
    assert applied == [Toy(41)]
    assert sources[0] is not None
    assert sources == [sources[0], None, sources[0], None]


@pytest.mark.slow
def test_tiles_outlive_changes_to_the_space(tmp_path, monkeypatch):
    toy_rule(monkeypatch, size=(1, 7))
    tune_toy(tmp_path / "old")

    def after_editing(old, new):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        path = host_folder(shutil.copytree(tmp_path / "old", folder)) / database.RECORDS
        old, new = old.replace('"', r"\""), new.replace('"', r"\"")
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))
        return chosen(folder)

    toy_rule(monkeypatch, size=(1, 2))
    assert after_editing('"flaw": 0', '"retired": 3') == Toy(7)
    assert after_editing('"flaw": 0', '"flaw": "none"') == Toy(7)
    assert after_editing(', "layout": "NCHW"', "") == Toy(7)
    with pytest.warns(UserWarning, match="do not build"):
        assert after_editing('"flaw": 0', f'"flaw": {UNBUILDABLE}') is None
    assert [trial.tiles["size"] for trial in tune_toy(tmp_path / "old").trials] == [1, 7, 2]


def test_a_database_from_the_first_release_opens_whole():
    """Never write this folder again: it stands for those that users keep."""
    work_dir = Path(__file__).parents[2] / "support/released/tuned_by_0.1"
    (folder,) = (work_dir / "v1").iterdir()
    records = database.read_records(folder)
    assert len(records) == len((folder / database.RECORDS).read_text().splitlines()) == 4
    target = Target({"kind": "llvm", "mtriple": "x86_64-linux-gnu"})
    operator = RoiAlign(3, 0.5, 2, True, layout="NHWC")
    arrays = example_arrays(operator, 32)
    tiles = database.Database.open(work_dir)(operator, [*map(Spec.of, arrays)], target)
    stored = records[-1].note["tiles"]
    kept = stored.keys() & vars(tiles).keys()
    assert kept
    assert all(getattr(tiles, name) == stored[name] for name in kept)
    run = compile_for(functools.partial(on_cpu, config=tiles), operator, arrays)
    assert_close(run(*arrays), right_answer(operator, arrays))


def test_a_search_of_the_first_release_goes_on(tmp_path):
    shutil.copytree(Path(__file__).parents[2] / "support/released/tuned_by_0.1", tmp_path / "old")
    *stored, _ = database.read_records(tmp_path / "old/v1/llvm-x86_64-generic")
    operator = Operator.from_json(json.dumps(stored[0].note["task"]["operator"]))
    task = tasks.array_task(
        operator, [np.zeros(*spec) for spec in stored[0].note["task"]["inputs"]]
    )
    task = dataclasses.replace(task, conditions=stored[0].note["conditions"])
    target, trials = Target({"kind": "llvm", "mtriple": "x86_64-linux-gnu"}), []
    Search(task, target, Store(tmp_path / "old", target), trials.append)
    assert [(x.default, x.seconds, x.tiles["lanes"]) for x in trials] == [
        (x.note["default"], np.median(x.seconds), x.note["tiles"]["lanes"]) for x in stored
    ]


@pytest.mark.slow
def test_the_tuned_kernel_is_the_one_that_a_call_looks_for(tmp_path, monkeypatch):
    in_this_process(monkeypatch)
    random = np.random.default_rng(0)
    boxes, scores = random_boxes(50, (99, 99))[:, 1:].tolist(), random.uniform(size=50)
    channels_last = np.zeros((1, 4, 4, 4), "float16").transpose(0, 3, 1, 2)
    for name, *arguments in [("nms", boxes, scores, 0.4), ("reorg", channels_last, 2)]:
        tuning.tune(name, *arguments, work_dir=tmp_path, trials=1)
        asked = []
        token = build.config_source.set(lambda *query, asked=asked: asked.append(query))
        getattr(topi_ext, name)(*arguments)
        build.config_source.reset(token)
        stored = database.read_records(host_folder(tmp_path))[-1].note["task"]
        assert stored == database.operator_task(*asked[0][:2])


@pytest.mark.parametrize("name", sorted(OPERATORS))
@pytest.mark.slow
def test_every_operator_has_a_space_and_inputs_to_measure_on(name):
    operator = next(OPERATORS[name].variants())
    specs = operator.example_specs(4)
    arrays = problems.realistic_arrays(operator, specs)
    operator.check_values(*arrays)
    inputs, is_right = problems.reference_check(operator, arrays)
    answers = right_answer(operator, inputs)
    assert is_right(answers)
    assert answers[0].any()
    assert not is_right([np.zeros_like(answer) for answer in answers])
    assert Search(tasks.array_task(operator, arrays), host.cpu_target()).space.default.default


@pytest.mark.toolkit
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.slow
@pytest.mark.long
def test_cuda_candidates_pass_nvcc_and_the_emulation(layout):
    operator = RoiAlign((3, 4), 0.5, 2 if layout == "NCHW" else -1, True, layout=layout)
    arrays = example_arrays(operator, 40)
    space = Search(tasks.array_task(operator, arrays), CUDA).space
    # The end of the pool is drawn from the whole space.
    candidate = space.propose(1000, [(space.default, 1)], None)[-1]
    assert not candidate.default
    # Only NCHW stages a patch of the map.
    assert len(candidate.sch.trace.decisions) == len(vars(candidate.config)) - (layout == "NHWC")
    func = lower(candidate.sch.mod["main"], CUDA)
    assert nvcc.compile_source(nvcc.cuda_source(func, CUDA))
    run = compile_for(lambda *_: build_emulated(func, CUDA), operator, arrays)
    assert_close(run(*arrays), right_answer(operator, arrays))


@pytest.mark.gpu
def test_a_search_on_a_gpu(tmp_path):
    import tvm

    data, rois = example_arrays(RoiAlign(7), 64)
    target = Target.from_device(tvm.cuda())
    result = tuning.tune("roi_align", data, rois, 7, work_dir=tmp_path, trials=4, target=target)
    assert [trial.error for trial in result.trials] == [None] * 5


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"trials": 0}, ValueError, "trials must be"),
        ({"target": "c"}, ValueError, "llvm, cuda"),
        ({"target": {"kind": "llvm", "mtriple": "riscv64-linux-gnu"}}, ValueError, "RPC tracker"),
        ({"tracker": "127.0.0.1:1"}, TypeError, "tuning.Tracker"),
        ({"dialect": "nobody's"}, ValueError, "dialect"),
    ],
)
def test_bad_requests_leave_nothing_behind(tmp_path, options, error, message):
    with pytest.raises(error, match=message):
        tune_toy(tmp_path / "new", **options)
    assert not list(tmp_path.iterdir())


def test_folders_that_are_no_database_are_refused(tmp_path):
    with pytest.raises(FileNotFoundError), tuning.use(tmp_path / "missing"):
        pass
    (tmp_path / "v99").mkdir()
    with pytest.raises(ValueError, match="v99 needs a later release"), tuning.use(tmp_path):
        pass
