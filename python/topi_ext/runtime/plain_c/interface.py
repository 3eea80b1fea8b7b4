"""The C function of a kernel: its header, and the entry that checks sizes and calls the kernel."""

import re
from collections.abc import Sequence
from typing import Any

import tvm
from tvm import tirx

from topi_ext.core.operator import Operator
from topi_ext.core.spec import Spec
from topi_ext.schedules.lowering import ir

#: C99 has no type for 16-bit floats, so those go as their bits.
_TYPES = {"float32": "float", "float64": "double", "float16": "uint16_t", "bfloat16": "uint16_t"}
_TYPES["bool"] = "uint8_t"
_SIGNS = {tirx.Add: "+", tirx.Sub: "-", tirx.Mul: "*", tirx.FloorDiv: "/"}

_HEADER = """\
/* {settings}
   Written by `topi-ext export`. Link with -lm -pthread. */
#ifndef TOPI_EXT_{name}_H
#define TOPI_EXT_{name}_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

/* Gives 0 on success, 1 for a bad size or pointer, 2 if memory ran out, and 3 if this CPU lacks
   instructions that it needs. Any number of threads may call it at once. The arrays are dense and
   row-major, and no output overlaps another array:
{arrays} */
{prototype};

/* Why the calling thread's last failed call failed. */
const char* {name}_error(void);

/* The kernel runs on the calling thread, unless this gives it more. 0 stands for as many as the
   process may use, and 1 ends the others. Do not call this while the kernel runs. */
void {name}_set_threads(int threads);

/* Or it runs on threads of your own, through a parallel-for. That must call
   `task(job, n)` once for each n from 0 to `count` - 1, on any threads and in any order, and return
   when all are done. `count` is `threads`, and `pool` is passed on. NULL takes it away again.
   Do not call this while the kernel runs. */
void {name}_set_parallel_for(
    void (*parallel_for)(void* pool, int count, void (*task)(void* job, int n), void* job),
    void* pool, int threads);

#ifdef __cplusplus
}}
#endif

#endif
"""


class Interface:
    """The parameters are the inputs, the outputs, and the free sizes as they first appear."""

    def __init__(self, name: str, operator: Operator, inputs: Sequence[Spec]) -> None:
        self._name, self._operator = name, operator
        outputs = operator.outputs(*inputs)
        labels = ["out"] if len(outputs) == 1 else [f"out{n}" for n in range(len(outputs))]
        names = [re.sub(r"\W", "", expected.name) for expected in operator.inputs]
        self.inputs = dict(zip(names, inputs, strict=True))
        self.outputs = dict(zip(labels, outputs, strict=True))
        self._arrays = self.inputs | self.outputs
        extents = (n for spec in inputs for n in spec.shape if isinstance(n, tvm.ir.Var))
        #: Each free size's parameter. NMS has an array and a size that are both called "boxes".
        self.sizes = {n: f"num_{n.name}" if n.name in names else n.name for n in extents}

    def prototype(self) -> str:
        arrays = (
            f"{'const ' * (label in self.inputs)}{_TYPES.get(dtype, f'{dtype}_t')}* {label}"
            for label, (_, dtype) in self._arrays.items()
        )
        sizes = (f"int64_t {name}" for name in self.sizes.values())
        return f"int {self._name}({', '.join([*arrays, *sizes])})"

    def header(self) -> str:
        settings = ", ".join(f"{key}={value}" for key, value in self._operator.settings().items())
        arrays = (
            f"     {label}: {dtype}[{', '.join(map(self._formula, shape))}]"
            for label, (shape, dtype) in self._arrays.items()
        )
        return _HEADER.format(
            settings=f"{self._operator.name}({settings})".replace("*/", "* /"),
            name=self._name,
            arrays="\n".join(arrays),
            prototype=self.prototype(),
        )

    def entry(self) -> str:
        """The function's definition, in the terms of `support.h`."""
        lines = [
            f'if (own_is_bad_size("{name}", {name})) return 1;' for name in self.sizes.values()
        ]
        shapes = [n for spec in self.outputs.values() for n in spec.shape]
        for part in ir.collect([n for n in shapes if not isinstance(n, int)], tirx.FloorDiv):
            size, divisor = self._formula(part.a), self._formula(part.b)
            lines.append(f'if (own_has_remainder("{size}", {size}, {divisor})) return 1;')
        lines.append("struct own_array own_arrays[] = {")
        for label, (shape, dtype) in self._arrays.items():
            # In doubles, a product of sizes cannot overflow before it is checked.
            extents = ", ".join(self._formula(n, "(double)") for n in shape) or "0"
            kind = tvm.DataType(dtype)
            fields = f"{kind.type_code}, {kind.bits}, {len(shape)}, {{{extents}}}"
            lines.append(f'  {{"{label}", (void*){label}, {fields}}},')
        lines += ["};", f"return own_call(own_arrays, {len(self.inputs)}, {len(self._arrays)});"]
        return "\n  ".join([f"{self.prototype()} {{", *lines]) + "\n}\n"

    def _formula(self, size: Any, cast: str = "") -> str:
        if ir.constant(size) is not None:
            return str(int(size))
        if isinstance(size, tvm.ir.Var):
            return cast + self.sizes[size]
        a, b = (
            f"({self._formula(n, cast)})"
            if isinstance(n, tirx.Add | tirx.Sub)
            else self._formula(n, cast)
            for n in (size.a, size.b)
        )
        return f"{a} {_SIGNS[type(size)]} {b}"
