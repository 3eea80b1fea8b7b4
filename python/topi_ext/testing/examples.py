"""Inputs and right answers for any registered operator: for tests, tuning and the GPU kit."""

from collections.abc import Callable
from typing import Any

import numpy as np

from topi_ext.compute.sampling.gradient import Gradient
from topi_ext.dialects.tables import ROI_ALIGN_ROTATED, ROTATED_OVERLAP
from topi_ext.testing.reference.boxes import awkward_boxes, turned
from topi_ext.testing.reference.registry import right_answer

#: Small whole numbers make ties of scores, IoUs at the threshold, and empty and inverted boxes.
_DETECTION_INPUTS: dict[str, Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]] = {
    "boxes": lambda random, shape: random.integers((0, 0, 4, 4), (7, 7, 14, 14), shape),
    "scores": lambda random, shape: random.integers(-12, 12, shape) / 8,
    "idxs": lambda random, shape: random.integers(-1, 3, shape) * 2**32,
    "limits": lambda random, shape: np.array([0.5, -1, 9]),
    "cls_prob": lambda random, shape: random.uniform(size=shape),
    "bbox_pred": lambda random, shape: random.normal(0, 0.5, shape),
    "deltas": lambda random, shape: random.integers(-8, 8, shape) / 4,
    "priors": lambda random, shape: random.uniform((0, 0, 0.5, 0.5), (0.4, 0.4, 1, 1), shape),
    "im_info": lambda random, shape: random.uniform((20, 30, 1), (30, 150, 2), shape),
}

#: The range of each, and a step on whose multiples some lie: on pixels, between them and on edges.
_COORDINATES = {
    "grid": (-2.5, 2.5, 1 / 8),
    "locations": (-0.3, 1.3, 1 / 16),
    "offset": (-4, 4, 0.5),
}

#: The image for which boxes in fractions are made.
_IMAGE = (21, 37)


def example_arrays(operator: Any, channels: int, dtype: str = "float32") -> list[np.ndarray]:
    """Small, awkward inputs for an instance of `core.operator.Operator`."""
    random = np.random.default_rng(channels)
    if isinstance(operator, Gradient):
        inputs = example_arrays(operator.forward, channels, dtype)
        (result,) = right_answer(operator.forward, inputs)
        return [random.standard_normal(result.shape).astype(dtype), *inputs]
    specs = operator.example_specs(channels)
    frame = operator.box_frame(*specs)
    arrays: list[np.ndarray] = []
    for expected, spec in zip(operator.inputs, specs, strict=True):
        if expected.name == "rois":
            arrays.append(_example_rois(operator, arrays[0]))
        elif expected.name == "boxes" and frame:
            arrays.append(_framed_boxes(frame))
        elif expected.name == "offsets":
            arrays.append(random.normal(0, 2, (len(arrays[-1]), *spec.shape[1:])).astype("float32"))
        elif expected.name == "box_indices":
            arrays.append(awkward_boxes(*_IMAGE, 1.0, images=len(arrays[0]))[:, 0].astype("int64"))
        elif expected.name == "masks":
            arrays.append(random.uniform(size=spec.shape).astype(dtype))
        elif expected.name.startswith("boxes") and spec.shape[-1] == 5:
            arrays.append(_rotated_boxes(operator, random, spec.shape[0]))
        elif spec.dtype == "uint8":
            arrays.append(random.integers(256, size=spec.shape, dtype=np.uint8))
        elif expected.name == "level_shapes":
            arrays.append(np.array([(8, 8), (3, 9), (5, 1)]))
        elif expected.name in _COORDINATES:
            arrays.append(_coordinates(random, spec.shape, *_COORDINATES[expected.name]))
        elif expected.name in _DETECTION_INPUTS:
            arrays.append(_DETECTION_INPUTS[expected.name](random, spec.shape).astype(spec.dtype))
        else:
            is_map = expected.kind in ("map", "bits")
            arrays.append(
                random.standard_normal(spec.shape).astype(dtype if is_map else spec.dtype)
            )
    return arrays


def _example_rois(operator: Any, data: np.ndarray) -> np.ndarray:
    layout = getattr(operator, "layout", "NCHW")
    images, height, width = (data.shape[layout.index(axis)] for axis in "NHW")
    rois = awkward_boxes(height, width, operator.scales[0], images=images)
    if "angle" in operator.columns:
        full = 360 if ROI_ALIGN_ROTATED[operator.dialect].degrees else 2 * np.pi
        return turned(rois, np.array([0, 0.07, 0.25, -0.36, 0.5, 1.2, -0.125]) * full)
    if getattr(operator, "mode", None) == "bilinear":
        # These modes take fractions of the map.
        rois[:, 1:] /= np.array([width, height, width, height], "float32")
    if not operator.scales_boxes:
        rois[:, 1:] *= operator.scales[0]
    return rois


def _framed_boxes(frame: tuple[int, int]) -> np.ndarray:
    """In pixels. In a frame of one pixel they are TensorFlow's fractions, with y first."""
    if frame != (1, 1):
        return awkward_boxes(*frame, 1.0)[:, 1:].copy()
    last_pixel = np.array(_IMAGE * 2, "float32") - 1
    return np.ascontiguousarray(awkward_boxes(*_IMAGE, 1.0)[:, [2, 1, 4, 3]] / last_pixel)


def _rotated_boxes(operator: Any, random: np.random.Generator, count: int) -> np.ndarray:
    """On a small lattice and at few angles, so that edges and corners coincide."""
    eighth = 45 if ROTATED_OVERLAP[operator.dialect].degrees else np.pi / 4
    angles = random.choice([0, 0, 1, 2, 4, -2, 0.3, 9.7], count) * eighth
    sizes = random.integers((0, 0, -1, 1), (20, 20, 11, 11), (count, 4))
    return np.column_stack([sizes, angles]).astype("float32")


def _coordinates(
    random: np.random.Generator, shape: tuple[int, ...], low: float, high: float, step: float
) -> np.ndarray:
    values = random.uniform(low, high, shape)
    return np.where(random.random(shape) < 0.3, np.round(values / step) * step, values).astype(
        "float32"
    )
