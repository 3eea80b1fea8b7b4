"""The inputs of an ONNX graph, as a Relax function's parameters."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from tvm import ir, relax, te

from topi_ext.relax.frontend.onnx.node import dtype_named
from topi_ext.relax.graph.elementwise import check_dtype


def parameters(
    inputs: Sequence[onnx.ValueInfoProto],
    given_shapes: Mapping[str, Sequence[Any]],
    dtypes: Mapping[str, str],
    sanitize: bool,
) -> dict[str, relax.Var]:
    """Sizes of one name are equal, and those of none are free."""
    symbols: dict[str, ir.Var] = {}

    def size(given: Any) -> Any:
        if isinstance(given, str) and given.strip("?"):
            return symbols.setdefault(given, te.var(_identifier(given), "int64"))
        return te.var("size", "int64") if given is None or isinstance(given, str) else given

    result = {}
    for given in inputs:
        if not given.type.HasField("tensor_type"):
            raise ValueError(f"the input {given.name!r} is not a tensor")
        kind = given.type.tensor_type
        stated = [
            x.dim_value if x.HasField("dim_value") and x.dim_value >= 0 else x.dim_param
            for x in kind.shape.dim
        ]
        shape = given_shapes.get(given.name, stated if kind.HasField("shape") else None)
        dtype = dtypes.get(given.name) or dtype_named(kind.elem_type or 1)
        check_dtype(dtype, f" of the input {given.name!r}")
        name = _identifier(given.name) if sanitize else given.name
        name = f"input_{name}" if sanitize and not re.match(r"[^\W\d]", name) else name
        kind = relax.TensorType(None if shape is None else [*map(size, shape)], dtype)
        result[given.name] = relax.Var(name, kind)
    return result


def _identifier(name: str) -> str:
    """TVM writes a variable's name into CUDA source as it is."""
    return re.sub(r"\W", "_", name, flags=re.ASCII)
