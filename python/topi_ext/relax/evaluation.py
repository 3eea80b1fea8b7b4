"""Running a kernel at compile time, on constants or on symbolic sizes.

The kernel's own formulas are interpreted with NumPy, so a constant gets the value that a tensor
would. A kernel that is no formula, such as a sort, is compiled and called.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tvm
from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr
from topi_ext.core.spec import Spec, as_index
from topi_ext.schedules.formula import Formula
from topi_ext.schedules.lowering import ir
from topi_ext.schedules.stage import formulas

#: No size or slice bound is taken to be larger, so that sums and differences cannot overflow.
HUGE = 2**40
#: A result that is larger than this and than its inputs stays a formula, which takes no memory.
_MOST_ELEMENTS = 2**20
#: A reduction of more terms than this is compiled, since NumPy would hold them all at once.
_MOST_TERMS = 2**22
#: A symbolic result with more elements than this is computed at run time.
_MOST_SIZES = 64

#: Simplifies an expression in sizes, to an int if it can.
Simplify = Callable[[Any], Any]


def _truncated_quotient(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _flag(test: Callable[[Expr, Expr], Expr]) -> Callable[[Expr, Expr], Expr]:
    return lambda a, b: tirx.Select(test(a, b), as_index(1), as_index(0))


#: For each node, what it does to numbers, and what to sizes, where a truth is 0 or 1.
_BINARY: dict[type, tuple[Callable[..., Any], Callable[..., Any]]] = {
    tirx.Add: (np.add, operator.add),
    tirx.Sub: (np.subtract, operator.sub),
    tirx.Mul: (np.multiply, operator.mul),
    tirx.Div: (_truncated_quotient, tirx.truncdiv),
    tirx.Mod: (np.fmod, tirx.truncmod),
    tirx.FloorDiv: (np.floor_divide, operator.floordiv),
    tirx.FloorMod: (np.mod, operator.mod),
    tirx.Min: (lambda a, b: np.where(a < b, a, b), te.min),
    tirx.Max: (lambda a, b: np.where(a > b, a, b), te.max),
    tirx.EQ: (np.equal, _flag(operator.eq)),
    tirx.NE: (np.not_equal, _flag(operator.ne)),
    tirx.LT: (np.less, _flag(operator.lt)),
    tirx.LE: (np.less_equal, _flag(operator.le)),
    tirx.GT: (np.greater, _flag(operator.gt)),
    tirx.GE: (np.greater_equal, _flag(operator.ge)),
    tirx.And: (np.logical_and, operator.mul),
    tirx.Or: (np.logical_or, te.max),
}
_FLOORED = {tirx.Div: tirx.FloorDiv, tirx.Mod: tirx.FloorMod}
_FUNCTIONS: dict[str, Callable[..., np.ndarray]] = {
    **{name: getattr(np, name) for name in ("ceil", "cos", "exp", "fabs", "floor", "log", "sin")},
    **{name: getattr(np, name) for name in ("pow", "sqrt", "tanh", "trunc")},
    "nearbyint": np.rint,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}
_REDUCERS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
_SYMBOLIC_REDUCERS = {"sum": tirx.Add, "prod": tirx.Mul, "max": tirx.Max, "min": tirx.Min}


class _Uninterpreted(Exception):
    pass


def evaluate(
    func: tirx.PrimFunc, arrays: Sequence[np.ndarray], simplify: Simplify = ir.simplify
) -> list[np.ndarray] | None:
    """The outputs of a kernel whose inputs are `arrays`, or None if they are better left to a run.

    An array of objects holds sizes: ints and int64 expressions. So then may the outputs.
    """
    outputs = [Spec.of(param) for param in func.params[len(arrays) :]]
    if not all(isinstance(n, int) for spec in outputs for n in spec.shape):
        return None
    is_symbolic = any(array.dtype == object for array in arrays)
    most = _MOST_SIZES if is_symbolic else max(_MOST_ELEMENTS, 4 * sum(x.size for x in arrays))
    counts = [math.prod(spec.shape) for spec in outputs]
    if max(counts) > most:
        return None
    if not any(counts):
        return [np.empty(*spec) for spec in outputs]
    interpreter = _Interpreter(dict(zip(func.params, arrays, strict=False)), simplify)
    try:
        if (stages := formulas(func)) is None:
            raise _Uninterpreted
        with np.errstate(all="ignore"):
            for stage in stages:
                interpreter.run(stage)
    except _Uninterpreted:
        return None if is_symbolic else _compiled(func, arrays, outputs)
    return [interpreter.values[param] for param in func.params[len(arrays) :]]


def _compiled(
    func: tirx.PrimFunc, arrays: Sequence[np.ndarray], outputs: Sequence[Spec]
) -> list[np.ndarray]:
    tensors = [tvm.runtime.tensor(np.asarray(array, order="C")) for array in arrays]
    results = [tvm.runtime.empty(*spec) for spec in outputs]
    tirx.build(func.with_attr("global_symbol", "main"), "llvm")["main"](*tensors, *results)
    return [result.numpy() for result in results]


class _Interpreter:
    def __init__(self, values: dict[Any, np.ndarray], simplify: Simplify) -> None:
        #: For each buffer its elements, and for each loop variable a line along its own axis.
        self.values, self._simplify = values, simplify

    def run(self, stage: Formula) -> None:
        axes = [*zip(stage.axes, stage.shape, strict=True), *stage.steps]
        if any(ir.constant(extent) is None for _, extent in axes):
            raise _Uninterpreted
        if stage.steps and stage.work > _MOST_TERMS:
            raise _Uninterpreted
        extents, rank = [int(extent) for _, extent in axes], len(stage.axes)
        lines = np.ix_(*map(np.arange, extents))
        self.values.update(zip((var for var, _ in axes), lines, strict=True))
        result = np.broadcast_to(self.value(stage.value), extents)
        if stage.steps:
            terms = result.reshape(*extents[:rank], math.prod(extents[rank:]))
            result = self._reduced(stage.reducer, self.value(stage.init), terms)
        self.values[stage.buffer] = np.array(result, order="C")

    def _reduced(self, kind: str, init: np.ndarray, terms: np.ndarray) -> np.ndarray:
        if terms.dtype != object:
            return _REDUCERS[kind].reduce(terms, -1, terms.dtype, initial=init)
        combine = functools.partial(self._binary, _SYMBOLIC_REDUCERS[kind])
        return functools.reduce(combine, (terms[..., n] for n in range(terms.shape[-1])))

    def value(self, node: Expr) -> np.ndarray:
        return np.asarray(self._value(node, type(node), str(node.ty.dtype)))

    def _value(self, node: Expr, kind: type, dtype: str) -> Any:
        if kind in (tirx.IntImm, tirx.FloatImm):
            return np.array(node.value).astype(dtype)
        if isinstance(node, tvm.ir.Var) and node in self.values:
            return self.values[node]
        if kind is tvm.ir.TensorLoad:
            return self._load(self.values[node.source], [*map(self.value, node.indices)], dtype)
        if kind in _BINARY:
            a, b = self.value(node.a), self.value(node.b)
            if object in (a.dtype, b.dtype) and "float" in dtype:
                raise _Uninterpreted
            return self._binary(kind, a, b)
        if kind is tirx.Not:
            return self._binary(tirx.EQ, self.value(node.a), np.array(False))
        if kind is tirx.Select:
            return self._select(node.condition, node.true_value, node.false_value)
        if kind is tirx.Cast:
            return self._cast(self.value(node.value), dtype)
        if kind is tvm.ir.Call:
            return self._call(node.op.name.rpartition(".")[2], list(node.args), dtype)
        raise _Uninterpreted

    def _load(self, source: np.ndarray, index: Sequence[np.ndarray], dtype: str) -> Any:
        if any(line.dtype == object for line in index):
            raise _Uninterpreted
        if not source.size:
            return np.zeros((), dtype)
        # Both arms of a choice are computed, so an index may be out of range.
        inside = (
            np.clip(line, 0, size - 1) for line, size in zip(index, source.shape, strict=True)
        )
        return np.asarray(source[(*inside, ...)], source.dtype)

    def _binary(self, kind: type, a: np.ndarray, b: np.ndarray) -> Any:
        if object not in (a.dtype, b.dtype):
            return _BINARY[kind][0](a, b)
        if kind in (*_FLOORED, *_FLOORED.values()):
            if b.dtype == object or (b <= 0).any():
                raise _Uninterpreted
            # TVM simplifies a floor, which is the same for a dividend that is not negative.
            if all(ir.constant(self._simplify(as_index(n) >= 0)) == 1 for n in a.flat):
                kind = _FLOORED.get(kind, kind)
        return self._each(_BINARY[kind][1], a, b)

    def _each(self, formula: Callable[..., Expr], *operands: np.ndarray) -> np.ndarray:
        spread = np.broadcast_arrays(*map(_as_sizes, operands))
        result = np.empty(spread[0].shape, object)
        for place in np.ndindex(result.shape):
            result[place] = self._simplify(formula(*(as_index(x[place]) for x in spread)))
        return result

    def _select(self, *nodes: Expr) -> Any:
        test, *arms = map(self.value, nodes)
        if test.dtype == object:
            return self._each(lambda test, a, b: tirx.Select(test != 0, a, b), test, *arms)
        is_symbolic = any(arm.dtype == object for arm in arms)
        return np.where(test, *(map(_as_sizes, arms) if is_symbolic else arms))

    def _cast(self, value: np.ndarray, dtype: str) -> Any:
        if value.dtype != object:
            return value.astype(dtype)
        # float32 holds every size up to 2**24 exactly.
        if dtype not in ("int64", "int32", "float32", "float64"):
            raise _Uninterpreted
        return value

    def _call(self, name: str, arguments: Sequence[Expr], dtype: str) -> Any:
        if name == "if_then_else":
            return self._select(*arguments)
        if name == "reinterpret" and str(arguments[0].ty.dtype) == dtype:
            return self.value(arguments[0])
        if name == "reinterpret" and (bits := self.value(arguments[0])).dtype != object:
            return bits.view(dtype)
        operands = [*map(self.value, arguments)] if name in _FUNCTIONS else []
        if not operands or any(x.dtype == object for x in operands):
            raise _Uninterpreted
        return np.asarray(_FUNCTIONS[name](*operands), dtype)


def _as_sizes(array: np.ndarray) -> np.ndarray:
    if array.dtype == object:
        return array
    numbers = array.astype(float)
    if not np.all(np.abs(numbers) < HUGE) or np.any(numbers % 1):
        raise _Uninterpreted
    return array.astype(np.int64).astype(object)
