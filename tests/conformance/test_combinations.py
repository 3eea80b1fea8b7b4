"""Dtype, layout, channels and bins, drawn together."""

import numpy as np
import pytest
from targets import assert_close, compile_for, describe, on_cpu_fenced

from topi_ext.core.checks import FLOAT_DTYPES, LAYOUTS
from topi_ext.core.operator import OPERATORS
from topi_ext.testing.examples import example_arrays
from topi_ext.testing.reference.registry import right_answer

#: Below, at and above each vector width.
CHANNELS = (1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 31, 32, 33, 65)
KINDS = (
    ("roi_pool", ()),
    ("roi_align", (2,)),
    ("ps_roi_pool", ()),
    ("roi_align", (-1,)),
    ("roi_pool_grad", ()),
    ("roi_align_grad", (2,)),
)


def drawn(seed):
    random, (name, settings) = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    bins = tuple(random.choice((1, 1, 2, 3, 7), 2).tolist())
    operator = OPERATORS[name](bins, 0.25, *settings, layout=str(random.choice(LAYOUTS)))
    channels, dtype = int(random.choice(CHANNELS)), str(random.choice(FLOAT_DTYPES))
    label = f"{describe(operator)}-{channels}-{dtype}"
    return pytest.param(operator, channels, dtype, id=label)


@pytest.mark.parametrize(
    ("operator", "channels", "dtype"),
    [(OPERATORS["roi_pool"](1, layout="NHWC"), 2, "bfloat16"), *map(drawn, range(60))],
)
@pytest.mark.slow
def test_matches_reference(operator, channels, dtype):
    arrays = example_arrays(operator, channels, dtype)
    result = compile_for(on_cpu_fenced, operator, arrays)(*arrays)
    assert_close(result, right_answer(operator, arrays))
