"""ONNX's sequences and optionals, which exist only while the graph is read."""

import numpy as np
from tvm import te

from topi_ext.core.spec import as_index
from topi_ext.relax.frontend.onnx.node import Node, reads
from topi_ext.relax.graph import shapes
from topi_ext.relax.graph.values import Value, axis_of, dtype_of, rank_of, shape_of, stated_as, wide


@reads("Identity", "Optional", typed=True)
def _identity(node: Node) -> Value:
    return node.optional(0)


@reads("OptionalHasElement", typed=True)
def _has_element(node: Node) -> Value:
    return np.array(node.optional(0) is not None)


@reads("OptionalGetElement", typed=True)
def _get_element(node: Node) -> Value:
    if node.data is None:
        raise ValueError("the optional is empty")
    return node.data


@reads("SequenceConstruct", "SequenceEmpty", typed=True)
def _construct(node: Node) -> Value:
    return tuple(node.inputs)


@reads("SequenceLength", typed=True)
def _length(node: Node) -> Value:
    return np.array(len(node.data))


@reads("SequenceAt", "SequenceErase", "SequenceInsert", typed=True)
def _at_position(node: Node) -> Value:
    items, inserts = node.data, node.kind == "SequenceInsert"
    last = len(items) - 1 + inserts
    (place,) = node.constants("position", 1 + inserts) or [last]
    if not -len(items) <= place <= last or last < 0:
        raise ValueError(f"position {place} is out of range for {len(items)} tensors")
    if node.kind == "SequenceAt":
        return items[place]
    rest = items[place:]
    return (*items[:place], *([node.inputs[1], *rest] if inserts else rest[1:]))


@reads("ConcatFromSequence", typed=True)
def _concat(node: Node) -> Value:
    graph, axis, parts = node.graph, node.get("axis"), [*map(wide, node.data)]
    if not parts:
        raise ValueError("the sequence is empty")
    if node.flag("new_axis"):
        parts = [shapes.unsqueeze(graph, part, [axis]) for part in parts]
    return stated_as(shapes.concat(graph, parts, axis), dtype_of(node.data[0]))


@reads("SplitToSequence", typed=True)
def _split(node: Node) -> Value:
    graph, data, given = node.graph, wide(node.data), node.optional(1)
    axis = axis_of(node.get("axis", 0), rank_of(data))
    total, lengths = (
        shape_of(data)[axis],
        [1] if given is None else node.sizes("split", 1, signed=False),
    )
    if given is None or not rank_of(given):
        (most,) = lengths
        graph.require(as_index(most) > 0, "the length of a part is {}", most)
        count = graph.simplify(as_index(total + most - 1) // as_index(most))
        if not isinstance(count, int):
            raise ValueError("the number of parts must be known at compile time")
        lengths = [graph.simplify(te.min(as_index(total - n * most), most)) for n in range(count)]
    parts = shapes.split(graph, data, axis, lengths)
    if given is None and not node.flag("keepdims", 1):
        parts = [shapes.squeeze(graph, part, [axis]) for part in parts]
    return tuple(stated_as(part, dtype_of(node.data)) for part in parts)
