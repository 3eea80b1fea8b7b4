"""Lowering the layers around the region operators to kernels."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tvm
from tvm import ir, relax, te, tirx
from tvm.relax import op

from topi_ext.compute.nn import elementwise, indexing, reductions
from topi_ext.compute.nn.matmul import Arithmetic
from topi_ext.relax.kernels import emit_kernel
from topi_ext.relax.transform import products
from topi_ext.relax.transform.exactness import exact_weights
from topi_ext.relax.transform.rewrite import dtype, is_plain, sizes

_ELEMENTWISE = (*elementwise.OPERATORS, "astype")
#: Scalar constants of these types are written into a kernel.
_NUMBER_TYPES = ("float32", "int32", "int64")

#: Gives the kernel for a call, or None to leave it to TVM.
Rule = Callable[[relax.BlockBuilder, ir.Call], ir.Expr | None]


def LegalizeLayers(offered: Sequence[Arithmetic], use_winograd: bool) -> tvm.transform.Pass:
    """`LegalizeOps`, with our declarations where they apply. A reshape stays, as it is free."""

    def product(rule: Callable[..., ir.Expr]) -> Rule:
        def lower(builder: relax.BlockBuilder, call: ir.Call) -> ir.Expr | None:
            arithmetic = products.arithmetic_of(call, offered)
            if arithmetic is None or not products.has_kernel(call):
                return None
            return rule(builder, call, arithmetic.terms)

        return lower

    def transform(mod: ir.IRModule, _context: object) -> ir.IRModule:
        exact = exact_weights(mod) if use_winograd else None
        rules: dict[str, Any] = {
            **{name: functools.partial(_elementwise, name) for name in _ELEMENTWISE},
            **{kind: functools.partial(_reduction, kind) for kind in ("max", "mean", "min", "sum")},
            "nn.conv2d": product(functools.partial(products.conv2d, exact)),
            "nn.conv2d_transpose": product(products.conv2d_transpose),
            "nn.layer_norm": _layer_norm,
            "matmul": product(products.matrices),
            "split": _split,
            **dict.fromkeys(("expand_dims", "flatten", "squeeze"), _as_reshape),
            "reshape": lambda _, call: call,
        }
        ours = {f"relax.{name}": functools.partial(_legalize, rule) for name, rule in rules.items()}
        return relax.transform.LegalizeOps(ours)(mod)

    return tvm.transform.module_pass(transform, opt_level=0, name="LegalizeLayers")


def _legalize(rule: Rule, builder: relax.BlockBuilder, call: ir.Call) -> ir.Expr:
    result = rule(builder, call)
    return call.op.get_attr("FLegalize")(builder, call) if result is None else result


def _elementwise(name: str, builder: relax.BlockBuilder, call: ir.Call) -> ir.Expr | None:
    if not all(
        isinstance(getattr(x.ty, "shape", None), relax.ShapeExpr) for x in (call, *call.args)
    ):
        return None
    formula = elementwise.OPERATORS.get(
        name, functools.partial(elementwise.cast, dtype=dtype(call))
    )
    numbers = {
        place: tirx.const(x.value.numpy().item(), dtype(x))
        for place, x in enumerate(call.args)
        if isinstance(x, ir.GenericConst) and not sizes(x) and dtype(x) in _NUMBER_TYPES
    }
    # TVM would work out a formula of numbers alone by its own rules.
    numbers = numbers if len(numbers) == 1 < len(call.args) else {}

    def declare(*tensors: te.Tensor) -> te.Tensor:
        given = iter(tensors)
        operands = [numbers[n] if n in numbers else next(given) for n in range(len(call.args))]
        return elementwise.broadcast(formula, operands, list(call.ty.shape))

    tensors = [x for place, x in enumerate(call.args) if place not in numbers]
    return emit_kernel(builder, name.removeprefix("nn."), declare, tensors)


def _reduction(kind: str, builder: relax.BlockBuilder, call: ir.Call) -> ir.Expr | None:
    (data,), given = call.args, call.attrs.axis
    if not (rank := len(sizes(data))) or "float" not in dtype(data):
        return None
    axes = range(rank) if given is None else sorted(int(axis) % rank for axis in given)
    declare = functools.partial(reductions.reduce, kind=kind, axes=axes, keep=call.attrs.keepdims)
    return emit_kernel(builder, kind, declare, [data]) if axes else None


def _layer_norm(builder: relax.BlockBuilder, call: ir.Call) -> ir.Expr | None:
    """TVM's takes the variance from the mean of the squares, which cancels."""
    if not is_plain(call) or any(dtype(x) != "float32" for x in (call, *call.args)):
        return None
    (data, gain, shift), attrs, rank = call.args, call.attrs, len(sizes(call))
    axes = [int(axis) % rank for axis in attrs.axes]
    if axes != list(range(rank - len(axes), rank)):
        return None
    result = emit_kernel(
        builder, "layer_norm", lambda x: reductions.standardise(x, axes, attrs.epsilon)[0], [data]
    )
    result = builder.emit(op.multiply(result, gain)) if attrs.scale else result
    return op.add(result, shift) if attrs.center else result


def _split(builder: relax.BlockBuilder, call: ir.Call) -> ir.Expr | None:
    """A slice for each part, since fusion takes kernels of one result."""
    (data,), parts = call.args, getattr(call.ty, "fields", ())
    if (
        not sizes(data)
        or not parts
        or not all(isinstance(part.shape, relax.ShapeExpr) for part in parts)
    ):
        return None
    rank, start, slices = len(sizes(data)), 0, []
    for part in parts:
        starts = indexing.replaced([0] * rank, call.attrs.axis % rank, start)
        declare = functools.partial(
            indexing.strided, starts=starts, steps=[1] * rank, shape=list(part.shape)
        )
        slices.append(emit_kernel(builder, "slice", declare, [data]))
        start = start + part.shape[call.attrs.axis % rank]
    return relax.Tuple(slices)


def _as_reshape(_: relax.BlockBuilder, call: ir.Call) -> ir.Expr | None:
    return (
        op.reshape(call.args[0], call.ty.shape)
        if isinstance(call.ty.shape, relax.ShapeExpr)
        else None
    )
