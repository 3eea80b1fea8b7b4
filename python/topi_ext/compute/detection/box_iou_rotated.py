"""The overlap of each rotated box of one list with each of another."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr, real
from topi_ext.compute.declaration import declares
from topi_ext.compute.detection.overlap import Let, with_lets
from topi_ext.compute.detection.rotated_overlap import (
    check_boxes,
    checked_clockwise,
    rotated_overlap,
)
from topi_ext.core import checks
from topi_ext.core.operator import Operator
from topi_ext.core.roles import Role, stage
from topi_ext.core.spec import Input, Spec, Tensor, as_index
from topi_ext.dialects.tables import ROTATED_OVERLAP

#: A box's sine and cosine take as long as this many elements of a copy, and a pair as this many.
_BOX_WORK, _PAIR_WORK = 100, 8


@dataclass(frozen=True)
class BoxIouRotated(Operator):
    name = "box_iou_rotated"
    pattern = "pairwise"
    tensor_arguments = 2

    _: KW_ONLY
    mode: str = "iou"
    aligned: bool = False
    clockwise: bool | None = None
    dialect: str = "detectron2"

    def __post_init__(self) -> None:
        checks.choice("dialect", self.dialect, ROTATED_OVERLAP)
        modes = ("iou",) if ROTATED_OVERLAP[self.dialect].gaussian else ("iou", "iof")
        checks.choice("mode", self.mode, modes, f" for dialect {self.dialect}")
        self._normalise(
            aligned=checks.flag("aligned", self.aligned),
            clockwise=checked_clockwise(self.clockwise),
        )

    @functools.cached_property
    def inputs(self) -> tuple[Input, ...]:
        counts = ("boxes", "boxes") if self.aligned else ("rows", "columns")
        return tuple(
            Input(name, (count, None), "floats", (0, 5), keeps_float64=True)
            for name, count in zip(("boxes1", "boxes2"), counts, strict=True)
        )

    def outputs(self, *inputs: Spec) -> tuple[Spec, ...]:
        first, second = inputs
        checks.shape("boxes1", first, ("N", 5))
        checks.shape("boxes2", second, (first.shape[0] if self.aligned else "M", 5))
        for expected, spec in zip(self.inputs, inputs, strict=True):
            if "float" not in spec.dtype:
                raise TypeError(f"{expected.name} must hold floats, got {spec.dtype}")
        shape = first.shape[:1] if self.aligned else (first.shape[0], second.shape[0])
        return (Spec(shape, "float32"),)

    def check_values(self, *arrays: np.ndarray) -> None:
        for expected, boxes in zip(self.inputs, arrays, strict=True):
            check_boxes(expected.name, boxes)

    def work(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> int:
        boxes = sum(spec.shape[0] for spec in inputs)
        return boxes * _BOX_WORK + int(np.prod(outputs[0].shape)) * _PAIR_WORK

    def declare(self, *inputs: te.Tensor) -> Sequence[te.Tensor]:
        overlap: Any = rotated_overlap(self.dialect, self.clockwise)

        def table(boxes: te.Tensor, name: str) -> te.Tensor:
            def entry(column: Expr, k: Expr, let: Let) -> Expr:
                *others, value = overlap.columns([boxes[k, n] for n in range(5)], let)
                for number, other in enumerate(others):
                    value = tirx.Select(column == number, other, value)
                return value

            return stage(
                Role.CANDIDATES,
                (overlap.width, boxes.shape[0]),
                lambda column, k: with_lets(functools.partial(entry, column, k)),
                name,
            )

        first, second = table(inputs[0], "first"), table(inputs[1], "second")

        def element(*index: Expr) -> Expr:
            a, b = (
                [columns[as_index(n), k] for n in range(overlap.width)]
                for columns, k in ((first, index[0]), (second, index[-1]))
            )
            measure = overlap.iof if self.mode == "iof" else overlap.iou
            value = with_lets(functools.partial(measure, a, b))
            return tirx.if_then_else(overlap.may_overlap(a, b), value, real(0))

        (result,) = self.outputs(*map(Spec.of, inputs))
        return [stage(Role.OUT, result.shape, element, attrs=self.annotation())]

    def example_specs(self, channels: int) -> tuple[Spec, ...]:
        counts = channels if self.aligned else 37, channels
        return tuple(Spec((count, 5), "float32") for count in counts)

    @classmethod
    def variants(cls) -> Iterator[BoxIouRotated]:
        yield from (cls(dialect=name) for name in ROTATED_OVERLAP)
        yield cls(mode="iof", aligned=True, clockwise=False, dialect="mmcv")


@declares(BoxIouRotated)
def box_iou_rotated(
    boxes1: Tensor,
    boxes2: Tensor,
    *,
    mode: str = "iou",
    aligned: bool = False,
    clockwise: bool | None = None,
    dialect: str = "detectron2",
) -> Tensor:
    """Declare `topi_ext.box_iou_rotated` on tensors."""
