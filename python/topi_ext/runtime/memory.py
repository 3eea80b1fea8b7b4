"""Memory for results on the CPU."""

import collections
import math
from typing import Any

import ml_dtypes  # noqa: F401 (teaches NumPy the name "bfloat16")
import numpy as np
import psutil

from topi_ext.core.spec import Spec
from topi_ext.runtime import native

_CACHE_LINE = 64
#: The system hands results of these sizes new pages each time, and clearing those takes longer
#: than pooling does. So the last two that the program has let go of are kept for the next call.
_RECYCLED = range(2**20, 2**29)
#: Each is a block of bytes, and the address of its first cache line.
_spare: collections.deque[tuple[np.ndarray, int]] = collections.deque(maxlen=2)


class _Lease:
    """The base of a large result, and so of every view of it: it dies with the last of them."""

    def __init__(self, block: tuple[np.ndarray, int], size: int) -> None:
        self._block = block
        self._give_back = _spare.append if size in _RECYCLED else None
        self.__array_interface__: dict[str, Any] = {
            "version": 3,
            "shape": (size,),
            "typestr": "|u1",
            "data": (self._block[1], False),
        }

    def __del__(self) -> None:
        if self._give_back:
            self._give_back(self._block)


def allocate(spec: Spec) -> np.ndarray:
    dtype = np.dtype(spec.dtype)
    size = math.prod(spec.shape) * dtype.itemsize
    if size < _RECYCLED.start:
        return np.empty(spec.shape, dtype)
    check_room(size, f"a result of shape {spec.shape}")
    lease = _Lease(_take_spare(size) or _new_block(size), size)
    return np.ndarray(spec.shape, dtype, np.asarray(lease))


def check_room(
    size: int, purpose: str, advice: str = ": pass fewer boxes or images at a time"
) -> None:
    """Linux would grant too much, and kill the process later."""
    if size >= _RECYCLED.stop and size > (available := _available()):
        raise MemoryError(
            f"{purpose} needs {size / 2**30:.1f} GiB and "
            f"{available / 2**30:.1f} GiB is available{advice}"
        )


def _available() -> int:
    in_container = native.memory_limit() - psutil.Process().memory_info().rss
    return max(min(psutil.virtual_memory().available, in_container), 0)


def _new_block(size: int) -> tuple[np.ndarray, int]:
    block = np.empty(size + _CACHE_LINE, np.uint8)
    return block, block.ctypes.data + -block.ctypes.data % _CACHE_LINE


def _take_spare(size: int) -> tuple[np.ndarray, int] | None:
    for _ in range(len(_spare)):
        try:
            block = _spare.pop()
        except IndexError:  # Another thread was quicker.
            break
        if size + _CACHE_LINE <= block[0].size <= 2 * size:
            return block
        _spare.appendleft(block)
    return None
