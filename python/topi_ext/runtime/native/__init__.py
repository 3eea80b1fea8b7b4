"""The runtime, which is written in C, and how it joins the LLVM IR of compiled kernels."""

import ctypes
import functools
import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

import tvm
from tvm.target import Target

from topi_ext.runtime import features, llvm

FOLDER = Path(__file__).parent
#: What any kernel needs, in a library and in this process; and what a model adds.
IN_LIBRARY = ("errors", "limits", "memory", "threads", "thread_local")
_IN_PROCESS = (*IN_LIBRARY[:-1], "in_python")
MODEL = ("tensors", "model")
UNITS = (*IN_LIBRARY, "in_python", *MODEL, "c_abi", "tvm_abi")

#: The pointers through which a kernel calls TVM's runtime, and our function for each.
HOOKS = {
    "__TVMBackendParallelLaunch": "own_launch",
    "__TVMBackendAllocWorkspace": "own_allocate",
    "__TVMBackendFreeWorkspace": "own_free",
}
_RAISERS = {
    "TVMFFIErrorSetRaisedFromCStrParts": "own_raise_parts",
    "TVMFFIErrorSetRaisedFromCStr": "own_raise",
}


def generated(unit: str) -> Path:
    return FOLDER / "generated" / f"{unit}.ll"


def stamp(unit: str) -> str:
    """The first line of a unit's IR, which ties it to the source as it is now."""
    sources = [FOLDER / f"{unit}.c", *sorted(FOLDER.glob("*.h"))]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    return f"; Written by `make runtime` from {unit}.c. Do not edit. {digest[:16]}"


def serves(target: Target) -> bool:
    """Whether the generated IR is right for the target."""
    is_linux = re.search(r"-linux(-gnu|-musl)?$", features.triple(target)) is not None
    return target.kind.name == "llvm" and is_linux and features.processor(target) in features.KINDS


def hooked(code: str) -> str:
    """Kernels' IR in which each of `HOOKS` is a constant, where TVM's loader would set it."""
    for hook, ours in HOOKS.items():
        code = re.sub(rf"(?m)^@{hook} = .*$", f"@{hook} = internal constant ptr @{ours}", code)
        code = code.replace(f"@{hook}", f"@hook.{ours}")
    return code


def with_own_runtime(code: str) -> str:
    """The same, and its errors go to our runtime too."""
    code = hooked(code)
    return re.sub(rf"@({'|'.join(_RAISERS)})\b", lambda name: f"@{_RAISERS[name[1]]}", code)


def linked(code: str, units: Sequence[str], processor: str) -> str:
    """`code` and the units as one module. Its `own_` names are private to it."""
    runtime = "".join(generated(unit).read_text() for unit in units)
    code = f"{code}\n{features.for_any_cpu(runtime, processor)}"
    code = re.sub(
        r"(?m)^define (?:dllexport )?(?!internal)([^@]*@own_)", r"define internal \1", code
    )
    code = re.sub(r"(?m)^@own_\w+ = external .*\n", "", code)
    known = set(re.findall(r"(?m)^define [^@]*@([\w.]+)", code))

    def once(declaration: re.Match[str]) -> str:
        is_new = declaration[1] not in known
        known.add(declaration[1])
        return declaration[0] * is_new

    return re.sub(r"(?m)^declare [^@]*@([\w.]+).*\n", once, code)


@functools.cache
def in_process() -> tvm.runtime.Module:
    """The runtime of this process's array functions, and of the models that it compiles."""
    module = llvm.parsed(linked(llvm.host_header(), _IN_PROCESS, features.processor()))
    # Its workers may still be running while Python frees everything at exit.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(module))
    module["start"]()
    return module


def in_this_process(code: str) -> str:
    """IR in which each function of the runtime that it lacks is the one of `in_process`."""
    code = re.sub(r"(?m)^declare [^@]*@own_.*\n", "", code)
    defined = set(re.findall(r"(?m)^(?:define [^@]*)?@(own_[\w.]+)", code))

    def resolved(name: re.Match[str]) -> str:
        return name[0] if name[1] in defined else f"inttoptr (i64 {address_of(name[1])} to ptr)"

    return re.sub(r"@(own_[\w.]+)", resolved, code)


@functools.cache
def address_of(function: str) -> int:
    return int(in_process()[f"address_of_{function}"]())


def cores(root: str = "") -> int:
    """By the process's affinity and its control group's quota."""
    return ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p)(address_of("own_cores"))(root.encode())


def memory_limit(root: str = "") -> int:
    """The machine's memory or the control group's limit, in bytes."""
    function = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_char_p)(address_of("own_memory_limit"))
    return function(root.encode())
