"""Convolutions and matmuls of bytes, with exact sums in int32.

An instruction that takes four bytes a step cannot subtract zero points. It serves where the weights
are signed bytes about 0: the input's zero point times their sum is then taken off the result. Any
other product has both operands less their zero points, in 16 bits.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from tvm import ir, relax, te, tirx

from topi_ext.compute.arithmetic import Expr
from topi_ext.compute.nn import indexing, quantized
from topi_ext.compute.nn.conv import Window
from topi_ext.compute.nn.matmul import Arithmetic
from topi_ext.core.roles import Role, stage
from topi_ext.relax.graph.values import Value, dtype_of, rank_of
from topi_ext.relax.kernels import constant
from topi_ext.relax.transform.exactness import CENTRED
from topi_ext.relax.transform.quantized.conversions import Conversion, kernel, mapped
from topi_ext.relax.transform.rewrite import (
    Graph,
    dtype,
    is_plain,
    operator_name,
    rank,
    sizes,
    with_attributes,
)

#: For each product, the axis of its outputs in its weights and in its result.
_AXES = {"nn.conv2d": (0, 1), "nn.conv2d_transpose": (1, 1), "matmul": (-1, -1)}
NAMES = tuple(_AXES)
_WIDEST_STEP = 255


class _Factor(NamedTuple):
    """Bytes, and a zero point that broadcasts against them."""

    data: Value
    zero_point: Value


class Products:
    """The rule, for a product of bytes and for the bias and the `quantize` that follow it."""

    def __init__(self, offered: Sequence[Arithmetic]) -> None:
        self._offered = [(x.lhs, x.rhs) for x in offered]
        #: The type of an lhs for the product of four bytes, if there is one, and for any other.
        self._byte_type = next((x.lhs for x in offered if x.lhs in quantized.BYTES), None)
        self._wide_type = "int16" if ("int16", "int16") in self._offered else "int32"
        #: For the sums of each product, the axis of its outputs and what can still be added.
        self._room: dict[ir.Expr, tuple[int, int]] = {}

    def __call__(self, graph: Graph, call: ir.Call) -> ir.Expr | None:
        name = operator_name(call)
        if name == "add":
            return self._biased(graph, *call.args)
        if name == "quantize":
            return _requantized(graph, call)
        if name not in _AXES or not is_plain(call) or min(map(rank, call.args)) < 2:
            return None
        if name != "matmul" and not _is_channels_first(call):
            return None
        if dtype(call) != "int32":
            return self._in_integers(graph, call)
        lhs, rhs = (_centred(graph, x) for x in call.args)
        return self._sums(graph, call, lhs, rhs) if lhs and rhs else None

    def _in_integers(self, graph: Graph, call: ir.Call) -> ir.Expr | None:
        data, weights = Conversion.of_bytes(graph, call.args[0]), Conversion.of(graph, call.args[1])
        if not data or not weights or dtype(weights.operand) not in quantized.BYTES:
            return None
        name, shape = operator_name(call), sizes(call.args[1])
        own_axis, axis = (
            n % rank(x) for n, x in zip(_AXES[name], (call.args[1], call), strict=True)
        )
        if weights.scale.ndim and (weights.axis, shape[own_axis]) != (own_axis, sizes(call)[axis]):
            return None
        summed = shape[-2:-1] if name == "matmul" else indexing.replaced(shape, own_axis)
        scale = np.asarray(data.scale * weights.scale)
        # The file's float sums do not wrap, so these must be sure not to.
        room = 2**31 - math.prod(size or 2**31 for size in summed) * _WIDEST_STEP**2
        if room <= 0 or not (np.all(scale > 0) and np.isfinite(scale).all()):
            return None
        lhs, rhs = (_Factor(x.operand, x.spread(x.zero_point)) for x in (data, weights))
        sums = self._sums(graph, call, lhs, rhs)
        self._room[sums] = axis, room
        result = Conversion(sums, scale, np.zeros(scale.shape, np.int32), axis)
        return result.dequantized(graph, sums)

    def _sums(self, graph: Graph, call: ir.Call, lhs: _Factor, rhs: _Factor) -> ir.Expr:
        name = operator_name(call)
        groups = int(call.attrs.groups) if name == "nn.conv2d" else 1
        is_depthwise = groups > 1 and sizes(call.args[1])[:2] == [groups, 1]
        wide = "int32" if is_depthwise else self._wide_type
        weights = _less_zero_point(graph, rhs, wide)
        narrow = graph.array(weights).astype(np.int8) if graph.is_array(weights) else None
        if narrow is not None and not is_depthwise and np.array_equal(narrow, graph.array(weights)):
            is_plain_lhs = dtype_of(lhs.data) in quantized.BYTES and not rank_of(lhs.zero_point)
            # The outputs of a transposed convolution do not all have the same taps.
            if self._byte_type and is_plain_lhs and name != "nn.conv2d_transpose":
                return _of_bytes(graph, call, lhs, narrow, self._byte_type)
            weights = constant(narrow) if (wide, "int8") in self._offered else weights
        operands = _less_zero_point(graph, lhs, wide), weights
        return graph.emit_as_is(with_attributes(call, operands, out_dtype="int32"))

    def _biased(self, graph: Graph, result: ir.Expr, bias: ir.Expr) -> ir.Expr | None:
        """A bias that is whole steps of the sums, as quantizers write it, is added to them."""
        sums = Conversion.of(graph, result)
        if not sums or sums.operand not in self._room or not graph.is_constant(bias):
            return None
        axis, room = self._room[sums.operand]
        values, scale = graph.array(bias), sums.spread(sums.scale)
        shape = [1] * (rank(result) - values.ndim) + list(values.shape)
        if shape != indexing.replaced([1] * rank(result), axis, sizes(result)[axis]):
            return None
        with np.errstate(all="ignore"):
            steps = np.rint(values / scale)
        if not (np.all(np.abs(steps) < room) and np.all(steps * scale == values)):
            return None
        total = relax.op.add(sums.operand, constant(steps.astype(np.int32)))
        return sums.dequantized(graph, graph.emit_as_is(total))


def _is_channels_first(conv: ir.Call) -> bool:
    layouts = conv.attrs.data_layout, conv.attrs.kernel_layout, conv.attrs.out_layout
    return layouts == ("NCHW", "OIHW" if operator_name(conv) == "nn.conv2d" else "IOHW", "NCHW")


def _requantized(graph: Graph, call: ir.Call) -> ir.Expr | None:
    own, sums = Conversion.of_bytes(graph, call, "quantize"), Conversion.of(graph, call.args[0])
    if not own or not sums or not sums.is_of_sums:
        return None
    with np.errstate(over="ignore"):
        gain = np.asarray(sums.spread(sums.scale) / own.scale)
    if not np.isfinite(gain).all():
        return None
    return mapped(graph, "requantize", quantized.requantize, sums.operand, gain, own.zero_point)


def _centred(graph: Graph, operand: ir.Expr) -> _Factor | None:
    """An int32 operand as bytes less their zero point, if it is that."""
    if graph.is_array(operand):
        array = graph.array(operand)
        fits = np.abs(array.astype(np.int64)).max() <= _WIDEST_STEP
        return _Factor(operand, np.zeros((), np.int32)) if fits else None
    difference = graph.producer(operand, "subtract")
    wide = operand if difference is None else difference.args[0]
    if (data := _bytes_behind(graph, wide)) is None or sizes(data) != sizes(operand):
        return None
    if difference is None:
        return _Factor(data, np.zeros((), dtype(data)))
    if graph.is_array(subtracted := difference.args[1]):
        zero_point: Value = graph.array(subtracted).astype(dtype(data))
        fits = np.array_equal(zero_point, graph.array(subtracted))
    else:
        zero_point = _bytes_behind(graph, subtracted)
        fits = zero_point is not None and dtype(zero_point) == dtype(data)
    return _Factor(data, zero_point) if fits else None


def _bytes_behind(graph: Graph, wide: ir.Expr) -> ir.Expr | None:
    cast = graph.producer(wide, "astype")
    return cast.args[0] if cast is not None and dtype(cast.args[0]) in quantized.BYTES else None


def _less_zero_point(graph: Graph, factor: _Factor, dtype: str) -> ir.Expr:
    if graph.is_array(factor.data) and isinstance(factor.zero_point, np.ndarray):
        return constant(
            np.subtract(graph.array(factor.data), factor.zero_point, dtype=dtype, casting="unsafe")
        )
    formula = functools.partial(quantized.centred, dtype=dtype)
    return mapped(graph, CENTRED, formula, *factor, role=Role.CONVERTED)


def _of_bytes(
    graph: Graph, call: ir.Call, lhs: _Factor, weights: np.ndarray, whole: str
) -> ir.Expr:
    """The lhs is moved by 128 if it has not the type `whole`, and is padded with its zero point."""
    is_conv = operator_name(call) == "nn.conv2d"
    padding = [int(n) for n in call.attrs.padding] if is_conv else [0] * 4

    def moved(byte: Expr) -> Expr:
        if dtype_of(lhs.data) == whole:
            return byte
        return (byte.astype("int32") + 128).astype(whole)

    def padded(data: te.Tensor, zero_point: te.Tensor) -> te.Tensor:
        def element(*index: Expr) -> Expr:
            window = Window((1, 1), (1, 1), tuple(padding), (1, 1))
            place, inside = window.pixel(index[-2:], (0, 0), list(data.shape)[-2:])
            value = data(*index[:-2], *place)
            return moved(tirx.if_then_else(inside, value, zero_point()) if any(padding) else value)

        *outer, height, width = data.shape
        plane = height + sum(padding[::2]), width + sum(padding[1::2])
        return stage(Role.CONVERTED, [*outer, *plane], element)

    is_ready = dtype_of(lhs.data) == whole and not any(padding)
    data = lhs.data if is_ready else kernel(graph, "pad", padded, *lhs)
    changes = {"padding": [0] * 4} if is_conv else {}
    sums = graph.emit_as_is(
        with_attributes(call, [data, constant(weights)], out_dtype="int32", **changes)
    )
    totals = weights.sum((1, 2, 3) if is_conv else -2, np.int32, keepdims=True)
    totals = totals.reshape(1, -1, 1, 1) if is_conv else totals
    offsets = mapped(
        graph, "offsets", lambda n, zero: n * moved(zero).astype("int32"), totals, lhs.zero_point
    )
    return graph.emit_as_is(relax.op.subtract(sums, offsets))
