"""From the map of a YOLO head with anchors to a row for each box."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np
from tvm import te, tirx

from topi_ext.compute.arithmetic import (
    Expr,
    constants,
    real,
)
from topi_ext.compute.declaration import declares
from topi_ext.compute.nn.indexing import choose
from topi_ext.core import checks
from topi_ext.core.operator import Operator
from topi_ext.core.roles import Role, stage
from topi_ext.core.spec import Input, Spec, Tensor, as_index
from topi_ext.dialects.tables import (
    YOLO,
)


@dataclass(frozen=True)
class YoloDecode(Operator):
    name = "yolo_decode"
    pattern = "stagewise"

    anchors: Sequence[float]
    stride: float | Sequence[float] = 1
    _: KW_ONLY
    scale_x_y: float = 1.0
    new_coords: bool = False
    softmax: bool = False
    dialect: str = "darknet"
    layout: str = "NCHW"

    def __post_init__(self) -> None:
        checks.choice("dialect", self.dialect, YOLO)
        checks.choice("layout", self.layout, ("NCHW", "NHWC"))
        self._normalise(
            anchors=checks.factors("anchors", np.ravel(self.anchors).tolist(), 2, 64),
            stride=checks.both_axes("stride", self.stride),
            scale_x_y=checks.positive("scale_x_y", self.scale_x_y),
            new_coords=checks.flag("new_coords", self.new_coords),
            softmax=checks.flag("softmax", self.softmax),
        )
        if len(self.anchors) % 2:
            raise ValueError(f"anchors must be pairs of a width and a height, got {self.anchors}")
        if self.new_coords and (self.softmax or YOLO[self.dialect].nested_score):
            raise ValueError("new_coords takes probabilities, so it needs Darknet's plain product")

    @functools.cached_property
    def inputs(self) -> tuple[Input, ...]:
        return (
            Input(
                "data", checks.to_layout(("images", None, "height", "width"), self.layout), "floats"
            ),
        )

    def outputs(self, *inputs: Spec) -> tuple[Spec, ...]:
        images, channels, height, width = checks.feature_map("data", inputs[0], self.layout)
        checks.compiled_in("data", inputs[0], [channels])
        count = len(self.anchors) // 2
        if channels % count or channels // count < 6:
            raise ValueError(
                f"data must have 5 + classes channels for each of {count} anchors, got {channels}"
            )
        return (Spec((images, height * width * count, channels // count), "float32"),)

    def declare(self, *inputs: te.Tensor) -> Sequence[te.Tensor]:
        (data,), (result,) = inputs, self.outputs(*map(Spec.of, inputs))
        (*rows, columns), count = result.shape, len(self.anchors) // 2
        cells = [*map(as_index, checks.to_nchw(data.shape, self.layout)[:1:-1])]
        in_cells = np.reshape(self.anchors, (-1, 2)) / np.flip(self.stride)
        sides = constants("sides", in_cells.ravel().tolist(), role=Role.PLAIN)

        def cell(row: Expr) -> list[Expr]:
            return [row // count % te.max(cells[0], 1), row // count // te.max(cells[0], 1)]

        def raw(n: Expr, row: Expr, column: Expr) -> Expr:
            index = n, row % count * columns + column, *cell(row)[::-1]
            return real(data[checks.to_layout(index, self.layout)])

        def squashed(x: Expr) -> Expr:
            return x if self.new_coords else te.sigmoid(x)

        def box(n: Expr, row: Expr, column: Expr) -> Expr:
            x, axis = raw(n, row, column), column % 2
            centre = (squashed(x) - 0.5) * self.scale_x_y + 0.5 + real(choose(axis, cell(row)))
            side = (x * x * 4 if self.new_coords else te.exp(x)) * sides[row % count * 2 + axis]
            return tirx.if_then_else(column < 2, centre, side) / real(choose(axis, cells))

        objects = stage(Role.PLAIN, rows, lambda n, row: squashed(raw(n, row, 4)), "objectness")
        if self.softmax:
            k, m = (te.reduce_axis((as_index(0), as_index(columns - 5)), "k") for _ in range(2))
            top = stage(Role.PLAIN, rows, lambda n, r: te.max(raw(n, r, k + 5), axis=k), "top")
            total = stage(
                Role.PLAIN,
                rows,
                lambda n, r: te.sum(te.exp(raw(n, r, m + 5) - top[n, r]), axis=m),
                "sum",
            )

        def score(n: Expr, row: Expr, column: Expr) -> Expr:
            x = raw(n, row, column)
            if self.softmax:
                return te.exp(x - top[n, row]) / total[n, row] * objects[n, row]
            if YOLO[self.dialect].nested_score:
                return 1 / (1 + te.exp(-raw(n, row, 4)) * (1 + te.exp(-x)))
            return squashed(x) * objects[n, row]

        def element(n: Expr, row: Expr, column: Expr) -> Expr:
            rest = tirx.if_then_else(column < 5, objects[n, row], score(n, row, column))
            return tirx.if_then_else(column < 4, box(n, row, column), rest)

        return [stage(Role.OUT, result.shape, element, attrs=self.annotation())]

    def example_specs(self, channels: int) -> tuple[Spec, ...]:
        shape = 2, len(self.anchors) // 2 * (5 + channels), 3, 5
        return (Spec(checks.to_layout(shape, self.layout), "float32"),)

    @classmethod
    def variants(cls) -> Iterator[YoloDecode]:
        yield from (cls((10, 14, 23, 27), (8, 16), scale_x_y=1.1, dialect=name) for name in YOLO)
        yield cls((1.5, 2.5), softmax=True)
        yield cls((10, 14, 23, 27, 9, 9), 8, scale_x_y=2, new_coords=True)


@declares(YoloDecode)
def yolo_decode(
    data: Tensor,
    anchors: Sequence[float],
    stride: float | Sequence[float] = 1,
    *,
    scale_x_y: float = 1.0,
    new_coords: bool = False,
    softmax: bool = False,
    dialect: str = "darknet",
    layout: str = "NCHW",
) -> Tensor:
    """Declare `topi_ext.yolo_decode` on tensors."""
