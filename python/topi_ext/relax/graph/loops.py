"""Loops. Relax repeats only by recursion, and halving the range keeps the stack shallow."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tvm import ir, relax, te

from topi_ext.relax.graph import shapes
from topi_ext.relax.graph.broadcasting import expand
from topi_ext.relax.graph.builder import GraphBuilder
from topi_ext.relax.graph.control import Block, branch
from topi_ext.relax.graph.elementwise import apply
from topi_ext.relax.graph.values import Value, dtype_of, shape_of, stated_as, wide

#: From the iteration's number, the state and the captured values: the new state, and then a row
#: of each stacked result. The state starts with the condition to go on.
Body = Callable[[Value, list[Value], list[Value]], Sequence[Value]]

_numbers = itertools.count()


def loop(
    graph: GraphBuilder, trips: Value, state: Sequence[Value], captured: Sequence[Value], body: Body
) -> list[Value]:
    """The last state and the stacked results, after `trips` iterations or a false condition.

    `captured` are the values from outside that `body` needs, other than constants.
    """
    carried = len(state)

    def iteration(number: Value, *rest: Value) -> list[Value]:
        results = body(number, list(rest[:carried]), list(rest[carried:]))
        for old, new in zip(state, results, strict=False):
            before, after = ((dtype_of(x), len(shape_of(wide(x)))) for x in (old, new))
            if before != after:
                raise ValueError(
                    f"the loop changes a value's dtype and rank from {before} to {after}"
                )
        rows = (
            stated_as(shapes.unsqueeze(graph, wide(x), [0]), dtype_of(x)) for x in results[carried:]
        )
        return [*results[:carried], *rows]

    def parameters(*first: Value) -> list[Value]:
        fixed = [_parameter(x, _static(x)) for x in (*first, *captured)]
        varying = [_parameter(x, [None] * len(_static(x))) for x in state]
        return [*fixed[: len(first)], *varying, *fixed[len(first) :]]

    once = _Function(graph, "loop_body", parameters(trips))
    once.define(iteration)
    stacks = [[None, *_static(x)[1:]] for x in once.results[carried:]]
    once.shapes = [*([None] * len(_static(x)) for x in state), *stacks]
    several = _Function(graph, "loop", parameters(trips, trips))
    several.declare(once.results, once.shapes)

    def run(start: Value, count: Value, *rest: Value) -> list[Value]:
        """At least one iteration."""

        def halves() -> list[Value]:
            half = apply(graph, "divide", count, 2)
            first = several(start, half, *rest)

            def go_on() -> list[Value]:
                middle, remaining = (
                    apply(graph, "add", start, half),
                    apply(graph, "subtract", count, half),
                )
                second = several(middle, remaining, *first[:carried], *rest[carried:])
                joined = (
                    stated_as(shapes.concat(graph, [wide(a), wide(b)], 0), dtype_of(a))
                    for a, b in zip(first[carried:], second[carried:], strict=True)
                )
                return [*second[:carried], *joined]

            return branch(graph, first[0], go_on, lambda: first)

        return branch(graph, apply(graph, "equal", count, 1), lambda: once(start, *rest), halves)

    several.define(run)

    def never() -> list[Value]:
        empties = (
            stated_as(
                expand(graph, np.zeros((), dtype_of(wide(x))), [n or 0 for n in shape]), dtype_of(x)
            )
            for x, shape in zip(once.results[carried:], stacks, strict=True)
        )
        return [*state, *empties]

    starts = apply(graph, "logical_and", apply(graph, "greater", trips, 0), state[0])
    return branch(graph, starts, lambda: several(np.array(0), trips, *state, *captured), never)


def _static(value: Value) -> list[int | None]:
    return [n if isinstance(n, int) else None for n in shape_of(wide(value))]


def _parameter(value: Value, shape: Sequence[int | None]) -> Value:
    sizes = [te.var("size", "int64") if n is None else n for n in shape]
    return stated_as(
        relax.Var("x", relax.TensorType(sizes, dtype_of(wide(value)))), dtype_of(value)
    )


class _Function:
    """A function of the module, from tensors to tensors."""

    def __init__(self, graph: GraphBuilder, name: str, parameters: Sequence[Value]) -> None:
        self._graph, self._name, self._parameters = graph, name, parameters
        self._variables = [*map(wide, parameters)]
        self._global: ir.GlobalVar | None = None
        #: Values with the results' dtypes and ranks, and the results' known sizes.
        self.results: Sequence[Value] = ()
        self.shapes: Sequence[Sequence[Any]] = ()

    def declare(self, results: Sequence[Value], known: Sequence[Sequence[Any]]) -> None:
        self.results, self.shapes = results, known
        self._kinds = [
            relax.TensorType(dtype=dtype_of(wide(x)), ndim=len(_static(x))) for x in results
        ]
        empty = relax.Function.create_empty(self._variables, relax.TupleType(self._kinds))
        # The builder would take two declarations of one type for the same function.
        self._global = self._graph.blocks.add_func(
            empty.with_attr("number", next(_numbers)), self._name
        )

    def define(self, fill: Callable[..., Sequence[Value]]) -> None:
        graph = self._graph
        graph.blocks.begin_scope(self._variables)
        try:
            block = Block.of(graph, lambda: fill(*self._parameters), inherits=False)
            if self._global is None:
                self.declare(block.values, [*map(_static, block.values)])
            body = graph.blocks.normalize(block.closed(graph, self._kinds))
        finally:
            graph.blocks.end_scope()
        function = relax.Function(self._variables, body, relax.TupleType(self._kinds))
        graph.blocks.update_func(self._global, function)

    def __call__(self, *arguments: Value) -> list[Value]:
        graph = self._graph
        done = graph.blocks.emit(ir.Call(self._global, [graph.tensor(wide(x)) for x in arguments]))
        return [
            stated_as(graph.cast(graph.blocks.emit(done[n]), shape), dtype_of(like))
            for n, (like, shape) in enumerate(zip(self.results, self.shapes, strict=True))
        ]
