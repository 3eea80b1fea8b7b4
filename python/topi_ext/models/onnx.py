"""Opening and importing an ONNX model."""

import contextlib
import copy
import functools
import io
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from topi_ext.extras import require
from topi_ext.library.model import Model
from topi_ext.models.compiled import CompiledModel, Overrides
from topi_ext.models.compiler import Imported, compile_imported
from topi_ext.relax.frontend.function import Network, Shapes
from topi_ext.relax.frontend.onnx import fed_inputs
from topi_ext.runtime import memory

#: Protobuf's limit. Larger models keep their weights in other files.
_LARGEST_FILE = 2**31
#: The file, the module and the packed weights are in memory together.
_COPIES = 4


def compile_onnx(source: Any, shapes: Shapes | None, **options: Any) -> CompiledModel:
    """`options` are those of `compile_imported`."""
    given: dict[str, Any] = {"target": None, "database": None, **options}
    return compile_imported(lambda: imported(source, shapes, given), **given)


def imported(source: Any, shapes: Shapes | None, options: Mapping[str, Any]) -> Imported:
    proto = read_model(source)
    read = network(proto, shapes)
    fed = [*read.inputs]
    overrides = _overrides(proto, fed, shapes or {}, options)
    return Imported(read.module(), fed, read.outputs, overrides, read.metadata, _origin(proto, fed))


def network(source: Any, shapes: Shapes | None) -> Network:
    """An input with an initializer stays a constant, unless `shapes` names it."""
    model = read_model(source)
    from topi_ext.relax.frontend.onnx import inputs, reader, structure

    graph, build = model.graph, reader.builder_of(model, reader.opset_of(model.opset_import))
    stated = {x.name: inputs.stated(x) for x in fed_inputs(graph, shapes or ())}
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    kinds = [node.op_type for node in structure.every_node(graph.node)]
    outputs = [x.name for x in graph.output]
    return Network(stated, build, outputs, metadata, kinds=kinds).with_shapes(shapes)


def _origin(model: Any, fed: Sequence[str]) -> dict[str, Any]:
    """What `InferenceSession` tells of the file."""
    graph, dtype_of = model.graph, require("onnx", "onnx").helper.tensor_dtype_to_np_dtype

    def stated(value: Any) -> dict[str, Any]:
        tensor = value.type.tensor_type
        shape = [
            x.dim_value if x.HasField("dim_value") else x.dim_param or None
            for x in tensor.shape.dim
        ]
        dtype = dtype_of(tensor.elem_type).name if tensor.elem_type else None
        return {"name": value.name, "dtype": dtype, "shape": shape}

    return {
        "inputs": [stated(x) for x in graph.input if x.name in fed],
        "defaults": [stated(x) for x in graph.input if x.name not in fed and model.ir_version > 3],
        "outputs": [*map(stated, graph.output)],
        "about": {
            "description": model.doc_string,
            "domain": model.domain,
            "graph_description": graph.doc_string,
            "graph_name": graph.name,
            "producer_name": model.producer_name,
            "version": model.model_version,
        },
    }


def _overrides(model: Any, fed: Sequence[str], shapes: Shapes, options: Any) -> Overrides | None:
    """An input that has an initializer is compiled in. To feed it, the model is compiled anew."""
    stated = {tensor.name: list(tensor.dims) for tensor in model.graph.initializer}
    names = [name for name in _inputs(model) if name not in fed]
    if not names:
        return None
    source = copy.deepcopy(model)

    @functools.cache
    def with_inputs(chosen: frozenset[str]) -> Model:
        kinds = _inputs(source)
        own = {
            name: [x.dim_param or x.dim_value or "?" for x in kinds[name].shape.dim] or stated[name]
            for name in chosen
        }
        return compile_onnx(source, {**shapes, **own}, **options)

    return Overrides(frozenset(names), with_inputs)


def _inputs(model: Any) -> dict[str, Any]:
    return {x.name: x.type.tensor_type for x in model.graph.input}


def read_model(source: Any) -> Any:
    onnx = require("onnx", "onnx")
    if isinstance(source, onnx.ModelProto):
        return source
    with _reading(source) as model:
        size = sum(
            math.prod(x.dims) * onnx.helper.tensor_dtype_to_np_dtype(x.data_type).itemsize
            for x in model.graph.initializer
        )
        memory.check_room(size * _COPIES, f"compiling {_name(source)}", "")
        if not isinstance(source, bytes):
            onnx.load_external_data_for_model(model, str(Path(source).parent))
        elif _external_files(model):
            raise ValueError("its weights are in other files, so give its path")
    return model


def external_files(source: Any) -> list[str]:
    """The names of the files beside a model's own that hold its weights."""
    with _reading(source) as model:
        return sorted(_external_files(model))


def _external_files(message: Any) -> set[str]:
    """A tensor may stand anywhere: in an attribute, a branch or a function too."""
    if message.DESCRIPTOR.name == "TensorProto":
        return {entry.value for entry in message.external_data if entry.key == "location"}
    parts = (value for field, value in message.ListFields() if field.message_type)
    inner = (x for part in parts for x in ([part] if hasattr(part, "ListFields") else part))
    return set[str]().union(*map(_external_files, inner))


@contextlib.contextmanager
def _reading(source: Any) -> Iterator[Any]:
    """The model without its external weights. Any error inside names the file."""
    onnx = require("onnx", "onnx")
    if not isinstance(source, str | os.PathLike | bytes):
        raise TypeError(f"expected a path or an onnx.ModelProto, got {type(source).__name__}")
    failure = f"cannot read {_name(source)} as an ONNX model"
    if not isinstance(source, bytes) and Path(source).stat().st_size >= _LARGEST_FILE:
        raise ValueError(f"{failure}: it is over 2 GiB, so its weights must be external data")
    try:
        file = io.BytesIO(source) if isinstance(source, bytes) else Path(source)
        model = onnx.load(file, format="protobuf", load_external_data=False)
        if not model.graph.output:
            raise ValueError("it holds no graph with outputs")
        yield model
    except MemoryError:
        raise
    except Exception as error:  # Protobuf and ONNX each have errors of their own.
        raise ValueError(f"{failure}: {error}") from error


def _name(source: Any) -> str:
    return "these bytes" if isinstance(source, bytes) else repr(str(source))
