"""Seeded calls of every size and kind, through the torch drop-in and through torchvision."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import topi_ext
from topi_ext.bench.measure import assert_close, in_turn
from topi_ext.bench.ordinary import clustered
from topi_ext.extras import require
from topi_ext.testing import random_boxes

#: Calls that share settings, channels and dtype, and so one compiled kernel.
_CALLS_PER_KERNEL = 10
_KERNELS = (
    "roi_align",
    "roi_pool",
    "nms",
    "roi_align",
    "ps_roi_align",
    "roi_align",
    "ps_roi_pool",
    "batched_nms",
    "roi_align",
    "roi_pool",
)
_DTYPES = ("float32", "float32", "float32", "float64", "float16")
#: The most elements in a map or a result, and the most pixels that the boxes' channels cover.
_MOST_HELD, _MOST_COVERED = 2**24, 2**26


class Call(NamedTuple):
    label: str
    operator: str
    #: Makes the arguments, with NumPy arrays for tensors.
    arguments: Callable[[], list[Any]]


def draw(count: int, seed: int) -> list[Call]:
    """Sizes are log-uniform, and drawn again if a call would be too large to time quickly."""
    random = np.random.default_rng(seed)
    calls: list[Call] = []
    while len(calls) < count:
        operator = _KERNELS[len(calls) // _CALLS_PER_KERNEL % len(_KERNELS)]
        make = _suppression(random, operator) if "nms" in operator else _pooling(random, operator)
        calls += [make() for _ in range(_CALLS_PER_KERNEL)]
    return calls[:count]


def _size(random: np.random.Generator, low: float, high: float) -> int:
    return int(np.exp(random.uniform(np.log(low), np.log(high + 1))))


def _pooling(random: np.random.Generator, operator: str) -> Callable[[], Call]:
    sensitive, dtype = operator.startswith("ps_"), str(random.choice(_DTYPES))
    bins = int(random.choice([1, 2, 3, 7] if sensitive else [1, 2, 7, 7, 14, 28]))
    channels = _size(random, 1, 32 if sensitive else 1024)
    depth = channels * bins**2 if sensitive else channels
    settings: list[Any] = [bins, 0.25]
    settings += [int(random.choice([-1, -1, 1, 2, 2, 4]))] * ("align" in operator)

    def make() -> Call:
        while True:
            shape = (_size(random, 1, 8), depth, _size(random, 8, 800), _size(random, 8, 800))
            boxes, side = _size(random, 1, 3000), _size(random, 2, max(shape[2:]))
            covered = boxes * channels * max(side**2, (bins * max(settings[-1], 2)) ** 2)
            if (
                max(math.prod(shape), boxes * channels * bins**2) <= _MOST_HELD
                and covered <= _MOST_COVERED
            ):
                break
        seed = int(random.integers(2**31))

        def arguments() -> list[Any]:
            data = np.random.default_rng(seed).random(shape, "float32").astype(dtype)
            image = shape[2] * 4, shape[3] * 4
            rois = random_boxes(boxes, image, images=shape[0], size=(2 * side, 4 * side), seed=seed)
            return [data, rois.astype(dtype), *settings]

        label = (
            f"{operator}{tuple(settings)} {dtype} {'x'.join(map(str, shape))}, {boxes} of {side}"
        )
        return Call(label, operator, arguments)

    return make


def _suppression(random: np.random.Generator, operator: str) -> Callable[[], Call]:
    dtype = str(random.choice(_DTYPES[:-1]))

    def make() -> Call:
        count, seed = _size(random, 1, 10_000), int(random.integers(2**31))
        clusters, classes = _size(random, 1, count), _size(random, 1, 90)
        threshold = float(random.choice([0.3, 0.5, 0.7]))

        def arguments() -> list[Any]:
            lists = [array.astype(dtype) for array in clustered(count, clusters, seed)]
            labels = np.random.default_rng(seed).integers(classes, size=count)
            return [*lists, *[labels] * (operator != "nms"), threshold]

        return Call(f"{operator}({threshold}) {dtype}, {count} in {clusters}", operator, arguments)

    return make


def measure(call: Call, threads: int) -> dict[str, Any]:
    torch, ops = (require(module, "torch") for module in ("torch", "torchvision.ops"))
    torch.set_num_threads(threads)
    given = [torch.from_numpy(x) if isinstance(x, np.ndarray) else x for x in call.arguments()]
    ours, theirs = (
        functools.partial(getattr(library, call.operator), *given)
        for library in (topi_ext.torch, ops)
    )
    # Our geometry is float32 in every dtype, so that is the precision to compare in.
    narrow = "roi" in call.operator
    expected = getattr(ops, call.operator)(
        *(x.float() if narrow and torch.is_tensor(x) else x for x in given)
    )
    try:
        assert_close(ours(), expected.numpy(), 2e-3 if narrow else 0)
    except AssertionError as error:
        raise ValueError(f"{call.label} gives wrong numbers:{error}") from None
    return in_turn(call.label, ours, theirs)
