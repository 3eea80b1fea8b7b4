"""A torchvision Faster R-CNN as one Relax function."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import torch
import tvm
import tvm_ffi
from torch import Tensor, nn
from torchvision.models import detection
from tvm import ir, relax

from topi_ext.core import checks
from topi_ext.models import faster_rcnn
from topi_ext.relax import emitters
from topi_ext.relax.frontend.torch import from_exported_program
from topi_ext.relax.graph import shapes
from topi_ext.relax.graph.builder import GraphBuilder
from topi_ext.relax.graph.values import Value, shape_of
from topi_ext.torch.detector_checks import check_detector, has_hooks

MAX_IMAGE_SIDE = 16384

#: torchvision drops detections with a shorter side than this.
_MIN_DETECTION_SIDE = 1e-2
_TO_NHWC, _TO_NCHW = [0, 2, 3, 1], [0, 3, 1, 2]


def import_detector(model: nn.Module, image_size: checks.Size) -> tvm.IRModule:
    """The unbuilt module behind `compile_detector`, free of any target, with the weights inside.

    Its function `main` takes a (channels, height, width) float32 image. It returns boxes (D, 4),
    scores (D,), labels (D,) and the count of the rows in use. D is the model's most detections.
    """
    check_detector(model)
    size = checks.pair("image_size", image_size, MAX_IMAGE_SIDE)
    if not all(tensor.is_cpu for tensor in model.state_dict().values()):
        model = copy.deepcopy(model).cpu()
    image = relax.Var("image", relax.TensorType((_channels(model), *size), "float32"))
    builder = relax.BlockBuilder()
    with builder.function("main", [image]), torch.no_grad():
        with builder.dataflow():
            graph = GraphBuilder(builder)
            outputs = relax.Tuple(_forward(graph, model, image, size))
            result = builder.emit_output(graph.finish(outputs))
        builder.emit_func_output(result)
    return builder.finalize()


def _channels(model: Any) -> int:
    """One mean and one deviation serve any number of channels, so the backbone decides then."""
    stated = max(len(model.transform.image_mean), len(model.transform.image_std))
    layers = (layer for layer in model.backbone.modules() if isinstance(layer, nn.Conv2d))
    return stated if stated > 1 else next((layer.in_channels for layer in layers), 1)


def _forward(graph: GraphBuilder, model: Any, image: Value, size: Sequence[int]) -> list[Value]:
    rpn, heads, pool = model.rpn, model.roi_heads, model.roi_heads.box_roi_pool
    blank, _ = model.transform([torch.zeros(shape_of(image))])
    resized = tuple(blank.image_sizes[0])
    mean, deviation = (
        torch.as_tensor(values).float().numpy()
        for values in (model.transform.image_mean, model.transform.image_std)
    )
    batch = faster_rcnn.prepare(graph, image, mean, deviation, resized, blank.tensors.shape[2:])

    trunk = _Trunk(model)
    outputs = [shapes.transpose(graph, x, _TO_NHWC) for x in _inline(graph, trunk, batch)]
    features, logits, deltas = (outputs[n::3] for n in range(3))
    grids = [torch.empty(1, 0, *shape_of(level)[1:3]) for level in features]
    counts = [math.prod(shape_of(level)) for level in logits]
    anchors = [level.numpy() for level in rpn.anchor_generator(blank, grids)[0].split(counts)]
    limits = rpn.min_size, rpn.score_thresh, rpn.nms_thresh, rpn.post_nms_top_n()
    rules = _selection(rpn.box_coder, resized, *limits)
    levels = list(zip(anchors, logits, deltas, strict=True))
    rois = faster_rcnn.propose(graph, levels, rules, rpn.pre_nms_top_n())

    maps = [x for name, x in zip(trunk.names, features, strict=True) if name in pool.featmap_names]
    pooled = emitters.multiscale_roi_align(
        maps,
        rois,
        pool.output_size,
        pool.scales or [2.0 ** round(math.log2(shape_of(x)[1] / resized[0])) for x in maps],
        pool.sampling_ratio,
        getattr(pool, "aligned", False),
        canonical_size=pool.canonical_scale,
        canonical_level=pool.canonical_level,
        dialect=getattr(pool, "dialect", "torchvision"),
        layout="NHWC",
    )
    head = heads.box_head
    plain = type(head) is detection.faster_rcnn.TwoMLPHead and type(head.fc6) is nn.Linear
    if plain and not any(has_hooks(layer) or "forward" in vars(layer) for layer in head.modules()):
        head = _reading_channels_last(head, shape_of(pooled)[-1])
    else:
        pooled = shapes.transpose(graph, pooled, _TO_NCHW)
    scores, shifts = _inline(graph, nn.Sequential(head, heads.box_predictor), pooled)
    limits = _MIN_DETECTION_SIDE, heads.score_thresh, heads.nms_thresh, heads.detections_per_img
    rules = _selection(heads.box_coder, resized, *limits)
    return faster_rcnn.detect(graph, rois, scores, shifts, rules, size)


class _Trunk(nn.Module):
    """Gives each level's features, logits and deltas in turn."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.backbone, self.head = model.backbone, model.rpn.head
        names: list[str] = []
        # Export restores a module's attributes afterwards, so the names are noted in a closure.
        self.note, self.noted = names.extend, names.copy

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(self.noted()))

    def forward(self, batch: Tensor) -> tuple[Tensor, ...]:
        features = self.backbone(batch)
        features = {"0": features} if isinstance(features, Tensor) else features
        self.note(features)
        levels = list(features.values())
        return sum(zip(levels, *self.head(levels), strict=True), ())


def _reading_channels_last(head: Any, channels: int) -> nn.Module:
    """Reordering the first layer's weights spares transposing the pooled features."""
    head = copy.deepcopy(head)
    weight = head.fc6.weight.unflatten(1, (channels, -1))
    head.fc6.weight = nn.Parameter(weight.transpose(1, 2).flatten(1))
    return head


def _inline(graph: GraphBuilder, network: nn.Module, data: Value) -> list[Value]:
    """Add the network's layers to the function that is being built, and give its outputs."""
    mod = from_exported_program(torch.export.export(network, (torch.zeros(shape_of(data)),)))
    builder, main = graph.blocks, mod["main"]
    meanings = {main.params[0]: data}
    for name, kernel in mod.functions_items():
        if name.name_hint != "main":
            meanings[name] = builder.add_func(kernel, name.name_hint)
    swaps = [(kind, lambda name: meanings.get(name, name)) for kind in (ir.Var, ir.GlobalVar)]
    for block in main.body.blocks:
        for binding in block.bindings:
            meanings[binding.var] = builder.emit(tvm_ffi.structural_map(binding.value, swaps))
    return list(builder.lookup_binding(meanings[main.body.body]).fields)


def _selection(coder: Any, *settings: Any) -> faster_rcnn.Selection:
    return faster_rcnn.Selection(coder.weights, coder.bbox_xform_clip, *settings)
