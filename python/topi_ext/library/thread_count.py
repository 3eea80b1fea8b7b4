"""How many threads a call may use."""

import contextlib
import contextvars
import os
from collections.abc import Iterator
from numbers import Integral

_MOST = 4096
_limit: contextvars.ContextVar[int] = contextvars.ContextVar("threads", default=_MOST)


def from_environment() -> int | None:
    setting = os.environ.get("TVM_NUM_THREADS")
    if setting and not (setting.isdecimal() and 1 <= int(setting) <= _MOST):
        raise ValueError(f"TVM_NUM_THREADS must be a number from 1 to {_MOST}, got {setting!r}")
    return int(setting) if setting else None


def checked(threads: object) -> int | None:
    if threads is None:
        return None
    if isinstance(threads, bool) or not isinstance(threads, Integral):
        raise TypeError(f"threads must be an integer or None, got {threads!r}")
    if not 1 <= int(threads) <= _MOST:
        raise ValueError(f"threads must be from 1 to {_MOST}, got {threads}")
    return int(threads)


@contextlib.contextmanager
def limit(threads: int) -> Iterator[None]:
    """Use at most `threads` threads for the calls inside."""
    token = _limit.set(threads)
    try:
        yield
    finally:
        _limit.reset(token)


def limited(threads: int) -> int:
    return min(threads, _limit.get())
