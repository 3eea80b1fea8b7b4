"""Models that run on TVM's virtual machine: those for CUDA, and libraries of earlier releases."""

import ctypes
import os
import threading
import weakref
from collections.abc import Sequence

import numpy as np
import tvm
from tvm import relax

from topi_ext.library.image import Image
from topi_ext.library.model import Model
from topi_ext.library.signature import Port, Signature
from topi_ext.relax.kernels import constant
from topi_ext.runtime import _compat, native, threads

_SIGNATURE = "topi_ext_signature"


class MachineEngine:
    """Calls take turns."""

    def __init__(self, module: tvm.runtime.Module, most_threads: int | None = None) -> None:
        self._device = tvm.cuda() if _has_cuda(module) else tvm.cpu()
        self._module, self._threads = module, most_threads
        self._start()

    def _start(self) -> None:
        self.machine = relax.VirtualMachine(self._module, self._device)
        self._lock, self._process = threading.Lock(), os.getpid()

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        if self._process != os.getpid():  # At the fork, another thread may have been running it.
            self._start()
        tensors = [tvm.runtime.tensor(array, self._device) for array in inputs]
        with self._lock:
            try:
                result = threads.run(self.machine["main"], tensors, most=self._threads)
            except RuntimeError as error:
                if "bad_alloc" not in str(error):
                    raise
                raise MemoryError(
                    "with these inputs, a tensor is too large for the memory"
                ) from error
            results = [result] if isinstance(result, tvm.runtime.Tensor) else list(result)
            return [tensor.numpy() for tensor in results]


def _has_cuda(module: tvm.runtime.Module) -> bool:
    return module.kind == "cuda" or any(map(_has_cuda, module.imports))


def with_signature(mod: tvm.IRModule, signature: Signature) -> tvm.IRModule:
    """The library carries it in a function of its own."""
    builder = relax.BlockBuilder(mod)
    with builder.function(_SIGNATURE, []):
        builder.emit_func_output(constant(np.frombuffer(signature.to_json().encode(), np.uint8)))
    return builder.get()


def _signature(machine: relax.VirtualMachine) -> Signature:
    """Release 0.1 stored none: the machine then knows the inputs' names, and nothing more."""
    if machine.module.implements_function(_SIGNATURE):
        return Signature.from_json(machine[_SIGNATURE]().numpy().tobytes())
    count = machine["get_function_arity"]("main")
    return Signature(
        [Port(machine["get_function_param_name"]("main", n)) for n in range(count)], []
    )


def load(image: Image, most_threads: int | None) -> Model:
    name = repr(str(image.source))
    try:
        module = _compat.load_library(image.path)
    except RuntimeError as error:
        raise ValueError(f"cannot load {name}: {str(error).strip()[-300:]}") from error
    if not module.implements_function("vm_load_executable"):
        raise ValueError(f"{name} holds a kernel or other code, not a model")
    if not _has_cuda(module):
        for hook, ours in native.HOOKS.items():
            if address := image.symbol(hook):
                ctypes.c_void_p.from_address(address).value = native.address_of(ours)
    engine = MachineEngine(module, most_threads)
    weakref.finalize(engine, image.close).atexit = False
    return Model(engine, _signature(engine.machine))
