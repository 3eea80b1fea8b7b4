"""A compiled model, with NumPy arrays in and out."""

import os
import shutil
import tarfile
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np
import tvm
from tvm import relax
from tvm.target import Target

from topi_ext.models import signature
from topi_ext.models.signature import Port
from topi_ext.runtime import export, features, host, threads

PathLike = str | os.PathLike[str]


class Overrides(NamedTuple):
    """The inputs that have a default value, and the model that takes some of them."""

    names: frozenset[str]
    model: Callable[[frozenset[str]], "Model"]


class Model:
    """What `compile_model` and `load_model` give."""

    def __init__(
        self,
        module: tvm.runtime.Module,
        target: Target | None,
        ports: signature.Ports | None = None,
        overrides: Overrides | None = None,
    ) -> None:
        """A module that was loaded from a file has no `target`, and holds its own `ports`."""
        self._module, self._target, self._lock = module, target, threading.Lock()
        self._overrides = overrides
        self._device = tvm.cuda() if _has_cuda(module) else tvm.cpu()
        # Otherwise started on first use, since the target may be another machine.
        self._machine = None if ports else self.new_machine()
        self._inputs, self._outputs = ports or signature.read(self._machine)

    @property
    def executable(self) -> tvm.runtime.Executable:
        """The compiled code and weights, as `tvm.compile` gives them."""
        return relax.VMExecutable(self._module)

    def get_inputs(self) -> list[Port]:
        """Each input's `name`, `shape` and `dtype`."""
        return list(self._inputs)

    def get_outputs(self) -> list[Port]:
        """Each output's `name`, `shape` and `dtype`. A library of release 0.1 lists none."""
        return list(self._outputs)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]
    ) -> list[np.ndarray]:
        """As onnxruntime's: the named outputs, or all for None, from a dict of arrays by name."""
        names = [port.name for port in self._outputs]
        if isinstance(output_names, str) or not set(output_names or ()) <= set(names):
            raise ValueError(
                f"output_names must be None or a list from {names}, got {output_names!r}"
            )
        if self._overrides and (fed := self._overrides.names.intersection(_names(input_feed))):
            with self._lock:
                model = self._overrides.model(fed)
            return model.run(output_names, input_feed)
        tensors = [
            tvm.runtime.tensor(x, self._device)
            for x in signature.checked_feeds(self._inputs, input_feed)
        ]
        with self._lock:
            self._machine = self._machine or self.new_machine()
            try:
                result = threads.run(self._machine["main"], tensors)
            except RuntimeError as error:
                if "bad_alloc" in str(error):
                    raise MemoryError(
                        "with these inputs, a tensor is too large for the memory"
                    ) from error
                raise
            results = [result] if isinstance(result, tvm.runtime.Tensor) else list(result)
            chosen = (
                [results[names.index(name)] for name in output_names] if output_names else results
            )
            return [tensor.numpy() for tensor in chosen]

    def save(self, path: PathLike, *, linker: str | None = None) -> None:
        """Write a .so, .tar or .o that holds the weights and needs only TVM's runtime."""
        if self._target is None:
            raise ValueError("this model was loaded from a file: copy that file")
        export.check_output(Path(path), self._target, linker)
        with self._lock:
            export.save(self._module, self._target, Path(path), linker)

    def new_machine(self) -> relax.VirtualMachine:
        """A Relax virtual machine that runs the model on our threads."""
        if self._target is not None:
            host.check_can_run(self._target)
        with threads.bind_to_pool():
            return relax.VirtualMachine(self._module, self._device)

    def __copy__(self) -> "Model":
        """A copy shares the code and has a machine of its own, so the two can run at once."""
        return Model(self._module, self._target, (self._inputs, self._outputs), self._overrides)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a compiled model cannot be pickled: use save(path) and load_model")


def _names(feeds: Any) -> list[str]:
    return list(feeds) if isinstance(feeds, Mapping) else []


def _has_cuda(module: tvm.runtime.Module) -> bool:
    return module.kind == "cuda" or any(map(_has_cuda, module.imports))


def load_model(path: PathLike) -> Model:
    """Open a library that `Model.save`, `topi-ext compile` or a compiled detector has written.

    A library is code, and runs as it loads: open only those that you trust.
    """
    source = Path(path)
    if source.suffix not in export.FORMATS:
        hint = "; use compile_model for an ONNX file" if source.suffix == ".onnx" else ""
        raise ValueError(
            f"a model's name must end in {', '.join(export.FORMATS)}, got {str(path)!r}{hint}"
        )
    # The system would answer a path that it has loaded before with the old code.
    with tempfile.TemporaryDirectory(prefix="topi-ext-") as folder:
        library = Path(shutil.copyfile(source, Path(folder, f"model{source.suffix}")))
        export.check_loadable(library, source)
        try:
            with threads.bind_to_pool():
                module = tvm.runtime.load_module(str(library))
        except (RuntimeError, tarfile.TarError) as error:
            raise ValueError(f"cannot load {str(path)!r}: {str(error).strip()[-300:]}") from error
    if not module.implements_function("vm_load_executable"):
        raise ValueError(f"{str(path)!r} holds a kernel or other code, not a model")
    with threads.bind_to_pool():
        features.check_library(module, str(path))
    return Model(module, None)
