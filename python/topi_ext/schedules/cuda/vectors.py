"""16-byte accesses, and what to do for tensors that do not allow them."""

import math
import re
from collections.abc import Collection, Iterator
from typing import Any

import tvm
from tvm import tirx
from tvm.target import Target

from topi_ext.compute.arithmetic import Expr, constant
from topi_ext.compute.program import Program
from topi_ext.core.spec import as_index

VECTOR_BYTES = 16


def is_widened(dtype: str, target: Target) -> bool:
    """Whether TVM stands in float32 for `dtype`, as it does for bfloat16 before sm_80."""
    return dtype == "bfloat16" and int(re.sub(r"\D", "", target.attrs["arch"])) < 80


def vector_width(extent: Any, dtype: str, target: Target) -> int:
    """Elements to one access along `extent`: 16 bytes' worth, or the most that divide it."""
    item_bytes = tvm.DataType(dtype).itemsize
    if constant(extent) is None or is_widened(dtype, target) or item_bytes == 1:
        return 1
    return math.gcd(int(extent), VECTOR_BYTES // item_bytes)


def vector_versions(
    program: Program, func: tirx.PrimFunc, buffers: Collection[Any], vector: int
) -> Iterator[int]:
    """The width of each version of a kernel: `vector` if `buffers` start on 16 bytes, and else 1.

    A misaligned vector access is a fault that ends the CUDA context, and a slice of a tensor can
    start anywhere. The host chooses at each call. LLVM would drop that test, but for
    `at_any_address`.
    """
    aligned = [_is_aligned(param) for param in func.params if param in buffers]
    if vector == 1 or not aligned:
        yield vector
        return
    with program.when(tirx.all(*aligned)):
        yield vector
    with program.otherwise():
        yield 1


def _is_aligned(buffer: Any) -> Expr:
    # TVM's passes fail on a pointer that is reinterpreted as a number, so LLVM masks it instead.
    low_bits = as_index(VECTOR_BYTES - 1)
    return tirx.isnullptr(
        tirx.call_llvm_pure_intrin(buffer.data.ty, "llvm.ptrmask", buffer.data, low_bits)
    )
