"""NumPy references for every operator and dialect, box generators, and CUDA on the CPU."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from topi_ext.testing import topi_style
from topi_ext.testing.reference.boxes import awkward_boxes, random_boxes
from topi_ext.testing.reference.registry import reference
from topi_ext.testing.topi_style import *  # noqa: F403

__all__ = ["awkward_boxes", "build_emulated", "random_boxes", "reference"]
__all__ += topi_style.__all__


def _find(name: str) -> Any:
    # Emulation needs TVM, which takes seconds to import; the references do not.
    if name == "build_emulated":
        return import_module("topi_ext.testing.emulation").build_emulated
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


if TYPE_CHECKING:
    from topi_ext.testing.emulation import build_emulated
else:
    __getattr__ = _find
