"""From an operator and its inputs' shapes to a kernel that can be called."""

import contextvars
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tvm
import tvm_ffi
from tvm.target import Target

from topi_ext.core.operator import Operator
from topi_ext.core.spec import Spec
from topi_ext.dialects.editing import cached_until_edited
from topi_ext.runtime import cache, scratch, threads
from topi_ext.runtime.interrupts import interruptible
from topi_ext.schedules.dispatch import scheduled
from topi_ext.schedules.kernel import Kernel
from topi_ext.schedules.lowering.addresses import by_address

#: Gives the config that tuning found for an operator, its inputs and a target, or None.
ConfigSource = Callable[[Operator, Sequence[Spec], Target], Any]

config_source: contextvars.ContextVar[ConfigSource | None] = contextvars.ContextVar(
    "config_source", default=None
)

#: TVM's passes that change nothing of use in a layer for a CPU, and would take half of the time.
NEEDLESS_FOR_LAYERS = (
    *("s_tir.CompactBufferAllocation", "s_tir.HoistIfThenElse", "s_tir.InjectPermutedLayout"),
    *("s_tir.InjectVirtualThread", "s_tir.RenormalizeSplitPattern", "s_tir.LoopPartition"),
    "tirx.RemoveNoOp",
)


class Built(NamedTuple):
    #: Takes the inputs, then the outputs.
    function: Callable[..., None]
    #: From the inputs' specs, a bound on the bytes that `function` allocates.
    scratch: Callable[[Sequence[Spec]], int]


class Plan(NamedTuple):
    outputs: tuple[Spec, ...]
    work: int
    scratch: int
    #: None when there is nothing to write.
    kernel: Callable[..., None] | None


@cached_until_edited()
def plan(
    operator: Operator, inputs: tuple[Spec, ...], target: Target, tuned: ConfigSource | None
) -> Plan:
    """Check the shapes, and find the kernel that serves them."""
    outputs = operator.outputs(*inputs)
    if not any(math.prod(spec.shape) for spec in outputs):
        return Plan(outputs, 0, 0, None)
    config = tuned(operator, inputs, target) if tuned else None
    built = cached_kernel(operator, family_of(operator, inputs), target, config)
    return Plan(outputs, operator.work(inputs, outputs), built.scratch(inputs), built.function)


def family_of(operator: Operator, inputs: Sequence[Spec]) -> tuple[Spec, ...]:
    """What all inputs that one kernel serves have in common."""
    return tuple(
        Spec(tuple(0 if free else n for free, n in zip(expected.dims, shape, strict=True)), dtype)
        for expected, (shape, dtype) in zip(operator.inputs, inputs, strict=True)
    )


@cached_until_edited(maxsize=None)
def cached_kernel(
    operator: Operator, family: tuple[Spec, ...], target: Target, config: Any
) -> Built:
    inputs = operator.generalise(family)
    with interruptible():
        kernel = Kernel.of(operator.prim_func(inputs))
        build = functools.partial(build_module, operator, inputs, target, config)
        module = cache.cached(description(kernel, target, config), build)
        return Built(threads.on_pool(module)["main"], scratch.estimator(kernel))


@cached_until_edited(maxsize=None)
def device_kernel(
    operator: Operator, family: tuple[Spec, ...], target: Target, config: Any
) -> tvm.runtime.Module:
    """For a GPU, the functions that `lowering.addresses.by_address` describes."""
    inputs = operator.generalise(family)
    with interruptible():
        kernel = Kernel.of(operator.prim_func(inputs))

        def build() -> tvm.runtime.Module:
            with target:
                return tvm.tirx.build(
                    by_address(scheduled(kernel, target, config), operator), target
                )

        return cache.cached(f"by address {description(kernel, target, config)}", build)


def description(kernel: Kernel, target: Target, config: Any) -> str:
    """All that goes into a kernel. The declaration stands for its dialect's row and its code."""
    declared = tvm_ffi.structural_hash(kernel.func)
    return f"{kernel.operator!r} {declared} {target} {config}"


def scheduled_func(
    operator: Operator, inputs: Sequence[Spec], target: Target, config: Any = None
) -> tvm.tirx.PrimFunc:
    return scheduled(Kernel.of(operator.prim_func(inputs)), target, config)


def build_module(
    operator: Operator, inputs: Sequence[Spec], target: Target, config: Any = None
) -> tvm.runtime.Module:
    with interruptible():
        return compiled(scheduled_func(operator, inputs, target, config), target)


def compiled(func: tvm.tirx.PrimFunc | tvm.IRModule, target: Target) -> tvm.runtime.Module:
    """`tvm.tirx.build` of an operator's scheduled function."""
    # On a CPU its buffers have their sizes already, and this pass would take most of the time.
    needless = ["s_tir.CompactBufferAllocation"] if target.kind.name == "llvm" else []
    with target, tvm.transform.PassContext(disabled_pass=needless):
        return tvm.tirx.build(func, target)
