"""Small ONNX models, and many of them compiled as one, which shares the fixed costs."""

import numpy as np
import onnx
import onnxruntime
from onnx import compose, helper, numpy_helper

import topi_ext


def model(inputs, body, outputs="y", opset=17, functions="", **constants):
    """From ONNX's text form, with an initializer for each keyword."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>'
    proto = onnx.parser.parse_model(
        f"{header} g ({inputs}) => ({outputs}) {{ {body} }} {functions}"
    )
    for name, value in constants.items():
        proto.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return proto


def onnxruntimes(proto, feeds):
    """With its optimisations off, since some of them change the arithmetic."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feeds)


def with_constants(proto, arrays):
    """A copy in which these inputs are initializers."""
    copy = onnx.ModelProto()
    copy.CopyFrom(proto)
    for name, array in arrays.items():
        copy.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return copy


def merged(protos):
    """One model with the inputs and the outputs of all. They must have one opset."""
    whole = helper.make_graph([], "together", [], [])
    for number, proto in enumerate(protos):
        graph = compose.add_prefix_graph(proto.graph, f"{number}/")
        for field in ("node", "input", "output", "initializer"):
            getattr(whole, field).extend(getattr(graph, field))
    return helper.make_model(whole, opset_imports=protos[0].opset_import)


def run_together(protos, feeds):
    """Each model's outputs."""
    every = {f"{n}/{name}": array for n, own in enumerate(feeds) for name, array in own.items()}
    results = iter(topi_ext.compile_model(merged(protos)).run(None, every))
    return [[next(results) for _ in proto.graph.output] for proto in protos]


def assert_same(actual, expected, tolerance=1e-5, label=""):
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), label
        if "float" in wanted.dtype.name:
            pair = got.astype(float), wanted.astype(float)
            np.testing.assert_allclose(*pair, tolerance, tolerance, err_msg=label)
        else:
            np.testing.assert_array_equal(got, wanted, label)


def check(proto, *feeds, tolerance=1e-5):
    """One compiled model gives onnxruntime's results for each of `feeds`."""
    compiled = topi_ext.compile_model(proto)
    for own in feeds:
        assert_same(compiled.run(None, own), onnxruntimes(proto, own), tolerance)
    return compiled
