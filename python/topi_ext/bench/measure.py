"""How contenders are checked and timed."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

#: Other engines' thread pools spin after a call, and would slow whoever came next.
PAUSE_SECONDS = 0.5
_ROUND_SECONDS = 0.25
_SWEEP_SECONDS, _SWEEP_ROUNDS = 0.02, 5


@dataclass(frozen=True)
class Contender:
    name: str
    run: Callable[[], Any]
    #: Given what `run` returned, raises AssertionError if its numbers are wrong.
    check: Callable[[Any], None] | None
    #: Each group has one of "ours". Its speed-up is over the group's fastest "baseline".
    role: Literal["ours", "baseline", "context"] = "baseline"
    group: str = ""
    #: Given what `run` returned, the milliseconds that count, where that is not the whole call.
    clock: Callable[[Any], float] | None = None


@dataclass(frozen=True)
class Case:
    """One workload at one thread count. A suite's `CASES` maps names to `threads -> Case`."""

    contenders: list[Contender]
    #: Other measurements to report, such as memory, each with its unit in its name.
    facts: dict[str, float] = field(default_factory=dict)
    #: For a whole model, the rows of its profile.
    kernels: list[dict[str, Any]] = field(default_factory=list)


def assert_close(actual: Any, expected: Any, tolerance: float = 1e-4) -> None:
    np.testing.assert_allclose(np.asarray(actual), expected, tolerance, tolerance, equal_nan=False)


def time_case(case: Case, rounds: int, show: Callable[[str], None]) -> list[dict[str, Any]]:
    """A row for each contender. They take turns, so that the machine's moods fall on all alike."""
    for contender in case.contenders:
        show(f"checking {contender.name}")
        result = contender.run()
        try:
            if contender.check:
                contender.check(result)
        except AssertionError as error:
            raise ValueError(f"{contender.name} gives wrong numbers:{error}") from None
    samples: list[list[float]] = [[] for _ in case.contenders]
    for number in range(rounds):
        for contender, times in zip(case.contenders, samples, strict=True):
            show(f"round {number + 1} of {rounds}: {contender.name}")
            times += _timed_calls(contender)
    rows = [
        {
            "contender": contender.name,
            "group": contender.group,
            "role": contender.role,
            "median_ms": statistics.median(times),
            "quartiles_ms": np.percentile(times, [25, 75]).tolist(),
            "calls": len(times),
        }
        for contender, times in zip(case.contenders, samples, strict=True)
    ]
    for row in rows:
        baselines = [
            r["median_ms"] for r in rows if (r["group"], r["role"]) == (row["group"], "baseline")
        ]
        if row["role"] == "ours" and baselines:
            row["speedup"] = min(baselines) / row["median_ms"]
    return rows


def _timed_calls(contender: Contender) -> list[float]:
    time.sleep(PAUSE_SECONDS)
    times: list[float] = []
    deadline = time.perf_counter() + _ROUND_SECONDS
    while time.perf_counter() < deadline:
        start = time.perf_counter()
        result = contender.run()
        elapsed = (time.perf_counter() - start) * 1e3
        times.append(contender.clock(result) if contender.clock else elapsed)
        del result
    # The first call warms the caches and wakes the threads. A long one does not notice either.
    return times[1:] or times


def in_turn(
    label: str, ours: Callable[[], Any], baseline: Callable[[], Any], pause: float = 0
) -> dict[str, Any]:
    """A sweep's row. After each contender, `pause` lets its threads stop spinning."""

    def milliseconds(run: Callable[[], Any]) -> float:
        times, deadline = [], time.perf_counter() + _SWEEP_SECONDS
        while (start := time.perf_counter()) < deadline:
            run()
            times.append(time.perf_counter() - start)
        time.sleep(pause)
        return statistics.median(times) * 1e3

    rounds = [(milliseconds(baseline), milliseconds(ours)) for _ in range(_SWEEP_ROUNDS)]
    other, own = map(statistics.median, zip(*rounds, strict=True))
    return {"call": label, "ms": own, "baseline_ms": other, "speedup": other / own}
