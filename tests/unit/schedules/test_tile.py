"""The register tile, with the step that serves any types on any CPU."""

import numpy as np
import pytest
import tvm
from tvm import tirx

from topi_ext.compute.nn.matmul import PANEL
from topi_ext.compute.program import Program
from topi_ext.runtime import host
from topi_ext.schedules.cpu.tile import Dot, Operands, Tile, multiplied

ROWS, COLUMNS, DEPTH = 6, 2 * PANEL, 24


def in_panels(rhs, terms):
    """(panel, step, column and term), as `Operands.rhs` reads it."""
    blocks = rhs.reshape(DEPTH // terms, terms, COLUMNS // PANEL, PANEL).transpose(2, 0, 3, 1)
    return blocks.reshape(COLUMNS // PANEL, DEPTH // terms, PANEL * terms)


@pytest.mark.parametrize("accumulate", [False, True])
@pytest.mark.parametrize(
    ("lhs_type", "rhs_type", "dot"),
    [
        ("uint8", "int8", Dot("int32", terms=4)),
        ("int16", "int16", Dot("int32", terms=2)),
        ("float32", "float32", Dot()),
    ],
)
def test_a_tile_takes_its_types_as_arguments(lhs_type, rhs_type, dot, accumulate):
    rng = np.random.default_rng(0)
    lhs, rhs = rng.integers(0, 256, (ROWS, DEPTH)), rng.integers(-128, 128, (DEPTH, COLUMNS))
    before = rng.integers(-9, 9, (ROWS, COLUMNS))
    arrays = [lhs.astype(lhs_type), in_panels(rhs, dot.terms).astype(rhs_type)]
    arrays.append(before.astype(dot.total))
    buffers = [
        tirx.decl_buffer([tirx.const(n, "int64") for n in x.shape], str(x.dtype)) for x in arrays
    ]

    program = Program()
    *given, result = (lambda *index, buffer=buffer: buffer[index] for buffer in buffers)
    operands, earlier = Operands(*given, [DEPTH // dot.terms]), result if accumulate else None
    tile = Tile(rows=3, columns=16, lanes=8, dot=dot)
    with multiplied(program, tile, operands, ROWS, COLUMNS, earlier) as sums:
        sums.store(program, result)
    func = tirx.PrimFunc(buffers, program.body).with_attr("global_symbol", "main")
    tensors = [tvm.runtime.tensor(x) for x in arrays]
    tvm.tirx.build(func, host.cpu_target())["main"](*tensors)

    np.testing.assert_array_equal(tensors[2].numpy(), lhs @ rhs + accumulate * before)
