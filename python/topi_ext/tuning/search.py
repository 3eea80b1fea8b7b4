"""One kernel's search: measure the default, try candidates, and keep one that is clearly faster."""

import contextlib
import dataclasses
import json
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from tvm.target import Target

from topi_ext.core.operator import Operator
from topi_ext.runtime import host
from topi_ext.runtime.database import FAILED, Record
from topi_ext.schedules import marks
from topi_ext.tuning.measurement import MARGIN, Built, Job
from topi_ext.tuning.results import KernelResult, Trial
from topi_ext.tuning.space import Candidate, ConfigSpace
from topi_ext.tuning.store import Store
from topi_ext.tuning.tasks import Task

Progress = Callable[[Trial], None]
#: The default's samples and then the candidate's, or why the trial failed.
Outcome = list[float] | str
#: A candidate and its seconds.
Choice = tuple[Candidate, float]

#: The winner must be within `MARGIN` of the default's time in this share of the rounds.
_MAJORITY = 0.75
_FINALISTS = 2


class Search:
    """Its trials begin with those in `store`."""

    def __init__(
        self, task: Task, target: Target, store: Store | None = None, progress: Any = None
    ) -> None:
        self.task, self._target, self._store = task, target, store
        self._progress = progress or (lambda _: None)
        with target:
            offered = marks.choices(task.mod["main"], target, own_weights=True)
        self.space = ConfigSpace(task.mod, target, offered)
        self._entries: list[tuple[Candidate, Trial]] = []
        self._incumbent: Candidate | None = None
        #: The default's build, which every candidate is checked and timed against.
        self.baseline: Built | None = None
        for record in store.records if store else ():
            if _same_task(record.note["task"], task.key):
                with contextlib.suppress(Exception):  # Another release's trial may not fit.
                    self._resume(record)
        for _, trial in self._entries:
            self._progress(trial)

    def _resume(self, record: Record) -> None:
        if record.note.get("chosen"):
            self._incumbent = None if record.note["default"] else self.space.restore(record)
        elif record.note["conditions"] == self.task.conditions:
            error = record.note.get("error")
            self._add(self.space.restore(record), median(record.seconds), error, True)

    @property
    def tried(self) -> int:
        return sum(not trial.default for _, trial in self._entries)

    @property
    def measured(self) -> list[tuple[Candidate, float]]:
        return [(candidate, trial.seconds or FAILED) for candidate, trial in self._entries]

    @property
    def _default_seconds(self) -> float | None:
        return next((t.seconds for _, t in self._entries if t.default and t.seconds), None)

    @property
    def before(self) -> float:
        return self._default_seconds or FAILED

    def job(self, built: Built) -> Job:
        threads = int(self._target.attrs.get("num-cores", host.cores()))
        return Job(self.task.problem, self.task.operator, built, self.baseline, threads)

    def keep_baseline(self, built: Built, folder: str) -> None:
        """meta-schedule removes a build once it is measured."""
        copy = Path(tempfile.mkdtemp(dir=folder), "default").with_suffix(Path(built.path).suffix)
        self.baseline = built._replace(path=str(shutil.copy(built.path, copy)))

    def seconds(self, samples: list[float]) -> float:
        """A machine's speed drifts, so this is the default's first time by the ratio to it now."""
        before, after = np.reshape(samples, (2, -1))
        return float((self._default_seconds or median(before)) * median(after / before))

    def record(self, candidate: Candidate, seconds: float, error: str | None) -> None:
        if candidate.default and error:
            raise ValueError(f"the default schedule of {self.task.name} failed: {error}")
        if not (candidate.default and self._default_seconds):
            self._append(candidate, seconds, error=error)
            self._progress(self._add(candidate, seconds, error, False))

    def finalists(self) -> list[Candidate]:
        """The quickest of many trials owe something to luck, so they meet the default again."""
        ranked = sorted(self.measured, key=lambda pair: pair[1])[:_FINALISTS]
        quick = [x for x, seconds in ranked if seconds < MARGIN * self.before]
        return list({x.effect: x for x in (*quick, self._incumbent) if x}.values())

    def winner(self, retimed: Sequence[tuple[Candidate, Outcome]]) -> Choice:
        best = self.space.default, self.before
        for candidate, samples in retimed:
            if not isinstance(samples, str) and is_faster(samples):
                best = min(best, (candidate, self.seconds(samples)), key=lambda pair: pair[1])
        return best

    def finish(self, winner: Candidate, after: float) -> KernelResult:
        tiles = None if winner.default else _tiles(winner)
        self._append(winner, after, chosen=True, tiles=tiles)
        trials = tuple(trial for _, trial in self._entries)
        return KernelResult(self.task.name, self.task.calls, self.before, after, tiles, trials)

    def _append(self, candidate: Candidate, seconds: float, **more: Any) -> None:
        if self._store:
            note: dict[str, Any] = {"task": self.task.key, "conditions": self.task.conditions}
            note |= {"default": candidate.default, "tiles": _tiles(candidate), **more}
            self._store.append(self.task.mod, candidate.sch, note, [seconds])

    def _add(self, candidate: Candidate, seconds: float, error: str | None, resumed: bool) -> Trial:
        time = None if error else seconds
        trial = Trial(self.task.name, candidate.default, _tiles(candidate), time, error, resumed)
        self._entries.append((candidate, trial))
        return trial


def is_faster(samples: Sequence[float], margin: float = MARGIN) -> bool:
    usual, own = np.reshape(samples, (2, -1))
    # With many rounds, two standard deviations above a half will do.
    return bool(np.mean(own < margin * usual) >= min(_MAJORITY, 0.5 + len(own) ** -0.5))


def _tiles(candidate: Candidate) -> dict[str, Any]:
    return dataclasses.asdict(candidate.config)


def _same_task(stored: dict[str, Any], key: dict[str, Any]) -> bool:
    # By way of the class, a setting that a later release adds takes its default.
    with contextlib.suppress(ValueError, TypeError, LookupError):
        operator = Operator.from_json(json.dumps(stored["operator"]))
        stored = {**stored, "operator": json.loads(operator.to_json())}
    return stored == json.loads(json.dumps(key))
