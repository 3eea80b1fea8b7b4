"""Darknet's layers. Each takes the network so far and its section, and gives its map."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from topi_ext.core import checks
from topi_ext.relax import emitters
from topi_ext.relax.frontend.darknet.sections import Section
from topi_ext.relax.frontend.weights import Weights
from topi_ext.relax.graph import regions, resampling, shapes, windows
from topi_ext.relax.graph.builder import GraphBuilder
from topi_ext.relax.graph.elementwise import apply, clip, swish
from topi_ext.relax.graph.reductions import reduce
from topi_ext.relax.graph.values import Value, shape_of

#: OpenCV's. Darknet's forks add 1e-5 under the root, or 1e-6 beside it.
_EPSILON = 1e-6
_ACTIVATIONS: dict[str, Callable[[GraphBuilder, Value], Value]] = {
    "linear": lambda _, x: x,
    "leaky": lambda graph, x: apply(graph, "leaky_relu", x, alpha=0.1),
    "logistic": lambda graph, x: apply(graph, "sigmoid", x),
    "mish": lambda graph, x: apply(graph, "mish", x),
    "relu": lambda graph, x: apply(graph, "nn.relu", x),
    "relu6": lambda graph, x: clip(graph, x, 0, 6),
    "swish": swish,
    "tanh": lambda graph, x: apply(graph, "tanh", x),
}


class Net(NamedTuple):
    graph: GraphBuilder
    weights: Weights
    image: Value
    #: For an image of any size: each layer's pixels to a cell.
    strides: Sequence[Sequence[float]]
    #: Each layer's map, and for the heads, their rows.
    maps: list[Value]
    rows: dict[int, Value]

    @property
    def last(self) -> Value:
        return self.maps[-1] if self.maps else self.image

    def named(self, section: Section, key: str) -> list[Value]:
        """The maps of the layers that a key lists, from the start or backwards."""
        numbers, count = section.numbers(key, int), len(self.maps)
        if not numbers or not all(-count <= n < count for n in numbers):
            raise ValueError(f"{key} must list some of the {count} layers before it, got {numbers}")
        return [self.maps[n] for n in numbers]

    def activated(self, section: Section, x: Value, default: str = "linear") -> Value:
        name = checks.choice("activation", section.options.get("activation", default), _ACTIVATIONS)
        return _ACTIVATIONS[name](self.graph, x)


def _convolutional(net: Net, section: Section) -> Value:
    section.refuse(
        "antialiasing", "binary", "coordconv", "deform", "flipped", "share_index", "xnor"
    )
    section.refuse("dontload", "dontloadscales", "rotate", "stretch", "stretch_sway", "sway")
    filters, size, groups = (section.size(key, 1) for key in ("filters", "size", "groups"))
    channels, gap = shape_of(net.last)[1], section.size("dilation", 1) if size > 1 else 1
    if not isinstance(channels, int) or channels % groups:
        raise ValueError(f"{groups} groups do not divide {channels} channels")

    def take(*shape: int) -> np.ndarray:
        return net.weights.finite(net.weights.take("<f4", *shape))

    bias, gain = take(filters), np.ones(filters, "float32")
    if section.number("batch_normalize", 0):
        scale, mean, variance = take(3, filters)
        if variance.min() < 0:
            raise ValueError("a variance is negative: the weights are for another network")
        gain = scale / np.sqrt(variance + np.float32(_EPSILON))
        bias = bias - mean * gain
    weight = take(filters, channels // groups, size, size) * gain[:, None, None, None]
    net.weights.last = net.graph.place
    padding = size // 2 if section.number("pad", 0) else section.number("padding", 0)
    sliding = windows.Sliding([size] * 2, section.strides, [gap] * 2, [padding * gap] * 4)
    result = windows.conv(net.graph, net.last, weight, bias, sliding, groups)
    return net.activated(section, result, "logistic")


def _maxpool(net: Net, section: Section) -> Value:
    section.refuse("antialiasing", "maxpool_depth")
    size = section.size("size", section.size("stride", 1))
    total = section.number("padding", size - 1)
    pads = [total // 2] * 2 + [total - total // 2] * 2
    return windows.pool(
        net.graph, net.last, windows.Sliding([size] * 2, section.strides, [1, 1], pads), "max"
    )


def _route(net: Net, section: Section) -> Value:
    """With groups, it takes one of them from each map."""
    groups, own, parts = section.size("groups", 1), section.number("group_id", 0), []
    for x in net.named(section, "layers"):
        if not 0 <= own < groups or (channels := shape_of(x)[1]) % groups:
            raise ValueError(f"{shape_of(x)[1]} channels have no group {own} of {groups}")
        parts.append(shapes.split(net.graph, x, 1, [channels // groups] * groups)[own])
    return shapes.concat(net.graph, parts, 1)


def _shortcut(net: Net, section: Section) -> Value:
    """Another map adds to as many channels as both have."""
    section.refuse("weights_type")
    if any(section.number(key, 1.0) != 1 for key in ("alpha", "beta")):
        raise ValueError("alpha and beta are not supported")
    total, (_, channels, *plane) = net.last, shape_of(net.last)
    for other in net.named(section, "from"):
        for a, b in zip(plane, shape_of(other)[2:], strict=True):
            net.graph.require(
                net.graph.equal(a, b),
                "maps of {} and {} cannot be added",
                plane,
                shape_of(other)[2:],
            )
        fitted = shapes.pad(net.graph, other, {1: (0, channels - shape_of(other)[1])})
        total = apply(net.graph, "add", total, fitted)
    return net.activated(section, total)


def _gated(net: Net, section: Section) -> Value:
    section.refuse("scale_wh")
    return net.activated(
        section, apply(net.graph, "multiply", net.named(section, "from")[0], net.last)
    )


def _upsample(net: Net, section: Section) -> Value:
    result = resampling.repeated(net.graph, net.last, [section.size("stride", 2)] * 2)
    scale = section.number("scale", 1.0)
    return result if scale == 1 else apply(net.graph, "multiply", result, scale)


def _reorg(net: Net, section: Section) -> Value:
    section.refuse("extra", "flatten", "reverse")
    return emitters.reorg(net.graph.tensor(net.last), section.size("stride", 1), dialect="darknet")


def _head(net: Net, section: Section) -> Value:
    """A [region] layer's anchors are in cells, and a [yolo] layer's in pixels."""
    section.refuse("background", "map", "tree")
    count, classes, is_region = (
        section.size("num", 1),
        section.size("classes", 20),
        section.kind == "region",
    )
    sides, mask = section.numbers("anchors"), section.numbers("mask", int) or list(range(count))
    if len(sides) < 2 * count or not all(0 <= n < count for n in mask):
        raise ValueError(f"num={count} needs {2 * count} anchors and a mask below it")
    _, channels, *cells = shape_of(net.last)
    if channels != len(mask) * (5 + classes) or section.number("coords", 4) != 4:
        raise ValueError(
            f"with {len(mask)} anchors and {classes} classes, the layer before it must have "
            f"filters={len(mask) * (5 + classes)}, not {channels}"
        )
    settings: dict[str, Any] = {"softmax": bool(section.number("softmax", 0))}
    if not is_region:
        settings = {"scale_x_y": section.number("scale_x_y", 1.0)}
        settings["new_coords"] = bool(section.number("new_coords", 0))
    strides = [1, 1] if is_region else [*map(functools.partial(_stride, net), (2, 3), cells)]
    anchors = [sides[2 * n + m] for n in mask for m in (0, 1)]
    net.rows[len(net.maps)] = regions.yolo_rows(net.graph, net.last, anchors, strides, **settings)
    return net.last


def _stride(net: Net, axis: int, cells: Any) -> float:
    """Pixels to a cell."""
    graph, pixels = net.graph, shape_of(net.image)[axis]
    if isinstance(pixels, int):
        return float(pixels / cells)
    stride = round(net.strides[len(net.maps)][axis - 2])
    graph.require(
        graph.equal(cells * stride, pixels),
        f"{stride} must divide the image's side of {{}}",
        pixels,
    )
    return float(stride)


HEADS = ("yolo", "region")
LAYERS: dict[str, Callable[[Net, Section], Value]] = {
    "avgpool": lambda net, _: reduce(net.graph, net.last, "mean", [2, 3], True),
    "convolutional": _convolutional,
    "dropout": lambda net, _: net.last,
    "maxpool": _maxpool,
    "reorg": _reorg,
    "route": _route,
    "shortcut": _shortcut,
    "upsample": _upsample,
    **dict.fromkeys(("sam", "scale_channels"), _gated),
    **dict.fromkeys(HEADS, _head),
}
