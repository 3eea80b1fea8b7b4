"""A model that was compiled in this process, and so can be saved."""

import functools
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tvm
from tvm.target import Target

from topi_ext.core import checks
from topi_ext.executor import c_library, tvm_library
from topi_ext.executor.code import Code
from topi_ext.library.model import Model, PathLike
from topi_ext.library.signature import Signature
from topi_ext.models.machine import MachineEngine
from topi_ext.runtime import export, host, native, plain_c


class Overrides(NamedTuple):
    """The inputs that have a default value, and the model that takes some of them."""

    names: frozenset[str]
    model: Callable[[frozenset[str]], Model]


class CompiledModel(Model):
    def __init__(
        self,
        code: Code | tvm.runtime.Module,
        signature: Signature,
        target: Target,
        overrides: Overrides | None = None,
    ) -> None:
        """`code` is a program for TVM's virtual machine where our runtime does not serve."""
        self.code, self._target, self._overrides = code, target, overrides
        # Started on first use, since the target may be another machine.
        self.started = started = _once(functools.partial(_start, code, target))
        super().__init__(lambda inputs: started()(inputs), signature)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]
    ) -> list[np.ndarray]:
        names = list(input_feed) if isinstance(input_feed, Mapping) else []
        if self._overrides and (fed := self._overrides.names.intersection(names)):
            return self._overrides.model(fed).run(output_names, input_feed)
        return super().run(output_names, input_feed)

    def save(
        self,
        path: PathLike,
        *,
        abi: str = "tvm",
        name: str | None = None,
        linker: str | None = None,
    ) -> None:
        path = Path(path)
        check_output(path, self._target, abi, name, linker)
        if not isinstance(self.code, Code):
            export.save(self.code, self._target, path, linker)
        elif abi == "c":
            compiler = plain_c.checked_compiler(path, self._target, linker)
            c_library.save(self.code, path, c_library.checked_name(path, name), compiler)
        else:
            tvm_library.save(self.code, path, linker)


def check_output(
    path: Path, target: Target, abi: str, name: str | None, linker: str | None
) -> None:
    """Refuse, before anything is compiled, a library that could not be written."""
    checks.choice("abi", abi, ("tvm", "c"))
    if abi == "tvm":
        if name is not None:
            raise ValueError("only a C library has a name: give the abi c too")
        return export.check_output(path, target, linker)
    if not native.serves(target):
        raise ValueError(f"a C library is for a CPU with Linux on x86-64 or aarch64; got {target}")
    plain_c.checked_compiler(path, target, linker)
    c_library.checked_name(path, name)


def _start(code: Code | tvm.runtime.Module, target: Target) -> Any:
    host.check_can_run(target)
    return code.engine() if isinstance(code, Code) else MachineEngine(code)


def _once(make: Callable[[], Any]) -> Callable[[], Any]:
    """`functools.cache`, for a value that is too dear for several threads to make at once."""
    locks: dict[int, threading.Lock] = {}
    made: list[Any] = []

    def get() -> Any:
        if not made:
            # A lock that was held at a fork stays held in the child.
            with locks.setdefault(os.getpid(), threading.Lock()):
                made.append(made[0] if made else make())
        return made[0]

    return get
