"""The CPU schedule of a measure of every pair of boxes: one box against a vector of others."""

from dataclasses import dataclass

from tvm import te, tirx
from tvm.target import Target

from topi_ext.compute.arithmetic import Expr, ceil_div
from topi_ext.compute.program import Program
from topi_ext.core.roles import Role
from topi_ext.core.spec import as_index
from topi_ext.schedules.cpu import machine, stagewise
from topi_ext.schedules.cpu.vectors import mask
from topi_ext.schedules.kernel import Kernel
from topi_ext.schedules.lowering import ir
from topi_ext.schedules.rule import Rule
from topi_ext.schedules.stage import Stage

#: The rows that meet one run of boxes while it is in the cache.
_ROWS = 16


@dataclass(frozen=True)
class Config:
    #: Pairs measured at once. A power of two, from 8 to 64.
    lanes: int
    #: The boxes of a run.
    run: int = 512


def default(kernel: Kernel, target: Target) -> Config:
    return Config(max(machine.vector_lanes(target, "float64"), 8))


def space(kernel: Kernel, target: Target) -> dict[str, list[int]]:
    return {"lanes": [8, 16], "run": [128, 256, 512, 2048]}


def apply(kernel: Kernel, target: Target, config: Config) -> tirx.PrimFunc:
    own = {table: _tabulated(table) for table in kernel.having(Role.CANDIDATES)}
    own[kernel[Role.OUT]] = _pairs(kernel[Role.OUT], config)
    return stagewise.scheduled(kernel, target, stagewise.Config(), own)


def _tabulated(table: Stage) -> tirx.Stmt:
    """All columns of a box in one step, so that they share its sine and cosine."""
    width, count = table.shape
    program = Program()
    with program.tasks([count]) as (k,):
        for n in range(width):
            program.store(table.buffer, [n, k], table.at([n, k]))
    return program.body


def _pairs(out: Stage, config: Config) -> tirx.Stmt:
    *rows, columns = map(as_index, out.shape)
    counts = [ceil_div(columns, config.run), *(ceil_div(n, _ROWS) for n in rows)]
    program = Program()
    with program.tasks(counts) as (run, *band):
        start = run * config.run
        stop = program.bind("stop", te.min(start + config.run, columns))
        if band:
            top = band[0] * _ROWS
            with program.counted("row", te.min(rows[0] - top, _ROWS), top) as row:
                _line(program, out, [row], start, stop, config.lanes)
        else:
            _line(program, out, [], start, stop, config.lanes)
    return program.body


def _line(
    program: Program, out: Stage, row: list[Expr], start: Expr, stop: Expr, lanes: int
) -> None:
    """One box against those from `start` to `stop`. A vector of distant boxes is not measured."""
    choice, zero = out.value, tirx.const(0, out.dtype)
    near, measure = choice.args[:2] if ir.is_choice(choice) else (tirx.const(True), choice)
    full_vectors = program.bind("full_vectors", tirx.truncdiv(stop - start, as_index(lanes)))
    with program.loop("vector", full_vectors) as vector:
        first = start + vector * lanes
        some = mask(program, lanes, lambda n: out.bound(near, [*row, first + n]))
        with program.when(some != 0), program.lanes(lanes) as n:
            index = [*row, first + n]
            program.store(out.buffer, index, out.bound(tirx.Select(near, measure, zero), index))
        with program.when(some == 0), program.lanes(lanes) as n:
            program.store(out.buffer, [*row, first + n], zero)
    rest = start + full_vectors * lanes
    with program.counted("column", stop - rest, rest) as column:
        program.store(out.buffer, [*row, column], out.at([*row, column]))


RULE = Rule(default, space, apply)
