"""The base classes of gradients, which are operators themselves.

`<name>_grad` takes the gradient of the result, and then the arguments of `<name>`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from tvm import te

from topi_ext.compute.sampling.backward import backward
from topi_ext.compute.sampling.region import RegionOperator
from topi_ext.core import checks
from topi_ext.core.operator import OPERATORS, Operator
from topi_ext.core.spec import Input, Spec


def gradient_of(operator: Operator) -> Gradient:
    if f"{operator.name}_grad" not in OPERATORS:
        raise ValueError(f"{operator.name} has no gradient")
    return cast(Gradient, OPERATORS[f"{operator.name}_grad"](**operator.settings()))


class Gradient(Operator):
    """Listed before an operator as a base class, it takes that operator's settings."""

    prefers_channels_last = False

    @property
    def forward(self) -> Operator:
        return OPERATORS[self.name.removesuffix("_grad")](**self.settings())

    @property
    def reads_maps(self) -> bool:
        """If not, a map is given for its sizes alone, and one with no channels will do."""
        return False

    @classmethod
    def bind(cls, arguments: Sequence[Any], keywords: dict[str, Any]) -> tuple[Operator, list[Any]]:
        forward, tensors = OPERATORS[cls.name.removesuffix("_grad")].bind(arguments[1:], keywords)
        return gradient_of(forward), [arguments[0], *tensors]

    def arguments(self, inputs: Sequence[Any]) -> tuple[Any, ...]:
        return inputs[0], *self.forward.arguments(inputs[1:])

    def keywords(self, inputs: Sequence[Any]) -> dict[str, Any]:
        return self.forward.keywords(inputs[1:])

    @property
    def differentiated(self) -> list[int]:
        """For each output, the place of the forward input whose gradient it is."""
        return [n for n, given in enumerate(self.forward.inputs) if not given.is_converted]

    def keeps_axes(self, output: int) -> bool:
        return self.inputs[1 + self.differentiated[output]].keeps_axes

    def example_specs(self, channels: int) -> tuple[Spec, ...]:
        specs = self.forward.example_specs(channels)
        return *self.forward.outputs(*specs), *specs

    def check_values(self, *arrays: np.ndarray) -> None:
        self.forward.check_values(*arrays[1:])

    def _check_grad(self, grad: Spec, inputs: Sequence[Spec]) -> None:
        (result,) = self.forward.outputs(*inputs)
        sizes = zip(grad.shape, result.shape, strict=False)
        known = [(a, b) for a, b in sizes if isinstance(a, int) and isinstance(b, int)]
        if len(grad.shape) != len(result.shape) or any(a != b for a, b in known):
            raise ValueError(f"grad must have the result's shape, {result.shape}; got {grad.shape}")
        if grad.dtype != result.dtype:
            raise TypeError(f"grad must have the result's dtype, {result.dtype}; got {grad.dtype}")


class PointGradient(Gradient):
    """Of an operator that samples at points: a gradient for each input that holds floats."""

    pattern = "stagewise"
    #: As `Input.dims`, for the forward operator's result.
    result_dims: Any

    @functools.cached_property
    def inputs(self) -> tuple[Input, ...]:
        return Input("grad", self.result_dims, "map"), *self.forward.inputs

    def outputs(self, *inputs: Spec) -> tuple[Spec, ...]:
        self._check_grad(inputs[0], inputs[1:])
        return tuple(inputs[1 + n] for n in self.differentiated)

    def work(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> int:
        return 2 * self.forward.work(inputs[1:], inputs[:1])


class RegionGradient(Gradient, RegionOperator):
    pattern = "pooling_backward"
    tensor_arguments = 3

    @functools.cached_property
    def inputs(self) -> tuple[Input, ...]:
        return Input("grad", ("boxes", None, None, None), "map"), *self.forward.inputs

    def outputs(self, *inputs: Spec) -> tuple[Spec, ...]:
        grad, *maps, rois = inputs
        depth = checks.feature_map("grad", grad, self.layout)[1] * self.channel_groups

        def with_channels(data: Spec) -> Spec:
            images, channels, *plane = checks.feature_map("data", data, self.layout)
            if self.reads_maps or not isinstance(channels, int) or channels:
                return data
            return Spec(checks.to_layout((images, depth, *plane), self.layout), data.dtype)

        specs = tuple(map(with_channels, maps))
        self._check_grad(grad, (*specs, rois))
        return specs

    def declare(self, *inputs: te.Tensor) -> Sequence[te.Tensor]:
        grad, *maps, rois = inputs
        geometry = self.geometry(*maps, rois)
        return backward(grad, maps, geometry, self.samples, self.layout, self.annotation())

    @property
    def samples(self) -> tuple[int, int]:
        """How many samples a bin takes along each axis, where the settings fix that."""
        ratio = max(self.settings().get("sampling_ratio", 1), 1)
        return self.settings().get("spatial_bins", (ratio, ratio))

    def work(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> int:
        return 16 * math.prod(inputs[0].shape) + sum(math.prod(spec.shape) for spec in outputs)
