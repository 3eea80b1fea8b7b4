"""One body for every operator, dialect, layout and target."""

from collections import defaultdict

import numpy as np
import pytest
from recorded import CASES
from targets import TARGETS, assert_close, compile_for, describe, variants

from topi_ext.core.operator import OPERATORS
from topi_ext.testing.examples import example_arrays
from topi_ext.testing.reference.registry import right_answer

#: Below every vector width, a multiple of all of them, and past every tile with a remainder.
CHANNELS = (3, 16, 70)


def thinned(operators):
    """Every variant of a default dialect. Of another, one for each mode and layout, in turn."""
    groups = defaultdict(list)
    for operator in operators:
        settings = operator.settings()
        is_default = settings.get("dialect") == getattr(type(operator), "dialect", None)
        key = operator.name, *map(settings.get, ("dialect", "mode", "layout"))
        groups[operator if is_default else key].append(operator)
    return [group[number % len(group)] for number, group in enumerate(groups.values())]


def pytest_generate_tests(metafunc):
    if "channels" in metafunc.fixturenames:
        every = metafunc.config.getoption("exhaustive")
        cases, seen = [], set()
        for number, operator in enumerate(variants() if every else thinned(variants())):
            # `make test` takes each forward operator once, and leaves the rest to CI.
            marks = [pytest.mark.slow] * (operator.name.endswith("_grad") or operator.name in seen)
            seen.add(operator.name)
            for channels in CHANNELS if every else [CHANNELS[number % len(CHANNELS)]]:
                label = f"{describe(operator)}-{channels}"
                cases.append(pytest.param(operator, channels, id=label, marks=marks))
        metafunc.parametrize(("operator", "channels"), cases)


def hostile(rois):
    """Rows that the array API would refuse, and that a kernel must answer with zeros."""
    rows = np.tile(np.float32([0, 1, 1, 30, 30]), (7, 1))
    rows[:3, 0] = 2, 1e6, np.nan
    rows[3:6, 1:] = [np.nan, 1, 30, 30], [1, 1, np.inf, 30], [1, -np.inf, 30, np.nan]
    return np.concatenate([rows, rois])


@pytest.mark.parametrize("target", TARGETS)
def test_matches_reference(target, operator, channels):
    arrays = example_arrays(operator, channels)
    run = compile_for(target, operator, arrays)
    assert_close(run(*arrays), right_answer(operator, arrays))
    if operator.pattern == "pooling" and operator.inputs[-1].name == "rois":
        # A CPU kernel reads the map another way when there are few boxes, or none.
        for rois in (hostile(arrays[-1]), arrays[-1][3:4], arrays[-1][:0]):
            inputs = [*arrays[:-1], rois]
            assert_close(run(*inputs), right_answer(operator, inputs))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_matches_recorded_engine(target, case):
    run = compile_for(target, OPERATORS[case.op](**case.kwargs), case.arrays, fixed_shapes=True)
    assert_close(run(*case.arrays), [case.expected])
