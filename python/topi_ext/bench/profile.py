"""Where a compiled model's time goes, kernel by kernel."""

import collections
import math
import statistics
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tvm
from tvm.runtime.vm import VMInstrumentReturnKind

from topi_ext.compute.nn.matmul import PANEL
from topi_ext.compute.nn.winograd import MATRICES
from topi_ext.models import Model
from topi_ext.runtime import threads


class KernelTime(NamedTuple):
    name: str
    #: Of its result.
    shape: tuple[int, ...]
    calls: int
    milliseconds: float
    #: None unless it is a convolution or a matmul. Winograd's is that of the direct sum.
    gflops: float | None


def profile(model: Model, feeds: Mapping[str, np.ndarray], runs: int = 5) -> list[KernelTime]:
    """The slowest first. Each time is the median over `runs` of all calls in a run."""
    seconds: dict[Any, list[float]] = collections.defaultdict(lambda: [0.0] * runs)
    calls: collections.Counter[Any] = collections.Counter()
    operations: dict[Any, float] = {}
    started, run = 0.0, 0

    def observe(_: Any, name: str, before: bool, __: Any, *arguments: Any) -> int:
        nonlocal started
        elapsed = time.perf_counter() - started
        shapes = (
            []
            if before
            else [tuple(x.shape) for x in arguments if isinstance(x, tvm.runtime.Tensor)]
        )
        if shapes and not name.startswith(("vm.builtin", "shape_func", "loop", "branch")):
            if "conv2d" in name and any(
                len(x) == 4 and x[::3] == (MATRICES, PANEL) for x in shapes
            ):
                name = f"winograd_{name.removeprefix('fused_')}"
            key = name, shapes[-1]
            seconds[key][run] += elapsed
            calls[key] += 1
            operations[key] = operations.get(key, 0) + _operations(name, shapes)
        started = time.perf_counter()
        return VMInstrumentReturnKind.NO_OP

    machine = model.new_machine()
    machine.set_instrument(observe)
    tensors = [tvm.runtime.tensor(feeds[port.name]) for port in model.get_inputs()]
    for run in range(runs):  # noqa: B007 (`observe` reads it)
        threads.run(machine["main"], tensors)
    rows = []
    for key, times in seconds.items():
        median = statistics.median(times)
        rate = operations[key] / runs / median / 1e9 if operations[key] else None
        rows.append(KernelTime(key[0], key[1], calls[key] // runs, median * 1e3, rate))
    return sorted(rows, key=lambda row: -row.milliseconds)


def _operations(name: str, shapes: list[tuple[int, ...]]) -> float:
    """Twice the terms of each sum, read from the shape of the weights."""
    if "depthwise" in name:
        terms = next((math.prod(shape[:2]) for shape in shapes if len(shape) == 3), 0)
    elif "conv2d" in name or "matmul" in name:
        # Panels are (*batch, columns / 16, terms, 16), and follow the lhs's tensors.
        count = -(-shapes[-1][-1] // 16)
        panels = [
            shape
            for shape in shapes[1:-1]
            if len(shape) >= 3 and (shape[-3], shape[-1]) == (count, 16)
        ]
        terms = max((shape[-2] for shape in panels), default=0)
        terms *= 9 if name.startswith("winograd") else 1
    else:
        terms = 0
    return 2.0 * terms * math.prod(shapes[-1])
