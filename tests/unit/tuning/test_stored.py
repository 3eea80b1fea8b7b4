"""Databases of both conventions that a release wrote. Never write them again: users keep such."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import relax_models
import tvm
from targets import assert_close
from tvm import relax
from tvm.target import Target

import topi_ext.relax
from topi_ext.compute.roi.reorg import Reorg
from topi_ext.core.spec import Spec
from topi_ext.runtime import database
from topi_ext.testing import reference

RELEASED = Path(__file__).parents[2] / "support/released"
#: Both hold the reorg below, and the first also the convolution. `tune_tir` wrote the second.
TUNED, TRACES = RELEASED / "tuned_by_b64c2f2", RELEASED / "traces_by_b64c2f2"
TARGET = Target({"kind": "llvm", "mtriple": "x86_64-linux-gnu"})
DATA = np.random.default_rng(0).standard_normal((1, 8, 6, 6), "float32")


def lanes(work_dir, stride=2):
    config = database.Database.open(work_dir)(Reorg(stride), [Spec.of(DATA)], TARGET)
    return config and config.lanes


def test_every_record_is_read():
    (folder,) = (TUNED / "v1").iterdir()
    lines = (folder / database.RECORDS).read_text().splitlines()
    assert len(database.read_records(folder)) == len(lines)


@pytest.mark.parametrize("work_dir", [TUNED, TRACES], ids=["tune", "tune_tir"])
def test_the_choice_serves_its_operator_alone(work_dir):
    assert lanes(work_dir) == 32
    assert lanes(work_dir, stride=1) is None


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("work_dir", [TUNED, TRACES], ids=["tune", "tune_tir"])
def test_a_model_compiles_with_it(work_dir):
    def body(x):
        weight = relax.const(np.ones((8, 8, 1, 1), "float32"))
        return topi_ext.relax.reorg(relax.op.nn.conv2d(x, weight), 2)

    mod = relax_models.module(body, (DATA.shape, "float32"))
    pipeline = topi_ext.relax.get_pipeline(TARGET, database=work_dir)
    run = relax_models.load(tvm.compile(mod, TARGET, relax_pipeline=pipeline))
    assert_close(run(DATA), [reference("reorg", DATA.sum(1, keepdims=True).repeat(8, 1), 2)])


def test_the_quickest_trace_is_taken_and_our_own_choice_goes_first(tmp_path):
    folder = shutil.copytree(TRACES, tmp_path / "both")
    path = folder / database.RECORDS
    default, other = map(json.loads, path.read_text().splitlines())
    default[1][1] = [1e-6]
    path.write_text("\n".join([json.dumps(default), "[0, [torn", json.dumps(other)]))
    assert lanes(folder) not in (None, 32)
    default[1][1] = [database.FAILED]
    path.write_text(json.dumps(default))
    with pytest.warns(UserWarning, match="holds nothing"):
        assert lanes(folder) is None
    default[1][1] = [1e-6]
    path.write_text(json.dumps(default))
    shutil.copytree(TUNED / "v1", folder / "v1")
    assert lanes(folder) == 32
