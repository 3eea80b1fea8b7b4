"""Computing once what a long formula repeats. TVM's passes take seconds on the whole tree."""

import collections
from collections.abc import Sequence
from typing import Any

import tvm
from tvm import tirx

from topi_ext.compute.arithmetic import Expr, opaque
from topi_ext.compute.program import Program
from topi_ext.schedules.lowering import ir

#: The nodes that are worth a name. A formula's repeats end in one of these.
_NAMED = (tirx.Select, tirx.Min, tirx.Max)


def bind_repeats(program: Program, formulas: Sequence[Expr]) -> list[Expr]:
    """The formulas, with a variable in place of each part that they repeat.

    Nothing is moved out of the arms of an `if_then_else`. TVM's passes mishandle a `Let` of an int.
    """
    names: dict[Any, tirx.Var] = {}
    values: dict[tirx.Var, Expr] = {}

    def name(node: Expr) -> Expr:
        if str(node.ty.dtype) not in ("float32", "float64", "int32"):
            return node
        key = ir.key(node)
        if key not in names:
            names[key] = tirx.Var("x", node.ty)
            values[names[key]] = node
        return names[key]

    roots = [ir.rewrite(formula, _NAMED, name) for formula in formulas]
    uses = collections.Counter(var for x in (*roots, *values.values()) for var in _variables(x))
    always = set().union(*map(_unguarded, roots))
    for var, value in reversed(values.items()):
        always |= _unguarded(value) if var in always else set()

    inlined: dict[tirx.Var, Expr] = {}
    for var, value in values.items():
        if uses[var] > 1 and var in always:
            program.add(tirx.Bind(var, opaque(ir.substitute(value, inlined))))
        else:
            inlined[var] = ir.substitute(value, inlined)
    return [ir.substitute(root, inlined) for root in roots]


def shared_in_stores(root: tirx.Stmt) -> tirx.Stmt:
    def store(at: tirx.BufferStore) -> tirx.Stmt:
        if ir.collect(at.value, tirx.Let):
            return at
        program = Program()
        (value,) = bind_repeats(program, [at.value])
        program.add(tirx.BufferStore(at.buffer, value, at.indices))
        return program.body

    return ir.rewrite(root, tirx.BufferStore, store)


def _variables(value: Expr) -> list[Any]:
    return ir.collect(value, tvm.ir.Var)


def _unguarded(value: Expr) -> set[Any]:
    """The variables that are read whichever way the choices go."""

    def condition(call: tvm.ir.Call) -> Expr:
        return call.args[0].astype(call.ty.dtype) if ir.is_choice(call) else call

    return set(_variables(ir.rewrite(value, tvm.ir.Call, condition)))
