"""The other engines' operators, set up as their users would."""

import functools
import importlib.util
from collections.abc import Callable
from typing import Any

import numpy as np

from topi_ext.bench import stock
from topi_ext.bench.measure import Contender, assert_close
from topi_ext.bench.problem import Problem

#: By the modules that each needs. It gives None for an operator that the engine lacks.
Baselines = dict[str, Callable[[Problem], Contender | None]]

#: The channels outside the two convolutions: few, so that checking the network is quick.
_NETWORK_CHANNELS = 16


def installed(problem: Problem, baselines: Baselines) -> list[Contender]:
    made = (
        make(problem)
        for modules, make in baselines.items()
        if all(map(importlib.util.find_spec, modules.split()))
    )
    return [contender for contender in made if contender]


def stock_tvm(problem: Problem) -> Contender | None:
    if problem.operator not in stock.OPERATORS:
        return None
    data, rois = problem.arrays
    run = stock.build(problem.operator, data, rois, **problem.settings)
    check = problem.checker(dialect="tvm")
    return Contender("stock TVM", run, lambda result: check(result.numpy()), group="NCHW")


def torchvision(problem: Problem) -> Contender | None:
    import torch
    from torchvision import ops

    if not hasattr(ops, problem.operator):
        return None
    torch.set_num_threads(problem.threads)
    tensors = map(torch.from_numpy, problem.arrays)
    run = functools.partial(getattr(ops, problem.operator), *tensors, *problem.settings.values())
    return Contender("torchvision", run, problem.checker(), group="NCHW")


def onnxruntime(problem: Problem) -> Contender | None:
    from onnx import helper

    if problem.operator not in ("roi_align", "roi_pool"):
        return None
    settings, feed = problem.settings, _engine_inputs(problem)
    size, scale = settings["pooled_size"], settings["spatial_scale"]
    if problem.operator == "roi_align":
        node = helper.make_node(
            "RoiAlign",
            list(feed),
            ["out"],
            output_height=size,
            output_width=size,
            spatial_scale=scale,
            sampling_ratio=max(settings["sampling_ratio"], 0),
        )
    else:
        node = helper.make_node(
            "MaxRoiPool", list(feed), ["out"], pooled_shape=[size, size], spatial_scale=scale
        )
    run = onnxruntime_runner(single_node(node, feed), feed, problem.threads)
    check = problem.checker(dialect="onnx")
    return Contender("onnxruntime", run, check, group="NCHW")


def single_node(node: Any, feed: dict[str, np.ndarray], opset: int = 16) -> bytes:
    """An ONNX model of one node, whose output is "out"."""
    from onnx import helper

    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
        for name, a in feed.items()
    ]
    graph = helper.make_graph([node], "bench", inputs, [helper.make_empty_tensor_value_info("out")])
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9).SerializeToString()


def onnxruntime_runner(
    model: bytes, feed: dict[str, np.ndarray], threads: int
) -> Callable[[], Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(model, options)
    return lambda: session.run(None, feed)[0]


def openvino_runner(
    threads: int, arrays: list[np.ndarray], network: Callable[..., Any]
) -> Callable[[], Any]:
    return functools.partial(_infer, openvino_request(threads, arrays, network))


def on_onnx(model: bytes, feed: dict[str, np.ndarray], threads: int, check: Any) -> list[Contender]:
    """Each installed engine that reads ONNX."""
    found = []
    if importlib.util.find_spec("onnxruntime"):
        found.append(Contender("onnxruntime", onnxruntime_runner(model, feed, threads), check))
    if importlib.util.find_spec("openvino"):
        import openvino

        core = openvino.Core()
        config = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
        request = core.compile_model(core.read_model(model), "CPU", config).create_infer_request()
        request.infer(feed)
        found.append(Contender("OpenVINO", functools.partial(_infer, request), check))
    return found


def openvino(problem: Problem) -> Contender:
    inputs = list(_engine_inputs(problem).values())
    request = openvino_request(problem.threads, inputs, functools.partial(_openvino_node, problem))
    check = problem.checker(**({} if problem.operator == "reorg" else {"dialect": "openvino"}))
    return Contender("OpenVINO", functools.partial(_infer, request), check, group="NCHW")


def openvino_in_a_network(problem: Problem) -> Contender:
    """Between two 1x1 convolutions it picks its vectorised layout. Only its own time counts."""
    from openvino import opset1

    data, *boxes = _engine_inputs(problem).values()
    random, channels = np.random.default_rng(0), data.shape[1]
    widen = random.standard_normal((channels, _NETWORK_CHANNELS), "float32") / 4
    narrow = random.standard_normal((_NETWORK_CHANNELS, channels), "float32") / channels**0.5
    image = np.ascontiguousarray(data[:, :_NETWORK_CHANNELS])

    def convolve(source: Any, weights: np.ndarray) -> Any:
        return opset1.convolution(source, weights[..., None, None], [1, 1], [0, 0], [0, 0], [1, 1])

    def network(source: Any, *rest: Any) -> Any:
        pooled = _openvino_node(problem, convolve(source, widen), *rest)
        pooled.friendly_name = "pooled"
        return convolve(pooled, narrow)

    request = openvino_request(problem.threads, [image, *boxes], network, PERF_COUNT=True)
    mix = functools.partial(np.einsum, "oc,nchw->nohw", optimize=True)
    expected = mix(narrow, problem.expected(mix(widen, image), dialect="openvino"))

    def own_time(_: Any) -> float:
        (node,) = (node for node in request.profiling_info if node.node_name == "pooled")
        return node.real_time.total_seconds() * 1e3

    return Contender(
        "OpenVINO in a network",
        functools.partial(_infer, request),
        lambda result: assert_close(result[problem.checked_rows], expected, 1e-3),
        group="NHWC",
        clock=own_time,
    )


def _engine_inputs(problem: Problem) -> dict[str, np.ndarray]:
    inputs = dict(zip(("data", "rois"), problem.arrays, strict=False))
    if problem.operator == "roi_align":
        rois = inputs["rois"]
        inputs.update(rois=rois[:, 1:].copy(), index=rois[:, 0].astype("int64"))
    return inputs


def _openvino_node(problem: Problem, *inputs: Any) -> Any:
    from openvino import opset1, opset2, opset9

    settings = problem.settings
    if problem.operator == "reorg":
        return opset2.reorg_yolo(*inputs, [settings["stride"]])
    size, scale = settings["pooled_size"], settings["spatial_scale"]
    if problem.operator == "roi_pool":
        return opset2.roi_pooling(*inputs, [size, size], scale, "max")
    if problem.operator == "ps_roi_pool":
        channels = problem.workload.shape[1] // size**2
        return opset1.psroi_pooling(*inputs, channels, size, scale, 1, 1, "average")
    ratio = max(settings["sampling_ratio"], 0)
    return opset9.roi_align(*inputs, size, size, ratio, scale, "avg", "half_pixel_for_nn")


def openvino_request(
    threads: int, arrays: list[np.ndarray], network: Callable[..., Any], **config: Any
) -> Any:
    import openvino

    parameters = [openvino.opset1.parameter(array.shape, array.dtype) for array in arrays]
    model = openvino.Model(network(*parameters), parameters)
    config.update(INFERENCE_PRECISION_HINT="f32", INFERENCE_NUM_THREADS=threads)
    request = openvino.Core().compile_model(model, "CPU", config).create_infer_request()
    request.infer(arrays)
    return request


def _infer(request: Any) -> np.ndarray:
    """On the inputs that the request holds, with no copy of them or of the result."""
    return request.infer(share_outputs=True)[0]


ON_ARRAYS: Baselines = {
    "tvm": stock_tvm,
    "torchvision": torchvision,
    "onnx onnxruntime": onnxruntime,
    "openvino": openvino,
}
IN_A_NETWORK: Baselines = {"openvino": openvino_in_a_network}
