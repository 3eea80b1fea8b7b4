"""One ONNX model of many seeded quantized layers, with the references' results."""

import functools
from typing import NamedTuple

import numpy as np
from onnx import helper, numpy_helper

from topi_ext.testing.reference import quantized as reference

SAME = {"pads": [1, 1, 1, 1]}


class Bytes(NamedTuple):
    name: str
    array: np.ndarray
    scale: np.ndarray
    zero_point: np.ndarray

    @property
    def floats(self):
        return reference.dequantize(self.array, self.scale, self.zero_point)

    @property
    def centred(self):
        return self.array.astype(np.int64) - self.zero_point


class Layers:
    def __init__(self):
        self.random = np.random.default_rng(0)
        self.nodes, self.constants, self.feeds, self.expected = [], [], {}, {}

    def node(self, kind, *inputs, **attributes):
        """An input is a name, bytes to dequantize, or a constant."""
        names = [self._name(x) for x in inputs]
        self.nodes.append(helper.make_node(kind, names, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def _name(self, value):
        if isinstance(value, Bytes):
            long = [axis for axis, size in enumerate(value.scale.shape) if size > 1]
            settings = (x.reshape([-1] * len(long)) for x in value[2:])
            return self.node("DequantizeLinear", value.name, *settings, axis=sum(long))
        if not isinstance(value, str):
            name = f"c{len(self.constants)}"
            self.constants.append(numpy_helper.from_array(np.asarray(value), name))
            return name
        return value

    def _drawn(self, shape, dtype, fill):
        limits = np.iinfo(dtype)
        drawn = self.random.integers(limits.min, limits.max + 1, shape, dtype)
        return drawn if fill is None else np.full(shape, fill, dtype)

    def input(self, shape, dtype="uint8", zero_point=9, fill=None, scale=0.043):
        name, array = f"x{len(self.feeds)}", self._drawn(shape, dtype, fill)
        self.feeds[name] = array
        return Bytes(name, array, np.array(scale, "float32"), np.array(zero_point, dtype))

    def weights(self, shape, dtype="int8", zero_point=0, fill=None, axis=None):
        array = self._drawn(shape, dtype, fill)
        along = [] if axis is None else [n if i == axis else 1 for i, n in enumerate(shape)]
        scale = np.array(self.random.uniform(0.002, 0.004, along), "float32")
        return Bytes(self._name(array), array, scale, np.full(along, zero_point, dtype))

    def _result(self, name, floats, dtype, rounded):
        scale = np.array(np.abs(floats).max() / 150, "float32")  # Some saturate.
        zero_point = np.array(101 if dtype == "uint8" else -27, dtype)
        name = self.node("QuantizeLinear", name, scale, zero_point)
        return Bytes(name, rounded(scale, zero_point), scale, zero_point)

    def quantized(self, name, floats, dtype="uint8"):
        return self._result(name, floats, dtype, functools.partial(reference.quantize, floats))

    def requantized(self, name, sums, scale, dtype):
        rounded = functools.partial(reference.requantize, sums, scale)
        return self._result(name, sums * scale, dtype, rounded)

    def moved(self, x, array, kind, *inputs, **attributes):
        name = self.node("QuantizeLinear", self.node(kind, x, *inputs, **attributes), *x[2:])
        return x._replace(name=name, array=array)

    def conv(self, x, w, **attributes):
        scale = (x.scale * w.scale).reshape(-1, 1, 1)
        bias = self.random.integers(-3000, 3000, (len(w.array), 1, 1))
        name = self.node("Conv", x, w, (np.float32(bias) * scale).ravel(), **attributes)
        sums = reference.conv2d(x.centred, w.centred, **attributes) + bias
        return self.requantized(name, sums, scale, x.array.dtype)

    def sums(self, x, w, **attributes):
        """The int32 sums themselves, in which no error can hide behind a rounding."""
        operands = x.name, w.name, x.zero_point, w.zero_point.squeeze()
        if x.array.ndim == 4:
            name = self.node("ConvInteger", *operands, **attributes)
            return name, np.int32(reference.conv2d(x.centred, w.centred, **attributes))
        return self.node("MatMulInteger", *operands), np.int32(x.centred @ w.centred)

    def output(self, label, name, array, *_):
        self.nodes.append(helper.make_node("Identity", [name], [label]))
        self.expected[label] = array

    def model(self):
        kind = helper.np_dtype_to_tensor_dtype
        inputs = [
            helper.make_tensor_value_info(n, kind(x.dtype), x.shape) for n, x in self.feeds.items()
        ]
        outputs = [*map(helper.make_empty_tensor_value_info, self.expected)]
        graph = helper.make_graph(self.nodes, "layers", inputs, outputs, self.constants)
        return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])

    def assert_right(self, results):
        for (label, expected), actual in zip(self.expected.items(), results, strict=True):
            np.testing.assert_array_equal(actual, expected, label, strict=True)


def products(g):
    highest = g.input((1, 32, 16, 16), zero_point=0, fill=255)
    g.output("255 times -128", *g.sums(highest, g.weights((16, 32, 3, 3), fill=-128), **SAME))
    # These sums pass the 26 bits that Winograd's algorithm keeps.
    highest = g.input((1, 128, 16, 16), zero_point=0, fill=255)
    g.output("long sums", *g.sums(highest, g.weights((16, 128, 3, 3), fill=-128), **SAME))
    lowest = g.input((7, 2100), "int8", 127, fill=-128)
    g.output("in chunks", *g.sums(lowest, g.weights((2100, 5), fill=-128)))
    x = g.input((1, 18, 17, 19), "int8", -3)
    g.output("ragged tiles", *g.sums(x, g.weights((21, 18, 3, 3)), pads=[1, 0, 2, 1]))
    g.output("unsigned weights", *g.sums(x, g.weights((6, 9, 2, 3), "uint8", 200), group=2))
    g.output("two constants", *g.sums(g.weights((3, 8), "uint8", 1), g.weights((8, 4))))
    g.output("two inputs", *g.sums(g.input((2, 5, 23)), g.input((2, 23, 18), "int8", 5)))
    stem = g.conv(g.input((2, 3, 11, 9)), g.weights((8, 3, 3, 3), axis=0), strides=[2, 2], **SAME)
    g.output("stem", *stem)
    g.output("depthwise", *g.conv(x, g.weights((18, 1, 3, 3), axis=0), group=18, dilations=[2, 1]))
    w = g.weights((8, 5, 3, 2), axis=1)
    sums = reference.conv2d_transpose(stem.centred, w.centred, (2, 2))
    name = g.node("ConvTranspose", stem, w, strides=[2, 2])
    g.output("transposed", *g.requantized(name, sums, stem.scale * w.scale, "int8"))
    a, w = g.input((3, 5, 24)), g.weights((24, 40), axis=1)
    name, sums = g.node("MatMul", a, w), a.centred @ w.centred
    g.output("matmul", *g.requantized(name, sums, a.scale * w.scale, "uint8"))


def block(g):
    """As in a YOLO: SiLU, a split, a residual, a pool, a concat and an upsampling."""
    x = g.input((1, 72, 6, 5))
    y = g.conv(x, g.weights((72, 72, 1, 1), axis=0))
    gate = g.quantized(g.node("Sigmoid", y), 1 / (1 + np.exp(-y.floats)))
    y = g.quantized(g.node("Mul", y, gate), y.floats * gate.floats)
    total = g.quantized(g.node("Add", x, y), x.floats + y.floats)
    half = g.moved(total, total.array[:, 24:], "Slice", [24], [72], [1])
    padded = np.pad(half.array, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    pooled = g.moved(half, windows.max((4, 5)), "MaxPool", kernel_shape=[3, 3], **SAME)
    floats = np.concatenate([x.floats, pooled.floats], 1)
    joined = g.quantized(g.node("Concat", x, pooled, axis=1), floats, "int8")
    doubled = joined.array.repeat(2, 2).repeat(2, 3)
    large = g.moved(joined, doubled, "Resize", "", np.float32([1, 1, 2, 2]))
    g.output("block", *g.conv(large, g.weights((9, 120, 1, 1))))
    mean = np.float32(total.centred.sum((2, 3), keepdims=True)) / np.float32(30) * total.scale
    g.output("mean", *g.quantized(g.node("GlobalAveragePool", total), mean))


def others(g):
    x = g.input((3, 70), "int8", -100)
    shares = reference.softmax(x.array, x.scale, 1)
    g.output("softmax", *g.quantized(g.node("Softmax", x, axis=1), shares))
    every = g.input((256,), "int8", 7)
    every.array[:] = np.arange(-128, 128)
    leaky = np.where(every.floats < 0, every.floats * np.float32(0.3), every.floats)
    g.output("table", *g.quantized(g.node("LeakyRelu", every, alpha=0.3), leaky))
    g.feeds["floats"] = np.float32([*np.arange(-300, 300) / 8, np.nan, np.inf, -np.inf, 1e30])
    for zero_point in (np.array(3, "uint8"), np.array(-2, "int8")):
        settings = np.array(0.25, "float32"), zero_point
        name = g.node("QuantizeLinear", "floats", *settings)
        g.output(
            f"ties to {zero_point.dtype}", name, reference.quantize(g.feeds["floats"], *settings)
        )


@functools.cache
def every_layer():
    layers = Layers()
    for add in (products, block, others):
        add(layers)
    return layers
