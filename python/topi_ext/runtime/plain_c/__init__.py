"""Kernels for C programs, which need only libc and libm."""

import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

from tvm.target import Target

from topi_ext.core.operator import Operator
from topi_ext.core.spec import Spec
from topi_ext.runtime import _compat, export, features, llvm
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
    if not shutil.which(compiler):
        raise FileNotFoundError(
            f"a plain C kernel needs a C compiler for its target, and {compiler} was not found: "
            "name one with --cc"
        )
    return compiler


def save(
    operator: Operator, inputs: Sequence[Spec], target: Target, name: str, path: Path, compiler: str
) -> Interface:
    """Write the kernel to `path`, and its header beside that. A failure leaves both whole."""
    interface = Interface(name, operator, inputs)
    module = export.build_kernel(operator, inputs, target, "kernel", cached=True)
    destination = path.resolve()
    with tempfile.TemporaryDirectory(prefix=".topi-ext-", dir=destination.parent) as scratch:
        folder = Path(scratch)
        code = _private_to(name, features.guarded(module.inspect_source("ll"), target))
        llvm.parsed(code).write_to_file(str(folder / "kernel.o"))
        (folder / "kernel.h").write_text(interface.header())
        support = resources.files(__package__).joinpath("support.h").read_text()
        (folder / "entry.c").write_text(
            f'#include "kernel.h"\n#define OWN(part) {name}_##part\n{support}{interface.entry()}'
        )
        _run(folder, compiler, "-std=gnu11", "-O2", "-fPIC", "-c", "entry.c")
        _run(folder, compiler, "-r", "-nostdlib", "entry.o", "kernel.o", "-o", "draft.o")
        if path.suffix == ".so":
            _run(folder, compiler, "-shared", "draft.o", "-lm", "-o", "draft.so")
        elif path.suffix == ".a":
            _run(folder, _run(folder, compiler, "-print-prog-name=ar"), "rcs", "draft.a", "draft.o")
        (folder / f"draft{path.suffix}").replace(destination)
        shutil.move(folder / "kernel.h", path.with_suffix(".h"))
    return interface


def _private_to(name: str, code: str) -> str:
    """The kernel's code, with each name that it shares with TVM made one of `support.h`'s."""
    for theirs, ours in _compat.KERNEL_SYMBOLS.items():
        code = re.sub(rf"@{theirs}\b", f"@{name}__{ours}", code)
    code = re.sub(r"(?m)^define (weak )?dllexport", r"define \1hidden", code)
    return code.replace("= linkonce dllexport", "= linkonce hidden")


def _run(folder: Path, *command: str) -> str:
    program = str(Path(shutil.which(command[0]) or command[0]).absolute())
    done = subprocess.run([program, *command[1:]], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise OSError(f"{shlex.join(command)} failed: {done.stderr}")
    return done.stdout.strip()
