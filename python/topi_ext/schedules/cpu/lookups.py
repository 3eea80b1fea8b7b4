"""Looking bytes up in a table of 256 with shuffles, a vector at a time."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import tvm
from tvm import tirx
from tvm.target import Target

from topi_ext.compute.arithmetic import Expr
from topi_ext.compute.nn.quantized import BYTES, TABLE_SIZE
from topi_ext.compute.program import Program
from topi_ext.core.spec import as_index
from topi_ext.schedules.cpu import machine
from topi_ext.schedules.lowering import ir
from topi_ext.schedules.lowering.bfloat16 import lanes_of, vector

#: A shorter vector is looked up a byte at a time.
_FEWEST = 8
#: Gives a vector of the table's entries, from its first and their count.
_Entries = Callable[[int, int], Expr]


def _call(name: str, *operands: Expr) -> Expr:
    return tirx.call_llvm_pure_intrin(operands[-1].ty, f"llvm.{name}", *operands)


def _each(number: int, like: Expr) -> Expr:
    return tirx.Broadcast(tirx.const(number, "uint8"), lanes_of(like))


def _by_high_bits(index: Expr, parts: Sequence[Expr], bit: int = TABLE_SIZE // 2) -> Expr:
    """`parts` are the entries at `index` in equal parts of the table."""
    if len(parts) == 1:
        return parts[0]
    half = len(parts) // 2
    low, high = (_by_high_bits(index, own, bit // 2) for own in (parts[:half], parts[half:]))
    return tirx.Select(index & _each(bit, index) == _each(0, index), low, high)


def _in_sixteens(name: str, entries: _Entries, index: Expr) -> Expr:
    """x86's shuffle reaches 16 entries, of which each 16 lanes need a copy."""
    low, copies = index & _each(15, index), lanes_of(index) // 16
    picks = [*range(16)] * copies
    lines = (tirx.Shuffle([entries(n, 16)] * copies, picks) for n in range(0, TABLE_SIZE, 16))
    return _by_high_bits(index, [_call(name, line, low) for line in lines])


def _in_halves(name: str, entries: _Entries, index: Expr) -> Expr:
    halves = [_call(name, entries(n, 64), index, entries(n + 64, 64)) for n in (0, 128)]
    return _by_high_bits(index, halves)


def _in_quarters(name: str, entries: _Entries, index: Expr) -> Expr:
    """Arm's reaches four registers, and leaves a lane as it was if its index lies past them."""
    result = index
    for first in range(0, TABLE_SIZE, 64):
        registers = (entries(first + n, 16) for n in range(0, 64, 16))
        result = _call(name, result, *registers, index - _each(first, index))
    return result


class _Shuffle(NamedTuple):
    feature: str
    lanes: int
    #: LLVM's intrinsic, and the formula around it.
    name: str
    formula: Callable[[str, _Entries, Expr], Expr]
    #: About its cycles.
    cost: int


_SHUFFLES = (
    _Shuffle("avx512vbmi", 64, "x86.avx512.vpermi2var.qi.512", _in_halves, 4),
    _Shuffle("avx512bw", 64, "x86.avx512.pshuf.b.512", _in_sixteens, 16),
    _Shuffle("avx2", 32, "x86.avx2.pshuf.b", _in_sixteens, 11),
    _Shuffle("ssse3", 16, "x86.ssse3.pshuf.b.128", _in_sixteens, 10),
    _Shuffle("neon", 16, "aarch64.neon.tbx4", _in_quarters, 12),
)


def lower_lookups(root: tirx.Stmt, target: Target) -> tirx.Stmt:
    """Each lookup in a vector's store becomes steps of its own before it."""
    features = machine.features(target)
    shuffles = [shuffle for shuffle in _SHUFFLES if shuffle.feature in features]

    def lower(loop: tirx.For) -> tirx.Stmt:
        if loop.kind != tirx.ForKind.VECTORIZED or not isinstance(loop.body, tirx.BufferStore):
            return loop
        program, width, found = Program(), int(loop.extent), {}
        arms = [call.args[1:] for call in ir.collect(loop, tvm.ir.Call) if ir.is_choice(call)]
        # What an arm reads may not exist unless the arm is taken.
        if width < _FEWEST or any(map(_is_lookup, ir.collect(arms, tvm.ir.TensorLoad))):
            return loop
        shuffle = min(shuffles, key=lambda x: -(-width // x.lanes) * x.cost)

        def looked_up(load: tvm.ir.TensorLoad) -> Expr:
            if not (_is_lookup(load) and ir.mentions(load, loop.loop_var)):
                return load
            if (key := ir.key(load)) not in found:
                found[key] = program.allocate("bytes", [max(width, shuffle.lanes)], "uint8")
                index = tirx.BufferStore(found[key], load.indices[0].value, [loop.loop_var])
                program.add(ir.with_body(loop, index))
                _replace_by_entries(program, found[key], load.source, shuffle)
            return found[key][loop.loop_var].astype(load.source.dtype)

        program.add(ir.with_body(loop, ir.rewrite(loop.body, tvm.ir.TensorLoad, looked_up)))
        return program.body

    return ir.rewrite(root, tirx.For, lower) if shuffles else root


def _is_lookup(load: tvm.ir.TensorLoad) -> bool:
    table = load.source
    if [*map(ir.constant, table.shape)] != [TABLE_SIZE] or str(table.dtype) not in BYTES:
        return False
    return isinstance(load.indices[0], tirx.Cast) and load.indices[0].value.ty.dtype == "uint8"


def _replace_by_entries(
    program: Program, indices: tirx.Buffer, table: tirx.Buffer, shuffle: _Shuffle
) -> None:
    def entries(first: int, count: int) -> Expr:
        return ir.run_of(table[as_index(first)], count).astype(vector("uint8", count))

    for first in range(0, int(indices.shape[0]), shuffle.lanes):
        index = ir.run_of(indices[as_index(first)], shuffle.lanes)
        result = shuffle.formula(shuffle.name, entries, index)
        program.add(tirx.BufferStore(indices, result, index.indices))
