"""The region operators as `torch.library` operators, in the namespace `topi_ext`.

Each takes the arguments of the array function of its name. Sums are float32 whatever the features'
dtype, which the result keeps: that is what torchvision does under autocast, so autocast needs no
rule here.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor

from topi_ext.compute.sampling.gradient import RegionGradient, gradient_of
from topi_ext.compute.sampling.region import RegionOperator
from topi_ext.core.operator import OPERATORS, Operator
from topi_ext.runtime import threads
from topi_ext.runtime.call import call, configure
from topi_ext.runtime.contract import in_nhwc, permuted_inputs, permuted_results
from topi_ext.torch.errors import as_torchvisions

_BINS = {"pooled_size": "SymInt[]", "spatial_scale": "float"}
_SAMPLES = {"sampling_ratio": "int", "aligned": "bool"}

#: For each operator, the settings that follow its tensors, with their types in torch's schemas.
SETTINGS: dict[str, dict[str, str]] = {
    "roi_pool": {**_BINS, "dialect": "str"},
    "roi_align": {**_BINS, **_SAMPLES, "dialect": "str"},
    "ps_roi_pool": {**_BINS, "dialect": "str"},
    "ps_roi_align": {**_BINS, "sampling_ratio": "int"},
    "roi_align_rotated": {**_BINS, **_SAMPLES, "clockwise": "bool", "dialect": "str"},
    "multiscale_roi_align": {
        "pooled_size": "SymInt[]",
        "spatial_scales": "float[]",
        **_SAMPLES,
        "canonical_size": "float",
        "canonical_level": "int",
        "dialect": "str",
    },
}


@as_torchvisions
def run(operator: Operator, tensors: Sequence[Tensor], channels_last: bool = False) -> list[Tensor]:
    """The operator's results, computed on as many threads as torch uses."""
    inputs = [tensor.detach() for tensor in tensors]
    if channels_last:
        operator, inputs = in_nhwc(operator), permuted_inputs(operator, inputs, torch.permute)
    with threads.limit(torch.get_num_threads()):
        results = call(operator, [tensor.contiguous() for tensor in inputs])
    results = results if isinstance(results, tuple) else (results,)
    results = permuted_results(operator, results, torch.permute) if channels_last else results
    # Detached, so that autograd does not take a result for a view and forbid changing it in place.
    return [result.detach() for result in results]


def is_channels_last(data: Tensor) -> bool:
    return not data.is_contiguous() and data.is_contiguous(memory_format=torch.channels_last)


def empty(like: Tensor, shape: Sequence[int], channels_last: bool) -> Tensor:
    order = torch.channels_last if channels_last else torch.contiguous_format
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=order)


@functools.lru_cache(maxsize=1024)
def _gradient(operator: str, bins: tuple[int, ...]) -> RegionGradient:
    forward = dataclasses.replace(Operator.from_json(operator), **{"pooled_size": bins})
    return cast(RegionGradient, gradient_of(forward))


@torch.library.custom_op("topi_ext::region_gradient", mutates_args=())
def region_gradient(
    grad: Tensor, maps: list[Tensor], rois: Tensor, operator: str, channels_last: bool
) -> list[Tensor]:
    """The gradient of each map. `operator` is the forward one in JSON, and `grad` has its bins."""
    return run(_gradient(operator, tuple(grad.shape[2:])), (grad, *maps, rois), channels_last)


@region_gradient.register_fake
def _gradient_shapes(
    grad: Tensor, maps: list[Tensor], rois: Tensor, operator: str, channels_last: bool
) -> list[Tensor]:
    sensitive = _gradient(operator, (1, 1)).position_sensitive
    channels = grad.shape[1] * (grad.shape[2] * grad.shape[3] if sensitive else 1)
    return [empty(grad, (m.shape[0], channels, *m.shape[2:]), channels_last) for m in maps]


def _define(name: str, settings: dict[str, str]) -> None:
    several = "spatial_scales" in settings
    sensitive = cast("type[RegionOperator]", OPERATORS[name]).position_sensitive

    @as_torchvisions
    def bind(features: Any, values: Sequence[Any]) -> tuple[RegionOperator, list[Tensor]]:
        hashable = (tuple(value) if isinstance(value, list) else value for value in values)
        operator = configure(OPERATORS[name], **dict(zip(settings, hashable, strict=True)))
        return cast(RegionOperator, operator), features if several else [features]

    def forward(features: Any, rois: Tensor, *values: Any) -> Tensor:
        operator, maps = bind(features, values)
        return run(operator, (*maps, rois), is_channels_last(maps[0]))[0]

    def shape(features: Any, rois: Tensor, bins: Sequence[Any], *_: Any) -> Tensor:
        data = features[0] if several else features
        channels = data.shape[1] // (bins[0] * bins[1] if sensitive else 1)
        return empty(data, (rois.shape[0], channels, *bins), is_channels_last(data))

    def remember(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
        features, rois, _, *values = inputs  # The bins may be symbolic.
        operator, maps = bind(features, [1, *values])
        ctx.operator, ctx.channels_last = operator.to_json(), is_channels_last(maps[0])
        if not _gradient(ctx.operator, (1, 1)).reads_maps:
            # Maps with no channels carry the sizes, and let the real ones be freed.
            maps = [data.new_empty((data.shape[0], 0, *data.shape[2:])) for data in maps]
        ctx.save_for_backward(rois, *maps)

    def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        rois, *maps = ctx.saved_tensors
        grads = region_gradient(grad, maps, rois, ctx.operator, ctx.channels_last)
        return grads if several else grads[0], None, *(None for _ in settings)

    first = "Tensor[] features" if several else "Tensor data"
    rest = ", ".join(f"{kind} {setting}" for setting, kind in settings.items())
    schema = f"({first}, Tensor rois, {rest}) -> Tensor"
    op = torch.library.custom_op(f"topi_ext::{name}", forward, mutates_args=(), schema=schema)
    op.register_fake(shape)
    op.register_autograd(backward, setup_context=remember)


for _name, _settings in SETTINGS.items():
    _define(_name, _settings)
