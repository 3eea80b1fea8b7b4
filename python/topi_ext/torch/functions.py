"""torchvision's region functions, with a `dialect` argument added.

TorchScript compiles these, so they have no keyword-only arguments, and leave Python to `_eagerly`.
"""

from collections.abc import Callable
from typing import Any, Union

import torch
from torch import Tensor
from torch.jit.annotations import BroadcastingList2
from torchvision import ops

from topi_ext.torch import direct, eager, quantized
from topi_ext.torch.errors import BadValue

#: (K, 5) rows of image index, x1, y1, x2, y2; or for each image, (L, 4) rows without the index.
Boxes = Union[Tensor, list[Tensor]]  # noqa: UP007 (TorchScript cannot look up the other spelling)


def roi_align(
    input: Tensor,
    boxes: Boxes,
    output_size: BroadcastingList2[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    dialect: str = "torchvision",
) -> Tensor:
    """`torchvision.ops.roi_align`: (N, C, H, W) features give (K, C, *output_size).

    The result has the dtype of `input`, and is channels-last if `input` is.
    """
    if not torch.jit.is_scripting():
        return _eagerly(
            roi_align, input, boxes, output_size, spatial_scale, sampling_ratio, aligned, dialect
        )
    return torch.ops.topi_ext.roi_align(
        input, as_rois(boxes), output_size, spatial_scale, sampling_ratio, aligned, dialect
    )


def roi_pool(
    input: Tensor,
    boxes: Boxes,
    output_size: BroadcastingList2[int],
    spatial_scale: float = 1.0,
    dialect: str = "torchvision",
) -> Tensor:
    """`torchvision.ops.roi_pool`: (N, C, H, W) features give (K, C, *output_size)."""
    if not torch.jit.is_scripting():
        return _eagerly(roi_pool, input, boxes, output_size, spatial_scale, dialect)
    return torch.ops.topi_ext.roi_pool(input, as_rois(boxes), output_size, spatial_scale, dialect)


def ps_roi_pool(
    input: Tensor,
    boxes: Boxes,
    output_size: BroadcastingList2[int],
    spatial_scale: float = 1.0,
    dialect: str = "torchvision",
) -> Tensor:
    """`torchvision.ops.ps_roi_pool`: C / (height * width) channels come out."""
    if not torch.jit.is_scripting():
        return _eagerly(ps_roi_pool, input, boxes, output_size, spatial_scale, dialect)
    return torch.ops.topi_ext.ps_roi_pool(
        input, as_rois(boxes), output_size, spatial_scale, dialect
    )


def ps_roi_align(
    input: Tensor,
    boxes: Boxes,
    output_size: BroadcastingList2[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    dialect: str = "torchvision",
) -> Tensor:
    """`torchvision.ops.ps_roi_align`, which no other engine has: C / (height * width) channels."""
    if dialect != "torchvision":
        raise BadValue(f"dialect must be torchvision for ps_roi_align; got {dialect}")
    if not torch.jit.is_scripting():
        return _eagerly(ps_roi_align, input, boxes, output_size, spatial_scale, sampling_ratio)
    return torch.ops.topi_ext.ps_roi_align(
        input, as_rois(boxes), output_size, spatial_scale, sampling_ratio
    )


def roi_align_rotated(
    input: Tensor,
    boxes: Boxes,
    output_size: BroadcastingList2[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = True,
    clockwise: bool = False,
    dialect: str = "detectron2",
) -> Tensor:
    """`topi_ext.roi_align_rotated`, with a gradient. A box is cx, cy, width, height and angle."""
    if not torch.jit.is_scripting():
        settings = spatial_scale, sampling_ratio, aligned, clockwise, dialect
        return _eagerly(roi_align_rotated, input, boxes, output_size, *settings)
    return torch.ops.topi_ext.roi_align_rotated(
        input,
        as_rois(boxes),
        output_size,
        spatial_scale,
        sampling_ratio,
        aligned,
        clockwise,
        dialect,
    )


def as_rois(boxes: Boxes) -> Tensor:
    """Float32 rows with an image index, which half precision could not hold for a large batch."""
    if isinstance(boxes, Tensor):
        return boxes.detach().float()
    rows: list[Tensor] = []
    for image, given in enumerate(boxes):
        corners = given.detach().float()
        rows.append(torch.cat([torch.full_like(corners[:, :1], image), corners], dim=1))
    return torch.cat(rows)


def _eagerly(
    function: Callable[..., Tensor], data: Any, boxes: Any, size: Any, *settings: Any
) -> Tensor:
    name = function.__name__
    if direct.applies(data, boxes):
        result = direct.pooled(name, data, boxes, size, *settings)
        if result is not None:
            return result
    node = eager.as_node(function, data, boxes, size, *settings)
    if node is not None:
        return node
    eager.check_boxes(boxes, 5 if name == "roi_align_rotated" else 4)
    size, settings = eager.pair(size), tuple(map(eager.python_int, settings))
    *shared, dialect = settings if isinstance(settings[-1], str) else (*settings, "torchvision")
    if name != "roi_align_rotated" and eager.exports_onnx(name, dialect):
        return getattr(ops, name)(data, boxes, size, *shared)
    if name == "roi_align" and getattr(data, "is_quantized", False):
        return quantized.roi_align(data, boxes, size, *settings)
    eager.without_tangents(input=data)
    return getattr(torch.ops.topi_ext, name)(data, as_rois(boxes), size, *settings)
