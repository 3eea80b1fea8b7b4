"""The instructions with which each CPU multiplies narrow numbers.

Every integer sum is exact. x86's older byte product, `vpmaddubsw`, saturates, so a CPU that has no
other takes its bytes as 16-bit numbers.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from tvm import tirx
from tvm.target import Target

from topi_ext.compute.arithmetic import Expr
from topi_ext.compute.nn.matmul import BFLOAT16_BITS, Arithmetic, factor
from topi_ext.compute.program import Program
from topi_ext.core.spec import as_index
from topi_ext.schedules.cpu import machine
from topi_ext.schedules.lowering.bfloat16 import vector
from topi_ext.schedules.lowering.ir import importing, run_of

#: Gives element `n` of a run in an operand.
Run = Callable[[Expr], Expr]
#: Adds to a vector of sums the products of `terms` elements of the lhs with each lane's own.
Step = Callable[[Program, Any, Run, Run, int], None]

_UNSIGNED, _SIGNED = Arithmetic("uint8", "int8", 4), Arithmetic("int8", "int8", 4)
_PAIRS, _SINGLES = Arithmetic("int16", "int16", 2), Arithmetic("int16", "int16")
_HALVES = Arithmetic(BFLOAT16_BITS, BFLOAT16_BITS, 2)


class _Instruction(NamedTuple):
    arithmetic: Arithmetic
    #: What the CPU must have, and the sums in its vectors.
    features: str
    lanes: int
    #: LLVM's intrinsic. One that does not accumulate gives the products alone.
    name: str
    accumulates: bool = True


#: Of two for one arithmetic, the first is the better.
_INSTRUCTIONS = (
    _Instruction(_UNSIGNED, "avx512vnni", 16, "x86.avx512.vpdpbusd.512"),
    _Instruction(_UNSIGNED, "avxvnni", 8, "x86.avx512.vpdpbusd.256"),
    _Instruction(_SIGNED, "dotprod", 4, "aarch64.neon.sdot"),
    _Instruction(_PAIRS, "avx512vnni", 16, "x86.avx512.vpdpwssd.512"),
    _Instruction(_PAIRS, "avxvnni", 8, "x86.avx512.vpdpwssd.256"),
    _Instruction(_PAIRS, "avx512bw", 16, "x86.avx512.pmaddw.d.512", False),
    _Instruction(_PAIRS, "avx2", 8, "x86.avx2.pmadd.wd", False),
    _Instruction(_PAIRS, "sse2", 4, "x86.sse2.pmadd.wd", False),
    _Instruction(_HALVES, "avx512bf16", 16, "x86.avx512bf16.dpbf16ps.512"),
    _Instruction(_HALVES, "bf16", 4, "aarch64.neon.bfdot.v4f32.v8bf16"),
)

#: TVM has no name for LLVM's type bfloat, so such an intrinsic is called through this.
_ON_BITS = """
declare {sums} @llvm.{name}({sums}, {halves}, {halves})
define linkonce_odr {sums} @on_bits.{name}({sums} %sums, {bits} %a, {bits} %b) alwaysinline {{
  %x = bitcast {bits} %a to {halves}
  %y = bitcast {bits} %b to {halves}
  %result = call {sums} @llvm.{name}({sums} %sums, {halves} %x, {halves} %y)
  ret {sums} %result
}}"""


def _instructions(target: Target) -> dict[Arithmetic, _Instruction]:
    lanes, features = machine.vector_lanes(target, "float32"), machine.features(target)
    usable = (x for x in _INSTRUCTIONS[::-1] if x.lanes == lanes and x.features in features)
    return {instruction.arithmetic: instruction for instruction in usable}


def arithmetics(target: Target) -> list[Arithmetic]:
    """Those of narrow types that the CPU is fast at.

    One is of int16, and one the same with weights that are stored as int8 and widened as they load.
    """
    own = list(_instructions(target))
    wide = _PAIRS if _PAIRS in own else _SINGLES
    return [*dict.fromkeys([*own, wide, wide._replace(rhs="int8")])]


def step_for(arithmetic: Arithmetic, target: Target) -> Step:
    widened = arithmetic._replace(rhs="int16") if arithmetic.lhs == "int16" else arithmetic
    instruction = _instructions(target).get(widened)
    return _step(instruction) if instruction else widening_step


@functools.cache
def _step(instruction: _Instruction) -> Step:
    """One object for each, so that tiles can be compared."""
    return functools.partial(_by_instruction, instruction)


def with_definitions(body: tirx.Stmt, arithmetic: Arithmetic, target: Target) -> tirx.Stmt:
    """A kernel's body, with what its steps call."""
    instruction = _instructions(target).get(arithmetic)
    if instruction is None or arithmetic != _HALVES:
        return body
    bits, halves = (f"<{2 * instruction.lanes} x {kind}>" for kind in ("i16", "bfloat"))
    types = {"sums": f"<{instruction.lanes} x float>", "bits": bits, "halves": halves}
    return importing(_ON_BITS.format(name=instruction.name, **types), body)


def widening_step(program: Program, sums: Any, lhs: Run, rhs: Run, terms: int) -> None:
    """A step for any types, whose instructions LLVM chooses."""
    with program.lanes(int(sums.shape[0])) as lane:
        total = sums[lane]
        for n in range(terms):
            total += (factor(lhs(n)) * factor(rhs(lane * terms + n))).astype(sums.dtype)
        program.store(sums, [lane], total)


def _by_instruction(
    instruction: _Instruction, program: Program, sums: Any, lhs: Run, rhs: Run, terms: int
) -> None:
    lanes, total = instruction.lanes, run_of(sums[as_index(0)], instruction.lanes)
    # The terms of the lhs make one word, which every lane gets.
    word = tirx.reinterpret("int32", run_of(lhs(0), terms))
    spread = tirx.reinterpret(
        vector(instruction.arithmetic.lhs, lanes * terms), tirx.Broadcast(word, lanes)
    )
    line = run_of(rhs(0), lanes * terms).astype(vector(instruction.arithmetic.rhs, lanes * terms))
    operands = [total] * instruction.accumulates + [spread, line]
    if instruction.arithmetic == _HALVES:
        result = tirx.call_pure_extern(total.ty, f"on_bits.{instruction.name}", *operands)
    else:
        result = tirx.call_llvm_pure_intrin(total.ty, f"llvm.{instruction.name}", *operands)
    program.add(
        tirx.BufferStore(sums, result if instruction.accumulates else total + result, total.indices)
    )
