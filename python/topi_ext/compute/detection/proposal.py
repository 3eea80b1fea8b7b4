"""Faster R-CNN's proposal layer: anchors, decoding, clipping, the best few, and NMS."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np
from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr, clamp, constants, is_finite, product, real, rounded
from topi_ext.compute.declaration import declares
from topi_ext.compute.detection.overlap import UprightOverlap
from topi_ext.compute.detection.ranking import DROPPED, MAX_CANDIDATES, score_key
from topi_ext.compute.detection.sweep import MAX_OUTPUT, Sweep
from topi_ext.core import checks
from topi_ext.core.operator import Operator
from topi_ext.core.roles import Role, stage
from topi_ext.core.spec import Input, Spec, Tensor, as_index
from topi_ext.dialects.tables import PROPOSAL

#: `score_key` of -1. CUDA cannot take the bits of a literal.
_KEY_OF_MINUS_ONE = -int(np.float32(1).view("int32"))


@dataclass(frozen=True)
class Proposal(Operator):
    name = "proposal"
    pattern = "nms"
    tensor_arguments = 3

    scales: Sequence[float] = (4, 8, 16, 32)
    ratios: Sequence[float] = (0.5, 1, 2)
    feature_stride: int = 16
    threshold: float = 0.7
    rpn_pre_nms_top_n: int = 6000
    rpn_post_nms_top_n: int = 300
    rpn_min_size: float = 16
    _: KW_ONLY
    dialect: str = "openvino"

    def __post_init__(self) -> None:
        checks.choice("dialect", self.dialect, PROPOSAL)
        before, after = self.rpn_pre_nms_top_n, self.rpn_post_nms_top_n
        self._normalise(
            scales=checks.factors("scales", self.scales),
            ratios=checks.factors("ratios", self.ratios),
            feature_stride=checks.integer("feature_stride", self.feature_stride, 1, 4096),
            threshold=checks.number("threshold", self.threshold),
            rpn_pre_nms_top_n=checks.integer("rpn_pre_nms_top_n", before, -1, MAX_CANDIDATES),
            rpn_post_nms_top_n=checks.integer("rpn_post_nms_top_n", after, 1, MAX_OUTPUT),
            rpn_min_size=checks.number("rpn_min_size", self.rpn_min_size),
        )

    @property
    def anchors(self) -> int:
        return len(self.scales) * len(self.ratios)

    @functools.cached_property
    def inputs(self) -> tuple[Input, ...]:
        dims = ("images", None, "height", "width")
        info = Input("im_info", ("images", None), "floats")
        return Input("cls_prob", dims, "floats"), Input("bbox_pred", dims, "floats"), info

    def outputs(self, *inputs: Spec) -> tuple[Spec, ...]:
        images, _, height, width = checks.feature_map("cls_prob", inputs[0], "NCHW")
        wanted = [(images, n * self.anchors, height, width) for n in (2, 4)] + [(images, 3)]
        for expected, spec, shape in zip(self.inputs, inputs, wanted, strict=True):
            checks.shape(expected.name, spec, shape)
        size = self.anchors * height * width
        if isinstance(size, int) and size > MAX_CANDIDATES:
            raise ValueError(f"an image may have {MAX_CANDIDATES} anchors, got {size}")
        return (Spec((images * self.rpn_post_nms_top_n, 5), "float32"),)

    def check_values(self, *arrays: np.ndarray) -> None:
        scores, deltas, info = arrays
        checks.refuse("cls_prob", "must not be NaN", scores, np.isnan(scores))
        checks.refuse("bbox_pred", "must be finite", deltas, ~np.isfinite(deltas))
        bad = ~(np.isfinite(info) & (info > 0))
        checks.refuse("im_info", "must be a positive height, width and scale", info, bad, rows=True)

    def declare(self, *inputs: te.Tensor) -> Sequence[te.Tensor]:
        scores, deltas, info = inputs
        images, _, height, width = map(as_index, scores.shape)
        size, most = height * width * self.anchors, self.rpn_post_nms_top_n
        sides = constants("anchor_sides", self._anchor_sides())
        rules = PROPOSAL[self.dialect]

        def cell(k: Expr) -> tuple[Expr, Expr, Expr]:
            """The anchor, row and column of candidate `k`."""
            pixel = k // self.anchors
            return k % self.anchors, pixel // width, pixel % width

        def corner(n: Expr, k: Expr, side: Expr) -> Expr:
            (anchor, y, x), axis = cell(k), side % 2
            extent = sides[anchor * 2 + axis]
            origin = real(tirx.Select(axis == 0, x, y) * self.feature_stride)
            shift, growth = (real(deltas[n, anchor * 4 + axis + m, y, x]) for m in (0, 2))
            span, middle = product(te.exp(te.min(growth, 64)), extent), self.feature_stride / 2
            if rules.inclusive:
                span, middle = rounded(span - 1), middle - 0.5
            centre, half = product(shift, extent) + (origin + middle), span * 0.5
            edge = tirx.Select(side < 2, centre - half, centre + half)
            return clamp(te.min(edge, real(info[n, 1 - axis]) - 1), 0, real(2**24))

        def least(n: Expr) -> Expr:
            return product(real(info[n, 2]), real(self.rpn_min_size))

        def is_large(n: Expr, k: Expr) -> Expr:
            spans = (decoded[n, k, axis + 2] - decoded[n, k, axis] + 1 for axis in (0, 1))
            return te.min(*spans) >= least(n)

        def grown(n: Expr, k: Expr, side: Expr) -> Expr:
            margin = tirx.Select(is_large(n, k), real(0), least(n) * 0.5)
            return decoded[n, k, side] + tirx.Select(side < 2, -margin, margin)

        corners = decoded = stage(Role.CANDIDATES, (images, size, 4), corner, "corners")
        if rules.demotes:
            corners = stage(Role.CANDIDATES, decoded.shape, grown, "grown")

        def key(n: Expr, k: Expr) -> Expr:
            anchor, y, x = cell(k)
            score = score_key(real(scores[n, self.anchors + anchor, y, x]))
            counts, lowest = is_large(n, k), _KEY_OF_MINUS_ONE if rules.demotes else 0
            lowest = DROPPED if rules.drops_small else lowest
            for axis, place in enumerate((y, x) if rules.demotes else ()):
                cells = real(info[n, axis]) * real(1 / self.feature_stride)
                counts = tirx.all(counts, real(place) < te.floor(cells))
            given = [deltas[n, anchor * 4 + m, y, x] for m in range(4)]
            given += [info[n, m] for m in range(3)]
            is_valid = tirx.all(score != DROPPED, *(is_finite(real(value)) for value in given))
            return tirx.Select(is_valid, tirx.Select(counts, score, lowest), DROPPED)

        keys = stage(Role.CANDIDATES, (images, size), key, "keys", self.annotation())
        top_n = self.rpn_pre_nms_top_n if self.rpn_pre_nms_top_n > 0 else None
        limits = constants("limits", (self.threshold, math.nan, math.inf))
        sweep = Sweep(UprightOverlap(rules.nms), as_index(most), top_n)
        picks, count = sweep(corners, keys, limits)

        def entry(row: Expr, column: Expr) -> Expr:
            n, place = row // most, row % most
            if rules.repeats:
                place = clamp(place % te.max(count[n], 1), 0, most - 1)
            box = clamp(picks[n, place], 0, size - 1)
            kept = tirx.Select(column == 0, real(n), corners[n, box, te.max(column - 1, 0)])
            padding = tirx.Select(column == 0, real(-1), real(0))
            return tirx.if_then_else(place < count[n], kept, padding)

        return [te.compute((images * most, as_index(5)), entry, name="out")]

    def _anchor_sides(self) -> list[float]:
        """Each anchor's width and height. They share the centre of their cell."""
        sides = []
        floors = PROPOSAL[self.dialect].floors_area
        for ratio in np.array(self.ratios, "float64" if floors else "float32"):
            area = self.feature_stride**2 / ratio
            width = np.floor(np.sqrt(np.floor(area) if floors else area) + 0.5)
            height = np.floor(width * ratio + 0.5)
            sides += [float(side * np.float32(s)) for s in self.scales for side in (width, height)]
        return sides

    def example_specs(self, channels: int) -> tuple[Spec, ...]:
        maps = (Spec((2, n * self.anchors, 3, 2 + channels // 4), "float32") for n in (2, 4))
        return (*maps, Spec((2, 3), "float32"))

    @classmethod
    def variants(cls) -> Iterator[Proposal]:
        for name in PROPOSAL:
            yield cls((1, 2.5), (0.5, 1, 2), 8, 0.5, 90, 40, 4, dialect=name)


@declares(Proposal)
def proposal(
    cls_prob: Tensor,
    bbox_pred: Tensor,
    im_info: Tensor,
    scales: Sequence[float] = (4, 8, 16, 32),
    ratios: Sequence[float] = (0.5, 1, 2),
    feature_stride: int = 16,
    threshold: float = 0.7,
    rpn_pre_nms_top_n: int = 6000,
    rpn_post_nms_top_n: int = 300,
    rpn_min_size: float = 16,
    *,
    dialect: str = "openvino",
) -> Tensor:
    """Declare `topi_ext.proposal` on tensors."""
