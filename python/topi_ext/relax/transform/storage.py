"""The memory of a model that has symbolic sizes."""

import tvm
import tvm_ffi
from tvm import ir, relax, tirx

from topi_ext.core.spec import as_index
from topi_ext.relax.transform.rewrite import operator_name
from topi_ext.schedules.lowering.ir import constant


def RoundStorage() -> tvm.transform.Pass:
    """A pass that rounds each symbolic allocation up to a power of two.

    TVM's allocator keeps every block, and reuses it only for the very same size. Each new count of
    boxes would take more memory for good. Pages that are never touched cost nothing.
    """

    def round_up(call: ir.Call) -> ir.Expr:
        if operator_name(call) != "memory.alloc_storage" or not isinstance(
            call.args[0], relax.ShapeExpr
        ):
            return call
        (size,) = call.args[0].values
        if constant(size) is not None:
            return call
        bits = 64 - as_index(tirx.clz(tirx.Max(size, as_index(4096)) - 1))
        arguments = [relax.ShapeExpr([as_index(1) << bits]), *call.args[1:]]
        return relax.BlockBuilder().normalize(ir.Call(call.op, arguments, call.attrs))

    def transform(func: relax.Function, _mod: ir.IRModule, _context: object) -> relax.Function:
        return tvm_ffi.structural_map(func, (ir.Call, round_up))

    return relax.transform.function_pass(transform, opt_level=0, name="RoundStorage")
