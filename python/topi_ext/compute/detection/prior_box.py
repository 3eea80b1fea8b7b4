"""SSD's default boxes: a few around the centre of each cell of a map."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np
from tvm import te, tirx

from topi_ext.compute.arithmetic import (
    Expr,
    clamp,
    constants,
    real,
)
from topi_ext.compute.declaration import declares
from topi_ext.core import checks
from topi_ext.core.operator import Operator
from topi_ext.core.roles import Role, stage
from topi_ext.core.spec import Input, Spec, Tensor, as_index
from topi_ext.dialects.tables import (
    PRIOR_BOX,
)


@dataclass(frozen=True)
class PriorBox(Operator):
    name = "prior_box"
    pattern = "stagewise"
    tensor_arguments = 2

    min_sizes: Sequence[float]
    max_sizes: Sequence[float] = ()
    ratios: Sequence[float] = ()
    _: KW_ONLY
    flip: bool = True
    clip: bool = False
    step: float | Sequence[float] | None = None
    offset: float = 0.5
    variances: Sequence[float] = (0.1, 0.1, 0.2, 0.2)
    dialect: str = "openvino"

    def __post_init__(self) -> None:
        checks.choice("dialect", self.dialect, PRIOR_BOX)
        self._normalise(
            min_sizes=checks.factors("min_sizes", self.min_sizes),
            max_sizes=checks.factors("max_sizes", self.max_sizes, 0),
            ratios=checks.factors("ratios", self.ratios, 0),
            flip=checks.flag("flip", self.flip),
            clip=checks.flag("clip", self.clip),
            step=None if self.step is None else checks.both_axes("step", self.step),
            offset=checks.number("offset", self.offset),
            variances=checks.factors("variances", self.variances, 4, 4),
        )
        if len(self.max_sizes) not in (0, len(self.min_sizes)):
            raise ValueError("max_sizes must be empty, or have a size for each of min_sizes")

    @functools.cached_property
    def inputs(self) -> tuple[Input, ...]:
        axes = "images", "channels", "height", "width"
        return tuple(
            Input(name, tuple(f"{name}_{axis}" for axis in axes), "floats", keeps_axes=True)
            for name in ("data", "image")
        )

    def _sides(self) -> list[float]:
        """The width and the height of each box of a cell."""
        ratios: list[float] = []
        for ratio in self.ratios:
            is_repeat = any(abs(ratio - other) < 1e-6 for other in (1, *ratios))
            if not (is_repeat and PRIOR_BOX[self.dialect].skips_repeats):
                ratios += [ratio, 1 / ratio][: 1 + self.flip]
        sides: list[float] = []
        for n, size in enumerate(self.min_sizes):
            sides += [size] * 2 + [math.sqrt(size * x) for x in self.max_sizes[n : n + 1]] * 2
            sides += [size * ratio**power for ratio in ratios for power in (0.5, -0.5)]
        return sides

    def outputs(self, *inputs: Spec) -> tuple[Spec, ...]:
        *_, height, width = checks.feature_map("data", inputs[0], "NCHW")
        checks.feature_map("image", inputs[1], "NCHW")
        return (Spec((2, height * width * len(self._sides()) * 2), "float32"),)

    def check_values(self, *arrays: np.ndarray) -> None:
        if 0 in arrays[1].shape[2:]:
            raise ValueError(f"the image must have pixels, got the shape {arrays[1].shape}")

    def declare(self, *inputs: te.Tensor) -> Sequence[te.Tensor]:
        cells, pixels = ([*map(as_index, list(x.shape)[2:])] for x in inputs)
        sides, count = constants("sides", self._sides(), role=Role.PLAIN), len(self._sides()) // 2
        variances, steps = constants("variances", self.variances, role=Role.PLAIN), self.step
        centred = steps is None and PRIOR_BOX[self.dialect].offset_needs_step

        def edge(n: Expr, axis: int) -> Expr:
            """Along y, which is axis 0, or x."""
            cell, width = n // 4 // count, te.max(cells[1], 1)
            step = (
                real(steps[axis])
                if isinstance(steps, tuple)
                else real(pixels[axis]) / real(cells[axis])
            )
            centre = (
                real(cell % width if axis else cell // width) + (0.5 if centred else self.offset)
            ) * step
            half = sides[n // 4 % count * 2 + 1 - axis] * 0.5
            value = tirx.Select(n % 4 < 2, centre - half, centre + half) / real(pixels[axis])
            return clamp(value, real(0), real(1)) if self.clip else value

        def element(row: Expr, n: Expr) -> Expr:
            box = tirx.Select(n % 2 == 0, edge(n, 1), edge(n, 0))
            return tirx.Select(row == 0, box, variances[n % 4])

        (result,) = self.outputs(*map(Spec.of, inputs))
        return [stage(Role.OUT, result.shape, element, attrs=self.annotation())]

    def example_specs(self, channels: int) -> tuple[Spec, ...]:
        return Spec((1, 2, 3, channels), "float32"), Spec((1, 3, 25, 7 * channels), "float32")

    @classmethod
    def variants(cls) -> Iterator[PriorBox]:
        for name in PRIOR_BOX:
            yield cls((8, 12), (14, 20), (2, 1, 0.5, 3), offset=0.25, dialect=name)
        yield cls((9,), (), (2,), flip=False, clip=True, step=(8, 6), offset=0.25)


@declares(PriorBox)
def prior_box(
    data: Tensor,
    image: Tensor,
    min_sizes: Sequence[float],
    max_sizes: Sequence[float] = (),
    ratios: Sequence[float] = (),
    *,
    flip: bool = True,
    clip: bool = False,
    step: float | Sequence[float] | None = None,
    offset: float = 0.5,
    variances: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
    dialect: str = "openvino",
) -> Tensor:
    """Declare `topi_ext.prior_box` on tensors."""
