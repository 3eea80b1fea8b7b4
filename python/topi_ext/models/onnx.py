"""Compiling an ONNX model in one call."""

import copy
import functools
import math
import os
from collections.abc import Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

import tvm

from topi_ext.extras import require
from topi_ext.models.compiler import Imported, compile_imported
from topi_ext.models.model import Model, Overrides, PathLike
from topi_ext.relax.frontend.onnx import fed_inputs, from_onnx
from topi_ext.runtime import memory
from topi_ext.schedules.dispatch import TargetLike

Shapes = Mapping[str, Sequence[int | str]]

#: Protobuf's limit. Larger models keep their weights in other files.
_LARGEST_FILE = 2**31
#: The file, the module and the packed weights are in memory together.
_COPIES = 4


def compile_model(
    path_or_proto: Any,
    shapes: Shapes | None = None,
    *,
    target: TargetLike | None = None,
    database: PathLike | None = None,
    winograd: bool = True,
) -> Model:
    """Compile an ONNX model, showing progress on a terminal.

    Args:
        path_or_proto: an ONNX file, or what `onnx.load` returns.
        shapes: for some inputs, a shape in place of the model's. A name stands for any size.
            An input that has an initializer is a constant, unless it is named here.
        target: an llvm or cuda target; by default this machine's CPU.
        database: the work folder of `topi-ext tune` or `topi_ext.tuning.tune_model`.
        winograd: False keeps 3x3 convolutions direct, which is slower and rounds less.
    """

    def importer() -> Imported:
        proto = read_model(path_or_proto)
        mod = import_model(proto, shapes)
        fed = [x.name for x in fed_inputs(proto.graph, shapes or ())]
        options = {"target": target, "database": database, "winograd": winograd}
        overrides = _overrides(proto, fed, shapes or {}, options)
        return Imported(mod, fed, [x.name for x in proto.graph.output], overrides)

    return compile_imported(importer, target, database, winograd=winograd)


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
        return compile_model(source, {**shapes, **own}, **options)

    return Overrides(frozenset(names), with_inputs)


def import_model(path_or_proto: Any, shapes: Shapes | None) -> tvm.IRModule:
    model = read_model(path_or_proto)
    inputs = _inputs(model)
    for name, shape in (shapes or {}).items():
        if name not in inputs:
            fed = [x.name for x in fed_inputs(model.graph, ())]
            raise ValueError(f"the model has no input {name!r}; it has {fed}")
        if not all(
            isinstance(n, str) or (isinstance(n, Integral) and 0 <= int(n) < 2**31) for n in shape
        ):
            raise ValueError(f"the shape of {name} must list sizes or names, got {shape!r}")
        if inputs[name].HasField("shape") and len(shape) != len(inputs[name].shape.dim):
            raise ValueError(
                f"{name} has {len(inputs[name].shape.dim)} dimensions, got {list(shape)}"
            )
    given = {
        name: [n if isinstance(n, str) else int(n) for n in shape]
        for name, shape in (shapes or {}).items()
    }
    return from_onnx(model, given)


def _inputs(model: Any) -> dict[str, Any]:
    return {x.name: x.type.tensor_type for x in model.graph.input}


def read_model(path_or_proto: Any) -> Any:
    onnx = require("onnx", "onnx")
    if isinstance(path_or_proto, onnx.ModelProto):
        return path_or_proto
    if not isinstance(path_or_proto, str | os.PathLike):
        raise TypeError(
            f"expected a path or an onnx.ModelProto, got {type(path_or_proto).__name__}"
        )
    path = Path(path_or_proto)
    failure = f"cannot read {str(path)!r} as an ONNX model"
    if path.stat().st_size >= _LARGEST_FILE:
        raise ValueError(f"{failure}: it is over 2 GiB, so its weights must be external data")
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        if not model.graph.output:
            raise ValueError("it holds no graph with outputs")
        size = sum(
            math.prod(x.dims) * onnx.helper.tensor_dtype_to_np_dtype(x.data_type).itemsize
            for x in model.graph.initializer
        )
        memory.check_room(size * _COPIES, f"compiling {str(path)!r}", "")
        onnx.load_external_data_for_model(model, str(path.parent))
    except MemoryError:
        raise
    except Exception as error:  # Protobuf and ONNX each have errors of their own.
        raise ValueError(f"{failure}: {error}") from error
    return model
