"""Keeping LLVM from unrolling the loops around a layer's vectors.

Those loops are sized to the registers already. LLVM would share loads among the copies, and spill
what it shares, and the copies take most of its time. TVM passes on no hint about a loop, so each
gets a call that does nothing and may not be duplicated.
"""

from tvm import tirx

from topi_ext.schedules.lowering.ir import collect, importing, rewrite, sequence, with_body

#: On a loop that is better unrolled.
MAY_UNROLL = "topi_ext.may_unroll"

_DEFINITION = """
declare void @llvm.sideeffect()
define linkonce_odr void @stays_rolled() alwaysinline {
  call void @llvm.sideeffect() noduplicate
  ret void
}"""


def keep_rolled(body: tirx.Stmt) -> tirx.Stmt:
    marker = tirx.Evaluate(tirx.call_extern("void", "stays_rolled"))

    def rolled(loop: tirx.For) -> tirx.For:
        if loop.kind != tirx.ForKind.SERIAL or MAY_UNROLL in loop.annotations:
            return loop
        # A loop of scalars is left to LLVM's vectoriser.
        has_vectors = any(x.kind == tirx.ForKind.VECTORIZED for x in collect(loop.body, tirx.For))
        return with_body(loop, sequence([marker, loop.body])) if has_vectors else loop

    return importing(_DEFINITION, rewrite(body, tirx.For, rolled))
