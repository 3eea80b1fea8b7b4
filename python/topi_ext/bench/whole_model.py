"""An ONNX model beside the engines that are installed."""

import functools
import importlib.util
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from topi_ext.bench.measure import Case, Contender
from topi_ext.bench.profile import profile
from topi_ext.models import samples
from topi_ext.models.compiled import CompiledModel
from topi_ext.models.onnx import Shapes
from topi_ext.models.reference import Reference


def case(
    path: Path,
    compiled: Callable[[], CompiledModel],
    shapes: Shapes,
    inputs: Path | None,
    threads: int,
) -> Case:
    """Our results are checked against those of onnxruntime, if that is installed."""
    model = compiled()
    ports = model.get_inputs()
    given = next(samples.given_samples(ports, samples.sample_files(inputs)))[1] if inputs else {}
    reference = (
        Reference(path, shapes, threads) if importlib.util.find_spec("onnxruntime") else None
    )
    feeds = (
        reference.completed(ports, given) if reference else next(samples.completed(ports, given))
    )
    check = functools.partial(_check, reference, feeds) if reference else None
    contenders = [Contender("topi-ext", functools.partial(model.run, None, feeds), check, "ours")]
    if reference:
        contenders.append(Contender("onnxruntime", functools.partial(reference.run, feeds), None))
    if importlib.util.find_spec("openvino"):
        contenders += _openvino(path, feeds, threads)
    contenders[0].run()
    return Case(contenders, kernels=[row._asdict() for row in profile(model, feeds)])


def _check(reference: Reference, feeds: Mapping[str, np.ndarray], actual: Any) -> None:
    if fault := reference.disagreement(feeds, actual):
        raise AssertionError(f" {fault}")


def _openvino(path: Path, feeds: Mapping[str, np.ndarray], threads: int) -> list[Contender]:
    import openvino

    config = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    try:
        request = openvino.Core().compile_model(path, "CPU", config).create_infer_request()
        request.infer(feeds)
    except RuntimeError as error:
        warnings.warn(f"OpenVINO cannot run {path}: {str(error)[-200:]}", stacklevel=2)
        return []
    return [Contender("OpenVINO", functools.partial(request.infer, feeds), None)]
