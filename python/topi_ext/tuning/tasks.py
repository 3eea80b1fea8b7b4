"""The kernels to tune: one operator's, or those of a model."""

import dataclasses
import functools
import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tvm
from tvm import ir, relax, s_tir, tirx
from tvm.s_tir import meta_schedule as ms
from tvm.target import Target

from topi_ext.compute.nn.matmul import BFLOAT16_BITS
from topi_ext.core.operator import Operator
from topi_ext.core.spec import Input, Spec
from topi_ext.runtime import database
from topi_ext.schedules import marks
from topi_ext.schedules.kernel import Kernel
from topi_ext.schedules.lowering.ir import collect, constant
from topi_ext.tuning import problems
from topi_ext.tuning.problems import Arrays, Problem

#: For extents that a model leaves to run time, by the operator's name for the axis.
_ASSUMED, _ASSUMED_OTHERWISE = {"images": 1, "boxes": 300}, 64
#: As work: in a model, the schedule alone decides whether threads are used.
_THREADED = 2**62
#: The conditions of a layer that is measured inside its model.
IN_MODEL = "in the model"


@dataclass(frozen=True)
class Task:
    name: str
    mod: tvm.IRModule
    #: What a look-up goes by.
    key: dict[str, Any]
    #: What else must be the same for an earlier trial's time to count.
    conditions: str
    #: The inputs and outputs that it is measured on. A worker calls `problem`.
    specs: Sequence[Spec]
    problem: Callable[[], Problem]
    #: Set if the kernel has a reference.
    operator: Operator | None = None
    calls: int = 1


def array_task(operator: Operator, inputs: Arrays) -> Task:
    """The kernel that the array functions build, which serves every size."""
    specs = [Spec.of(array) for array in inputs]
    if not all(math.prod(spec.shape) for spec in operator.outputs(*specs)):
        raise ValueError(f"there is nothing to tune: here {operator.name} writes nothing")
    func = operator.prim_func(operator.generalise(specs))
    return _operator_task(operator.name, func, operator, lambda: inputs, "arrays")


def _operator_task(
    name: str, func: tirx.PrimFunc, operator: Operator, make: Callable[[], Arrays], caller: str
) -> Task:
    inputs = make()
    operator.check_values(*inputs)
    specs = [Spec.of(array) for array in inputs]
    outputs = operator.outputs(*specs)
    # The time depends on the boxes, and not on the features.
    digest = hashlib.sha256()
    for expected, array in zip(operator.inputs, inputs, strict=True):
        digest.update(b"" if expected.kind in ("map", "bits") else array.tobytes())
    work = operator.work(specs, outputs) if caller == "arrays" else _THREADED
    key, mod = database.operator_task(operator, specs), database.as_main(func)
    conditions, both = f"{caller} {digest.hexdigest()[:16]}", [*specs, *outputs]
    return Task(name, mod, key, conditions, both, lambda: Problem(make(), outputs, work), operator)


def kernel_task(
    name: str, func: tirx.PrimFunc, target: Target, boxes: np.ndarray | None
) -> Task | str:
    """The task for a kernel, or why it has none."""
    if reason := why_unschedulable(func):
        return reason
    specs, kernel = [Spec.of(param) for param in func.params], Kernel.find(func)
    if kernel is None:
        with target:
            if marks.choices(func, target, own_weights=True).default is None:
                return "it has only one schedule"
        return _layer_task(name, func, specs)
    operator = kernel.operator
    pairs = list(zip(operator.inputs, specs, strict=False))
    if any(len(expected.dims) != len(spec.shape) for expected, spec in pairs):
        return "its parameters do not start with the operator's inputs"
    for expected, spec in pairs:
        axes = zip(expected.dims, spec.shape, strict=True)
        if not all(free or isinstance(n, int) for free, n in axes):
            return "its channels are known only at run time"
    inputs = _measured_specs(kernel, boxes)
    make = functools.partial(problems.realistic_arrays, operator, inputs, boxes)
    task = _operator_task(name, func, operator, make, "model")
    if len(kernel.stages) == len(Kernel.of(operator.prim_func(specs[: len(inputs)])).stages):
        return task
    # With stages of the caller's it has no reference, and perhaps more inputs.
    if not all("float" in spec.dtype for spec in specs):
        return "made-up indices or masks are not safe to run it on"
    return _layer_task(name, func, specs, make)


def _layer_task(
    name: str, func: tirx.PrimFunc, specs: Sequence[Spec], first: Callable[[], Arrays] = tuple
) -> Task | str:
    """`first` gives the leading inputs, where made-up numbers will not do."""
    if not all(isinstance(n, int) for spec in specs for n in spec.shape):
        return "its shapes are known only at run time"
    if not (count := len(_outputs(func))):
        return "it has no loops to schedule"

    def problem() -> Problem:
        random, given = np.random.default_rng(0), first()
        # Neither zero nor negative, whatever the kernel divides by or takes the root of.
        rest = specs[len(given) : -count]
        made = (_made_up(random, x) for x in rest)
        return Problem([*given, *made], specs[-count:], _THREADED)

    return Task(name, database.as_main(func), database.function_task(func), "", specs, problem)


def _made_up(random: np.random.Generator, spec: Spec) -> np.ndarray:
    """A layer that has a choice of schedules takes no integer for an index without a clamp."""
    numbers = 1 + random.random(spec.shape, "float32")
    if spec.dtype == BFLOAT16_BITS:
        return np.asarray(np.asarray(numbers).view("uint32") >> 16, spec.dtype)
    return np.asarray(numbers * (1 if "float" in spec.dtype else 4), spec.dtype)


def model_tasks(
    fused: tvm.IRModule, target: Target, boxes: np.ndarray | None, *, in_model: bool = False
) -> tuple[list[Task], dict[str, str]]:
    """A task for each kernel that `FuseKernels` has made, and why any other has none."""
    tasks, skipped = [], {}
    callers = [func for func in fused.functions.values() if isinstance(func, relax.Function)]
    order = [name.name_hint for name in collect(callers, ir.GlobalVar)]
    extracted = ms.relax_integration.extract_tasks(fused, target)
    for found in sorted(extracted, key=lambda found: order.index(found.task_name)):
        name = str(found.task_name)
        task = kernel_task(name, found.dispatched[0]["main"], target, boxes)
        if isinstance(task, str):
            skipped[name] = task
        else:
            is_inside = in_model and not Kernel.find(task.mod["main"])
            conditions = IN_MODEL if is_inside else task.conditions
            tasks.append(dataclasses.replace(task, calls=int(found.weight), conditions=conditions))
    return tasks, skipped


def why_unschedulable(func: tirx.PrimFunc) -> str | None:
    if func.attrs.get("tirx.is_scheduled"):
        return "it is scheduled already"
    if not isinstance(func.body, s_tir.SBlockRealize):
        return "it has no loops to schedule"
    if not all(hasattr(param.ty, "shape") for param in func.params):
        return "its shapes are known only at run time"
    empty = any(constant(n) == 0 for param in func.params for n in param.shape)
    return "a tensor is empty" if empty else None


def _measured_specs(kernel: Kernel, boxes: np.ndarray | None) -> list[Spec]:
    assumed = _ASSUMED if boxes is None else {**_ASSUMED, "boxes": len(boxes)}
    values: dict[Any, int] = {}

    def concrete(expected: Input, spec: Spec) -> Spec:
        shape = (
            n
            if isinstance(n, int)
            else values.setdefault(n, assumed.get(str(name), _ASSUMED_OTHERWISE))
            for name, n in zip(expected.dims, spec.shape, strict=True)
        )
        return Spec(tuple(shape), spec.dtype)

    pairs = zip(kernel.operator.inputs, kernel.func.params, strict=False)
    return [concrete(expected, Spec.of(param)) for expected, param in pairs]


def _outputs(func: tirx.PrimFunc) -> Sequence[Any]:
    """The last parameters, as far as blocks write them."""
    blocks = collect(func.body, s_tir.SBlock)
    written = {region.source for block in blocks if block.iter_vars for region in block.writes}
    params = list(func.params)
    first = len(params)
    while first and params[first - 1] in written:
        first -= 1
    return params[first:]
