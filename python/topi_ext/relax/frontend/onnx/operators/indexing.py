"""ONNX's gathers and scatters, and the operators that find indices."""

import math

from topi_ext.relax.frontend.onnx.node import Node, reads
from topi_ext.relax.graph import indexing, shapes
from topi_ext.relax.graph.values import Value, shape_of

_REDUCERS = {"none": None, "add": "sum", "mul": "prod", "max": "max", "min": "min"}


@reads("Gather", "GatherElements")
def _gather(node: Node) -> Value:
    gather = indexing.gather if node.kind == "Gather" else indexing.gather_elements
    return gather(node.graph, node.data, node.inputs[1], node.axis(0))


@reads("GatherND")
def _gather_nd(node: Node) -> Value:
    return indexing.gather_nd(node.graph, node.data, node.inputs[1], node.get("batch_dims", 0))


@reads("Scatter", "ScatterElements", "ScatterND")
def _scatter(node: Node) -> Value:
    reducer = _REDUCERS[node.choice("reduction", *_REDUCERS)]
    data, indices, updates = node.inputs
    if node.kind == "ScatterND":
        return indexing.scatter_nd(node.graph, data, indices, updates, reducer)
    return indexing.scatter_elements(node.graph, data, indices, updates, node.axis(0), reducer)


@reads("NonZero")
def _non_zero(node: Node) -> Value:
    return indexing.nonzero(node.graph, node.data)


@reads("Compress")
def _compress(node: Node) -> Value:
    data, condition = node.inputs
    if "axis" not in node.attributes:
        data = node.graph.reshape(data, [math.prod(shape_of(data))])
    return indexing.compress(node.graph, data, condition, node.get("axis", 0))


@reads("TopK")
def _top_k(node: Node) -> list[Value]:
    (k,) = node.sizes("k", 1, signed=False)
    return indexing.top_k(node.graph, node.data, k, node.axis(-1), node.flag("largest", 1))


@reads("ArgMax", "ArgMin")
def _arg_reduce(node: Node) -> Value:
    axis, last = node.axis(0), node.flag("select_last_index")
    places = indexing.arg_reduce(node.graph, node.data, node.kind[3:].lower(), axis, last)
    return places if node.flag("keepdims", 1) else shapes.squeeze(node.graph, places, [axis])


@reads("OneHot")
def _one_hot(node: Node) -> Value:
    (depth,), (off, on) = (
        node.sizes("depth", 1, signed=False),
        shapes.elements(node.graph, node.inputs[2]),
    )
    return indexing.one_hot(node.graph, node.data, depth, off, on, node.get("axis", -1))


@reads("CumSum")
def _cumsum(node: Node) -> Value:
    (axis,) = node.constants("axis", 1)
    return indexing.cumsum(
        node.graph, node.data, axis, node.flag("exclusive"), node.flag("reverse")
    )
