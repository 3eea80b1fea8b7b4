"""Which names a node depends on, and an order of nodes that respects that."""

import collections
import heapq
from collections.abc import Iterable, Iterator, Sequence

import onnx


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def every_node(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """With those of the graphs inside them."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from every_node(graph.node)


def used_names(node: onnx.NodeProto) -> list[str]:
    """Those that the node reads, and those that the graphs inside it take from outside."""
    inner = (name for graph in subgraphs(node) for name in free_names(graph))
    return [name for name in (*node.input, *inner) if name]


def free_names(graph: onnx.GraphProto) -> list[str]:
    own = {x.name for x in (*graph.input, *graph.initializer)}
    own |= {name for node in graph.node for name in node.output}
    used = [
        *(name for node in graph.node for name in used_names(node)),
        *(x.name for x in graph.output),
    ]
    return [name for name in dict.fromkeys(used) if name not in own]


def in_order(nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Each after those that it reads, and otherwise as in the file."""
    makers = {name: number for number, node in enumerate(nodes) for name in node.output}
    waiting = [{makers[name] for name in used_names(node) if name in makers} for node in nodes]
    readers = collections.defaultdict(list)
    for number, sources in enumerate(waiting):
        for source in sources:
            readers[source].append(number)
    ready, ordered = [number for number, sources in enumerate(waiting) if not sources], []
    while ready:
        number = heapq.heappop(ready)
        ordered.append(nodes[number])
        for reader in readers[number]:
            waiting[reader].remove(number)
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    if stuck := next((node for node, sources in zip(nodes, waiting, strict=True) if sources), None):
        raise ValueError(f"the graph has a cycle, at or before {name_of(stuck)!r}")
    return ordered


def name_of(node: onnx.NodeProto) -> str:
    return node.name or next(iter(node.output), "unnamed")
