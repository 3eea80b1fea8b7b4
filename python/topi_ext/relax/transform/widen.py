"""Compute in float32 the operators that a module has in float16 or bfloat16.

A sum in float16 stops growing at 2048. Each result is still rounded to its own type. The graph
builder holds such tensors in float32 throughout, so this is for modules from elsewhere.
"""

from tvm import ir, relax

from topi_ext.compute.nn.elementwise import OPERATORS
from topi_ext.relax.graph.elementwise import HALVES
from topi_ext.relax.transform.rewrite import Graph, dtype, operator_name, with_attributes

_SUMS = (
    *("cumsum", "matmul", "mean", "std", "sum", "variance"),
    *("nn.group_norm", "nn.instance_norm", "nn.layer_norm", "nn.rms_norm"),
    *("nn.log_softmax", "nn.softmax"),
    *(
        f"nn.{name}{rank}d"
        for name in ("conv", "avg_pool", "adaptive_avg_pool")
        for rank in (1, 2, 3)
    ),
    *(f"nn.conv{rank}d_transpose" for rank in (1, 2, 3)),
)


def widen(graph: Graph, call: ir.Expr) -> ir.Expr | None:
    """The rule: see the module's description."""
    name = operator_name(call)
    if name not in (*_SUMS, *OPERATORS) or not any(dtype(x) in HALVES for x in call.args):
        return None
    operands = [
        graph.emit_as_is(relax.op.astype(x, "float32")) if dtype(x) in HALVES else x
        for x in call.args
    ]
    types = {key: "float32" for key in ("dtype", "out_dtype") if hasattr(call.attrs, key)}
    result = graph.emit_as_is(with_attributes(call, operands, **types))
    if dtype(result) == dtype(call):
        return result
    return graph.emit_as_is(relax.op.astype(result, dtype(call)))
