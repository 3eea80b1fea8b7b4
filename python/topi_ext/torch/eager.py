"""What a function does in Python before it reaches its operator. TorchScript sees none of this."""

import numbers
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from topi_ext.runtime.arrays import check_no_tangent
from topi_ext.torch.errors import BadType, BadValue


def as_node(function: Callable[..., Any], *arguments: Any) -> Any:
    """Under `torch.fx.symbolic_trace`, one node that calls `function`. Otherwise None."""
    for argument in arguments:
        for item in argument if isinstance(argument, list | tuple) else [argument]:
            if isinstance(item, fx.Proxy):
                return item.tracer.create_proxy("call_function", function, arguments, {})
    return None


def exports_onnx(name: str, dialect: str, usual: str = "torchvision") -> bool:
    """Whether to call torch's own operator, which both ONNX exporters know."""
    exporting = torch.onnx.is_in_onnx_export()
    if exporting and dialect != usual:
        raise BadValue(f"{name} exports to ONNX only in dialect {usual}, got {dialect}")
    return exporting


def without_tangents(**tensors: Any) -> None:
    for name, tensor in tensors.items():
        if isinstance(tensor, Tensor):
            check_no_tangent(name, tensor)


def pair(size: Any) -> list[Any]:
    sizes = (
        list(size) if isinstance(size, Sequence) or getattr(size, "ndim", False) else [size, size]
    )
    return [*map(python_int, sizes)]


def python_int(number: Any) -> Any:
    """A NumPy integer as Python's. A symbolic or a traced size stays as it is."""
    return (
        int(number) if type(number) is not int and isinstance(number, numbers.Integral) else number
    )


def check_boxes(boxes: Any, columns: int = 4) -> None:
    """The shapes of a list's tensors. Those of a single one are the operator's to check."""
    if isinstance(boxes, Tensor):
        return
    if not isinstance(boxes, list | tuple) or not all(isinstance(b, Tensor) for b in boxes):
        raise BadType(
            f"boxes must be a (K, {columns + 1}) tensor or a list of (L, {columns}) tensors, "
            "one for each image; "
            f"got {type(boxes).__name__}"
        )
    if not boxes:
        raise BadValue("a list of boxes must have a tensor for each image; got an empty list")
    for image, rows in enumerate(boxes):
        if rows.ndim != 2 or (not torch.jit.is_tracing() and rows.shape[1] != columns):
            raise BadValue(
                f"boxes[{image}] must have shape (L, {columns}); got {tuple(rows.shape)}"
            )
