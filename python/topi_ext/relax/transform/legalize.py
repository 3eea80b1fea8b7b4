"""Lowering the layers around the region operators to kernels."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tvm
from tvm import ir, relax, te, tirx
from tvm.relax import op

from topi_ext.compute.arithmetic import Expr
from topi_ext.compute.nn import conv, elementwise, indexing, matmul, reductions
from topi_ext.relax.kernels import constant, emit_kernel
from topi_ext.relax.transform.exactness import exact_weights, looks_trained
from topi_ext.relax.transform.rewrite import dtype, sizes
from topi_ext.schedules.lowering.ir import same, simplify

_ELEMENTWISE = (*elementwise.OPERATORS, "astype")
#: Scalar constants of these types are written into a kernel.
_NUMBER_TYPES = ("float32", "int32", "int64")

#: Gives the kernel for a call, or None to leave it to TVM.
Rule = Callable[[relax.BlockBuilder, ir.Call], ir.Expr | None]


def LegalizeLayers(use_winograd: bool) -> tvm.transform.Pass:
    """`LegalizeOps`, with our declarations where they apply. A reshape stays, as it is free."""

    def transform(mod: ir.IRModule, _context: object) -> ir.IRModule:
        exact = exact_weights(mod) if use_winograd else None
        rules: dict[str, Any] = {
            **{name: functools.partial(_elementwise, name) for name in _ELEMENTWISE},
            **{kind: functools.partial(_reduction, kind) for kind in ("max", "mean", "min", "sum")},
            "nn.conv2d": functools.partial(_conv2d, exact),
            "nn.conv2d_transpose": _conv2d_transpose,
            "nn.layer_norm": _layer_norm,
            "matmul": _matmul,
            "split": _split,
            **dict.fromkeys(("expand_dims", "flatten", "squeeze"), _as_reshape),
            "reshape": lambda _, call: call,
        }
        ours = {f"relax.{name}": functools.partial(_legalize, rule) for name, rule in rules.items()}
        return relax.transform.LegalizeOps(ours)(mod)

    return tvm.transform.module_pass(transform, opt_level=0, name="LegalizeLayers")


def _legalize(rule: Rule, builder: relax.BlockBuilder, call: ir.Call) -> ir.Expr:
    result = rule(builder, call)
    return call.op.get_attr("FLegalize")(builder, call) if result is None else result


def _elementwise(name: str, builder: relax.BlockBuilder, call: ir.Call) -> ir.Expr | None:
    if not all(
        isinstance(getattr(x.ty, "shape", None), relax.ShapeExpr) for x in (call, *call.args)
    ):
        return None
    formula = elementwise.OPERATORS.get(
        name, functools.partial(elementwise.cast, dtype=dtype(call))
    )
    numbers = {
        place: tirx.const(x.value.numpy().item(), dtype(x))
        for place, x in enumerate(call.args)
        if isinstance(x, ir.GenericConst) and not sizes(x) and dtype(x) in _NUMBER_TYPES
    }
    # TVM would work out a formula of numbers alone by its own rules.
    numbers = numbers if len(numbers) == 1 < len(call.args) else {}

    def declare(*tensors: te.Tensor) -> te.Tensor:
        given = iter(tensors)
        operands = [numbers[n] if n in numbers else next(given) for n in range(len(call.args))]
        return elementwise.broadcast(formula, operands, list(call.ty.shape))

    tensors = [x for place, x in enumerate(call.args) if place not in numbers]
    return emit_kernel(builder, name.removeprefix("nn."), declare, tensors)


def _reduction(kind: str, builder: relax.BlockBuilder, call: ir.Call) -> ir.Expr | None:
    (data,), given = call.args, call.attrs.axis
    if not (rank := len(sizes(data))) or "float" not in dtype(data):
        return None
    axes = range(rank) if given is None else sorted(int(axis) % rank for axis in given)
    declare = functools.partial(reductions.reduce, kind=kind, axes=axes, keep=call.attrs.keepdims)
    return emit_kernel(builder, kind, declare, [data]) if axes else None


def _is_plain(call: ir.Call) -> bool:
    """Whether it is all of the fast path's types, of known shapes, and not empty."""
    tensors = call, *call.args
    return all(dtype(x) in matmul.FAST_DTYPES and sizes(x) and 0 not in sizes(x) for x in tensors)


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


def _panels(builder: relax.BlockBuilder, matrix: Any) -> ir.Expr:
    matrix = np.from_dlpack(matrix.value) if isinstance(matrix, ir.GenericConst) else matrix
    if isinstance(matrix, np.ndarray):
        return constant(matmul.pack_array(matrix))
    return emit_kernel(builder, "pack", matmul.pack, [matrix])


def _conv2d(
    exact: set[ir.Expr] | None, builder: relax.BlockBuilder, call: ir.Call
) -> ir.Expr | None:
    """`exact` has the weights that must not use Winograd's algorithm. None stands for all."""
    (data, weight), attrs = call.args, call.attrs
    layouts = attrs.data_layout, attrs.kernel_layout, attrs.out_layout
    if (
        layouts[::2] != ("NHWC", "NHWC")
        or sorted(layouts[1]) != sorted("OIHW")
        or not _is_plain(call)
        or None in sizes(weight)
    ):
        return None
    order, given = [attrs.kernel_layout.index(axis) for axis in "HWIO"], _ints(weight.ty.shape)
    *kernel, inputs, outputs = (given[axis] for axis in order)
    window = conv.Window(tuple(kernel), *map(_ints, (attrs.strides, attrs.padding, attrs.dilation)))
    groups, depth, shape = int(attrs.groups), math.prod(kernel) * inputs, list(call.ty.shape)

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
        matrices = _arranged(
            builder,
            constant(matrix) if known else matrix,
            (1, 0, 2),
            (depth, groups, per_group),
            (groups, depth, per_group),
        )
        parts = emit("grouped_conv2d", conv.grouped_conv2d, _panels(builder, matrices))
        return op.reshape(builder.emit(op.permute_dims(parts, [1, 2, 3, 0, 4])), shape)
    may_round = known and exact is not None and weight not in exact and kernel == [3, 3]
    declare = functools.partial(conv.conv2d, winograd=may_round and looks_trained(matrix))
    return emit("conv2d", declare, _panels(builder, matrix))


def _conv2d_transpose(builder: relax.BlockBuilder, call: ir.Call) -> ir.Expr | None:
    (data, weight), attrs = call.args, call.attrs
    layouts = attrs.data_layout, attrs.kernel_layout, attrs.out_layout
    usual = (
        layouts == ("NCHW", "IOHW", "NCHW")
        and attrs.groups == 1
        and _ints(attrs.dilation) == (1, 1)
    )
    if not (usual and _is_plain(call) and isinstance(weight, ir.GenericConst)):
        return None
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
        panels = _panels(builder, matrix.reshape(-1, columns))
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


def _matmul(builder: relax.BlockBuilder, call: ir.Call) -> ir.Expr | None:
    if not _is_plain(call):
        return None
    (data, weight), (lhs, rhs) = call.args, (list(x.ty.shape) for x in call.args)
    batched = len(lhs) == len(rhs) and all(map(same, lhs[:-2], rhs[:-2]))
    if min(len(lhs), len(rhs)) < 2 or not (len(rhs) == 2 or batched):
        return None
    return emit_kernel(
        builder,
        "matmul",
        lambda x, w: matmul.matmul(x, w, rhs[-1]),
        [data, _panels(builder, weight)],
    )


def _layer_norm(builder: relax.BlockBuilder, call: ir.Call) -> ir.Expr | None:
    """TVM's takes the variance from the mean of the squares, which cancels."""
    if not _is_plain(call):
        return None
    (data, gain, shift), attrs, rank = call.args, call.attrs, len(sizes(call))
    axes = [int(axis) % rank for axis in attrs.axes]
    if axes != list(range(rank - len(axes), rank)):
        return None
    result = emit_kernel(
        builder, "layer_norm", lambda x: reductions.standardise(x, axes, attrs.epsilon)[0], [data]
    )
    result = builder.emit(op.multiply(result, gain)) if attrs.scale else result
    return op.add(result, shift) if attrs.center else result


def _split(builder: relax.BlockBuilder, call: ir.Call) -> ir.Expr | None:
    """A slice for each part, since fusion takes kernels of one result."""
    (data,), parts = call.args, getattr(call.ty, "fields", ())
    if (
        not sizes(data)
        or not parts
        or not all(isinstance(part.shape, relax.ShapeExpr) for part in parts)
    ):
        return None
    rank, start, slices = len(sizes(data)), 0, []
    for part in parts:
        starts = indexing.replaced([0] * rank, call.attrs.axis % rank, start)
        declare = functools.partial(
            indexing.strided, starts=starts, steps=[1] * rank, shape=list(part.shape)
        )
        slices.append(emit_kernel(builder, "slice", declare, [data]))
        start = start + part.shape[call.attrs.axis % rank]
    return relax.Tuple(slices)


def _as_reshape(_: relax.BlockBuilder, call: ir.Call) -> ir.Expr | None:
    return (
        op.reshape(call.args[0], call.ty.shape)
        if isinstance(call.ty.shape, relax.ShapeExpr)
        else None
    )
