"""Which layers go by bands of rows, where a chain of them is cut, and into how many bands."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import tvm
from tvm.target import Target

from topi_ext.compute.arithmetic import constant
from topi_ext.schedules.cpu import machine, winograd
from topi_ext.schedules.cpu.chain import Layer
from topi_ext.schedules.cpu.tile import Dot, Tile
from topi_ext.schedules.cpu.tiling import Config, is_worth_threads, register_tile
from topi_ext.schedules.cpu.vectors import whole_vector
from topi_ext.schedules.formula import UNKNOWN_SIZE, volume

#: Every tile of pixels reads all of a product's weights, which must so stay in the cache.
_MOST_WEIGHT_BYTES = 64 * 1024
#: A narrower map leaves too much of a row's last tile unused.
_LEAST_WIDTH = 16
#: A smaller map between two layers stays in the cache anyway.
_LEAST_CHAINED_BYTES = 256 * 1024
_LONGEST_CHAIN = 4
#: Neighbouring bands both compute the rows at their edge. This much of the work may be such.
_MOST_REPEATED = 0.04
#: The statements in the unrolled row of a window.
_MOST_UNROLLED = 40


class Plan(NamedTuple):
    #: The place of the last layer in each group that goes through together, and its bands.
    groups: tuple[tuple[int, int], ...]
    #: For each layer. A tile's rows are neighbouring pixels.
    tiles: tuple[Tile, ...]


def suits(layer: Layer) -> bool:
    """Whether it may be part of a chain."""
    if (product := layer.product) is None:
        return True
    size = volume(product.panels.shape) * tvm.DataType(str(product.panels.dtype)).itemsize
    wide = volume(layer.sums.shape[2:3]) >= _LEAST_WIDTH
    return size <= _MOST_WEIGHT_BYTES and wide and not winograd.pays(layer)


def pays(layers: Sequence[Layer]) -> bool:
    """Whether bands are the default. A lone pointwise layer has no window to gain from."""
    first = layers[0]
    is_pointwise = first.product is not None and first.down.size == first.across.size == 1
    return len(layers) > 1 or (suits(first) and not is_pointwise)


def is_worth_chaining(layers: Sequence[Layer]) -> bool:
    """Whether the last of these should join those before it."""
    between = layers[-1].source
    size = volume(between.shape) * tvm.DataType(between.dtype).itemsize
    fits = len(layers) <= _LONGEST_CHAIN and all(map(suits, layers))
    return fits and size >= _LEAST_CHAINED_BYTES


def space(layers: Sequence[Layer]) -> dict[str, Sequence[int]]:
    """What tuning may try: the algorithm of a lone convolution, and where a chain is cut."""
    choices: dict[str, Sequence[int]] = {"tasks": [0, 1, 2, 4, 8]}
    if len(layers) > 1:
        return choices | {"cuts": range(1 << len(layers) - 1)}
    return choices | ({"bands": [False, True]} if layers[0].product else {})


def default_cuts(layers: Sequence[Layer], target: Target) -> int:
    """As `Config.cuts`. A group grows while each core can have a band that repeats little."""
    cuts, first = 0, 0
    for last in range(1, len(layers)):
        group = layers[first : last + 1]
        if _repeated(group, _per_image(group, machine.cores(target))) > 2 * _MOST_REPEATED:
            cuts, first = cuts | 1 << last - 1, last
    return cuts


def plan(layers: Sequence[Layer], target: Target, config: Config) -> Plan:
    lasts = [n for n in range(len(layers)) if config.cuts >> n & 1 or n == len(layers) - 1]
    groups = (layers[a + 1 : b + 1] for a, b in zip([-1, *lasts], lasts, strict=False))
    counts = (_band_count(group, machine.cores(target), config.tasks) for group in groups)
    tiles = tuple(_tile(layer, target, config) for layer in layers)
    return Plan(tuple(zip(lasts, counts, strict=True)), tiles)


def _per_image(layers: Sequence[Layer], tasks: int) -> int:
    images, height = layers[-1].sums.shape[:2]
    return min(math.ceil(tasks / (constant(images) or 1)), constant(height) or tasks)


def _repeated(layers: Sequence[Layer], count: int) -> float:
    """The part of a group's work that is done twice, with `count` bands to an image."""
    rows, repeated = 0, 0.0
    for layer in reversed(layers):
        repeated += rows * _work(layer) / (constant(layer.sums.shape[1]) or UNKNOWN_SIZE)
        rows = max(rows * layer.down.stride + layer.down.span - layer.down.stride, 0)
    source = layers[0].source.shape
    repeated += rows * 4 * volume([source[0], *source[2:]])
    return (count - 1) * repeated / sum(map(_work, layers))


def _work(layer: Layer) -> int:
    return max(layer.sums.work, 1)


def _band_count(layers: Sequence[Layer], cores: int, tasks: int) -> int:
    """More tasks than cores let a quick thread relieve a slow one."""
    if tasks or not is_worth_threads(*(layer.sums for layer in layers)):
        return _per_image(layers, tasks * cores or 1)
    counts = [_per_image(layers, each * cores) for each in (8, 4, 2, 1)]
    return next((n for n in counts if _repeated(layers, n) <= _MOST_REPEATED), counts[-1])


def _tile(layer: Layer, target: Target, config: Config) -> Tile:
    width = layer.sums.shape[2]
    if product := layer.product:
        rows, columns = register_tile(config, target, width, layer.channels)
        return Tile.of(product, target, min(rows, constant(width) or rows), columns)
    dtype, taps = layer.sums.dtype, layer.across.size
    lanes = whole_vector(layer.channels, machine.vector_lanes(target, dtype))
    # A row of weights, and a pixel, need registers too.
    most = max(min(machine.vector_registers(target) - taps - 2, _MOST_UNROLLED // taps, 8), 2)
    pixels = constant(width) or 8 * UNKNOWN_SIZE
    rows = min(range(1, min(most, pixels) + 1), key=lambda n: math.ceil(pixels / n) * (n + 2))
    return Tile(rows, lanes, lanes, Dot(dtype))
