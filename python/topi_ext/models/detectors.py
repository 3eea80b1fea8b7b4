"""A network with the steps around it: a photograph in, and boxes in its pixels out."""

import dataclasses
import functools
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from tvm import te

from topi_ext.compute.nn.photographs import Span
from topi_ext.core.spec import as_index
from topi_ext.library.signature import NAMES, Port
from topi_ext.models import families
from topi_ext.models.detect import IMAGE, RESULTS, Detect
from topi_ext.models.families import FAMILIES, Family
from topi_ext.models.signature import describe
from topi_ext.relax import emitters
from topi_ext.relax.frontend.function import Network, at_layer
from topi_ext.relax.graph import indexing, photographs, regions, shapes
from topi_ext.relax.graph.broadcasting import expand
from topi_ext.relax.graph.builder import GraphBuilder
from topi_ext.relax.graph.elementwise import convert
from topi_ext.relax.graph.values import Value, dtype_of, shape_of, wide

#: DETR's second input, which is 1 where the image is no padding.
_MASK = "pixel_mask"
#: No overlap is as large, so NMS only sorts.
_NO_NMS = 2.0


def detector(network: Network, detect: Detect) -> Network:
    name, shape, dtype = _image_input(network)
    family, metadata = _family(network, detect), network.metadata
    room, stride = _room(network, family, name, shape[-2:])

    def build(graph: GraphBuilder, given: dict[str, Value]) -> list[Value]:
        source = shape_of(given[IMAGE])[:2]
        graph.require(source[0] * source[1] > 0, "the image of {} pixels is empty", source)
        spans = _spans(graph, family, source, room, stride)
        colours = {x: np.resize(getattr(family, x), 3).tolist() for x in ("fill", "mean", "scale")}
        pixels = photographs.fitted(
            graph,
            given[IMAGE],
            spans,
            family.antialias,
            reverse=family.channels == "bgr",
            **colours,
        )
        planes = shapes.transpose(graph, shapes.unsqueeze(graph, pixels, [0]), [0, 3, 1, 2])
        fed = {name: convert(graph, graph.reshape(planes, shape_of(planes)[-len(shape) :]), dtype)}
        if _MASK in network.inputs:
            stated, kind = network.inputs[_MASK]
            pairs = zip((stated or [None] * 3)[1:], spans, strict=True)
            sizes = [n if isinstance(n, int) else span.size for n, span in pairs]
            fed[_MASK] = expand(graph, np.ones((), kind), [1, *sizes])
        return _detections(graph, family, network.build(graph, fed), spans)

    names = families.names_of(metadata) if detect.names is None else detect.names
    inputs = {IMAGE: (["height", "width", 3], "uint8")}
    return Network(inputs, build, RESULTS, {**metadata, NAMES: json.dumps(names)}, RESULTS)


def _image_input(network: Network) -> tuple[str, Sequence[Any], str]:
    names = [name for name in network.inputs if name != _MASK]
    if len(names) != 1:
        raise ValueError(f"detect needs a model whose one input is an image, and this has {names}")
    shape, dtype = network.inputs[names[0]]
    pairs = zip((shape or ())[-3::-1], (3, 1), strict=False)
    fits = all(not isinstance(n, int) or n == wanted for n, wanted in pairs)
    if shape is None or len(shape) not in (3, 4) or not fits or "float" not in dtype:
        raise ValueError(
            f"detect needs an input of floats with shape (1, 3, height, width), and {names[0]!r} "
            f"is {dtype} {shape}"
        )
    return names[0], shape, dtype


def _family(network: Network, detect: Detect) -> Family:
    def outputs() -> Sequence[Port]:
        return describe(network.module(), [*network.inputs], network.outputs)[1]

    # Asked even if a family is given, since it refuses masks and keypoints.
    own = families.by_metadata(network, ports := functools.cache(outputs))
    name = detect.family or own or families.by_outputs(ports())
    if name not in FAMILIES:
        raise ValueError(f"family must be one of {', '.join(FAMILIES)}, got {name!r}")
    stated: dict[str, Any] = {"resize": "letterbox"} if network.metadata.get("letter_box") else {}
    given = dataclasses.asdict(detect).items()
    stated |= {key: x for key, x in given if x is not None and key in Family._fields}
    return FAMILIES[name]._replace(**stated)


def _room(
    network: Network, family: Family, name: str, sizes: Sequence[Any]
) -> tuple[Sequence[int] | None, int | None]:
    """The height and width that the image must fit, and the stride of an input that may be smaller.

    There is neither if the network follows the image.
    """
    if all(isinstance(n, int) for n in sizes):
        return sizes, None
    if not any(isinstance(n, int) for n in sizes):
        if family.sides or family.resizes:
            return None, None
        stated = families.literal(network.metadata, "imgsz", list) or []
        if len(stated) == 2 and all(isinstance(n, int) and n > 0 for n in stated):
            return stated, families.literal(network.metadata, "stride", int)
    raise ValueError(
        "the file does not say at which size the network runs: give it, as in "
        f"shapes={{{name!r}: [1, 3, 640, 640]}} or --shape"
    )


def _spans(
    graph: GraphBuilder,
    family: Family,
    source: Sequence[Any],
    room: Sequence[int] | None,
    stride: int | None,
) -> list[Span]:
    """With a `stride` the padding goes only as far as the next multiple of that."""
    resized: Sequence[Any] = room or [te.max(as_index(n), 1) for n in source]
    if room and family.resize == "letterbox":
        resized = photographs.inside(source, room)
    elif not room and family.sides:
        limits = [*zip(family.sides, (te.min(*source), te.max(*source)), strict=True)]
        resized = [te.min(*(photographs.scaled(n, *limit) for limit in limits)) for n in source]
    sizes = resized = [*map(graph.short, resized)]
    if room:
        pairs = zip(room, resized, strict=True)
        sizes = [graph.short(n + (whole - n) % stride) if stride else whole for whole, n in pairs]
    return [
        Span(own, n, graph.simplify((size - n) // 2) if family.is_centred else 0, size)
        for own, n, size in zip(source, resized, sizes, strict=True)
    ]


def _detections(
    graph: GraphBuilder, family: Family, outputs: Sequence[Value], spans: Sequence[Span]
) -> list[Value]:
    floats = [convert(graph, wide(x), "float32") if "float" in dtype_of(x) else x for x in outputs]
    with at_layer(graph, "the steps after the network's outputs"):
        boxes, scores, labels = family.read(graph, floats, family.score)
        found = boxes, scores, labels = boxes, scores, convert(graph, labels, "int64")
        iou = _NO_NMS if family.iou is None else family.iou
        chosen = emitters.batched_nms(
            graph.tensor(boxes),
            graph.tensor(scores),
            graph.tensor(labels),
            iou,
            max_output=family.max_detections,
        )
        kept = regions.first_rows(graph, *chosen)
        boxes, scores, labels = (indexing.gather(graph, x, kept, 0) for x in found)
    return [
        photographs.restored(graph, boxes, spans, family.is_relative, family.clips),
        scores,
        labels,
    ]
