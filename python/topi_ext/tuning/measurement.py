"""One trial, in a runner's process: check a kernel's numbers, and time it beside the default."""

import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import tvm

from topi_ext.compute.nn.winograd import transform_weights
from topi_ext.core.operator import Operator
from topi_ext.runtime import threads
from topi_ext.tuning import problems
from topi_ext.tuning.problems import Arrays, Problem

WRONG = "it gives wrong numbers"
#: A candidate that takes less than this part of the default's time is timed again, for longer.
MARGIN = 0.98
#: A sample repeats a quick kernel for this long.
_SAMPLE_MS = 5


class Built(NamedTuple):
    path: str
    #: The place of the input that the kernel takes as Winograd's weights, and the stride.
    transformed: Sequence[int] = ()


class Job(NamedTuple):
    problem: Callable[[], Problem]
    #: Set if the kernel has a reference.
    operator: Operator | None
    candidate: Built
    #: None if the candidate is the default itself.
    default: Built | None
    threads: int


def run_here(job: Job, module: Any, device: Any, *_: Any) -> list[float]:
    """`LocalRunner`'s evaluator. Kernels run on our threads, as they will in use."""

    def load(module: Any) -> Any:
        return threads.on_pool(module) if module.kind == "llvm" else module

    with threads.limit(job.threads):
        return _trial(job, load(module), device, lambda path: load(tvm.runtime.load_module(path)))


def run_remotely(job: Job, session: Any, module: Any, device: Any, *_: Any) -> list[float]:
    """`RPCRunner`'s evaluator."""

    def load(path: str) -> Any:
        session.upload(path)
        return session.load_module(Path(path).name)

    return _trial(job, module, device, load)


def _trial(job: Job, module: Any, device: Any, load: Callable[[str], Any]) -> list[float]:
    """The default's samples, and then as many of the candidate's."""
    problem = job.problem()
    candidate = _Kernel(job.candidate, module, problem, device)
    if job.default is None:
        if job.operator:
            inputs, is_right = problems.reference_check(job.operator, problem.inputs)
            checked = _Kernel(job.candidate, module, problem._replace(inputs=inputs), device)
            if not is_right(checked.results()):
                raise ValueError("its numbers are not the reference's")
        candidate.results()
        return _alternate([candidate], 9, 0.3)[0] * 2
    default = _Kernel(job.default, load(job.default.path), problem, device)
    if not problems.agree(candidate.results(), default.results()):
        raise ValueError(WRONG)
    before, after = _alternate([default, candidate], 6, 0.1)
    if median(np.divide(after, before)) < MARGIN:
        # Of many trials, some look quick by luck. Only the second timing counts.
        before, after = _alternate([default, candidate], 24, 0.5)
    return before + after


class _Kernel:
    def __init__(self, built: Built, module: Any, problem: Problem, device: Any) -> None:
        self.built, self._problem, self._module = built, problem, module
        arrays = list(problem.inputs)
        if built.transformed:
            place, stride = built.transformed
            arrays[place] = transform_weights(arrays[place], stride)
        arrays += [np.full(x.shape, problems.garbage(x), x.dtype) for x in problem.outputs]
        self._tensors = [tvm.runtime.tensor(array, device) for array in arrays]
        self._timer = module.time_evaluator("main", device, number=1, min_repeat_ms=_SAMPLE_MS)

    def results(self) -> Arrays:
        threads.run(self._module["main"], self._tensors, self._problem.work)
        return [tensor.numpy() for tensor in self._tensors[len(self._problem.inputs) :]]

    def sample(self) -> float:
        return float(threads.run(self._timer, self._tensors, self._problem.work).mean)


def _alternate(kernels: Sequence[_Kernel], rounds: int, budget: float) -> list[list[float]]:
    """Samples of each kernel, taken in turn, so that a busy moment costs them all alike.

    Once `budget` seconds are spent, a third of the rounds will do.
    """
    samples: list[list[float]] = [[] for _ in kernels]
    deadline = time.perf_counter() + budget
    for done in range(rounds):
        if done >= math.ceil(rounds / 3) and time.perf_counter() > deadline:
            break
        for n in range(len(kernels))[:: -1 if done % 2 else 1]:
            samples[n].append(kernels[n].sample())
    return samples
