"""The suite that times an operator inside a compiled Relax model."""

import functools
from collections.abc import Callable
from typing import Any

import tvm
from tvm import relax

import topi_ext
from topi_ext.bench import stock
from topi_ext.bench.measure import Case, Contender
from topi_ext.bench.problem import Problem
from topi_ext.bench.workloads import WORKLOADS, Workload
from topi_ext.runtime import host, llvm, threads


def _model(problem: Problem, body: Callable[..., Any], pipeline: Any) -> Callable[[], Any]:
    """A call of a model that holds `body`, with as many boxes as its caller gives it."""
    shapes = [problem.arrays[0].shape, (tvm.tirx.Var("boxes", "int64"), 5)][: len(problem.arrays)]
    params = [relax.Var("x", relax.TensorType(shape, "float32")) for shape in shapes]
    builder = relax.BlockBuilder()
    with builder.function("main", params):
        with builder.dataflow():
            result = builder.emit_output(body(*params))
        builder.emit_func_output(result)
    executable = tvm.compile(builder.get(), host.cpu_target(), relax_pipeline=pipeline)
    llvm.set_imports(executable.mod, [*map(threads.on_pool, executable.mod.imports)])
    main = relax.VirtualMachine(executable, tvm.cpu())["main"]
    tensors = [tvm.runtime.tensor(array) for array in problem.arrays]
    return functools.partial(threads.run, main, tensors)


def _stock_operator(problem: Problem, data: relax.Var, rois: relax.Var) -> Any:
    names = {"sampling_ratio": "sample_ratio"}
    settings = {names.get(name, name): value for name, value in problem.settings.items()}
    return getattr(relax.op.vision, problem.operator)(data, rois, **settings)


def _in_a_model(workload: Workload, thread_count: int) -> Case:
    problem, target = Problem(workload, thread_count), host.cpu_target()
    emitter = functools.partial(getattr(topi_ext.relax, problem.operator), **problem.settings)
    model = _model(problem, emitter, topi_ext.relax.get_pipeline(target))
    function, check = getattr(topi_ext, problem.operator), problem.checker()
    alone = functools.partial(function, *problem.arrays, **problem.settings)
    contenders = [
        Contender("topi-ext, in a model", model, lambda result: check(result.numpy()), "ours"),
        Contender("topi-ext, alone", alone, check, "context"),
    ]
    if problem.operator in stock.OPERATORS:
        body, check_stock = (
            functools.partial(_stock_operator, problem),
            problem.checker(dialect="tvm"),
        )
        model = _model(problem, body, relax.get_default_pipeline(target))
        contenders.append(
            Contender("stock TVM, in a model", model, lambda result: check_stock(result.numpy()))
        )
    return Case(contenders)


CASES: dict[str, Callable[[int], Case]] = {
    f"{name}_in_model": functools.partial(_in_a_model, workload)
    for name, workload in WORKLOADS.items()
}
