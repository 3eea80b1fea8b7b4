"""Run our kernels channels-last where the convolutions around them do."""

import tvm
from tvm import ir, relax

from topi_ext.core.operator import EMITTED_KEY, Operator
from topi_ext.relax.emit import emit
from topi_ext.relax.transform.rewrite import ModuleMutator, axis_order, operator_name
from topi_ext.runtime.contract import in_nhwc
from topi_ext.schedules.kernel import Kernel

_TO_LAST, _TO_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]


def kernels_last() -> tvm.transform.Pass:
    """A pass that drops the transposes which `ChannelsLast` leaves on both sides of a kernel.

    A kernel whose result is wanted in NCHW stays: it writes that faster than a transpose would.
    """

    def transform(mod: ir.IRModule, _context: object) -> ir.IRModule:
        return relax.transform.DeadCodeElimination()(_KernelsLast(mod).rewrite(mod))

    return tvm.transform.module_pass(transform, opt_level=0, name="KernelsLast")


@relax.expr_functor.mutator
class _KernelsLast(ModuleMutator):
    def visit_dataflow_block_(self, block: relax.DataflowBlock) -> relax.DataflowBlock:
        self._users = relax.analysis.udchain(block)
        return super().visit_dataflow_block_(block)

    def visit_call_(self, call: ir.Call) -> ir.Expr:
        if self.builder_.current_block_is_dataflow() and _is_transpose(call, _TO_LAST):
            moved = self._in_nhwc(call.args[0])
            if moved is not None:
                return moved
        return self.visit_expr_post_order(call)

    def _in_nhwc(self, result: ir.Expr) -> ir.Expr | None:
        """`result` transposed, if it comes from one of our kernels and nothing else reads it."""
        call = self._source(self.visit_expr(result))
        operator = self._operator(call)
        if operator is None or len(self._users.get(result, ())) != 1:
            return None
        inputs = []
        for expected, given in zip(operator.inputs, call.args[1].fields, strict=True):
            if len(expected.dims) != 4 or expected.keeps_axes:
                inputs.append(given)
            elif _is_transpose(source := self._source(given), _TO_FIRST):
                inputs.append(source.args[0])
            elif inputs and "rows" in expected.dims:  # Offsets and masks have few channels.
                inputs.append(self.builder_.emit(relax.op.permute_dims(given, _TO_LAST)))
            else:
                return None
        return emit(self.builder_, in_nhwc(operator), inputs)[0]

    def _source(self, expr: ir.Expr) -> ir.Expr:
        while isinstance(expr, relax.DataflowVar):
            expr = self.builder_.lookup_binding(expr)
        return expr

    def _operator(self, call: ir.Expr) -> Operator | None:
        if operator_name(call) != "call_tir":
            return None
        func = self.builder_.get()[call.args[0]]
        if not func.attrs.get(EMITTED_KEY) or func.attrs.get("tirx.is_scheduled"):
            return None
        operator = Kernel.of(func).operator
        samples = operator.pattern in ("pooling", "points") or operator.name == "deform_conv2d"
        return operator if samples and getattr(operator, "layout", "") == "NCHW" else None


def _is_transpose(expr: ir.Expr, order: list[int]) -> bool:
    return operator_name(expr) == "permute_dims" and axis_order(expr) == order
