"""The CPU schedule of reorg: rows are picked apart with shuffles, not element by element."""

from dataclasses import dataclass
from typing import Any

import tvm
from tvm import s_tir, te, tirx
from tvm.target import Target

from topi_ext.compute.program import Program
from topi_ext.core.checks import to_nchw
from topi_ext.core.roles import Role
from topi_ext.core.spec import as_index
from topi_ext.dialects.tables import REORG
from topi_ext.schedules.cpu import machine
from topi_ext.schedules.kernel import Kernel
from topi_ext.schedules.lowering import ir
from topi_ext.schedules.lowering.flat import finish, flatten
from topi_ext.schedules.rule import Rule

_ROW = "topi_ext.row"
#: Past this stride most of what a vector load brings is not wanted.
_WIDEST_SHUFFLED = 4


@dataclass(frozen=True)
class Config:
    #: NCHW: outputs written at once. 1 leaves the row to LLVM.
    lanes: int


def default(kernel: Kernel, target: Target) -> Config:
    # Rows are short, and one that is shorter than a vector is copied element by element.
    return Config(min(machine.vector_lanes(target, kernel[Role.OUT].dtype), 8))


def space(kernel: Kernel, target: Target) -> dict[str, list[Any]]:
    return {"lanes": [1, 4, 8, 16, 32]} if kernel.layout == "NCHW" else {}


def apply(kernel: Kernel, target: Target, config: Config) -> tirx.PrimFunc:
    settings, sch = kernel.operator.settings(), s_tir.Schedule(kernel.func)
    stride, order = settings["stride"], REORG[settings["dialect"]].order
    image, channel, y, x = to_nchw(
        sch.get_loops(kernel[Role.OUT].in_schedule(sch)), settings["layout"]
    )
    # With the channel split into its digits, no index divides in an inner loop.
    bases = [None if digit == "c" else stride for digit in order]
    digits = sch.split(channel, bases, disable_predication=True)
    c, dy, dx = (digits[order.index(digit)] for digit in ("c", "dy", "dx"))
    if settings["layout"] == "NHWC":
        sch.parallel(sch.fuse(image, y))
    else:
        # In this order the input is read once, from start to end.
        sch.reorder(c, y, dy, dx, x)
        sch.parallel(sch.fuse(image, c))
        if config.lanes > 1 and stride <= _WIDEST_SHUFFLED:
            sch.unroll(dx)
            sch.annotate(x, _ROW, 1)
    func = ir.rewrite_marked(flatten(sch), _ROW, lambda row: _shuffled(row, stride, config.lanes))
    return finish(func)


def _shuffled(row: tirx.For, stride: int, lanes: int) -> tirx.Stmt:
    store, one = row.body, as_index(1)
    (load,) = ir.collect(store.value, tvm.ir.TensorLoad)
    to, start = (
        ir.simplify(ir.substitute(access.indices[0], {row.loop_var: as_index(0)}))
        for access in (store, load)
    )
    # The last load steps back, so as not to pass the last element that is wanted.
    offsets = [min(n * lanes, (lanes - 1) * stride + 1 - lanes) for n in range(stride)]
    wanted = range(0, lanes * stride, stride)
    picks = [n // lanes * lanes + n - offsets[n // lanes] for n in wanted]

    program, tiles = Program(), (row.extent + lanes - 1) // lanes
    with program.when(row.extent >= lanes), program.loop("tile", tiles) as tile:
        x = te.min(tile * lanes, row.extent - lanes)
        loads = [
            tirx.BufferLoad(load.source, [tirx.Ramp(start + x * stride + offset, one, lanes)])
            for offset in offsets
        ]
        value = tirx.Shuffle(loads, picks)
        program.add(tirx.BufferStore(store.buffer, value, [tirx.Ramp(to + x, one, lanes)]))
    with program.otherwise():
        program.add(ir.with_body(row, store, without=_ROW))
    return program.body


RULE = Rule(default, space, apply)
