"""ONNX's If and Loop."""

from collections.abc import Sequence

import numpy as np

from topi_ext.relax.frontend.onnx.node import Node, reads
from topi_ext.relax.graph import control, loops, shapes
from topi_ext.relax.graph.values import Value, wide

#: The trip count of a loop that has none.
_ENDLESS = 2**62


@reads("If", typed=True)
def _if(node: Node) -> list[Value]:
    then, otherwise = node.get("then_branch"), node.get("else_branch")
    return control.branch(
        node.graph,
        node.data,
        lambda: node.scope.read(then, {}),
        lambda: node.scope.read(otherwise, {}),
    )


@reads("Loop", typed=True)
def _loop(node: Node) -> list[Value]:
    graph, body, (trips, condition, *state) = node.graph, node.get("body"), node.inputs
    if len(body.input) != len(state) + 2 or len(body.output) <= len(state):
        raise ValueError(f"the body does not take and give the loop's {len(state)} values")
    outside = node.scope.captured(body)
    captured = {name: x for name, x in outside.items() if not isinstance(wide(x), np.ndarray)}

    def iteration(number: Value, carried: list[Value], inside: list[Value]) -> Sequence[Value]:
        given = dict(zip(captured, inside, strict=True))
        given |= zip((x.name for x in body.input), (number, *carried), strict=True)
        go_on, *results = node.scope.read(body, given)
        go_on = carried[0] if condition is None else shapes.scalar(graph, go_on, "the condition")
        return [go_on, *results]

    count = np.array(_ENDLESS) if trips is None else shapes.scalar(graph, trips, "the trip count")
    first = (
        np.array(True) if condition is None else shapes.scalar(graph, condition, "the condition")
    )
    return loops.loop(graph, count, [first, *state], list(captured.values()), iteration)[1:]
