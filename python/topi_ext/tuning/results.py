"""What a search reports."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Trial:
    """One measured schedule of one kernel."""

    kernel: str
    #: Whether it is the schedule that the kernel has with no tuning.
    default: bool
    tiles: dict[str, Any]
    #: The time of a run, or None with the reason for its rejection in `error`.
    seconds: float | None
    error: str | None
    #: Whether an earlier search measured it.
    resumed: bool


@dataclass(frozen=True)
class KernelResult:
    name: str
    #: How many places in the model call it.
    calls: int
    #: Seconds for a run with the default schedule and with the chosen one, measured in turn.
    before: float
    after: float
    #: The chosen tiles, or None if the default stays.
    tiles: dict[str, Any] | None
    #: In the order of measurement, which starts with the default.
    trials: tuple[Trial, ...]


@dataclass(frozen=True)
class Result:
    kernels: tuple[KernelResult, ...]
    #: The kernels of a model that cannot be tuned, each with the reason.
    skipped: dict[str, str]
    #: Seconds for the whole model, untuned and tuned, if it could be run.
    model: tuple[float, float] | None = None

    @property
    def before(self) -> float:
        """Seconds in all tuned kernels, with the default schedules."""
        return sum(kernel.calls * kernel.before for kernel in self.kernels)

    @property
    def after(self) -> float:
        return sum(kernel.calls * kernel.after for kernel in self.kernels)

    @property
    def trials(self) -> tuple[Trial, ...]:
        """Every kernel's trials, one kernel after another."""
        return tuple(trial for kernel in self.kernels for trial in kernel.trials)
