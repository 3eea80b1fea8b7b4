"""Fast region operators for Apache TVM, exact in every engine's dialect.

`compile_model` takes a whole detector of ONNX, Darknet, ncnn or OpenVINO. The array functions are
here too. `compute` and `schedules` offer the same operators TOPI-style,
`relax` and `relay` put them in models, `torch` stands in for torchvision.ops, `tuning` fits them
to a machine, and `testing` holds their NumPy references.
"""

import importlib.util
from typing import TYPE_CHECKING, Any

_PACKAGES = ("compute", "dialects", "relax", "relay", "schedules", "testing", "torch", "tuning")
#: The public names that are not operators, and the packages that hold them.
_FUNCTIONS = {
    "Detect": "models.detect",
    "InferenceSession": "models.session",
    "compile_model": "models.formats",
    "identify": "finder",
    "load_model": "models.loading",
}


def _load(module: str) -> Any:
    return importlib.import_module(f"{__name__}.{module}")


def _find(name: str) -> Any:
    if name in _PACKAGES:
        return _load(name)
    if name in _FUNCTIONS:
        return getattr(_load(_FUNCTIONS[name]), name)
    if name == "__all__":
        return sorted([*_FUNCTIONS, *_load("ops").__all__])
    # `from topi_ext import extras` asks here before it imports the module.
    if not name.startswith("_") and not importlib.util.find_spec(f"{__name__}.{name}"):
        if name in _load("ops").__all__:
            globals()[name] = getattr(_load("ops"), name)
            return globals()[name]
        if kind := _load("core.operator").OPERATORS.get(name):
            return _load("runtime.call").array_function(kind)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


if TYPE_CHECKING:
    from topi_ext import compute as compute
    from topi_ext import dialects as dialects
    from topi_ext import relax as relax
    from topi_ext import relay as relay
    from topi_ext import schedules as schedules
    from topi_ext import testing as testing
    from topi_ext import torch as torch
    from topi_ext import tuning as tuning
    from topi_ext.finder import identify as identify
    from topi_ext.models.detect import Detect as Detect
    from topi_ext.models.formats import compile_model as compile_model
    from topi_ext.models.loading import load_model as load_model
    from topi_ext.models.session import InferenceSession as InferenceSession
    from topi_ext.ops import *  # noqa: F403
else:
    # TVM takes seconds to import, so each part is loaded when it is first used.
    __getattr__ = _find


def __dir__() -> list[str]:
    return sorted([*_find("__all__"), *_PACKAGES])
