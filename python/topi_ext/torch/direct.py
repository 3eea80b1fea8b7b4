"""Calls on plain CPU tensors that go straight to their kernels.

torch's dispatcher and NumPy's checks take longer than a small kernel. Whatever is unusual or wrong
gives None here, and the registered operator then converts it or names the fault.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import tvm
from torch import Tensor, is_grad_enabled
from torch.autograd import forward_ad
from torch.compiler import is_compiling

from topi_ext.compute.detection.nms import BatchedNms, Nms
from topi_ext.core.operator import OPERATORS
from topi_ext.core.spec import Spec
from topi_ext.dialects.editing import cached_until_edited
from topi_ext.runtime import build, host, memory, threads
from topi_ext.runtime.call import settings_as_inputs
from topi_ext.runtime.validation import validator
from topi_ext.torch.library import SETTINGS

_WIDE = {torch.float32: "float32", torch.float64: "float64"}
_FLOATS = {**_WIDE, torch.float16: "float16"}
#: Past this many boxes, the usual call's steps are a negligible part of the time.
_SHORT = 2**16
#: Larger results and scratch space go by way of `runtime.memory`.
_SMALL_BYTES = 2**20


def applies(*tensors: Any) -> bool:
    """Whether the tensors are plain and dense, and nothing of torch's is watching the call."""
    if is_compiling():
        return False
    for tensor in tensors:
        if type(tensor) is not Tensor or not (tensor.is_cpu and tensor.is_contiguous()):
            return False
        if tensor.requires_grad and is_grad_enabled():
            return False
    return not (
        torch._C._is_tracing()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._are_functorch_transforms_active()
        or torch.autograd._profiler_enabled()
        or forward_ad._current_level >= 0
        or build.config_source.get()
    )


def pooled(name: str, data: Tensor, rois: Tensor, size: Any, *settings: Any) -> Tensor | None:
    try:
        size = size if type(size) is int else tuple(size)
        run = _pooler(name, data.shape, data.dtype, rois.shape, rois.dtype, size, *settings)
    except (TypeError, ValueError):
        return None
    return run and run(data, rois)


@cached_until_edited(typed=True)
def _pooler(
    name: str, shape: Sequence[int], dtype: Any, rows: Sequence[int], rows_dtype: Any, *values: Any
) -> Callable[[Tensor, Tensor], Tensor | None] | None:
    if dtype not in _FLOATS or rows_dtype not in _FLOATS or 0 in (*shape, *rows):
        return None
    operator = OPERATORS[name](**dict(zip(SETTINGS[name], values, strict=True)))
    specs = Spec(tuple(shape), _FLOATS[dtype]), Spec(tuple(rows), "float32")
    plan: Any = build.plan(operator, specs, host.cpu_target(), None)
    (result,), is_valid, narrow = (
        plan.outputs,
        validator((2, "float32")),
        rows_dtype != torch.float32,
    )
    is_small = max(math.prod(result.shape) * dtype.itemsize, plan.scratch) < _SMALL_BYTES
    empty, images = functools.partial(torch.empty, *result.shape, dtype=dtype), float(shape[0])

    def run(data: Tensor, rois: Tensor) -> Tensor | None:
        rois = rois.float() if narrow else rois
        if not is_valid(images, rois):
            return None
        if not is_small:
            memory.check_room(plan.scratch, "the kernel's scratch space")
        out = empty() if is_small else torch.from_numpy(memory.allocate(result))
        threads.run(plan.kernel, (data, rois, out), plan.work, torch.get_num_threads())
        return out

    return run


def kept(lists: Sequence[Tensor], threshold: Any, dialect: str) -> Tensor | None:
    """`nms`, or `batched_nms` if there are three lists."""
    boxes, scores = lists[:2]
    count = scores.numel()
    if (
        not 0 < count <= _SHORT
        or boxes.shape != (count, 4)
        or scores.shape != lists[-1].shape
        or scores.ndim != 1
    ):
        return None
    try:
        found = _suppressor(
            threshold, dialect, boxes.dtype, scores.dtype, *[x.dtype for x in lists[2:]]
        )
    except (TypeError, ValueError):
        return None
    if found is None or not found[0](math.inf, boxes, scores):
        return None
    keep, length = torch.empty(count, dtype=torch.int64), torch.empty((), dtype=torch.int64)
    threads.run(found[1], (*lists, found[2], keep, length), work=0)
    return keep.resize_(length.item())


@cached_until_edited(typed=True)
def _suppressor(threshold: float, dialect: str, *dtypes: Any) -> tuple[Any, Any, Any] | None:
    """The check of the boxes and scores, the kernel, and its `limits`."""
    if not ({*dtypes[:2]} <= {*_WIDE} and dtypes[2:] in ((), (torch.int64,))) or threshold is None:
        return None
    names = [_WIDE[dtype] for dtype in dtypes[:2]]
    kind = BatchedNms if dtypes[2:] else Nms
    operator, (limits,) = settings_as_inputs(kind(threshold, dialect=dialect), False, *names)
    lists = [Spec((0, 4), names[0]), Spec((0,), names[1]), Spec((0,), "int64")][: len(dtypes)]
    built = build.cached_kernel(operator, (*lists, Spec.of(limits)), host.cpu_target(), None)
    return validator((2, names[0]), (1, names[1])), built.function, tvm.runtime.tensor(limits)
