"""The suite of ordinary calls that are unlike the standard workloads, through the torch drop-in."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import topi_ext
from topi_ext.bench.measure import Case, Contender, assert_close
from topi_ext.extras import require
from topi_ext.testing import random_boxes


def clustered(count: int, clusters: int, seed: int = 0) -> list[np.ndarray]:
    """Detections of a few objects, and their scores, which all differ."""
    random = np.random.default_rng(seed)
    objects = random_boxes(clusters, (800, 1216), size=(32, 256), seed=seed)[:, 1:]
    boxes = objects[random.integers(clusters, size=count)]
    boxes += random.normal(0, 0.08, boxes.shape) * np.tile(boxes[:, 2:] - boxes[:, :2], 2)
    return [boxes, (random.permutation(count) / count).astype("float32")]


def against_torchvision(name: str, arguments: list[Any], threads: int) -> Case:
    """The same call of both libraries. NumPy arrays become tensors."""
    torch, ops = (require(module, "torch") for module in ("torch", "torchvision.ops"))
    torch.set_num_threads(threads)
    given = [torch.from_numpy(x) if isinstance(x, np.ndarray) else x for x in arguments]
    ours, theirs = (
        functools.partial(getattr(library, name), *given) for library in (topi_ext.torch, ops)
    )
    return Case(
        [
            Contender("topi-ext", ours, lambda x: assert_close(x, theirs().numpy()), "ours"),
            Contender("torchvision", theirs, None),
        ]
    )


def _align(
    shape: tuple[int, ...], boxes: int, size: tuple[int, int], bins: Any, threads: int
) -> Case:
    data = np.random.default_rng(0).random(shape, "float32")
    rois = random_boxes(boxes, (shape[2], shape[3]), images=shape[0], size=size)
    return against_torchvision("roi_align", [data, rois, bins], threads)


def _nms(count: int, clusters: int, threads: int) -> Case:
    return against_torchvision("nms", [*clustered(count, clusters), 0.5], threads)


def _by_class(threads: int) -> Case:
    classes = np.random.default_rng(1).integers(80, size=30_000)
    return against_torchvision("batched_nms", [*clustered(30_000, 40), classes, 0.5], threads)


def _spread(threads: int) -> Case:
    """Small boxes at one density. torchvision would take many minutes, so it is left out."""
    random, contenders = np.random.default_rng(0), []
    for count in (250_000, 1_000_000):
        side = int(30 * count**0.5)
        boxes = random_boxes(count, (side, side), size=(8, 32))[:, 1:].copy()
        call = functools.partial(topi_ext.nms, boxes, random.random(count, "float32"), 0.5)
        contenders.append(Contender(f"{count:,} boxes", call, None, "ours"))
    return Case(contenders)


CASES: dict[str, Callable[[int], Case]] = {
    "mask_targets": functools.partial(_align, (12, 1, 800, 1216), 128, (32, 512), 28),
    "large_bins": functools.partial(_align, (1, 32, 600, 600), 8, (300, 600), 7),
    "one_bin": functools.partial(_align, (2, 512, 20, 20), 100, (2, 16), 1),
    "rgb_crops": functools.partial(_align, (1, 3, 1080, 1920), 32, (60, 400), (256, 128)),
    "nms_short": functools.partial(_nms, 100, 8),
    "nms_crowded": functools.partial(_nms, 3000, 15),
    "nms_by_class": _by_class,
    "nms_spread": _spread,
}
