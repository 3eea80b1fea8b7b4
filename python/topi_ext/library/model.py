"""A compiled model, with NumPy arrays in and out."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from topi_ext.library.signature import Port, Signature, checked_feeds

PathLike = str | os.PathLike[str]
#: From the inputs, checked and dense, to the outputs. Several threads may call it at once.
Engine = Callable[[Sequence[np.ndarray]], list[np.ndarray]]


class Model:
    """What `compile_model` and `load_model` give."""

    def __init__(self, engine: Engine, signature: Signature) -> None:
        self.engine, self.signature = engine, signature

    def get_inputs(self) -> list[Port]:
        """Each input's `name`, `shape` and `dtype`."""
        return list(self.signature.inputs)

    def get_outputs(self) -> list[Port]:
        """Each output's `name`, `shape` and `dtype`. A library of release 0.1 lists none."""
        return list(self.signature.outputs)

    def get_metadata(self) -> dict[str, str]:
        """The keys and values that the model's file holds, such as the names of its classes."""
        return dict(self.signature.metadata)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]
    ) -> list[np.ndarray]:
        """As onnxruntime's: the named outputs, or all for None, from a dict of arrays by name."""
        names = [port.name for port in self.signature.outputs]
        if isinstance(output_names, str) or not set(output_names or ()) <= set(names):
            raise ValueError(
                f"output_names must be None or a list from {names}, got {output_names!r}"
            )
        results = self.engine(checked_feeds(self.signature.inputs, input_feed))
        return [results[names.index(name)] for name in output_names] if output_names else results

    def save(
        self,
        path: PathLike,
        *,
        abi: str = "tvm",
        name: str | None = None,
        linker: str | None = None,
    ) -> None:
        """Write a library that holds the weights.

        Args:
            path: a .so, .tar or .o for TVM's runtime; or a .so, .a or .o for C.
            abi: "tvm"; or "c", for a library that needs no runtime, and a header beside it.
            name: what the C functions' names start with. By default it is the file's.
            linker: the C compiler to link with.
        """
        raise ValueError("this model was loaded from a file: copy that file")

    def __reduce__(self) -> NoReturn:
        raise TypeError("a compiled model cannot be pickled: use save(path) and load_model")

    def __copy__(self) -> "Model":
        """Nothing in a model changes, and threads may share one."""
        return self

    def __deepcopy__(self, memo: object) -> "Model":
        return self
