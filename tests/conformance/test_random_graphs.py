"""Seeded random graphs against onnxruntime."""

import numpy as np
import pytest
from graphs import onnxruntimes, run_together
from random_graphs import Drawn

GRAPHS = 5


def pytest_generate_tests(metafunc):
    more = range(1, 60 if metafunc.config.getoption("exhaustive") else 12)
    metafunc.parametrize("batch", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in more)])


def test_random_graphs_match_onnxruntime(batch):
    seeds = range(batch * GRAPHS, (batch + 1) * GRAPHS)
    protos, feeds = [], []
    for seed in seeds:
        drawn = Drawn(seed)
        sides = drawn.random.integers(9, 34, 2).tolist()
        protos.append(drawn.model(sides if seed % 2 else [f"h{seed}", f"w{seed}"]))
        feeds.append({"x": drawn.random.standard_normal((1, drawn.channels, *sides), "float32")})
    for seed, proto, own, actual in zip(
        seeds, protos, feeds, run_together(protos, feeds), strict=True
    ):
        for got, wanted in zip(actual, onnxruntimes(proto, own), strict=True):
            allowed = 2e-4 * max(np.abs(wanted).max(), 1)
            np.testing.assert_allclose(got, wanted, 0, allowed, err_msg=f"seed {seed}", strict=True)
