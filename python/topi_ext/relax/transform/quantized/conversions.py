"""The calls of `quantize` and `dequantize`: reading them, and lowering those that are left."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from tvm import ir, relax, te

from topi_ext.compute.arithmetic import Expr, real
from topi_ext.compute.nn import elementwise, quantized
from topi_ext.core.roles import Role
from topi_ext.relax.graph.builder import GraphBuilder
from topi_ext.relax.graph.values import Value, shape_of
from topi_ext.relax.kernels import constant
from topi_ext.relax.transform.rewrite import Graph, dtype, operator_name, rank


class Conversion(NamedTuple):
    """One such call, between float32 and bytes or int32 sums, with constant settings."""

    operand: ir.Expr
    #: Each is a scalar, or both are vectors along `axis`.
    scale: np.ndarray
    zero_point: np.ndarray
    axis: int = 0

    @staticmethod
    def of(graph: Graph, expr: ir.Expr, name: str = "dequantize") -> Conversion | None:
        call = _source(graph, expr)
        if operator_name(call) != name or not all(map(graph.is_array, call.args[1:])):
            return None
        operand, (scale, zero_point) = call.args[0], map(graph.array, call.args[1:])
        if name == "quantize":
            whole, floats, types = dtype(call), dtype(operand), [*quantized.BYTES]
        else:
            whole, floats, types = dtype(operand), dtype(call), [*quantized.BYTES, "int32"]
        if whole not in types or {floats, scale.dtype.name} != {"float32"}:
            return None
        if not (np.all(scale > 0) and np.all(scale < np.inf) and _has_shape(operand)):
            return None
        if np.any(zero_point.astype(whole) != zero_point):
            return None
        scale, zero_point = np.broadcast_arrays(scale, zero_point.astype(whole))
        if all(x.size and (x == x.flat[0]).all() for x in (scale, zero_point)):
            return Conversion(operand, np.array(scale.flat[0]), np.array(zero_point.flat[0]))
        return Conversion(operand, scale, zero_point, int(call.attrs.axis) % rank(operand))

    @staticmethod
    def of_bytes(graph: Graph, expr: ir.Expr, name: str = "dequantize") -> Conversion | None:
        """One that has bytes on one side, and one scale for them all."""
        found = Conversion.of(graph, expr, name)
        is_plain = found and not found.scale.ndim and found.zero_point.itemsize == 1
        return found if is_plain else None

    @property
    def is_of_sums(self) -> bool:
        return self.zero_point.itemsize > 1 and not self.zero_point.any()

    def is_like(self, other: Conversion) -> bool:
        """For two with one scale each."""
        mine, theirs = ((x.scale, x.zero_point, x.zero_point.dtype) for x in (self, other))
        return mine == theirs

    def spread(self, setting: np.ndarray) -> np.ndarray:
        """A scale or a zero point, shaped to broadcast against the operand."""
        shape = [-1 if n == self.axis else 1 for n in range(rank(self.operand) * setting.ndim)]
        return setting.reshape(shape)

    def dequantized(self, graph: Graph, operand: ir.Expr) -> ir.Expr:
        """The same call on another operand."""
        settings = map(constant, (self.scale, self.zero_point))
        return graph.emit_as_is(relax.op.dequantize(operand, *settings, self.axis))

    def quantized(self, graph: Graph, operand: ir.Expr) -> ir.Expr:
        settings, whole = map(constant, (self.scale, self.zero_point)), self.zero_point.dtype.name
        return graph.emit(relax.op.quantize(operand, *settings, self.axis, whole))


def _source(graph: Graph, expr: ir.Expr) -> ir.Expr:
    """Quantizers put all the weights first, and so in another block than a layer after an `If`."""
    outer = found = graph.source(expr)
    while isinstance(outer, ir.Var):
        outer = graph.builder.lookup_binding(outer)
    return outer if isinstance(outer, ir.Call) and all(map(graph.is_array, outer.args)) else found


def _has_shape(tensor: ir.Expr) -> bool:
    return isinstance(tensor.ty.shape, relax.ShapeExpr)


def kernel(graph: Graph, name: str, declare: Callable[..., te.Tensor], *values: Value) -> ir.Expr:
    """A call of a declaration, or its result if all of `values` are arrays or constants."""
    builder = GraphBuilder(graph.builder)
    known = (graph.array(x) if isinstance(x, ir.Expr) and graph.is_array(x) else x for x in values)
    return builder.tensor(builder.kernel(name, declare, *known))


def mapped(
    graph: Graph, name: str, formula: Callable[..., Expr], *values: Value, role: Role | None = None
) -> ir.Expr:
    """A formula of the elements. The others of `values` broadcast against the first."""
    shape = shape_of(values[0])
    return kernel(graph, name, lambda *x: elementwise.broadcast(formula, x, shape, role), *values)


def lower(graph: Graph, call: ir.Call) -> ir.Expr | None:
    """The rule. Scales are operands, so layers that differ in nothing else share a kernel."""
    name = operator_name(call)
    own = Conversion.of(graph, call, name) if name in ("quantize", "dequantize") else None
    if own is None:
        return None
    scale, zero_point = map(own.spread, (own.scale, own.zero_point))
    if name == "dequantize" and own.is_of_sums:
        return mapped(graph, name, _scaled, own.operand, scale)
    if name == "dequantize":
        values = own.operand, scale, zero_point
        return mapped(graph, name, quantized.dequantize, *values, role=Role.CONVERTED)
    return mapped(graph, name, quantized.quantize, own.operand, scale, zero_point)


def _scaled(sums: Expr, scale: Expr) -> Expr:
    return quantized.unfused(real(sums) * scale)
