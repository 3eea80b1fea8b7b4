"""A whole model that is compiled for CUDA, run on the CPU."""

from typing import Any

import tvm
from tvm import relax, tirx

from topi_ext.relax.pipeline import get_pipeline
from topi_ext.testing.emulation import compiler, host_and_unit
from topi_ext.testing.nvcc import cuda_target


def emulated_model(mod: tvm.IRModule, target: Any) -> tvm.runtime.Module:
    """For a `relax.VirtualMachine` on the CPU. Its kernels run as `build_emulated` describes."""
    executable, host, unit = model_parts(mod, target)
    host.import_module(compiler.load(unit, sanitize=False))
    return executable


def model_parts(
    mod: tvm.IRModule, target: Any
) -> tuple[tvm.runtime.Module, tvm.runtime.Module, str]:
    """The executable; its host code; and the C++ of the library that this must still import."""
    target = cuda_target(target).with_host(tvm.target.Target("llvm"))
    lowered = get_pipeline(target)(mod)
    kernels = {name: f for name, f in lowered.functions_items() if isinstance(f, tirx.PrimFunc)}
    host, unit = host_and_unit(tvm.IRModule(kernels), target)
    for name, func in kernels.items():
        lowered[name] = relax.ExternFunc(str(func.attrs["global_symbol"]))
    linked = lowered.with_attr("external_mods", [host])
    return tvm.compile(linked, "llvm", relax_pipeline=None).mod, host, unit
