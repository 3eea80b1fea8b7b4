"""What a library says of its model: inputs, outputs and metadata."""

import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

#: The key of a detector's metadata that lists its classes' names, in JSON.
NAMES = "topi_ext.names"


class Port(NamedTuple):
    """An input or an output. A size is a number, a name for any size, or None if it varies."""

    name: str
    shape: Sequence[int | str | None] | None = None
    dtype: str | None = None


class Signature(NamedTuple):
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    #: The file's own keys and values, such as the names of the classes.
    metadata: Mapping[str, str] = {}
    #: What else the file says, as its reader names it.
    origin: Mapping[str, Any] = {}

    def to_json(self) -> str:
        return json.dumps(self)

    @staticmethod
    def from_json(text: str | bytes) -> "Signature":
        inputs, outputs, *rest = json.loads(text)
        return Signature([Port(*x) for x in inputs], [Port(*x) for x in outputs], *rest)


def checked_feeds(inputs: Sequence[Port], feeds: Mapping[str, Any]) -> list[np.ndarray]:
    names = [port.name for port in inputs]
    if not isinstance(feeds, Mapping):
        raise TypeError(
            f"the feeds must be a dict of arrays for {names}, got {type(feeds).__name__}"
        )
    if set(feeds) != set(names):
        hint = ". To feed one that has an initializer, give its shape when you compile"
        raise ValueError(
            f"the model's inputs are {names}, got {list(feeds)}{hint * (set(feeds) > set(names))}"
        )
    arrays = []
    named: dict[str, int] = {}
    for name, shape, dtype in inputs:
        listed = isinstance(feeds[name], list | tuple)
        array = np.asarray(feeds[name], dtype if listed else None)
        if dtype not in (None, _name(array.dtype)):
            raise TypeError(f"{name} must be {dtype}, got {array.dtype}")
        if shape is not None and tuple(shape) != array.shape:
            pairs = list(zip(shape, array.shape, strict=False))
            wanted = [
                named.setdefault(size, n) if isinstance(size, str) else size for size, n in pairs
            ]
            if len(shape) != array.ndim or any(
                a not in (None, b) for a, b in zip(wanted, array.shape, strict=True)
            ):
                raise ValueError(
                    f"{name} must have shape ({', '.join(map(str, shape))}), got {array.shape}"
                )
        native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
        arrays.append(array.astype(native, order="C", copy=False))
    return arrays


@functools.lru_cache
def _name(dtype: np.dtype) -> str:
    """NumPy works it out anew each time, which takes as long as a small layer."""
    return dtype.name
