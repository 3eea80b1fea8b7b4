"""Calling a model through the table in `runtime/native/model.c`."""

import collections
import contextlib
import ctypes
import importlib
import itertools
import math
import weakref
from collections.abc import Callable, Sequence
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int64, c_void_p

import numpy as np

from topi_ext.library import thread_count
from topi_ext.library.signature import Signature

#: The table's symbol. Stored libraries hold these layouts, so another would need another name.
TABLE = "topi_ext_library_1"
MOST_RANK = 32
_ERRORS = {1: ValueError, 2: MemoryError}
#: A caller's memory is freed once this many runs have gone by without it.
_IDLE_RUNS = 64

#: Called after each kernel, with its number and the elements of its result.
Observer = CFUNCTYPE(None, c_int64, c_int64)


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("block", c_void_p),
        ("rank", c_int64),
        ("shape", c_int64 * MOST_RANK),
    )


class _Error(ctypes.Structure):
    _fields_ = (("status", c_int), ("message", ctypes.c_char * 1020))


class _Table(ctypes.Structure):
    _fields_ = (
        ("signature", POINTER(c_char_p)),
        ("create", CFUNCTYPE(c_void_p, c_int, c_void_p)),
        ("run", CFUNCTYPE(c_int, c_void_p, c_int, c_void_p, POINTER(Tensor))),
        ("destroy", CFUNCTYPE(None, c_void_p)),
        ("error", CFUNCTYPE(POINTER(_Error))),
        ("cores", CFUNCTYPE(c_int, c_char_p)),
    )


class NativeEngine:
    """Each call that is under way has working memory of its own, which later calls use again."""

    def __init__(
        self, table: int, weights: int | None, threads: int | None, unload: Callable[[], object]
    ) -> None:
        """`weights` replace the library's own. `unload` is called once nothing runs its code."""
        self._table, self._weights = _Table.from_address(table), weights
        self._made: set[int] = set()
        #: Each with the number of the last run that used it, the latest on the right.
        self._idle: collections.deque[tuple[int, int]] = collections.deque()
        self._runs = itertools.count()
        # At exit a daemon thread may still be running the model.
        weakref.finalize(self, _close, self._table, self._made, self._idle, unload).atexit = False
        self._idle.append((self._create(), 0))
        self._threads = threads or thread_count.from_environment() or self._table.cores(b"")
        self.signature = Signature.from_json(self._table.signature[0])
        self._dtypes = [_dtype(str(port.dtype)) for port in self.signature.outputs]

    def __call__(
        self, inputs: Sequence[np.ndarray], observer: Callable[[int, int], None] | None = None
    ) -> list[np.ndarray]:
        tensors = (Tensor * (len(inputs) + len(self._dtypes)))()
        for tensor, array in zip(tensors, inputs, strict=False):
            if array.ndim > MOST_RANK:
                raise ValueError(f"an input may have {MOST_RANK} axes at most, got {array.ndim}")
            tensor.data, tensor.rank = array.ctypes.data, array.ndim
            tensor.shape[: array.ndim] = array.shape
        threads, callback = thread_count.limited(self._threads), observer and Observer(observer)
        try:
            memory, _ = self._idle.pop()
        except IndexError:
            memory = self._create()
        try:
            if self._table.run(memory, threads, callback, tensors):
                raise self._error()
            return [*map(_copied, tensors[len(inputs) :], self._dtypes)]
        finally:
            self._put_back(memory)

    def _put_back(self, memory: int) -> None:
        """What a burst of callers has left behind is freed too."""
        run = next(self._runs)
        with contextlib.suppress(IndexError):
            oldest, last_run = self._idle.popleft()
            if run - last_run > _IDLE_RUNS:
                self._made.discard(oldest)
                self._table.destroy(oldest)
            else:
                self._idle.appendleft((oldest, last_run))
        self._idle.append((memory, run))

    def _create(self) -> int:
        if not (memory := self._table.create(1, self._weights)):
            raise self._error()
        self._made.add(memory)
        return memory

    def _error(self) -> Exception:
        error = self._table.error().contents
        return _ERRORS.get(error.status, RuntimeError)(error.message.decode(errors="replace"))


def _close(
    table: _Table, made: set[int], idle: Sequence[tuple[int, int]], unload: Callable[[], object]
) -> None:
    for memory, _ in idle:
        table.destroy(memory)
    # A forked child never gets back what its parent's other threads had in use.
    if len(idle) == len(made):
        unload()
    else:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(unload))


def _dtype(name: str) -> np.dtype:
    if name == "bfloat16":
        importlib.import_module("ml_dtypes")
    return np.dtype(name)


def _copied(tensor: Tensor, dtype: np.dtype) -> np.ndarray:
    shape = tensor.shape[: tensor.rank]
    array = np.empty(shape, dtype)
    ctypes.memmove(array.ctypes.data, tensor.data, math.prod(shape) * dtype.itemsize)
    return array
