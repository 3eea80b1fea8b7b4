"""A model's inputs and outputs, which its library carries in a function of their own."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tvm
from tvm import ir, relax

from topi_ext.relax.kernels import constant

_FUNCTION = "topi_ext_signature"


class Port(NamedTuple):
    """An input or an output. A size is a number, a name for any size, or None if it varies."""

    name: str
    shape: Sequence[int | str | None] | None = None
    dtype: str | None = None


Ports = tuple[list[Port], list[Port]]


def describe(mod: tvm.IRModule, inputs: Sequence[str], outputs: Sequence[str]) -> Ports:
    main = mod["main"]
    results = getattr(main.ret_ty, "fields", [main.ret_ty])
    symbols: dict[ir.Var, str] = {}

    def size(extent: Any) -> int | str | None:
        if not isinstance(extent, ir.Var):
            return int(extent) if isinstance(extent, tvm.tirx.IntImm) else None
        # Sizes that the file leaves unnamed share one name, and need not be equal.
        name = (
            extent.name if extent.name not in symbols.values() else f"{extent.name}{len(symbols)}"
        )
        return symbols.setdefault(extent, name)

    def port(name: str, kind: Any) -> Port:
        if not isinstance(kind, relax.TensorType):
            raise ValueError(f"{name!r} is not a tensor")
        known = isinstance(kind.shape, relax.ShapeExpr)
        return Port(
            name, [*map(size, kind.shape)] if known else [None] * kind.ndim or None, str(kind.dtype)
        )

    return [*map(port, inputs, (param.ty for param in main.params))], [*map(port, outputs, results)]


def attach(mod: tvm.IRModule, ports: Ports) -> tvm.IRModule:
    builder = relax.BlockBuilder(mod)
    with builder.function(_FUNCTION, []):
        builder.emit_func_output(constant(np.frombuffer(json.dumps(ports).encode(), np.uint8)))
    return builder.get()


def read(machine: relax.VirtualMachine) -> Ports:
    """Release 0.1 stored none: the machine then knows the inputs' names, and nothing more."""
    if machine.module.implements_function(_FUNCTION):
        inputs, outputs = json.loads(machine[_FUNCTION]().numpy().tobytes())
        return [Port(*port) for port in inputs], [Port(*port) for port in outputs]
    count = machine["get_function_arity"]("main")
    return [Port(machine["get_function_param_name"]("main", n)) for n in range(count)], []


def checked_feeds(inputs: Sequence[Port], feeds: Mapping[str, Any]) -> list[np.ndarray]:
    names = [port.name for port in inputs]
    if not isinstance(feeds, Mapping):
        raise TypeError(
            f"the feeds must be a dict of arrays for {names}, got {type(feeds).__name__}"
        )
    if set(feeds) != set(names):
        hint = ". To feed one that has an initializer, give its shape when you compile"
        raise ValueError(
            f"the model's inputs are {names}, got {list(feeds)}{hint * (set(feeds) > set(names))}"
        )
    arrays = []
    named: dict[str, int] = {}
    for name, shape, dtype in inputs:
        listed = isinstance(feeds[name], list | tuple)
        array = np.asarray(feeds[name], dtype if listed else None)
        if dtype not in (None, array.dtype.name):
            raise TypeError(f"{name} must be {dtype}, got {array.dtype}")
        if shape is not None:
            pairs = list(zip(shape, array.shape, strict=False))
            wanted = [
                named.setdefault(size, n) if isinstance(size, str) else size for size, n in pairs
            ]
            if len(shape) != array.ndim or any(
                a not in (None, b) for a, b in zip(wanted, array.shape, strict=True)
            ):
                raise ValueError(
                    f"{name} must have shape ({', '.join(map(str, shape))}), got {array.shape}"
                )
        arrays.append(array.astype(array.dtype.newbyteorder("="), order="C", copy=False))
    return arrays
