"""A kernel that takes plain addresses, and allocates nothing.

The caller then needs no DLPack, which is slow to make and which TVM refuses for managed memory. It
supplies the scratch too: TVM's pool knows nothing of streams, so two of them could share a buffer.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import tvm
from tvm import tirx

from topi_ext.compute.arithmetic import Expr
from topi_ext.compute.program import Program
from topi_ext.core.operator import Operator
from topi_ext.core.spec import as_index
from topi_ext.schedules.lowering import ir

_ALIGNMENT = 256


def by_address(func: tirx.PrimFunc, operator: Operator) -> tvm.IRModule:
    """From the operator's scheduled function, a module of two.

    `scratch_bytes` takes the values of `operator.free_sizes`. `main` takes those, then the address
    of the scratch, of each input and of each output. A setting's numbers stand for its address.
    """
    inputs = zip(operator.inputs, func.params, strict=False)
    extents = {d: n for e, p in inputs for d, n in zip(e.dims, p.shape, strict=True) if d}
    sizes = [extents[name] for name in operator.free_sizes]
    scratch, used = pointer("scratch", "uint8"), as_index(0)
    params, program, body = [*sizes, scratch], Program(), func.body

    for number, buffer in enumerate(func.params):
        if number < len(operator.inputs) and operator.inputs[number].is_setting:
            values = [
                tirx.Var(f"{buffer.name}_{n}", buffer.dtype) for n in range(int(*buffer.shape))
            ]
            body = ir.redirect(body, {buffer: functools.partial(_pick, values)})
            params += values
        else:
            params.append(pointer(f"{buffer.name}_address", buffer.dtype))
            program.add(tirx.DeclBuffer(buffer, data=params[-1]))

    if isinstance(body, tvm.s_tir.SBlockRealize):
        for buffer in body.block.alloc_buffers:
            start = pointer(f"{buffer.name}_address", buffer.dtype)
            program.add(tirx.Bind(start, at_offset(scratch, used, start.ty)))
            program.add(tirx.DeclBuffer(buffer, data=start))
            size = math.prod(buffer.shape, start=as_index(tvm.DataType(str(buffer.dtype)).itemsize))
            used += (size + (_ALIGNMENT - 1)) // _ALIGNMENT * _ALIGNMENT
        body = body.block.body
    program.add(body)
    main = tirx.PrimFunc(params, program.body, attrs=func.attrs)

    own = [tirx.Var(size.name, size.ty) for size in sizes]
    total = ir.substitute(used, dict(zip(sizes, own, strict=True)))
    measure = tirx.PrimFunc(own, tirx.Return(total), total.ty)
    measure = measure.with_attr("target", tvm.target.Target("llvm", "llvm"))
    functions = {"main": main, "scratch_bytes": measure}
    return tvm.IRModule({name: f.with_attr("global_symbol", name) for name, f in functions.items()})


def at_any_address(func: tirx.PrimFunc) -> tirx.PrimFunc:
    """Withdraw TVM's promise that tensors start on 64 bytes. NumPy gives 16, and a slice any."""

    def loose(buffer: Any) -> Any:
        alignment = tvm.DataType(str(buffer.dtype)).itemsize
        return tirx.decl_buffer(buffer.shape, buffer.dtype, buffer.name, data_alignment=alignment)

    new = {param: loose(param) if ir.is_buffer(param) else param for param in func.params}
    return tirx.PrimFunc(
        list(new.values()), ir.substitute(func.body, new), func.ret_type, func.attrs
    )


def pointer(name: str, dtype: Any) -> tirx.Var:
    return tirx.Var(name, tvm.ir.PointerType(tvm.ir.PrimType(str(dtype)), "global"))


def at_offset(start: Expr, offset: Expr, kind: Any = None) -> Expr:
    """The address `offset` bytes on, as a pointer of this type or else of `start`'s."""
    return tirx.call_intrin(kind or start.ty, "tirx.handle_add_byte_offset", start, offset)


def _pick(values: Sequence[Expr], index: Sequence[Expr]) -> Expr:
    chosen = values[-1]
    for number, value in enumerate(values[:-1]):
        chosen = tirx.Select(index[0] == number, value, chosen)
    return chosen
