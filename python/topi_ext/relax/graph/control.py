"""Branches, and tensors whose rank a branch decides."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from tvm import ir, relax, tirx

from topi_ext.compute.nn.indexing import replaced
from topi_ext.relax.graph import shapes
from topi_ext.relax.graph.builder import GraphBuilder
from topi_ext.relax.graph.elementwise import apply
from topi_ext.relax.graph.values import (
    AnyRank,
    Value,
    dtype_of,
    is_known,
    same,
    shape_of,
    stated_as,
    wide,
)
from topi_ext.runtime import _compat

#: Builds one arm of a branch, and gives its results.
Arm = Callable[[], Sequence[Value]]


@dataclasses.dataclass
class Block:
    """Bindings that stand apart from the function so far, and their results."""

    bindings: relax.BindingBlock
    #: A tuple of the results' tensors.
    tied: ir.Expr
    values: Sequence[Value]

    @staticmethod
    def of(graph: GraphBuilder, fill: Arm, *, inherits: bool = True) -> "Block":
        _compat.begin_block(graph.blocks)
        try:
            with graph.nested(inherits=inherits):
                values = fill()
                tensors = [_tensor(graph, wide(value)) for value in values]
                tied = graph.finish(graph.blocks.emit(relax.Tuple(tensors)))
        finally:
            bindings = _compat.end_block(graph.blocks)
        return Block(bindings, tied, values)

    def closed(
        self, graph: GraphBuilder, kinds: Sequence[relax.TensorType], extra: Sequence[Value] = ()
    ) -> relax.SeqExpr:
        """An expression for the results and then `extra`, as tensors of `kinds`."""
        _compat.begin_block(graph.blocks)
        fields = [*(self.tied[n] for n in range(len(self.values))), *map(graph.tensor, extra)]
        # Only a packed call makes Relax forget the sizes, which mean nothing outside.
        copy = relax.call_pure_packed(
            "vm.builtin.copy", relax.Tuple(fields), ty_args=relax.TupleType(kinds)
        )
        result = graph.blocks.emit(copy)
        return relax.SeqExpr([self.bindings, _compat.end_block(graph.blocks)], result)


def _tensor(graph: GraphBuilder, value: Value) -> ir.Expr:
    if not (is_known(value) or isinstance(value, ir.Expr | AnyRank)):
        raise ValueError("only tensors can leave a branch or a loop, not sequences")
    return value.tensor if isinstance(value, AnyRank) else graph.tensor(value)


def _shapes(value: Value) -> Mapping[int, Sequence[Any]]:
    return value.shapes if isinstance(value, AnyRank) else {len(shape_of(value)): shape_of(value)}


def _agreed(a: Mapping[int, Sequence[Any]], b: Mapping[int, Sequence[Any]]) -> dict[int, list[Any]]:
    """For each rank, the sizes that hold whichever arm is taken."""
    result = {
        rank: [n if isinstance(n, int) else None for n in shape]
        for rank, shape in {**a, **b}.items()
    }
    for rank in a.keys() & b.keys():
        pairs = zip(a[rank], b[rank], strict=True)
        result[rank] = [
            x if x is not None and y is not None and same(x, y) else None for x, y in pairs
        ]
    return result


def branch(graph: GraphBuilder, condition: Value, then: Arm, otherwise: Arm) -> list[Value]:
    condition = shapes.scalar(graph, condition, "the condition")
    if isinstance(condition, np.ndarray):
        return list(then() if condition else otherwise())
    return _joined(graph, condition, Block.of(graph, then), Block.of(graph, otherwise))


def _joined(graph: GraphBuilder, condition: Value, *arms: Block) -> list[Value]:
    dtypes, others = ([*map(dtype_of, arm.values)] for arm in arms)
    if dtypes != others:
        raise ValueError(f"one branch gives {dtypes}, and the other {others}")
    pairs = [[*map(wide, pair)] for pair in zip(*(arm.values for arm in arms), strict=True)]
    agreed = [_agreed(*map(_shapes, pair)) for pair in pairs]
    kinds = [
        relax.TensorType(dtype=dtype_of(pair[0]), ndim=next(iter(own)) if len(own) == 1 else -1)
        for pair, own in zip(pairs, agreed, strict=True)
    ]
    varying = [n for n, own in enumerate(agreed) if len(own) > 1]
    kinds += [relax.TensorType([], "int64")] * len(varying)
    closed = (
        arm.closed(graph, kinds, [_rank(wide(arm.values[n])) for n in varying]) for arm in arms
    )
    branch_results = graph.blocks.emit(relax.If(graph.tensor(condition), *closed))
    fields = [graph.blocks.emit(branch_results[n]) for n in range(len(kinds))]
    ranks = dict(zip(varying, fields[len(pairs) :], strict=True))
    results = (
        AnyRank(fields[n], ranks[n], own) if n in ranks else graph.cast(fields[n], *own.values())
        for n, own in enumerate(agreed)
    )
    return [*map(stated_as, results, dtypes)]


def _rank(value: Value) -> Value:
    return value.rank if isinstance(value, AnyRank) else np.array(len(shape_of(value)), np.int64)


def for_each_rank(
    graph: GraphBuilder, values: Sequence[Value], build: Callable[[list[Value]], Sequence[Value]]
) -> list[Value]:
    """`build(values)`, in a branch for each rank that an `AnyRank` among them may have.

    A rank that `build` refuses becomes an error of the runs that meet it.
    """
    chosen = next((x for x in map(wide, values) if isinstance(x, AnyRank)), None)
    if chosen is None:
        return list(build(list(values)))
    (rank, shape), *rest = chosen.shapes.items()

    def given(own: Mapping[int, Sequence[Any]]) -> list[Value]:
        known = (
            graph.cast(chosen.tensor, *own.values())
            if len(own) == 1
            else dataclasses.replace(chosen, shapes=own)
        )
        narrowed = [stated_as(known, dtype_of(x)) if wide(x) is chosen else x for x in values]
        return for_each_rank(graph, narrowed, build)

    has_it = apply(graph, "equal", chosen.rank, rank)
    cases, blocks = [{rank: shape}, dict(rest)], []
    for number, own in enumerate(cases):
        try:
            blocks.append(Block.of(graph, functools.partial(given, own)))
        except ValueError as error:
            message = f"an input has {' or '.join(map(str, own))} axes: {error}"
            literal = message.replace("{", "{{").replace("}", "}}")
            graph.check(has_it, (lambda x: x) if number else tirx.Not, literal)
            return given(cases[1 - number])
    return _joined(graph, has_it, *blocks)


def squeeze_all(graph: GraphBuilder, data: Value, axis: int = 0) -> Value:
    """Without every axis from `axis` on whose size is 1. For a symbolic size, a run decides."""
    shape = shape_of(data)
    if axis == len(shape):
        return data
    (result,) = branch(
        graph,
        apply(graph, "equal", graph.as_sizes([shape[axis]], []), 1),
        lambda: [squeeze_all(graph, graph.reshape(data, replaced(shape, axis)), axis)],
        lambda: [squeeze_all(graph, data, axis + 1)],
    )
    return result
