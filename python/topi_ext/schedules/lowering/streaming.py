"""Copies to a large output that go past the cache, so that its old contents are never read."""

import contextlib
import math

import tvm
from tvm import s_tir, tirx

from topi_ext.compute.arithmetic import Expr
from topi_ext.compute.program import Program
from topi_ext.core.spec import as_index
from topi_ext.schedules.lowering import ir

_STREAM = "topi_ext.stream"

# TVM cannot mark a store as non-temporal. LLVM inlines this, and keeps a short source in registers.
# The alias tag, a sibling of TVM's own, lets it keep the geometry in registers across the store.
# No fence follows: the locked instruction with which a worker reports its end does that job.
_COPY = """
define i32 @topi_ext_stream{size}(ptr %to, ptr %stage, i32 %offset) alwaysinline {{
  %from = getelementptr i8, ptr %stage, i32 %offset
  %piece = load <{words} x i32>, ptr %from, align 1
  store <{words} x i32> %piece, ptr %to, align {size}, !nontemporal !0, !tbaa !3
  ret i32 0
}}
"""
_LOW_BITS = """
define i32 @topi_ext_low_bits(ptr %address) alwaysinline {
  %bits = ptrtoint ptr %address to i32
  ret i32 %bits
}
!0 = !{i32 1}
!1 = !{!"tvm-tbaa"}
!2 = !{!"topi_ext.out", !1, i64 0}
!3 = !{!2, !2, i64 0}
"""
_SIZES = (64, 32, 16)
_MODULE = "".join(_COPY.format(size=n, words=n // 4) for n in _SIZES) + _LOW_BITS


def mark_stream(sch: s_tir.Schedule, loop: s_tir.schedule.LoopRV, vector_bytes: int) -> None:
    """Mark the outer loop of a copy whose source and target are both contiguous."""
    sch.annotate(loop, _STREAM, vector_bytes)


def lower_streams(func: tirx.PrimFunc, worthwhile: Expr) -> tirx.PrimFunc:
    """The marked copies stream while `worthwhile` holds and their addresses allow it."""
    if not ir.is_marked(func.body, _STREAM):
        return func
    func = ir.rewrite_marked(func, _STREAM, lambda loop: _lower(loop, worthwhile))
    return func.with_body(
        tirx.AttrStmt(0, "pragma_import_llvm", tvm.ir.StringImm(_MODULE), func.body)
    )


def _lower(outer: tirx.For, worthwhile: Expr) -> tirx.Stmt:
    loops = ir.perfect_nest(outer)
    store, origin = loops[-1].body, {at.loop_var: as_index(0) for at in loops}
    (load,) = ir.collect(store.value, tvm.ir.TensorLoad)
    to, start = (ir.substitute(access.indices[0], origin) for access in (store, load))
    item = tvm.DataType(str(store.buffer.dtype)).itemsize
    count = math.prod(int(at.extent) for at in loops)

    def address(buffer: tirx.Buffer, index: Expr) -> Expr:
        return tirx.address_of(tirx.BufferLoad(buffer, [index]))

    def stream(size: int, offset: Expr) -> tirx.Stmt:
        # Passed by `address`, a bfloat16 source would be widened to float32 behind our back.
        # TVM may narrow an int64 argument, and the call would then match no definition.
        source = load.source.data, ((start + offset) * item).astype("int32")
        ends = address(store.buffer, to + offset), *source
        return tirx.Evaluate(tirx.call_extern("int32", f"topi_ext_stream{size}", *ends))

    # A short copy is written out whole, or its source could not stay in registers.
    short = count <= 128
    bits = tirx.call_extern("int32", "topi_ext_low_bits", address(store.buffer, to))
    sizes = [n for n in {16, int(outer.annotations[_STREAM])} if count * item % n == 0]
    program = Program()
    with contextlib.ExitStack() as arms:
        for size in sorted(sizes, reverse=True):
            aligned = bits & size - 1 == 0
            kind = tirx.ForKind.UNROLLED if short else tirx.ForKind.SERIAL
            with (
                program.when(tirx.all(worthwhile, aligned)),
                program.loop("piece", count * item // size, kind=kind) as n,
            ):
                program.add(stream(size, n * (size // item)))
            arms.enter_context(program.otherwise())
        kind = tirx.ForKind.VECTORIZED if short else tirx.ForKind.SERIAL
        with program.loop("n", count, kind=kind) as n:
            program.store(store.buffer, [to + n], tirx.BufferLoad(load.source, [start + n]))
    return program.body
