"""Fold batch normalisation into convolution weights, and work out what depends on constants alone.

TVM's FoldConstant compiles a kernel for each operator, and stores results of any size.
"""

import numpy as np
from tvm import ir, relax

from topi_ext.compute.nn.elementwise import OPERATORS
from topi_ext.relax.evaluation import evaluate
from topi_ext.relax.graph.builder import GraphBuilder
from topi_ext.relax.graph.elementwise import apply, convert
from topi_ext.relax.kernels import constant
from topi_ext.relax.transform.rewrite import Graph, axis_order, dtype, operator_name, rank, sizes

#: Adding a larger one rounds a sum visibly, and a model may mean it to.
_LARGEST_BIAS = 2**12
_RESHAPES = ("reshape", "expand_dims", "squeeze", "flatten")


def fold(graph: Graph, expr: ir.Expr) -> ir.Expr | None:
    """The rule: see the module's description."""
    if isinstance(expr, ir.TupleGetItem):
        norm = graph.producer(expr.tuple_value, "nn.batch_norm")
        if norm is not None and expr.index == 0 and not norm.attrs.training:
            return _scale_and_shift(graph, norm)
        return None
    name = operator_name(expr)
    if not name or not expr.args:
        return None
    if (value := fold_constants(graph, expr)) is not None:
        return value
    if name in ("add", "multiply"):
        for data, other in (expr.args, expr.args[::-1]):
            is_finite = graph.is_constant(other) and np.isfinite(graph.array(other)).all()
            if is_finite and _is_per_channel(other, data):
                merge = _merge_scale if name == "multiply" else _merge_shift
                return merge(graph, data, other)
    return None


def fold_constants(graph: Graph, call: ir.Expr) -> ir.Expr | None:
    """The rule for a kernel, or a simple operator, whose operands are all constants."""
    name, builder = operator_name(call), GraphBuilder(graph.builder)
    if name not in (*OPERATORS, *_RESHAPES, "astype", "call_tir", "permute_dims"):
        return None
    given = (
        call.args[1].fields if name == "call_tir" else call.args[: 1 if name in _RESHAPES else None]
    )
    operands = [*map(graph.source, given)]
    if not all(isinstance(x, ir.GenericConst) for x in operands):
        return None
    arrays = [*map(graph.array, operands)]
    if name == "call_tir":
        results = [*map(constant, evaluate(graph.kernel(call), arrays) or ())]
        return relax.Tuple(results) if len(results) > 1 else next(iter(results), None)
    if name in _RESHAPES:
        known = len(shape := sizes(call)) == rank(call) and None not in shape
        return constant(arrays[0].reshape([size or 0 for size in shape])) if known else None
    if name == "permute_dims":
        return constant(arrays[0].transpose(axis_order(call)))
    result = (
        convert(builder, arrays[0], dtype(call))
        if name == "astype"
        else apply(builder, name, *arrays)
    )
    return builder.tensor(result)


def _scale_and_shift(graph: Graph, norm: ir.Call) -> ir.Expr | None:
    data, gamma, beta, mean, variance = norm.args
    if rank(data) < 0:
        return None
    op, emit = relax.op, graph.emit
    epsilon = relax.const(norm.attrs.epsilon, dtype(variance))
    deviation = emit(op.sqrt(emit(op.add(variance, epsilon))))
    scale = emit(op.divide(relax.const(1, dtype(variance)), deviation))
    if norm.attrs.scale:
        scale = emit(op.multiply(scale, gamma))
    shift = emit(op.multiply(mean, scale))
    shift = emit(op.subtract(beta, shift) if norm.attrs.center else op.negative(shift))
    others = [axis for axis in range(rank(data)) if axis != norm.attrs.axis % rank(data)]
    scale, shift = (emit(op.expand_dims(vector, others)) for vector in (scale, shift))
    return emit(op.add(emit(op.multiply(data, scale)), shift))


def _is_per_channel(factor: ir.Expr, data: ir.Expr) -> bool:
    shape = sizes(data)
    padded = [1] * (4 - rank(factor)) + sizes(factor)
    return len(shape) == 4 and padded == [1, shape[1], 1, 1]


def _convolution(graph: Graph, expr: ir.Expr) -> ir.Call | None:
    """The NCHW convolution with constant weights that computes `expr`, if one does."""
    conv = graph.producer(expr, "nn.conv2d")
    if conv is None or not graph.is_constant(conv.args[1]) or dtype(conv) != dtype(conv.args[1]):
        return None
    return conv if (conv.attrs.out_layout, conv.attrs.kernel_layout) == ("NCHW", "OIHW") else None


def _biased(graph: Graph, expr: ir.Expr) -> ir.Call | None:
    """The sum of such a convolution and a constant bias that computes `expr`, if one does."""
    add = graph.producer(expr, "add")
    if add is None or _convolution(graph, add.args[0]) is None:
        return None
    data, bias = add.args
    if not (graph.is_constant(bias) and _is_per_channel(bias, data)):
        return None
    return add if (np.abs(graph.array(bias)) < _LARGEST_BIAS).all() else None


def _merge_scale(graph: Graph, data: ir.Expr, scale: ir.Expr) -> ir.Expr | None:
    if (conv := _convolution(graph, data)) is not None:
        weight = graph.array(conv.args[1]) * graph.array(scale).reshape(-1, 1, 1, 1)
        return graph.emit(ir.Call(conv.op, [conv.args[0], constant(weight)], conv.attrs))
    if (add := _biased(graph, data)) is not None:
        return graph.emit(
            relax.op.add(*(graph.emit(relax.op.multiply(term, scale)) for term in add.args))
        )
    return None


def _merge_shift(graph: Graph, data: ir.Expr, shift: ir.Expr) -> ir.Expr | None:
    if (add := _biased(graph, data)) is None:
        return None
    return graph.emit(relax.op.add(add.args[0], graph.emit(relax.op.add(add.args[1], shift))))
