"""The inputs of an ONNX graph, as the file states them."""

import onnx

from topi_ext.relax.frontend.function import Stated
from topi_ext.relax.frontend.onnx.node import dtype_named


def stated(given: onnx.ValueInfoProto) -> Stated:
    if not given.type.HasField("tensor_type"):
        raise ValueError(f"the input {given.name!r} is not a tensor")
    kind = given.type.tensor_type
    shape = [
        x.dim_value if x.HasField("dim_value") and x.dim_value >= 0 else x.dim_param
        for x in kind.shape.dim
    ]
    return shape if kind.HasField("shape") else None, dtype_named(kind.elem_type or 1)
