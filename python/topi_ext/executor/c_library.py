"""A model as a library for C programs, which needs only libc, libm and pthreads."""

import re
from pathlib import Path

from topi_ext.executor.code import Code
from topi_ext.executor.header import header
from topi_ext.library import linking, seal
from topi_ext.runtime import export, llvm, plain_c


def checked_name(path: Path, name: str | None) -> str:
    """By default libyolo11n-seg.so has the functions yolo11n_seg_run and so on."""
    if name is None:
        name = re.sub(r"\W", "_", re.sub(r"^lib(?=.)", "", path.stem), flags=re.ASCII)
        name = name if name[0].isalpha() else f"model_{name}"
    plain_c.check_name(name)
    return name


def save(code: Code, path: Path, name: str, compiler: str) -> None:
    """Write the library to `path`, and its header beside that. A failure leaves both whole."""
    with export.drafts_beside(path) as folder:
        (folder / "draft.h").write_text(header(name, code.signature))
        # The compiler refuses a name that is a keyword, or that makes one of libc's.
        (folder / "trial.c").write_text(
            '#include <pthread.h>\n#include <stdlib.h>\n#include "draft.h"\n'
        )
        try:
            linking.run(folder, compiler, "-fsyntax-only", "trial.c")
        except OSError as error:
            raise ValueError(f"{name!r} cannot be a name in C: choose another. {error}") from error
        text = re.sub(r"(?m)^(define [^@]*@)NAME_", rf"\g<1>{name}_", code.for_library("c_abi"))
        llvm.parsed(text).write_to_file(str(folder / "model.o"))
        draft = linking.link(folder, compiler, ["model.o"], path.suffix)
        if path.suffix == ".so":
            with seal.mapped(draft) as content:
                start = content.find(code.host.weights.mark)
            seal.add_seal(draft, range(start, start + code.host.weights.words.nbytes))
        elif path.suffix == ".o":
            seal.add_seal(draft)
        plain_c.publish(draft, folder / "draft.h", path)
