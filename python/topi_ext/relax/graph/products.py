"""Matrix products, and what is made of them."""

import math
import re
from collections.abc import Sequence
from typing import Any

from tvm import relax

from topi_ext.compute.nn import indexing
from topi_ext.relax.graph import shapes
from topi_ext.relax.graph.broadcasting import common_shape, conform, expand
from topi_ext.relax.graph.builder import GraphBuilder
from topi_ext.relax.graph.elementwise import apply
from topi_ext.relax.graph.reductions import reduce
from topi_ext.relax.graph.values import Value, rank_of, shape_of

#: A tensor and a label for each of its axes.
_Term = tuple[Value, list[str]]


def matmul(graph: GraphBuilder, a: Value, b: Value) -> Value:
    """As NumPy's."""
    lhs, rhs = shape_of(a), shape_of(b)
    message = ("the shapes {} and {} cannot be multiplied", lhs[:], rhs[:])
    inner = max(len(rhs) - 2, 0)
    graph.require(bool(lhs and rhs) and graph.equal(lhs[-1], rhs[inner]), *message)
    lhs[-1] = rhs[inner] = lhs[-1] if isinstance(lhs[-1], int) else rhs[inner]
    a, b = conform(graph, a, lhs, "the first operand"), conform(graph, b, rhs, "the second operand")
    if len(lhs) > 1 and len(rhs) > 2:
        batch = common_shape(graph, lhs[:-2], rhs[:-2])
        a, b = (expand(graph, x, [*batch, *shape_of(x)[-2:]]) for x in (a, b))
    return graph.call(relax.op.matmul, a, b)


def einsum(graph: GraphBuilder, equation: str, operands: Sequence[Value]) -> Value:
    """As NumPy's: a size of 1 broadcasts against any other with its label."""
    inputs, result = _labels(equation, [*map(rank_of, operands)])
    sizes: dict[str, Any] = {}
    for operand, labels in zip(operands, inputs, strict=True):
        for label, size in zip(labels, shape_of(operand), strict=True):
            (sizes[label],) = common_shape(graph, [sizes.get(label, 1)], [size])
    terms = [
        _diagonal(graph, expand(graph, x, [sizes[label] for label in labels]), labels)
        for x, labels in zip(operands, inputs, strict=True)
    ]
    total, *others = terms
    while others:
        term, *others = others
        later = {*result, *(label for _, labels in others for label in labels)}
        a, b = _summed(graph, total, later | {*term[1]}), _summed(graph, term, later | {*total[1]})
        total = _contracted(graph, a, b, later, sizes)
    value, labels = _summed(graph, total, {*result})
    return shapes.transpose(graph, value, [*map(labels.index, result)])


def _labels(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """Those of each operand and of the result. An ellipsis's axes are numbered from its end."""
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    terms, fault = given.split(","), ValueError(f"{equation!r} does not fit ranks {list(ranks)}")
    if len(terms) != len(ranks):
        raise fault

    def spelled(term: str, spare: int) -> list[str]:
        parts = re.fullmatch(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)", term)
        if not parts or spare < 0:
            raise fault
        return [*parts[1], *(str(n) for n in range(spare, 0, -1) if parts[2]), *parts[3]]

    spares = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    inputs = [*map(spelled, terms, spares)]
    once = sorted(letter for letter in given if letter.isalpha() and given.count(letter) == 1)
    result = spelled(wanted if arrow else "..." + "".join(once), max(spares))
    known = {label for labels in inputs for label in labels}
    if [*map(len, inputs)] != list(ranks) or len({*result} & known) != len(result):
        raise fault
    return inputs, result


def _diagonal(graph: GraphBuilder, value: Value, labels: list[str]) -> _Term:
    distinct = list(dict.fromkeys(labels))
    if distinct == labels:
        return value, labels
    shape = [shape_of(value)[labels.index(label)] for label in distinct]

    def declare(x: Any) -> Any:
        return indexing.compute(
            shape, lambda *at: x(*(at[distinct.index(label)] for label in labels)), "diagonal"
        )

    return graph.kernel("diagonal", declare, value), distinct


def _summed(graph: GraphBuilder, term: _Term, kept: set[str]) -> _Term:
    value, labels = term
    axes = [axis for axis, label in enumerate(labels) if label not in kept]
    return reduce(graph, value, "sum", axes, False), [label for label in labels if label in kept]


def _contracted(
    graph: GraphBuilder, a: _Term, b: _Term, kept: set[str], sizes: dict[str, Any]
) -> _Term:
    shared = [label for label in a[1] if label in b[1]]
    batch, depth = [x for x in shared if x in kept], [x for x in shared if x not in kept]
    rows, columns = ([label for label in labels if label not in shared] for _, labels in (a, b))

    def matrices(term: _Term, *groups: list[str]) -> Value:
        order = [term[1].index(label) for group in groups for label in group]
        shape = [math.prod(sizes[label] for label in group) for group in groups]
        return graph.reshape(shapes.transpose(graph, term[0], order), shape)

    lhs, rhs = matrices(a, batch, rows, depth), matrices(b, batch, depth, columns)
    product = matmul(graph, lhs, rhs) if depth else apply(graph, "multiply", lhs, rhs)
    labels = [*batch, *rows, *columns]
    return graph.reshape(product, [sizes[label] for label in labels]), labels
