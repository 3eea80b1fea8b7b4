"""The region operators and NMS as frameworks have them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from tvm import ir, relax, te

from topi_ext.compute.detection.nms import MulticlassNms
from topi_ext.core.spec import Spec
from topi_ext.relax import emitters
from topi_ext.relax.emit import emit
from topi_ext.relax.graph import shapes
from topi_ext.relax.graph.broadcasting import conform, expand
from topi_ext.relax.graph.builder import GraphBuilder
from topi_ext.relax.graph.elementwise import apply, convert
from topi_ext.relax.graph.values import Value, shape_of
from topi_ext.relax.kernels import detached

#: Models say "no limit" with a huge number, for which no room should be set aside.
_LARGEST_RESERVED = 4096


def as_rois(graph: GraphBuilder, images: Value, corners: Value) -> Value:
    """(K, 5) rows in float32, from each box's image and its corners."""
    boxes, indices = shape_of(corners), shape_of(images)
    message = ("the boxes and their images must be (K, 4) and (K,), got {} and {}", boxes, indices)
    graph.require((len(boxes), len(indices)) == (2, 1), *message)
    graph.require(graph.equal(boxes[1], 4), *message)
    graph.require(graph.equal(boxes[0], indices[0]), *message)
    column = shapes.unsqueeze(graph, images, [1])
    corners = conform(graph, corners, [boxes[0], 4], "the boxes")
    return shapes.concat(graph, [convert(graph, x, "float32") for x in (column, corners)], 1)


def nms_by_class(
    graph: GraphBuilder,
    boxes: Value,
    scores: Value,
    most: Value,
    iou_threshold: Value,
    score_threshold: Value,
    box_format: str,
) -> Value:
    """`multiclass_nms`, cut to its true length. Each limit may be None, a constant or computed."""
    given = {"iou_threshold": iou_threshold, "score_threshold": score_threshold, "max_output": most}
    limits = [
        np.array([default], "float32")
        if limit is None
        else convert(graph, graph.reshape(shapes.scalar(graph, limit, name), [1]), "float32")
        for (name, limit), default in zip(given.items(), (0, math.nan, 0), strict=True)
    ]
    if isinstance(iou_threshold, np.ndarray):
        MulticlassNms(iou_threshold.item())  # Refuses what onnxruntime does.
    wanted = most.item() if isinstance(most, np.ndarray) else math.inf
    room = max(int(wanted), 1) if wanted <= _LARGEST_RESERVED else None
    inputs = [*map(graph.tensor, (boxes, scores, shapes.concat(graph, limits, 0)))]
    return unpadded(
        *emit(graph.blocks, MulticlassNms(max_output=room, box_format=box_format), inputs)
    )


def unpadded(padded: ir.Expr, count: ir.Expr) -> ir.Expr:
    """The first `count` rows of `padded`."""
    builder, (_, *columns) = relax.BlockBuilder.current(), Spec.of(padded.ty).shape
    extents = [relax.op.reshape(count, [1]), *(relax.const([n], "int64") for n in columns)]
    shape = relax.call_pure_packed(
        "vm.builtin.tensor_to_shape",
        builder.emit(relax.op.concat(extents)),
        ty_args=relax.ShapeType(ndim=len(extents)),
    )
    # Passes drop a cast whose result is unused, so the length is bound by casting the view itself.
    unknown = relax.TensorType(dtype="int64", ndim=len(extents))
    view = relax.call_pure_packed("vm.builtin.reshape", padded, shape, ty_args=unknown)
    known = relax.TensorType([te.var("kept", "int64"), *columns], "int64")
    return detached(builder, builder.match_cast(builder.emit(view), known), padded)


def first_rows(graph: GraphBuilder, rows: Value, count: Value, axis: int = 0) -> Value:
    """A padded result, cut to its true length. `count` holds one number."""
    (length,) = graph.counts(graph.reshape(count, [1]))
    return shapes.strided(graph, rows, {axis: (0, 1, length)})


def yolo_rows(
    graph: GraphBuilder, data: Value, anchors: Any, stride: Any, **settings: Any
) -> Value:
    """`yolo_decode` of an NCHW map. Its rows lie as a convolution leaves its channels."""
    last = graph.tensor(shapes.transpose(graph, data, [0, 2, 3, 1]))
    return emitters.yolo_decode(last, anchors, stride, layout="NHWC", **settings)


def prior_boxes(
    graph: GraphBuilder, cells: Sequence[Any], pixels: Sequence[Any], **settings: Any
) -> Value:
    """`prior_box`, from the height and the width of the map and of the image."""
    maps = (expand(graph, np.zeros((), "float32"), [1, 1, *sizes]) for sizes in (cells, pixels))
    return emitters.prior_box(*map(graph.tensor, maps), **settings)


def detections(
    graph: GraphBuilder, deltas: Value, scores: Value, priors: Value, **settings: Any
) -> Any:
    """`detection_output` of tensors in any shape that has the batch first, and the priors' none."""
    images, priors = shape_of(deltas)[0], shapes.reshape(graph, priors, [2, -1, 4], False)
    shape = [images, shape_of(priors)[1]]
    given = (shapes.reshape(graph, x, [*shape, n], False) for x, n in ((deltas, 4), (scores, -1)))
    return emitters.detection_output(*map(graph.tensor, (*given, priors)), **settings)


def to_corners(graph: GraphBuilder, boxes: Value) -> Value:
    """From rows of centre x, centre y, width and height."""
    centres, sides = shapes.split(graph, boxes, -1, [2, 2])
    halves = apply(graph, "multiply", sides, 0.5)
    return shapes.concat(graph, [apply(graph, x, centres, halves) for x in ("subtract", "add")], -1)
