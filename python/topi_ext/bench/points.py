"""The suite that times grid_sample, deformable attention and deformable convolution."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import topi_ext
from topi_ext.bench import baselines
from topi_ext.bench.measure import Case, Contender, assert_close
from topi_ext.extras import require
from topi_ext.testing import reference
from topi_ext.testing.attention import exported, spelled_out


def _on_torch(
    name: str, function: Any, arrays: Sequence[Any], threads: int, check: Any
) -> Contender:
    torch = require("torch", "torch")
    torch.set_num_threads(threads)
    return Contender(name, functools.partial(function, *map(torch.from_numpy, arrays)), check)


def _centres(height: int, width: int) -> np.ndarray:
    """The x and y of each pixel, from 0 to 1."""
    return (np.moveaxis(np.indices((height, width))[::-1], 0, -1) + 0.5) / (width, height)


def attention_arrays(levels: Sequence[tuple[int, int]], queries: int | None) -> list[np.ndarray]:
    """8 heads of 32 channels and 4 points. With no count of queries, each pixel looks around it."""
    random = np.random.default_rng(0)
    centres = np.concatenate([_centres(*level).reshape(-1, 2) for level in levels])
    shape = (1, queries or len(centres), 8, len(levels), 4)
    if queries:
        locations = random.random((*shape, 2))
    else:
        sizes = np.array(levels)[:, None, ::-1]
        locations = centres[:, None, None, None] + random.normal(0, 3, (*shape, 2)) / sizes
    value = random.standard_normal((1, len(centres), 8, 32), "float32")
    return [value, locations.astype("float32"), random.random(shape, "float32") / 8]


def _attention(levels: Sequence[tuple[int, int]], queries: int | None, threads: int) -> Case:
    value, locations, weights = arrays = attention_arrays(levels, queries)
    some = slice(None, None, locations.shape[1] // 50)
    expected = reference(
        "deformable_attention", value, levels, locations[:, some], weights[:, some]
    )

    def check(result: Any) -> None:
        assert_close(result[:, some], expected)

    def theirs(value: Any, *rest: Any) -> Any:
        return spelled_out(value, levels, *rest)

    ours = functools.partial(topi_ext.deformable_attention, value, levels, locations, weights)
    feed = dict(zip(("value", "locations", "weights"), arrays, strict=True))
    return Case(
        [
            Contender("topi-ext", ours, check, "ours"),
            _on_torch("torch", theirs, arrays, threads, check),
            *baselines.on_onnx(exported(theirs, feed), feed, threads, check),
        ]
    )


def warp_arrays() -> list[np.ndarray]:
    """A map, and a grid that moves each pixel by a few."""
    random = np.random.default_rng(0)
    grid = 2 * (_centres(180, 320) + random.normal(0, 2, (1, 180, 320, 2)) / (320, 180)) - 1
    return [random.standard_normal((1, 64, 180, 320), "float32"), grid.astype("float32")]


def _warp(threads: int) -> Case:
    data, grid = warp_arrays()
    expected, feed = reference("grid_sample", data, grid[:, ::20]), {"data": data, "grid": grid}

    def check(result: Any) -> None:
        assert_close(result[:, :, ::20], expected, 1e-3)

    node = require("onnx", "onnx").helper.make_node("GridSample", feed, ["out"])
    theirs = functools.partial(
        require("torch", "torch").nn.functional.grid_sample, align_corners=False
    )
    return Case(
        [
            Contender(
                "topi-ext", functools.partial(topi_ext.grid_sample, data, grid), check, "ours"
            ),
            _on_torch("torch", theirs, (data, grid), threads, check),
            *baselines.on_onnx(baselines.single_node(node, feed), feed, threads, check),
        ]
    )


def convolution_arrays() -> dict[str, np.ndarray]:
    """A 3x3 layer of a ResNet's fourth stage, with a mask."""
    random = np.random.default_rng(0)
    return {
        "data": random.standard_normal((1, 256, 50, 84), "float32"),
        "offset": random.standard_normal((1, 18, 50, 84), "float32") * 2,
        "weight": random.standard_normal((256, 256, 3, 3), "float32") / 48,
        "mask": random.random((1, 9, 50, 84), "float32"),
    }


def _convolution(threads: int) -> Case:
    feed = convolution_arrays()
    data, offset, weight, mask = feed.values()
    expected = reference(
        "deform_conv2d", data, offset[:, :, :4], weight, padding=1, mask=mask[:, :, :4]
    )

    def check(result: Any) -> None:
        assert_close(result[:, :, :4], expected)

    def theirs(*tensors: Any) -> Any:
        return require("torchvision.ops", "torch").deform_conv2d(
            *tensors[:3], padding=1, mask=tensors[3]
        )

    inputs = ["data", "weight", "offset", "", "mask"]
    node = require("onnx", "onnx").helper.make_node("DeformConv", inputs, ["out"], pads=[1] * 4)
    ours = functools.partial(topi_ext.deform_conv2d, data, offset, weight, padding=1, mask=mask)
    return Case(
        [
            Contender("topi-ext", ours, check, "ours"),
            _on_torch("torchvision", theirs, list(feed.values()), threads, check),
            *baselines.on_onnx(baselines.single_node(node, feed, 19), feed, threads, check),
        ]
    )


DECODER = [(80, 80), (40, 40), (20, 20)]
ENCODER = [(100, 167), (50, 84), (25, 42), (13, 21)]

CASES: dict[str, Callable[[int], Case]] = {
    "attention_decoder": functools.partial(_attention, DECODER, 300),
    "attention_encoder": functools.partial(_attention, ENCODER, None),
    "flow_warp": _warp,
    "deform_conv": _convolution,
}
