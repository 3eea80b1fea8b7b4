"""The arrays that a kernel is measured on, and whether its results are right."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from topi_ext.core.operator import Operator
from topi_ext.core.spec import Spec
from topi_ext.runtime import memory
from topi_ext.testing.reference.boxes import random_boxes, turned
from topi_ext.testing.reference.registry import right_answer

Arrays = Sequence[np.ndarray]

#: The references take up to a tenth of a second a box.
_SAMPLED_BOXES = 12
#: A box's side, in pixels of the map: detectors pool each box from a level where it is about so.
_BOX_SIZE = (2, 32)
_TOLERANCE = {"float16": 4e-3, "bfloat16": 3e-2}
_CHUNK = 2**16


class Problem(NamedTuple):
    inputs: Arrays
    outputs: Sequence[Spec]
    #: As `Operator.work`.
    work: int


def reference_check(operator: Operator, inputs: Arrays) -> tuple[Arrays, Callable[[Arrays], bool]]:
    """Inputs of the same shapes that the reference answers quickly, and a test of the outputs.

    All but a sample of the boxes become padding rows.
    """
    names = [expected.name for expected in operator.inputs]
    if "rois" not in names or len(inputs[names.index("rois")]) <= _SAMPLED_BOXES:
        return inputs, lambda outputs: agree(outputs, right_answer(operator, inputs))
    place = names.index("rois")
    rows = np.linspace(0, len(inputs[place]) - 1, _SAMPLED_BOXES).astype(int)
    rois = np.full_like(inputs[place], -2)
    rois[rows] = inputs[place][rows]
    sample = [
        array[rows] if expected.dims[0] == "boxes" else array
        for expected, array in zip(operator.inputs, inputs, strict=True)
    ]

    def is_right(outputs: Arrays) -> bool:
        answers = right_answer(operator, sample)
        pairs = zip(outputs, answers, strict=True)
        return agree([a if a.shape == b.shape else a[rows] for a, b in pairs], answers)

    return [*inputs[:place], rois, *inputs[place + 1 :]], is_right


def agree(outputs: Arrays, answers: Arrays) -> bool:
    return all(_close(a, b) for a, b in zip(outputs, answers, strict=True))


def _close(output: np.ndarray, answer: np.ndarray) -> bool:
    if output.shape != answer.shape:
        return False
    tolerance = _TOLERANCE.get(output.dtype.name, 1e-4)
    output, answer = output.reshape(-1), answer.reshape(-1)
    for start in range(0, output.size, _CHUNK):
        got, wanted = output[start : start + _CHUNK], answer[start : start + _CHUNK]
        if np.array_equal(got, wanted):
            continue
        # At a near tie, a quantized value may round either way.
        if output.dtype.name in ("uint8", "int8") and np.abs(got.astype(int) - wanted).max() <= 1:
            continue
        if "float" not in output.dtype.name:
            return False
        got, wanted = got.astype("float64"), wanted.astype("float64")
        # The error of a sum grows with its terms, even where they cancel.
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        if not np.allclose(got, wanted, 0, tolerance * scale, equal_nan=True):
            return False
    return True


def garbage(spec: Spec) -> int | float:
    """What an output holds before a checked run, so that an element left unwritten shows."""
    return math.nan if "float" in spec.dtype else 77


def checked_boxes(boxes: Any) -> np.ndarray | None:
    if boxes is None:
        return None
    array = np.asarray(boxes)
    if array.dtype.kind not in "fiu" or array.shape[1:] != (5,) or not len(array):
        raise ValueError(
            "the boxes must be one or more rows of (image index, x1, y1, x2, y2); "
            f"got {array.dtype} of shape {array.shape}"
        )
    with np.errstate(over="ignore"):  # The operator's own check names the row.
        return array.astype("float32")


def realistic_arrays(
    operator: Operator, specs: Sequence[Spec], boxes: np.ndarray | None = None
) -> list[np.ndarray]:
    """Inputs like a detector's. `boxes` stand in for the rois, repeated or cut to their count."""
    operator.check_count(specs)
    operator.outputs(*specs)
    random = np.random.default_rng(0)
    arrays, names = [], [expected.name for expected in operator.inputs]
    for expected, spec in zip(operator.inputs, specs, strict=True):
        array = memory.allocate(spec)
        if expected.name == "rois":
            given = _rois(operator, specs) if boxes is None else boxes
            given = turned(given, random.uniform(-180, 180, 99)) if spec.shape[1] == 6 else given
            array[...] = np.resize(given, spec.shape)
        elif expected.name.startswith("boxes") and spec.shape[-1] == 5:
            corners = random_boxes(spec.shape[0], (800, 1088), size=(16, 256))
            array[...] = turned(corners, random.uniform(-180, 180, 99))[:, 1:]
        elif expected.name == "level_shapes":
            array[...] = _levels(spec.shape[0], specs[names.index("value")].shape[1])
        elif spec.dtype in ("uint8", "int8"):
            array[...] = random.integers(128, size=spec.shape)
        elif expected.name == "boxes" and (frame := operator.box_frame(*specs)):
            size = min(frame) / 25, min(frame) / 1.5
            array[...] = random_boxes(spec.shape[0], frame, size=size)[:, 1:]
        elif expected.name == "box_indices":
            array[...] = random.integers(max(specs[0].shape[0], 1), size=spec.shape)
        elif expected.name in _DETECTION_INPUTS:
            array[...] = _DETECTION_INPUTS[expected.name](random, spec.shape)
        else:
            array[...] = random.standard_normal(spec.shape, "float32")
        arrays.append(array)
    return arrays


def _rois(operator: Any, specs: Sequence[Spec]) -> np.ndarray:
    pairs = list(zip(operator.inputs, specs, strict=True))
    shape = next(spec.shape for expected, spec in pairs if expected.dims[0] == "images")
    count = next(spec.shape[0] for expected, spec in pairs if expected.name == "rois")
    layout = getattr(operator, "layout", "NCHW")
    images, height, width = (shape[layout.index(axis)] for axis in "NHW")
    finest, coarsest = operator.scales[0], operator.scales[-1]
    size = _BOX_SIZE[0], _BOX_SIZE[1] * max(finest / coarsest, 1)
    rois = random_boxes(count, (height, width), images=images, size=size)
    if getattr(operator, "mode", None) == "bilinear":
        # These modes take fractions of the map.
        rois[:, 1:] /= np.array([width, height, width, height], "float32")
    if operator.scales_boxes:
        rois[:, 1:] /= finest
    return rois


def _levels(count: int, pixels: int) -> list[tuple[int, int]]:
    """Squares that halve in side, and one row with the pixels that are left."""
    sides = [math.isqrt(pixels * 3 // 4 ** (n + 1)) for n in range(count - 1)]
    return [*((side, side) for side in sides), (1, pixels - sum(side**2 for side in sides))]


def _corners(random: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return random_boxes(math.prod(shape[:-1]), (800, 1088), size=(32, 512))[:, 1:].reshape(shape)


_DETECTION_INPUTS: dict[str, Callable[[np.random.Generator, tuple[int, ...]], Any]] = {
    "boxes": _corners,
    "grid": lambda random, shape: random.uniform(-1, 1, shape),
    "locations": lambda random, shape: random.uniform(size=shape),
    "scores": lambda random, shape: random.uniform(size=shape),
    "idxs": lambda random, shape: random.integers(80, size=shape),
    # The IoU threshold, the score threshold and the most boxes to keep.
    "limits": lambda random, shape: (0.5, 0.05, 1000),
    "cls_prob": lambda random, shape: random.uniform(size=shape),
    "bbox_pred": lambda random, shape: random.normal(0, 0.2, shape),
    "im_info": lambda random, shape: (800, 1088, 1),
}
