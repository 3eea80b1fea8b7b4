"""The CUDA product under any tiles of its space, on the emulation."""

import itertools
import random

import numpy as np
import pytest
from targets import CUDA
from tvm import te

from topi_ext.compute.nn import conv, matmul
from topi_ext.core.spec import as_index
from topi_ext.schedules import marks
from topi_ext.schedules.cuda import tiling
from topi_ext.testing import build_emulated, nvcc

pytestmark = [pytest.mark.toolkit, pytest.mark.slow]

#: Inputs, outputs, dtype, and whether the height and the width are known only at run time.
LAYERS = [
    (12, 40, "float32", False),
    (3, 18, "float32", False),
    (32, 64, "float32", True),
    (8, 7, "float64", False),
]


def convolution(inputs, outputs, dtype, is_dynamic):
    plane = [te.var(name, "int64") for name in "hw"] if is_dynamic else [9, 11]
    shapes = (2, *plane, inputs), (-(-outputs // matmul.PANEL), 9 * inputs, matmul.PANEL)
    data, panels = (te.placeholder([*map(as_index, shape)], dtype) for shape in shapes)
    window = conv.Window((3, 3), (1, 1), (1, 1, 1, 1), (1, 1))
    sums = conv.conv2d(data, panels, window, [*data.shape[:3], as_index(outputs)])
    out = te.compute(sums.shape, lambda *at: sums(*at) + at[3].astype(dtype), "out")
    return te.create_prim_func([data, panels, out])


@pytest.mark.parametrize("draw", range(3))
@pytest.mark.parametrize("layer", LAYERS, ids=str)
def test_any_tiles_give_the_direct_sum(layer, draw):
    inputs, outputs, dtype, _ = layer
    choose, numbers = random.Random(f"{layer} {draw}").choice, np.random.default_rng(draw)
    config = {name: choose(values) for name, values in tiling.SPACE.items()} if draw else {}
    func = marks.scheduled(convolution(*layer), CUDA, config, own_weights=False)
    data = numbers.integers(-4, 5, (2, 9, 11, inputs)).astype(dtype)
    weight = numbers.integers(-4, 5, (3, 3, inputs, outputs)).astype(dtype)
    padded = np.pad(data, [(0, 0), (1, 1), (1, 1), (0, 0)])
    taps = itertools.product(range(3), repeat=2)
    expected = sum(padded[:, y : y + 9, x : x + 11] @ weight[y, x] for y, x in taps)
    out = np.full_like(expected, np.nan)
    panels = matmul.pack_array(weight.reshape(-1, outputs))
    build_emulated(func, CUDA, orders=3)(data, panels, out)
    np.testing.assert_array_equal(out, expected + np.arange(outputs))
    if not draw:
        (kernel,) = nvcc.compile_source(nvcc.cuda_source(func, CUDA)).values()
        assert not kernel.spill_bytes and not kernel.stack_bytes
