"""OpenVINO's region operators, detection heads and NMS."""

import math
from typing import Any

import numpy as np
from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr, real
from topi_ext.compute.nn.indexing import compute
from topi_ext.core.spec import as_index
from topi_ext.relax import emitters
from topi_ext.relax.evaluation import HUGE
from topi_ext.relax.frontend.openvino.node import Node, reads
from topi_ext.relax.graph import indexing, reductions, regions, shapes
from topi_ext.relax.graph.broadcasting import expand
from topi_ext.relax.graph.builder import GraphBuilder
from topi_ext.relax.graph.elementwise import apply, convert
from topi_ext.relax.graph.values import Value, shape_of

#: The layers whose result has a row for each thing that they choose.
SELECTIONS = (
    "DetectionOutput",
    "MatrixNms",
    "MulticlassNms",
    "NonMaxSuppression",
    "NonZero",
    "Proposal",
    "TopK",
)


def _tensors(node: Node) -> list[Value]:
    return [*map(node.graph.tensor, node.inputs)]


@reads("ROIAlign")
def _roi_align(node: Node) -> Value:
    (data, corners, images), graph = node.inputs, node.graph
    shift = node.choice("aligned_mode", ("asymmetric", "half_pixel_for_nn", "half_pixel"))
    data, rois = map(graph.tensor, (data, regions.as_rois(graph, images, corners)))
    return emitters.roi_align(
        data,
        rois,
        (node.get("pooled_h", 0), node.get("pooled_w", 0)),
        node.get("spatial_scale", 0.0),
        node.get("sampling_ratio", 0),
        shift != "asymmetric",
        mode=node.choice("mode", ("avg", "max")),
        dialect="openvino_half_pixel" if shift == "half_pixel" else "openvino",
    )


@reads("ROIPooling")
def _roi_pool(node: Node) -> Value:
    bins = node.numbers("output_size") or (node.get("pooled_h", 0), node.get("pooled_w", 0))
    mode = node.choice("method", ("max", "bilinear"))
    data, rois = _tensors(node)
    return emitters.roi_pool(
        data, rois, bins, node.get("spatial_scale", 0.0), mode=mode, dialect="openvino"
    )


def _spatial_bins(node: Node) -> tuple[int, int]:
    return node.get("spatial_bins_y", 1), node.get("spatial_bins_x", 1)


@reads("PSROIPooling")
def _ps_roi_pool(node: Node) -> Value:
    mode = node.choice("mode", {"average": "avg", "bilinear": "bilinear"})
    settings = node.get("group_size", 1), node.get("spatial_scale", 0.0)
    bins = _spatial_bins(node) if mode == "bilinear" else (1, 1)
    data, rois = _tensors(node)
    return emitters.ps_roi_pool(
        data, rois, *settings, mode=mode, spatial_bins=bins, dialect="openvino"
    )


@reads("DeformablePSROIPooling")
def _deformable_ps_roi_pool(node: Node) -> Value:
    node.expect(mode="bilinear_deformable")
    if node.optional(2, None) is not None:
        node.expect(part_size=shape_of(node.inputs[2])[2])
    still = expand(node.graph, np.zeros((), "float32"), [shape_of(node.inputs[1])[0], 2, 1, 1])
    data, rois, offsets = map(node.graph.tensor, (*node.inputs[:2], node.optional(2, still)))
    return emitters.deformable_ps_roi_pool(
        data,
        rois,
        offsets,
        node.get("group_size", 1),
        node.get("spatial_scale", 0.0),
        spatial_bins=_spatial_bins(node),
        trans_std=node.get("trans_std", 1.0),
    )


@reads("ReorgYolo")
def _reorg(node: Node) -> Value:
    return emitters.reorg(
        node.graph.tensor(node.data), node.numbers("stride")[0], dialect="darknet"
    )


@reads("RegionYolo")
def _region_yolo(node: Node) -> Value:
    """It only squashes: the centres, the objectness, and the classes."""
    graph, (images, _, *plane), is_v2 = (
        node.graph,
        shape_of(node.data),
        node.get("do_softmax", False),
    )
    count = node.get("num", 0) if is_v2 else len(node.numbers("mask"))
    lengths = [2, node.get("coords", 4) - 2, 1, node.get("classes", 0)]
    boxes = shapes.reshape(graph, node.data, [images, count, sum(lengths), *plane], False)
    parts = shapes.split(graph, boxes, 2, lengths)
    scores = reductions.softmax(graph, parts[3], 2) if is_v2 else apply(graph, "sigmoid", parts[3])
    parts = [apply(graph, "sigmoid", parts[0]), parts[1], apply(graph, "sigmoid", parts[2]), scores]
    shape, first, last = shape_of(node.data), node.get("axis", 1), node.get("end_axis", 3) % 4
    flat = [*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :]]
    return graph.reshape(shapes.concat(graph, parts, 2), flat if is_v2 else shape)


@reads("Proposal")
def _proposal(node: Node) -> Value:
    node.expect(framework="", clip_before_nms=True, clip_after_nms=False, normalize=False)
    node.expect(box_size_scale=1.0, box_coordinate_scale=1.0, base_size=node.get("feat_stride", 1))
    graph, images = node.graph, shape_of(node.data)[0]
    info = expand(graph, shapes.reshape(graph, node.inputs[2], [1, 3], False), [images, 3])
    limits = (
        node.get("nms_thresh", 0.0),
        *(node.get(x, 0) for x in ("pre_nms_topn", "post_nms_topn", "min_size")),
    )
    anchors = node.numbers("scale", float), node.numbers("ratio", float), node.get("feat_stride", 1)
    scores, deltas, info = map(graph.tensor, (*node.inputs[:2], info))
    rois = emitters.proposal(scores, deltas, info, *anchors, *limits)

    def declare(x: te.Tensor) -> te.Tensor:
        def element(row: Expr, column: Expr) -> Expr:
            """Only an image's first row of padding has the index -1."""
            follows = tirx.all(row % limits[2] > 0, x[te.max(row - 1, 0), 0] < 0)
            return tirx.Select(follows, real(0), x[row, column])

        return compute(x.shape, element, "ended")

    return graph.kernel("ended", declare, rois)


@reads("PriorBox")
def _prior_box(node: Node) -> Value:
    node.expect(
        density="",
        fixed_ratio="",
        fixed_size="",
        scale_all_sizes=True,
        min_max_aspect_ratios_order=True,
    )
    return regions.prior_boxes(
        node.graph,
        *(node.sizes(n, signed=False) for n in (0, 1)),
        min_sizes=node.numbers("min_size", float),
        max_sizes=node.numbers("max_size", float),
        ratios=node.numbers("aspect_ratio", float),
        flip=node.get("flip", False),
        clip=node.get("clip", False),
        step=node.get("step", 0.0) or None,
        offset=node.get("offset", 0.0),
        variances=np.resize(node.numbers("variance", float) or [0.1], 4).tolist(),
    )


@reads("DetectionOutput")
def _detection_output(node: Node) -> Value:
    """Every image's rows follow each other. After them come a row of image -1, and zeros."""
    if len(node.inputs) != 3:
        raise ValueError("a second stage of refinement is not supported")
    node.expect(share_location=True, normalized=True, decrease_label_id=False)
    graph, (deltas, scores, priors), before = (
        node.graph,
        node.inputs,
        node.get("clip_before_nms", False),
    )
    if node.get("variance_encoded_in_target", False):
        boxes = shapes.strided(graph, priors, {1: (0, 1, 1)})
        priors = shapes.pad(graph, boxes, {1: (0, 1)}, fill=np.ones((), "float32"))
    codings = {
        "caffe.priorboxparameter.corner": "corners",
        "caffe.priorboxparameter.center_size": "center",
    }
    (most,), top_k = node.numbers("keep_top_k"), node.get("top_k", -1)
    rows, _ = regions.detections(
        graph,
        deltas,
        scores,
        shapes.strided(graph, priors, {0: (0, 1, 1)}),
        iou_threshold=node.get("nms_threshold", 0.0),
        score_threshold=node.get("confidence_threshold", 0.0),
        top_k=top_k,
        keep_top_k=most,
        background=node.get("background_label_id", 0),
        coding=node.choice("code_type", codings),
        clip="before" if before else "after" if node.get("clip_after_nms", False) else None,
    )
    images, room, _ = shape_of(rows)
    numbers = shapes.arange(graph, *(graph.as_sizes([n], [], "int64") for n in (0, images, 1)))
    column = expand(
        graph, graph.reshape(convert(graph, numbers, "float32"), [images, 1, 1]), [images, room, 1]
    )
    kept = _true_rows(graph, shapes.concat(graph, [column, rows], 2), 1)
    ended = shapes.concat(graph, [kept, np.array([[-1, 0, 0, 0, 0, 0, 0]], "float32")], 0)
    if most < 0 < top_k:
        room = top_k * (shape_of(scores)[1] * 4 // shape_of(deltas)[1])
    return shapes.unsqueeze(
        graph, shapes.placed(graph, ended, {0: (0, graph.short(images * room))}), [0, 1]
    )


def _true_rows(graph: GraphBuilder, padded: Value, column: int) -> Value:
    """Those of all images, whose entry in `column` is not the padding's -1."""
    rows = shapes.flatten(graph, padded, 2)
    is_true = apply(graph, "greater_equal", indexing.gather(graph, rows, np.array(column), 1), 0)
    return indexing.compress(graph, rows, is_true, 0)


def _by_class(node: Node, most: Value, iou: Value, least: Value, box_format: str) -> list[Value]:
    """The rows of image, class and box; and their scores. An IoU at the threshold drops a box."""
    if not isinstance(iou, np.ndarray):
        raise ValueError("the IoU threshold must be a constant")
    graph, below = node.graph, np.nextafter(iou.astype("float32"), np.float32(-np.inf))
    boxes, scores = node.inputs[:2]
    rows = regions.nms_by_class(
        graph, boxes, scores, most, graph.tensor(np.asarray(below)), least, box_format
    )
    return [rows, indexing.gather_nd(graph, node.inputs[1], rows, 0)]


def _softened(node: Node) -> list[Value]:
    graph = node.graph
    node.expect(box_encoding="corner")
    if shape_of(node.inputs[1])[:2] != [1, 1]:
        raise ValueError("Soft-NMS is supported for one image and one class")
    boxes, scores = (
        shapes.squeeze(graph, node.data, [0]),
        shapes.squeeze(graph, node.inputs[1], [0, 1]),
    )
    most, iou, least, sigma = (node.constants(n)[0] for n in range(2, 6))
    limits = {"score_threshold": least, "max_output": most if most < 2**16 else None}
    boxes, scores = map(graph.tensor, (boxes, scores))
    *padded, count = emitters.soft_nms(boxes, scores, iou, sigma, **limits, dialect="openvino")
    picks, scores = (regions.first_rows(graph, x, count) for x in padded)
    return [shapes.pad(graph, shapes.unsqueeze(graph, picks, [1]), {1: (2, 0)}), scores]


def _best_first(graph: GraphBuilder, scores: Value, most: Any, *others: Value) -> list[Value]:
    count = graph.short(te.min(as_index(most), as_index(shape_of(scores)[0])))
    scores, order = indexing.top_k(graph, scores, count, 0, True)
    return [scores, *(indexing.gather(graph, x, order, 0) for x in others)]


@reads("NonMaxSuppression")
def _nms(node: Node) -> list[Value]:
    if node.opset < 5:
        raise ValueError("the padded forms of opsets before 5 are not supported")
    graph, zero = node.graph, np.zeros((), "float32")
    limits = [node.optional(n, zero) for n in (2, 3, 4)]
    if len(node.inputs) > 5 and any(node.constants(5)):
        rows, scores = _softened(node)
    else:
        most, iou, least = limits
        rows, scores = _by_class(
            node,
            most,
            iou,
            least,
            node.choice("box_encoding", {"corner": "corners", "center": "center"}),
        )
    if node.get("sort_result_descending", True):
        scores, rows = _best_first(graph, scores, HUGE, rows)
    places = convert(graph, shapes.strided(graph, rows, {1: (0, 1, 2)}), "float32")
    scored = shapes.concat(graph, [places, shapes.unsqueeze(graph, scores, [1])], 1)
    count = graph.as_sizes(shape_of(rows)[:1], [1], node.index_type())
    return [convert(graph, rows, node.index_type()), scored, count]


def _listed(node: Node, rows: Value, indices: Value) -> list[Value]:
    """From one image's rows of class, score and box, best first, to the order that is asked for."""
    graph, dtype = node.graph, node.index_type()
    if node.choice("sort_result_type", ("none", "score", "classid")) == "classid":
        labels = apply(graph, "negative", indexing.gather(graph, rows, np.array(0), 1))
        _, rows, indices = _best_first(graph, labels, HUGE, rows, indices)
    count = graph.as_sizes(shape_of(rows)[:1], [1], dtype)
    return [rows, convert(graph, shapes.unsqueeze(graph, indices, [1]), dtype), count]


def _check_one_image(node: Node) -> None:
    images = shape_of(node.data)[0]
    node.graph.require(node.graph.equal(images, 1), "it is supported for one image, got {}", images)


@reads("MatrixNms")
def _matrix_nms(node: Node) -> list[Value]:
    _check_one_image(node)
    *padded, count = emitters.matrix_nms(
        *_tensors(node),
        score_threshold=node.get("score_threshold", 0.0),
        post_threshold=node.get("post_threshold", 0.0),
        top_k=node.get("nms_top_k", -1),
        keep_top_k=node.get("keep_top_k", -1),
        background=node.get("background_class", -1),
        decay=node.choice("decay_function", ("linear", "gaussian")),
        sigma=node.get("gaussian_sigma", 2.0),
        normalized=node.get("normalized", True),
    )
    kept = (
        regions.first_rows(node.graph, shapes.squeeze(node.graph, x, [0]), count) for x in padded
    )
    return _listed(node, *kept)


@reads("MulticlassNms")
def _multiclass_nms(node: Node) -> list[Value]:
    _check_one_image(node)
    if len(node.inputs) != 2:
        raise ValueError("boxes of each class's own are not supported")
    node.expect(normalized=True, nms_eta=1.0)
    graph, (boxes, scores) = node.graph, node.inputs
    # As deltas of the corners from boxes of zeros, with variances of 1.
    priors = expand(graph, np.array([[[0]], [[1]]], "float32"), [2, *shape_of(boxes)[1:]])
    below = [
        float(np.nextafter(np.float32(node.get(x, 0.0)), np.float32(-np.inf)))
        for x in ("iou_threshold", "score_threshold")
    ]
    rows, count = regions.detections(
        graph,
        boxes,
        shapes.swap_last(graph, scores),
        priors,
        iou_threshold=below[0],
        score_threshold=below[1],
        top_k=node.get("nms_top_k", -1),
        keep_top_k=node.get("keep_top_k", -1),
        background=node.get("background_class", -1),
        coding="corners",
        dialect="ncnn",
    )
    if 1 in node.used:
        raise ValueError("its output of indices is not supported")
    rows = regions.first_rows(graph, shapes.squeeze(graph, rows, [0]), count)
    return _listed(node, rows, indexing.gather(graph, rows, np.array(0), 1))
