"""The CPU schedule of mask pasting: a task clears a band of one image, and fills the box's part.

Two lines of the mask are stretched to the box's width, and serve every row that lies between them.
A pixel then costs two vector loads, and no gather.
"""

from dataclasses import dataclass
from typing import Any

from tvm import te, tirx
from tvm.target import Target

from topi_ext.compute.arithmetic import Expr, ceil_div
from topi_ext.compute.program import Program
from topi_ext.core.spec import as_index
from topi_ext.schedules.cuda.stages import replace_stages
from topi_ext.schedules.kernel import Kernel
from topi_ext.schedules.lowering import ir
from topi_ext.schedules.lowering.addresses import at_any_address
from topi_ext.schedules.pasting import Pasting, Readers
from topi_ext.schedules.rule import Rule


@dataclass(frozen=True)
class Config:
    #: The rows of a band.
    rows: int = 128


def default(kernel: Kernel, target: Target) -> Config:
    return Config()


def space(kernel: Kernel, target: Target) -> dict[str, list[Any]]:
    return {"rows": [16, 32, 64, 128, 256, 1024]}


def apply(kernel: Kernel, target: Target, config: Config) -> tirx.PrimFunc:
    pasting = Pasting(kernel)
    program = Program()
    with program.tasks([pasting.boxes, ceil_div(pasting.height, config.rows)]) as (box, band):
        top = band * config.rows
        bottom = te.min(top + config.rows, pasting.height)
        with program.loop("n", (bottom - top) * pasting.width) as n:
            program.store(pasting.out.buffer, [box, top, n], pasting.zero)
        known = pasting.bind_box(program, box)
        (first, stop), columns = pasting.spans(known)
        rows = te.max(first, top), te.min(stop, bottom)
        with program.when(tirx.all(rows[0] < rows[1], columns[0] < columns[1])):
            _fill(program, pasting, box, rows, columns, known)
    stages = [stage for stage in kernel.stages if stage.facts.role]
    return at_any_address(replace_stages(kernel, stages, program.body))


def _fill(
    program: Program, pasting: Pasting, box: Expr, rows: Any, columns: Any, known: Readers
) -> None:
    (top, bottom), (left, right) = rows, columns
    taps = {
        table.buffer: program.allocate(table.buffer.name, [2, pasting.width], table.dtype)
        for table in pasting.taps("col")
    }
    stored = {table: lambda at, copy=copy: copy[at[2], at[1]] for table, copy in taps.items()}
    stretched = program.allocate("stretched", [2, pasting.width], pasting.stretched.dtype)
    # The line of the mask that each row of `stretched` holds.
    held = program.allocate("held", [2], "int64")
    for tap in (0, 1):
        program.store(held, [tap], -1)

    with program.loop("x", right - left) as n:
        x = left + n
        own = pasting.bind_taps(program, "col", box, x, known)
        for table, copy in taps.items():
            for tap in (0, 1):
                program.store(copy, [tap, x], own[table]([tap]))

    with program.loop("y", bottom - top) as row:
        y = top + row
        own = pasting.bind_taps(program, "row", box, y, known)
        for tap, line in enumerate(pasting.lines([box, y, left], own)):
            with program.when(held[as_index(tap)] != line):
                with program.loop("x", right - left) as n:
                    x = left + n
                    value = ir.redirect(pasting.stretched.at([box, line, x]), stored)
                    program.store(stretched, [tap, x], value)
                program.store(held, [tap], line)
        with program.loop("x", right - left) as n:
            x = left + n
            value = pasting.value([box, y, x], own, [stretched[0, x], stretched[1, x]])
            program.store(pasting.out.buffer, [box, y, x], value)


RULE = Rule(default, space, apply)
