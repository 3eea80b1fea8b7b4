"""Holding a node to the standard's description of its operator."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from topi_ext.relax.frontend.onnx.node import dtype_named
from topi_ext.relax.graph.values import Value, dtype_of

_Option = onnx.defs.OpSchema.FormalParameterOption


class Schema:
    def __init__(self, own: onnx.defs.OpSchema, newest: onnx.defs.OpSchema) -> None:
        """Exporters write some operators, attributes and types before the opset that has them."""
        self._inputs, self._outputs = list(own.inputs), list(own.outputs)
        self._counts = own.min_input, own.max_input
        self._attributes = {n: int(x.type) for s in (newest, own) for n, x in s.attributes.items()}
        self._dtypes = {
            x.name: {
                dtype_named(getattr(onnx.TensorProto, name[7:-1].upper()))
                if name.startswith("tensor(")
                else None
                for schema in (newest, own)
                for other in schema.inputs
                if other.name == x.name
                for name in other.types
            }
            for x in own.inputs
        }

    def check_node(self, inputs: Sequence[str], attributes: Mapping[str, Any]) -> None:
        least, most = self._counts
        given = zip(inputs, self._formals(self._inputs, len(inputs)), strict=False)
        lacking = any(not name and formal.option != _Option.Optional for name, formal in given)
        if lacking or not least <= len(inputs) <= most:
            names = ", ".join(formal.name for formal in self._inputs)
            raise ValueError(f"the inputs must be {names}" if names else "it takes no inputs")
        for name, attribute in attributes.items():
            if name not in self._attributes:
                raise ValueError(f"the attribute {name} is not supported")
            if attribute.type != self._attributes[name]:
                wanted = onnx.AttributeProto.AttributeType.Name(self._attributes[name]).lower()
                raise ValueError(f"the attribute {name} must be of type {wanted}")

    def output_dtypes(self, values: Sequence[Value], count: int) -> list[str | None]:
        """Check the inputs' types, and give those of the outputs that they decide."""
        bound: dict[str, str] = {}
        for value, formal in zip(values, self._formals(self._inputs, len(values)), strict=True):
            if value is None and formal.option == _Option.Optional:
                continue
            dtype = None if value is None or isinstance(value, tuple) else dtype_of(value)
            if dtype not in self._dtypes[formal.name]:
                raise ValueError(f"{formal.name} cannot be {dtype or 'a sequence or an optional'}")
            if (
                dtype
                and formal.is_homogeneous
                and bound.setdefault(formal.type_str, dtype) != dtype
            ):
                raise ValueError(
                    f"{formal.name} is {dtype}, and should be {bound[formal.type_str]}"
                )
        return [bound.get(formal.type_str) for formal in self._formals(self._outputs, count)]

    @staticmethod
    def _formals(formals: list[Any], count: int) -> list[Any]:
        """The last may stand for several."""
        return (formals + formals[-1:] * count)[:count]


@functools.cache
def schema_of(kind: str, opset: int) -> Schema:
    newest = onnx.defs.get_schema(kind)
    return Schema(
        onnx.defs.get_schema(kind, opset) if onnx.defs.has(kind, opset) else newest, newest
    )
