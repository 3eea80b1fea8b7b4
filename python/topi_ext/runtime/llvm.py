"""Modules from LLVM IR, for the little that TIR cannot say."""

import functools
import re
import tempfile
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


@functools.cache
def host_header() -> str:
    """This machine's triple and data layout."""
    sample = tirx.build(tirx.PrimFunc([], tirx.Evaluate(0)).with_attr("global_symbol", "f"), "llvm")
    return "".join(re.findall(r"(?m)^target .*\n", sample.inspect_source("ll")))
