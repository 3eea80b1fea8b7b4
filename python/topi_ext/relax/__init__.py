"""The operators in Relax models: emitters, importers, and the pipeline that schedules them.

Every operator has an emitter here under its own name, such as `topi_ext.relax.roi_align`.
"""

from typing import TYPE_CHECKING, Any

from topi_ext.core.operator import OPERATORS
from topi_ext.relax import emitters, relay
from topi_ext.relax.frontend.onnx import from_onnx
from topi_ext.relax.frontend.torch import from_exported_program
from topi_ext.relax.pipeline import FuseKernels, get_pipeline
from topi_ext.relax.transform.gradient import Gradient
from topi_ext.relax.transform.operators import DlightRule, ReplaceStockOperators, ScheduleOperators

__all__ = [
    "DlightRule",
    "FuseKernels",
    "Gradient",
    "ReplaceStockOperators",
    "ScheduleOperators",
    "from_exported_program",
    "from_onnx",
    "get_pipeline",
    "relay",
]

if TYPE_CHECKING:
    # An emitter has the signature of its declaration.
    from topi_ext.compute import *  # noqa: F403
else:
    __all__ += sorted(OPERATORS)

    def __getattr__(name: str) -> Any:
        if name in OPERATORS:
            return emitters.emitter(OPERATORS[name])
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *OPERATORS})
