"""Compiling a whole torchvision detector."""

import functools
import os
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NoReturn

import torch
import tvm
from torch import Tensor, nn
from tvm import relax
from tvm.target import Target

from topi_ext.core import checks
from topi_ext.models import signature
from topi_ext.relax.pipeline import get_pipeline
from topi_ext.runtime import export, host, threads
from topi_ext.runtime.database import Folder
from topi_ext.runtime.interrupts import interruptible
from topi_ext.schedules.dispatch import TargetLike
from topi_ext.torch.detector_import import import_detector


class CompiledDetector:
    """Called as the torchvision model is in eval mode, on images of one size."""

    def __init__(
        self, executable: tvm.runtime.Executable, shape: Sequence[int], target: Target
    ) -> None:
        #: For `relax.VirtualMachine`. Its function `main` is as `import_detector` describes.
        self.executable = executable
        self._shape, self._target = tuple(shape), target
        # Made on the first call, since the target may be another machine.
        self._machine: relax.VirtualMachine | None = None
        self._lock = threading.Lock()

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

    def __deepcopy__(self, memo: object) -> "CompiledDetector":
        return CompiledDetector(self.executable, self._shape, self._target)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a compiled detector cannot be pickled: save it with export(path)")

    __copy__ = functools.partialmethod(__deepcopy__, None)

    def export(self, path: str | os.PathLike[str], *, linker: str | None = None) -> None:
        """Write a .so, .tar or .o that holds the weights and needs only TVM's runtime."""
        export.check_output(Path(path), self._target, linker)
        export.save(self.executable.mod, self._target, Path(path), linker)

    def _detect(self, image: Tensor) -> dict[str, Tensor]:
        device = tvm.cuda() if self._target.kind.name == "cuda" else tvm.cpu()
        # The copy is aligned as the kernels expect.
        data = tvm.runtime.tensor(image.detach().float().cpu().numpy(), device)
        with self._lock, threads.limit(torch.get_num_threads()):
            if self._machine is None:
                host.check_can_run(self._target)
                with threads.adopting():
                    self._machine = relax.VirtualMachine(self.executable, device)
            results = threads.run(self._machine["main"], [data])
            boxes, scores, labels, count = (result.numpy() for result in results)
        found = {"boxes": boxes, "labels": labels, "scores": scores}
        return {name: torch.from_numpy(x[:count]).to(image.device) for name, x in found.items()}


def compile_detector(
    model: nn.Module,
    image_size: checks.Size,
    target: TargetLike | None = None,
    *,
    database: Folder | None = None,
) -> CompiledDetector:
    """Compile a torchvision Faster R-CNN, from the image to its detections, as one function.

    Args:
        model: a `FasterRCNN` in eval mode. Its weights and thresholds are compiled in.
        image_size: the (height, width) of the images that it will be given. They are resized
            inside, as the model's own transform would.
        target: an llvm or cuda target; by default this machine's CPU.
        database: the work folder of `topi-ext tune` or `topi_ext.tuning.tune_model`.
    """
    parsed = host.cpu_target() if target is None else Target(target)
    pipeline = get_pipeline(parsed, database)
    mod = import_detector(model, image_size)
    ports = signature.describe(mod, ["image"], ["boxes", "scores", "labels", "count"])
    with parsed, interruptible():
        executable = tvm.compile(signature.attach(mod, ports), parsed, relax_pipeline=pipeline)
    return CompiledDetector(executable, [*map(int, mod["main"].params[0].ty.shape)], parsed)
