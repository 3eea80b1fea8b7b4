"""`precision="bfloat16"`: the operands of convolutions and matmuls are rounded to it."""

import math

import ml_dtypes
from tvm import ir, relax

from topi_ext.compute.nn import elementwise
from topi_ext.compute.nn.matmul import BFLOAT16_BITS
from topi_ext.relax.kernels import constant
from topi_ext.relax.transform.exactness import looks_trained
from topi_ext.relax.transform.products import has_kernel
from topi_ext.relax.transform.quantized.conversions import mapped
from topi_ext.relax.transform.rewrite import Graph, dtype, operator_name, sizes, with_attributes

#: A product with fewer channels in or out gains little. It reads pixels, or gives boxes.
_FEWEST_CHANNELS = 8


class Narrow:
    """The rule."""

    def __init__(self) -> None:
        #: A tensor that several products read is rounded once.
        self._rounded: dict[ir.Expr, ir.Expr] = {}

    def __call__(self, graph: Graph, call: ir.Expr) -> ir.Expr | None:
        if not has_kernel(call) or {dtype(x) for x in (call, *call.args)} != {"float32"}:
            return None
        shape = sizes(call.args[1])
        channels = shape[-2:] if operator_name(call) == "matmul" else shape[:2]
        if min(size or math.inf for size in channels) < _FEWEST_CHANNELS:
            return None
        # Weights that nobody trained count or pick, as in arithmetic on boxes.
        if not all(looks_trained(graph.array(x)) for x in call.args if graph.is_constant(x)):
            return None
        operands = [self._narrow(graph, x) for x in call.args]
        return graph.emit_as_is(with_attributes(call, operands, out_dtype="float32"))

    def _narrow(self, graph: Graph, tensor: ir.Expr) -> ir.Expr:
        if graph.is_constant(tensor):
            return constant(graph.array(tensor).astype(ml_dtypes.bfloat16).view(BFLOAT16_BITS))
        # The result is local to its block, and a variable of that kind is not read outside it.
        if tensor not in self._rounded or not isinstance(tensor, relax.DataflowVar):
            self._rounded[tensor] = mapped(graph, "round_bfloat", elementwise.bfloat16_bits, tensor)
        return self._rounded[tensor]
