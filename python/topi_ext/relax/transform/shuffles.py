"""Recognising a channel shuffle, which files spell as reshapes, transposes and slices of a map."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from tvm import ir, te

from topi_ext.compute.nn import indexing
from topi_ext.core.spec import as_index
from topi_ext.relax.evaluation import evaluate
from topi_ext.relax.kernels import declared
from topi_ext.relax.transform.rewrite import Graph, axis_order, operator_name, sizes
from topi_ext.schedules.lowering.ir import constant, mentions, same, simplify, substitute

_MOST_STEPS = 6
#: Stands for a batch of unknown size. As a prime, it is mistaken for no group of channels.
_IMAGES = 101
_MOST_PLANES = 2**20


class Shuffle(NamedTuple):
    source: ir.Expr
    #: The source's channel for each of the result's.
    picks: list[int]


def shuffle_of(graph: Graph, call: ir.Call, is_source: Callable[[ir.Expr], bool]) -> Shuffle | None:
    """What an NCHW result is, if it comes from a source by steps that move whole planes."""
    steps = [call]
    while (source := _operand(graph, steps[0])) is not None and not is_source(source):
        if len(steps) == _MOST_STEPS:
            return None
        steps.insert(0, graph.source(source))
    if source is None or not any(operator_name(step) == "reshape" for step in steps):
        return None
    (images, channels, *plane), result = source.ty.shape, list(call.ty.shape)
    if not all(map(same, [images, *plane], [result[0], *result[2:]])):
        return None
    batch = {images: as_index(_IMAGES)} if isinstance(images, ir.Var) else {}

    def shape_of(tensor: ir.Expr) -> list[Any]:
        return [constant(simplify(substitute(size, batch))) for size in tensor.ty.shape]

    count, width = shape_of(source)[:2]
    if not (count and width and sizes(call)[1]) or count * width > _MOST_PLANES:
        return None
    # The number of the plane at each place of the axes that stand before a plane's own.
    planes: Any = np.arange(count * width).reshape(count, width)
    for step in steps:
        if (planes := _moved(graph, step, planes, shape_of(step))) is None:
            return None
    if planes.size != count * sizes(call)[1]:
        return None
    picks = planes.reshape(count, -1) - np.arange(count)[:, None] * width
    is_shuffle = (picks == picks[0]).all() and picks.max() < int(channels)
    return Shuffle(source, picks[0].tolist()) if is_shuffle else None


def _operand(graph: Graph, call: ir.Expr) -> ir.Expr | None:
    """The one tensor that a step reads."""
    name = operator_name(call)
    if name not in ("reshape", "permute_dims", "call_tir") or not sizes(call):
        return None
    given = call.args[1].fields if name == "call_tir" else call.args[:1]
    tensors = [x for x in given if not ir.is_prim_expr(x)]
    return tensors[0] if len(tensors) == 1 and sizes(tensors[0]) else None


def _moved(graph: Graph, step: ir.Call, planes: np.ndarray, shape: Sequence[Any]) -> Any:
    name, rank = operator_name(step), planes.ndim
    if name == "reshape":
        known = shape[: [*shape, None].index(None)]
        fitting = [n for n in range(len(known) + 1) if math.prod(known[:n]) == planes.size]
        return planes.reshape(known[: fitting[-1]]) if fitting else None
    if name == "permute_dims":
        order = axis_order(step)
        keeps_planes = order[rank:] == list(range(rank, len(order)))
        return planes.transpose(order[:rank]) if keeps_planes else None
    stages = graph.stages(step)
    if len(stages) != 1 or stages[0].steps or not isinstance(stages[0].value, ir.TensorLoad):
        return None
    stage, load = stages[0], stages[0].value
    outer, inner = list(load.indices)[:rank], list(load.indices)[rank:]
    first = len(shape) - len(inner)
    pairs = zip(list(load.source.shape)[rank:], stage.shape[first:], strict=False)
    if first < 0 or None in shape[:first] or not all(same(a, b) for a, b in pairs):
        return None
    for index, axis in zip(inner, stage.axes[first:], strict=True):
        if not index.same_as(axis) or any(mentions(n, axis) for n in outer):
            return None

    def declare() -> te.Tensor:
        number = indexing.ravel(outer, planes.shape)
        names = stage.axes[:first]
        return indexing.compute(
            shape[:first], lambda *at: substitute(number, dict(zip(names, at, strict=True))), "n"
        )

    func, _, free = declared(declare, [])
    numbers = None if free else evaluate(func, [])
    return planes.ravel()[numbers[0]] if numbers else None
