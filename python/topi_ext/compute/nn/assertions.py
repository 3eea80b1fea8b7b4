"""Checks that a model makes as it runs, whose errors give the sizes that they met."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr
from topi_ext.compute.detection.steps import FINAL_KEY, each, stepwise
from topi_ext.compute.nn.selection import at, in_order
from topi_ext.compute.program import Program
from topi_ext.core.spec import Spec, as_index

#: The bytes of a message. It is an input of the kernel, so that nodes can share the code.
_LENGTH = 400
#: The bytes that its numbers may add.
_ROOM = 600


def text(message: str, shown: Sequence[Any], spell: Callable[[Any], str] = str) -> str:
    """`message` with a size, or a shape, in place of each {}."""
    return message.format(
        *(f"({', '.join(map(spell, x))})" if isinstance(x, Sequence) else spell(x) for x in shown)
    )


def template(place: str, message: str, shown: Sequence[Any]) -> tuple[np.ndarray, list[Expr]]:
    """A format for `printf` that names `place`, and the symbolic sizes that it takes."""
    numbers: list[Expr] = []

    def spell(size: Any) -> str:
        numbers.extend([] if isinstance(size, int) else [as_index(size)])
        return str(size) if isinstance(size, int) else "\0"

    start = f"{place}: ".replace("\0", " ") if place else ""
    sentence = start + text(message.replace("\0", " "), shown, spell)
    code = sentence.replace("%", "%%").replace("\0", "%lld").encode()
    if len(code) >= _LENGTH:  # The cut must not split a conversion or a character.
        code = code[: _LENGTH - 1].decode(errors="ignore").rstrip("%l").encode()
    return np.frombuffer(code.ljust(_LENGTH, b"\0"), np.uint8), numbers


def checked(
    data: te.Tensor, message: te.Tensor, holds: Callable[..., Expr], numbers: Sequence[Expr]
) -> te.Tensor:
    """Raises ValueError unless `holds(element, *index)` throughout. The result means nothing."""

    def body(program: Program, _: Expr, data: Any, message: Any, done: Any) -> None:
        faults = program.variable("faults", 0)
        with in_order(program, data.shape) as index:
            program.assign(faults, faults + 1 - as_index(holds(at(data, index), *index)))
        with each(program, "once", 1, FINAL_KEY):
            with program.when(faults > 0):
                _raise(program, message, numbers)
            program.store(done, [0], 1)

    inputs = {"data": data, "message": message}
    return stepwise("check", 1, inputs, {"done": Spec((1,), "int64")}, body)["done"]


def _raise(program: Program, message: Any, numbers: Sequence[Expr]) -> None:
    # TVM would shrink a buffer to the one element whose address is taken.
    room = tirx.tvm_stack_alloca("shape", (_LENGTH + _ROOM) // 8)
    line, pattern = tirx.Var("line", room.ty), tirx.address_of(message[0])
    calls = (
        tirx.call_extern("int32", "snprintf", line, as_index(_LENGTH + _ROOM), pattern, *numbers),
        tirx.call_extern("int32", "TVMFFIErrorSetRaisedFromCStr", "ValueError", line),
        tirx.tvm_throw_last_error(),
    )
    program.add(tirx.Bind(line, room))
    for call in calls:
        program.add(tirx.Evaluate(call))


def raises(statement: tirx.Stmt) -> bool:
    """Whether it is the end of a check's error."""
    last = statement.seq[-1] if isinstance(statement, tirx.SeqStmt) else statement
    call = last.value if isinstance(last, tirx.Evaluate) else None
    return getattr(getattr(call, "op", None), "name", "").endswith(".tvm_throw_last_error")
