"""Every private name of TVM that we rely on, so that a new TVM breaks one file."""

import contextlib
import importlib
import logging
from collections.abc import Iterator
from typing import Any

import tvm

#: Each is a module, or "FFI" for TVM's registry; and a name.
PRIVATE_NAMES = (
    "FFI:ffi.Module.load_from_bytes.cuda",
    "FFI:ffi.Module.load_from_file.ll",
    "FFI:ffi.Module.load_from_file.so",
    "FFI:runtime.ModulePackImportsToTensor",
    "FFI:s_tir.meta_schedule.using_ipython",
    "tvm.runtime:Tensor._create_view",
    "tvm.relax:BlockBuilder._begin_binding_block",
    "tvm.relax:BlockBuilder._end_block",
    "tvm.relax.frontend.torch.base_fx_graph_translator:BaseFXGraphImporter._retrieve_args",
    "tvm.rpc:TrackerSession._connect",
    "tvm.s_tir.meta_schedule._ffi_api:TuneContext",
    "tvm.s_tir.meta_schedule._ffi_api:TuneContextInitialize",
)
#: The symbols of a compiled function called "kernel", and what `plain_c/support.h` calls each.
KERNEL_SYMBOLS = {
    "__tvm_ffi_kernel": "kernel",
    "__tvm_ffi_main": "main",
    "__TVMBackendAllocWorkspace": "allocate",
    "__TVMBackendFreeWorkspace": "release",
    "__TVMBackendParallelLaunch": "launch",
    "TVMFFIErrorSetRaisedFromCStrParts": "raise",
}
#: Followed by a name, the function that TVM's `Gradient` pass calls for a kernel with that name.
GRADIENT_PREFIX = "tvm.relax.te_grad._register."


def find(name: str) -> Any:
    """What one of `PRIVATE_NAMES` stands for."""
    place, _, path = name.partition(":")
    try:
        if place == "FFI":
            return tvm.get_global_func(path)
        found: Any = importlib.import_module(place)
        for part in path.split("."):
            found = getattr(found, part)
    except (AttributeError, ValueError) as error:
        raise ImportError(f"topi-ext needs {name}, which TVM {tvm.__version__} lacks") from error
    return found


def load_llvm(path: str) -> tvm.runtime.Module:
    """A module from a file of LLVM IR."""
    return find("FFI:ffi.Module.load_from_file.ll")(path, "ll")


def cuda_bytes(module: tvm.runtime.Module) -> bytes:
    """The one CUDA module that `module` imports, for `load_cuda`."""
    packed = find("FFI:runtime.ModulePackImportsToTensor")(module).numpy().tobytes()
    # A table of imports comes first. Then each has its kind, its length in 8 bytes, and itself.
    rest = packed.partition(b"cuda")[2]
    return rest[8 : 8 + int.from_bytes(rest[:8], "little")]


def load_cuda(code: bytes) -> tvm.runtime.Module:
    return find("FFI:ffi.Module.load_from_bytes.cuda")(code)


def load_library(path: str) -> tvm.runtime.Module:
    """A shared library, whatever its file's name is."""
    return find("FFI:ffi.Module.load_from_file.so")(path, "so")


def view_as(tensor: Any, dtype: str) -> tvm.runtime.Tensor:
    return tensor._create_view(tensor.shape, dtype)


def expression_of(tensor: Any) -> Any:
    """The Relax expression inside an `nn.Tensor`."""
    return tensor._expr


def as_nn_tensor(expression: Any) -> Any:
    return importlib.import_module("tvm.relax.frontend.nn").Tensor(_expr=expression)


def torch_keywords(importer: Any, node: Any) -> dict[str, Any]:
    return importer._retrieve_args(node.kwargs)


def begin_block(builder: Any) -> None:
    builder._begin_binding_block()


def end_block(builder: Any) -> Any:
    return builder._end_block()


def tune_context(
    mod: Any, target: Any, generator: Any = None, strategy: Any = None, name: str = "main"
) -> Any:
    """As `ms.TuneContext`, which spends half a minute importing intrinsics that we do not use."""
    logs = importlib.import_module("tvm.s_tir.meta_schedule.logging")
    log = logs.get_logging_func(logging.getLogger("topi_ext.tuning"))
    create = find("tvm.s_tir.meta_schedule._ffi_api:TuneContext")
    context = create(mod, target, generator, strategy, name, 1, 1, log)
    find("tvm.s_tir.meta_schedule._ffi_api:TuneContextInitialize")(context)
    return context


@contextlib.contextmanager
def without_notebook_tables() -> Iterator[None]:
    """In a notebook the task scheduler clears the cell and draws a table, which needs pandas."""
    name = "s_tir.meta_schedule.using_ipython"
    original = find(f"FFI:{name}")
    tvm.register_global_func(name, lambda: False, override=True)
    try:
        yield
    finally:
        tvm.register_global_func(name, original, override=True)


def tracker_session(connection: Any, address: tuple[str, int]) -> Any:
    """A session on a socket that has greeted the tracker already."""

    class Session(importlib.import_module("tvm.rpc").TrackerSession):  # type: ignore[misc]
        def _connect(self) -> None:
            self._sock = connection

    return Session(address)
