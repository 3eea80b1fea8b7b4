"""torchvision's NMS functions."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torchvision import ops

from topi_ext.ops import detection as on_arrays
from topi_ext.runtime import threads
from topi_ext.torch import direct, eager
from topi_ext.torch.errors import as_torchvisions


def nms(
    boxes: Tensor, scores: Tensor, iou_threshold: float, dialect: str = "torchvision"
) -> Tensor:
    """`torchvision.ops.nms`: the indices of the kept boxes, best first."""
    if not torch.jit.is_scripting():
        return _eagerly(nms, (boxes, scores), iou_threshold, dialect)
    return torch.ops.topi_ext.nms(boxes, scores, iou_threshold, dialect)


def batched_nms(
    boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float, dialect: str = "torchvision"
) -> Tensor:
    """`torchvision.ops.batched_nms`: boxes with different `idxs` leave each other alone."""
    if not torch.jit.is_scripting():
        if scores is None and not boxes.numel():  # torchvision looks no further.
            return boxes.new_empty(0, dtype=torch.int64)
        return _eagerly(batched_nms, (boxes, scores, idxs), iou_threshold, dialect)
    return torch.ops.topi_ext.batched_nms(boxes, scores, idxs, iou_threshold, dialect)


def _eagerly(
    function: Callable[..., Tensor], lists: Sequence[Any], threshold: Any, dialect: str
) -> Tensor:
    name = function.__name__
    kept = direct.kept(lists, threshold, dialect) if direct.applies(*lists) else None
    if kept is not None:
        return kept
    node = eager.as_node(function, *lists, threshold, dialect)
    if node is not None:
        return node
    if eager.exports_onnx(name, dialect):
        return getattr(ops, name)(*lists, threshold)
    # Quantized boxes and scores are compared as their integers.
    lists = [x.int_repr() if getattr(x, "is_quantized", False) else x for x in lists]
    return getattr(torch.ops.topi_ext, name)(*lists, threshold, dialect)


def _define(name: str, tensors: str) -> None:
    @as_torchvisions
    def forward(*arguments: Any) -> Tensor:
        *inputs, threshold, dialect = arguments
        if name == "batched_nms" and not inputs[0].numel():
            return inputs[0].new_empty(0, dtype=torch.int64)
        inputs = [tensor.detach().contiguous() for tensor in inputs]
        inputs[2:] = [classes.long() for classes in inputs[2:]]
        with threads.limit(1):  # One list is one thread's work.
            keep, count = getattr(on_arrays, name)(*inputs, threshold, dialect=dialect)
        return keep[: int(count)].clone()

    def shape(boxes: Tensor, *_: Any) -> Tensor:
        return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)

    schema = f"({tensors}, float iou_threshold, str dialect) -> Tensor"
    op = torch.library.custom_op(f"topi_ext::{name}", forward, mutates_args=(), schema=schema)
    op.register_fake(shape)


_define("nms", "Tensor boxes, Tensor scores")
_define("batched_nms", "Tensor boxes, Tensor scores, Tensor idxs")
