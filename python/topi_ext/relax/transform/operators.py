"""The passes that put our kernels into a module, and schedule them."""

from collections.abc import Callable

import tvm
from tvm import ir, relax, s_tir, tirx
from tvm.s_tir import dlight
from tvm.target import Target

from topi_ext.compute.roi.roi_align import RoiAlign
from topi_ext.compute.roi.roi_pool import RoiPool
from topi_ext.core.checks import FLOAT_DTYPES
from topi_ext.core.operator import Operator
from topi_ext.core.spec import Spec
from topi_ext.relax.emit import emit
from topi_ext.relax.transform.rewrite import ModuleMutator, dtype, operator_name
from topi_ext.runtime.build import config_source
from topi_ext.runtime.database import Database
from topi_ext.schedules.dispatch import TargetLike, scheduled
from topi_ext.schedules.kernel import Kernel
from topi_ext.schedules.marks import lower_function, read_marks

#: For each of TVM's operators, ours with the same numbers, from the call's attributes.
_STOCK: dict[str, Callable[[ir.Attrs], Operator]] = {
    "vision.roi_align": lambda attrs: RoiAlign(
        tuple(map(int, attrs.pooled_size)),
        attrs.spatial_scale,
        attrs.sample_ratio,
        attrs.aligned,
        mode=attrs.mode,
        dialect="tvm",
        layout=attrs.layout,
    ),
    "vision.roi_pool": lambda attrs: RoiPool(
        tuple(map(int, attrs.pooled_size)), attrs.spatial_scale, dialect="tvm", layout=attrs.layout
    ),
}


class DlightRule(dlight.ScheduleRule):
    """Our schedules, for `dlight.ApplyDefaultSchedule`. List it before the general rules."""

    def apply(self, func: tirx.PrimFunc, target: Target, tunable: bool) -> s_tir.Schedule | None:
        result = _schedule(func, target)
        return None if result is None else s_tir.Schedule(result)


def ScheduleOperators(target: TargetLike) -> tvm.transform.Pass:
    """A pass that gives our kernels their schedules for an llvm or cuda target."""
    parsed = Target(target)

    def transform(func: tirx.PrimFunc, _mod: ir.IRModule, _context: object) -> tirx.PrimFunc:
        result = _schedule(func, parsed)
        return func if result is None else result

    return tirx.transform.prim_func_pass(transform, opt_level=0, name="ScheduleOperators")


def schedule_tuned(database: Database, target: Target) -> tvm.transform.Pass:
    """`ScheduleOperators` with the config in `database`, and its traces for other kernels."""

    def transform(func: tirx.PrimFunc, _mod: ir.IRModule, _context: object) -> tirx.PrimFunc:
        if func.attrs.get("tirx.is_scheduled"):
            return func
        result = _schedule(func, target, database)
        result = database.scheduled(func, target) if result is None else result
        return func if result is None else result

    return tirx.transform.prim_func_pass(transform, opt_level=0, name="ScheduleTuned")


def _schedule(
    func: tirx.PrimFunc, target: Target, database: Database | None = None
) -> tirx.PrimFunc | None:
    if read_marks(func) is not None:
        return lower_function(func, target, own_weights=False) if Kernel.find(func) else None
    kernel = None if func.attrs.get("tirx.is_scheduled") else Kernel.find(func)
    if kernel is None:
        return None
    operator, tuned = kernel.operator, database or config_source.get()
    inputs = tuple(Spec.of(param) for param in func.params[: len(operator.inputs)])
    config = tuned(operator, inputs, target) if tuned else None
    return scheduled(kernel, target, config).without_attr("global_symbol").with_attrs(func.attrs)


def ReplaceStockOperators() -> tvm.transform.Pass:
    """A pass that moves `relax.vision.roi_align` and `roi_pool` onto our kernels.

    Their numbers are kept. A call stays as it is if that cannot be promised: TVM does its geometry
    in the boxes' dtype where we use float32, and takes settings that we refuse.
    """

    def transform(mod: ir.IRModule, _context: object) -> ir.IRModule:
        return _StockReplacer(mod).rewrite(mod)

    return tvm.transform.module_pass(transform, opt_level=0, name="ReplaceStockOperators")


@relax.expr_functor.mutator
class _StockReplacer(ModuleMutator):
    def visit_call_(self, call: ir.Call) -> ir.Expr:
        call = self.visit_expr_post_order(call)
        convert = _STOCK.get(operator_name(call))
        if convert is None or dtype(call.args[1]) != "float32":
            return call
        if dtype(call.args[0]) not in FLOAT_DTYPES:
            return call
        try:
            operator = convert(call.attrs)
        except (TypeError, ValueError):  # Settings that TVM takes and we refuse.
            return call
        return emit(self.builder_, operator, call.args)[0]
