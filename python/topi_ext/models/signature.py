"""The inputs and outputs of a module's `main`."""

from collections.abc import Sequence
from typing import Any

import tvm
from tvm import ir, relax

from topi_ext.library.signature import Port


def describe(
    mod: tvm.IRModule, inputs: Sequence[str], outputs: Sequence[str]
) -> tuple[list[Port], list[Port]]:
    main = mod["main"]
    # The function's own type forgets a whole shape if one of its sizes depends on data.
    results = getattr(main.body.body.ty, "fields", [main.body.body.ty])
    symbols: dict[ir.Var, str] = {}

    def name(extent: ir.Var) -> str:
        # Sizes that the file leaves unnamed share one name, and need not be equal.
        is_taken = extent.name in symbols.values()
        return symbols.setdefault(
            extent, f"{extent.name}{len(symbols)}" if is_taken else extent.name
        )

    def port(label: str, kind: Any, named: Any) -> Port:
        if not isinstance(kind, relax.TensorType):
            raise ValueError(f"{label!r} is not a tensor")
        if not isinstance(kind.shape, relax.ShapeExpr):
            return Port(label, None if kind.ndim < 0 else [None] * kind.ndim, str(kind.dtype))
        sizes = (int(n) if isinstance(n, tvm.tirx.IntImm) else named(n) for n in kind.shape)
        return Port(label, list(sizes), str(kind.dtype))

    given = [port(label, param.ty, name) for label, param in zip(inputs, main.params, strict=True)]
    return given, [port(*pair, symbols.get) for pair in zip(outputs, results, strict=True)]
