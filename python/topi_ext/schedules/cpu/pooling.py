"""The CPU rule of every region operator: its config, and the choice among its loop nests."""

import math
from typing import Any

import tvm
from tvm import te, tirx
from tvm.target import Target

from topi_ext.compute.arithmetic import Expr
from topi_ext.core.roles import Role
from topi_ext.schedules.cpu import machine, separable
from topi_ext.schedules.cpu.pooling_loops import Config, PoolingSchedule
from topi_ext.schedules.kernel import Kernel
from topi_ext.schedules.lowering.flat import finish, specialize
from topi_ext.schedules.rule import Rule

#: A block narrower than a cache line would leave part of each line that it fetches unused.
_LINE_BYTES = 64
#: Gathering from planes, more channels than this evict each other where planes are 4 KiB apart.
_GATHERED = Config(lanes=4, ordered=False, stream_mib=0)
#: Gathering one bin from the planes costs about as much as repacking this many pixels.
_PIXELS_PER_BIN = 32
#: The same, where a row of bins shares one line of sums.
_PIXELS_PER_LINED_BIN = 6
#: A box whose bins grow with it costs at least so many, however few bins it has.
_PIXELS_PER_ADAPTIVE_BOX = 64
#: A copied block helps while most of it stays in the L2 cache.
_COPY_KIB = 2048


def default(kernel: Kernel, target: Target) -> Config:
    channels, vector = kernel[Role.TOTAL].shape[1], _vector(kernel, target)
    if not isinstance(channels, int):
        return Config(lanes=1)
    # A loop over a window needs several accumulators to hide its latency and its branches.
    loops = kernel[Role.TOTAL].has_varying_length
    if kernel.layout == "NHWC":
        line = _LINE_BYTES // tvm.DataType(kernel[Role.OUT].dtype).itemsize
        lanes = _even(channels, max(vector * (8 if loops else 2), line), vector)
        # With few blocks, each is spread over enough of the cache where it lies.
        copies = _reads_windows(kernel) and channels // lanes >= max(machine.cores(target), 4)
        return Config(lanes, copy_kib=_COPY_KIB if copies else 0)
    # Here a block is also a thread's repacked copy, which should stay in its L2 cache.
    line = _LINE_BYTES // tvm.DataType(kernel[Role.TOTAL].dtype).itemsize
    # A block that ends in part of a vector is slower than two that overlap.
    whole_vectors = max(channels // vector, 1) * vector
    lanes = _even(channels, min(line * (2 if loops else 1), whole_vectors), vector)
    return Config(lanes, repack_whole=channels // lanes < machine.cores(target))


def _even(channels: int, lanes: int, vector: int) -> int:
    """The fewest whole vectors that cover the channels in as few blocks as `lanes` does."""
    blocks = max(math.ceil(channels / lanes), 1)
    return max(min(math.ceil(channels / blocks / vector) * vector, channels), 1)


def space(kernel: Kernel, target: Target) -> dict[str, list[Any]]:
    channels, vector = kernel[Role.TOTAL].shape[1], _vector(kernel, target)
    if not isinstance(channels, int):
        return {}
    choices: dict[str, list[Any]] = {
        "lanes": sorted({_even(channels, vector * n, vector) for n in (1, 2, 3, 4, 6, 8)})
    }
    if _per_bin(kernel):
        return choices
    choices["ordered"] = [True, False]
    if kernel.layout == "NCHW":
        choices["repack_whole"] = [False, True]
    elif _reads_windows(kernel):
        choices["copy_kib"] = [0, _COPY_KIB]
    if machine.is_x86(target):
        choices["stream_mib"] = [0, 1, Config.stream_mib]
    if kernel.on_both_axes(Role.WEIGHT, "tabulated"):
        choices["unrolled"] = [1, 2, 3, 4, 5]
    return choices


def apply(kernel: Kernel, target: Target, config: Config) -> tirx.PrimFunc:
    loops = PoolingSchedule(kernel, target, config)
    if kernel.layout == "NHWC":
        copied = PoolingSchedule(kernel, target, config).blocks_copied
        return finish(specialize(_worth_copying(kernel, config), copied, loops.channels_last))

    def from_planes() -> tirx.PrimFunc:
        if separable.applies(kernel):
            return separable.separable(kernel, target)
        return PoolingSchedule(kernel, target, config if loops.lanes == 1 else _GATHERED).gathered()

    # Repacked, an image's three channels fill no vector.
    if loops.lanes == 1 or (loops.channels == 3 and separable.applies(kernel)):
        return finish(from_planes())
    repacked = loops.bin_by_bin if _per_bin(kernel) else loops.repacked
    return finish(specialize(_few_boxes(kernel), from_planes, repacked))


def _few_boxes(kernel: Kernel) -> Expr:
    """Whether reading the planes where they lie costs less than repacking them would."""
    boxes, _, rows, cols = kernel[Role.TOTAL].shape
    by_line = separable.applies(kernel) and not _per_bin(kernel)
    cost = _PIXELS_PER_LINED_BIN if by_line else _PIXELS_PER_BIN
    bins = 1 if _per_bin(kernel) else rows * cols
    is_adaptive = by_line and kernel[Role.TOTAL].has_varying_length
    return boxes * max(bins * cost, _PIXELS_PER_ADAPTIVE_BOX * is_adaptive) < _pixels(kernel)


def _worth_copying(kernel: Kernel, config: Config) -> Expr:
    """Whether a block of channels is small enough, and each of its pixels is read often enough."""
    if not config.copy_kib:
        return False
    boxes, _, rows, cols = kernel[Role.TOTAL].shape
    pixel_bytes = config.lanes * tvm.DataType(kernel[Role.TOTAL].dtype).itemsize
    return _pixels(kernel) <= te.min(
        boxes * rows * cols // 2, config.copy_kib * 1024 // pixel_bytes
    )


def _pixels(kernel: Kernel) -> Expr:
    return sum(math.prod(stage.shape[-4:-1]) for stage in kernel.having(Role.FEATURES))


def _reads_windows(kernel: Kernel) -> bool:
    """Whether bins loop over whole pixels of every channel, so that loads are all of the work."""
    grouped = getattr(kernel.operator, "groups", None) is not None
    return bool(kernel.on_both_axes(Role.PIXEL, "window")) and not grouped


def _vector(kernel: Kernel, target: Target) -> int:
    return machine.vector_lanes(target, kernel[Role.TOTAL].dtype)


def _per_bin(kernel: Kernel) -> bool:
    groups = getattr(kernel.operator, "groups", None)
    return groups is not None and groups.per == "bin"


RULE = Rule(default, space, apply)
