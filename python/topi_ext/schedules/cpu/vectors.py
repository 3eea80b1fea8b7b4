"""The innermost loops of a CPU kernel: along one axis in vectors, and over one vector's lanes."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tvm
import tvm_ffi
from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr, constant
from topi_ext.compute.program import Program
from topi_ext.core.spec import as_index
from topi_ext.schedules.lowering import ir
from topi_ext.schedules.lowering.guards import conjuncts, loop_bound

_VECTOR_TYPES = {"float32", "int32", "uint32", "int16", "uint16", "int8", "uint8"}
#: Some others, sinh for one, pass TVM's vectoriser and then fail in code generation.
_VECTOR_FUNCTIONS = {
    *("if_then_else", "ceil", "floor", "nearbyint", "round", "fabs", "reinterpret"),
    *("bitwise_and", "shift_left", "shift_right"),
    *("erf", "exp", "log", "pow", "rsqrt", "sigmoid", "sqrt", "tanh"),
}
#: A loop is cut into at most 2 to the power of this many parts, and a concat into one more.
_MOST_CUTS = 8


def is_vectorizable(value: Expr, var: Any) -> bool:
    """Other types and functions are left to LLVM's own vectoriser."""
    varying = (call for call in ir.collect(value, tvm.ir.Call) if ir.mentions(call, var))
    calls = {getattr(call.op, "name", "").rpartition(".")[2] for call in varying}
    loads = (load for load in ir.collect(value, tvm.ir.TensorLoad) if ir.mentions(load, var))
    types = {str(value.ty.dtype), *(str(load.source.dtype) for load in loads)}
    return types <= _VECTOR_TYPES and calls <= _VECTOR_FUNCTIONS


def store_along(
    program: Program,
    var: Any,
    length: Expr,
    value: Expr,
    lanes: int,
    buffer: Any,
    index: Sequence[Expr],
) -> None:
    """`buffer[index] = value` for `var` from 0 to `length`. Narrow types get more `lanes`."""
    lanes *= 2 if tvm.DataType(str(buffer.dtype)).bits < 32 else 1
    for part, first, width in along(program, var, 0, length, value, lanes):
        with program.lanes(width) as lane:
            store = tirx.BufferStore(buffer, part, [*map(as_index, index)])
            program.add(ir.substitute(store, {var: first + lane}))


def along(
    program: Program,
    var: Any,
    start: Expr,
    stop: Expr,
    value: Expr,
    lanes: int,
    inner: Sequence[Any] = (),
    cuts: int = _MOST_CUTS,
) -> Iterator[tuple[Expr, Expr, int]]:
    """Loops over `var`, cut wherever a condition on it changes: a concat then has no branch.

    Inside each loop it yields what `value` is there, and the first and the count of the neighbours
    to compute. `inner` are the variables of any loops that the caller then opens.
    """
    start, stop = as_index(start), as_index(stop)
    length = constant(stop - start)
    if length is not None and length <= 0:
        return
    tests = [test for condition in reversed(ir.conditions(value)) for test in conjuncts(condition)]
    varying = [test for test in tests if ir.mentions(test, var)]
    for test in varying if cuts else ():
        edge = None if any(ir.mentions(test, other) for other in inner) else loop_bound(test, var)
        if edge and not ir.collect(test, tvm.ir.TensorLoad):
            middle = program.bind("edge", te.min(te.max(edge[1], start), stop))
            # Both parts of a pad may have further cuts, and only one part of a concat.
            fewer = cuts - 1 if len(tests) == len(ir.conditions(value)) else cuts // 2
            for a, b, holds in ((start, middle, edge[0] == "to"), (middle, stop, edge[0] != "to")):
                part = assuming(value, test, holds)
                yield from along(program, var, a, b, part, lanes, inner, fewer)
            return
    width = lanes if not varying and is_vectorizable(value, var) else 1
    vectors = tirx.truncdiv(stop - start, as_index(width))
    if length is None or length >= width:
        with program.loop("n", vectors) as n:
            yield value, start + n * width, width
    rest = start + vectors * width
    if length is not None:
        for count in pieces(length % width):
            yield value, rest, count
            rest += count
    elif width > 1:
        with program.loop("n", stop - rest) as n:
            yield value, rest + n, 1


def whole_vector(count: int, lanes: int) -> int:
    """The widest vector, of at most `lanes`, that `count` elements fill."""
    return min(lanes, 1 << count.bit_length() - 1)


def pieces(count: int) -> list[int]:
    """LLVM takes a vector apart lane by lane unless its length is a power of two."""
    return [1 << bit for bit in reversed(range(count.bit_length())) if count >> bit & 1]


def assuming(value: Expr, test: Expr, holds: bool) -> Expr:
    """`value`, less one test of its choices."""

    def choose(call: tvm.ir.Call) -> Expr:
        if not ir.is_choice(call):
            return call
        tests = conjuncts(call.args[0])
        others = [other for other in tests if not tvm_ffi.structural_equal(other, test)]
        if len(others) == len(tests):
            return call
        if holds and others:
            return tirx.if_then_else(tirx.all(*others), *call.args[1:])
        return call.args[1 if holds else 2]

    return ir.rewrite(value, tvm.ir.Call, choose)


def store_vector(
    program: Program, buffer: Any, index: Sequence[Expr], value: Callable[[Expr], Expr]
) -> None:
    """Fill the last axis of `buffer` at `index` with `value(lane)`."""
    with program.lanes(int(buffer.shape[-1])) as lane:
        program.store(buffer, [*index, lane], value(lane))


def mask(program: Program, lanes: int, holds: Callable[[Expr], Expr]) -> Expr:
    """A variable with a bit for each lane in which `holds`. There are 8, 16, 32 or 64."""
    flags = program.allocate("flags", [lanes], "int32")
    store_vector(program, flags, [], lambda lane: holds(lane).astype("int32"))
    vector = tirx.BufferLoad(flags, [tirx.Ramp(as_index(0), as_index(1), lanes)])
    bits = tirx.call_intrin(f"uint{lanes}", "tirx.reinterpret", vector != 0)
    return program.variable("mask", as_index(bits))


@contextlib.contextmanager
def set_bits(program: Program, bits: Expr) -> Iterator[Expr]:
    """The number of each bit that is set in a variable, which is cleared meanwhile."""
    with program.repeat_while(bits != 0):
        below = (bits - 1 & ~bits).astype("uint64")
        yield program.variable("bit", as_index(tirx.popcount(below)))
        program.assign(bits, bits & bits - 1)


def prefetch(value: Expr) -> tirx.Stmt:
    """Ask for the element that `value` is made from, without waiting for it."""
    address = tirx.address_of(ir.collect(value, tvm.ir.TensorLoad)[-1])
    return tirx.Evaluate(tirx.call_intrin("void", "tirx.prefetch", address, 0, 3, 1))
