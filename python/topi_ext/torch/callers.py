"""The parts of torchvision's detectors that call NMS or paste masks, on our kernels."""

import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torchvision.models import detection
from torchvision.models.detection.roi_heads import paste_masks_in_image
from torchvision.ops import boxes as box_ops

from topi_ext.ops import crops
from topi_ext.runtime import threads
from topi_ext.torch.errors import as_torchvisions
from topi_ext.torch.suppression import batched_nms, nms


@torch.library.custom_op("topi_ext::paste_masks", mutates_args=())
def _paste_masks(masks: Tensor, boxes: Tensor, size: list[int], padding: int) -> Tensor:
    with threads.limit(torch.get_num_threads()):
        paste = as_torchvisions(lambda *x: crops.paste_masks(*x, padding=padding))
        return paste(masks.detach().contiguous(), boxes.detach().float().contiguous(), size)


@_paste_masks.register_fake
def _pasted_shape(masks: Tensor, boxes: Tensor, size: list[int], padding: int) -> Tensor:
    return masks.new_empty((masks.shape[0], *size))


def _pasted(masks: Tensor, boxes: Tensor, img_shape: tuple[int, int], padding: int = 1) -> Tensor:
    """torchvision's own code has the gradient, and what a trace needs to follow other sizes."""
    if (masks.requires_grad and torch.is_grad_enabled()) or torch.jit.is_tracing():
        return paste_masks_in_image(masks, boxes, img_shape, padding)
    size = [img_shape[0], img_shape[1]]
    return torch.ops.topi_ext.paste_masks(masks[:, 0].detach(), boxes.detach(), size, padding)[
        :, None
    ]


# TorchScript follows the attributes of a module, and of no other object.
_BOX_OPS = types.ModuleType(box_ops.__name__)
vars(_BOX_OPS).update(vars(box_ops), nms=nms, batched_nms=batched_nms)


def _on_our_kernels(method: Any) -> Callable[..., Any]:
    """torchvision's own code, in a copy of its module's globals: other models see no change."""
    scope = {**method.__globals__, "box_ops": _BOX_OPS, "paste_masks_in_image": _pasted}
    copy = types.FunctionType(method.__code__, scope, None, method.__defaults__, method.__closure__)
    copy.__annotations__ = method.__annotations__
    return copy


class RegionProposalNetwork(detection.rpn.RegionProposalNetwork):
    filter_proposals = _on_our_kernels(detection.rpn.RegionProposalNetwork.filter_proposals)


class RoIHeads(detection.roi_heads.RoIHeads):
    postprocess_detections = _on_our_kernels(detection.roi_heads.RoIHeads.postprocess_detections)


class RetinaNet(detection.RetinaNet):
    postprocess_detections = _on_our_kernels(detection.RetinaNet.postprocess_detections)


class FCOS(detection.FCOS):
    postprocess_detections = _on_our_kernels(detection.FCOS.postprocess_detections)


class SSD(detection.ssd.SSD):
    postprocess_detections = _on_our_kernels(detection.ssd.SSD.postprocess_detections)


class GeneralizedRCNNTransform(detection.transform.GeneralizedRCNNTransform):
    postprocess = _on_our_kernels(detection.transform.GeneralizedRCNNTransform.postprocess)


#: For `accelerate`: torchvision's classes, and ours that extend them.
CALLERS: dict[type, type] = {
    ours.__bases__[0]: ours
    for ours in (RegionProposalNetwork, RoIHeads, RetinaNet, FCOS, SSD, GeneralizedRCNNTransform)
}
