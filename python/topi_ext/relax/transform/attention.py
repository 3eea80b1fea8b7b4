"""Finding deformable attention where a model spells it out, with a grid sample for each level.

The pattern is a sum, over the points, of weights times the joined samples. What comes before the
grid samples does not matter, but if their maps are views of one tensor it is read in place.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from tvm import ir, relax, tirx

from topi_ext.compute.arithmetic import Expr, is_finite, real
from topi_ext.compute.points.deformable_attention import MAX_LEVELS, DeformableAttention
from topi_ext.compute.points.grid_sample import GridSample
from topi_ext.core.checks import MAX_BINS
from topi_ext.relax.emit import emit
from topi_ext.relax.evaluation import evaluate
from topi_ext.relax.graph import shapes
from topi_ext.relax.graph.broadcasting import expand
from topi_ext.relax.graph.builder import GraphBuilder
from topi_ext.relax.graph.elementwise import mapped
from topi_ext.relax.graph.values import dtype_of, same, same_shape, shape_of
from topi_ext.relax.transform.rewrite import Graph, axis_order, operator_name, sizes

#: Views of a tensor with more elements than this are not followed.
_MOST_TRACED = 2**25

#: A level's map and its grid.
_Level = list[ir.Expr]


def fuse_attention(graph: Graph, call: ir.Expr) -> ir.Expr | None:
    """The rule: see the module's description."""
    if operator_name(call) != "sum" or [int(n) % 4 for n in call.attrs.axis or ()] != [3]:
        return None
    product = graph.producer(call.args[0], "multiply")
    if product is None or any(len(sizes(x)) != 4 for x in (product, *product.args)):
        return None
    shape, builder = shape_of(product), GraphBuilder(graph.builder)
    for samples, weights in (product.args, product.args[::-1]):
        levels = _levels(graph, samples) if same_shape(shape_of(samples), shape) else []
        if levels and same(shape_of(weights)[1], 1):
            weights = expand(builder, weights, [shape[0], 1, *shape[2:]])
            return builder.reshape(_attend(graph, builder, levels, weights), shape_of(call))
    return None


def _levels(graph: Graph, samples: ir.Expr) -> list[_Level]:
    """The grid samples whose points, one after another, are the last axis of `samples`."""

    def source(value: ir.Expr) -> ir.Expr:
        while (inner := _same_elements(graph, value)) is not None:
            kept = len(sizes(inner)) >= 4 and same_shape(shape_of(inner)[:3], shape_of(value)[:3])
            if graph.producer(value, "reshape") is not None and not kept:
                break
            value = inner
        return graph.source(value)

    joined = source(samples)
    is_concat = operator_name(joined) == "concat" and int(joined.attrs.axis) % joined.ty.ndim == 3
    found = [*map(source, graph.source(joined.args[0]).fields)] if is_concat else [joined]
    levels = [list(call.args[1].fields) for call in found if _is_level(graph, call)]
    return levels if len(levels) == len(found) <= MAX_LEVELS else []


def _same_elements(graph: Graph, value: ir.Expr) -> ir.Expr | None:
    """What `value` is a reshape or a copy of."""
    call = graph.source(value)
    if operator_name(call) == "reshape":
        return call.args[0]
    is_copy = operator_name(call) == "call_tir" and call.args[0].name_hint.startswith("conform")
    return call.args[1].fields[0] if is_copy else None


def _is_level(graph: Graph, call: ir.Expr) -> bool:
    operator = graph.operator(call)
    if not isinstance(operator, GridSample) or operator != GridSample(dialect=operator.dialect):
        return False
    data, grid = call.args[1].fields
    counts = shape_of(data)[1], shape_of(grid)[2]
    fixed = all(isinstance(size, int) and 0 < size <= MAX_BINS for size in counts)
    return fixed and dtype_of(data) == dtype_of(grid) == "float32"


def _attend(graph: Graph, builder: GraphBuilder, levels: Sequence[_Level], weights: ir.Expr) -> Any:
    """(images, heads, channels, queries)"""
    maps, grids = zip(*levels, strict=True)
    (batch, _, queries, _), points = shape_of(weights), [shape_of(grid)[2] for grid in grids]
    value = _in_place(graph, builder, maps)
    value = _copied(builder, maps, batch) if value is None else value
    images, _, heads, depth = shape_of(value)

    def by_query(tensor: ir.Expr, *last: int) -> ir.Expr:
        split = builder.reshape(tensor, [images, heads, queries, sum(points), *last])
        return shapes.transpose(builder, split, [0, 2, 1, *range(3, 4 + len(last))])

    def location(g: Expr) -> Expr:
        return tirx.Select(is_finite(g), (g + 1) * 0.5, real(0))

    parts = [_as(builder, x, [batch, queries, n, 2]) for x, n in zip(grids, points, strict=True)]
    locations = mapped(builder, "locations", location, builder.as_value(relax.op.concat(parts, 2)))
    sides = builder.as_sizes([side for x in maps for side in shape_of(x)[2:]], [len(maps), 2])
    inputs = [*map(builder.tensor, (value, sides, by_query(locations, 2), by_query(weights)))]
    (result,) = emit(graph.builder, DeformableAttention(points=points), inputs)
    return shapes.transpose(
        builder, builder.reshape(result, [images, queries, heads, depth]), [0, 2, 3, 1]
    )


def _as(builder: GraphBuilder, tensor: ir.Expr, shape: Sequence[Any]) -> ir.Expr:
    return tensor if same_shape(shape_of(tensor), shape) else builder.cast(tensor, shape)


def _copied(builder: GraphBuilder, maps: Sequence[ir.Expr], batch: Any) -> ir.Expr:
    """With each head as an image of its own."""
    parts, depth = [], shape_of(maps[0])[1]
    for level in maps:
        height, width = shape_of(level)[2:]
        last = shapes.transpose(
            builder, _as(builder, level, [batch, depth, height, width]), [0, 2, 3, 1]
        )
        parts.append(builder.reshape(last, [batch, height * width, 1, depth]))
    return builder.as_value(relax.op.concat(parts, 1))


def _in_place(graph: Graph, builder: GraphBuilder, maps: Sequence[ir.Expr]) -> ir.Expr | None:
    """The tensor that the maps are cut from, if it is (images, pixels, heads, channels)."""
    roots, places = zip(*(_traced(graph, level) for level in maps), strict=True)
    if any(x is None for x in places) or not all(root.same_as(roots[0]) for root in roots):
        return None
    found = np.concatenate([x.reshape(*x.shape[:2], -1) for x in places], 2)
    batch, depth, pixels = found.shape
    for heads in (n for n in range(1, batch + 1) if not batch % n):
        shape = [batch // heads, pixels, heads, depth]
        expected = np.arange(found.size, dtype=np.int32).reshape(shape).transpose(0, 2, 3, 1)
        covers_root = math.prod(shape_of(roots[0])) == found.size
        if covers_root and np.array_equal(found.reshape(expected.shape), expected):
            return builder.reshape(roots[0], shape)
    return None


def _traced(graph: Graph, value: ir.Expr) -> tuple[ir.Expr, np.ndarray | None]:
    """What `value` is a view of, and for each of its elements the place in that."""
    shape, call = shape_of(value), graph.source(value)
    if not all(isinstance(size, int) for size in shape) or not 0 < math.prod(shape) <= _MOST_TRACED:
        return value, None
    name, stages = operator_name(call), graph.stages(call)
    moves = len(stages) == 1 and isinstance(stages[0].value, ir.TensorLoad) and not stages[0].steps
    if name not in ("reshape", "permute_dims") and not (moves and len(call.args[1].fields) == 1):
        return value, np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
    root, places = _traced(graph, call.args[1].fields[0] if moves else call.args[0])
    if places is None:
        return root, None
    if moves:
        return root, next(iter(evaluate(graph.kernel(call), [places]) or ()), None)
    return root, places.reshape(shape) if name == "reshape" else places.transpose(axis_order(call))
