"""ONNX's convolutions and pools."""

from collections.abc import Sequence

from topi_ext.relax.frontend.onnx.node import Node, reads
from topi_ext.relax.graph import indexing, reductions, windows
from topi_ext.relax.graph.values import Value, shape_of
from topi_ext.relax.graph.windows import Sliding


def sliding_of(node: Node, kernel: Sequence[int]) -> Sliding:
    mode, rank = node.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), len(kernel)
    if list(node.get("kernel_shape", kernel)) != list(kernel):
        raise ValueError(f"kernel_shape is not the weights', which is {list(kernel)}")
    return Sliding(
        kernel,
        node.get("strides", [1] * rank),
        node.get("dilations", [1] * rank),
        node.get("pads", [0] * 2 * rank) if mode == "NOTSET" else [0] * 2 * rank,
        mode[5:].lower() if mode.startswith("SAME") else None,
        node.flag("ceil_mode") and mode == "NOTSET",
    )


@reads("Conv", "ConvTranspose", "DeformConv")
def _conv(node: Node) -> Value:
    graph, (data, weight), groups = node.graph, node.inputs[:2], node.get("group", 1)
    kernel = windows.weight_shape(weight)[2:]
    sliding, rank = sliding_of(node, kernel), len(kernel)
    if node.kind == "Conv":
        return windows.conv(graph, data, weight, node.optional(2), sliding, groups)
    if node.kind == "DeformConv":
        offset, bias, mask = map(node.optional, (2, 3, 4))
        settings = sliding, groups, node.get("offset_group", 1), "onnx"
        return windows.deform_conv(graph, data, weight, offset, bias, mask, *settings)
    extras, sizes = node.get("output_padding", [0] * rank), node.get("output_shape", [])[-rank:]
    return windows.conv_transpose(
        graph, data, weight, node.optional(2), sliding, groups, extras, sizes or None
    )


@reads("MaxPool")
def _max_pool(node: Node) -> list[Value]:
    sliding = sliding_of(node, node.get("kernel_shape"))
    largest = windows.pool(node.graph, node.data, sliding, "max")
    if node.outputs == 1:
        return [largest]
    by_columns = node.flag("storage_order")
    return [largest, windows.pool_places(node.graph, node.data, largest, sliding, by_columns)]


@reads("AveragePool")
def _average_pool(node: Node) -> Value:
    sliding, padded = sliding_of(node, node.get("kernel_shape")), node.flag("count_include_pad")
    if padded and sliding.ceil and max(sliding.dilations) > 1:
        raise ValueError("engines disagree on dilations with both ceil_mode and count_include_pad")
    return windows.pool(node.graph, node.data, sliding, "padded_mean" if padded else "mean")


@reads("LpPool")
def _lp_pool(node: Node) -> Value:
    graph, sliding, order = node.graph, sliding_of(node, node.get("kernel_shape")), node.get("p", 2)
    sums = windows.pool(graph, reductions.raised(graph, node.data, order), sliding, "sum")
    return reductions.root(graph, sums, order)


@reads("MaxUnpool")
def _max_unpool(node: Node) -> Value:
    graph, sliding, shape = (
        node.graph,
        sliding_of(node, node.get("kernel_shape")),
        shape_of(node.data),
    )
    rank = len(sliding.kernel)
    graph.require(len(shape) == rank + 2, "a kernel of {} does not fit {}", sliding.kernel, shape)
    for n, size in enumerate(sliding.kernel):
        length = (shape[2 + n] - 1) * sliding.strides[n] + size - sum(sliding.pads[n::rank])
        shape[2 + n] = graph.short(length)
    if node.optional(2) is not None:
        wanted = node.sizes("output_shape", 2, signed=False)
        # The indices count in the given shape for onnxruntime, and in the other for the standard.
        for a, b in zip(wanted, shape, strict=True):
            message = "engines disagree where output_shape is {} and the kernel gives {}"
            graph.require(graph.equal(a, b), message, wanted, shape)
    return indexing.put(graph, node.data, node.inputs[1], shape)


@reads("LRN")
def _lrn(node: Node) -> Value:
    settings = node.get("alpha", 1e-4), node.get("beta", 0.75), node.get("bias", 1.0)
    return windows.local_response_norm(node.graph, node.data, node.get("size"), *settings)
