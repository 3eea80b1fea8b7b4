"""Running kernels on a thread pool of our own, which `pool.ll` implements.

TVM's pool takes half the cores, spins for 200 ms after a call, hangs in a forked child, and waits
for every worker, even one that has no core. In ours the calling thread takes what is left undone.
"""

import contextlib
import contextvars
import ctypes
import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from importlib import resources
from typing import Any

import numpy as np
import tvm

from topi_ext.runtime import _compat, host, llvm

#: Below this much `Operator.work`, waking the workers costs more than they save.
_SERIAL_WORK = 200_000
#: The size of a seat in `pool.ll`, and the place of its semaphore.
_SEAT_BYTES, _SEMAPHORE = 192, 128

_limit: contextvars.ContextVar[int | None] = contextvars.ContextVar("threads", default=None)


class _Control(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_uint64)
        for name in ("owner", "threads", "seats", "launch", "allocate", "serve")
    )


@functools.cache
def _native() -> tvm.runtime.Module:
    code = resources.files(__package__).joinpath("pool.ll").read_text()
    return _immortal(llvm.parsed(llvm.host_header() + code))


def _immortal(value: Any) -> Any:
    """Workers may still be running while Python frees everything at exit."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value


class _Pool:
    def __init__(self) -> None:
        self.lock, self.loading = threading.RLock(), threading.RLock()
        self._workers = 0

    @functools.cached_property
    def control(self) -> _Control:
        seats = _immortal(np.zeros((host.cores() + 1) * _SEAT_BYTES, np.uint8)).ctypes.data
        control = _immortal(_Control(seats=seats + -seats % 64))
        for seat in range(host.cores()):
            semaphore = control.seats + seat * _SEAT_BYTES + _SEMAPHORE
            ctypes.CDLL(None).sem_init(ctypes.c_void_p(semaphore), 0, 0)
        _native()["attach"](ctypes.addressof(control))
        return control

    def run(self, kernel: Callable[..., Any], arguments: Sequence[Any], threads: int) -> Any:
        with self.lock:
            control = self.control
            while self._workers + 1 < threads:
                self._workers += 1
                _start_worker(control, self._workers)
            try:
                control.threads, control.owner = threads, threading.get_ident()
                return kernel(*arguments)
            finally:
                control.owner = 0


def _start_worker(control: _Control, seat: int) -> None:
    """Python ends its own threads at exit by unwinding them, which TVM's frames do not survive."""
    libc, thread = ctypes.CDLL(None), ctypes.c_ulong()
    serve, number = ctypes.c_void_p(control.serve), ctypes.c_void_p(seat)
    # If the system refuses a thread, the others take its tasks.
    if libc.pthread_create(ctypes.byref(thread), None, serve, number) == 0:
        libc.pthread_setname_np(thread, b"topi_ext")
        # A batch thread never takes the core of the thread that woke it.
        libc.pthread_setschedparam(thread, os.SCHED_BATCH, ctypes.byref(ctypes.c_int(0)))


_pool = _Pool()


def _after_fork() -> None:
    global _pool
    _pool = _Pool()
    host.cores.cache_clear()


os.register_at_fork(after_in_child=_after_fork)


@contextlib.contextmanager
def bind_to_pool() -> Iterator[None]:
    """Modules that are loaded, or first asked for a function, in here will use our pool."""
    with _pool.loading:
        with _pool.lock:
            control = _pool.control
        ours = {
            "TVMBackendParallelLaunch": control.launch,
            "TVMBackendAllocWorkspace": control.allocate,
        }
        try:
            for name, address in ours.items():
                _compat.bind_runtime_function(name, address)
            yield
        finally:
            for name in ours:
                _compat.bind_runtime_function(name, _compat.runtime_function(name))


@contextlib.contextmanager
def limit(threads: int) -> Iterator[None]:
    """Use at most `threads` threads for the calls inside."""
    token = _limit.set(threads)
    try:
        yield
    finally:
        _limit.reset(token)


def run(
    kernel: Callable[..., Any],
    arguments: Sequence[Any],
    work: int = _SERIAL_WORK,
    most: int | None = None,
) -> Any:
    """Call a function loaded under `bind_to_pool`, on all threads unless `work` is small."""
    threads = 1 if work < _SERIAL_WORK else min(most or _limit.get() or host.cores(), host.cores())
    return _pool.run(kernel, arguments, threads) if threads > 1 else kernel(*arguments)
