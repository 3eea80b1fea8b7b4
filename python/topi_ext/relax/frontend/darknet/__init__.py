"""The Darknet importer: a .cfg file, and the .weights file that it is trained into."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from topi_ext.relax.frontend.darknet.layers import HEADS, LAYERS, Net
from topi_ext.relax.frontend.darknet.sections import Section, sections_of
from topi_ext.relax.frontend.function import Network, at_layer, check_known
from topi_ext.relax.frontend.weights import Weights
from topi_ext.relax.graph.builder import GraphBuilder
from topi_ext.relax.graph.values import Value

INPUT = "data"


def read(path: Path, weights_path: Path) -> Network:
    first, *sections = sections_of(path)
    check_known(((x.kind, f"line {x.line}") for x in sections), LAYERS)
    heads = [n for n, section in enumerate(sections) if section.kind in HEADS]
    if not heads:
        raise ValueError(f"{str(path)!r} has no [yolo] or [region] layer")
    shape = [1, *(first.size(name) for name in ("channels", "height", "width"))]

    def build(graph: GraphBuilder, inputs: dict[str, Value]) -> list[Value]:
        net = Net(graph, Weights(weights_path), inputs[INPUT], _strides(sections), [], {})
        with at_layer(graph, "the header of the weights"):
            major, minor, _ = net.weights.take("<i4", 3)
            if max(major, minor) >= 1000 or min(major, minor) < 0:
                raise ValueError(f"{str(weights_path)!r} has no version that Darknet writes")
            net.weights.take(np.uint64 if major * 10 + minor >= 2 else np.uint32, 1)  # Images seen.
        for number, section in enumerate(sections):
            with at_layer(graph, f"layer {number}, [{section.kind}] on line {section.line}"):
                net.maps.append(LAYERS[section.kind](net, section))
        net.weights.finish()
        return [net.rows[n] for n in heads]

    names = [f"{sections[n].kind}_{n}" for n in heads]
    metadata = {"format": "darknet"}
    metadata |= {"letter_box": "1"} if first.options.get("letter_box", "0") != "0" else {}
    return Network({INPUT: (shape, "float32")}, build, names, metadata)


def _strides(sections: Sequence[Section]) -> list[tuple[float, ...]]:
    """By how much each layer's map is smaller than the image, down and across."""
    found: list[tuple[float, ...]] = []
    for section in sections:
        with contextlib.suppress(ValueError, IndexError):  # The layer itself says what is wrong.
            earlier = found[-1] if found else (1.0, 1.0)
            if section.kind in ("route", "scale_channels"):
                earlier = found[
                    section.numbers("layers" if section.kind == "route" else "from", int)[0]
                ]
            if section.kind == "upsample":
                found.append(tuple(n / section.size("stride", 2) for n in earlier))
            else:
                found.append(tuple(a * b for a, b in zip(earlier, section.strides, strict=True)))
    return found
