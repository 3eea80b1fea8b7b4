"""Where a compiled model's time goes, kernel by kernel."""

import collections
import itertools
import math
import statistics
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from topi_ext.compute.nn.matmul import PANEL
from topi_ext.compute.nn.winograd import matrix_count
from topi_ext.executor.host import Step
from topi_ext.library.signature import checked_feeds
from topi_ext.models.compiled import CompiledModel

#: The lengths of a panel's lines.
_LINES = (PANEL, 2 * PANEL, 4 * PANEL)


class KernelTime(NamedTuple):
    name: str
    #: Of its result. A size that varies is None.
    shape: tuple[int | None, ...]
    calls: int
    milliseconds: float
    #: None unless it is one convolution or matmul. Winograd's is that of the direct sum.
    gflops: float | None


def profile(
    model: CompiledModel, feeds: Mapping[str, np.ndarray], runs: int = 5
) -> list[KernelTime]:
    """The slowest first. Each time is the median over `runs` of all calls in a run."""
    seconds: dict[Any, list[float]] = collections.defaultdict(lambda: [0.0] * runs)
    calls: collections.Counter[Any] = collections.Counter()
    operations: collections.Counter[Any] = collections.Counter()
    for run in range(runs):
        for step, elements, elapsed in _timed_steps(model, feeds):
            key = _label(step), step.shapes[-1]
            seconds[key][run] += elapsed
            calls[key] += 1
            operations[key] += 2 * _terms(key[0], step.shapes) * elements
    rows = []
    for key, times in seconds.items():
        median = statistics.median(times)
        rate = operations[key] / runs / median / 1e9 if operations[key] else None
        rows.append(KernelTime(key[0], key[1], calls[key] // runs, median * 1e3, rate))
    return sorted(rows, key=lambda row: -row.milliseconds)


def _timed_steps(
    model: CompiledModel, feeds: Mapping[str, np.ndarray]
) -> list[tuple[Step, int, float]]:
    """Each call of a kernel in one run: its step, the elements of its result, and its seconds."""
    engine, inputs = model.started(), checked_feeds(model.get_inputs(), feeds)
    ends = [(0, 0, time.perf_counter())]
    engine(inputs, lambda step, elements: ends.append((step, elements, time.perf_counter())))
    steps = model.code.host.steps
    return [(steps[n], count, end - last[2]) for last, (n, count, end) in itertools.pairwise(ends)]


def _label(step: Step) -> str:
    counts = [*map(matrix_count, ("float32", "int16"))]
    has_matrices = any(len(x) == 4 and x[0] in counts and x[3] in _LINES for x in step.shapes)
    is_winograd = "conv2d" in step.kernel and has_matrices
    return f"winograd_{step.kernel.removeprefix('fused_')}" if is_winograd else step.kernel


def _terms(name: str, given: Sequence[Sequence[int | None]]) -> int:
    """The terms of each sum, read from the shape of the weights. 0 if it varies, or for a chain."""
    shapes = [[size or 0 for size in shape] for shape in given]
    if name.count("conv2d") + name.count("matmul") > 1:
        terms = 0
    elif "depthwise" in name:
        terms = next((math.prod(shape[:2]) for shape in shapes if len(shape) == 3), 0)
    elif "conv2d" in name or "matmul" in name:
        # Panels are (*batch, columns / 16, steps, 16 * terms), and follow the lhs's tensors.
        count = -(-shapes[-1][-1] // PANEL)
        panels = [
            shape
            for shape in shapes[1:-1]
            if len(shape) >= 3 and shape[-3] == count and shape[-1] in _LINES
        ]
        terms = max((shape[-2] * shape[-1] // PANEL for shape in panels), default=0)
        terms *= 9 if name.startswith("winograd") else 1
    else:
        terms = 0
    return terms
