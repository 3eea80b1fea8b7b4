"""Kernels for C programs, which need only libc, libm and pthreads."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from tvm.target import Target

from topi_ext.core.operator import Operator
from topi_ext.core.spec import Spec
from topi_ext.library import linking
from topi_ext.runtime import _compat, export, features, llvm, native
from topi_ext.runtime.plain_c.interface import Interface

FORMATS = (".so", ".a", ".o")


def checked_compiler(path: Path, target: Target, compiler: str | None) -> str:
    """The C compiler to use, once it is clear that `path` can be written with it."""
    export.check_place(path, FORMATS)
    export.check_place(path.with_suffix(".h"), [".h"])
    if target.kind.name != "llvm":
        raise ValueError(f"a plain C kernel runs on a CPU; got a {target.kind.name} target")
    processor = export.foreign_processor(target)
    compiler = compiler or (f"{processor}-linux-gnu-gcc" if processor else "cc")
    linking.check_compiler(compiler, "a C library needs a C compiler for its target")
    return compiler


def check_name(name: str) -> None:
    is_ours = name in ("main", "own") or name.startswith("own_")
    if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) or is_ours:
        raise ValueError(f"{name!r} cannot be the name of a C function")


def save(
    operator: Operator, inputs: Sequence[Spec], target: Target, name: str, path: Path, compiler: str
) -> Interface:
    """Write the kernel to `path`, and its header beside that. A failure leaves both whole."""
    check_name(name)
    interface = Interface(name, operator, inputs)
    module = export.build_kernel(operator, inputs, target, "kernel", cached=True)
    with export.drafts_beside(path) as folder:
        code = _private_to(name, features.guarded(module.inspect_source("ll"), target))
        llvm.parsed(code).write_to_file(str(folder / "kernel.o"))
        (folder / "kernel.h").write_text(interface.header())
        included = [*(f"{unit}.c" for unit in native.IN_LIBRARY), "ffi.h", "kernel.h", "support.h"]
        (folder / "entry.c").write_text(
            f"#define OWN static\n#define NAMED(part) {name}_##part\n"
            + "".join(f'#include "{file}"\n' for file in included)
            + interface.entry()
        )
        places = (f"-I{place}" for place in (native.FOLDER, Path(__file__).parent))
        linking.run(folder, compiler, "-std=gnu11", "-O2", "-fPIC", *places, "-c", "entry.c")
        draft = linking.link(folder, compiler, ["entry.o", "kernel.o"], path.suffix)
        publish(draft, folder / "kernel.h", path)
    return interface


def publish(draft: Path, header: Path, path: Path) -> None:
    draft.replace(path.resolve())
    shutil.move(header, path.with_suffix(".h"))


def _private_to(name: str, code: str) -> str:
    """The kernel's code, with each name that it shares with TVM made one of `support.h`'s."""
    for theirs, ours in _compat.KERNEL_SYMBOLS.items():
        code = re.sub(rf"@{theirs}\b", f"@{name}__{ours}", code)
    code = re.sub(r"(?m)^define (weak )?dllexport", r"define \1hidden", code)
    return code.replace("= linkonce dllexport", "= linkonce hidden")
