"""Kernels on disk: reused when valid, and rebuilt, never run, when not."""

import dataclasses
import subprocess
import sys

import numpy as np
import pytest
from tvm.target import Target

import topi_ext
from topi_ext.core.operator import OPERATORS
from topi_ext.dialects.tables import ROI_POOL, RoiPoolDialect
from topi_ext.runtime import build, cache, cpu, host
from topi_ext.testing import random_boxes, reference

DATA = np.random.default_rng(0).standard_normal((1, 4, 6, 20), "float32")


class Program:
    """Runs an operator as a new process would, and counts the builds."""

    def __init__(self, monkeypatch, folder):
        self.builds, self.folder, original = 0, folder, build.build_module

        def counted(*arguments):
            self.builds += 1
            return original(*arguments)

        monkeypatch.setattr(build, "build_module", counted)
        monkeypatch.setenv("TOPI_EXT_CACHE", str(folder))

    def run(self, operator="reorg", *arguments, **options):
        cpu._shortcut.cache_clear()
        build.plan.cache_clear()
        build.cached_kernel.cache_clear()
        arguments = arguments or (DATA, 2)
        result = getattr(topi_ext, operator)(*arguments, **options)
        np.testing.assert_array_equal(result, reference(operator, *arguments, **options))


@pytest.fixture
def program(monkeypatch, tmp_path):
    return Program(monkeypatch, tmp_path / "a cache; it's $(here)")


def test_a_stored_kernel_is_reused(program):
    data = np.random.default_rng(0).standard_normal((1, 9, 9, 64), "float32")
    rois = np.tile(random_boxes(4, (9, 9), size=(2, 8)), (3, 1))
    for _ in range(2):
        program.run("roi_pool", data, rois, 56, layout="NHWC")
    assert program.builds == 1


@pytest.mark.parametrize(
    "damage",
    [
        lambda code: code[: len(code) // 2],
        lambda code: b"",
        lambda code: code.replace(b" add ", b" sub "),
    ],
    ids=["cut", "empty", "edited"],
)
def test_a_damaged_entry_is_rebuilt_and_replaced(program, damage):
    program.run()
    (entry,) = program.folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    program.run()
    program.run()
    assert program.builds == 2


def test_another_kernels_entry_is_not_run(program):
    program.run()
    (first,) = program.folder.iterdir()
    program.run(dialect="focus")
    (second,) = set(program.folder.iterdir()) - {first}
    second.replace(first)
    program.run()
    assert program.builds == 3


def test_another_cpu_or_version_gets_its_own_entry(program, monkeypatch):
    program.run()
    monkeypatch.setattr(host, "cpu_target", lambda: Target("llvm"))
    program.run()
    monkeypatch.setattr(cache, "_compiler", lambda: "another version")
    program.run()
    assert program.builds == len(list(program.folder.iterdir())) == 3


def test_a_cache_that_cannot_be_written_is_done_without(program):
    # A file in the folder's place stops even root, whom permissions would not.
    program.folder.write_text("in the way")
    program.run()
    program.run()
    assert program.builds == 2


@pytest.mark.slow
def test_processes_share_the_cache(program):
    script = (
        "import numpy, topi_ext; print(topi_ext.reorg(numpy.ones((1, 4, 6, 20), 'f'), 2).sum())"
    )
    script = f"import sys; sys.modules['torch'] = None; {script}"
    racing = [
        subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) for _ in "abc"
    ]
    assert [process.communicate(timeout=200)[0] for process in racing] == [b"480.0\n"] * 3
    program.run()
    assert (program.builds, len(list(program.folder.iterdir()))) == (0, 1)


def test_an_edited_dialect_gets_a_new_kernel(monkeypatch):
    rois = np.float32([[0, 0, 1, 3, 5]])
    for y_first in (True, False):
        monkeypatch.setitem(ROI_POOL, "mine", RoiPoolDialect(y_first=y_first))
        expected = reference("roi_pool", DATA, rois, 2, dialect="mine")
        np.testing.assert_array_equal(topi_ext.roi_pool(DATA, rois, 2, dialect="mine"), expected)


def test_an_edited_operator_gets_a_new_kernel(monkeypatch):
    monkeypatch.setitem(OPERATORS, "edited", None)
    for reducer, right in (("max", DATA.max((2, 3))), ("mean", DATA.mean((2, 3)))):

        class Edited(OPERATORS["roi_pool"]):
            name, reduces = "edited", reducer

            def geometry(self, *inputs):
                return dataclasses.replace(super().geometry(*inputs), reducer=self.reduces)

        result = topi_ext.edited(DATA, [[0, 0, 0, 19, 5]], 1)
        np.testing.assert_allclose(result[..., 0, 0], right, atol=1e-6)
