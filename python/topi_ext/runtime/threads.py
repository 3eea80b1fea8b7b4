"""Running this process's kernels on the thread pool of `native/threads.c`.

TVM's pool takes half the cores, spins for 200 ms after a call, hangs in a forked child, and waits
for every worker, even one that has no core.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tvm

from topi_ext.library.thread_count import limit as limit
from topi_ext.library.thread_count import limited
from topi_ext.runtime import host, llvm, native

#: Below this much `Operator.work`, waking the workers costs more than they save.
_SERIAL_WORK = 200_000


def on_pool(module: tvm.runtime.Module) -> tvm.runtime.Module:
    """A module of LLVM IR whose functions use our pool. They must be called through `run`."""
    return llvm.edited(module, lambda code: native.in_this_process(native.hooked(code)))


@functools.cache
def _call() -> Callable[..., Any]:
    return native.in_process()["call"]


def run(
    kernel: Callable[..., Any],
    arguments: Sequence[Any],
    work: int = _SERIAL_WORK,
    most: int | None = None,
) -> Any:
    """Call a function of a module from `on_pool`, on all threads unless `work` is small."""
    if work < _SERIAL_WORK:
        return _call()(1, 1, kernel, *arguments)
    cores = host.cores()
    return _call()(min(most, cores) if most else limited(cores), cores, kernel, *arguments)
