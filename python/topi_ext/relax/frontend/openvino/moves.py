"""OpenVINO's shapes, indexing, resampling and branches."""

import functools

from tvm import te, tirx

from topi_ext.compute.nn.resampling import ROUNDINGS, TRANSFORMS, Resize
from topi_ext.core.spec import as_index
from topi_ext.relax import emitters
from topi_ext.relax.evaluation import HUGE
from topi_ext.relax.frontend.openvino.node import Node, reads
from topi_ext.relax.graph import (
    control,
    indexing,
    resampling,
    shapes,
)
from topi_ext.relax.graph.broadcasting import common_shape, expand
from topi_ext.relax.graph.elementwise import convert, holder
from topi_ext.relax.graph.values import Value, axis_of, dtype_of, rank_of, same, shape_of

_REDUCERS = {"none": None, **{name: name for name in ("sum", "prod", "min", "max")}}


@reads("ShapeOf")
def _shape_of(node: Node) -> Value:
    shape = shape_of(node.data)
    return node.graph.as_sizes(shape, [len(shape)], node.index_type())


@reads("Reshape")
def _reshape(node: Node) -> Value:
    return shapes.reshape(node.graph, node.data, node.sizes(1), node.get("special_zero", False))


@reads("Squeeze")
def _squeeze(node: Node) -> Value:
    if len(node.inputs) == 1 or not node.constants(1):
        return control.squeeze_all(node.graph, node.data)
    shape = shape_of(node.data)
    axes = [n for n in node.axes(1) if shape[n] == 1 or not isinstance(shape[n], int)]
    return shapes.squeeze(node.graph, node.data, axes)


@reads("Unsqueeze")
def _unsqueeze(node: Node) -> Value:
    return shapes.unsqueeze(node.graph, node.data, node.constants(1))


@reads("Transpose")
def _transpose(node: Node) -> Value:
    return shapes.transpose(
        node.graph, node.data, node.constants(1) or range(rank_of(node.data))[::-1]
    )


@reads("Concat")
def _concat(node: Node) -> Value:
    return shapes.concat(node.graph, node.inputs, node.get("axis", 0))


@reads("Split", "VariadicSplit")
def _split(node: Node) -> list[Value]:
    total, count = shape_of(node.data)[node.axis(1)], node.get("num_splits", 1)
    lengths = [total // count] * count if node.kind == "Split" else node.sizes(2)
    lengths = [total - sum(lengths) - 1 if same(n, -1) else n for n in lengths]
    return shapes.split(node.graph, node.data, node.axis(1), lengths)


@reads("Slice")
def _slice(node: Node) -> Value:
    bounds = list(zip(*map(node.sizes, (1, 2, 3)), strict=True))
    axes = node.axes(4) if len(node.inputs) > 4 else range(len(bounds))
    return shapes.sliced(node.graph, node.data, dict(zip(axes, bounds, strict=True)))


@reads("StridedSlice")
def _strided_slice(node: Node) -> Value:
    starts, ends = node.sizes(1), node.sizes(2)
    steps = node.constants(3) if len(node.inputs) > 3 else [1] * len(starts)
    names = "begin", "end", "new_axis", "shrink_axis", "ellipsis"
    no_start, no_end, added, dropped, rest = (
        {n for n, bit in enumerate(node.numbers(f"{name}_mask")[: len(starts)]) if bit}
        for name in names
    )
    # An ellipsis stands for the axes that nothing else takes.
    skipped = rank_of(node.data) + len(added) - len(starts)
    axes = [n + skipped * any(m < n for m in rest) for n in range(len(starts))]
    data, bounds = shapes.unsqueeze(node.graph, node.data, [axes[n] for n in added]), {}
    for n in set(range(len(starts))) - added - rest:
        far = HUGE if steps[n] > 0 else -HUGE
        start, end = -far if n in no_start else starts[n], far if n in no_end else ends[n]
        if n in dropped:
            start = 0 if n in no_start else starts[n]
            end = tirx.Select(as_index(start) == -1, as_index(HUGE), as_index(start + 1))
        bounds[axes[n]] = start, end, 1 if n in dropped else steps[n]
    return shapes.squeeze(
        node.graph, shapes.sliced(node.graph, data, bounds), [axes[n] for n in dropped - added]
    )


@reads("Broadcast")
def _broadcast(node: Node) -> Value:
    graph, data, sizes = node.graph, node.data, node.sizes(1, signed=False)
    if node.choice("mode", ("numpy", "bidirectional", "explicit")) == "explicit":
        data = shapes.unsqueeze(
            graph, data, [n for n in range(len(sizes)) if n not in node.constants(2)]
        )
    return expand(graph, data, common_shape(graph, shape_of(data), sizes))


@reads("Tile")
def _tile(node: Node) -> Value:
    repeats, rank = node.sizes(1, signed=False), rank_of(node.data)
    data = shapes.unsqueeze(node.graph, node.data, range(len(repeats) - rank))
    return shapes.tile(node.graph, data, [1] * (rank - len(repeats)) + repeats)


@reads("Range")
def _range(node: Node) -> Value:
    dtype = holder(node.index_type()) if node.opset >= 4 else dtype_of(node.data)
    bounds = (
        convert(node.graph, shapes.scalar(node.graph, x, "a bound"), dtype) for x in node.inputs
    )
    return shapes.arange(node.graph, *bounds)


@reads("Pad")
def _pad(node: Node) -> Value:
    widths = dict(enumerate(zip(node.sizes(1), node.sizes(2), strict=True)))
    mode = node.choice("pad_mode", ("constant", "edge", "reflect"))
    return shapes.pad(node.graph, node.data, widths, mode, node.optional(3))


@reads("SpaceToDepth", "DepthToSpace")
def _blocks(node: Node) -> Value:
    by_channel, size = (
        node.choice("mode", {"blocks_first": False, "depth_first": True}),
        node.get("block_size", 1),
    )
    if node.kind == "DepthToSpace":
        return shapes.depth_to_space(node.graph, node.data, size, by_channel)
    dialect = "pixel_unshuffle" if by_channel else "space_to_depth"
    return emitters.reorg(node.graph.tensor(node.data), size, dialect=dialect)


@reads("ShuffleChannels")
def _shuffle_channels(node: Node) -> Value:
    axis = axis_of(node.get("axis", 1), rank_of(node.data))
    return shapes.shuffle(node.graph, node.data, axis, node.get("group", 1))


@reads("Gather")
def _gather(node: Node) -> Value:
    graph, (data, indices, _), axis = node.graph, node.inputs, node.axis(2)
    if not (batch := node.get("batch_dims", 0)):
        return indexing.gather(graph, data, indices, axis)
    if batch % rank_of(indices) != axis:
        raise ValueError("batch_dims that stop before the axis are not supported")
    return indexing.gather_nd(graph, data, shapes.unsqueeze(graph, indices, [-1]), axis)


@reads("GatherElements")
def _gather_elements(node: Node) -> Value:
    data, indices = node.inputs
    return indexing.gather_elements(node.graph, data, indices, node.get("axis", 0))


@reads("GatherND")
def _gather_nd(node: Node) -> Value:
    if (batch := node.get("batch_dims", 0)) > 1 and node.opset < 8:
        raise ValueError("before opset 8, batch_dims above 1 are not supported")
    data, indices = node.inputs
    return indexing.gather_nd(node.graph, data, indices, batch)


@reads("ScatterElementsUpdate")
def _scatter_elements(node: Node) -> Value:
    node.expect(use_init_val=True)
    data, indices, updates = node.inputs[:3]
    return indexing.scatter_elements(
        node.graph, data, indices, updates, node.axis(3), node.choice("reduction", _REDUCERS)
    )


@reads("ScatterNDUpdate")
def _scatter_nd(node: Node) -> Value:
    data, indices, updates = node.inputs
    return indexing.scatter_nd(
        node.graph, data, indices, updates, node.choice("reduction", _REDUCERS)
    )


@reads("ScatterUpdate")
def _scatter(node: Node) -> Value:
    if node.axis(3):
        raise ValueError("only axis 0 is supported")
    indices = shapes.unsqueeze(node.graph, node.inputs[1], [-1])
    return indexing.scatter_nd(node.graph, node.data, indices, node.inputs[2], None)


@reads("NonZero")
def _nonzero(node: Node) -> Value:
    return convert(node.graph, indexing.nonzero(node.graph, node.data), node.index_type())


@reads("TopK")
def _top_k(node: Node) -> list[Value]:
    node.choice("sort", ("value", "none"))
    graph, axis = node.graph, axis_of(node.get("axis", 0), rank_of(node.data))
    count = graph.short(
        te.min(as_index(*node.sizes(1, signed=False)), as_index(shape_of(node.data)[axis]))
    )
    values, places = indexing.top_k(
        graph, node.data, count, axis, node.choice("mode", {"max": True, "min": False})
    )
    return [values, convert(graph, places, node.index_type("index_element_type", "i32"))]


@reads("Interpolate")
def _interpolate(node: Node) -> Value:
    if node.opset < 4 or any(node.numbers("pads_begin") + node.numbers("pads_end")):
        raise ValueError("padding, and the form of opset 1, are not supported")
    node.expect(antialias=False)
    modes = {"nearest": "nearest", "linear_onnx": "linear", "linear": "linear", "cubic": "cubic"}
    transform = node.choice("coordinate_transformation_mode", TRANSFORMS)
    settings = (
        node.choice("nearest_mode", list(ROUNDINGS)),
        node.get("cube_coeff", -0.75),
        False,
        0.0,
    )
    graph, shape, last = node.graph, shape_of(node.data), 2 if node.opset >= 11 else 3
    axes = node.axes(last) if len(node.inputs) > last else range(len(shape))
    if node.choice("shape_calculation_mode", ("sizes", "scales")) == "sizes":
        stretches = map(resampling.by_length, (shape[n] for n in axes), node.sizes(1, signed=False))
    else:
        scales = shapes.elements(graph, node.inputs[last - 1])
        stretches = map(
            functools.partial(resampling.by_scale, graph), (shape[n] for n in axes), scales
        )
    method = Resize(node.choice("mode", modes), transform, *settings)
    return resampling.resize(graph, node.data, method, dict(zip(axes, stretches, strict=True)))


@reads("GridSample")
def _grid_sample(node: Node) -> Value:
    mode = node.choice("mode", ("bilinear", "nearest", "bicubic")).removeprefix("bi")
    settings = (
        node.choice("padding_mode", ("zeros", "border", "reflection")),
        node.get("align_corners", False),
    )
    data, grid = node.inputs
    return resampling.grid_sample(node.graph, data, grid, mode, *settings, "openvino")


@reads("If")
def _if(node: Node) -> list[Value]:
    ports = [port.get("id") for port in node.layer.iterfind("input/port")]

    def arm(name: str) -> list[Value]:
        inputs, outputs = (
            [
                (x.attrib["external_port_id"], x.attrib["internal_layer_id"])
                for x in node.layer.iterfind(f"{name}_port_map/{side}")
            ]
            for side in ("input", "output")
        )
        given = {inner: node.inputs[ports.index(outer)] for outer, inner in inputs}
        (body,) = node.layer.iterfind(f"{name}_body")
        results = node.read(body, given)
        return [results[inner] for _, inner in sorted(outputs, key=lambda pair: int(pair[0]))]

    return control.branch(node.graph, node.data, lambda: arm("then"), lambda: arm("else"))
