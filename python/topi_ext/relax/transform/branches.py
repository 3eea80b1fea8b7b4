"""Making each arm of an `If` a function of its own."""

from typing import Any

import tvm
from tvm import ir, relax

from topi_ext.relax.transform.rewrite import ModuleMutator
from topi_ext.schedules.lowering.ir import collect


def OutlineBranches() -> tvm.transform.Pass:
    """TVM's memory planner would let code use storage that an arm made, taken or not.

    It plans each function apart. This pass runs once there are no dataflow blocks left.
    """

    def transform(mod: ir.IRModule, _context: object) -> ir.IRModule:
        functions = [func for func in mod.functions.values() if isinstance(func, relax.Function)]
        return _Outliner(mod).rewrite(mod) if collect(functions, relax.If) else mod

    return tvm.transform.module_pass(transform, opt_level=0, name="OutlineBranches")


@relax.expr_functor.mutator
class _Outliner(ModuleMutator):
    def visit_if_(self, choice: relax.If) -> ir.Expr:
        choice = self.visit_expr_post_order(choice)
        return relax.If(choice.cond, *map(self._called, (choice.true_branch, choice.false_branch)))

    def _called(self, arm: relax.SeqExpr) -> ir.Expr:
        if not any(isinstance(x.op, ir.Op) and "alloc" in x.op.name for x in collect(arm, ir.Call)):
            return arm
        outside = list(relax.analysis.free_vars(arm))
        tensors = [var for var in outside if not ir.is_prim_expr(var)]
        sizes = _free_sizes(arm, tensors)
        # The sizes come first, since a tensor's type may hold a formula of them.
        shape = relax.Var("sizes", relax.ShapeType(sizes))
        function = relax.Function([shape, *tensors], arm, is_pure=False)
        name = self.builder_.add_func(relax.utils.copy_with_new_vars(function), "branch")
        return ir.Call(name, [relax.ShapeExpr(sizes), *tensors])


def _free_sizes(arm: relax.SeqExpr, tensors: list[ir.Var]) -> list[Any]:
    bare = relax.Function(
        [],
        relax.SeqExpr(arm.blocks, relax.Tuple([arm.body, *tensors])),
        relax.AnyType(),
        is_pure=False,
    )
    return list(relax.analysis.free_symbolic_vars(bare))
