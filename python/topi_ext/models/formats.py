"""Compiling a model's file in one call, whichever format it has."""

import importlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from topi_ext.library.model import PathLike
from topi_ext.models import onnx
from topi_ext.models.compiled import CompiledModel
from topi_ext.models.compiler import Imported, compile_imported
from topi_ext.models.detect import Detect
from topi_ext.models.detectors import detector
from topi_ext.relax.frontend.function import Network, Shapes
from topi_ext.runtime import memory
from topi_ext.schedules.dispatch import TargetLike


class Format(NamedTuple):
    #: Of its reader in `relax.frontend`, and of its engine.
    name: str
    #: The suffix of its second file.
    weights: str


#: By the suffix of the first file. Any other is read as ONNX.
FORMATS = {
    ".cfg": Format("darknet", ".weights"),
    ".param": Format("ncnn", ".bin"),
    ".xml": Format("openvino", ".bin"),
}
#: The weights are in memory several times over while a model compiles.
_COPIES = 6


class Files(NamedTuple):
    """A model of a format that has two."""

    format: str
    path: Path
    weights: Path

    @staticmethod
    def of(source: Any, weights: PathLike | None) -> "Files | None":
        """None for an ONNX model."""
        path = Path(source) if isinstance(source, str | os.PathLike) else Path()
        if firsts := [x for x, own in FORMATS.items() if own.weights == path.suffix.lower()]:
            raise ValueError(
                f"{str(path)!r} holds only weights: give the {' or '.join(firsts)} file"
            )
        if (found := FORMATS.get(path.suffix.lower())) is None:
            if weights is not None:
                raise ValueError("an ONNX model holds or names its own weights")
            return None
        path.stat()
        second = path.with_suffix(found.weights) if weights is None else Path(weights)
        if not second.is_file():
            raise FileNotFoundError(
                f"there is no file of weights at {str(second)!r}: give weights= or --weights"
            )
        return Files(found.name, path, second)

    def network(self) -> Network:
        memory.check_room(
            self.weights.stat().st_size * _COPIES, f"compiling {str(self.path)!r}", ""
        )
        reader = importlib.import_module(f"topi_ext.relax.frontend.{self.format}")
        return reader.read(self.path, self.weights)


def compile_model(
    path_or_proto: Any,
    shapes: Shapes | None = None,
    *,
    weights: PathLike | None = None,
    detect: Detect | bool | None = None,
    target: TargetLike | None = None,
    database: PathLike | None = None,
    winograd: bool = True,
    precision: str | None = None,
) -> CompiledModel:
    """Compile a model, showing progress on a terminal.

    Args:
        path_or_proto: a file of ONNX, Darknet (.cfg), ncnn (.param) or OpenVINO (.xml); or an
            ONNX file's bytes, or what `onnx.load` returns.
        shapes: for some inputs, a shape in place of the model's. A name stands for any size.
            An ONNX input that has an initializer is a constant, unless it is named here.
        weights: the second file, if it is not the .weights or .bin beside the first.
        detect: True or a `Detect` compiles the resizing, the decoding and NMS in. The model then
            takes `image`, uint8 RGB of shape (H, W, 3), and gives `boxes`, `scores` and `labels`.
        target: a name such as "aarch64" or "cortex-a76", or an llvm or cuda target. By default
            it is this machine's CPU.
        database: the work folder of `topi-ext tune` or `topi_ext.tuning.tune_model`.
        winograd: False keeps 3x3 convolutions direct, which is slower and rounds less.
        precision: "bfloat16" rounds the operands of float convolutions and matmuls to that type.
            By default a model keeps the file's own precision.
    """
    if not isinstance(detect, Detect | bool | None):
        raise TypeError(f"detect must be True or a topi_ext.Detect, got {detect!r}")
    steps = Detect() if detect is True else detect or None
    options: dict[str, Any] = {"target": target, "database": database}
    options |= {"winograd": winograd, "precision": precision}
    return compile_imported(
        lambda: imported(path_or_proto, shapes, weights, options, steps), **options
    )


def imported(
    source: Any,
    shapes: Shapes | None,
    weights: PathLike | None,
    options: Mapping[str, Any] = {},
    detect: Detect | None = None,
) -> Imported:
    """`options` are those with which the model is being compiled."""
    if (files := Files.of(source, weights)) is None and detect is None:
        return onnx.imported(source, shapes, options)
    network = files.network().with_shapes(shapes) if files else onnx.network(source, shapes)
    if missing := [name for name, (shape, _) in network.inputs.items() if shape is None]:
        raise ValueError(
            f"the file does not state the shape of {missing[0]!r}: give it with its batch "
            f"axis, as in shapes={{{missing[0]!r}: [1, 3, 320, 320]}} or --shape"
        )
    network = detector(network, detect) if detect else network
    return Imported(network.module(), [*network.inputs], network.outputs, None, network.metadata)
