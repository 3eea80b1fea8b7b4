"""onnxruntime's `InferenceSession`, for a program that changes that one name."""

import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple, NoReturn

import numpy as np

from topi_ext.library import thread_count
from topi_ext.library.model import Model
from topi_ext.models import model_cache

_CPU = "CPUExecutionProvider"
_TYPE_NAMES = {"float32": "float", "float64": "double"}
#: Each asks for something that we would not do. The other options change only onnxruntime's speed.
_REFUSED_OPTIONS = ("enable_profiling", "optimized_model_filepath")
_REFUSED_METHODS = (
    *("io_binding", "run_with_iobinding", "run_with_ort_values", "run_with_ortvaluevector"),
    *("run_async", "end_profiling"),
)


class NodeArg(NamedTuple):
    name: str
    #: Such as "tensor(float)".
    type: str
    shape: list[int | str | None]


class ModelMetadata(NamedTuple):
    custom_metadata_map: dict[str, str]
    description: str
    domain: str
    graph_description: str
    graph_name: str
    producer_name: str
    version: int


class InferenceSession:
    """The first session of a model compiles it. Later ones start from the cache, without TVM.

    Args:
        path_or_bytes: an ONNX file, or its content.
        sess_options: onnxruntime's, or any object. Its `intra_op_num_threads` is used.
        providers: if given, it must list "CPUExecutionProvider", which is the one that runs.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        disabled_optimizers: Any = None,
    ) -> None:
        if not isinstance(path_or_bytes, str | os.PathLike | bytes):
            raise TypeError(f"expected a path or bytes, got {type(path_or_bytes).__name__}")
        for option in _REFUSED_OPTIONS:
            if getattr(sess_options, option, None):
                raise ValueError(f"topi_ext.InferenceSession does not support {option}")
        self.set_providers(providers)
        self._options = sess_options or SimpleNamespace(intra_op_num_threads=0)
        threads = thread_count.checked(getattr(sess_options, "intra_op_num_threads", 0) or None)
        threads = threads or thread_count.from_environment()
        source = (
            path_or_bytes if isinstance(path_or_bytes, bytes) else Path(path_or_bytes).absolute()
        )
        content = model_cache.digest(source)
        self._model = model_cache.model(source, content, {}, threads)
        self._origin = self._model.signature.origin
        self._defaults = defaults = {x["name"]: _argument(**x) for x in self._origin["defaults"]}

        @functools.cache
        def with_inputs(names: frozenset[str]) -> Model:
            shapes = {name: [n or "?" for n in defaults[name].shape] for name in sorted(names)}
            return model_cache.model(source, content, shapes, threads)

        self._with_inputs = with_inputs

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[np.ndarray]:
        """The named outputs, or all for None. Several threads may call it at once."""
        if getattr(run_options, "terminate", False):
            raise RuntimeError("run_options.terminate is set")
        fed = frozenset(self._defaults).intersection(input_feed if self._defaults else ())
        return (self._with_inputs(fed) if fed else self._model).run(output_names, input_feed)

    def get_inputs(self) -> list[NodeArg]:
        return [_argument(**port) for port in self._origin["inputs"]]

    def get_outputs(self) -> list[NodeArg]:
        """With the file's own name for each size that is not fixed."""
        outputs = []
        for port, stated in zip(self._model.get_outputs(), self._origin["outputs"], strict=True):
            found, names = port.shape or [], stated["shape"]
            names = names if len(names) == len(found) else [None] * len(found)
            shape = [n if isinstance(n, int) else x for n, x in zip(found, names, strict=True)]
            outputs.append(_argument(port.name, str(port.dtype), shape))
        return outputs

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._defaults.values())

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(self._model.get_metadata(), **self._origin["about"])

    def get_providers(self) -> list[str]:
        return [_CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {_CPU: {}}

    def set_providers(
        self, providers: Sequence[Any] | None = None, provider_options: Any = None
    ) -> None:
        listed = [providers] if isinstance(providers, str) else providers or [_CPU]
        names = [x[0] if isinstance(x, tuple) else x for x in listed]
        if _CPU not in names:
            raise ValueError(f"topi_ext.InferenceSession runs only with {_CPU}, got {names}")

    def get_session_options(self) -> Any:
        return self._options

    def __getattr__(self, name: str) -> NoReturn:
        advice = ": use run" if name in _REFUSED_METHODS else ""
        raise AttributeError(f"topi_ext.InferenceSession does not support {name}{advice}")


def _argument(name: str, dtype: str, shape: Sequence[int | str | None]) -> NodeArg:
    return NodeArg(name, f"tensor({_TYPE_NAMES.get(dtype, dtype)})", list(shape))
