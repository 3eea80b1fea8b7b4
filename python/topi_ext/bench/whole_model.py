"""A model beside the engines that are installed."""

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
from topi_ext.models.engines import Judge
from topi_ext.models.formats import Files
from topi_ext.models.reference import check_installed, judge_of


def case(
    path: Path,
    compiled: Callable[[], CompiledModel],
    settings: Mapping[str, Any],
    inputs: Path | None,
    threads: int,
) -> Case:
    """Our results are checked against those of the file's own engine, if that is installed.

    `settings` are the keywords with which the model was compiled.
    """
    model = compiled()
    ports = model.get_inputs()
    given = next(samples.given_samples(ports, samples.sample_files(inputs)))[1] if inputs else {}
    reference, is_onnx = None, Files.of(path, settings.get("weights")) is None
    try:
        check_installed(path, settings.get("weights"))
    except ModuleNotFoundError as error:
        warnings.warn(f"the results are not checked: {error}", stacklevel=2)
    else:
        reference = judge_of(path, threads=threads, **settings)
    feeds = (
        reference.completed(ports, given) if reference else next(samples.completed(ports, given))
    )
    check = functools.partial(_check, reference, feeds) if reference else None
    contenders = [Contender("topi-ext", functools.partial(model.run, None, feeds), check, "ours")]
    if reference:
        contenders.append(
            Contender(reference.engine, functools.partial(reference.run, feeds), None)
        )
    if is_onnx and importlib.util.find_spec("openvino"):
        contenders += _openvino(path, feeds, threads, settings.get("precision"))
    contenders[0].run()
    return Case(contenders, kernels=[row._asdict() for row in profile(model, feeds)])


def _check(reference: Judge, feeds: Mapping[str, np.ndarray], actual: Any) -> None:
    if fault := reference.disagreement(feeds, actual):
        raise AssertionError(f" {fault}")


def _openvino(
    path: Path, feeds: Mapping[str, np.ndarray], threads: int, precision: str | None
) -> list[Contender]:
    """With our precision, and with its default where that is another. Either leaves int8 as is."""
    import openvino

    core, key = openvino.Core(), "INFERENCE_PRECISION_HINT"
    ours = "bf16" if precision == "bfloat16" else "f32"
    usual, contenders = core.get_property("CPU", key).get_type_name(), []
    for hint in dict.fromkeys((ours, usual)):
        try:
            config = {key: hint, "INFERENCE_NUM_THREADS": threads}
            request = core.compile_model(path, "CPU", config).create_infer_request()
            request.infer(feeds)
        except RuntimeError as error:
            warnings.warn(f"OpenVINO cannot run {path}: {str(error)[-200:]}", stacklevel=2)
            break
        name = f"OpenVINO, {hint}{' (its default)' * (hint == usual)}"
        run = functools.partial(request.infer, feeds)
        contenders.append(Contender(name, run, None, "baseline" if hint == ours else "context"))
    return contenders
