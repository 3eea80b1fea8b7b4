"""Run convolutions channels-last, and carry that layout through the operators between them.

Each convolution is wrapped in two transposes. The second sinks through the operators listed here,
until it cancels with the next convolution's first or meets an operator that is not listed. A region
operator between two transposes runs channels-last too. This is the only pass that picks layouts.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tvm
from tvm import ir, relax, te, tirx

from topi_ext.compute.nn.elementwise import OPERATORS
from topi_ext.compute.nn.indexing import pick_channels
from topi_ext.compute.nn.matmul import Arithmetic
from topi_ext.core.roles import Role
from topi_ext.relax.emit import emit
from topi_ext.relax.kernels import constant, emit_kernel
from topi_ext.relax.transform.products import arithmetic_of
from topi_ext.relax.transform.rewrite import (
    Graph,
    axis_order,
    operator_name,
    rank,
    rewrite_pass,
    with_attributes,
)
from topi_ext.relax.transform.shuffles import Shuffle, shuffle_of
from topi_ext.runtime.contract import in_nhwc
from topi_ext.schedules.formula import Formula, volume
from topi_ext.schedules.lowering.ir import simplify

_TO_LAST = [0, 2, 3, 1]
_TO_FIRST = [0, 3, 1, 2]
_ELEMENTWISE = {
    *OPERATORS,
    *("astype", "clip", "power", "rsqrt", "nn.gelu", "nn.leakyrelu", "nn.silu", "nn.gelu_tanh"),
}
_POOLS = ("nn.max_pool2d", "nn.avg_pool2d", "nn.adaptive_avg_pool2d")


def ChannelsLast(offered: Sequence[Arithmetic]) -> tvm.transform.Pass:
    """Convolutions of other types than those `offered` keep their layout."""
    sink = functools.partial(_sink, offered)
    # The second step counts a result's readers, which are settled only after the first.
    steps = rewrite_pass(sink, "SinkTransposes"), rewrite_pass(_operator_last, "OperatorsLast")
    return tvm.transform.Sequential(list(steps), name="ChannelsLast")


def _operator_last(graph: Graph, transpose: ir.Expr) -> ir.Expr | None:
    """One whose result is also wanted in NCHW stays: it writes that faster than a transpose."""
    if operator_name(transpose) != "permute_dims" or axis_order(transpose) != _TO_LAST:
        return None
    call = graph.source(transpose.args[0])
    operator = graph.operator(call)
    if (
        not operator
        or not operator.prefers_channels_last
        or getattr(operator, "layout", "") != "NCHW"
        or graph.readers(transpose.args[0]) > 1
    ):
        return None
    inputs: list[ir.Expr] = []
    for expected, given in zip(operator.inputs, call.args[1].fields, strict=True):
        if len(expected.dims) != 4 or expected.keeps_axes:
            inputs.append(given)
        elif _is_transposed(graph, given):
            inputs.append(graph.source(given).args[0])
        elif inputs and "rows" in expected.dims:  # Offsets and masks have few channels.
            inputs.append(graph.emit_as_is(relax.op.permute_dims(given, _TO_LAST)))
        else:
            return None
    return emit(graph.builder, in_nhwc(operator), inputs)[0]


def _sink(offered: Sequence[Arithmetic], graph: Graph, call: ir.Expr) -> ir.Expr | None:
    name = operator_name(call)
    if name == "nn.conv2d" and not arithmetic_of(call, offered):
        return None
    if name == "permute_dims":
        return _merge_transposes(graph, call)
    moved = _move(graph, name, call) if name and rank(call) == 4 else None
    if moved is None:
        return None
    moved = moved if isinstance(moved, ir.Var) else graph.emit_as_is(moved)
    return graph.emit_as_is(relax.op.permute_dims(moved, _TO_FIRST))


def _move(graph: Graph, name: str, call: ir.Call) -> ir.Expr | None:
    """The same operator on NHWC, or None if it is better left alone."""
    attrs = call.attrs
    if name == "nn.conv2d":
        layouts = (attrs.data_layout, attrs.kernel_layout, attrs.out_layout)
        if layouts != ("NCHW", "OIHW", "NCHW"):
            return None
        return _with(call, _last(graph, call.args[0]), data_layout="NHWC", out_layout="NHWC")

    if name == "nn.conv2d_transpose" and attrs.out_layout == "NCHW":
        # Its kernel is channels-last inside, and fusion cancels the transposes.
        return relax.op.permute_dims(graph.emit_as_is(call), _TO_LAST)

    if shuffle := shuffle_of(graph, call, functools.partial(_is_transposed, graph)):
        return _picked(graph, shuffle)
    if name == "call_tir":
        return _kernel_last(graph, call)

    inputs = list(call.args)
    if name == "concat":
        fields = graph.source(inputs[0])
        inputs = list(fields.fields) if isinstance(fields, ir.Tuple) else []
    if not any(_is_transposed(graph, arg) for arg in inputs):
        return None
    if name in _ELEMENTWISE:
        return ir.Call(call.op, [_last(graph, arg) for arg in inputs], attrs)
    if name == "concat" and attrs.axis is not None:
        return relax.op.concat([_last(graph, arg) for arg in inputs], _TO_FIRST[int(attrs.axis)])
    if name == "mean" and attrs.keepdims and attrs.axis is not None:
        axes = sorted(_TO_FIRST[int(axis)] for axis in attrs.axis)
        return relax.op.mean(_last(graph, inputs[0]), axes, keepdims=True)
    if name in _POOLS and attrs.layout == attrs.out_layout == "NCHW":
        return _with(call, _last(graph, inputs[0]), layout="NHWC", out_layout="NHWC")
    if name == "image.resize2d" and attrs.layout == "NCHW":
        return _with(call, _last(graph, inputs[0]), layout="NHWC")
    return None


def _picked(graph: Graph, shuffle: Shuffle) -> ir.Expr:
    source, picks = _last(graph, shuffle.source), shuffle.picks
    if picks == list(range(int(source.ty.shape[3]))):
        return source
    declare = functools.partial(pick_channels, picks=picks)
    return emit_kernel(
        graph.builder, "shuffle", declare, [source, constant(np.array(picks, "int32"))]
    )


def _with(call: ir.Call, data: ir.Expr, **changes: str) -> ir.Call:
    return with_attributes(call, [data, *call.args[1:]], **changes)


def _kernel_last(graph: Graph, call: ir.Call) -> ir.Expr | None:
    """A kernel that keeps the channels apart, such as a pool, a resize or an activation."""
    stages, arguments = graph.stages(call), list(call.args[1].fields)
    maps = [stage for stage in stages if len(stage.axes) == 4]
    # A pool is faster in vectors of channels even if it must transpose its input. A sum over a
    # whole plane is faster along that plane, and one over a row is not worth a transpose.
    is_last = any(_is_transposed(graph, x) for x in arguments)
    pools = [volume(stage.shape[2 if is_last else 3 :]) > 1 for stage in maps if stage.steps]
    wanted = all(pools) and (pools or is_last)
    if not (maps and wanted and all(map(_keeps_channels, maps))):
        return None
    return graph.redeclared(
        call, lambda x: _last(graph, x) if rank(x) == 4 else x, _permuted, _as_first
    )


def _keeps_channels(stage: Formula) -> bool:
    """Whether neighbouring channels come from neighbouring channels, as in a slice too."""
    channels = (load.indices[1] for load in stage.loads if len(load.indices) == 4)
    kept = (
        any(isinstance(x, tirx.IntImm) for x in (n, simplify(n - stage.axes[1]))) for n in channels
    )
    return stage.facts.role in (None, Role.CONVERTED) and all(kept)


def _in_last_order(items: Sequence[Any]) -> list[Any]:
    return [items[axis] for axis in _TO_LAST] if len(items) == 4 else list(items)


def _as_first(tensor: te.Tensor) -> Any:
    return lambda *index: tensor(*_in_last_order(index))


def _permuted(stage: Formula, tensors: dict[Any, Any]) -> te.Tensor:
    buffer = tirx.decl_buffer(_in_last_order(stage.shape), stage.buffer.dtype, stage.buffer.name)
    return dataclasses.replace(stage, buffer=buffer, axes=_in_last_order(stage.axes)).declare(
        tensors
    )


def _is_transposed(graph: Graph, expr: ir.Expr) -> bool:
    permute = graph.producer(expr, "permute_dims")
    return permute is not None and axis_order(permute) == _TO_FIRST


def _last(graph: Graph, expr: ir.Expr) -> ir.Expr:
    """An operand that broadcasts against NCHW, made to broadcast against NHWC."""
    if rank(expr) <= 0:
        return expr
    if graph.is_array(expr):
        array = graph.array(expr)
        return constant(array[(None,) * (4 - array.ndim)].transpose(_TO_LAST))
    if rank(expr) < 4:
        expr = graph.emit(relax.op.expand_dims(expr, list(range(4 - rank(expr)))))
    return graph.emit(relax.op.permute_dims(expr, _TO_LAST))


def _merge_transposes(graph: Graph, outer: ir.Call) -> ir.Expr | None:
    inner = graph.producer(outer.args[0], "permute_dims")
    if inner is None or rank(outer) < 0:
        return None
    order = [axis_order(inner)[axis] for axis in axis_order(outer)]
    if order == sorted(order):
        return inner.args[0]
    return graph.emit(relax.op.permute_dims(inner.args[0], order))
