"""Turning the conditions on a statement into work that is never started."""

import functools

from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr
from topi_ext.schedules.lowering.ir import (
    constant,
    is_choice,
    mentions,
    simplify,
    substitute,
    with_body,
)


def hoist_guards(root: tirx.Stmt) -> tirx.Stmt:
    """Test each condition in the outermost loop that decides it, or make it that loop's bound.

    A condition is an `if` with no `else`, or the test in `x = x + if_then_else(test, term, 0)`.
    In a body that ends with such a sum, what comes before it must serve that sum alone, since it
    is skipped along with it.
    """
    return _guard(*_lift(root)[:2])


def _lift(stmt: tirx.Stmt) -> tuple[tirx.Stmt, list[Expr], bool]:
    """`stmt` less the conditions that can leave it, those conditions, and whether it is a sum."""
    if isinstance(stmt, tirx.BufferStore):
        return _lift_term(stmt)
    if isinstance(stmt, tirx.IfThenElse) and stmt.else_case is None:
        body, conditions, sums = _lift(stmt.then_case)
        return body, [*conjuncts(stmt.condition), *conditions], sums
    if isinstance(stmt, tirx.SeqStmt):
        *before, (last, conditions, sums) = (_lift(part) for part in stmt.seq)
        done = [_guard(*part[:2]) for part in before]
        if sums:
            return tirx.SeqStmt([*done, last]), conditions, True
        return tirx.SeqStmt([*done, _guard(last, conditions)]), [], False
    if not isinstance(stmt, tirx.For):
        return stmt, [], False

    body, conditions, sums = _lift(stmt.body)
    start, stop, inner, outer = stmt.min, stmt.min + stmt.extent, [], []
    for condition in conditions:
        if not mentions(condition, stmt.loop_var):
            outer.append(condition)
        elif stmt.kind != tirx.ForKind.SERIAL or not (
            bound := loop_bound(condition, stmt.loop_var)
        ):
            inner.append(condition)
        elif bound[0] == "from":
            start = te.max(start, bound[1])
        else:
            stop = te.min(stop, bound[1])
    body = _guard(body, inner)
    if len(inner) + len(outer) == len(conditions):
        return with_body(stmt, body), outer, sums
    step = tirx.Var(stmt.loop_var.name, stmt.loop_var.ty)
    body = substitute(body, {stmt.loop_var: start + step})
    return tirx.For(step, tirx.const(0, step.ty), stop - start, stmt.kind, body), outer, sums


def _lift_term(store: tirx.BufferStore) -> tuple[tirx.Stmt, list[Expr], bool]:
    value = store.value
    if not (isinstance(value, tirx.Add) and is_choice(value.b)):
        return store, [], False
    test, term, otherwise = value.b.args
    if not (isinstance(otherwise, tirx.FloatImm) and otherwise.value == 0):
        return store, [], False
    return tirx.BufferStore(store.buffer, value.a + term, store.indices), conjuncts(test), True


def conjuncts(condition: Expr) -> list[Expr]:
    if isinstance(condition, tirx.And):
        return [*conjuncts(condition.a), *conjuncts(condition.b)]
    return [condition]


def slack(condition: Expr) -> Expr | None:
    """For a comparison of integers, a number that is negative exactly where it fails."""
    if not isinstance(condition, tirx.LT | tirx.LE):
        return None
    return condition.b - condition.a - int(isinstance(condition, tirx.LT))


def loop_bound(condition: Expr, var: tirx.Var) -> tuple[str, Expr] | None:
    """("from", start) or ("to", stop), if that is all that `condition` says of `var`."""
    if (room := slack(condition)) is None:
        return None
    rest = substitute(room, {var: tirx.const(0, var.ty)})
    slope = constant(simplify(substitute(room, {var: var + 1}) - room))
    if slope not in (1, -1):
        return None
    return ("from", simplify(-rest)) if slope == 1 else ("to", simplify(rest + 1))


def _guard(stmt: tirx.Stmt, conditions: list[Expr]) -> tirx.Stmt:
    return functools.reduce(
        lambda body, test: tirx.IfThenElse(test, body, None), reversed(conditions), stmt
    )
