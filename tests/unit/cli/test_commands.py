"""topi-ext demo, bench and info."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from topi_ext.bench import baselines, measure, memory, operators
from topi_ext.bench.workloads import WORKLOADS
from topi_ext.cli import bench, main
from topi_ext.core.operator import OPERATORS
from topi_ext.core.spec import Spec


def test_info_reports_the_machine(capsys):
    assert main(["info"]) == 0
    facts = {line[:16].strip(): line[16:] for line in capsys.readouterr().out.splitlines()}
    assert facts["apache-tvm"].startswith("0.27")
    assert int(facts["threads"]) >= 1
    assert facts["vector width"].endswith("bits")
    assert facts["cuda"] and facts["kernel cache"]


@pytest.mark.slow
def test_demo_pools_the_users_boxes_and_draws_them(tmp_path, capsys):
    photo, picture = tmp_path / "a photo.png", tmp_path / "out.png"
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (40, 50), "uint8")).save(photo)
    boxes = ["--box", "2", "3", "30", "33", "--box", "-5", "10", "70", "20.5"]
    assert main(["demo", str(photo), *boxes, "-o", str(picture)]) == 0
    report = capsys.readouterr().out
    assert "50 x 40 pixels, 2 boxes" in report
    assert report.count("matches its reference") == report.count("stock TVM") == 2
    assert Image.open(picture).width > 500


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["demo", "missing.png"], "missing.png"),
        (["demo", __file__], "cannot identify image file"),
        (["demo", __file__, "-o", __file__], "would overwrite the input"),
        (["demo", "--box", "0", "0", "nan", "9"], "NaN or infinite"),
        (["bench", "align"], "no workload 'align'; choose from all, operators"),
        (["bench", "--threads", "9999"], "--threads must be at most"),
    ],
)
def test_a_mistake_gets_one_line(words, message, capsys):
    assert main(words) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("topi-ext: error: ")
    assert message in line


@pytest.fixture
def small_bench(monkeypatch):
    small = replace(WORKLOADS["pool_vgg"], shape=(1, 16, 38, 50), boxes=6)
    monkeypatch.setitem(operators.CASES, "pool_vgg", lambda n: operators._against_all(small, n))
    monkeypatch.setattr(baselines, "ON_ARRAYS", {"tvm": baselines.stock_tvm, "absent": None})
    monkeypatch.setattr(baselines, "IN_A_NETWORK", {})
    monkeypatch.setattr(measure, "PAUSE_SECONDS", 0)
    return ["bench", "pool_vgg", "--threads", "1", "--rounds", "1"]


@pytest.mark.slow
def test_bench_prints_json_and_shows_progress_apart(small_bench, capsys):
    assert main([*small_bench, "--json"]) == 0
    output = capsys.readouterr()
    (result,) = json.loads(output.out)["results"]
    ours, stock, _, floor = result["times"]
    assert (stock["contender"], floor["contender"]) == ("stock TVM", "memory floor")
    assert ours["speedup"] == stock["median_ms"] / ours["median_ms"]
    assert "pool_vgg" in output.err


@pytest.mark.slow
def test_bench_prints_a_table(small_bench, capsys):
    assert main(small_bench) == 0
    assert "stock TVM" in capsys.readouterr().out


def test_bench_will_not_time_wrong_numbers(monkeypatch, capsys):
    wrong = measure.Contender("guess", lambda: [1.0], lambda got: measure.assert_close(got, [2.0]))
    monkeypatch.setitem(bench.SUITES, "faulty", {"guess": lambda _: measure.Case([wrong])})
    assert main(["bench", "faulty"]) == 1
    assert "guess gives wrong numbers" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["align_box", "pool_vgg", "ps_rfcn"])
def test_scratch_memory_stays_under_one_copy_of_the_map(name):
    workload = WORKLOADS[name]
    specs = [Spec(workload.shape, "float32"), Spec((workload.boxes, 5), "float32")]
    scratch = memory.scratch_bytes(OPERATORS[workload.operator](**workload.settings), specs, 2)
    tables = 1024 * workload.boxes
    assert 0 < scratch < 4 * np.prod(workload.shape) + tables
