"""A kernel as the host function calls it: with plain addresses and sizes."""

from collections.abc import Mapping, Sequence
from typing import Any

import tvm
from tvm import ir, tirx
from tvm.target import Target

from topi_ext.compute.program import Program
from topi_ext.runtime.build import NEEDLESS_FOR_LAYERS
from topi_ext.schedules.cpu.layers import LAYER_KEY
from topi_ext.schedules.lowering.addresses import at_any_address, pointer
from topi_ext.schedules.lowering.ir import is_buffer

STATUS = ir.PrimType("int32")
_CPU = 1


def unstated_sizes(func: tirx.PrimFunc) -> list[ir.Var]:
    """The sizes that a packed function would read from its tensors' shapes."""
    extents = (n for param in func.params if is_buffer(param) for n in param.shape)
    stated = set(func.params)
    return [*dict.fromkeys(n for n in extents if isinstance(n, ir.Var) and n not in stated)]


def by_pointer(func: tirx.PrimFunc) -> tirx.PrimFunc:
    """It takes an address for each buffer, and after its other parameters `unstated_sizes`."""
    program, params = Program(), []
    func = at_any_address(func)  # A model reads its inputs in place.
    for param in func.params:
        params.append(pointer(f"{param.name}_address", param.dtype) if is_buffer(param) else param)
        if is_buffer(param):
            program.add(tirx.DeclBuffer(param, data=params[-1]))
    program.add(func.body)
    attrs = {key: value for key, value in func.attrs.items() if key != "global_symbol"}
    return private_function([*params, *unstated_sizes(func)], program.body).with_attrs(attrs)


def private_function(params: Sequence[Any], body: tirx.Stmt) -> tirx.PrimFunc:
    """It gives 0, or -1 after an error."""
    # The LLVM back end gives every function the `noalias` setting of the module's last.
    return tirx.PrimFunc(params, body, STATUS).with_attr("tirx.noalias", True)


def built(functions: Mapping[ir.GlobalVar, tirx.PrimFunc], target: Target) -> tvm.runtime.Module:
    """`tvm.tirx.build`, for functions that have no packed interface."""
    lower, finalize, _ = tirx.get_default_tir_pipeline(target)
    # That pass would export the host function a second time.
    unexported = ["tirx.AnnotateEntryFunc"]
    with target, tvm.transform.PassContext(disabled_pass=unexported):
        mod = tirx.transform.BindTarget(target.with_host(target))(tvm.IRModule(functions))
        layers = {x: func for x, func in mod.functions.items() if LAYER_KEY in func.attrs}
        # A call is lowered only beside what it calls.
        stubs = {x: func.with_body(tirx.Evaluate(0)) for x, func in layers.items()}
        others = lower(tvm.IRModule({**mod.functions, **stubs}))
        with tvm.transform.PassContext(disabled_pass=[*unexported, *NEEDLESS_FOR_LAYERS]):
            lowered = {**others.functions, **lower(tvm.IRModule(layers)).functions}
        mod = tvm.IRModule({x: _scoped(func, x.name_hint) for x, func in lowered.items()})
        return tvm.get_global_func("target.build.llvm")(finalize()(mod), target)


def _scoped(func: tirx.PrimFunc, name: str) -> tirx.PrimFunc:
    """What the packed interface would have added: a device, and a body that is never inlined."""
    body = tirx.AttrStmt(0, "compute_scope", ir.StringImm(f"{name}.body"), func.body)
    for key, value in (("device_type", _CPU), ("device_id", 0)):
        body = tirx.AttrStmt("default", key, value, body)
    return func.with_body(body)
