"""Lowering convolutions and matmuls to products with a packed rhs."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tvm
from tvm import ir, relax, te, tirx
from tvm.relax import op

from topi_ext.compute.arithmetic import Expr
from topi_ext.compute.nn import conv, indexing, matmul
from topi_ext.compute.nn.matmul import Arithmetic
from topi_ext.compute.nn.winograd import is_exact
from topi_ext.relax.kernels import constant, emit_kernel
from topi_ext.relax.transform.exactness import looks_trained
from topi_ext.relax.transform.rewrite import dtype, is_plain, operator_name, sizes
from topi_ext.schedules.lowering.ir import same, simplify


def arithmetic_of(call: ir.Call, offered: Sequence[Arithmetic]) -> Arithmetic | None:
    """The one that has a product's types. Others are left to TVM's declarations and plain loops."""
    total = "float32" if dtype(call.args[0]) in ("float32", matmul.BFLOAT16_BITS) else "int32"
    fitting = (x for x in offered if (x.lhs, x.rhs) == tuple(map(dtype, call.args)))
    return next(fitting, None) if dtype(call) == total else None


def has_kernel(call: ir.Expr) -> bool:
    """Whether it is a product whose shapes and settings one of our declarations takes."""
    name = operator_name(call)
    if name not in ("matmul", "nn.conv2d", "nn.conv2d_transpose") or not is_plain(call):
        return False
    if name == "matmul":
        lhs, rhs = (list(x.ty.shape) for x in call.args)
        batched = len(lhs) == len(rhs) and all(map(same, lhs[:-2], rhs[:-2]))
        return min(len(lhs), len(rhs)) >= 2 and (len(rhs) == 2 or batched)
    weight, attrs = call.args[1], call.attrs
    layouts = attrs.data_layout, attrs.kernel_layout, attrs.out_layout
    if name == "nn.conv2d":
        is_last = layouts[::2] == ("NHWC", "NHWC") and sorted(layouts[1]) == sorted("OIHW")
        return is_last and None not in sizes(weight)
    usual = layouts == ("NCHW", "IOHW", "NCHW") and _ints(attrs.dilation) == (1, 1)
    return usual and attrs.groups == 1 and isinstance(weight, ir.GenericConst)


def _ints(values: Sequence[Any]) -> tuple[int, ...]:
    return tuple(map(int, values))


def _arranged(
    builder: relax.BlockBuilder, weight: ir.Expr, order: Sequence[int], *shapes: Sequence[int]
) -> Any:
    """`weight` reshaped to `shapes[0]`, transposed, and reshaped to `shapes[1]`."""
    if isinstance(weight, ir.GenericConst):
        return np.from_dlpack(weight.value).reshape(shapes[0]).transpose(order).reshape(shapes[1])
    moved = emit_kernel(
        builder,
        "transpose",
        lambda x: tvm.topi.transpose(x, order),
        [builder.emit(op.reshape(weight, shapes[0]))],
    )
    return builder.emit(op.reshape(moved, shapes[1]))


def _panels(builder: relax.BlockBuilder, matrix: Any, terms: int, taps: int = 1) -> ir.Expr:
    matrix = np.from_dlpack(matrix.value) if isinstance(matrix, ir.GenericConst) else matrix
    if isinstance(matrix, np.ndarray):
        return constant(matmul.pack_array(matrix, terms, taps))
    return emit_kernel(builder, "pack", lambda x: matmul.pack(x, terms, taps), [matrix])


def conv2d(
    exact: set[ir.Expr] | None, builder: relax.BlockBuilder, call: ir.Call, terms: int
) -> ir.Expr:
    """`exact` has the weights that must not use Winograd's algorithm. None stands for all."""
    (data, weight), attrs = call.args, call.attrs
    order, given = [attrs.kernel_layout.index(axis) for axis in "HWIO"], _ints(weight.ty.shape)
    *kernel, inputs, outputs = (given[axis] for axis in order)
    window = conv.Window(tuple(kernel), *map(_ints, (attrs.strides, attrs.padding, attrs.dilation)))
    groups, taps, shape = int(attrs.groups), math.prod(kernel), list(call.ty.shape)
    depth = taps * inputs

    def emit(name: str, declare: Any, weights: ir.Expr) -> ir.Expr:
        return emit_kernel(
            builder, name, lambda x, w: declare(x, w, window, shape), [data, weights]
        )

    matrix = _arranged(
        builder,
        weight,
        order,
        given,
        (*kernel, outputs) if inputs == 1 and groups == outputs else (depth, outputs),
    )
    known = isinstance(matrix, np.ndarray)
    if inputs == 1 and groups == outputs:
        return emit(
            "depthwise_conv2d", conv.depthwise_conv2d, constant(matrix) if known else matrix
        )
    if groups > 1:
        per_group = outputs // groups
        grouped = _arranged(
            builder,
            constant(matrix) if known else matrix,
            (1, 0, 2),
            (depth, groups, per_group),
            (groups, depth, per_group),
        )
        parts = emit("grouped_conv2d", conv.grouped_conv2d, _panels(builder, grouped, terms, taps))
        return op.reshape(builder.emit(op.permute_dims(parts, [1, 2, 3, 0, 4])), shape)
    may_round = known and exact is not None and weight not in exact and kernel == [3, 3]
    suits = {"float32": looks_trained, "int16": is_exact}.get(dtype(data))
    winograd = may_round and suits is not None and suits(matrix)
    declare = functools.partial(conv.conv2d, winograd=winograd)
    return emit("conv2d", declare, _panels(builder, matrix, terms, taps))


def conv2d_transpose(builder: relax.BlockBuilder, call: ir.Call, terms: int) -> ir.Expr:
    (data, weight), attrs = call.args, call.attrs
    array, strides, padding = (
        np.from_dlpack(weight.value),
        _ints(attrs.strides),
        _ints(attrs.padding),
    )
    outputs, shape = array.shape[1], list(call.ty.shape)
    blocks = [simplify((shape[2 + n] + padding[n] + strides[n] - 1) // strides[n]) for n in (0, 1)]
    last = builder.emit(op.permute_dims(data, [0, 2, 3, 1]))

    def sums(down: range, across: range) -> ir.Expr:
        phases = [[array[..., y :: strides[0], x :: strides[1]] for x in across] for y in down]
        # (tap down, tap across, input, phase down, phase across, output)
        matrix = np.array(phases).transpose(4, 5, 2, 0, 1, 3)
        taps, columns = matrix.shape[:2], len(down) * len(across) * outputs
        declare = functools.partial(
            conv.conv2d_transpose, taps=taps, blocks=blocks, columns=columns
        )
        panels = _panels(builder, matrix.reshape(-1, columns), terms, math.prod(taps))
        return emit_kernel(builder, "conv2d_transpose", declare, [last, panels])

    groups = list(itertools.product(*map(_phases, array.shape[2:], strides)))

    def interleave(*parts: te.Tensor) -> te.Tensor:
        def element(image: Expr, y: Expr, x: Expr, channel: Expr) -> Expr:
            (y, a), (x, b) = (
                ((n + p) // s, (n + p) % s)
                for n, p, s in zip((y, x), padding, strides, strict=False)
            )
            value = tirx.const(0, dtype(call))
            for (down, across), part in zip(groups[::-1], parts[::-1], strict=True):
                place = (a - down.start) * len(across) + b - across.start
                own = part[image, y, x, place * outputs + channel]
                value = tirx.if_then_else(tirx.all(a < down.stop, b < across.stop), own, value)
            return value

        return indexing.compute([shape[n] for n in (0, 2, 3, 1)], element, "interleave")

    parts = list(itertools.starmap(sums, groups))
    return op.permute_dims(emit_kernel(builder, "interleave", interleave, parts), [0, 3, 1, 2])


def _phases(kernel: int, stride: int) -> list[range]:
    """The places in a block of outputs, grouped by how many taps reach them.

    Filling the shorter ones up with weights of zero would carry a NaN out of its window.
    """
    longer = kernel % stride
    return [group for group in (range(longer), range(longer, min(stride, kernel))) if group]


def matrices(builder: relax.BlockBuilder, call: ir.Call, terms: int) -> ir.Expr:
    data, weight = call.args
    return emit_kernel(
        builder,
        "matmul",
        lambda x, w: matmul.matmul(x, w, list(weight.ty.shape)[-1]),
        [data, _panels(builder, weight, terms)],
    )
