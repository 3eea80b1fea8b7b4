"""Non-maximum suppression, of one list of boxes, class by class, and in ONNX's batched form."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any

import numpy as np
from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr, constants, is_finite
from topi_ext.compute.declaration import declares
from topi_ext.compute.detection.overlap import Overlap, UprightOverlap
from topi_ext.compute.detection.ranking import MAX_CANDIDATES, dropped, score_key
from topi_ext.compute.detection.steps import FINAL_KEY, each, stepwise
from topi_ext.compute.detection.sweep import MAX_OUTPUT, Kept, Sweep, first_where
from topi_ext.compute.program import Program
from topi_ext.core import checks
from topi_ext.core.operator import Operator
from topi_ext.core.roles import Role, stage
from topi_ext.core.spec import Input, Spec, Tensor, as_index
from topi_ext.dialects.tables import NMS


@dataclass(frozen=True)
class NmsOperator(Operator):
    """What the forms of NMS share.

    In place of `iou_threshold` a call may give the tensor `limits`, of three floats that
    are read at run time: the IoU threshold, the score threshold (NaN for none), and the most
    boxes that a list keeps.
    """

    pattern = "nms"
    tensor_arguments = 2

    iou_threshold: float | None = None
    _: KW_ONLY
    score_threshold: float | None = None
    top_k: int | None = None
    max_output: int | None = None

    def __post_init__(self) -> None:
        if self.iou_threshold is not None:
            self._normalise(iou_threshold=checks.number("iou_threshold", self.iou_threshold))
        if self.score_threshold is not None:
            if self.iou_threshold is None:
                raise ValueError("score_threshold must be left out when limits are a tensor")
            self._normalise(score_threshold=_score_threshold(self.score_threshold))
        if self.top_k is not None:
            self._normalise(top_k=checks.integer("top_k", self.top_k, 1, MAX_CANDIDATES))
        if self.max_output is not None:
            self._normalise(max_output=checks.integer("max_output", self.max_output, 0, MAX_OUTPUT))

    @property
    def overlap(self) -> Overlap:
        raise NotImplementedError

    def rounded_threshold(self, threshold: float, boxes_dtype: str, on_gpu: bool) -> float:
        """What a kernel compares an IoU with, so as to decide as the engine does."""
        raise NotImplementedError

    def check_boxes(self, boxes: np.ndarray) -> None:
        checks.finite("boxes", boxes)

    def coordinate(self, box: Callable[[Expr], Expr], side: Expr) -> Expr:
        """One number of a box as `overlap` takes it, from the numbers that the caller gave."""
        return box(side)

    @property
    def lists(self) -> tuple[Input, ...]:
        """The inputs that describe boxes."""
        empty = (0, self.overlap.given)
        boxes = Input("boxes", ("boxes", None), "floats", empty, keeps_float64=True)
        return boxes, Input("scores", ("boxes",), "floats", (0,), keeps_float64=True)

    @functools.cached_property
    def inputs(self) -> tuple[Input, ...]:
        if self.iou_threshold is None:
            return (*self.lists, Input("limits", (None,), "floats", keeps_float64=True))
        return self.lists

    @classmethod
    def bind(cls, arguments: Sequence[Any], keywords: dict[str, Any]) -> tuple[Operator, list[Any]]:
        count = cls.tensor_arguments
        count += len(arguments) > count and not isinstance(arguments[count], Real | str)
        return cls(*arguments[count:], **keywords), list(arguments[:count])

    def limits(self, boxes_dtype: str, scores_dtype: str, *, on_gpu: bool = False) -> np.ndarray:
        """The settings as the tensor `limits`, each rounded to the dtype that it is compared in."""
        assert self.iou_threshold is not None
        threshold = self.rounded_threshold(self.iou_threshold, boxes_dtype, on_gpu)
        floor = math.nan if self.score_threshold is None else self.score_threshold
        limits = [threshold, np.dtype(scores_dtype).type(floor), math.inf]
        return np.array(limits, np.result_type(boxes_dtype, scores_dtype))

    def settings_as_inputs(self, on_gpu: bool, *dtypes: str) -> tuple[Operator, list[np.ndarray]]:
        if self.iou_threshold is None:
            return self, []
        general = dataclasses.replace(self, iou_threshold=None, score_threshold=None)
        return general, [self.limits(*dtypes, on_gpu=on_gpu)]

    def check_shapes(self, inputs: Sequence[Spec]) -> dict[str, Any]:
        """The extents, by the names in `self.inputs`."""
        extents: dict[str, Any] = {}
        for expected, (shape, dtype) in zip(self.inputs, inputs, strict=True):
            fixed = self.overlap.given if expected.name == "boxes" else 3
            wanted = [extents.get(dim, dim) if dim else fixed for dim in expected.dims]
            checks.shape(expected.name, Spec(shape, dtype), wanted)
            if ("float" in dtype) != (expected.kind == "floats"):
                raise TypeError(f"{expected.name} must hold {expected.kind}, got {dtype}")
            extents = {d: n for d, n in zip(expected.dims, shape, strict=True) if d} | extents
        if isinstance(extents["boxes"], int) and extents["boxes"] > MAX_CANDIDATES:
            raise ValueError(f"at most {MAX_CANDIDATES} boxes are taken, got {extents['boxes']}")
        return extents

    def capacity(self, boxes: Any) -> Any:
        return boxes if self.max_output is None else self.max_output

    def outputs(self, *inputs: Spec) -> tuple[Spec, ...]:
        boxes = self.check_shapes(inputs)["boxes"]
        return Spec((self.capacity(boxes),), "int64"), Spec((), "int64")

    def check_values(self, *arrays: np.ndarray) -> None:
        self.check_boxes(arrays[0])
        checks.not_nan("scores", arrays[1])

    def sweep(self, inputs: Sequence[te.Tensor], classes: te.Tensor | None = None) -> Kept:
        boxes, scores = inputs[:2]
        *batch, size = map(as_index, scores.shape)
        images, per_image = batch or (as_index(1), as_index(1))
        boxes_dtype, scores_dtype = (
            expected.number_dtype(str(given.dtype))
            for expected, given in zip(self.inputs, (boxes, scores), strict=False)
        )
        on_gpu = None
        if self.iou_threshold is None:
            limits = te.compute([as_index(3)], lambda n: inputs[-1][n], name="limits")
        else:
            values = self.limits(boxes_dtype, scores_dtype)
            limits = constants("limits", values.tolist(), values.dtype.name)
            on_gpu = float(self.limits(boxes_dtype, scores_dtype, on_gpu=True)[0])

        def key(row: Expr, k: Expr) -> Expr:
            score = scores[row // per_image, row % per_image, k] if batch else scores[k]
            own, floor = (score_key(value.astype(scores_dtype)) for value in (score, limits[1]))
            return tirx.Select(own > floor, own, dropped(own))

        def corner(image: Expr, k: Expr, side: Expr) -> Expr:
            row = (image, k) if batch else (k,)
            return self.coordinate(lambda n: boxes[(*row, n)].astype(boxes_dtype), side)

        keys = stage(Role.CANDIDATES, (images * per_image, size), key, "keys", self.annotation())
        corners = stage(Role.CANDIDATES, (images, size, self.overlap.given), corner, "corners")
        capacity = as_index(self.capacity(size))
        sweep = Sweep(self.overlap, capacity, self.top_k, per_image, on_gpu)
        return sweep(corners, keys, limits, classes)

    def declare(self, *inputs: te.Tensor) -> Sequence[te.Tensor]:
        picks, count = self.sweep(inputs, inputs[2] if len(self.lists) == 3 else None)
        first = as_index(0)

        def pick(n: Expr) -> Expr:
            return tirx.if_then_else(n < count[first], picks[first, n], as_index(-1))

        return [
            te.compute(picks.shape[1:], pick, name="out"),
            te.compute((), lambda: count[first], name="out_count"),
        ]

    def example_specs(self, channels: int) -> tuple[Spec, ...]:
        extents = {"images": 2, "classes": 3, "boxes": 9 * channels}
        fixed = {"boxes": self.overlap.given, "limits": 3}
        return tuple(
            Spec(
                tuple(extents[d] if d else fixed[given.name] for d in given.dims),
                "float32" if given.kind == "floats" else "int64",
            )
            for given in self.inputs
        )


@dataclass(frozen=True)
class UprightNms(NmsOperator):
    _: KW_ONLY
    box_format: str = "corners"
    dialect: str = "torchvision"

    def __post_init__(self) -> None:
        checks.choice("dialect", self.dialect, NMS)
        checks.choice("box_format", self.box_format, ("corners", "center"))
        super().__post_init__()
        if NMS[self.dialect].unit_threshold and not 0 <= (self.iou_threshold or 0) <= 1:
            raise ValueError(f"iou_threshold must be from 0 to 1, got {self.iou_threshold}")

    @property
    def overlap(self) -> Overlap:
        return UprightOverlap(NMS[self.dialect])

    def rounded_threshold(self, threshold: float, boxes_dtype: str, on_gpu: bool) -> float:
        nearest = np.dtype(boxes_dtype).type(threshold)
        if NMS[self.dialect].double_threshold and on_gpu:
            return float(np.float32(threshold))
        if NMS[self.dialect].double_threshold and float(nearest) > threshold:
            return float(np.nextafter(nearest, -np.inf))
        return float(nearest)

    def coordinate(self, box: Callable[[Expr], Expr], side: Expr) -> Expr:
        if self.box_format == "corners" and not NMS[self.dialect].sorts_corners:
            return box(side)
        a, b = box(side % 2), box(side % 2 + 2)
        if self.box_format == "center":
            return tirx.Select(side < 2, a - b * 0.5, a + b * 0.5)
        swap = tirx.all(b < a, is_finite(a), is_finite(b))
        return tirx.Select(side < 2, tirx.Select(swap, b, a), tirx.Select(swap, a, b))


@dataclass(frozen=True)
class Nms(UprightNms):
    name = "nms"

    @classmethod
    def variants(cls) -> Iterator[Nms]:
        yield cls(0.375)  # Exact in float32, so that a CPU and a GPU agree on ties.


@dataclass(frozen=True)
class BatchedNms(UprightNms):
    name = "batched_nms"
    tensor_arguments = 3

    @property
    def lists(self) -> tuple[Input, ...]:
        return (*super().lists, Input("idxs", ("boxes",), "integers", (0,)))

    @classmethod
    def variants(cls) -> Iterator[BatchedNms]:
        yield cls(0.25, score_threshold=-1, top_k=100, max_output=40, box_format="center")


@dataclass(frozen=True)
class MulticlassNms(UprightNms):
    """ONNX's form: every box of an image has a score for every class."""

    name = "multiclass_nms"

    _: KW_ONLY
    dialect: str = "onnx"

    @property
    def lists(self) -> tuple[Input, ...]:
        boxes = Input("boxes", ("images", "boxes", None), "floats", keeps_float64=True)
        return boxes, Input("scores", ("images", "classes", "boxes"), "floats", keeps_float64=True)

    def outputs(self, *inputs: Spec) -> tuple[Spec, ...]:
        extents = self.check_shapes(inputs)
        rows = extents["images"] * extents["classes"] * self.capacity(extents["boxes"])
        return Spec((rows, 3), "int64"), Spec((), "int64")

    def declare(self, *inputs: te.Tensor) -> Sequence[te.Tensor]:
        kept = self.sweep(inputs)
        lists, classes = kept.picks.shape[0], te.max(as_index(inputs[1].shape[1]), 1)

        def join(program: Program, _: Expr, **at: Any) -> None:
            ends, count = at["ends"], at["count"]
            with each(program, "once", 1):
                total = program.variable("total", 0)
                with program.loop("row", lists) as row:
                    program.assign(total, total + count[row])
                    program.store(ends, [row], total)
                program.store(at["out_count"], [], total)
            with each(program, "n", at["out"].shape[0], FINAL_KEY) as n:
                for column in range(3):
                    program.store(at["out"], [n, column], -1)
                with program.when(n < at["out_count"][()]):
                    row = first_where(program, 0, lists, lambda row: n < ends[row])
                    box = at["picks"][row, n - ends[row] + count[row]]
                    for column, value in enumerate((row // classes, row % classes, box)):
                        program.store(at["out"], [n, column], value)

        selected, count = self.outputs(*map(Spec.of, inputs))
        outputs = {"out": selected, "out_count": count, "ends": Spec((lists,), "int64")}
        joined = stepwise("join", 1, kept._asdict(), outputs, join)
        return [joined["out"], joined["out_count"]]

    @classmethod
    def variants(cls) -> Iterator[MulticlassNms]:
        yield cls()


def _score_threshold(value: Any) -> float:
    return (
        float(value) if value in (-math.inf, math.inf) else checks.number("score_threshold", value)
    )


@declares(Nms)
def nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float | Tensor,
    *,
    score_threshold: float | None = None,
    top_k: int | None = None,
    max_output: int | None = None,
    box_format: str = "corners",
    dialect: str = "torchvision",
) -> tuple[Tensor, ...]:
    """Declare `topi_ext.nms` on tensors. `iou_threshold` may be the tensor `limits`."""


@declares(BatchedNms)
def batched_nms(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor,
    iou_threshold: float | Tensor,
    *,
    score_threshold: float | None = None,
    top_k: int | None = None,
    max_output: int | None = None,
    box_format: str = "corners",
    dialect: str = "torchvision",
) -> tuple[Tensor, ...]:
    """Declare `topi_ext.batched_nms` on tensors. `iou_threshold` may be the tensor `limits`."""


@declares(MulticlassNms)
def multiclass_nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float | Tensor,
    *,
    score_threshold: float | None = None,
    top_k: int | None = None,
    max_output: int | None = None,
    box_format: str = "corners",
    dialect: str = "onnx",
) -> tuple[Tensor, ...]:
    """Declare `topi_ext.multiclass_nms` on tensors. `iou_threshold` may be the tensor `limits`."""
