"""CUDA schedules.

Every registered operator has one here, such as `schedule_roi_align`.
"""

from topi_ext.schedules.dispatch import Scheduler, named_schedule, schedule_names

__all__ = schedule_names()
__dir__ = schedule_names


def __getattr__(name: str) -> Scheduler:
    return named_schedule(name, "cuda")
