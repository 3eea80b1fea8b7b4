"""A model's code for a CPU, which runs in this process and goes into either kind of library."""

import re
from collections.abc import Sequence

from tvm.target import Target

from topi_ext.executor import kernels
from topi_ext.executor.description import description
from topi_ext.executor.host import Host
from topi_ext.library.native import TABLE, NativeEngine
from topi_ext.library.signature import Signature
from topi_ext.runtime import features, llvm, native

_TABLE_ADDRESS = f"""
define i32 @__tvm_ffi_table(ptr %self, ptr %arguments, i32 %count, ptr %result) {{
  store {{ i64, ptr }} {{ i64 1, ptr @{TABLE} }}, ptr %result ; 1 is the type of an int.
  ret i32 0
}}
"""


class Code:
    def __init__(self, host: Host, signature: Signature, target: Target) -> None:
        self.host, self.signature, self.target = host, signature, target
        built = kernels.built(host.functions, target)
        host.functions.clear()
        code = features.with_check(_without_debug_info(built.inspect_source("ll")), target)
        self._kernels = native.with_own_runtime(code)

    def for_library(self, interface: str) -> str:
        """As LLVM IR, with its weights, the runtime, and the unit of that which calls it."""
        return self._linked((*native.IN_LIBRARY, *native.MODEL, interface), with_weights=True)

    def engine(self) -> NativeEngine:
        """Compiled into this process's memory, which takes no linker."""
        code = native.in_this_process(self._linked(native.MODEL, with_weights=False))
        module, weights = llvm.parsed(code + _TABLE_ADDRESS), self.host.weights.words
        return NativeEngine(module["table"](), weights.ctypes.data, None, [module, weights].clear)

    def _linked(self, units: Sequence[str], *, with_weights: bool) -> str:
        described = description(self.host, self.signature, with_weights=with_weights)
        return native.linked(self._kernels + described, units, features.processor(self.target))


def _without_debug_info(code: str) -> str:
    """TVM's names no source, and would be larger than the kernels."""
    code = re.sub(r"(?m)^(\s+#dbg_|!llvm\.dbg\.cu ).*\n", "", code)
    return re.sub(r",? !dbg !\d+", "", code)
