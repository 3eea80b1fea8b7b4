"""From an imported module to one that is ready for code generation."""

from typing import NamedTuple

import tvm
from tvm import ir, relax, tirx
from tvm.relax.backend.cpu_generic import pipeline as stock
from tvm.target import Target

from topi_ext.compute.nn.matmul import BFLOAT16_BITS, FLOAT32, INT32, Arithmetic
from topi_ext.core import checks
from topi_ext.relax.transform.attention import fuse_attention
from topi_ext.relax.transform.branches import OutlineBranches
from topi_ext.relax.transform.channels_last import ChannelsLast
from topi_ext.relax.transform.fold import fold, fold_constants
from topi_ext.relax.transform.fuse import FuseLayers
from topi_ext.relax.transform.legalize import LegalizeLayers
from topi_ext.relax.transform.narrow import Narrow
from topi_ext.relax.transform.operators import (
    ReplaceStockOperators,
    ScheduleOperators,
    schedule_tuned,
)
from topi_ext.relax.transform.quantized import Quantize
from topi_ext.relax.transform.rewrite import rewrite_pass
from topi_ext.relax.transform.scores import scores_first
from topi_ext.relax.transform.siblings import MergeSiblings
from topi_ext.relax.transform.storage import RoundStorage
from topi_ext.relax.transform.widen import widen
from topi_ext.runtime.database import Database, Folder
from topi_ext.runtime.interrupts import interruptible
from topi_ext.schedules import marks
from topi_ext.schedules.cpu import dots
from topi_ext.schedules.dispatch import TargetLike
from topi_ext.schedules.lowering.ir import is_buffer
from topi_ext.schedules.lowering.weights import lower_weights

Passes = list[tvm.transform.Pass]


PRECISIONS = ("float32", "bfloat16")


class Stages(NamedTuple):
    #: From an imported module to unscheduled kernels, which is where tuning starts.
    fuse: Passes
    #: From scheduled kernels to plain calls of them, which is where our own executor starts.
    lower: Passes
    #: The rest of the way to a program for TVM's virtual machine.
    finish: Passes


def get_pipeline(
    target: TargetLike,
    database: Folder | None = None,
    *,
    winograd: bool = True,
    precision: str | None = None,
) -> tvm.transform.Pass:
    """The whole pipeline for `tvm.compile(mod, target, relax_pipeline=...)`, for llvm or cuda.

    It schedules our operators, TVM's own ROI operators by way of ours, and the rest of the model.
    `database` is a work folder of `topi_ext.tuning`, whose choices replace the default schedules.
    `winograd=False` keeps a CPU's 3x3 convolutions direct, which is slower and rounds less.
    `precision="bfloat16"` rounds the operands of convolutions and matmuls to that type.
    """
    return _pipeline(target, database, winograd, precision, for_machine=True)


def to_kernel_calls(
    target: Target, database: Folder | None, *, winograd: bool, precision: str | None
) -> tvm.transform.Pass:
    """`get_pipeline`, up to where each kernel is called on tensors that have no memory yet."""
    return _pipeline(target, database, winograd, precision, for_machine=False)


def _pipeline(
    target: TargetLike,
    database: Folder | None,
    winograd: bool,
    precision: str | None,
    *,
    for_machine: bool,
) -> tvm.transform.Pass:
    parsed = _checked(target, precision)
    tuned = None if database is None else Database.open(database)

    def transform(mod: ir.IRModule, _context: object) -> ir.IRModule:
        with parsed, interruptible():
            fuse, lower, finish = stages(parsed, winograd, precision)
            chosen = schedule_tuned(tuned, parsed) if tuned else ScheduleOperators(parsed)
            passes = [*fuse, chosen, schedule_rest(parsed), *lower, *finish * for_machine]
            return tvm.transform.Sequential(passes)(mod)

    return tvm.transform.module_pass(transform, opt_level=0, name="TopiExtPipeline")


def scheduled_calls(fused: ir.IRModule, target: Target) -> ir.IRModule:
    """From the kernels of `FuseKernels`, marked or not, to what `to_kernel_calls` gives."""
    passes = [ScheduleOperators(target), schedule_rest(target), *stages(target).lower]
    return tvm.transform.Sequential(passes)(fused)


def FuseKernels(
    target: TargetLike, *, winograd: bool = True, precision: str | None = None
) -> tvm.transform.Pass:
    """The first half of the pipeline: from an imported module to kernels for `tune_relax`."""
    parsed = _checked(target, precision)

    def transform(mod: ir.IRModule, _context: object) -> ir.IRModule:
        with parsed, interruptible():
            return tvm.transform.Sequential(stages(parsed, winograd, precision).fuse)(mod)

    return tvm.transform.module_pass(transform, opt_level=0, name="FuseKernels")


def _checked(target: TargetLike, precision: str | None) -> Target:
    parsed = Target(target)
    if parsed.kind.name not in ("llvm", "cuda"):
        raise ValueError(f"the target must be llvm or cuda, got {parsed.kind.name}")
    if precision is not None:
        checks.choice("precision", precision, PRECISIONS)
    if precision == "bfloat16" and not any(x.lhs == BFLOAT16_BITS for x in _offered(parsed)):
        name = parsed.attrs.get("mcpu", parsed.kind.name)
        raise ValueError(
            f"the target {name} has no bfloat16 product, which needs a CPU with AVX512-BF16 or "
            "Arm's BF16: leave the precision out, or name such a target, as znver4 or neoverse-v1"
        )
    return parsed


def _offered(target: Target) -> list[Arithmetic]:
    """The types in which the target multiplies matrices."""
    return [FLOAT32, INT32, *(dots.arithmetics(target) if target.kind.name == "llvm" else ())]


def schedule_rest(target: Target) -> tvm.transform.Pass:
    """Act on the marks that tuning left, and give every other kernel its default schedule."""

    def schedule(func: tirx.PrimFunc, _mod: ir.IRModule, _context: object) -> tirx.PrimFunc:
        if func.attrs.get("tirx.is_scheduled") or marks.read_marks(func) is not None:
            return marks.lower_function(func, target, own_weights=True)
        return marks.scheduled(func, target, {}, own_weights=True)

    def transform(mod: ir.IRModule, _context: object) -> ir.IRModule:
        return lower_weights(tirx.transform.prim_func_pass(schedule, 0, "ScheduleKernels")(mod))

    return tvm.transform.module_pass(transform, opt_level=0, name="ScheduleRest")


def stages(target: Target, winograd: bool = True, precision: str | None = None) -> Stages:
    """The same for every target, which decides only the products' types and their algorithm."""
    tidy, offered = relax.transform.CanonicalizeBindings(), _offered(target)
    fuse = [
        ReplaceStockOperators(),
        rewrite_pass(widen, "WidenHalves"),
        *stock.library_dispatch_passes(target),
        Quantize(offered),
        rewrite_pass(fuse_attention, "FuseAttention"),
        rewrite_pass(scores_first, "ScoresFirst"),
        rewrite_pass(fold, "FoldWeights"),
        tidy,
        MergeSiblings(),
        ChannelsLast(offered),
        tidy,
        *([rewrite_pass(Narrow(), "NarrowProducts")] if precision == "bfloat16" else []),
        LegalizeLayers(offered, winograd and target.kind.name == "llvm"),
        tidy,
        rewrite_pass(fold_constants, "FoldKernels"),
        tidy,
        FuseLayers(chains=target.kind.name == "llvm"),
    ]
    plan, allocate, *rest = stock.finalize_passes(target)
    finish = [
        OutlineBranches(),
        plan,
        allocate,
        RoundStorage(),
        *rest,
        tirx.transform.prim_func_pass(_mark_unaliased, opt_level=0, name="MarkUnaliased"),
    ]
    return Stages(fuse, stock.dataflow_lower_passes(target), finish)


def _mark_unaliased(func: tirx.PrimFunc, _mod: ir.IRModule, _context: object) -> tirx.PrimFunc:
    """The LLVM back end gives every kernel the `noalias` setting of the module's last function.

    That is often the VM's shape arithmetic, which has none, and our kernels then lose a fifth of
    their speed. With one buffer it has nothing to alias.
    """
    buffers = [*filter(is_buffer, func.params)]
    return func.with_attr("tirx.noalias", True) if len(buffers) <= 1 else func
