"""A pixel that a sample does not read stays out of its result and its gradient."""

import numpy as np
import pytest
from targets import TARGETS, compile_for, describe

import topi_ext
from topi_ext.core.operator import OPERATORS
from topi_ext.testing.examples import example_arrays
from topi_ext.testing.reference.registry import right_answer

ALIGN = OPERATORS["roi_align"]


def ones_but(value, y, x):
    data = np.ones((1, 1, 4, 4), "float32")
    data[0, 0, y, x] = value
    return data


@pytest.mark.parametrize("mode", ["avg", "max"])
def test_a_box_outside_the_map_is_zero(mode):
    result = topi_ext.roi_align(
        ones_but(np.nan, 3, 3), [[0, 100, 100, 104, 104]], 1, 1, 2, mode=mode
    )
    assert result.item() == 0


def test_an_infinity_stays_one():
    result = topi_ext.roi_align(ones_but(np.inf, 2, 2), [[0, 1.6, 1.6, 2.4, 2.4]], 1, 1, 2, True)
    assert result.item() == np.inf


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "operator",
    [
        ALIGN((3, 5), 0.25, 2, True),
        ALIGN((3, 5), 0.25, -1, True, layout="NHWC"),
        OPERATORS["roi_align_grad"]((3, 5), 0.25, 2, True),
        *(
            pytest.param(operator, marks=pytest.mark.slow)
            for operator in (
                ALIGN((3, 5), 0.25, -1),
                ALIGN((3, 5), 0.25, 3, layout="NHWC"),
                OPERATORS["roi_align_grad"]((3, 5), 0.25, -1, layout="NHWC"),
                OPERATORS["ps_roi_align"]((3, 4), 0.25, 2),
                OPERATORS["roi_pool"](3, 0.25, mode="bilinear", dialect="openvino"),
                OPERATORS["ps_roi_pool"](3, 0.25, mode="bilinear", spatial_bins=2, dialect="dldt"),
                OPERATORS["multiscale_roi_align"](3, (1 / 4, 1 / 8), 2, canonical_size=128),
            )
        ),
    ],
    ids=describe,
)
@pytest.mark.slow
def test_scattered_nans_and_infinities(target, operator):
    first, *others, rois = example_arrays(operator, 20)
    random = np.random.default_rng(0)
    first.flat[random.choice(first.size, first.size // 99)] = [np.nan, np.inf, -np.inf]
    run = compile_for(target, operator, [first, *others, rois])
    # With few boxes a CPU kernel takes another loop nest.
    for boxes in [rois] if operator.name.endswith("grad") else [rois, rois[3:4]]:
        (result,), (expected,) = (
            run(first, *others, boxes),
            right_answer(operator, [first, *others, boxes]),
        )
        np.testing.assert_allclose(result, expected, 1e-4, 1e-4, equal_nan=True)
