"""Adding kernels to a Relax function, or running them at once where their inputs are known."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tvm_ffi
from tvm import ir, relax, te, tirx

from topi_ext.compute.arithmetic import Expr, clamp
from topi_ext.compute.nn import assertions, indexing
from topi_ext.core.spec import Spec, as_index
from topi_ext.relax.evaluation import HUGE, evaluate
from topi_ext.relax.graph.sizes import SizeAnalyzer, is_long, symbols
from topi_ext.relax.graph.values import (
    Sizes,
    Value,
    dtype_of,
    entries,
    is_known,
    same,
    same_shape,
    shape_of,
)
from topi_ext.relax.kernels import constant, declared, emit_kernel
from topi_ext.runtime import native


@dataclasses.dataclass
class _Scope:
    """What holds in one function, or in one arm of a branch."""

    #: The names of sizes that were read from tensors, or that are long.
    named: dict[Any, Any] = dataclasses.field(default_factory=dict)
    #: The conditions that are checked already.
    required: set[Any] = dataclasses.field(default_factory=set)
    #: Checks and casts, which passes would drop as unused.
    needed: list[ir.Expr] = dataclasses.field(default_factory=list)


class GraphBuilder(SizeAnalyzer):
    def __init__(self, blocks: relax.BlockBuilder, inputs: Sequence[Value] = ()) -> None:
        super().__init__()
        self.blocks, self._scope = blocks, _Scope()
        #: The node that is being built, for the errors of a run.
        self.place = ""
        #: For the result of a broadcast, what was broadcast.
        self.unexpanded: dict[Any, Value] = {}
        #: For a vector that was joined, its parts.
        self.parts: dict[Any, Sequence[Value]] = {}
        #: The symbols that the inputs' shapes decide, and those of them that are an image's sizes.
        self.input_symbols: set[ir.Var] = set(_collect_symbols(inputs))
        self.image_symbols: set[ir.Var] = set()

    @contextlib.contextmanager
    def nested(self, *, inherits: bool) -> Iterator[None]:
        """The scope of a branch, which `inherits`, or of another function."""
        outer = self._scope
        self._scope = _Scope(dict(outer.named), set(outer.required)) if inherits else _Scope()
        try:
            yield
        finally:
            self._scope = outer

    def finish(self, result: ir.Expr) -> ir.Expr:
        """`result`, tied to the scope's checks and casts."""
        if not self._scope.needed:
            return result
        tied, kind = relax.Tuple([result, *self._scope.needed]), self.blocks.normalize(result).ty
        first = relax.call_pure_packed("vm.builtin.tuple_getitem", tied, as_index(0), ty_args=kind)
        return self.blocks.emit(first)

    # Kernels

    def tensor(self, value: Value) -> ir.Expr:
        if isinstance(value, np.ndarray):
            return constant(value)
        if not isinstance(value, Sizes):
            return value

        def element(*index: Expr) -> Expr:
            number = indexing.ravel(index, value.entries.shape)
            return indexing.choose(number, [*map(as_index, value.entries.flat)]).astype(value.dtype)

        return emit_kernel(
            self.blocks,
            "sizes",
            lambda: indexing.compute(value.entries.shape, element, "sizes"),
            [],
        )

    def kernel(
        self,
        name: str,
        declare: Callable[..., Any],
        *values: Value,
        operator: Callable[..., ir.Expr] | None = None,
    ) -> Any:
        """The result of a TE declaration, or a list of them if it has several.

        `operator` is the Relax operator that is lowered to this declaration, if there is one. It
        is emitted in the kernel's place, so that passes can recognise it.
        """
        if all(map(is_known, values)) and (known := self._evaluated(declare, values)):
            return known[0] if len(known) == 1 else known
        if operator is not None:
            return self.call(operator, *values)
        result = emit_kernel(self.blocks, name, declare, [*map(self.tensor, values)])
        return result if isinstance(result, list) else self.as_value(result)

    def _evaluated(self, declare: Callable[..., Any], values: Sequence[Value]) -> list[Value]:
        func, specs, free = declared(
            declare, [Spec(tuple(shape_of(x)), dtype_of(x)) for x in values]
        )
        results = None if free else evaluate(func, [*map(entries, values)], self.simplify)
        return [
            self.as_sizes(x.ravel().tolist(), x.shape, spec.dtype) if x.dtype == object else x
            for x, spec in zip(results or (), specs, strict=False)
        ]

    def call(self, operator: Callable[..., ir.Expr], *values: Value, **settings: Any) -> Value:
        """A Relax operator. On constants, the pipeline folds it once it is lowered."""
        return self.as_value(operator(*map(self.tensor, values), **settings))

    def as_value(self, expr: ir.Expr) -> Value:
        """A Relax tensor as a value, with a name for each of its sizes."""
        expr = expr if isinstance(expr, ir.Var) else self.blocks.emit(expr)
        if not isinstance(expr.ty.shape, relax.ShapeExpr):
            return self.cast(expr, [None] * expr.ty.ndim) if expr.ty.ndim >= 0 else expr
        shape, dtype = Spec.of(expr.ty)
        size = math.prod(n if isinstance(n, int) else 0 for n in shape) * np.dtype(dtype).itemsize
        if size > _memory():
            raise ValueError(
                f"a result of shape {shape} takes {size / 2**30:.0f} GiB, "
                "which is more than this machine's memory"
            )
        return expr

    def cast(self, tensor: ir.Expr, shape: Sequence[Any]) -> ir.Expr:
        """`tensor` with this shape, in which None stands for a new symbolic size."""
        sizes = [te.var("size", "int64") if size is None else size for size in shape]
        result = self.blocks.match_cast(tensor, relax.TensorType(sizes, tensor.ty.dtype))
        self._scope.needed.append(result)
        return result

    # Checks. In a message, each {} stands for a size or a shape.

    def require(self, condition: Any, message: str, *shown: Any) -> None:
        """Refuse the model, or else a run of it, unless this condition on sizes holds."""
        holds = self.simplify(condition)
        if not isinstance(holds, ir.Expr):
            if not holds:
                raise ValueError(assertions.text(message, shown))
        elif (key := tvm_ffi.StructuralKey(holds)) not in self._scope.required:
            self._scope.required.add(key)
            self._assert(np.zeros((), np.int64), lambda _: holds, message, shown)

    def check(self, value: Value, holds: Callable[..., Expr], message: str, *shown: Any) -> None:
        """The same, unless `holds(element, *index)` for every element."""
        if is_known(value):
            truths = self._evaluated(
                lambda x: indexing.compute(x.shape, lambda *at: holds(x(*at), *at), "holds"),
                [value],
            )
            if truths and isinstance(truths[0], np.ndarray):
                return self.require(bool(truths[0].all()), message, *shown)
        return self._assert(value, holds, message, shown)

    def _assert(
        self, value: Value, holds: Callable[..., Expr], message: str, shown: Sequence[Any]
    ) -> None:
        text, numbers = assertions.template(self.place, message, shown)
        declare = functools.partial(assertions.checked, holds=holds, numbers=numbers)
        inputs = [self.tensor(value), constant(text)]
        self._scope.needed.append(emit_kernel(self.blocks, "check", declare, inputs))

    # Sizes

    def integers(self, value: Value, *, signed: bool = True) -> list[Any]:
        """The elements of a small tensor as sizes. Any from data are read at run time."""
        if is_known(value):
            items = entries(value).ravel().tolist()
            items = [n if isinstance(n, ir.Expr) else max(min(int(n), HUGE), -HUGE) for n in items]
            for item in () if signed else items:
                self.require(item >= 0, "the sizes {} must not be negative", items)
            return items if signed else [*map(self.short, items)]
        count, named = math.prod(shape_of(value)), self._scope.named
        if not isinstance(count, int):
            raise ValueError("the number of sizes or axes must be known at compile time")
        if count and (value, signed) not in named:
            flat = self.reshape(value, [count])
            if not signed:
                self.check(flat, _is_size, "a size is negative or absurd")
            # Relax takes every size to be non-negative, so a number is the difference of two.
            parts = [
                self.counts(self.kernel("part", functools.partial(_part, sign), flat))
                for sign in (1, -1)[: 1 + signed]
            ]
            named[value, signed] = (
                [a - b for a, b in zip(*parts, strict=True)] if signed else parts[0]
            )
        return list(named.get((value, signed), ()))

    def counts(self, vector: Value) -> list[Any]:
        """A size for each element of a vector of int64 that are not negative."""
        if is_known(vector):
            return self.integers(vector)
        return self._new_sizes("vm.builtin.tensor_to_shape", vector, shape_of(vector)[0])

    def short(self, size: Any) -> Any:
        """`size`, or a new name for it if its formula is long."""
        size, named = self.simplify(size), self._scope.named
        if not is_long(size):
            return size
        if (key := tvm_ffi.StructuralKey(size)) not in named:
            (named[key],) = self._new_sizes("vm.builtin.copy", relax.ShapeExpr([size]), 1)
            for kind in (self.input_symbols, self.image_symbols):
                kind.update([named[key]] if symbols(size) <= kind else ())
        return named[key]

    def _new_sizes(self, function: str, source: ir.Expr, count: int) -> list[ir.Var]:
        sizes = [te.var("size", "int64") for _ in range(count)]
        shape = relax.call_pure_packed(function, source, ty_args=relax.ShapeType(ndim=count))
        self._scope.needed.append(
            self.blocks.match_cast(self.blocks.emit(shape), relax.ShapeType(sizes))
        )
        return sizes

    def reshape(self, value: Value, shape: Sequence[Any]) -> Value:
        """The caller sees to it that the number of elements stays."""
        shape = [*map(self.short, shape)]
        if same_shape(shape, shape_of(value)):
            return value
        if is_known(value) and all(isinstance(size, int) for size in shape):
            moved = entries(value).reshape(shape)
            return Sizes(moved, value.dtype) if isinstance(value, Sizes) else moved
        if any(same(size, 0) for size in shape):  # To Relax, 0 means the size that was there.
            zero = tirx.const(0, dtype_of(value))
            return self.kernel("empty", lambda: indexing.compute(shape, lambda *_: zero, "empty"))
        return self.call(relax.op.reshape, value, shape=relax.ShapeExpr([*map(as_index, shape)]))


def _collect_symbols(inputs: Sequence[ir.Expr]) -> Iterator[ir.Var]:
    for tensor in inputs:
        if isinstance(tensor.ty.shape, relax.ShapeExpr):
            yield from symbols(*tensor.ty.shape)


@functools.cache
def _memory() -> int:
    return native.memory_limit()


def _is_size(number: Expr, _: Expr) -> Expr:
    return tirx.all(number >= 0, as_index(number) < HUGE)


def _part(sign: int, numbers: te.Tensor) -> te.Tensor:
    def element(n: Expr) -> Expr:
        return te.max(clamp(as_index(numbers[n]), as_index(-HUGE), as_index(HUGE)) * sign, 0)

    return indexing.compute(numbers.shape, element, "part")
