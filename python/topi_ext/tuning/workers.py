"""Building and running candidates in TVM's worker processes, where a crash costs one trial."""

import functools
import pickle
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any

import tvm
from tvm.ir.utils import derived_object
from tvm.s_tir import meta_schedule as ms
from tvm.support.popen_pool import PopenPoolExecutor
from tvm.target import Target

from topi_ext.core.operator import OPERATORS
from topi_ext.dialects import tables
from topi_ext.dialects.editing import Table
from topi_ext.extras import require
from topi_ext.runtime import build, host
from topi_ext.schedules import marks
from topi_ext.schedules.kernel import Kernel
from topi_ext.schedules.lowering.weights import WINOGRAD_KEY
from topi_ext.testing.reference.registry import REFERENCES
from topi_ext.tuning import measurement
from topi_ext.tuning.measurement import Built, Job
from topi_ext.tuning.remote import Tracker, count_servers

#: Seconds for a build, and for a trial on this machine.
TIME_LIMIT = 120.0
_RPC_ATTEMPTS, _POLL = 3, 0.2


def _registries() -> dict[str, Any]:
    dialects = {name: table for name, table in vars(tables).items() if isinstance(table, Table)}
    return {"operators": OPERATORS, "references": REFERENCES, **dialects}


def _inherit(path: list[str], pickled: bytes) -> None:
    sys.path[:] = path
    for name, rows in pickle.loads(pickled).items():
        _registries()[name].update(rows)


def _initializer() -> Callable[[], None]:
    """It gives a worker the operators and dialects that this program has added."""
    rows = {name: dict(registry) for name, registry in _registries().items()}
    return functools.partial(_inherit, sys.path, require("cloudpickle", "tune").dumps(rows))


def _build(mod: tvm.IRModule, target: Target, path: str) -> Built:
    func = marks.lower_function(mod["main"], target, own_weights=True)
    func = func.with_attr("global_symbol", "main")
    # A candidate is timed as it will be built: a layer and an operator skip different passes.
    if Kernel.find(mod["main"]):
        module = build.compiled(func, target)
    else:
        with target, tvm.transform.PassContext(disabled_pass=build.NEEDLESS_FOR_LAYERS):
            module = tvm.tirx.build(func, target)
    if path.endswith(".ll"):
        module.write_to_file(path)
    else:
        module.export_library(path)
    return Built(path, [*map(int, func.attrs.get(WINOGRAD_KEY, ()))])


def _summary(error: object) -> str:
    """A worker's error comes with its traceback."""
    if isinstance(error, TimeoutError):
        return f"it took over {TIME_LIMIT:g} s"
    lines = [line for line in str(error).strip().splitlines() if not line.startswith(" ")]
    return lines[-1].removeprefix("ValueError: ")[:300] if lines else type(error).__name__


@derived_object
class Builder(ms.builder.PyBuilder):
    """On TVM's pool, as `LocalBuilder` is. That spends seconds restarting it for each batch."""

    def __init__(self, suffix: str) -> None:
        self.folder = tempfile.TemporaryDirectory(prefix="topi-ext-")
        self.built: dict[str, Built] = {}
        self.pool = PopenPoolExecutor(host.cores(), TIME_LIMIT, _initializer())
        self._suffix = suffix

    def run(self, mods: Sequence[tvm.IRModule], target: Target) -> list[Built | str]:
        # meta-schedule removes an artifact's whole folder.
        paths = (f"{tempfile.mkdtemp(dir=self.folder.name)}/candidate{self._suffix}" for _ in mods)
        futures = [self.pool.submit(_build, mod, target, next(paths)) for mod in mods]
        return [_summary(x.exception()) if x.exception() else x.result() for x in futures]

    def build(self, build_inputs: Sequence[Any]) -> list[ms.builder.BuilderResult]:
        builds = self.run([x.mod for x in build_inputs], build_inputs[0].target)
        self.built |= {x.path: x for x in builds if isinstance(x, Built)}
        pairs = ((None, x) if isinstance(x, str) else (x.path, None) for x in builds)
        return [ms.builder.BuilderResult(*pair) for pair in pairs]


class Machine:
    """TVM's runner, for this machine or for a tracker's servers."""

    def __init__(self, target: Target, tracker: Tracker | None) -> None:
        self._tracker, self._device = tracker, "cuda" if target.kind.name == "cuda" else "cpu"
        #: LLVM's text runs here with no linker.
        self.suffix = ".tar" if tracker or self._device == "cuda" else ".ll"
        self._servers = count_servers(tracker) if tracker else 0
        if not tracker:
            host.check_can_run(target, "; use an RPC tracker")

    @functools.cached_property
    def _runner(self) -> Any:
        common = {"f_alloc_argument": lambda *_: [], "initializer": _initializer()}
        if (tracker := self._tracker) is None:
            return ms.runner.LocalRunner(TIME_LIMIT, **common)
        config = ms.runner.RPCConfig(tracker.host, tracker.port, tracker.key, 1, tracker.timeout)
        runner = ms.runner.RPCRunner(config, **common)
        # Its own pool has no time limit, and a board that has lost power never answers.
        runner.pool = PopenPoolExecutor(self._servers, 2 * tracker.timeout, _initializer())
        return runner

    def run(self, jobs: Sequence[Job], attempts: int = _RPC_ATTEMPTS) -> list[list[float] | str]:
        """Each job's samples, or why it failed. A job whose server goes away moves to another."""
        evaluator: Any = measurement.run_remotely if self._tracker else measurement.run_here
        futures = []
        for job in jobs:
            self._runner.f_run_evaluator = functools.partial(evaluator, job)
            futures += self._runner.run(
                [ms.runner.RunnerInput(job.candidate.path, self._device, [])]
            )
        while self._tracker and not all(future.done() for future in futures):
            time.sleep(_POLL)
            count_servers(self._tracker)  # With none left, a job would wait until its time is up.
        outcomes: list[list[float] | str] = []
        for job, result in zip(jobs, [future.result() for future in futures], strict=True):
            error = result.error_msg and _summary(result.error_msg)
            if self._tracker and error and error != measurement.WRONG:
                count_servers(self._tracker)  # With none left, the job is not to blame.
                if attempts > 1:
                    outcomes += self.run([job], attempts - 1)
                    continue
            outcomes.append(error or [*map(float, result.run_secs)])
        return outcomes

    def close(self) -> None:
        if runner := vars(self).pop("_runner", None):
            runner.pool.shutdown()
