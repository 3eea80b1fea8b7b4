"""Targets by their plain names."""

import re
from typing import Any

from tvm.target import Target, codegen

from topi_ext.runtime import host

_X86 = {"kind": "llvm", "mtriple": "x86_64-linux-gnu"}
_ARM = {"kind": "llvm", "mtriple": "aarch64-linux-gnu", "mattr": ["+neon"]}
_NAMES = {
    "aarch64": _ARM,
    # The source is compiled for the GPU at hand when it is loaded.
    "cuda": {"kind": "cuda", "arch": "sm_75"},
}


def parse(given: Any) -> Target:
    """None or "host", one of `_NAMES`, a CPU that LLVM knows, or whatever TVM takes."""
    if given is None or given == "host":
        return host.cpu_target()
    target = Target(_spelled_out(given) if isinstance(given, str) else given)
    if target.kind.name not in ("llvm", "cuda"):
        raise ValueError(f"the target must be llvm or cuda, got {target.kind.name}")
    if target.kind.name == "cuda" and target.host is None:
        return target.with_host(Target("llvm"))
    return target


def _spelled_out(name: str) -> Any:
    _check_processors(name)
    for family in (_X86, _ARM):
        if name in map(str, codegen.llvm_get_cpu_archlist(Target(family))):
            return {**family, "mcpu": name}
    return _NAMES.get(name, name)


def _check_processors(text: str) -> None:
    """TVM crashes as it parses a triple whose processor LLVM does not know."""
    known = "|".join([*codegen.llvm_get_targets(), r"arm64|armv[5-8][al]?|amd64|i686"])
    for processor in re.findall(r'"mtriple"\s*:\s*"([^"-]*)', text):
        if not re.fullmatch(known, processor):
            raise ValueError(f"LLVM knows no processor {processor!r}")
