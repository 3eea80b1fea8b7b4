"""Compiling a whole torchvision detector."""

import copy
from collections.abc import Iterable
from typing import NoReturn

import torch
from torch import Tensor, nn

from topi_ext.core import checks
from topi_ext.library.model import Model, PathLike
from topi_ext.models.compiler import Imported, compile_imported
from topi_ext.runtime import threads
from topi_ext.schedules.dispatch import TargetLike
from topi_ext.torch.detector_import import import_detector


class CompiledDetector:
    """A `Model` that is called as the torchvision model is in eval mode, on images of one size."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._shape = tuple(model.get_inputs()[0].shape or ())

    def __call__(self, images: Iterable[Tensor]) -> list[dict[str, Tensor]]:
        """For each (C, height, width) image from 0 to 1, its "boxes", "labels" and "scores"."""
        images = list(images)
        for n, image in enumerate(images):
            if not isinstance(image, Tensor) or not image.is_floating_point():
                given = image.dtype if isinstance(image, Tensor) else type(image).__name__
                raise TypeError(f"images[{n}] must be a tensor of floats from 0 to 1, got {given}")
            if image.shape != self._shape:
                raise ValueError(
                    f"images[{n}] must have shape {self._shape}, which the detector was compiled "
                    f"for; got {tuple(image.shape)}"
                )
        return [self._detect(image) for image in images]

    def __copy__(self) -> "CompiledDetector":
        return CompiledDetector(self._model)

    def __deepcopy__(self, memo: object) -> "CompiledDetector":
        return copy.copy(self)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a compiled detector cannot be pickled: save it with export(path)")

    def export(
        self,
        path: PathLike,
        *,
        abi: str = "tvm",
        name: str | None = None,
        linker: str | None = None,
    ) -> None:
        """Write a library that holds the weights, as `Model.save` does."""
        self._model.save(path, abi=abi, name=name, linker=linker)

    def _detect(self, image: Tensor) -> dict[str, Tensor]:
        feeds = {"image": image.detach().float().cpu().numpy()}
        with threads.limit(torch.get_num_threads()):
            boxes, scores, labels, count = self._model.run(None, feeds)
        found = {"boxes": boxes, "labels": labels, "scores": scores}
        return {name: torch.from_numpy(x[:count]).to(image.device) for name, x in found.items()}


def compile_detector(
    model: nn.Module,
    image_size: checks.Size,
    target: TargetLike | None = None,
    *,
    database: PathLike | None = None,
) -> CompiledDetector:
    """Compile a torchvision Faster R-CNN, from the image to its detections, as one function.

    Args:
        model: a `FasterRCNN` in eval mode. Its weights and thresholds are compiled in.
        image_size: the (height, width) of the images that it will be given. They are resized
            inside, as the model's own transform would.
        target: an llvm or cuda target; by default this machine's CPU.
        database: the work folder of `topi-ext tune` or `topi_ext.tuning.tune_model`.
    """

    def importer() -> Imported:
        mod = import_detector(model, image_size)
        return Imported(mod, ["image"], ["boxes", "scores", "labels", "count"])

    return CompiledDetector(compile_imported(importer, target, database))
