"""Slices, transposes, concats, pads, nearest resizes and max pools work on the bytes themselves."""

import dataclasses
import math
from typing import Any

import numpy as np
from tvm import ir, relax, te, tirx

from topi_ext.compute.arithmetic import Expr
from topi_ext.compute.nn import reductions
from topi_ext.relax.kernels import constant
from topi_ext.relax.transform.fold import fold_constants
from topi_ext.relax.transform.quantized.conversions import Conversion
from topi_ext.relax.transform.rewrite import Graph, axis_order, dtype, operator_name, sizes
from topi_ext.schedules.formula import Formula
from topi_ext.schedules.lowering.ir import is_choice


def move_bytes(graph: Graph, call: ir.Call) -> ir.Expr | None:
    """The rule: `dequantize` sinks below such an operator, and `quantize` rises above a concat."""
    name = operator_name(call)
    if name in ("permute_dims", "reshape"):
        return _rearranged(graph, call)
    if name == "concat":
        found = [Conversion.of_bytes(graph, part) for part in _parts(graph, call)]
        if not (first := _common(found)):
            return None
        parts = [part.operand for part in filter(None, found)]
        return first.dequantized(graph, graph.emit(relax.op.concat(parts, call.attrs.axis)))
    if name == "quantize" and (joined := graph.producer(call.args[0], "concat")) is not None:
        own, parts = Conversion.of_bytes(graph, call, name), _parts(graph, joined)
        if own and parts:
            parts = [own.quantized(graph, part) for part in parts]
            return graph.emit(relax.op.concat(parts, joined.attrs.axis))
    return _kernel_on_bytes(graph, call) if name == "call_tir" else None


def _parts(graph: Graph, concat: ir.Call) -> list[ir.Expr]:
    parts = graph.source(concat.args[0])
    return list(parts.fields) if isinstance(parts, ir.Tuple) else []


def _common(found: list[Conversion | None]) -> Conversion | None:
    first = next(iter(found), None)
    return first if first and all(x and x.is_like(first) for x in found) else None


def _rearranged(graph: Graph, call: ir.Call) -> ir.Expr | None:
    source = Conversion.of(graph, call.args[0])
    if source is None or source.is_of_sums:
        return None
    if source.scale.ndim and operator_name(call) == "permute_dims":
        source = source._replace(axis=axis_order(call).index(source.axis))
    elif source.scale.ndim:
        before, after = (sizes(x)[: source.axis + 1] for x in (source.operand, call))
        if before != after or None in before:
            return None
    moved = graph.builder.normalize(ir.Call(call.op, [source.operand, *call.args[1:]], call.attrs))
    folded = fold_constants(graph, moved)
    return source.dequantized(graph, graph.emit_as_is(moved) if folded is None else folded)


def _kernel_on_bytes(graph: Graph, call: ir.Call) -> ir.Expr | None:
    floats = [x for x in call.args[1].fields if "float" in dtype(x)]
    found = {x: Conversion.of_bytes(graph, x) for x in floats if not _is_zero(graph, x)}
    if not (common := _common([*found.values()])) or dtype(call) != "float32":
        return None
    if not (stages := graph.stages(call)) or not all(map(_only_picks, stages)):
        return None
    whole = common.zero_point.dtype.name
    fills = {0.0: common.zero_point.item(), -math.inf: np.iinfo(whole).min}

    def operand(x: ir.Expr) -> ir.Expr:
        if x not in floats:
            return x
        return source.operand if (source := found.get(x)) else constant(common.zero_point)

    def on_bytes(stage: Formula, tensors: dict[Any, Any]) -> te.Tensor:
        twins = {x: tirx.decl_buffer(x.shape, tensors[x].dtype) for x in stage.sources}

        def retyped(value: Expr) -> Expr:
            if is_choice(value):
                arms = map(retyped, value.args[1:])
                return tirx.if_then_else(value.args[0], *arms)
            if isinstance(value, tirx.FloatImm):
                return tirx.const(fills[value.value], whole)
            return tirx.BufferLoad(twins[value.source], value.indices)

        reduction = {"init": reductions.identity("max", whole), "combine": tirx.Max}
        changed = dataclasses.replace(stage, value=retyped(stage.value), **reduction)
        return changed.declare(tensors | {twin: tensors[x] for x, twin in twins.items()})

    moved = graph.redeclared(call, operand, on_bytes)
    return None if moved is None else common.dequantized(graph, moved)


def _is_zero(graph: Graph, tensor: ir.Expr) -> bool:
    """As the value that pads."""
    return graph.is_constant(tensor) and graph.array(tensor).shape == () and not graph.array(tensor)


def _only_picks(stage: Formula) -> bool:
    """Whether each element is one of the floats that it reads, or padding."""
    picked = dataclasses.replace(stage, steps=()).moved
    if picked is None or stage.dtype != "float32" or (stage.steps and stage.reducer != "max"):
        return False
    read = [load for load in stage.loads if "float" in str(load.source.dtype)]
    fills = (-math.inf,) if stage.steps else (0,)
    return len(read) == len(picked) and all(x in fills for x in _fills(stage.value))


def _fills(value: Expr) -> list[float]:
    if is_choice(value):
        return [x for arm in value.args[1:] for x in _fills(arm)]
    return [value.value] if isinstance(value, tirx.FloatImm) else []
