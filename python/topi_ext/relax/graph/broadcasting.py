"""Making shapes agree, with a check at run time where that cannot be proved."""

from collections.abc import Sequence
from typing import Any

from tvm import ir, tirx

from topi_ext.compute.nn import indexing
from topi_ext.core.spec import as_index
from topi_ext.relax.graph.builder import GraphBuilder
from topi_ext.relax.graph.values import Value, same, same_shape, shape_of


def conform(graph: GraphBuilder, value: Value, shape: Sequence[Any], name: str) -> Value:
    """`value` with its sizes written as in `shape`, which they must equal."""
    given, message = shape_of(value), f"{name} has shape {{}}, and should have {{}}"
    if same_shape(given, shape):
        return value
    graph.require(len(given) == len(shape), message, given, shape)
    for a, b in zip(given, shape, strict=True):
        graph.require(graph.equal(a, b), message, given, shape)
    return graph.kernel("conform", lambda x: indexing.compute(shape, x, "conform"), value)


def common_shape(graph: GraphBuilder, *shapes: Sequence[Any]) -> list[Any]:
    """What NumPy would broadcast these to."""
    result: list[Any] = [1] * max(map(len, shapes))
    message = f"the shapes {' and '.join(['{}'] * len(shapes))} do not broadcast"
    for shape in shapes:
        for axis, b in enumerate(shape, len(result) - len(shape)):
            a = result[axis]
            if same(b, 1) or graph.surely(graph.equal(a, b)):
                continue
            if not same(a, 1):
                either = tirx.any(*(as_index(x) == y for x, y in ((a, b), (a, 1), (b, 1))))
                graph.require(either, message, *shapes)
                fixed = [size for size in (a, b) if isinstance(size, int)]
                b = fixed[0] if fixed else graph.short(tirx.Select(a == 1, b, a))
            result[axis] = b
    return result


def expand(graph: GraphBuilder, value: Value, shape: Sequence[Any]) -> Value:
    """`value` broadcast to `shape`. The caller sees to it that it can be."""
    given = shape_of(value)
    if same_shape(given, shape):
        return value
    pairs = zip(given, shape[len(shape) - len(given) :], strict=True)
    kept = [graph.surely(graph.equal(a, b)) for a, b in pairs]
    result = graph.kernel("expand", lambda x: indexing.expand(x, shape, kept), value)
    if isinstance(result, ir.Expr):
        is_tensor = isinstance(value, ir.Expr)
        graph.unexpanded[result] = graph.unexpanded.get(value, value) if is_tensor else value
    return result


def aligned(graph: GraphBuilder, *values: Value) -> tuple[list[Value], list[Any]]:
    """Operands whose every size is 1 or is written as the result's, and the result's shape."""
    shape = common_shape(graph, *map(shape_of, values))

    def align(value: Value) -> Value:
        given = shape_of(value)
        pairs = zip(given, shape[len(shape) - len(given) :], strict=True)
        return expand(graph, value, [1 if same(own, 1) else size for own, size in pairs])

    return [*map(align, values)], shape
