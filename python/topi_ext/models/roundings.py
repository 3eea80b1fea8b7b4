"""A quantized ONNX model, cut at each node that rounds to integers.

A value that lies at a tie may round either way, and one such step then moves many others in the
layers behind it. So two right engines give different outputs, and only their single layers can be
compared: each of onnxruntime's is given our integers, and must give our next ones.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from topi_ext.extras import require

#: A value lies at a tie if it is this near, in steps. Float layers are off by about as much.
_NEAR = 2**-6
#: The same where a node hides its floats, as a share of the value: 1/32 of a step at the most.
_NEAR_SHARE = 2**-13
#: The place of the result's scale among each operator's inputs.
_RESULT_SCALES = {"QGemm": 7, "QLinearConcat": 0, "QLinearWhere": 7}
_RESULT_SCALES |= dict.fromkeys(("QLinearAdd", "QLinearConv", "QLinearMatMul", "QLinearMul"), 6)
_RESULT_SCALES |= dict.fromkeys(
    (
        f"QLinear{x}"
        for x in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax")
    ),
    3,
)
#: The places of a product's weights, of their zero point, and of its input's zero point.
_WEIGHTS = {"MatMulInteger": (1, 3, 2)}
_WEIGHTS |= dict.fromkeys(("QGemm", "QLinearConv", "QLinearMatMul"), (3, 5, 2))
_PREFIX = "topi_ext.bound"


def make_unsigned(graph: Any, kinds: Mapping[str, int]) -> None:
    """Move signed weights up by 128. With AVX2, onnxruntime's sums of mixed bytes saturate."""
    onnx = require("onnx", "onnx")
    signed = {x.name: x for x in graph.initializer if x.data_type == onnx.TensorProto.INT8}
    moved: dict[str, np.ndarray] = {}
    for node in (x for x in graph.node if x.op_type in _WEIGHTS):
        *places, own = _WEIGHTS[node.op_type]
        inputs = [*node.input, *[""] * (places[1] + 1 - len(node.input))]
        if onnx.TensorProto.INT8 in (kinds.get(inputs[0]), kinds.get(inputs[own])):
            continue
        if inputs[places[0]] in signed and inputs[places[1]] in (*signed, ""):
            for place in places:
                name, inputs[place] = inputs[place], f"topi_ext.unsigned.{inputs[place]}"
                array = onnx.numpy_helper.to_array(signed[name]) if name else np.int8(0)
                moved[inputs[place]] = np.asarray(array.view(np.uint8) ^ 128)
            node.input[:] = inputs
    graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in moved.items())


class Roundings:
    def __init__(self, model: Any, from_data: Collection[str], kinds: Mapping[str, int]) -> None:
        """`model` has its nodes in order. `kinds` are the types of its values, where known."""
        self._onnx, self._model, self._kinds = require("onnx", "onnx"), model, kinds
        self._nodes = [x for x in model.graph.node if self._rounds(x) and x.output[0] in from_data]
        #: The values that those nodes give.
        self.names = [name for node in self._nodes for name in node.output]

    def _rounds(self, node: Any) -> bool:
        if node.op_type == "QuantizeLinear":  # A model cannot give integers of fewer bits.
            types = self._onnx.TensorProto
            kind = self._kinds.get(node.output[0], types.UINT8)
            return kind in (types.INT8, types.UINT8, types.INT16, types.UINT16)
        place = _RESULT_SCALES.get(node.op_type, len(node.input))
        return node.op_type == "DynamicQuantizeLinear" or any(node.input[place : place + 1])

    def tapped(self) -> Any:
        """The model whose outputs are `names`."""
        return self._with(self._model.graph.node, self.names, {})

    def given(self, values: Mapping[str, np.ndarray]) -> Any:
        """The model that takes those values as inputs."""
        return self._with(self._others(), [x.name for x in self._model.graph.output], values)

    def bounds(self, values: Mapping[str, np.ndarray]) -> Any:
        """The same, whose outputs are each of `names` with ties rounded down, and then up."""
        nodes = [x for sign in (-1, 1) for node in self._nodes for x in self._nudged(node, sign)]
        outputs = [_bound(name, sign) for name in self.names for sign in (-1, 1)]
        return self._with([*self._others(), *nodes], outputs, values)

    def fault(self, values: Mapping[str, np.ndarray], bounds: Sequence[np.ndarray]) -> str | None:
        """The first of `values` that lies outside what the model from `bounds` gave."""
        for name, *ends in zip(self.names, bounds[::2], bounds[1::2], strict=True):
            ours, low, high = values[name], np.minimum(*ends), np.maximum(*ends)
            if ours.shape != low.shape:
                return f"{name} has shape {ours.shape}, and should have {low.shape}"
            if ours.dtype.kind == "f":  # A scale that a run decides.
                low, high = low * (1 - _NEAR_SHARE), high * (1 + _NEAR_SHARE)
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

    def _nudged(self, node: Any, sign: int) -> list[Any]:
        """Nodes that give `node`'s outputs for a value that is a little lower, or higher."""
        helper, outputs = self._onnx.helper, [_bound(name, sign) for name in node.output]
        nodes: list[Any] = []

        def add(operator: str, *inputs: str, **attributes: Any) -> str:
            output = f"{outputs[0]}.{len(nodes)}"
            nodes.append(helper.make_node(operator, inputs, [output], **attributes))
            return output

        def moved(name: str, by: str, share: float) -> str:
            kind = self._kinds.get(name, self._onnx.TensorProto.FLOAT)
            number = add("Constant", value=helper.make_tensor("", kind, [], [sign * share]))
            return add("Add", name, add("Mul", by, number))

        def by_steps(name: str, scale: str) -> str:
            return moved(name, add("ReduceMin", scale, keepdims=0), _NEAR)

        inputs, own = list(node.input), outputs
        if node.op_type == "QuantizeLinear":
            inputs[0] = by_steps(*inputs[:2])
        elif node.op_type == "DynamicQuantizeLinear":
            # The bytes are those of our scale and zero point, which are judged apart.
            operands = by_steps(inputs[0], node.output[1]), *node.output[1:]
            nodes.append(helper.make_node("QuantizeLinear", operands, outputs[:1]))
            inputs[0] = moved(inputs[0], add("Abs", inputs[0]), _NEAR_SHARE)
            own = [f"{outputs[0]}.unused", *outputs[1:]]
        else:
            place = _RESULT_SCALES[node.op_type]
            inputs[place] = moved(inputs[place], inputs[place], _NEAR_SHARE)
        copy = helper.make_node(node.op_type, inputs, own, domain=node.domain)
        copy.attribute.extend(node.attribute)
        return [*nodes, copy]


def _bound(name: str, sign: int) -> str:
    return f"{_PREFIX}.{sign}.{name}"
