"""Which convolutions must be summed directly, since Winograd's rounding would show.

Where a direct sum is exactly 0, or a whole number, Winograd's is a little off. That is harmless
in a trained layer, and wrong in a filter that counts or in a result that is compared.
"""

import enum

import numpy as np
from tvm import ir, relax

from topi_ext.core.operator import EMITTED_KEY
from topi_ext.relax.transform.rewrite import dtype, kernel_name, operator_name
from topi_ext.schedules.lowering.ir import collect

#: The name of a kernel that gives bytes less their zero point.
CENTRED = "centred_bytes"
#: Weights with no more magnitudes than this were not trained: a box, Sobel's or Gauss's filter.
_FEW_WEIGHTS = 16
_ROUNDINGS = ("ceil", "floor", "floor_divide", "floor_mod", "mod", "round", "sign", "trunc")
#: The builder's kernels that are not continuous, by the start of their names.
_STEPPED = ("floored_remainder", "shrink", "thresholded_relu", "truncated_remainder")
_SMOOTH = ("erf", "exp", "nn.log_softmax", "nn.softmax", "sigmoid", "tanh")
_SUMS = ("matmul", *(f"nn.conv{n}d{kind}" for n in (1, 2, 3) for kind in ("", "_transpose")))


class _Use(enum.IntEnum):
    """How a tensor reaches a comparison or a rounding."""

    NOT_AT_ALL = 0
    #: As a score does, through a sigmoid. After a bias, no flat region lies at the threshold.
    SMOOTHLY = 1
    DIRECTLY = 2


def looks_trained(weights: np.ndarray) -> bool:
    magnitudes = np.abs(weights)
    if not np.isfinite(magnitudes).all() or not np.any(magnitudes % 1):
        return False
    # A sample settles it for nearly every layer.
    parts = magnitudes.flat[: 64 * _FEW_WEIGHTS], magnitudes
    return any(len(np.unique(part)) > _FEW_WEIGHTS for part in parts)


def exact_weights(mod: ir.IRModule) -> set[ir.Expr]:
    """The weights of the convolutions whose result feeds a comparison or a rounding.

    A convolution of integers rounds nothing, but is among them unless it is one of bytes.
    """
    found = set()
    for func in mod.functions.values():
        uses: dict[ir.Var, _Use] = {}
        bindings = collect(func, relax.Binding) if isinstance(func, relax.Function) else []
        values = {binding.var: binding.value for binding in bindings}
        for binding in reversed(bindings):
            call, use = binding.value, uses.get(binding.var, _Use.NOT_AT_ALL)
            if operator_name(call) == "nn.conv2d" and (
                use if "float" in dtype(call) else not _is_of_bytes(call.args[0], values)
            ):
                found.add(call.args[1])
            if use := _use_of_operands(mod, call, use):
                for operand in collect(call, ir.Var):
                    if "float" in dtype(operand) or isinstance(operand.ty, relax.TupleType):
                        uses[operand] = max(use, uses.get(operand, use))
    return found


def _is_of_bytes(tensor: ir.Expr, values: dict[ir.Var, ir.Expr]) -> bool:
    while operator_name(source := values.get(tensor, tensor)) == "permute_dims":
        tensor = source.args[0]
    return kernel_name(source) == CENTRED


def _use_of_operands(mod: ir.IRModule, call: ir.Expr, use: _Use) -> _Use:
    name = operator_name(call)
    if name in _SUMS or (name == "call_tir" and mod[call.args[0]].attrs.get(EMITTED_KEY)):
        return _Use.NOT_AT_ALL
    if isinstance(call, ir.Call) and name != "call_pure_packed":
        results = getattr(call.ty, "fields", [call.ty])
        discrete = any("float" not in str(getattr(x, "dtype", "float")) for x in results)
        stepped = name == "call_tir" and call.args[0].name_hint.startswith(_STEPPED)
        if discrete or stepped or name in _ROUNDINGS:
            return _Use.DIRECTLY
    if name in _SMOOTH:
        return min(use, _Use.SMOOTHLY)
    if name == "add" and use == _Use.SMOOTHLY:
        biases = (x.value.numpy() for x in call.args if isinstance(x, ir.GenericConst))
        return _Use.NOT_AT_ALL if any(bias.all() for bias in biases) else use
    return use
