"""Small tools for the loop transformations that TVM has no schedule primitive for."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from topi_ext.compute.arithmetic import Expr, constant
from topi_ext.compute.program import Program
from topi_ext.core.spec import as_index


def rewrite(root: Any, kinds: type | tuple[type, ...], change: Callable[[Any], Any]) -> Any:
    """`root` with `change` applied to every node of these kinds, innermost first."""
    listed = kinds if isinstance(kinds, tuple) else (kinds,)
    return tvm_ffi.structural_map(root, [(kind, change) for kind in listed])


def collect(root: Any, kind: type) -> list[Any]:
    found: list[Any] = []
    tvm_ffi.structural_walk(root, (kind, found.append))
    return found


def substitute(root: Any, values: Mapping[Any, Expr]) -> Any:
    """`root` with variables, or buffers, replaced."""
    return rewrite(root, tvm.ir.Var, lambda var: values.get(var, var))


def replace(root: Any, old: Expr, new: Expr) -> Any:
    """`root` with `new` wherever something is written as `old` is."""
    return rewrite(root, type(old), lambda x: new if tvm_ffi.structural_equal(x, old) else x)


def simplify(expr: Expr) -> Expr:
    return tvm.sym.Analyzer().simplify(expr)


def mentions(expr: Expr, var: tirx.Var) -> bool:
    return any(found.same_as(var) for found in collect(expr, tvm.ir.Var))


def is_buffer(param: Any) -> bool:
    """A function's other parameters are numbers."""
    return isinstance(param.ty, tirx.BufferType)


def is_choice(expr: Expr) -> bool:
    return is_call(expr, "if_then_else")


def is_call(expr: Expr, name: str) -> bool:
    return isinstance(expr, tvm.ir.Call) and expr.op.name.endswith(f".{name}")


def conditions(root: Any) -> list[Expr]:
    """The condition of every `if_then_else`, innermost first."""
    return [call.args[0] for call in collect(root, tvm.ir.Call) if is_choice(call)]


def decide(root: Any, condition: Expr, holds: bool) -> Any:
    """`root` with each `if_then_else` on `condition` replaced by the branch that it takes."""

    def branch(call: tvm.ir.Call) -> Expr:
        known = is_choice(call) and tvm_ffi.structural_equal(call.args[0], condition)
        return call.args[1 if holds else 2] if known else call

    return rewrite(root, tvm.ir.Call, branch)


def is_marked(root: tirx.Stmt, key: str) -> bool:
    return any(key in at.annotations for at in collect(root, tirx.For))


def rewrite_marked(func: tirx.PrimFunc, key: str, change: Callable[[Any], Any]) -> tirx.PrimFunc:
    """Replace each loop annotated with `key` by `change(loop)`."""
    body = rewrite(func.body, tirx.For, lambda at: change(at) if key in at.annotations else at)
    return func.with_body(body)


def with_body(loop: tirx.For, body: tirx.Stmt, *, without: str = "") -> tirx.For:
    notes = {key: value for key, value in loop.annotations.items() if key != without}
    return tirx.For(
        loop.loop_var, loop.min, loop.extent, loop.kind, body, loop.thread_binding, notes
    )


def perfect_nest(outer: tirx.For) -> list[tirx.For]:
    """`outer`, and the loops that lie directly inside it."""
    loops = [outer]
    while isinstance(loops[-1].body, tirx.For):
        loops.append(loops[-1].body)
    return loops


@contextlib.contextmanager
def reopen(program: Program, loops: Iterable[tirx.For]) -> Iterator[None]:
    """Serial loops with the variables and bounds of `loops`, outermost first."""
    with contextlib.ExitStack() as opened:
        for at in loops:
            header = at.loop_var, at.min, at.extent, tirx.ForKind.SERIAL
            opened.enter_context(program.inside(functools.partial(tirx.For, *header)))
        yield


def nests(func: tirx.PrimFunc) -> list[tirx.Stmt]:
    """The statements of an unscheduled function's root block: one for each stage."""
    body = func.body.block.body
    return list(body.seq) if isinstance(body, tirx.SeqStmt) else [body]


def sequence(statements: Iterable[tirx.Stmt]) -> tirx.Stmt:
    flat = [part for s in statements for part in (s.seq if isinstance(s, tirx.SeqStmt) else [s])]
    return flat[0] if len(flat) == 1 else tirx.SeqStmt(flat)


def with_nests(
    func: tirx.PrimFunc, statements: Iterable[tirx.Stmt], buffers: Iterable[Any]
) -> tirx.PrimFunc:
    """`func` with a new root block, which allocates `buffers`."""
    program = Program()
    for statement in statements:
        program.add(statement)
    block = s_tir.SBlock([], [], [], "root", program.body, alloc_buffers=list(buffers))
    return func.with_body(s_tir.SBlockRealize([], True, block))


def redirect(root: Any, readers: Mapping[Any, Callable[..., Expr]]) -> Any:
    """`root` with its loads from the buffers in `readers` replaced: inlined, or moved elsewhere."""

    def read(load: tvm.ir.TensorLoad) -> Expr:
        return readers[load.source](list(load.indices)) if load.source in readers else load

    return rewrite(root, tvm.ir.TensorLoad, read)


def same(a: Expr, b: Expr) -> bool:
    """Whether two sizes are equal, as far as simplifying can tell."""
    if constant(a) is not None and constant(b) is not None:
        return int(a) == int(b)
    return (
        bool(tvm_ffi.structural_equal(a, b)) or constant(simplify(as_index(a) - as_index(b))) == 0
    )


def key(expr: Expr) -> Any:
    """For a dictionary in which expressions that are written alike are one."""
    return tvm_ffi.StructuralKey(expr)


def run_of(first: tvm.ir.TensorLoad, count: int) -> tvm.ir.TensorLoad:
    """A vector of the `count` elements from `first` on."""
    *outer, start = first.indices
    run = tirx.Ramp(start, as_index(1), count) if count > 1 else start
    return tirx.BufferLoad(first.source, [*outer, run])


def importing(code: str, body: tirx.Stmt) -> tirx.Stmt:
    """`body`, which may call the functions that this LLVM IR defines."""
    return tirx.AttrStmt(0, "pragma_import_llvm", tvm.ir.StringImm(code), body)
