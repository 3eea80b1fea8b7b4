"""The loop pattern of a channel shuffle: each vector of a pixel is picked from a few loads."""

from collections.abc import Sequence
from typing import Any

import tvm
from tvm import tirx
from tvm.target import Target

from topi_ext.compute.arithmetic import constant
from topi_ext.compute.program import Program
from topi_ext.core.roles import Role
from topi_ext.core.spec import as_index
from topi_ext.schedules.cpu import machine
from topi_ext.schedules.cpu.vectors import whole_vector
from topi_ext.schedules.formula import Formula
from topi_ext.schedules.lowering import ir

_THREADED = 1 << 13
#: A pixel's code is unrolled.
_MOST_CHANNELS = 2048


def picking(stages: Sequence[Formula], target: Target) -> tirx.Stmt | None:
    """The loops, if the stages are one shuffle of plain tensors."""
    stage = stages[0]
    if len(stages) > 1 or stage.facts.role != Role.PICKED or stage.shape[3] > _MOST_CHANNELS:
        return None
    (table,) = (source for source in stage.sources if len(source.shape) == 1)
    program, picks = Program(), stage.facts.picks
    lanes = whole_vector(len(picks), machine.vector_lanes(target, stage.dtype))
    with (
        program.tasks(stage.shape[:2], stage.work >= _THREADED) as (image, y),
        program.loop("x", stage.shape[2]) as x,
    ):
        value, loads = stage.at([image, y, x, 0]), []
        for pick in picks:
            known = ir.redirect(value, {table: lambda _, n=pick: tirx.const(n, table.dtype)})
            loads.append(ir.simplify(known))
        if not all(isinstance(n, tvm.ir.TensorLoad) and _channel(n) is not None for n in loads):
            return None
        # The last vector steps back to stay whole.
        for first in (min(n, len(picks) - lanes) for n in range(0, len(picks), lanes)):
            place = ir.run_of(stage.buffer[image, y, x, as_index(first)], lanes)
            value = _gathered(loads[first : first + lanes])
            program.add(tirx.BufferStore(stage.buffer, value, place.indices))
    return program.body


def _channel(load: tvm.ir.TensorLoad) -> Any:
    return constant(load.indices[-1]) if constant(load.source.shape[-1]) else None


def _gathered(loads: Sequence[tvm.ir.TensorLoad]) -> Any:
    vectors: list[Any] = []
    places: dict[Any, int] = {}
    for load in sorted(loads, key=_channel):
        if ir.key(load) not in places:
            size = int(load.source.shape[-1])
            width = whole_vector(size, len(loads))
            first = min(_channel(load), size - width)
            run = [load.source[(*load.indices[:-1], as_index(first + n))] for n in range(width)]
            start = sum(vector.ty.dtype.lanes for vector in vectors)
            places |= {ir.key(element): start + n for n, element in enumerate(run)}
            vectors.append(ir.run_of(run[0], width))
    return tirx.Shuffle(vectors, [places[ir.key(x)] for x in loads]) if loads[1:] else loads[0]
