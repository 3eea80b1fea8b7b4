"""Bytes that are a function of other bytes come from a table, however long the function is.

An activation between two quantizations is such a function, and so is a change of scale.
"""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from tvm import ir, te, tirx

from topi_ext.compute.arithmetic import Expr
from topi_ext.compute.nn import elementwise, quantized
from topi_ext.compute.nn.indexing import compute
from topi_ext.relax.transform.quantized.conversions import Conversion, kernel
from topi_ext.relax.transform.rewrite import Graph, dtype, kernel_name, operator_name, sizes
from topi_ext.schedules.lowering.ir import collect, is_buffer, redirect

#: A function of more operators than this stays as it is.
_MOST_STEPS = 24
#: The name of a kernel whose operands are bytes and their table.
_LOOKUP = "byte_table"


class _Step(NamedTuple):
    """An elementwise operator."""

    formula: Callable[..., Expr]
    operands: list[ir.Expr]


def tabulate(graph: Graph, call: ir.Call) -> ir.Expr | None:
    """The rule for a `quantize`."""
    if not (own := Conversion.of_bytes(graph, call, "quantize")):
        return None
    steps, leaves = _function(graph, own.operand)
    histories = [dict(_history(graph, leaf.operand)) for leaf in leaves.values()]
    # The nearest bytes from which all the others were looked up.
    shared = (x for first in histories[:1] for x in first if all(x in other for other in histories))
    if (source := next(shared, None)) is None or sizes(source) != sizes(call):
        return None

    def declare(*columns: te.Tensor) -> te.Tensor:
        given = dict(zip(leaves, columns, strict=True))

        def value(n: Expr, expr: ir.Expr) -> Expr:
            if expr in leaves:
                return quantized.dequantize(given[expr](n), *_numbers(leaves[expr]))
            if expr not in steps:
                return tirx.const(graph.array(expr).item(), "float32")
            return steps[expr].formula(*(value(n, x) for x in steps[expr].operands))

        def entry(n: Expr) -> Expr:
            return quantized.quantize(value(n, own.operand), *_numbers(own))

        return compute([quantized.TABLE_SIZE], entry, "table")

    table = kernel(graph, "table", declare, *(history[source] for history in histories))
    return _lookup(graph, source, graph.array(table))


def compose(graph: Graph, call: ir.Call) -> ir.Expr | None:
    """The rule for a lookup of what another gave, and nothing else reads."""
    if kernel_name(call) != _LOOKUP:
        return None
    inner, table = call.args[1].fields[:2]
    if kernel_name(first := graph.source(inner)) != _LOOKUP or graph.readers(inner) > 1:
        return None
    source, entries = first.args[1].fields[:2]
    return _lookup(graph, source, graph.array(table)[graph.array(entries).view(np.uint8)])


def _numbers(conversion: Conversion) -> list[Expr]:
    return [tirx.const(x.item(), x.dtype.name) for x in (conversion.scale, conversion.zero_point)]


def _lookup(graph: Graph, source: ir.Expr, table: np.ndarray) -> ir.Expr:
    if table.dtype == dtype(source) and np.array_equal(table, quantized.every_byte(dtype(source))):
        return source

    def declare(x: te.Tensor, entries: te.Tensor) -> te.Tensor:
        return compute(x.shape, lambda *at: quantized.lookup(entries, x(*at)), _LOOKUP)

    return kernel(graph, _LOOKUP, declare, source, table)


def _history(graph: Graph, tensor: ir.Expr) -> Iterator[tuple[ir.Expr, np.ndarray]]:
    """`tensor` and the bytes that it was looked up from, each with its table to `tensor`."""
    table = quantized.every_byte(dtype(tensor))
    yield tensor, table
    while kernel_name(call := graph.source(tensor)) == _LOOKUP:
        tensor, entries = call.args[1].fields[:2]
        table = table[graph.array(entries).view(np.uint8)]
        yield tensor, table


def _function(
    graph: Graph, result: ir.Expr
) -> tuple[dict[ir.Expr, _Step], dict[ir.Expr, Conversion]]:
    """The steps to `result` from dequantized bytes and numbers. Empty if it needs anything else."""
    steps, leaves, waiting = {}, {}, [result]
    for _ in range(_MOST_STEPS):
        expr = waiting.pop()
        if leaf := Conversion.of_bytes(graph, expr):
            leaves[expr] = leaf
        elif step := _step(graph, graph.source(expr)):
            steps[expr] = step
            waiting += step.operands
        elif not (
            dtype(expr) == "float32" and graph.is_array(expr) and graph.array(expr).size == 1
        ):
            break
        if not waiting:
            return steps, leaves
    return {}, {}


def _step(graph: Graph, call: ir.Expr) -> _Step | None:
    name = operator_name(call)
    if name in elementwise.OPERATORS:
        return _Step(elementwise.OPERATORS[name], list(call.args))
    func, stages = graph.kernel(call), graph.stages(call)
    if func is None or len(stages) != 1 or stages[0].steps:
        return None
    (stage,), params = stages, func.params[:-1]

    def formula(*operands: Expr) -> Expr:
        readers = (functools.partial(lambda x, _: x, operand) for operand in operands)
        return redirect(stage.value, dict(zip(params, readers, strict=True)))

    if not all(is_buffer(x) and (stage.reads_in_place(x) or not len(x.shape)) for x in params):
        return None
    # A formula that mentions its own place, as a triangle's does, is no function of the values.
    bare = formula(*(tirx.const(1, x.dtype) for x in params))
    is_placed = {*collect(bare, ir.Var)} & {*stage.axes}
    return None if is_placed else _Step(formula, list(call.args[1].fields))
