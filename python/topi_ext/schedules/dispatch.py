"""Choosing a schedule by target and operator."""

import functools
import importlib
from collections.abc import Callable
from typing import Any, TypeAlias

import tvm
from tvm import s_tir, tirx
from tvm.target import Target

from topi_ext.compute.sampling.gradient import Gradient
from topi_ext.core.operator import OPERATORS
from topi_ext.schedules.kernel import Kernel
from topi_ext.schedules.rule import Rule

_FOLDERS = {"llvm": "cpu", "cuda": "cuda"}

Function: TypeAlias = tirx.PrimFunc | tvm.IRModule
TargetLike: TypeAlias = Target | str | dict[str, Any]
Scheduler: TypeAlias = Callable[[Function, TargetLike], s_tir.Schedule]


def rule_for(kernel: Kernel, target: Target) -> Rule:
    """The `RULE` of the module that is named for the operator's pattern, in the target's folder."""
    if target.kind.name not in _FOLDERS:
        raise ValueError(f"the target must be {' or '.join(_FOLDERS)}, got {target.kind.name}")
    folder = _FOLDERS[target.kind.name]
    return importlib.import_module(f"topi_ext.schedules.{folder}.{kernel.operator.pattern}").RULE


def scheduled(kernel: Kernel, target: Target, config: Any = None) -> tirx.PrimFunc:
    rule = rule_for(kernel, target)
    with target:
        func = rule.apply(kernel, target, config or rule.default(kernel, target))
    return func.with_attr("tirx.is_scheduled", True)


def schedule(func: Function, target: TargetLike) -> s_tir.Schedule:
    """Schedule a PrimFunc that holds one operator of `topi_ext.compute`, for llvm or cuda.

    The result's `mod` is ready for `tvm.compile`. Other stages in `func` are left as they are.
    """
    return s_tir.Schedule(scheduled(Kernel.of(func), Target(target)))


def schedule_names() -> list[str]:
    """What each target's package offers. A gradient has no schedule under its own name."""
    forward = (name for name, kind in OPERATORS.items() if not issubclass(kind, Gradient))
    return sorted(f"schedule_{name}" for name in forward)


@functools.cache
def named_schedule(name: str, kind: str) -> Scheduler:
    """`schedule`, for the one operator in `name` on one kind of target."""
    if name not in schedule_names():
        raise AttributeError(f"module '{__package__}.{_FOLDERS[kind]}' has no attribute {name!r}")
    operator = name.removeprefix("schedule_")

    def schedule_operator(func: Function, target: TargetLike) -> s_tir.Schedule:
        given = Kernel.of(func).operator.name, Target(target).kind.name
        if given != (operator, kind):
            raise ValueError(f"this schedules {operator} for {kind}; got {' for '.join(given)}")
        return schedule(func, target)

    schedule_operator.__name__ = schedule_operator.__qualname__ = name
    schedule_operator.__doc__ = f"Schedule a PrimFunc that holds {operator}, for a {kind} target."
    return schedule_operator
