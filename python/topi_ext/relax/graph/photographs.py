"""A photograph on its way into a network, and boxes on their way back to its pixels."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from tvm import relax, te

from topi_ext.compute.nn import photographs
from topi_ext.compute.nn.photographs import Span
from topi_ext.core.spec import as_index
from topi_ext.relax.graph.builder import GraphBuilder
from topi_ext.relax.graph.elementwise import apply, convert
from topi_ext.relax.graph.values import Value
from topi_ext.relax.kernels import kernel_call


def scaled(size: Any, above: Any, below: Any) -> Any:
    """size * above / below, at least 1. A tie goes to the even number, as in `round`."""
    product, below = as_index(size) * as_index(above), te.max(as_index(below), 1)
    return te.max((2 * product + below - 1 + product // below % 2) // (2 * below), 1)


def inside(source: Sequence[Any], room: Sequence[Any]) -> list[Any]:
    """The largest height and width with the proportions of `source` that `room` holds."""
    return [
        te.min(as_index(room[n]), scaled(source[n], room[1 - n], source[1 - n])) for n in (0, 1)
    ]


def fitted(
    graph: GraphBuilder, image: Value, spans: Sequence[Span], antialias: bool, **settings: Any
) -> Value:
    tables = []
    for span in spans:
        # Fused into the image's loops, each tap would be worked out again for every pixel.
        declare = functools.partial(photographs.taps, span, antialias)
        both = graph.blocks.emit(kernel_call(graph.blocks, "taps", declare, [], opaque=True))
        tables += [graph.blocks.emit(relax.TupleGetItem(both, n)) for n in (0, 1)]
    return graph.kernel("fitted", functools.partial(photographs.fitted, **settings), image, *tables)


def restored(
    graph: GraphBuilder, boxes: Value, spans: Sequence[Span], is_relative: bool, clips: bool
) -> Value:
    """Corners in the photograph, from those in the input's pixels or, if relative, its sides."""
    source, resized, before, size = (
        convert(graph, graph.as_sizes([x, y, x, y], [4], "int64"), "float32")
        for y, x in zip(*spans, strict=True)
    )
    pixels = apply(graph, "multiply", boxes, size) if is_relative else boxes
    moved = apply(graph, "subtract", pixels, before)
    boxes = apply(graph, "divide", moved, apply(graph, "divide", resized, source))
    if clips:
        boxes = apply(
            graph, "minimum", apply(graph, "maximum", boxes, np.array([0], "float32")), source
        )
    return boxes
