"""The entry points of tuning."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import tvm

from topi_ext.core import checks
from topi_ext.core.operator import OPERATORS, Operator
from topi_ext.relax.pipeline import FuseKernels
from topi_ext.runtime import arrays, cpu
from topi_ext.runtime.call import at_run_time
from topi_ext.runtime.database import Folder
from topi_ext.schedules.dispatch import TargetLike
from topi_ext.tuning import problems, tasks
from topi_ext.tuning.in_model import InModel
from topi_ext.tuning.remote import Tracker
from topi_ext.tuning.results import Result
from topi_ext.tuning.search import Progress, Search
from topi_ext.tuning.session import Session


def components(
    target: TargetLike, boxes: Any = None, *, tracker: Tracker | None = None
) -> dict[str, Any]:
    """The keyword arguments that make TVM's `tune_tir` and `tune_relax` tune our kernels.

    Region operators are measured on the (K, 5) `boxes` if given, and with a `tracker` on its
    servers. `topi_ext.schedules.lower`, which our pipeline runs, makes a replayed trace fast.
    """
    rois, session = problems.checked_boxes(boxes), Session(target, tracker)

    def plan(mod: tvm.IRModule, name: str) -> Search | None:
        task = tasks.kernel_task(name, mod["main"], session.target, rois)
        return None if isinstance(task, str) else Search(task, session.target)

    return session.components(plan)


def tune(
    operator: str,
    /,
    *arguments: Any,
    work_dir: Folder,
    trials: int = 64,
    target: TargetLike | None = None,
    tracker: Tracker | None = None,
    progress: Progress | None = None,
    **keywords: Any,
) -> Result:
    """Tune the call `getattr(topi_ext, operator)(*arguments, **keywords)`, given on CPU arrays.

    `trials` schedules are measured beside the default, counting those already in `work_dir`.
    `target` is this machine's CPU unless given; with a `tracker`, its servers do the measuring.
    `progress` is called with each `Trial`. `use(work_dir)` puts the result to work.
    """
    kind = OPERATORS[checks.choice("operator", operator, sorted(OPERATORS))]
    bound, inputs = kind.bind(arguments, keywords)
    return tune_operator(bound, inputs, Session(target, tracker, work_dir, trials, progress))


def tune_operator(operator: Operator, inputs: Sequence[Any], session: Session) -> Result:
    operator.check_count(inputs)
    if not all(map(arrays.on_cpu, inputs)):
        raise TypeError("tuning takes CPU arrays, and copies them to the target's device itself")
    operator, inputs = at_run_time(operator, inputs)
    return session.run([tasks.array_task(*cpu.as_kernel_sees(operator, inputs))])


def tune_model(
    mod: tvm.IRModule,
    *,
    work_dir: Folder,
    trials: int = 64,
    boxes: Any = None,
    target: TargetLike | None = None,
    tracker: Tracker | None = None,
    progress: Progress | None = None,
    precision: str | None = None,
) -> Result:
    """Tune the kernels of a Relax module, for `relax.get_pipeline(target, database=work_dir)`.

    Region operators are measured on the (K, 5) `boxes` if given. The kernels share the `trials`.
    `precision` is that of the pipeline. The other arguments are those of `tune`.
    """
    if not isinstance(mod, tvm.IRModule):
        raise TypeError(f"mod must be an IRModule, as importers give; got {type(mod).__name__}")
    session = Session(target, tracker, work_dir, trials, progress)
    rois, fused = (
        problems.checked_boxes(boxes),
        FuseKernels(session.target, precision=precision)(mod),
    )
    model = None if tracker else InModel.of(fused, session.target, rois)
    found, skipped = tasks.model_tasks(fused, session.target, rois, in_model=model is not None)
    if not found:
        raise ValueError(f"the model has no kernel that can be tuned: {skipped or 'it has none'}")
    return dataclasses.replace(session.run(found, model), skipped=skipped)
