"""An operator takes the same arguments wherever it is offered."""

import dataclasses
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import topi_ext
from topi_ext.core.operator import OPERATORS

ROOT = Path(__file__).parents[2]
NAMES = [name for name in topi_ext.__all__ if name in OPERATORS]


def parameters(function):
    listed = inspect.signature(function).parameters.values()
    return [(p.name, p.kind, p.default) for p in listed if p.name != "out"]


@pytest.mark.parametrize("name", NAMES)
def test_arrays_and_declarations_agree(name):
    assert parameters(getattr(topi_ext, name)) == parameters(getattr(topi_ext.compute, name))


@pytest.mark.parametrize("name", NAMES)
def test_defaults_are_the_operators_own(name):
    """The Relax emitters, tuning and export take theirs from the operator's fields."""
    fields = {field.name: field.default for field in dataclasses.fields(OPERATORS[name])}
    offered = {
        setting: default
        for setting, _, default in parameters(getattr(topi_ext, name))
        if setting in fields and default is not inspect.Parameter.empty
    }
    assert offered == {setting: fields[setting] for setting in offered}


@pytest.mark.parametrize("name", NAMES)
def test_each_has_an_emitter_and_a_schedule_for_each_target(name):
    assert name in topi_ext.relax.__all__
    assert parameters(getattr(topi_ext.relax, name)) == parameters(getattr(topi_ext.compute, name))
    for target in (topi_ext.schedules.cpu, topi_ext.schedules.cuda):
        assert f"schedule_{name.removesuffix('_grad')}" in target.__all__


def test_the_registry_gives_each_list_of_names():
    assert topi_ext.compute.__all__ == NAMES
    assert set(NAMES) <= set(dir(topi_ext.relax))
    for target in (topi_ext.schedules.cpu, topi_ext.schedules.cuda):
        assert all(getattr(target, name).__name__ == name for name in target.__all__)
        assert set(target.__all__) <= set(dir(target))
        for name in ("schedule_nothing", "schedule_roi_align_grad", "roi_align"):
            with pytest.raises(AttributeError, match=f"'{target.__name__}' has no attribute"):
                getattr(target, name)


@pytest.mark.slow
def test_mypy_sees_every_signature(tmp_path):
    modules = ("topi_ext", "topi_ext.compute", "topi_ext.relax")
    lines = [f"reveal_type({module}.{name})" for module in modules for name in NAMES]
    schedules = [f"reveal_type(topi_ext.schedules.{x}.schedule_nms)" for x in ("cpu", "cuda")]
    program = [f"import {', '.join(modules)}", *lines, *schedules]
    (tmp_path / "user.py").write_text("\n".join(program))
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "user.py"],
        capture_output=True,
        text=True,
        cwd=ROOT,
    )
    assert len(re.findall(r'Revealed type is "def \((?!\*)\w+: ', done.stdout)) == len(lines), done
    assert len(re.findall(r'Revealed type is "def \(Any.*, Any.*str', done.stdout)) == 2, done
