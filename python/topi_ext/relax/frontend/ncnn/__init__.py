"""The ncnn importer: a .param file and its .bin."""

from collections.abc import Sequence
from pathlib import Path

from topi_ext.relax.frontend.function import Network, Stated, at_layer, check_known
from topi_ext.relax.frontend.ncnn import detection, elementwise, moves, products  # noqa: F401
from topi_ext.relax.frontend.ncnn.layer import LAYERS, Layer, Line, lines_of
from topi_ext.relax.frontend.weights import Weights
from topi_ext.relax.graph.builder import GraphBuilder
from topi_ext.relax.graph.values import Value

#: The key of the sizes that ncnnoptimize notes: the rank, and then the width, height and channels.
_NOTED = 30
_PRODUCTS = ("Convolution", "ConvolutionDepthWise", "InnerProduct")


def read(path: Path, weights_path: Path) -> Network:
    every = lines_of(path)
    check_known(((x.kind, x.name) for x in every), {"Input", *LAYERS})
    inputs = {x.outputs[0]: _stated(x) for x in every if x.kind == "Input"}
    lines = [x for x in every if x.kind != "Input"]
    # What was pooled is of no use without its boxes.
    used = {name for x in lines for name in x.inputs}
    outputs = [
        name for x in lines for name in x.outputs if name not in used or x.kind == "Proposal"
    ]
    if not (inputs and outputs):
        raise ValueError(f"{str(path)!r} has no Input layer, or no other")

    def build(graph: GraphBuilder, given: dict[str, Value]) -> list[Value]:
        blobs, weights = dict(given), Weights(weights_path)
        for line in lines:
            with at_layer(graph, f"{line.kind} {line.name!r}"):
                if missing := [name for name in line.inputs if name not in blobs]:
                    raise ValueError(f"no layer before it gives the blob {missing[0]!r}")
                result = LAYERS[line.kind](
                    Layer(graph, line, [blobs[x] for x in line.inputs], weights)
                )
                results = result if isinstance(result, list) else [result]
                if len(results) != len(line.outputs):
                    raise ValueError(f"it has {len(results)} outputs here, not {len(line.outputs)}")
                blobs.update(zip(line.outputs, results, strict=True))
        weights.finish()
        return [blobs[name] for name in outputs]

    is_quantized = any(x.kind in _PRODUCTS and bool(x.settings.get(8)) for x in lines)
    return Network(
        inputs, build, outputs, {}, downstream(lines, detection.SELECTIONS), is_quantized
    )


def _stated(line: Line) -> Stated:
    sizes = [int(n) for key in (2, 11, 1, 0) if (n := line.settings.get(key, 0)) > 0]
    if not sizes and len(noted := line.settings.get(_NOTED, ())) == 4:
        sizes = [*map(int, noted[noted[0] : 0 : -1])]
    return [1, *sizes] if sizes and min(sizes) > 0 else None, "float32"


def downstream(lines: Sequence[Line], kinds: Sequence[str]) -> set[str]:
    """The blobs that layers of these types give, and those that follow from them."""
    found = set[str]()
    for line in lines:
        found.update(line.outputs if line.kind in kinds or found & {*line.inputs} else ())
    return found
