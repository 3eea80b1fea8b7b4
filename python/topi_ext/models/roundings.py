"""A quantized ONNX model, cut at each node that rounds to integers.

A value that lies at a tie may round either way, and one such step then moves many others in the
layers behind it. So two right engines give different outputs, and only their single layers can be
compared: each of onnxruntime's is given our integers, and must give our next ones.
"""

import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from topi_ext.extras import require

#: A value lies at a tie if it is this near, in steps. Float32 layers are off by about as much.
_NEAR = 2**-6
#: Where a node hides its floats, a scale moves by this share instead: 1/32 of a step in 255.
_NEAR_SHARE = 2**-13
#: The places of those scales. The terms of a sum may cancel, so each has its own turn.
_SCALES = {"QGemm": [7], "QLinearAdd": [1, 4], "QLinearConcat": [0], "QLinearWhere": [7]}
_SCALES |= {f"QLinear{x}": [6] for x in ("Conv", "MatMul", "Mul")}
_SCALES |= {f"QLinear{x}": [3] for x in ("AveragePool", "GlobalAveragePool", "LeakyRelu")}
_SCALES |= {"QLinearSigmoid": [3], "QLinearSoftmax": [1]}
#: The places of a product's weights, of their zero point, and of its input's zero point.
_WEIGHTS = {"MatMulInteger": (1, 3, 2)}
_WEIGHTS |= dict.fromkeys(("QGemm", "QLinearConv", "QLinearMatMul"), (3, 5, 2))


class Nodes:
    """New nodes, whose results have names of their own."""

    def __init__(self, prefix: str) -> None:
        self._onnx, self._prefix = require("onnx", "onnx"), prefix
        self.nodes: list[Any] = []

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"topi_ext.{self._prefix}.{len(self.nodes)}"
        self.nodes.append(self._onnx.helper.make_node(operator, inputs, [output], **attributes))
        return output

    def number(self, value: float, kind: int) -> str:
        return self.add("Constant", value=self._onnx.helper.make_tensor("", kind, [], [value]))

    def copy(self, node: Any, place: int, operand: str) -> list[str]:
        """The outputs of `node` with another operand at `place`."""
        first = self.add(node.op_type, *node.input, domain=node.domain)
        copy = self.nodes[-1]
        copy.input[place] = operand
        copy.attribute.extend(node.attribute)
        copy.output.extend(f"{first}.{n}" for n in range(1, len(node.output)))
        return list(copy.output)


def make_unsigned(graph: Any, kinds: Mapping[str, int]) -> None:
    """Move signed weights up by 128. With AVX2, onnxruntime's sums of mixed bytes saturate."""
    types, new = require("onnx", "onnx").TensorProto, Nodes("unsigned")

    def moved(name: str) -> str:
        if not name:  # A zero point that is left out is 0.
            return new.number(128, types.UINT8)
        wide = new.add("Cast", name, to=types.INT32)
        return new.add("Cast", new.add("Add", wide, new.number(128, types.INT32)), to=types.UINT8)

    for node in graph.node:
        if node.op_type in _WEIGHTS:
            weights, zero_point, input_zero_point = _WEIGHTS[node.op_type]
            node.input.extend([""] * (zero_point + 1 - len(node.input)))
            signed = {n for n, name in enumerate(node.input) if kinds.get(name) == types.INT8}
            if signed & {weights, zero_point} and not signed & {0, input_zero_point}:
                for place in (weights, zero_point):
                    node.input[place] = moved(node.input[place])
    graph.node.extend(new.nodes)


class Roundings:
    def __init__(
        self, model: Any, from_data: Collection[str], kinds: Mapping[str, int], error: float
    ) -> None:
        """`kinds` are the types of the model's values, where known.

        `error` is how far a float layer may be off, as a share of the range that it is rounded to.
        """
        self._onnx, self._model, self._kinds = require("onnx", "onnx"), model, kinds
        self._nodes = [x for x in model.graph.node if self._rounds(x) and x.output[0] in from_data]
        #: The values that those nodes give.
        self.names = [name for node in self._nodes for name in node.output]
        #: For each, the names of what it is when the value before its rounding moves a little.
        self._variants: dict[str, list[str]] = {name: [] for name in self.names}
        self._error, self._new = error, Nodes("nudged")
        for node, sign in itertools.product(self._nodes, (-1, 1)):
            for outputs in self._nudged(node, sign):
                for name, variant in zip(node.output, outputs, strict=True):
                    self._variants[name].append(variant)

    def _bits(self, node: Any) -> int:
        """Those of a quantizer's result; 0 for too few, which a model cannot give."""
        types = self._onnx.TensorProto
        widths = {types.INT8: 8, types.UINT8: 8, types.INT16: 16, types.UINT16: 16}
        stated = (self._kinds[x] for x in (node.output[0], *node.input[2:]) if x in self._kinds)
        return widths.get(next(stated, types.UINT8), 0)

    def _rounds(self, node: Any) -> bool:
        if node.op_type in _SCALES:  # QGemm may have no scale for its result, and give floats.
            return any(node.input[_SCALES[node.op_type][-1] :])
        is_quantizer = node.op_type in ("QuantizeLinear", "DynamicQuantizeLinear")
        return is_quantizer and self._bits(node) > 0

    def tapped(self) -> Any:
        """The model whose outputs are `names`."""
        return self._with(self._model.graph.node, self.names, {})

    def given(self, values: Mapping[str, np.ndarray]) -> Any:
        """The model that takes those values as inputs."""
        return self._with(self._others(), [x.name for x in self._model.graph.output], values)

    def bounds(self, values: Mapping[str, np.ndarray]) -> Any:
        """The same, whose outputs are each of `names` with its ties rounded either way."""
        outputs = [*itertools.chain(*self._variants.values())]
        return self._with([*self._others(), *self._new.nodes], outputs, values)

    def fault(self, values: Mapping[str, np.ndarray], bounds: Sequence[np.ndarray]) -> str | None:
        """The first of `values` that lies outside what the model from `bounds` gave."""
        given = iter(bounds)
        for name, variants in self._variants.items():
            ends = [next(given) for _ in variants]
            ours, low, high = values[name], np.min(ends, 0), np.max(ends, 0)
            if ours.shape != low.shape:
                return f"{name} has shape {ours.shape}, and should have {low.shape}"
            if ours.dtype.kind == "f":  # A scale that a run decides.
                share = max(_NEAR_SHARE, self._error)
                low, high = low * (1 - share), high * (1 + share)
            if (wrong := ~((low <= ours) & (ours <= high))).any():
                at = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
                return (
                    f"{name} differs in {wrong.sum()} of {wrong.size} values that lie at no tie: "
                    f"at {at} it is {ours[at]}, and should be {ours[at].clip(low[at], high[at])}"
                )
        return None

    def _others(self) -> list[Any]:
        names = {*self.names}
        return [node for node in self._model.graph.node if names.isdisjoint(node.output)]

    def _with(self, nodes: Any, outputs: Sequence[str], inputs: Mapping[str, np.ndarray]) -> Any:
        helper, model = self._onnx.helper, self._onnx.ModelProto()
        model.CopyFrom(self._model)
        graph = model.graph
        del graph.node[:], graph.output[:], graph.value_info[:]
        graph.node.extend(nodes)
        graph.output.extend(map(helper.make_empty_tensor_value_info, outputs))
        for name, array in inputs.items():
            kind = helper.np_dtype_to_tensor_dtype(array.dtype)
            graph.input.append(helper.make_tensor_value_info(name, kind, [None] * array.ndim))
        return model

    def _nudged(self, node: Any, sign: int) -> list[list[str]]:
        """Lists of `node`'s outputs, for values before the rounding that are a little off."""
        new, data = self._new, node.input[0]
        if node.op_type in _SCALES:
            scales = ((place, node.input[place]) for place in _SCALES[node.op_type])
            share = sign * _NEAR_SHARE
            return [new.copy(node, place, self._moved(x, x, share)) for place, x in scales]
        steps = sign * max(_NEAR, self._error * 2 ** self._bits(node))
        if node.op_type == "QuantizeLinear":
            return [new.copy(node, 0, self._moved(data, self._each_scale(node), steps))]
        # The bytes are those of our scale and zero point, which are judged apart.
        _, scale, zero_point = node.output
        whole = new.add("QuantizeLinear", self._moved(data, scale, steps), scale, zero_point)
        share = sign * max(_NEAR_SHARE, self._error)
        _, *settings = new.copy(node, 0, self._moved(data, new.add("Abs", data), share))
        return [[whole, *settings]]

    def _moved(self, name: str, by: str, times: float) -> str:
        new, kind = self._new, self._kinds.get(name, self._onnx.TensorProto.FLOAT)
        return new.add("Add", name, new.add("Mul", by, new.number(times, kind)))

    def _each_scale(self, node: Any) -> str:
        """That of each element, which is what a step of 1 stands for."""
        new, one = self._new, self._onnx.numpy_helper.from_array(np.ones(1, np.uint8))
        ones = new.add("ConstantOfShape", new.add("Shape", node.input[0]), value=one)
        along = {x.name: x.i for x in node.attribute if x.name in ("axis", "block_size")}
        return new.add("DequantizeLinear", ones, node.input[1], domain=node.domain, **along)
