"""The importer of OpenVINO's IR: an .xml file and its .bin. It needs no OpenVINO."""

import collections
import dataclasses
import graphlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from topi_ext.relax.frontend.function import Network, Stated, at_layer, check_known, output_of
from topi_ext.relax.frontend.openvino import detection, elementwise, moves, products  # noqa: F401
from topi_ext.relax.frontend.openvino.node import LAYERS, Node, attribute, dtype_named
from topi_ext.relax.frontend.openvino.quantized import Stored, continued
from topi_ext.relax.frontend.weights import Weights
from topi_ext.relax.graph.builder import GraphBuilder
from topi_ext.relax.graph.control import for_each_rank
from topi_ext.relax.graph.elementwise import convert, holder
from topi_ext.relax.graph.values import Value, dtype_of

#: A layer's id, and that of one of its ports.
Port = tuple[str, str]
_VERSIONS = ("10", "11")


class _Body:
    """The layers of the file, or of a branch."""

    def __init__(self, root: Element) -> None:
        self.layers = {x.attrib["id"]: x for x in root.iterfind("layers/layer")}
        edges = (x.attrib for x in root.iterfind("edges/edge"))
        joined = {(x["to-layer"], x["to-port"]): (x["from-layer"], x["from-port"]) for x in edges}
        self.sources = {
            name: [joined[name, port.attrib["id"]] for port in layer.iterfind("input/port")]
            for name, layer in self.layers.items()
        }
        before = {name: [source for source, _ in own] for name, own in self.sources.items()}
        self.order = [
            self.layers[x].attrib["id"] for x in graphlib.TopologicalSorter(before).static_order()
        ]
        self.readers = collections.Counter(port for own in self.sources.values() for port in own)

    def having(self, kind: str) -> list[str]:
        return [name for name, layer in self.layers.items() if layer.get("type") == kind]

    def outputs(self, name: str) -> list[Port]:
        return [(name, port.attrib["id"]) for port in self.layers[name].iterfind("output/port")]

    def name_of(self, port: Port, layer: str) -> str:
        """A tensor's first name, or else the layer's own."""
        found = self.layers[port[0]].iterfind("output/port")
        names = next(x.get("names", "") for x in found if x.get("id") == port[1])
        names = self.layers[layer].get("output_names") or names
        known = [x.replace("\\,", ",") for x in re.split(r"(?<!\\),", names) if x]
        own = self.layers[layer].attrib["name"]
        usual = own.removesuffix("/sink_port_0")
        return usual if usual in known else known[0] if known else own


def read(path: Path, weights_path: Path) -> Network:
    try:
        root = ElementTree.parse(path).getroot()
        if root.tag != "net" or root.get("version") not in _VERSIONS:
            raise ValueError(f"it must be a <net> of version {' or '.join(_VERSIONS)}")
        body = _Body(root)
        inputs = {body.name_of(body.outputs(x)[0], x): x for x in body.having("Parameter")}
        outputs = {x: body.name_of(body.sources[x][0], x) for x in body.having("Result")}
        stated = {name: _stated(body.layers[x]) for name, x in inputs.items()}
    except (ElementTree.ParseError, ValueError, TypeError, LookupError, StopIteration) as error:
        raise ValueError(f"cannot read {str(path)!r} as OpenVINO's IR: {error!r:.200}") from error
    if not outputs:
        raise ValueError(f"{str(path)!r} holds no graph with outputs")
    every = [(x.get("type", ""), x.get("name", "")) for x in root.iter("layer")]
    check_known(every, {"Const", "Parameter", "Result", *LAYERS})

    def build(graph: GraphBuilder, given: dict[str, Value]) -> list[Value]:
        weights = Weights(weights_path)
        # A branch that is never taken is never read.
        for layer in (x for x in root.iter("layer") if x.get("type") == "Const"):
            with at_layer(graph, _place(layer)):
                offset, size = (int(attribute(layer, x) or 0) for x in ("offset", "size"))
                weights.claim(offset, size, graph.place)
        weights.finish()
        wide = {
            x: convert(graph, given[name], holder(dtype_of(given[name])))
            for name, x in inputs.items()
        }
        results = _read(graph, weights, body, wide)
        return [output_of(graph, name, results[x]) for x, name in outputs.items()]

    chosen = set[str]()
    for name in body.order:
        is_chosen = body.layers[name].get("type") in detection.SELECTIONS
        chosen.update([name] * (is_chosen or any(x in chosen for x, _ in body.sources[name])))
    metadata = {x.tag: x.attrib["value"] for x in root.iterfind("rt_info/model_info/*[@value]")}
    lists = {name for x, name in outputs.items() if x in chosen}
    kinds = [kind for kind, _ in every]
    return Network(
        stated, build, [*outputs.values()], metadata, lists, "FakeQuantize" in kinds, kinds
    )


def _sizes(layer: Element) -> list[str]:
    return [x.strip() for x in (attribute(layer, "shape") or "").split(",") if x.strip()]


def _stated(layer: Element) -> Stated:
    shape = [int(x) if x.isdecimal() else None for x in _sizes(layer)]
    return None if _sizes(layer) == ["..."] else shape, dtype_named(
        attribute(layer, "element_type") or ""
    ).name


def _place(layer: Element) -> str:
    return f"{layer.get('type')} {layer.get('name')!r}"


def _read(
    graph: GraphBuilder, weights: Weights, body: _Body, given: dict[str, Value]
) -> dict[str, Value]:
    """The tensors of the Results, from those of the Parameters. Both go by their layers' ids."""
    values: dict[Port, Value] = {}
    for name in body.order:
        layer, ports = body.layers[name], body.outputs(name)
        with at_layer(graph, _place(layer)):
            inputs = [values[port] for port in body.sources[name]]
            used = [n for n, port in enumerate(ports) if body.readers[port]]
            node = Node(
                graph, layer, inputs, lambda x, own: _read(graph, weights, _Body(x), own), used
            )
            results = [given[name]] if node.kind == "Parameter" else _results(node, weights)
            if used and used[-1] >= len(results):
                raise ValueError(f"only {len(results)} of its outputs are supported")
            values.update(zip(ports, results, strict=False))
    return {name: _plain(values[body.sources[name][0]]) for name in body.having("Result")}


def _plain(value: Value) -> Value:
    return value.floats if isinstance(value, Stored) else value


def _results(node: Node, weights: Weights) -> Sequence[Any]:
    if node.kind == "Result":
        return []
    if node.kind == "Const":
        dtype = dtype_named(node.get("element_type", ""))
        values = weights.take(dtype, *map(int, _sizes(node.layer)), offset=node.get("offset", 0))
        return [values.astype(holder(dtype.name), copy=False)]
    is_to_float = node.kind != "Convert" or "f" in node.get("destination_type", "")
    if is_to_float and (stored := continued(node.kind, node.inputs)):
        return [stored]
    kept = 1 if node.kind in products.PRODUCTS else None
    inputs = [x if n == kept else _plain(x) for n, x in enumerate(node.inputs)]

    def read(values: Sequence[Value]) -> list[Value]:
        result = LAYERS[node.kind](dataclasses.replace(node, inputs=values))
        return result if isinstance(result, list) else [result]

    return for_each_rank(node.graph, inputs, read)
