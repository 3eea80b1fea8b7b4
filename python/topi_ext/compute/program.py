"""The one way to write loops: a kernel reads top to bottom as the statements that run.

    program = Program()
    with program.tasks([images, rows]) as (image, row), program.loop("x", width) as x:
        program.store(out, [image, row, x], data[image, row, x] * 2)
    return program.body

Python's own loops and conditions run while the kernel is written, and so unroll or choose code.
"""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tvm import ir, tirx

from topi_ext.compute.arithmetic import Expr, constant, opaque, unravel
from topi_ext.core.spec import as_index

#: A `with` that gives a loop's variable, or a list of them.
Loop = contextlib.AbstractContextManager[Any]


class Program:
    def __init__(self) -> None:
        self.statements: list[tirx.Stmt] = []

    @property
    def body(self) -> tirx.Stmt:
        if len(self.statements) > 1:
            return tirx.SeqStmt(self.statements)
        return self.statements[0] if self.statements else tirx.Evaluate(0)

    def add(self, statement: tirx.Stmt) -> None:
        self.statements += statement.seq if isinstance(statement, tirx.SeqStmt) else [statement]

    @contextlib.contextmanager
    def inside(self, wrap: Callable[[tirx.Stmt], tirx.Stmt]) -> Iterator[None]:
        """What the block adds is passed through `wrap`."""
        outside, self.statements = self.statements, []
        yield
        body, self.statements = self.body, outside
        self.add(wrap(body))

    # Values and memory

    def allocate(
        self, name: str, shape: Sequence[Expr], dtype: Any = "float32", scope: str = "global"
    ) -> Any:
        """TVM moves it to the top of its thread, so `shape` may use only the kernel's sizes."""
        buffer = tirx.decl_buffer([*map(as_index, shape)], str(dtype), name, scope=scope)
        self.add(tirx.AllocBuffer(buffer))
        return buffer

    def store(self, buffer: Any, index: Sequence[Expr], value: Expr) -> None:
        value = tirx.const(value, buffer.dtype) if isinstance(value, int | float) else value
        self.add(tirx.BufferStore(buffer, value, [*map(as_index, index)]))

    def assign(self, place: Expr, value: Expr) -> None:
        """Store to a variable, or to where any other load reads."""
        self.store(place.source, place.indices, value)

    def bind(self, name: str, value: Expr) -> Expr:
        """A name for `value` as it is now. It keeps a long formula from TVM's simplifier."""
        value = as_index(value) if isinstance(value, int) else value
        if isinstance(value, tirx.IntImm | ir.Var):
            return value
        var = tirx.Var(name, value.ty)
        self.add(tirx.Bind(var, opaque(value)))
        return var

    def flag(self, condition: Expr) -> Expr:
        """`variable`, for a condition. TVM would reason with it at every index that it guards."""
        return self.variable("holds", condition.astype("int32")) > 0

    def variable(self, name: str, value: Expr) -> Expr:
        """A scalar that holds `value` as it is now, until `assign` changes it."""
        value = as_index(value) if isinstance(value, int) else value
        cell = tirx.decl_buffer((1,), value.ty.dtype, name, scope="local")
        self.add(tirx.AllocBuffer(cell))
        self.store(cell, [0], value)
        return cell[as_index(0)]

    def let(self, value: Expr) -> Expr:
        """`variable`, for a value that needs no name."""
        return self.variable("x", value)

    def unravel(self, number: Expr, shape: Sequence[Expr]) -> list[Expr]:
        """The place of element `number` in a row-major array, with a name for each index."""
        return [self.bind("i", n) for n in unravel(number, shape)]

    # Loops. A mark is an annotation, for a schedule or a later rewrite.

    @contextlib.contextmanager
    def loop(
        self, name: str, extent: Expr, *marks: str, start: Expr = 0, kind: Any = tirx.ForKind.SERIAL
    ) -> Iterator[Expr]:
        var, notes = tirx.Var(name, "int64"), dict.fromkeys(marks, 1)
        bounds = as_index(start), as_index(extent)
        with self.inside(lambda body: tirx.For(var, *bounds, kind, body, None, notes)):
            yield var

    def counted(self, name: str, extent: Expr, start: Expr = 0) -> Loop:
        """`loop`, with bounds that are read once. TVM would read them in every iteration."""
        return self.loop(name, self.bind("n", extent), start=self.bind("n", start))

    def unrolled(self, name: str, count: int) -> Loop:
        return self.loop(name, count, kind=tirx.ForKind.UNROLLED)

    def lanes(self, width: int) -> Loop:
        """The lanes of one vector."""
        return self._unless_single("lane", width, tirx.ForKind.VECTORIZED)

    def parallel(self, name: str, extent: Expr) -> Loop:
        """A CPU's threads share the iterations."""
        return self._unless_single(name, extent, tirx.ForKind.PARALLEL)

    @contextlib.contextmanager
    def grid(self, extents: Sequence[Expr]) -> Iterator[list[Expr]]:
        """A serial loop for each of `extents`, outermost first."""
        with contextlib.ExitStack() as loops:
            yield [loops.enter_context(self._unless_single("i", n)) for n in extents]

    @contextlib.contextmanager
    def tasks(self, counts: Sequence[Expr], threaded: bool = True) -> Iterator[list[Expr]]:
        """`grid`, as one loop that a CPU's threads share if `threaded`."""
        total = math.prod(map(as_index, counts), start=as_index(1))
        if not threaded or constant(total) in (0, 1):
            with self.grid(counts) as index:
                yield index
        else:
            with self.parallel("task", total) as number:
                yield self.unravel(number, counts)

    def _unless_single(self, name: str, extent: Expr, kind: Any = tirx.ForKind.SERIAL) -> Loop:
        if constant(extent) == 1:
            return contextlib.nullcontext(as_index(0))
        return self.loop(name, extent, kind=kind)

    # Conditions

    def when(self, condition: Expr) -> Loop:
        if condition is True:
            return contextlib.nullcontext()
        return self.inside(lambda body: tirx.IfThenElse(condition, body, None))

    def otherwise(self) -> Loop:
        """The other arm of the `when` that has just ended."""
        first = self.statements.pop()
        return self.inside(lambda body: tirx.IfThenElse(first.condition, first.then_case, body))

    def repeat_while(self, condition: Expr) -> Loop:
        return self.inside(lambda body: tirx.While(condition, body))
