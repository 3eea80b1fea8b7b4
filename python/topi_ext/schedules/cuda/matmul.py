"""A matrix product on a GPU, and so a convolution.

A block of 16 x 16 threads computes 64 x 64 results, 4 x 4 to a thread. It takes the sum 16 terms at
a time through shared memory. The lhs is computed as it is loaded there, so im2col is never stored.
"""

import math

from tvm import te, tirx

from topi_ext.compute.arithmetic import ceil_div, unravel
from topi_ext.compute.nn.matmul import PANEL
from topi_ext.compute.program import Program
from topi_ext.schedules.cuda.launch import ROLLED, launch
from topi_ext.schedules.product import Product

#: A block has this many threads along each side, and takes this many terms of the sum at a time.
_SIDE = 16
#: A thread's results along each side.
_EACH = 4
_TILE = _SIDE * _EACH


def matmul(product: Product) -> tirx.Stmt:
    rows, columns, depth = product.row_count, product.columns, math.prod(product.depth)
    grid = [*product.batch, ceil_div(rows, _TILE), ceil_div(columns, _TILE)]
    dtype, program = product.sums.buffer.dtype, Program()
    tasks, zero = math.prod(grid, start=tirx.const(1, "int64")), tirx.const(0, dtype)

    with (
        program.when(tasks > 0),
        launch(program, tasks, _SIDE**2) as block,
        block.tasks(tasks) as task,
    ):
        *batch, down, across = map(program.let, unravel(task, grid))
        y, x = block.thread // _SIDE, block.thread % _SIDE
        # One spare column keeps a warp's stores in different banks.
        lhs = block.shared("lhs", [_SIDE, _TILE + 1], dtype)
        rhs = block.shared("rhs", [_SIDE, _TILE], dtype)
        sums = program.allocate("sums", [_EACH, _EACH], dtype, "local")
        with program.unrolled("i", _EACH) as i, program.unrolled("j", _EACH) as j:
            program.store(sums, [i, j], zero)

        with program.loop("step", ceil_div(depth, _SIDE), ROLLED) as step:
            k = step * _SIDE
            term = [*map(program.let, unravel(te.min(k + x, depth - 1), product.depth))]
            with program.loop("n", _EACH, ROLLED) as n:
                # Past the end, the last row or column is taken again.
                number = te.min(down * _TILE + n * _SIDE + y, rows - 1)
                value = product.lhs.at(
                    [*batch, *map(program.let, unravel(number, product.rows)), *term]
                )
                program.store(
                    lhs, [x, n * _SIDE + y], tirx.if_then_else(k + x < depth, value, zero)
                )
                column = program.let(te.min(across * _TILE + n * _SIDE + x, columns - 1))
                value = product.panels[(*batch, column // PANEL, k + y, column % PANEL)]
                program.store(
                    rhs, [y, n * _SIDE + x], tirx.if_then_else(k + y < depth, value, zero)
                )
            block.barrier()
            with (
                program.loop("k", _SIDE) as k,
                program.unrolled("i", _EACH) as i,
                program.unrolled("j", _EACH) as j,
            ):
                term = lhs[k, i * _SIDE + y] * rhs[k, j * _SIDE + x]
                program.store(sums, [i, j], sums[i, j] + term)
            block.barrier()

        with program.unrolled("i", _EACH) as i, program.unrolled("j", _EACH) as j:
            number, column = down * _TILE + i * _SIDE + y, across * _TILE + j * _SIDE + x
            with program.when(tirx.And(number < rows, column < columns)):
                index = [*batch, *map(program.let, unravel(number, product.rows)), column]
                program.store(product.out.buffer, index, product.epilogue(index, sums[i, j]))
    return program.body
