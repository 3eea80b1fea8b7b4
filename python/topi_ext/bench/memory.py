"""What memory costs a workload: the least time that its traffic takes, and our scratch space."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tvm
from tvm import s_tir, te, tirx

from topi_ext.bench.measure import Contender
from topi_ext.bench.problem import Problem
from topi_ext.core.operator import OPERATORS, Operator
from topi_ext.core.spec import Spec
from topi_ext.runtime import build, host, threads
from topi_ext.schedules.lowering.ir import constant, simplify, substitute

_LANES, _CHUNK = 32, 128


def floor(problem: Problem) -> Contender:
    """Reading the map once and filling the output once, with plain vector loads and stores."""
    operator, specs = _operator(problem)
    return traffic(*(math.prod(spec.shape) for spec in (specs[0], *operator.outputs(*specs))))


def traffic(read: int, filled: int) -> Contender:
    """The same for any two counts of floats."""
    chunks = [count // (_LANES * _CHUNK) for count in (read, filled)]
    shapes = (chunks[0], _CHUNK, _LANES), (chunks[0], _LANES), (chunks[1], _CHUNK, _LANES)
    tensors = [tvm.runtime.tensor(np.ones(shape, "float32")) for shape in shapes]
    run = functools.partial(threads.run, _read_and_fill(), tensors)
    return Contender("memory floor", run, None, "context")


@functools.cache
def _read_and_fill() -> Callable[..., None]:
    data, step = te.placeholder((te.var("read"), _CHUNK, _LANES)), te.reduce_axis((0, _CHUNK))
    sums = te.compute((data.shape[0], _LANES), lambda n, v: te.sum(data[n, step, v], step), "sums")
    out = te.compute((te.var("filled"), _CHUNK, _LANES), lambda *_: tirx.const(1.5), "out")
    sch = s_tir.Schedule(te.create_prim_func([data, sums, out]))
    for name, lane in (("sums", 1), ("out", 2)):
        loops = sch.get_loops(sch.get_sblock(name))
        sch.reorder(loops[3 - lane], loops[lane])
        sch.parallel(loops[0])
        sch.vectorize(loops[lane])
    return threads.on_pool(tvm.compile(sch.mod, host.cpu_target()).mod)["main"]


def facts(problem: Problem) -> dict[str, float]:
    operator, specs = _operator(problem)
    return {
        "map MiB": problem.arrays[0].nbytes / 2**20,
        "scratch MiB": scratch_bytes(operator, specs, problem.threads) / 2**20,
    }


def scratch_bytes(operator: Operator, specs: list[Spec], thread_count: int) -> int:
    """What the array API's kernel allocates for these inputs, read from its loops."""
    func = build.scheduled_func(operator, operator.generalise(specs), host.cpu_target())
    sizes = {
        extent: tirx.const(size, "int64")
        for param, spec in zip(func.params, specs, strict=False)
        for extent, size in zip(param.shape, spec.shape, strict=True)
        if isinstance(extent, tvm.ir.Var)
    }

    def value(expr: Any) -> int:
        return int(simplify(substitute(expr, sizes)))

    def size(statement: Any) -> int:
        if isinstance(statement, tirx.AllocBuffer):
            buffer = statement.buffer
            return math.prod(map(value, buffer.shape)) * tvm.DataType(str(buffer.dtype)).itemsize
        if isinstance(statement, tirx.SeqStmt):
            return sum(map(size, statement.seq))
        if isinstance(statement, tirx.IfThenElse):
            first, second = size(statement.then_case), size(statement.else_case)
            # A choice made box by box cannot be foretold, but moves only a few bytes.
            condition = constant(simplify(substitute(statement.condition, sizes)))
            return max(first, second) if condition is None else first if condition else second
        if isinstance(statement, tirx.For) and statement.kind == tirx.ForKind.PARALLEL:
            return size(statement.body) * min(thread_count, value(statement.extent))
        inner = getattr(statement, "block", None) or getattr(statement, "body", None)
        return 0 if inner is None else size(inner)

    return size(func.body)


def _operator(problem: Problem) -> tuple[Operator, list[Spec]]:
    return OPERATORS[problem.operator](**problem.settings), [Spec.of(a) for a in problem.arrays]
