"""A compiled check of a few boxes, for calls that are too short to afford NumPy's."""

import functools
import math
from collections.abc import Callable

import tvm
from tvm import te, tirx

from topi_ext.compute.arithmetic import is_finite
from topi_ext.compute.program import Program
from topi_ext.core.spec import as_index
from topi_ext.runtime import host
from topi_ext.schedules.points import flat


@functools.cache
def validator(*kinds: tuple[int, str]) -> Callable[..., int]:
    """For dense arrays of these ranks and dtypes, a function of a limit and the arrays.

    It tells whether every number is finite, and the first array's first column below the limit.
    """
    program, limit = Program(), tirx.Var("limit", "float64")
    arrays = [
        tirx.decl_buffer(
            [te.var("n", "int64") for _ in range(rank)], dtype, "array", data_alignment=1
        )
        for rank, dtype in kinds
    ]
    faults = program.variable("faults", 0)
    for array in arrays:
        with program.loop("n", math.prod(array.shape)) as n:
            program.assign(
                faults, faults | as_index(tirx.Not(is_finite(array[tuple(flat(array, n))])))
            )
    with program.loop("row", arrays[0].shape[0]) as row:
        program.assign(faults, faults | as_index(arrays[0][row, 0].astype("float64") >= limit))
    program.add(tirx.Return(1 - faults))
    func = tirx.PrimFunc([limit, *arrays], program.body, limit.astype("int64").ty)
    return tvm.tirx.build(func.with_attr("global_symbol", "main"), host.cpu_target())["main"]
