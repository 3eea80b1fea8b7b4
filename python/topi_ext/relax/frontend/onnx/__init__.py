"""The ONNX importer. It reads the operators in its table, and refuses any other."""

import warnings
from collections.abc import Collection
from typing import Any

import tvm
from tvm import relax

from topi_ext.extras import require
from topi_ext.relax.frontend.function import as_module, parameters
from topi_ext.runtime.interrupts import interruptible


def from_onnx(
    model: Any,
    shape_dict: dict[str, list] | None = None,
    dtype_dict: str | dict[str, str] | None = "float32",
    opset: int | None = None,
    keep_params_in_input: bool = False,
    sanitize_input_names: bool = True,
) -> tvm.IRModule:
    """`tvm.relax.frontend.onnx.from_onnx`, for whole detectors and with ONNX's numbers.

    The arguments and the result are those of TVM's function. The result is free of any target.
    """
    onnx = require("onnx", "onnx")
    if not isinstance(model, onnx.ModelProto):
        raise TypeError(f"model must be what onnx.load returns, got {type(model).__name__}")
    from topi_ext.relax.frontend.onnx import reader
    from topi_ext.relax.frontend.onnx.inputs import stated

    declared = reader.opset_of(model.opset_import)
    if opset is not None and opset < declared:
        warnings.warn(f"reading a model of opset {declared} as opset {opset}", stacklevel=2)
    shapes, dtypes = shape_dict or {}, dtype_dict if isinstance(dtype_dict, dict) else {}
    fed = {x.name: stated(x) for x in fed_inputs(model.graph, shapes)}
    given = {name: (shapes.get(name, x[0]), dtypes.get(name) or x[1]) for name, x in fed.items()}
    inputs = parameters(given, sanitize_input_names)
    attrs: dict[str, Any] = {"num_input": len(inputs)}
    weights = [tensor for tensor in model.graph.initializer if tensor.name not in inputs]
    for tensor in weights if keep_params_in_input else ():
        array = onnx.numpy_helper.to_array(tensor)
        kind = relax.TensorType(array.shape, array.dtype.name)
        inputs[tensor.name] = relax.Var(tensor.name.removeprefix("onnx::"), kind)
        attrs.setdefault("params", []).append(tvm.runtime.tensor(array))
    build = reader.builder_of(model, declared if opset is None else opset)
    with interruptible():
        return as_module([*inputs.values()], lambda graph: build(graph, inputs), **attrs)


def fed_inputs(graph: Any, named: Collection[str]) -> list[Any]:
    """Those that a caller feeds. One with an initializer is a constant, unless it is `named`."""
    constants = {tensor.name for tensor in graph.initializer} - {*named}
    return [x for x in graph.input if x.name not in constants]
