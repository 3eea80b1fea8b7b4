"""Calling a TE declaration from Relax, where it may use any of the caller's symbolic sizes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tvm
from tvm import ir, relax, s_tir, te, tirx

from topi_ext.compute.nn.indexing import compute
from topi_ext.core.operator import EMITTED_KEY
from topi_ext.core.spec import Spec, as_index
from topi_ext.schedules.formula import Formula
from topi_ext.schedules.lowering.ir import collect, substitute
from topi_ext.schedules.marks import read_marks

#: The `op_pattern` of a kernel that fuses with nothing.
OPAQUE = 8


def emit_kernel(
    builder: relax.BlockBuilder, name: str, declare: Callable[..., Any], tensors: Sequence[ir.Expr]
) -> Any:
    """A variable for the result of `declare(*tensors)`, or a list of them if it has several."""
    result = builder.emit(kernel_call(builder, name, declare, tensors))
    if isinstance(result.ty, relax.TensorType):
        return result
    return [builder.emit(relax.TupleGetItem(result, n)) for n in range(len(result.ty.fields))]


def kernel_call(
    builder: relax.BlockBuilder,
    name: str,
    declare: Callable[..., Any],
    tensors: Sequence[ir.Expr],
    *,
    opaque: bool = False,
) -> ir.Call:
    """An `opaque` kernel is never fused."""
    func, outputs, numbers = declared(declare, [Spec.of(tensor.ty) for tensor in tensors])
    func = func.with_attr("op_pattern", OPAQUE) if opaque else func
    types = [relax.TensorType(*output) for output in outputs]
    # The copy has variables of its own: a module may define each only once.
    kernel = builder.add_func(s_tir.renew_defs(func), name)
    return relax.call_tir(kernel, [*tensors, *numbers], types)


def declared(
    declare: Callable[..., Any], specs: Sequence[Spec]
) -> tuple[tirx.PrimFunc, list[Spec], list[ir.Var]]:
    """The kernel, its outputs, and the sizes that it takes as numbers after its inputs."""
    inputs = [te.placeholder([*map(as_index, shape)], dtype, "x") for shape, dtype in specs]
    result = declare(*inputs)
    outputs = result if isinstance(result, list) else [result]
    func = te.create_prim_func([*inputs, *outputs], "int64")
    sizes = [size for tensor in (*inputs, *outputs) for size in tensor.shape]
    # A size that is not some tensor's whole extent is passed as a number.
    used = [*collect(sizes, ir.Var), *tirx.analysis.undefined_vars(func.body, func.params)]
    known = {size for size in sizes if isinstance(size, ir.Var)}
    known |= {axis.var for block in collect(func.body, s_tir.SBlock) for axis in block.iter_vars}
    numbers = [var for var in dict.fromkeys(used) if ir.is_prim_expr(var) and var not in known]
    params = list(func.params)
    params[len(inputs) : len(inputs)] = numbers
    func = tirx.PrimFunc(params, func.body, attrs=func.attrs).without_attr("global_symbol")
    return func, [*map(Spec.of, outputs)], numbers


def is_fusible(func: tirx.PrimFunc) -> bool:
    """Whether it is a layer whose stages a pass may take apart."""
    marks = (func.attrs.get(key) for key in ("tirx.is_scheduled", EMITTED_KEY))
    if any(marks) or read_marks(func) is not None:
        return False
    return int(func.attrs.get("op_pattern", 0)) != OPAQUE


def as_buffer(tensor: ir.Expr) -> Any:
    return tirx.decl_buffer(list(tensor.ty.shape), str(tensor.ty.dtype), "x")


def bound_stages(
    func: tirx.PrimFunc,
    stages: Sequence[Formula],
    arguments: Sequence[ir.Expr],
    buffer_of: Callable[[ir.Expr], Any],
) -> list[Formula] | None:
    """A kernel's stages in its caller's tensors and sizes. The last argument is its result."""
    if len(arguments) != len(func.params) or not stages[-1].buffer.same_as(func.params[-1]):
        return None
    names = {}
    for param, argument in zip(func.params, arguments, strict=True):
        if ir.is_prim_expr(argument):
            names[param] = argument
        elif isinstance(getattr(argument.ty, "shape", None), relax.ShapeExpr):
            names[param] = buffer_of(argument)
            sizes = zip(param.shape, argument.ty.shape, strict=True)
            names |= {own: given for own, given in sizes if isinstance(own, ir.Var)}
        else:
            return None
    for stage in stages[:-1]:
        shape = [substitute(size, names) for size in stage.shape]
        names[stage.buffer] = tirx.decl_buffer(shape, stage.buffer.dtype, stage.buffer.name)
    return [stage.renamed(names) for stage in stages]


def constant(array: np.ndarray) -> ir.Expr:
    return relax.const(tvm.runtime.tensor(np.asarray(array, order="C")))


def detached(builder: relax.BlockBuilder, alias: ir.Expr, owner: ir.Expr) -> ir.Expr:
    """A copy of `alias`, which a packed call made from `owner`'s memory.

    TVM's planner takes that memory to be free after the packed call, so the copy holds on to it.
    """
    # TVM would turn a copy of the first argument into a view.
    call = kernel_call(
        builder,
        "detach",
        lambda _, x: compute(x.shape, lambda *at: x(*at), "copy"),
        [owner, alias],
        opaque=True,
    )
    return builder.emit(call)
