"""Measuring a model's layers where they run, and the tuned model from end to end.

Alone, a layer finds its operands in its own cache and its weights hot, and a search then learns
what the model does not keep. Here each build tries one candidate in every layer at once, and runs
in turn with the default build while each kernel's time is taken.
"""

import collections
import itertools
import time
from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import tvm
from tvm import tirx
from tvm.target import Target

from topi_ext.executor.code import Code
from topi_ext.executor.host import Host
from topi_ext.library import thread_count
from topi_ext.library.signature import Signature
from topi_ext.models import samples
from topi_ext.models.signature import describe
from topi_ext.relax import pipeline
from topi_ext.runtime import database, host, native
from topi_ext.runtime.database import FAILED
from topi_ext.testing.reference.boxes import random_boxes
from topi_ext.tuning import space
from topi_ext.tuning.search import Choice, Outcome, Search, is_faster
from topi_ext.tuning.space import Candidate

#: Builds between two trainings of the cost model.
_BATCH = 4
#: The least runs of each build, and the seconds after which that many will do.
_TRIAL, _FINAL = (8, 2.0), (24, 8.0)
#: The tuned model must take less than this part of the time.
_MARGIN = 0.995
#: The whole run, among the times of its kernels.
_WHOLE = ""


class _Build(NamedTuple):
    engine: Any
    #: The kernel of each step, by its key in the database.
    keys: list[str]


class InModel:
    def __init__(self, fused: tvm.IRModule, target: Target) -> None:
        self._mod, self._target, main = fused, target, fused["main"]
        count = len(getattr(main.ret_ty, "fields", [main.ret_ty]))
        ports = describe(fused, *([f"x{n}" for n in range(k)] for k in (len(main.params), count)))
        self._signature = Signature(*ports)
        kernels = ((x, f) for x, f in fused.functions_items() if isinstance(f, tirx.PrimFunc))
        self._keys = {name: _key(database.function_task(func)) for name, func in kernels}
        self._default = self._build({})
        self._inputs: list[np.ndarray] = []

    @staticmethod
    def of(fused: tvm.IRModule, target: Target, boxes: np.ndarray | None) -> "InModel | None":
        """None unless the model runs in this process, on inputs that can be made up."""
        if not native.serves(target):
            return None
        host.check_can_run(target, "; use an RPC tracker")
        try:
            model = InModel(fused, target)
        except (ValueError, NotImplementedError):  # It takes tuples, or calls TVM's runtime.
            return None
        ports, given = model._signature.inputs, {}
        for name, shape, dtype in ports:
            if shape and len(shape) == 2 and shape[1] == 5 and "float" in str(dtype):
                rows = random_boxes(300, (64, 64), size=(2, 32)) if boxes is None else boxes
                count = shape[0] if isinstance(shape[0], int) else len(rows)
                given[name] = np.resize(rows, (count, 5)).astype(dtype)
        for feeds in samples.completed(ports, given):
            model._inputs = [np.ascontiguousarray(feeds[port.name]) for port in ports]
            try:
                model._run(model._default)
            except (ValueError, RuntimeError, MemoryError):
                continue
            return model
        return None

    def search(self, searches: Sequence[Search], trials: int) -> None:
        """Layers get trials by the time that they take."""
        model, spent = space.cost_model(), set[Search]()
        usual = self._compared(self._default, _TRIAL)
        for search in searches:
            seconds = median(self._samples(usual, search) or [FAILED])
            search.record(search.space.default, seconds, None)
            space.teach(model, search.task.mod, self._target, search.measured)
        while trials > 0 and (searching := [x for x in searches if x not in spent]):
            proposed = {
                search: search.space.propose(count, search.measured, model)
                for search, count in _allotted(searching, trials).items()
            }
            spent |= {search for search, found in proposed.items() if not found}
            trials -= sum(map(len, proposed.values()))
            for search, outcomes in self._measure(proposed, _TRIAL).items():
                for candidate, outcome in outcomes:
                    if isinstance(outcome, str):
                        search.record(candidate, FAILED, outcome)
                    else:
                        search.record(candidate, search.seconds(outcome), None)
                space.teach(model, search.task.mod, self._target, search.measured[-len(outcomes) :])

    def winners(self, searches: Sequence[Search]) -> dict[Search, Choice]:
        retimed = self._measure({search: search.finalists() for search in searches}, _FINAL)
        return {search: search.winner(retimed.get(search, ())) for search in searches}

    def accepted(
        self, choices: Mapping[Search, Choice]
    ) -> tuple[dict[Search, Choice], tuple[float, float]]:
        """The choices, or else the defaults; and the model's seconds before and after."""
        tuned = {search: x for search, (x, _) in choices.items() if not x.default}
        times = self._compared(self._build(tuned) if tuned else self._default, _FINAL)[_WHOLE]
        before, after = np.reshape(times, (2, -1))
        if tuned and is_faster(times, _MARGIN):
            return dict(choices), (median(before), median(before) * median(after / before))
        return {x: (x.space.default, x.before) for x in choices}, (median(before),) * 2

    def _measure(
        self, candidates: Mapping[Search, Sequence[Candidate]], effort: tuple[int, float]
    ) -> dict[Search, list[tuple[Candidate, Outcome]]]:
        outcomes = collections.defaultdict(list)
        for row in itertools.zip_longest(*candidates.values()):
            chosen = {x: own for x, own in zip(candidates, row, strict=True) if own is not None}
            for search, outcome in self._outcomes(chosen, effort).items():
                outcomes[search].append((chosen[search], outcome))
        return outcomes

    def _outcomes(
        self, chosen: Mapping[Search, Candidate], effort: tuple[int, float]
    ) -> dict[Search, Outcome]:
        try:
            times = self._compared(self._build(chosen), effort)
        except (RuntimeError, ValueError, MemoryError) as error:
            if len(chosen) == 1:
                return dict.fromkeys(chosen, " ".join(str(error).split())[-300:])
            first, second = (dict([*chosen.items()][n::2]) for n in (0, 1))
            return self._outcomes(first, effort) | self._outcomes(second, effort)
        return {x: self._samples(times, x) or "the model did not call it" for x in chosen}

    def _samples(self, times: Mapping[str, list[float]], search: Search) -> list[float]:
        return [x / search.task.calls for x in times.get(_key(search.task.key), ())]

    def _build(self, chosen: Mapping[Search, Candidate]) -> _Build:
        marked = {
            _key(database.function_task(x.task.mod["main"])): own for x, own in chosen.items()
        }
        mod = self._mod.clone()
        for name, key in self._keys.items():
            if key in marked:
                func = marked[key].sch.mod["main"].without_attr("global_symbol")
                mod[name] = func.with_attrs(mod[name].attrs)
        with self._target:
            lowered = Host.of(pipeline.scheduled_calls(mod, self._target))
            keys = {name.name_hint: key for name, key in self._keys.items()}
            steps = [keys.get(step.kernel, step.kernel) for step in lowered.steps]
            return _Build(Code(lowered, self._signature, self._target).engine(), steps)

    def _run(self, build: _Build) -> dict[str, float]:
        ends, seconds = [(0, time.perf_counter())], collections.defaultdict[str, float](float)
        with thread_count.limit(int(self._target.attrs.get("num-cores", host.cores()))):
            build.engine(self._inputs, lambda step, _: ends.append((step, time.perf_counter())))
            start = time.perf_counter()
            build.engine(self._inputs)
        for (_, last), (step, end) in itertools.pairwise(ends):
            seconds[build.keys[step]] += end - last
        return {**seconds, _WHOLE: time.perf_counter() - start}

    def _compared(self, build: _Build, effort: tuple[int, float]) -> dict[str, list[float]]:
        """For each kernel, the default build's samples and then as many of the other's."""
        rounds, deadline = list[Any](), time.perf_counter() + effort[1]
        self._run(build)
        while len(rounds) < effort[0] or (time.perf_counter() < deadline and len(rounds) < 200):
            order = -1 if len(rounds) % 2 else 1
            rounds.append([self._run(x) for x in (self._default, build)[::order]][::order])
        keys = set.intersection(*(set(run) for pair in rounds for run in pair))
        return {key: [pair[n][key] for n in (0, 1) for pair in rounds] for key in keys}


def _key(task: Mapping[str, Any]) -> str:
    return str(task["function"])


def _allotted(searches: Sequence[Search], trials: int) -> dict[Search, int]:
    """A trial's chance of a gain falls with those before it. A full build costs no more."""
    seconds = {x: x.before * x.task.calls * (x.before < FAILED) for x in searches}
    slots = [(seconds[x] / (x.tried + n + 1), x) for x in searches for n in range(_BATCH)]
    slots.sort(key=lambda slot: -slot[0])
    return collections.Counter(x for _, x in slots[: min(trials, max(len(slots) * 3 // 4, _BATCH))])
