"""Seeded layers and short blocks, in the shapes that detectors have, beside onnxruntime."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from topi_ext.bench.measure import assert_close, in_turn
from topi_ext.extras import require
from topi_ext.models.formats import compile_model

#: Those of MobileNets, ShuffleNets, YOLOs and face detectors.
_CHANNELS = (8, 12, 16, 20, 24, 32, 40, 48, 58, 64, 72, 80, 96, 116, 128, 136, 144, 232, 256, 512)
_MAPS = [(7, 7), (10, 10), (11, 11), (13, 13), (15, 20), (20, 20), (22, 22), (26, 26), (30, 40)]
_MAPS += [(40, 40), (44, 44), (52, 52), (60, 80), (80, 80), (88, 88), (120, 160), (160, 160)]
_IMAGES = ((240, 320), (320, 320), (352, 352), (416, 416), (480, 640))
_HEADS = (1, 2, 4, 6, 10, 12, 18, 63, 85, 255)
#: A detector halves its map as it doubles its channels, so a map holds about so many numbers.
_LEAST_ELEMENTS, _MOST_ELEMENTS = 2**14, 2**20
#: The channels of the pointwise layers around a block.
_THIN = 8


class Block(NamedTuple):
    label: str
    model: Any
    shape: tuple[int, ...]


class _Net:
    """A graph under construction. Each method takes a map's name and gives its result's."""

    def __init__(self, random: np.random.Generator) -> None:
        self.onnx, self.random = require("onnx", "onnx"), random
        self.nodes: list[Any] = []
        self.weights: list[Any] = []
        self.notes: list[str] = []

    def choice(self, *options: Any) -> Any:
        return options[self.random.integers(len(options))]

    def node(self, kind: str, *inputs: Any, **settings: Any) -> str:
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        self.nodes.append(
            self.onnx.helper.make_node(kind, names, [f"y{len(self.nodes)}"], **settings)
        )
        return str(self.nodes[-1].output[0])

    def _constant(self, values: Any) -> str:
        name = f"w{len(self.weights)}"
        self.weights.append(self.onnx.numpy_helper.from_array(np.asarray(values), name))
        return name

    def conv(self, x: str, inputs: int, outputs: int, size: int = 1, **moves: int) -> str:
        groups, stride, gap = (moves.get(name, 1) for name in ("groups", "stride", "dilation"))
        shape = outputs, inputs // groups, size, size
        weight = self.random.standard_normal(shape, "float32") / math.sqrt(math.prod(shape[1:]))
        settings = {"strides": [stride] * 2, "dilations": [gap] * 2, "pads": [size // 2 * gap] * 4}
        kind = "depthwise" if groups == inputs else f"to {outputs}" + f" in {groups}" * (groups > 1)
        self.notes.append(
            f"{size}x{size}{f'/{stride}' * (stride > 1)}{f'*{gap}' * (gap > 1)} {kind}"
        )
        bias = self.random.standard_normal(outputs, "float32")
        return self.node("Conv", x, weight, bias, group=groups, **settings)

    def activated(self, x: str) -> str:
        kind = self.choice("Relu", "Relu", "LeakyRelu", "HardSwish", "SiLU")
        self.notes[-1] += f" {kind}"
        return (
            self.node("Mul", x, self.node("Sigmoid", x)) if kind == "SiLU" else self.node(kind, x)
        )


#: Given the graph, a map and its shape, a kind adds its layers, and gives a map and its channels.
Kind = Callable[[_Net, str, tuple[int, int, int]], tuple[str, int]]


def _near(net: _Net, channels: int) -> int:
    return int(net.choice(*(n for n in _CHANNELS if channels <= 2 * n <= 4 * channels)))


def _convolution(size: int, net: _Net, x: str, shape: tuple[int, int, int]) -> tuple[str, int]:
    outputs, moves = _near(net, shape[0]), net.choice({}, {}, {"stride": 2}, {"dilation": 2})
    return net.activated(net.conv(x, shape[0], outputs, size, **moves if size > 1 else {})), outputs


def _head(net: _Net, x: str, shape: tuple[int, int, int]) -> tuple[str, int]:
    outputs = net.choice(*_HEADS)
    return net.conv(x, shape[0], outputs, net.choice(1, 3)), outputs


def _depthwise(net: _Net, x: str, shape: tuple[int, int, int]) -> tuple[str, int]:
    channels, size, stride = shape[0], net.choice(3, 3, 5), net.choice(1, 1, 2)
    x = net.conv(x, channels, channels, size, groups=channels, stride=stride)
    return net.activated(x), channels


def _pool(net: _Net, x: str, shape: tuple[int, int, int]) -> tuple[str, int]:
    kind, (size, stride) = net.choice("Max", "Average"), net.choice((2, 2), (3, 2), (3, 1), (5, 1))
    net.notes.append(f"{size}x{size}/{stride} {kind}Pool")
    settings = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [(size - 1) // 2] * 4}
    return net.node(f"{kind}Pool", x, **settings), shape[0]


def _stem(net: _Net, x: str, shape: tuple[int, int, int]) -> tuple[str, int]:
    outputs = net.choice(8, 16, 24, 32, 64)
    x = net.activated(net.conv(x, shape[0], outputs, net.choice(3, 3, 7), stride=2))
    return _pool(net, x, (outputs, 0, 0)) if net.choice(True, False) else (x, outputs)


def _inverted_residual(net: _Net, x: str, shape: tuple[int, int, int]) -> tuple[str, int]:
    channels, wide = shape[0], shape[0] * net.choice(2, 4, 6)
    inner = net.activated(net.conv(x, channels, wide))
    inner = net.activated(net.conv(inner, wide, wide, net.choice(3, 5), groups=wide))
    return net.node("Add", x, net.conv(inner, wide, channels)), channels


def _shuffle_unit(net: _Net, x: str, shape: tuple[int, int, int]) -> tuple[str, int]:
    (channels, *plane), half = shape, shape[0] // 2
    net.notes.append("shuffle, split")
    x = net.node("Transpose", net.node("Reshape", x, [1, 2, half, *plane]), perm=[0, 2, 1, 3, 4])
    x = net.node("Reshape", x, [1, *shape])
    kept, x = (net.node("Slice", x, [n], [n + half], [1]) for n in (0, half))
    x = net.activated(net.conv(net.conv(x, half, half, 3, groups=half), half, half))
    return net.node("Concat", kept, x, axis=1), channels


def _excitation(net: _Net, x: str, shape: tuple[int, int, int]) -> tuple[str, int]:
    x, channels = _depthwise(net, x, shape)
    net.notes.append("squeeze")
    gate = net.node("Relu", net.conv(net.node("GlobalAveragePool", x), channels, channels // 4))
    return net.node(
        "Mul", x, net.node("Sigmoid", net.conv(gate, channels // 4, channels))
    ), channels


def _upsampled(net: _Net, x: str, shape: tuple[int, int, int]) -> tuple[str, int]:
    net.notes.append("upsample, concat")
    x = net.node("Resize", x, "", np.array([1, 1, 2, 2], "float32"), mode="nearest")
    return _convolution(1, net, net.node("Concat", x, x, axis=1), (2 * shape[0], 0, 0))


_KINDS: tuple[Kind, ...] = (
    *(functools.partial(_convolution, size) for size in (1, 3)),
    *(_depthwise, _pool, _stem, _head, _inverted_residual, _shuffle_unit, _excitation, _upsampled),
)


def draw(count: int, seed: int) -> list[Block]:
    random = np.random.default_rng(seed)
    return [_block(_Net(random), _KINDS[n % len(_KINDS)]) for n in range(count)]


def _block(net: _Net, kind: Kind) -> Block:
    """It stands between two thin pointwise layers, so each engine has it in its own layout."""
    while True:
        shape = (net.choice(*_CHANNELS), *net.choice(*_MAPS))
        if _LEAST_ELEMENTS <= math.prod(shape) <= _MOST_ELEMENTS:
            break
    shape = (3, *net.choice(*_IMAGES)) if kind is _stem else shape
    given, x = (1, min(shape[0], _THIN), *shape[1:]), "x"
    if kind is not _stem:
        x = net.node("Relu", net.conv(x, _THIN, shape[0]))
    net.notes.clear()
    x, channels = kind(net, x, shape)
    label = f"{'x'.join(map(str, shape))}: {', '.join(net.notes)}"
    helper, ports = net.onnx.helper, {"x": given, net.conv(x, channels, _THIN): None}
    first, last = (helper.make_tensor_value_info(name, 1, own) for name, own in ports.items())
    graph = helper.make_graph(net.nodes, "block", [first], [last], net.weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return Block(label, model, given)


def measure(block: Block, threads: int) -> dict[str, Any]:
    runtime = require("onnxruntime", "onnx")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    session = runtime.InferenceSession(block.model.SerializeToString(), options)
    feeds = {"x": np.random.default_rng(0).standard_normal(block.shape, "float32")}
    ours, theirs = (
        functools.partial(x.run, None, feeds) for x in (compile_model(block.model), session)
    )
    try:
        assert_close(ours()[0], theirs()[0], 1e-3)
    except AssertionError as error:
        raise ValueError(f"{block.label} gives wrong numbers:{error}") from None
    return in_turn(block.label, ours, theirs, pause=0.06)
