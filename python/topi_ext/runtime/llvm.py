"""Modules from LLVM IR, for the little that TIR cannot say."""

import functools
import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import tvm
from tvm import tirx

from topi_ext.runtime import _compat


def parsed(code: str) -> tvm.runtime.Module:
    """`code` must state its triple and data layout."""
    with tempfile.TemporaryDirectory(prefix="topi-ext-") as folder:
        path = Path(folder, "code.ll")
        path.write_text(code)
        return _compat.load_llvm(str(path))


def edited(module: tvm.runtime.Module, edit: Callable[[str], str]) -> tvm.runtime.Module:
    """A new module, with the same imports."""
    result = parsed(edit(module.inspect_source("ll")))
    set_imports(result, module.imports)
    return result


def set_imports(module: tvm.runtime.Module, imports: Sequence[tvm.runtime.Module]) -> None:
    imports = list(imports)
    module.clear_imports()
    for other in imports:
        module.import_module(other)


@functools.cache
def host_header() -> str:
    """This machine's triple and data layout."""
    sample = tirx.build(tirx.PrimFunc([], tirx.Evaluate(0)).with_attr("global_symbol", "f"), "llvm")
    return "".join(re.findall(r"(?m)^target .*\n", sample.inspect_source("ll")))
