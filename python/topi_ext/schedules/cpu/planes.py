"""Repacking a map from planes into vectors of channels."""

import contextlib
from typing import Any

from tvm import te

from topi_ext.compute.arithmetic import Expr, ceil_div
from topi_ext.compute.program import Program
from topi_ext.core.spec import as_index
from topi_ext.schedules.lowering.transpose import Side, transpose_if_large
from topi_ext.schedules.points import flat, in_place, source_of
from topi_ext.schedules.stage import Stage

#: The pixels of a task, and the most planes that it reads at a time.
_PIXELS, _PLANES = 512, 32


def repack(program: Program, features: Stage, target: Any, first: Expr, lanes: int) -> None:
    """Fill `target`, which is like `features` with fewer channels, from channel `first` on."""
    images, pixels, groups, size = map(as_index, features.shape)
    width = int(target.shape[2] * target.shape[3])
    planes = min(width, _PLANES)
    counts = [images, ceil_div(pixels, _PIXELS), ceil_div(width, planes)]
    with program.tasks(counts) as (n, run, band):
        start, channel = run * _PIXELS, te.min(band * planes, width - planes)
        length, base = te.min(pixels - start, _PIXELS), (n * pixels + start) * width + channel
        if planes > 1:
            source = (n * groups * size + first + channel) * pixels + start
            sides = Side(source_of(features), source, pixels), Side(target, base, as_index(width))
            transpose_if_large(program, *sides, as_index(planes), length, lanes)
        with (
            program.otherwise() if planes > 1 else contextlib.nullcontext(),
            program.grid([length, planes]) as (pixel, c),
        ):
            value = in_place(features, [n, start + pixel, as_index(0), first + channel + c])
            program.store(target, flat(target, base + pixel * width + c), value)
