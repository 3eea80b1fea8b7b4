"""The table from ONNX's operators to the graph builder's. Importing a file here fills it."""

from topi_ext.relax.frontend.onnx.node import OPERATORS
from topi_ext.relax.frontend.onnx.operators import (  # noqa: F401
    control,
    elementwise,
    indexing,
    products,
    quantization,
    reductions,
    regions,
    resampling,
    sequences,
    shapes,
    windows,
)

__all__ = ["OPERATORS"]
