"""ncnn's region operators and detection heads. A list of boxes is of one image."""

import math

import numpy as np

from topi_ext.relax import emitters
from topi_ext.relax.frontend.ncnn.layer import UNSET, Layer, reads
from topi_ext.relax.graph import indexing, reductions, regions, shapes
from topi_ext.relax.graph.elementwise import apply, convert
from topi_ext.relax.graph.values import Value, shape_of

#: The layers whose result has a row for each thing that they choose.
SELECTIONS = ("DetectionOutput", "Proposal", "YoloDetectionOutput", "Yolov3DetectionOutput")
#: The layers that take one box in ncnn. Here each box becomes an entry of the batch.
POOLINGS = ("PSROIPooling", "ROIAlign", "ROIPooling")


def _check_one_image(layer: Layer) -> None:
    images = shape_of(layer.data)[0]
    layer.graph.require(
        layer.graph.equal(images, 1), "it takes a batch of one image, got {}", images
    )


@reads(*POOLINGS)
def _pooling(layer: Layer) -> Value:
    _check_one_image(layer)
    graph, kind = layer.graph, layer.line.kind
    *counts, _ = shape_of(layer.inputs[1])
    corners = shapes.reshape(graph, layer.inputs[1], [math.prod(counts), 4], False)
    data, rois = map(graph.tensor, (layer.image(), shapes.pad(graph, corners, {1: (1, 0)})))
    if kind == "PSROIPooling":
        bins = layer.get(1, 7), layer.get(0, 7)
        return emitters.ps_roi_pool(data, rois, bins, layer.get(2, 0.0625), dialect="ncnn")
    settings = (layer.get(1, 0), layer.get(0, 0)), layer.get(2, 1.0)
    if kind == "ROIPooling":
        return emitters.roi_pool(data, rois, *settings, dialect="ncnn")
    dialect = layer.choice(5, ("ncnn_v0", "ncnn"))
    return emitters.roi_align(
        data, rois, *settings, layer.get(3, 0), bool(layer.get(4, 0)), dialect=dialect
    )


@reads("Proposal")
def _proposal(layer: Layer) -> Value:
    _check_one_image(layer)
    graph, stride = layer.graph, layer.get(0, 16)
    if layer.get(1, 16) != stride:
        raise ValueError("anchors whose base size is not the stride are not supported")
    info = shapes.reshape(graph, layer.inputs[2], [1, 3], False)
    limits = layer.get(4, 0.7), layer.get(2, 6000), layer.get(3, 300), layer.get(5, 16)
    scores, deltas, info = map(graph.tensor, (*layer.inputs[:2], info))
    rois = emitters.proposal(
        scores, deltas, info, (8, 16, 32), (0.5, 1, 2), stride, *limits, dialect="ncnn"
    )
    images, corners = shapes.split(graph, rois, 1, [1, 4])
    kept = indexing.compress(
        graph, corners, apply(graph, "greater_equal", shapes.squeeze(graph, images, [1]), 0), 0
    )
    return shapes.unsqueeze(graph, kept, [0, 2])


@reads("PriorBox")
def _prior_box(layer: Layer) -> Value:
    for key in (14, 15):
        layer.refuse(key, "mmdetection's form")
    pixels, steps = (
        [layer.get(10, 0), layer.get(9, 0)],
        [layer.get(12, -233.0), layer.get(11, -233.0)],
    )
    if UNSET in pixels:
        if len(layer.inputs) < 2:
            raise ValueError("MXNet's form, which has no image, is not supported")
        pixels = [
            a if a != UNSET else b
            for a, b in zip(pixels, shape_of(layer.inputs[1])[2:], strict=True)
        ]
    priors = regions.prior_boxes(
        layer.graph,
        shape_of(layer.image())[2:],
        pixels,
        min_sizes=layer.floats(0),
        max_sizes=layer.floats(1),
        ratios=layer.floats(2),
        flip=bool(layer.get(7, 1)),
        clip=bool(layer.get(8, 0)),
        step=None if steps == [UNSET] * 2 else steps,
        offset=layer.get(13, 0.0),
        variances=[layer.get(3 + n, usual) for n, usual in enumerate((0.1, 0.1, 0.2, 0.2))],
        dialect="ncnn",
    )
    return shapes.unsqueeze(layer.graph, priors, [0])


@reads("DetectionOutput")
def _detection_output(layer: Layer) -> Value:
    _check_one_image(layer)
    if layer.get(0, 0) == UNSET:
        raise ValueError("MXNet's form is not supported")
    rows, count = regions.detections(
        layer.graph,
        *layer.inputs,
        iou_threshold=layer.get(1, 0.05),
        top_k=layer.get(2, 300),
        keep_top_k=layer.get(3, 100),
        score_threshold=layer.get(4, 0.5),
        dialect="ncnn",
    )
    return regions.first_rows(layer.graph, rows, count, 1)


@reads("YoloDetectionOutput", "Yolov3DetectionOutput")
def _yolo_detection_output(layer: Layer) -> Value:
    """Each box has its best class, counted from 1, and NMS does not tell classes apart."""
    _check_one_image(layer)
    graph, count, sides, heads = (
        layer.graph,
        layer.get(1, 5),
        np.reshape(layer.floats(4), (-1, 2)),
        [],
    )
    for n, data in enumerate(layer.inputs):
        if layer.line.kind == "YoloDetectionOutput":
            heads.append(regions.yolo_rows(graph, data, sides[:count], 1, softmax=True))
            continue
        anchors, scale = (
            sides[np.array(layer.floats(5)[n * count :][:count], "int64")],
            layer.floats(6)[n],
        )
        # The image's size is cut to a whole number.
        cells = shape_of(data)[2:] if scale % 1 else [1, 1]
        strides = [int(np.float32(scale) * int(size)) / int(size) for size in cells]
        heads.append(regions.yolo_rows(graph, data, anchors, strides, dialect="ncnn"))
    rows = shapes.squeeze(graph, shapes.concat(graph, heads, 1), [0])
    boxes, _, scores = shapes.split(graph, rows, 1, [4, 1, layer.get(0, 20)])
    best = reductions.reduce(graph, scores, "max", [1], False)
    least = float(np.nextafter(np.float32(layer.get(2, 0.01)), np.float32(-np.inf)))
    boxes, best = map(graph.tensor, (boxes, best))
    kept = regions.first_rows(
        graph,
        *emitters.nms(boxes, best, layer.get(3, 0.45), score_threshold=least, box_format="center"),
    )
    boxes, scores, best = (indexing.gather(graph, x, kept, 0) for x in (boxes, scores, best))
    labels = convert(graph, indexing.arg_reduce(graph, scores, "max", 1, False), "float32")
    columns = (
        apply(graph, "add", labels, 1),
        shapes.unsqueeze(graph, best, [1]),
        regions.to_corners(graph, boxes),
    )
    return shapes.unsqueeze(graph, shapes.concat(graph, columns, 1), [0])
