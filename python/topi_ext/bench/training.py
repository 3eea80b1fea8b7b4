"""The suite that times `topi_ext.torch` against torchvision, as a training step or a model runs."""

import copy
import functools
import multiprocessing
import re
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from topi_ext.bench.measure import Case, Contender, assert_close
from topi_ext.bench.workloads import WORKLOADS, Workload
from topi_ext.extras import require
from topi_ext.testing.detectors import assert_same_detections, photograph, seeded_detector

_LIBRARIES = {"topi-ext": "topi_ext.torch", "torchvision": "torchvision.ops"}
_ROLES: dict[str, Any] = {"topi-ext": "ours", "torchvision": "baseline"}
_FORMATS = {"NCHW": "contiguous_format", "channels-last": "channels_last"}
#: The box head comes straight after our kernel, so it would be the first to feel our threads.
_STAGES = {
    "ROI stage": ["roi_heads.box_roi_pool"],
    "other layers": ["backbone", "rpn.head", "roi_heads.box_head", "roi_heads.box_predictor"],
}


def _step(library: str, workload: Workload, layout: str, threads: int) -> Callable[[], Any]:
    """Forward and backward, giving the result and the features' gradient."""
    torch = require("torch", "torch")
    torch.set_num_threads(threads)
    function = getattr(require(_LIBRARIES[library], "torch"), workload.operator)
    data, rois = map(torch.from_numpy, workload.arrays())
    size, order = workload.settings["pooled_size"], getattr(torch, _FORMATS[layout])
    random = torch.Generator().manual_seed(0)
    grad = torch.randn(len(rois), data.shape[1], size, size, generator=random)
    data, grad = (tensor.contiguous(memory_format=order) for tensor in (data, grad))
    data.requires_grad_()

    def step() -> tuple[Any, ...]:
        result = function(data, rois, *workload.settings.values())
        return result.detach(), *torch.autograd.grad(result, data, grad)

    return step


def _peak_mib(library: str, workload: Workload, layout: str, threads: int) -> float:
    """How far three steps raise the resident memory of a process that has its kernels built."""

    def status(field: str) -> float:
        found = re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
        return int(found[0]) / 1024

    small = replace(workload, shape=(*workload.shape[:2], 16, 16), boxes=2)
    _step(library, small, layout, threads)()
    step = _step(library, workload, layout, threads)
    Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak so far.
    before = status("VmRSS")
    for _ in range(3):
        step()
    return status("VmHWM") - before


def _training(workload: Workload, threads: int) -> Case:
    expected = _step("torchvision", workload, "NCHW", threads)()

    def check(result: Any) -> None:
        for actual, wanted in zip(result, expected, strict=True):
            assert_close(actual, wanted.numpy())

    contenders, peaks = [], {}
    for layout in _FORMATS:
        for library, role in _ROLES.items():
            settings = library, workload, layout, threads
            contenders.append(Contender(library, _step(*settings), check, role, layout))
            # In this process, memory that earlier calls have kept would go uncounted.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                peaks[f"{library} {layout} peak MiB"] = fresh.submit(_peak_mib, *settings).result()
    return Case(contenders, peaks)


def _timed_by_stage(model: Any, image: Any) -> Callable[[], Any]:
    """A run of `model` that gives its detections and the milliseconds in each of `_STAGES`."""
    spent: dict[str, float] = defaultdict(float)

    def note(stage: str, sign: int, *_: Any) -> None:
        spent[stage] += sign * time.perf_counter() * 1e3

    for stage, names in _STAGES.items():
        for module in map(model.get_submodule, names):
            module.register_forward_pre_hook(functools.partial(note, stage, -1))
            module.register_forward_hook(functools.partial(note, stage, 1))

    def run() -> tuple[Any, dict[str, float]]:
        spent.clear()
        with require("torch", "torch").no_grad():
            return model([image])[0], dict(spent)

    return run


def _accelerated(threads: int) -> Case:
    require("torch", "torch").set_num_threads(threads)
    image = photograph("coffee")
    model = seeded_detector("fasterrcnn_resnet50_fpn", image)
    fast = require("topi_ext.torch", "torch").accelerate(copy.deepcopy(model))
    runs = {"topi-ext": _timed_by_stage(fast, image), "torchvision": _timed_by_stage(model, image)}
    expected = runs["torchvision"]()[0]

    def check(result: Any) -> None:
        assert_same_detections(result[0], expected)

    def clock(stage: str, result: Any) -> float:
        return result[1][stage]

    contenders = [
        Contender(name, run, check, _ROLES[name], stage, functools.partial(clock, stage))
        for stage in _STAGES
        for name, run in runs.items()
    ]
    return Case(contenders, {"detections": float(len(expected["scores"]))})


CASES: dict[str, Callable[[int], Case]] = {
    "train_align_box": functools.partial(_training, WORKLOADS["align_box"]),
    "train_align_mask": functools.partial(_training, WORKLOADS["align_mask"]),
    "accelerated_detector": _accelerated,
}
