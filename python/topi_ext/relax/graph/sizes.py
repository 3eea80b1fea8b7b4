"""Arithmetic on symbolic sizes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tvm
from tvm import ir, tirx

from topi_ext.core.spec import as_index
from topi_ext.relax.evaluation import HUGE
from topi_ext.relax.graph.values import Sizes, Value, same
from topi_ext.schedules.lowering.ir import collect

#: A size with more nodes or more symbols than these gets a name.
_LONGEST, _MOST_SYMBOLS = 64, 3


class SizeAnalyzer:
    """It knows that no size is negative."""

    def __init__(self) -> None:
        self._analyzer = tvm.sym.Analyzer()
        self._bounded: set[ir.Var] = set()

    def simplify(self, size: Any) -> Any:
        """An int or a bool if it is one for all sizes."""
        size = size.asobject() if hasattr(size, "asobject") else size  # `==` defers its meaning.
        if not isinstance(size, ir.Expr):
            return size
        for variable in symbols(size) - self._bounded:
            self._analyzer.bind(variable, ir.Range(as_index(0), as_index(HUGE)))
            self._bounded.add(variable)
        size = self._analyzer.simplify(size)
        return int(size) if isinstance(size, tirx.IntImm) else size

    def equal(self, a: Any, b: Any) -> Any:
        """The condition that two sizes are equal."""
        return same(a, b) or self.simplify(as_index(a) == as_index(b))

    def surely(self, condition: Any) -> bool:
        return same(self.simplify(condition), 1)

    def as_sizes(self, items: Sequence[Any], shape: Sequence[int], dtype: str = "int64") -> Value:
        items = [self.simplify(item) for item in items]
        if all(isinstance(item, int) for item in items):
            return np.array(items, np.int64).astype(dtype).reshape(shape)
        array = np.empty(len(items), object)
        for place, item in enumerate(items):
            array[place] = item
        return Sizes(array.reshape(shape), dtype)


def symbols(*sizes: Any) -> set[ir.Var]:
    return set(collect([n for n in sizes if isinstance(n, ir.Expr)], ir.Var))


def is_long(size: Any) -> bool:
    """Every later shape would repeat it, and TVM's proofs take twice as long for each choice."""
    parts = collect(size, ir.Expr) if isinstance(size, ir.Expr) else []
    chooses = any(isinstance(x, tirx.Min | tirx.Max | tirx.Select) for x in parts)
    return chooses or len(parts) >= _LONGEST or len(symbols(size)) > _MOST_SYMBOLS
