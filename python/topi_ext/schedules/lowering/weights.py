"""Transforming a convolution's weights once, at compile time, where its schedule is Winograd's."""

import numpy as np
import tvm
import tvm_ffi
from tvm import ir, relax, tirx

from topi_ext.compute.nn.winograd import transform_weights

#: On a kernel: the place of the parameter that now takes transformed weights, and the stride.
WINOGRAD_KEY = "topi_ext.winograd_weights"


def lower_weights(mod: ir.IRModule) -> ir.IRModule:
    """Give each call of such a kernel its constant transformed."""
    kernels = {
        name: func
        for name, func in mod.functions_items()
        if isinstance(func, tirx.PrimFunc) and WINOGRAD_KEY in func.attrs
    }
    if not kernels:
        return mod
    # A name carries its function's type, so each kernel gets a new one.
    others = {name: func for name, func in mod.functions_items() if name not in kernels}
    builder = relax.BlockBuilder(ir.IRModule(others, mod.attrs, mod.global_infos))
    renamed = {
        name: builder.add_func(func.without_attr(WINOGRAD_KEY), name.name_hint)
        for name, func in kernels.items()
    }

    def transform(call: ir.Call) -> ir.Call:
        if not (call.args and isinstance(name := call.args[0], ir.GlobalVar) and name in kernels):
            return call
        place, stride = map(int, kernels[name].attrs[WINOGRAD_KEY])
        arguments = list(call.args[1].fields)
        if not isinstance(arguments[place], ir.GenericConst):
            raise ValueError(f"{name.name_hint} was declared with constant weights, and has none")
        weights = transform_weights(np.from_dlpack(arguments[place].value), stride)
        arguments[place] = relax.const(tvm.runtime.tensor(weights))
        return builder.normalize(relax.call_tir(renamed[name], arguments, call.ty))

    for name, func in others.items():
        if isinstance(func, relax.Function):
            builder.update_func(name, tvm_ffi.structural_map(func, (ir.Call, transform)))
    return builder.get()
