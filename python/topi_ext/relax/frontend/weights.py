"""A file of weights that the layers take their numbers from in turn."""

import math
from pathlib import Path
from typing import Any

import numpy as np


class Weights:
    def __init__(self, path: Path) -> None:
        self._name, self._bytes, self._end = repr(str(path)), np.fromfile(path, np.uint8), 0
        #: The layer that took the last numbers.
        self.last = "the start"

    def take(self, dtype: Any, *shape: int, offset: int | None = None) -> np.ndarray:
        """The next numbers, or those at `offset`."""
        start = self._end if offset is None else offset
        stop = start + math.prod(shape) * np.dtype(dtype).itemsize
        if min([start, *shape]) < 0:
            raise ValueError(f"its weights cannot have the shape {shape}")
        if stop > len(self._bytes):
            raise ValueError(
                f"it needs {self._name} to have {stop} bytes, and there are {len(self._bytes)}. "
                "The file is cut short, or is for another network"
            )
        self._end = max(stop, self._end)
        return np.frombuffer(self._bytes[start:stop].tobytes(), dtype).reshape(shape)

    def claim(self, offset: int, size: int, layer: str) -> None:
        """These bytes are a layer's, where the file says where each layer's are."""
        self.last = layer if offset + size > self._end else self.last
        self.take("u1", 0, offset=offset + size)

    def finite(self, values: np.ndarray) -> np.ndarray:
        if not np.isfinite(values).all():
            raise ValueError(f"its weights are not finite: {self._name} may be for another network")
        return values.astype(np.float32, copy=False)

    def finish(self) -> None:
        if spare := len(self._bytes) - self._end:
            raise ValueError(
                f"{self._name} has {spare} bytes after the weights of {self.last}, the last layer "
                "that has any. The file is for another network"
            )
