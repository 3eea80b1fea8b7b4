"""A model in TVM's format: a program for the virtual machine whose `main` calls ours."""

from pathlib import Path

import tvm
from tvm import ir, relax

from topi_ext.executor.code import Code
from topi_ext.runtime import export, llvm


def save(code: Code, path: Path, linker: str | None) -> None:
    module = _wrapper(code)
    llvm.set_imports(module, [llvm.parsed(code.for_library("tvm_abi"))])
    export.write(module, path, linker)


def _wrapper(code: Code) -> tvm.runtime.Module:
    inputs = [relax.Var(port.name, relax.AnyType()) for port in code.signature.inputs]
    kinds = relax.TupleType([relax.AnyType()] * len(code.signature.outputs))
    builder = relax.BlockBuilder()
    with builder.function("main", inputs, pure=False):
        results = builder.emit(ir.Call(relax.ExternFunc("topi_ext_run"), inputs, ty_args=[kinds]))
        builder.emit_func_output(results if code.host.gives_tuple else results[0])
    return tvm.compile(builder.get(), "llvm").mod
