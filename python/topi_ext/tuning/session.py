"""Our searches as the parts that meta-schedule's task scheduler drives."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tvm
from tvm import s_tir
from tvm.ir.utils import derived_object
from tvm.s_tir import meta_schedule as ms
from tvm.s_tir.meta_schedule.runner.local_runner import LocalRunnerFuture
from tvm.target import Target

from topi_ext.core import checks
from topi_ext.extras import require
from topi_ext.runtime import _compat, database, host
from topi_ext.runtime.database import FAILED
from topi_ext.runtime.interrupts import interruptible
from topi_ext.schedules import marks
from topi_ext.schedules.dispatch import TargetLike
from topi_ext.tuning import space, tasks, workers
from topi_ext.tuning.in_model import InModel
from topi_ext.tuning.remote import Tracker
from topi_ext.tuning.results import Result
from topi_ext.tuning.search import Choice, Outcome, Progress, Search
from topi_ext.tuning.space import Candidate
from topi_ext.tuning.store import Store

#: Candidates measured between two trainings of the cost model.
BATCH = 4

#: The search for a task's module and name, or None if the task cannot be tuned.
Planner = Callable[[tvm.IRModule, str], Search | None]


class Session:
    """What the parts share."""

    def __init__(
        self,
        target: TargetLike | None,
        tracker: Tracker | None,
        work_dir: database.Folder = "",
        trials: int = 1,
        progress: Progress | None = None,
    ) -> None:
        if isinstance(trials, bool) or not isinstance(trials, int) or trials < 1:
            raise ValueError(f"trials must be a positive whole number, got {trials!r}")
        if not isinstance(tracker, Tracker | None):
            raise TypeError(f"tracker must be a tuning.Tracker, got {type(tracker).__name__}")
        if tracker and target is None:
            raise ValueError("with a tracker, give the target of its servers")
        self.target = host.cpu_target() if target is None else Target(target)
        checks.choice("the target's kind", self.target.kind.name, ("llvm", "cuda"))
        require("xgboost", "tune")
        self._work_dir, self._trials, self._progress = work_dir, trials, progress
        self.machine = workers.Machine(self.target, tracker)
        self.builder = workers.Builder(self.machine.suffix)
        #: Candidates that all tasks together may still try, besides their defaults.
        self.budget = math.inf
        #: A runner is told only of a candidate's arguments, so each has objects of its own.
        self.pending: dict[Any, tuple[Search, Candidate]] = {}
        self.failure: BaseException | None = None

    @contextlib.contextmanager
    def callback(self) -> Iterator[None]:
        """On its way through the scheduler an exception loses its class, so `failure` keeps it."""
        try:
            yield
        except BaseException as error:
            self.failure = error
            raise

    def components(self, plan: Planner) -> dict[str, Any]:
        return {
            "space": ms.space_generator.ScheduleFn(self._design_space, [], [], {}),
            "strategy": _Strategy(self, plan),
            "builder": self.builder,
            "runner": _Runner(self),
            "cost_model": space.cost_model(),
        }

    def _design_space(self, sch: s_tir.Schedule) -> s_tir.Schedule:
        """The default's trace. Its decisions are what a search varies."""
        if tasks.why_unschedulable(sch.mod["main"]):
            return sch
        with self.target:
            offered = marks.choices(sch.mod["main"], self.target, own_weights=True)
        return marks.marked(sch.mod, self.target, offered, offered.default)

    def run(self, found: Sequence[tasks.Task], model: InModel | None = None) -> Result:
        """Go on until the tasks have had their trials between them, stored ones included.

        With a `model`, its layers are measured inside it, and it has the last word.
        """
        store = Store(self._work_dir, self.target)
        searches = [Search(task, self.target, store, self._progress) for task in found]
        inside = [x for x in searches if x.task.conditions == tasks.IN_MODEL]
        alone, left = [x for x in searches if x not in inside], self._trials
        left -= sum(search.tried for search in searches)
        try:
            with _compat.without_notebook_tables(), interruptible():
                share = math.ceil(left * len(alone) / len(searches))
                choices = self._search_alone(alone, share)
                if model is None:
                    return Result(tuple(x.finish(*choices[x]) for x in searches), {})
                model.search(inside, left - share + int(self.budget))
                choices |= {x: self._checked(x, *own) for x, own in model.winners(inside).items()}
                choices, times = model.accepted(choices)
                return Result(tuple(x.finish(*choices[x]) for x in searches), {}, times)
        except Exception as error:
            raise self.failure or error from None
        finally:
            self.machine.close()
            self.builder.pool.shutdown()

    def _search_alone(self, searches: Sequence[Search], trials: int) -> dict[Search, Choice]:
        named, self.budget = {search.task.name: search for search in searches}, trials
        parts = self.components(lambda _, name: named[name])
        rules, strategy, found = (
            parts.pop("space"),
            parts.pop("strategy"),
            [x.task for x in searches],
        )
        each = [
            _compat.tune_context(x.mod, self.target, rules, strategy.clone(), x.name) for x in found
        ]
        # The strategies end the search, since they know of stored trials.
        parts |= {"max_trials_global": 2**31 - 1, "database": "memory", "work_dir": ""}
        if searches:
            ms.tune_tasks(tasks=each, task_weights=[task.calls for task in found], **parts)
        return {x: x.winner([(c, self._retime(x, c)) for c in x.finalists()]) for x in searches}

    def _retime(self, search: Search, candidate: Candidate) -> Outcome:
        (built,) = self.builder.run([candidate.sch.mod], self.target)
        return built if isinstance(built, str) else self.machine.run([search.job(built)])[0]

    def _checked(self, search: Search, winner: Candidate, seconds: float) -> Choice:
        """A whole model says nothing of one kernel's numbers, so a winner is also run alone."""
        if not winner.default:
            (built,) = self.builder.run([search.space.default.sch.mod], self.target)
            search.baseline = None if isinstance(built, str) else built
            if not search.baseline or isinstance(self._retime(search, winner), str):
                return search.space.default, search.before
        return winner, seconds


@derived_object
class _Strategy(ms.search_strategy.PySearchStrategy):
    def __init__(self, session: Session, plan: Planner, task: Any = None) -> None:
        self._session, self._plan, self._task = session, plan, task

    def clone(self) -> Any:
        return _Strategy(self._session, self._plan, self._task)

    def _initialize_with_tune_context(self, context: Any) -> None:
        if database.target_name(context.target) != database.target_name(self._session.target):
            raise ValueError(f"the components were made for another target than {context.target}")
        self._task = context.mod, str(context.task_name)

    def pre_tuning(
        self, max_trials: int, per_batch: int, _spaces: Any, _database: Any, model: Any
    ) -> None:
        self._left, self._batch, self._model = max_trials, min(per_batch, BATCH), model
        self._search = self._plan(*self._task)
        if self._search and (resumed := self._search.measured):
            space.teach(model, self._task[0], self._session.target, resumed)

    def generate_measure_candidates(self) -> list[ms.MeasureCandidate] | None:
        session, search = self._session, self._search
        count = int(min(self._left, self._batch, session.budget))
        if search and not search.baseline:
            proposed = [search.space.default]
        elif search and count > 0:
            proposed = search.space.propose(count, search.measured, self._model)
            session.budget -= len(proposed)
        else:
            return None
        self._left -= len(proposed)
        measured = []
        for candidate in proposed:
            arguments = [ms.arg_info.TensorInfo(x.dtype, x.shape) for x in search.task.specs]
            session.pending[arguments[0]] = search, candidate
            measured.append(ms.MeasureCandidate(candidate.sch, arguments))
        return measured or None

    def notify_runner_results(self, measured: Sequence[Any], results: Sequence[Any]) -> None:
        for given, result in zip(measured, results, strict=True):
            search, candidate = self._session.pending.pop(given.args_info[0])
            error = str(result.error_msg) if result.error_msg else None
            with self._session.callback():
                search.record(candidate, FAILED if error else float(result.run_secs[0]), error)

    def post_tuning(self) -> None:
        """There is nothing to release."""


@derived_object
class _Runner(ms.runner.PyRunner):
    def __init__(self, session: Session) -> None:
        self._session = session

    def run(self, runner_inputs: Sequence[Any]) -> list[Any]:
        session, futures = self._session, []
        searches = [session.pending[given.args_info[0]][0] for given in runner_inputs]
        builds = [session.builder.built.pop(str(given.artifact_path)) for given in runner_inputs]
        with session.callback():
            outcomes = session.machine.run([*map(Search.job, searches, builds)])
        for search, built, outcome in zip(searches, builds, outcomes, strict=True):
            if not search.baseline:
                search.keep_baseline(built, session.builder.folder.name)
            result = (None, outcome) if isinstance(outcome, str) else ([search.seconds(outcome)],)
            futures.append(LocalRunnerFuture(*result))
        return futures
