"""ONNX's reductions and normalisations."""

from topi_ext.relax.frontend.onnx.node import Node, reads
from topi_ext.relax.graph import indexing, reductions, shapes
from topi_ext.relax.graph.broadcasting import expand
from topi_ext.relax.graph.elementwise import apply, cast, convert
from topi_ext.relax.graph.values import Value, dtype_of, rank_of, same, shape_of

_PLAIN = {f"Reduce{kind.title()}": kind for kind in ("max", "mean", "min", "prod", "sum")}


@reads(*_PLAIN, "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceSumSquare")
def _reduce(node: Node) -> Value:
    graph, data, keep = node.graph, node.data, node.flag("keepdims", 1)
    every = [] if node.flag("noop_with_empty_axes") else range(rank_of(data))
    axes = node.constants("axes", 1) or every
    if node.kind in ("ReduceL1", "ReduceL2"):
        return reductions.norm(graph, data, int(node.kind[-1]), axes, keep)
    if node.kind == "ReduceLogSumExp":
        return reductions.log_sum_exp(graph, data, axes, keep)
    data = reductions.raised(graph, data, 2) if node.kind == "ReduceSumSquare" else data
    total = reductions.reduce(graph, data, _PLAIN.get(node.kind, "sum"), axes, keep)
    return apply(graph, "log", total) if node.kind == "ReduceLogSum" else total


@reads("GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool")
def _global_pool(node: Node) -> Value:
    axes = range(2, rank_of(node.data))
    if node.kind == "GlobalLpPool":
        return reductions.norm(node.graph, node.data, node.get("p", 2), axes, True)
    kind = "max" if node.kind == "GlobalMaxPool" else "mean"
    return reductions.reduce(node.graph, node.data, kind, axes, True)


@reads("Hardmax", "LogSoftmax", "Softmax")
def _softmax(node: Node) -> Value:
    graph, data, axis = node.graph, node.data, node.axis(-1 if node.opset >= 13 else 1)
    if node.opset < 13 and axis < rank_of(data) - 1:  # The axes from `axis` on count as one.
        data, axis = shapes.flatten(graph, data, axis), 1
    if node.kind == "Hardmax":
        result = indexing.hardmax(graph, data, axis)
    else:
        result = reductions.softmax(graph, data, axis, log=node.kind == "LogSoftmax")
    return graph.reshape(result, shape_of(node.data))


@reads("LayerNormalization")
def _layer_norm(node: Node) -> list[Value]:
    graph, epsilon = node.graph, node.get("epsilon", 1e-5)
    result, *moments = reductions.standardise(
        graph, node.data, node.axis(-1), epsilon, node.outputs
    )
    stash = node.dtype("stash_type", "float32")
    scaled = reductions.affine(graph, result, node.inputs[1], node.optional(2))
    return [scaled, *(cast(graph, x, stash) for x in moments)]


@reads("InstanceNormalization")
def _instance_norm(node: Node) -> Value:
    (result,) = reductions.standardise(node.graph, node.data, 2, node.get("epsilon", 1e-5))
    return reductions.channel_affine(node.graph, result, *node.inputs[1:])


@reads("GroupNormalization")
def _group_norm(node: Node) -> Value:
    graph, groups = node.graph, node.get("num_groups")
    result = reductions.group_standardise(graph, node.data, groups, node.get("epsilon", 1e-5))
    channels, vectors = shape_of(result)[1], node.inputs[1:]
    if node.opset < 21 and all(same(n, groups) for x in vectors for n in shape_of(x)):
        # Opset 18 has a scale and a shift for each group.
        columns = (graph.reshape(x, [groups, 1]) for x in vectors)
        spread = (expand(graph, x, [groups, channels // groups]) for x in columns)
        vectors = [graph.reshape(x, [channels]) for x in spread]
    return reductions.channel_affine(graph, result, *vectors)


@reads("BatchNormalization")
def _batch_norm(node: Node) -> Value:
    if node.flag("training_mode") or node.outputs > 1:
        raise ValueError("training mode is not supported")
    data, scale, shift, mean, variance = node.inputs
    epsilon = node.get("epsilon", 1e-5)
    return reductions.batch_norm(node.graph, data, scale, shift, mean, variance, epsilon)


@reads("RMSNormalization")
def _rms_norm(node: Node) -> Value:
    graph, axes, scale = node.graph, range(node.axis(-1), rank_of(node.data)), node.inputs[1]
    result = reductions.rms_normalise(graph, node.data, axes, node.get("epsilon", 1e-5))
    return reductions.affine(graph, convert(graph, result, dtype_of(scale)), scale)


@reads("LpNormalization")
def _lp_norm(node: Node) -> Value:
    return reductions.lp_normalise(node.graph, node.data, node.get("p", 2), node.axis(-1))


@reads("MeanVarianceNormalization")
def _mean_variance_norm(node: Node) -> Value:
    axes, epsilon = node.get("axes", [0, 2, 3]), node.get("epsilon", 1e-9)
    return reductions.mean_variance_normalise(node.graph, node.data, axes, epsilon)
