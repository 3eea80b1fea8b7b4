"""The suites that time one operator on arrays."""

import functools
from collections.abc import Callable

import numpy as np

import topi_ext
from topi_ext.bench import baselines, memory
from topi_ext.bench.measure import Case, Contender, assert_close
from topi_ext.bench.problem import Problem
from topi_ext.bench.workloads import CORNERS, WORKLOADS, Workload


def _ours(problem: Problem) -> Contender:
    """The public call, with its checks, repacking and allocation."""
    function = getattr(topi_ext, problem.operator)
    call = functools.partial(function, *problem.arrays, **problem.settings)
    return Contender("topi-ext", call, problem.checker(), "ours", "NCHW")


def _ours_nhwc(problem: Problem) -> Contender:
    """As a layer in a network runs: channels last, into an array that exists."""
    function, arrays = getattr(topi_ext, problem.operator), problem.workload.arrays("NHWC")
    call = functools.partial(function, *arrays, **problem.settings, layout="NHWC")
    out, check = np.zeros(call().shape, "float32"), problem.checker()
    return Contender(
        "topi-ext",
        functools.partial(call, out=out),
        lambda result: check(result.transpose(0, 3, 1, 2)),
        "ours",
        "NHWC",
    )


def _against_all(workload: Workload, threads: int) -> Case:
    problem = Problem(workload, threads)
    contenders = [_ours(problem), *baselines.installed(problem, baselines.ON_ARRAYS)]
    if workload.operator in ("roi_align", "roi_pool"):
        contenders += [_ours_nhwc(problem), *baselines.installed(problem, baselines.IN_A_NETWORK)]
    return Case([*contenders, memory.floor(problem)], memory.facts(problem))


def _against_torchvision(workload: Workload, threads: int) -> Case:
    problem = Problem(workload, threads)
    others = baselines.installed(problem, {"torchvision": baselines.torchvision})
    return Case([_ours(problem), *others], memory.facts(problem))


def _against_float32(workload: Workload, threads: int) -> Case:
    function, contenders = getattr(topi_ext, workload.operator), []
    for layout in ("NCHW", "NHWC"):
        data, *rois = workload.arrays(layout)
        data = data.astype("bfloat16")

        def call(features: np.ndarray, rois: list = rois, layout: str = layout) -> Callable:
            return functools.partial(function, features, *rois, **workload.settings, layout=layout)

        exact = call(data.astype("float32"))

        def check(result: np.ndarray, exact: Callable = exact) -> None:
            assert_close(result[:16].astype("float32"), exact()[:16], 1e-2)

        contenders += [
            Contender("bfloat16", call(data), check, "ours", layout),
            Contender("float32", exact, None, "baseline", layout),
        ]
    return Case(contenders)


CASES: dict[str, Callable[[int], Case]] = {
    name: functools.partial(_against_all, workload) for name, workload in WORKLOADS.items()
}
CORNER_CASES: dict[str, Callable[[int], Case]] = {
    name: functools.partial(_against_torchvision, workload) for name, workload in CORNERS.items()
}
PRECISION_CASES: dict[str, Callable[[int], Case]] = {
    f"{name}_bfloat16": functools.partial(_against_float32, WORKLOADS[name])
    for name in ("align_box", "align_mask")
}
