"""A base for passes that rewrite one operator call at a time, looking at what feeds it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tvm
from tvm import ir, relax, te, tirx

from topi_ext.core.operator import EMITTED_KEY, Operator
from topi_ext.relax.kernels import as_buffer, bound_stages, emit_kernel, is_fusible
from topi_ext.schedules.formula import Formula
from topi_ext.schedules.kernel import Kernel
from topi_ext.schedules.stage import formulas

# Types that NumPy computes in exactly as a compiled kernel does.
_NUMPY_TYPES = ("float32", "float64")
_ARRAY_TYPES = (*_NUMPY_TYPES, "int8", "uint8", "int16", "int32")


class Graph:
    """What a rule may ask about the function so far, and how it adds to it."""

    def __init__(
        self, builder: relax.BlockBuilder, rule: "Rule", readers: Callable[[ir.Var], int]
    ) -> None:
        self.builder = builder
        #: How many bindings of the block read a variable.
        self.readers = readers
        self._rule = rule

    def source(self, expr: ir.Expr) -> ir.Expr:
        """The expression that a variable local to this dataflow block stands for.

        Other variables stand for themselves: what they were computed from may be out of scope.
        """
        while isinstance(expr, relax.DataflowVar):
            bound = self.builder.lookup_binding(expr)
            if bound is None:
                break
            expr = bound
            # The torch importer passes a max pool's result through a tuple with its indices.
            if isinstance(expr, ir.TupleGetItem):
                made = self.source(expr.tuple_value)
                if isinstance(made, ir.Tuple):
                    expr = made.fields[expr.index]
        return expr

    def producer(self, expr: ir.Expr, name: str) -> ir.Call | None:
        """The call that computes `expr`, if it is to the operator `name`."""
        source = self.source(expr)
        return source if operator_name(source) == name else None

    def kernel(self, call: ir.Expr) -> tirx.PrimFunc | None:
        """The function that `call` calls, if it is a `call_tir`."""
        return self.builder.get()[call.args[0]] if operator_name(call) == "call_tir" else None

    def stages(self, call: ir.Expr) -> list[Formula]:
        """Those of a call to a layer's kernel, if they are all formulas."""
        func = self.kernel(call)
        return (formulas(func) or []) if func is not None and is_fusible(func) else []

    def operator(self, call: ir.Expr) -> Operator | None:
        """The operator of ours that `call` calls, if it is not yet scheduled."""
        func = self.kernel(call)
        if func is None or not func.attrs.get(EMITTED_KEY) or func.attrs.get("tirx.is_scheduled"):
            return None
        return Kernel.of(func).operator

    def is_array(self, expr: ir.Expr) -> bool:
        """Whether it is a constant that NumPy can hold."""
        source = self.source(expr)
        return isinstance(source, ir.GenericConst) and dtype(source) in _ARRAY_TYPES

    def is_constant(self, expr: ir.Expr) -> bool:
        """Whether it is one of floats."""
        return self.is_array(expr) and dtype(expr) in _NUMPY_TYPES

    def array(self, expr: ir.Expr) -> np.ndarray:
        """The value of a constant. Weights are not copied."""
        tensor = self.source(expr).value
        return np.from_dlpack(tensor) if self.is_array(expr) else tensor.numpy()

    def redeclared(
        self,
        call: ir.Call,
        operand: Callable[[ir.Expr], ir.Expr],
        declare_stage: Callable[[Formula, dict[Any, Any]], te.Tensor],
        reader: Callable[[te.Tensor], Any] = lambda tensor: tensor,
    ) -> ir.Expr | None:
        """A call to a layer's kernel, with each tensor and each stage replaced.

        `declare_stage` stands for `Formula.declare`. `reader` gives a new tensor's elements at the
        old one's indices.
        """
        arguments, buffer_of = list(call.args[1].fields), functools.cache(as_buffer)
        stages = bound_stages(self.kernel(call), self.stages(call), [*arguments, call], buffer_of)
        tensors = list(dict.fromkeys(x for x in arguments if not ir.is_prim_expr(x)))

        def declare(*inputs: te.Tensor) -> te.Tensor:
            readers = {buffer_of(x): reader(own) for x, own in zip(tensors, inputs, strict=True)}
            for stage in stages or ():
                result = declare_stage(stage, readers)
                readers[stage.buffer] = reader(result)
            return result

        name = kernel_name(call)
        return (
            emit_kernel(self.builder, name, declare, [*map(operand, tensors)]) if stages else None
        )

    def emit(self, expr: ir.Expr) -> ir.Expr:
        """Add a call, itself rewritten by the rule."""
        expr = self.builder.normalize(expr)
        rewritten = self._rule(self, expr)
        return self.builder.emit(expr) if rewritten is None else rewritten

    def emit_as_is(self, expr: ir.Expr) -> ir.Expr:
        return self.builder.emit(expr)


# A rule returns the variable or constant that replaces an expression, or None to keep it.
Rule = Callable[[Graph, ir.Expr], ir.Expr | None]


def operator_name(expr: ir.Expr) -> str:
    """Such as "nn.conv2d"; empty for anything but a call to an operator."""
    if isinstance(expr, ir.Call) and isinstance(expr.op, ir.Op):
        return expr.op.name.removeprefix("relax.")
    return ""


def kernel_name(expr: ir.Expr) -> str:
    """That of the kernel that `expr` calls, if it calls one, less the number that sets it apart."""
    return expr.args[0].name_hint.rstrip("0123456789") if operator_name(expr) == "call_tir" else ""


def rank(expr: ir.Expr) -> int:
    """-1 if unknown, or if `expr` is no tensor."""
    return expr.ty.ndim if isinstance(expr.ty, relax.TensorType) else -1


def dtype(expr: ir.Expr) -> str:
    return str(expr.ty.dtype) if isinstance(expr.ty, relax.TensorType) else ""


def sizes(expr: ir.Expr) -> list[int | None]:
    """A tensor's shape, with None for symbolic sizes; empty if it has no known shape."""
    if rank(expr) < 0 or not isinstance(expr.ty.shape, relax.ShapeExpr):
        return []
    return [x.value if isinstance(x, tvm.tirx.IntImm) else None for x in expr.ty.shape.values]


def is_plain(call: ir.Call) -> bool:
    """Whether its operands and its result have known shapes, and none is a scalar or empty."""
    return all(sizes(x) and 0 not in sizes(x) for x in (call, *call.args))


def with_attributes(call: ir.Call, operands: Sequence[ir.Expr], **changes: Any) -> ir.Call:
    """`call` on other operands, with some attributes changed."""
    if not changes:
        return ir.Call(call.op, operands, call.attrs)
    kind = type(call.attrs).__tvm_ffi_type_info__
    fields = {field.name: getattr(call.attrs, field.name) for field in kind.fields}
    return ir.Call(call.op, operands, ir.make_node(kind.type_key, **{**fields, **changes}))


def axis_order(permute: ir.Call) -> list[int]:
    """The axes of a call to permute_dims, spelled out and non-negative."""
    count, axes = rank(permute), permute.attrs.axes
    return list(range(count))[::-1] if axes is None else [int(axis) % count for axis in axes]


class ModuleMutator(relax.PyExprMutator):
    """A mutator that may add kernels to the module."""

    def rewrite(self, mod: ir.IRModule) -> ir.IRModule:
        for name, func in mod.functions_items():
            if isinstance(func, relax.Function):
                self.builder_.update_func(name, self.visit_expr(func))
        return self.builder_.get()


@relax.expr_functor.mutator
class _Rewriter(ModuleMutator):
    def __init__(self, mod: ir.IRModule, rule: Rule) -> None:
        super().__init__(mod)
        self._rule = rule

    def visit_dataflow_block_(self, block: relax.DataflowBlock) -> relax.DataflowBlock:
        self._block = block
        return super().visit_dataflow_block_(block)

    def _readers(self, var: ir.Var) -> int:
        # A variable whose value was rewritten has a new name here, and the old one in the block.
        users = relax.analysis.udchain(self._block).items()
        return sum(len(own) for old, own in users if self.visit_expr(old).same_as(var))

    def visit_call_(self, call: ir.Call) -> ir.Expr:
        return self._rewrite(call)

    def visit_tuple_getitem_(self, item: ir.TupleGetItem) -> ir.Expr:
        return self._rewrite(item)

    def _rewrite(self, expr: ir.Expr) -> ir.Expr:
        expr = self.builder_.normalize(self.visit_expr_post_order(expr))
        if not self.builder_.current_block_is_dataflow():
            return expr
        rewritten = self._rule(Graph(self.builder_, self._rule, self._readers), expr)
        return expr if rewritten is None else rewritten


def rewrite_pass(rule: Rule, name: str) -> tvm.transform.Pass:
    """A pass that offers every call to `rule`, in order, and drops what is then unused."""

    def transform(mod: ir.IRModule, _: object) -> ir.IRModule:
        return relax.transform.DeadCodeElimination()(_Rewriter(mod, rule).rewrite(mod))

    return tvm.transform.module_pass(transform, opt_level=0, name=name)
