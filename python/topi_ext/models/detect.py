"""What `compile_model(detect=)` is told."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

#: The input and the outputs of a detector.
IMAGE, RESULTS = "image", ("boxes", "scores", "labels")


@dataclass(frozen=True)
class Detect:
    """The steps around a detector's network. A field left at None is the model's family's own.

    Attributes:
        score: only detections with a greater score are given.
        iou: NMS drops a box that overlaps a better one of its class by more than this.
        max_detections: the most detections that are given.
        family: which framework's outputs the network has, where its file does not say.
        channels: "rgb" or "bgr", the order that the network takes. `image` is always RGB.
        mean: a number, or one for each of the network's channels. The network is given
            (pixel - mean) * scale, for pixels from 0 to 255.
        scale: likewise.
        resize: "letterbox" keeps the image's proportions and pads it, and "stretch" does not.
        names: the classes' names, by label.
    """

    score: float | None = None
    iou: float | None = None
    max_detections: int | None = None
    family: str | None = None
    channels: str | None = None
    mean: float | Sequence[float] | None = None
    scale: float | Sequence[float] | None = None
    resize: str | None = None
    names: Sequence[str] | None = None

    def __post_init__(self) -> None:
        rules: dict[str, tuple[Any, str]] = {
            **dict.fromkeys(("score", "iou"), (_is_fraction, "a number from 0 to 1")),
            "max_detections": (_is_count, "a whole number from 1 to 1000000"),
            "channels": (("rgb", "bgr").__contains__, "'rgb' or 'bgr'"),
            **dict.fromkeys(("mean", "scale"), (_is_by_channel, "one number or three")),
            "resize": (("letterbox", "stretch").__contains__, "'letterbox' or 'stretch'"),
            "names": (_is_texts, "a list of strings"),
        }
        for name, (holds, wanted) in rules.items():
            if (value := getattr(self, name)) is not None and not holds(value):
                raise ValueError(f"{name} must be {wanted}, got {value!r}")


def _is_fraction(value: Any) -> bool:
    return isinstance(value, Real) and 0 <= float(value) <= 1


def _is_count(value: Any) -> bool:
    return isinstance(value, Integral) and 1 <= int(value) <= 10**6


def _is_by_channel(value: Any) -> bool:
    numbers = [*value] if hasattr(value, "__len__") else [value]
    return len(numbers) in (1, 3) and all(isinstance(x, Real) and math.isfinite(x) for x in numbers)


def _is_texts(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(x, str) for x in value)
