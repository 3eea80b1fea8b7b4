"""Averages, interpolation and softmax of bytes, such that every target gives the same bits."""

import dataclasses
import functools
from typing import Any

import numpy as np
from tvm import ir, relax, te, tirx

from topi_ext.compute.nn import quantized
from topi_ext.relax.kernels import constant
from topi_ext.relax.transform.quantized.conversions import Conversion, kernel
from topi_ext.relax.transform.rewrite import Graph, kernel_name, operator_name, rank
from topi_ext.schedules.formula import Formula
from topi_ext.schedules.lowering.ir import rewrite


def sum_exactly(graph: Graph, call: ir.Call) -> ir.Expr | None:
    """The rule."""
    name = kernel_name(call) or operator_name(call)
    if name == "quantize":
        return _softmax(graph, call)
    if name not in ("mean", "sum", "pool", "resize"):
        return None
    data = call.args[1].fields[0] if kernel_name(call) else call.args[0]
    if not (source := Conversion.of_bytes(graph, data)):
        return None
    if name == "resize":
        return graph.redeclared(call, lambda x: x, _unfused) if graph.stages(call) else None
    # A float32 sum of whole steps is exact up to 2**24, and so is the same in any order.
    steps = source._replace(scale=np.ones((), np.float32)).dequantized(graph, source.operand)
    if kernel_name(call):
        total = relax.call_tir(call.args[0], [steps, *call.args[1].fields[1:]], call.ty)
    else:
        total = ir.Call(call.op, [steps], call.attrs)
    return graph.emit_as_is(relax.op.multiply(graph.emit_as_is(total), constant(source.scale)))


def _unfused(stage: Formula, tensors: dict[Any, Any]) -> te.Tensor:
    def rounded(node: tirx.Mul) -> Any:
        return quantized.unfused(node) if node.ty.dtype == "float32" else node

    value = rewrite(stage.value, tirx.Mul, rounded)
    return dataclasses.replace(stage, value=value).declare(tensors)


def _softmax(graph: Graph, quantize: ir.Call) -> ir.Expr | None:
    """Only where bytes take its result: a table in fixed point loses the tiniest shares."""
    call = graph.producer(quantize.args[0], "nn.softmax")
    own = Conversion.of_bytes(graph, quantize, "quantize")
    if call is None or not own or not (source := Conversion.of_bytes(graph, call.args[0])):
        return None
    declare = functools.partial(quantized.softmax, axis=int(call.attrs.axis) % rank(call))
    table = quantized.softmax_table(float(source.scale))
    return own.quantized(graph, kernel(graph, "softmax", declare, source.operand, table))
