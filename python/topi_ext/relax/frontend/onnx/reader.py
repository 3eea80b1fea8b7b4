"""Walking an ONNX graph: its scopes, its functions, and each node's entry in the table."""

from __future__ import annotations

import contextlib
import dataclasses
from collections import ChainMap
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

import onnx

from topi_ext.relax.frontend import refusals
from topi_ext.relax.frontend.function import output_of
from topi_ext.relax.frontend.onnx import structure
from topi_ext.relax.frontend.onnx.node import Node, Unreachable, array_of
from topi_ext.relax.frontend.onnx.operators import OPERATORS
from topi_ext.relax.frontend.onnx.operators.microsoft import DOMAIN, MICROSOFT
from topi_ext.relax.frontend.onnx.schema import schema_of
from topi_ext.relax.graph.builder import GraphBuilder
from topi_ext.relax.graph.control import for_each_rank
from topi_ext.relax.graph.elementwise import widened
from topi_ext.relax.graph.values import Value, stated_as, wide

STANDARD = ("", "ai.onnx")
#: A later opset may give an operator another meaning.
NEWEST_OPSET = 29
#: Stands for the outputs of a node that was refused.
_LOST = object()


def opset_of(imports: Sequence[onnx.OperatorSetIdProto], default: int = 1) -> int:
    return next((x.version for x in imports if x.domain in STANDARD), default)


def builder_of(
    model: onnx.ModelProto, opset: int
) -> Callable[[GraphBuilder, Mapping[str, Value]], list[Value]]:
    """As `Network.build`."""
    if model.ir_version < 3:
        raise ValueError(f"the model's IR version must be 3 or later, got {model.ir_version}")
    if not 1 <= opset <= NEWEST_OPSET:
        raise ValueError(f"the opset must be from 1 to {NEWEST_OPSET}, got {opset}")
    functions = {(x.domain, x.name, x.overload): x for x in model.functions}

    def build(graph: GraphBuilder, inputs: Mapping[str, Value]) -> list[Value]:
        scope, outputs = _Scope(graph, refusals.Refusals(), functions, opset), []
        with contextlib.suppress(Unreachable):
            given = {name: widened(graph, value) for name, value in inputs.items()}
            values = zip(model.graph.output, scope.read(model.graph, given), strict=True)
            outputs = [output_of(graph, x.name, value) for x, value in values]
        if scope.refusals:
            raise ValueError(str(scope.refusals))
        return outputs

    return build


@dataclasses.dataclass(frozen=True)
class _Scope:
    """The main graph, a graph in an attribute, or the body of a function."""

    graph: GraphBuilder
    refusals: refusals.Refusals
    functions: Mapping[tuple[str, str, str], onnx.FunctionProto]
    opset: int
    names: MutableMapping[str, Value] = dataclasses.field(default_factory=dict)
    #: In a function, the attributes of its call.
    arguments: Mapping[str, onnx.AttributeProto] = dataclasses.field(default_factory=dict)

    def captured(self, body: onnx.GraphProto) -> dict[str, Value]:
        names = structure.free_names(body)
        return dict(zip(names, self._values(names), strict=True))

    def read(self, body: onnx.GraphProto, given: dict[str, Value]) -> list[Value]:
        own = {x.name: x for x in body.initializer} | given
        inner = dataclasses.replace(self, names=ChainMap(own, self.names))
        return inner._nodes(body.node, [output.name for output in body.output])

    def _values(self, names: Sequence[str]) -> list[Value]:
        for name in filter(None, names):
            if name not in self.names:
                raise ValueError(f"{refusals.shortened(name)!r} is not defined")
            if isinstance(self.names[name], onnx.TensorProto):
                self.names[name] = widened(self.graph, array_of(self.names[name]))
        values = [self.names[name] if name else None for name in names]
        if any(value is _LOST for value in values):
            raise Unreachable
        return values

    def _nodes(self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]) -> list[Value]:
        outer = self.graph.place
        for proto in structure.in_order(nodes):
            kind = proto.op_type if proto.domain in STANDARD else f"{proto.domain}::{proto.op_type}"
            name = structure.name_of(proto)
            self.graph.place = f"{kind} {refusals.shortened(name)!r}"
            results: Sequence[Value] = [_LOST] * len(proto.output)
            try:
                results = self._node(proto)
            except Unreachable:
                pass
            except (ValueError, TypeError) as error:
                self.refusals.note(kind, name, str(error))
            except Exception as error:
                raise RuntimeError(f"the compiler failed on {self.graph.place}: {error}") from error
            self.names.update(zip(proto.output, results, strict=False))
        self.graph.place = outer
        return self._values(outputs)

    def _node(self, proto: onnx.NodeProto) -> Sequence[Value]:
        attributes = {
            x.name: self.arguments[x.ref_attr_name] if x.ref_attr_name else x
            for x in proto.attribute
            if not x.ref_attr_name or x.ref_attr_name in self.arguments
        }
        if (key := (proto.domain, proto.op_type, proto.overload)) in self.functions:
            return self._call(key, proto.input, attributes)
        if proto.domain in STANDARD and proto.op_type in OPERATORS:
            entry, schema = OPERATORS[proto.op_type], schema_of(proto.op_type, self.opset)
        elif proto.domain == DOMAIN and proto.op_type in MICROSOFT:
            entry, schema = MICROSOFT[proto.op_type]
        else:
            raise ValueError(refusals.UNKNOWN if proto.domain in STANDARD else refusals.FOREIGN)
        schema.check_node(proto.input, attributes)
        settings = {name: onnx.helper.get_attribute_value(x) for name, x in attributes.items()}
        count = max((n + 1 for n, name in enumerate(proto.output) if name), default=1)

        def read(values: Sequence[Value] | None) -> list[Value]:
            result = entry.read(
                Node(self.graph, self, proto.op_type, values, settings, count, self.opset)
            )
            results = result if isinstance(result, list) else [result]
            if len(results) < count:
                raise ValueError(f"only {len(results)} of its outputs are supported")
            return results[:count]

        def read_wide(values: Sequence[Value]) -> list[Value]:
            results = zip(read([*map(wide, values)]), dtypes, strict=True)
            return [stated_as(x, dtype) if dtype else x for x, dtype in results]

        try:
            values = self._values(proto.input)
        except Unreachable:
            for body in structure.subgraphs(proto):
                with contextlib.suppress(Unreachable):
                    lost = [*(x.name for x in body.input), *structure.free_names(body)]
                    self.read(body, dict.fromkeys(lost, _LOST))
            return read(None)
        dtypes = schema.output_dtypes(values, count)
        return for_each_rank(self.graph, values, read if entry.typed else read_wide)

    def _call(
        self, key: tuple[str, str, str], inputs: Sequence[str], attributes: Mapping[str, Any]
    ) -> list[Value]:
        function = self.functions[key]
        given = [_LOST if self.names.get(x) is _LOST else self._values([x])[0] for x in inputs]
        inner = dataclasses.replace(
            self,
            # Without itself, a function that recurses is refused.
            functions={other: x for other, x in self.functions.items() if other != key},
            opset=opset_of(function.opset_import, self.opset),
            names=dict.fromkeys(function.input) | dict(zip(function.input, given, strict=False)),
            arguments={x.name: x for x in function.attribute_proto} | dict(attributes),
        )
        return inner._nodes(function.node, function.output)
