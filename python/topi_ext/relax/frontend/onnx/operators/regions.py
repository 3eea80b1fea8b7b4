"""ONNX's region operators and NMS."""

from topi_ext.relax import emitters
from topi_ext.relax.frontend.onnx.node import Node, reads
from topi_ext.relax.graph import regions
from topi_ext.relax.graph.values import Value


@reads("RoiAlign")
def _roi_align(node: Node) -> Value:
    modes = ("half_pixel", "output_half_pixel")[:: 1 if node.opset >= 16 else -1]
    aligned = node.choice("coordinate_transformation_mode", *modes) == "half_pixel"
    mode, (data, corners, images) = node.choice("mode", "avg", "max"), node.inputs
    return emitters.roi_align(
        node.graph.tensor(data),
        node.graph.tensor(regions.as_rois(node.graph, images, corners)),
        (node.get("output_height", 1), node.get("output_width", 1)),
        node.get("spatial_scale", 1.0),
        node.get("sampling_ratio", 0),
        aligned,
        mode=mode,
        dialect="onnx",
    )


@reads("MaxRoiPool")
def _max_roi_pool(node: Node) -> Value:
    settings = node.get("pooled_shape"), node.get("spatial_scale", 1.0)
    data, rois = map(node.graph.tensor, node.inputs)
    return emitters.roi_pool(data, rois, *settings, dialect="onnx")


@reads("SpaceToDepth")
def _space_to_depth(node: Node) -> Value:
    dialects = {"DCR": "space_to_depth", "CRD": "pixel_unshuffle"}
    dialect = dialects[node.choice("mode", *dialects)]
    return emitters.reorg(node.graph.tensor(node.data), node.get("blocksize"), dialect=dialect)


@reads("NonMaxSuppression")
def _non_max_suppression(node: Node) -> Value:
    box_format = "center" if node.flag("center_point_box") else "corners"
    boxes, scores, most, iou, score = map(node.optional, range(5))
    return regions.nms_by_class(node.graph, boxes, scores, most, iou, score, box_format)
