"""Stages that run step by step, which `te.compute` cannot express.

They are plain serial loops, right as they stand. Marks tell a schedule which may run at once.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr
from topi_ext.compute.program import Loop, Program
from topi_ext.core.spec import Spec, as_index

#: The outermost loop of a stage. Its iterations share nothing.
LISTS_KEY = "topi_ext.lists"
#: A loop whose iterations are independent. Everything outside such loops only sets variables.
EACH_KEY = "topi_ext.each"
#: With EACH_KEY: no later step of the stage reads what the loop writes.
FINAL_KEY = "topi_ext.final"
#: With LISTS_KEY: the stage's `Semantics`.
SEMANTICS_KEY = "topi_ext.purpose"


class Semantics(NamedTuple):
    """What a stage computes, so that a schedule may reach the same outputs by other steps."""

    name: str
    #: The stage's buffers, by their keys in `stepwise`, and any sizes that their shapes omit.
    operands: Mapping[str, Any]
    #: Anything that JSON holds.
    settings: Mapping[str, Any]

    @staticmethod
    def of(lists: tirx.For) -> Semantics:
        name, buffers, sizes, settings = json.loads(str(lists.annotations[SEMANTICS_KEY]))
        given = list(lists.body.seq[0].value.args)[1:]
        values = [load.source for load in given[: len(buffers)]] + given[len(buffers) :]
        return Semantics(name, dict(zip(buffers + sizes, values, strict=True)), settings)


def each(program: Program, name: str, extent: Expr, *marks: str, start: Expr = 0) -> Loop:
    """A loop whose iterations are independent."""
    return program.loop(name, extent, EACH_KEY, *marks, start=start)


def stepwise(
    name: str,
    lists: Expr,
    inputs: Mapping[str, te.Tensor],
    outputs: Mapping[str, Spec],
    body: Callable[..., None],
    semantics: Semantics | None = None,
) -> dict[str, te.Tensor]:
    """A stage that fills `outputs` by `body(program, list, **buffers)` for each list."""
    buffers = {
        key: tirx.decl_buffer([*map(as_index, value.shape)], value.dtype, key, layout=None)
        for key, value in {**inputs, **outputs}.items()
    }
    program, row = Program(), tirx.Var("list", "int64")
    notes: dict[str, Any] = {LISTS_KEY: 1}
    if semantics:
        names = list(buffers), list(semantics.operands)
        notes[SEMANTICS_KEY] = json.dumps([semantics.name, *names, semantics.settings])
        # Passes rename buffers and sizes in statements alone. This one compiles to nothing.
        operands = [tirx.BufferLoad(b, [as_index(0)] * len(b.shape)) for b in buffers.values()]
        operands += map(as_index, semantics.operands.values())
        program.add(tirx.Evaluate(tirx.call_pure_extern("int32", "of", *operands)))
    body(program, row, **buffers)
    nest = tirx.For(
        row, as_index(0), as_index(lists), tirx.ForKind.SERIAL, program.body, None, notes
    )
    results = te.extern(
        [list(buffers[key].shape) for key in outputs],
        list(inputs.values()),
        lambda *_: nest,
        name=name,
        in_buffers=[buffers[key] for key in inputs],
        out_buffers=[buffers[key] for key in outputs],
    )
    return dict(zip(outputs, results if len(outputs) > 1 else [results], strict=True))
