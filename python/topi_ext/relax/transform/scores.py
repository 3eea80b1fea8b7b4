"""Putting attention's scores on the lhs of their product, where they can be taken row by row."""

from tvm import ir, relax

from topi_ext.relax.transform.rewrite import Graph, axis_order, kernel_name, operator_name, rank


def scores_first(graph: Graph, call: ir.Expr) -> ir.Expr | None:
    """The rule: `v @ softmax.T`, as Ultralytics writes it, is `(softmax @ v.T).T`."""
    if operator_name(call) != "matmul" or not 2 < rank(call) == rank(call.args[0]):
        return None
    order = [*range(rank(call) - 2), rank(call) - 1, rank(call) - 2]
    turned = graph.producer(call.args[1], "permute_dims")
    if turned is None or axis_order(turned) != order:
        return None
    scores = graph.source(turned.args[0])
    if "softmax" not in operator_name(scores) + kernel_name(scores):
        return None
    values = graph.emit_as_is(relax.op.permute_dims(call.args[0], order))
    product = graph.emit_as_is(ir.Call(call.op, [turned.args[0], values], call.attrs))
    return graph.emit_as_is(relax.op.permute_dims(product, order))
