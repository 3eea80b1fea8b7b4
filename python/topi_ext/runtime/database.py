"""Reading what tuning has stored. docs/tuning.md describes the format.

Our records are read as plain JSON, so they outlive the IR that was stored beside them. Those of
meta-schedule's own functions have no note, and get one from their workload.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import json
import math
import os
import re
import statistics
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import tvm
import tvm_ffi
from tvm import s_tir, tirx
from tvm.s_tir.meta_schedule.database import Workload
from tvm.target import Target, codegen

from topi_ext.core.operator import Operator
from topi_ext.core.spec import Spec
from topi_ext.dialects.editing import cached_until_edited
from topi_ext.runtime import build, host
from topi_ext.schedules.dispatch import rule_for
from topi_ext.schedules.kernel import Kernel
from topi_ext.schedules.marks import read_marks, restore_config

VERSION = "v1"
WORKLOADS, RECORDS = "database_workload.json", "database_tuning_record.json"
#: The annotation, last in each trace, that says what the record is.
NOTE_KEY = "topi_ext.note"
#: meta-schedule's time for a candidate that failed.
FAILED = 1e10
#: A choice also serves inputs of up to this many times more or fewer elements.
_REACH = 4
#: What reading a line of the wrong form raises.
_DAMAGE = (ValueError, TypeError, LookupError, AttributeError)

Folder = str | os.PathLike[str]


class Record(NamedTuple):
    note: dict[str, Any]
    trace: list[Any]
    seconds: list[float]


class _Row(NamedTuple):
    """A line of meta-schedule's file of records."""

    workload: int
    trace: list[Any]
    seconds: list[float]
    target: str
    arguments: Any


def target_name(target: Any) -> str:
    """The folder for a target, or for its JSON: what decides the code and how fast it runs."""
    settings = json.loads(str(target)) if isinstance(target, Target) else target
    parts = [settings["kind"]]
    if settings["kind"] == "llvm":
        triple = settings.get("mtriple") or codegen.llvm_get_system_triple()
        parts += [triple.partition("-")[0], settings.get("mcpu", "generic")]
        parts += sorted(settings.get("mattr", ()))
        parts += [f"{settings['num-cores']}cores"] if "num-cores" in settings else []
    else:
        parts.append(settings.get("arch", "any"))
    return re.sub(r"[^\w+.-]", "_", "-".join(parts), flags=re.ASCII)


def _rows(folder: Path) -> Iterator[_Row]:
    """Oldest first, less the damaged."""
    path = folder / RECORDS
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with contextlib.suppress(*_DAMAGE):
            workload, (trace, (first, *rest), target, arguments) = json.loads(line)
            seconds = [*map(float, (first, *rest))]
            yield _Row(int(workload), trace, seconds, target_name(target), arguments)


def read_records(folder: Path) -> list[Record]:
    """The records in a target's folder, oldest first, less the damaged and the misplaced."""
    records = []
    for row in _rows(folder):
        with contextlib.suppress(*_DAMAGE):
            _, (_, quoted), (key,), _ = row.trace[0][-1]
            note = json.loads(quoted[1:-1])
            if key == NOTE_KEY and note["task"].keys() and row.target == folder.name:
                records.append(Record(note, row.trace, row.seconds))
    return records


def _quickest(folder: Path) -> Iterator[tuple[str, Record]]:
    """The choices in a folder of `tune_tir` or `tune_relax`, each with the name of its target."""
    rows = [row for row in _rows(folder) if max(row.seconds) < FAILED]
    rows.sort(key=lambda row: statistics.mean(row.seconds))
    path = folder / WORKLOADS
    workloads = path.read_bytes().splitlines() if path.exists() else []
    for row in {(row.target, row.workload): row for row in reversed(rows)}.values():
        with contextlib.suppress(*_DAMAGE, RuntimeError, s_tir.ScheduleError):
            (func,) = Workload.from_json(json.loads(workloads[row.workload])).mod.functions.values()
            yield row.target, Record(_note(func, row), row.trace, row.seconds)


def _note(func: tirx.PrimFunc, row: _Row) -> dict[str, Any]:
    if (kernel := Kernel.find(func)) is None:
        return {"task": function_task(func)}
    # The workload's sizes may be symbolic, and the arguments' are those that were measured.
    specs = [Spec(tuple(shape), dtype) for _, dtype, shape in row.arguments]
    task = operator_task(kernel.operator, specs[: len(kernel.operator.inputs)])
    return {"task": task, "tiles": read_marks(replay(row.trace, func).mod["main"])}


def operator_task(operator: Operator, inputs: Sequence[Spec]) -> dict[str, Any]:
    """What identifies one of our kernels, whatever its declaration is in a later release."""
    described = [
        [list(shape), f"uint{tvm.DataType(dtype).bits}" if expected.kind == "bits" else dtype]
        for expected, (shape, dtype) in zip(operator.inputs, inputs, strict=True)
    ]
    return {"operator": json.loads(operator.to_json()), "inputs": described}


def function_task(func: tirx.PrimFunc) -> dict[str, Any]:
    """What identifies any other kernel. Its traces fit that very function alone."""
    bare = tirx.PrimFunc(func.params, func.body)
    return {"function": f"{tvm_ffi.structural_hash(bare) % 2**64:016x}"}


def as_main(func: tirx.PrimFunc) -> tvm.IRModule:
    return tvm.IRModule({"main": func.with_attrs({"global_symbol": "main", "tirx.noalias": True})})


def replay(trace: list[Any], func: tirx.PrimFunc) -> s_tir.Schedule:
    # A schedule edits in place what it takes to be its own, though `func` may share the body.
    sch = s_tir.Schedule(as_main(copy.deepcopy(func)), error_render_level="none")
    s_tir.Trace.apply_json_to_schedule(trace, sch)
    return sch


class Database:
    """The choices in a work folder, as they were when it was opened. A `build.ConfigSource`."""

    def __init__(self, root: Path, folders: Sequence[Path]) -> None:
        self._root = root
        self._choices = {
            folder.name: [r for r in reversed(read_records(folder)) if r.note.get("chosen")]
            for folder in folders
            if folder != root
        }
        # The first match is used, so a choice of our own search goes before these.
        for name, record in _quickest(root):
            self._choices.setdefault(name, []).append(record)

    @staticmethod
    def open(work_dir: Folder) -> Database:
        """The same object until the files change, so the kernels planned with it are found."""
        root = Path(work_dir).absolute()
        if not root.is_dir():
            raise FileNotFoundError(f"there is no tuning database at {str(root)!r}")
        if not ((root / VERSION).is_dir() or (root / RECORDS).is_file()):
            others = ", ".join(sorted(path.name for path in root.glob("v[0-9]*")))
            raise ValueError(
                f"{str(root)!r} holds no tuning database of format {VERSION}"
                + (f"; {others} needs a later release" if others else "")
            )
        paths = [*sorted(root.glob(f"{VERSION}/*/{RECORDS}")), *root.glob(RECORDS)]
        files = [(path, path.stat()) for path in paths]
        return _opened(root, tuple((path, s.st_size, s.st_mtime_ns) for path, s in files))

    def __call__(self, operator: Operator, inputs: Sequence[Spec], target: Target) -> Any:
        """The tiles chosen for the nearest shape, or None for the default."""
        wanted = operator_task(operator, inputs)["inputs"]
        near = [
            (distance, record)
            for record in self._for(target)
            if (distance := _distance(record.note["task"], operator, wanted)) <= _REACH
        ]
        stored = min(near, key=lambda pair: pair[0])[1].note.get("tiles") if near else None
        if not stored:
            return None
        family = build.family_of(operator, inputs)
        return _usable_config(operator, family, target, json.dumps(stored))

    def scheduled(self, func: tirx.PrimFunc, target: Target) -> tirx.PrimFunc | None:
        """A kernel that is not ours, under the trace chosen for it. None for the default."""
        task = function_task(func)
        record = next((r for r in self._for(target) if r.note["task"] == task), None)
        if record is None or record.note.get("default"):
            return None
        try:
            tuned = replay(record.trace, func).mod["main"]
        except Exception:
            warnings.warn("a tuned trace no longer applies; using the default", stacklevel=2)
            return None
        tuned = tuned.without_attr("global_symbol").with_attrs(func.attrs)
        return tuned.with_attr("tirx.is_scheduled", True)

    def _for(self, target: Target) -> list[Record]:
        name = target_name(target)
        if name not in self._choices and str(target) == str(host.cpu_target()):
            # A database may know this CPU by its name alone, without its corrected features.
            name = target_name({**json.loads(str(target)), "mattr": ()})
        if name not in self._choices:
            warnings.warn(
                f"{str(self._root)!r} holds nothing for {name}, so the defaults are used; "
                f"it holds {', '.join(self._choices) or 'no target'}",
                stacklevel=2,
            )
        return self._choices.get(name, [])


@contextlib.contextmanager
def use(work_dir: Folder) -> Iterator[None]:
    """Run the array functions inside with the schedules that tuning chose in `work_dir`.

    It holds for the current thread or asyncio task, and may also decorate a function.
    """
    token = build.config_source.set(Database.open(work_dir))
    try:
        yield
    finally:
        build.config_source.reset(token)


@functools.lru_cache(maxsize=16)
def _opened(root: Path, files: tuple[tuple[Path, int, int], ...]) -> Database:
    return Database(root, [path.parent for path, _, _ in files])


def _distance(task: dict[str, Any], operator: Operator, wanted: list[Any]) -> float:
    """The largest ratio between an input's size and the task's. Infinite for another kernel."""
    with contextlib.suppress(ValueError, TypeError, LookupError, ArithmeticError):
        if task["operator"]["operator"] != operator.name:
            return math.inf
        # By way of the class, a setting that a later release adds takes its default.
        if Operator.from_json(json.dumps(task["operator"])) != operator:
            return math.inf
        ratios = []
        for expected, (shape, dtype), (tuned, tuned_dtype) in zip(
            operator.inputs, wanted, task["inputs"], strict=True
        ):
            axes = list(zip(expected.dims, shape, tuned, strict=True))
            if dtype != tuned_dtype or any(
                not (isinstance(n, int) and n == m) for free, n, m in axes if not free
            ):
                return math.inf
            ratio = math.prod(n / m for free, n, m in axes if free and isinstance(n, int))
            ratios.append(max(ratio, 1 / ratio))
        return max(ratios)
    return math.inf


@cached_until_edited()
def _usable_config(
    operator: Operator, family: tuple[Spec, ...], target: Target, stored: str
) -> Any:
    inputs = operator.generalise(family)
    kernel = Kernel.of(operator.prim_func(inputs))
    default = rule_for(kernel, target).default(kernel, target)
    try:
        tiles = restore_config(json.loads(stored), default)
        if target.same_as(host.cpu_target()):
            build.cached_kernel(operator, family, target, tiles)  # The call needs it next.
        elif target.kind.name == "cuda":
            build.device_kernel(operator, family, target, tiles)
        else:
            build.build_module(operator, inputs, target, tiles)
    except Exception:
        message = f"the tuned tiles {stored} of {operator.name} do not build; using the default"
        warnings.warn(message, stacklevel=2)
        return None
    return tiles
