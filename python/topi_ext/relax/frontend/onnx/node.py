"""One ONNX node as its reader sees it, and the table of readers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import onnx

from topi_ext.core import checks
from topi_ext.relax.graph.builder import GraphBuilder
from topi_ext.relax.graph.values import Value, axis_of, rank_of, shape_of

#: Gives a node's output, or a list of them. A tuple is a sequence, and None an empty optional.
Read = Callable[["Node"], Any]


class Entry(NamedTuple):
    read: Read
    #: Whether it takes `Narrow` values as they are, and so states its outputs' types itself.
    typed: bool


#: Every operator that is supported, by its ONNX name.
OPERATORS: dict[str, Entry] = {}


def reads(*names: str, typed: bool = False) -> Callable[[Read], Read]:
    def register(read: Read) -> Read:
        OPERATORS.update(dict.fromkeys(names, Entry(read, typed)))
        return read

    return register


class Unreachable(Exception):
    """A value is missing because a node was refused, and that refusal is noted already."""


class Scope(Protocol):
    def captured(self, body: onnx.GraphProto) -> dict[str, Value]:
        """The values from outside that `body` uses."""

    def read(self, body: onnx.GraphProto, given: dict[str, Value]) -> list[Value]:
        """The outputs of `body`, in which `given` hides the names outside."""


@dataclass(frozen=True)
class Node:
    graph: GraphBuilder
    scope: Scope
    kind: str
    #: None where an earlier node was refused. The attributes can then still be refused too.
    values: Sequence[Value] | None
    attributes: dict[str, Any]
    outputs: int
    opset: int

    @property
    def inputs(self) -> Sequence[Value]:
        """None stands for an optional input that is left out."""
        if self.values is None:
            raise Unreachable
        return self.values

    @property
    def data(self) -> Value:
        return self.inputs[0]

    def optional(self, place: int) -> Value:
        return self.inputs[place] if place < len(self.inputs) else None

    def get(self, name: str, default: Any = None) -> Any:
        """An attribute, which is required if it has no default."""
        value = self.attributes.get(name, default)
        if value is None:
            raise ValueError(f"the attribute {name} is missing")
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def flag(self, name: str, default: int = 0) -> bool:
        return bool(self.get(name, default))

    def choice(self, name: str, *options: str) -> str:
        """An attribute that must be one of `options`, of which the first is the default."""
        return checks.choice(name, self.get(name, options[0]), options)

    def dtype(self, name: str, default: str | None = None) -> str:
        code = self.get(name, default and 0)
        return dtype_named(code) if code or not default else default

    def argument(self, name: str, place: int, dtype: str = "int64") -> Value:
        """What early opsets give as an attribute and later ones as an input. None if absent."""
        if name in self.attributes:
            return np.array(self.attributes[name]).astype(dtype)
        return self.optional(place)

    def sizes(self, name: str, place: int, *, signed: bool = True) -> list[Any]:
        if (value := self.argument(name, place)) is None:
            raise ValueError(f"{name} is missing")
        return self.graph.integers(value, signed=signed)

    def constants(self, name: str, place: int) -> list[Any]:
        """Empty if the argument is absent."""
        value = self.argument(name, place)
        if value is None or shape_of(value) == [0]:
            return []
        if not isinstance(value, np.ndarray):
            raise ValueError(f"{name} must be a constant, and not computed as the model runs")
        return value.ravel().tolist()

    def axis(self, default: int | None = None) -> int:
        """The attribute `axis` of the first input, counted from the front."""
        return axis_of(self.get("axis", default), rank_of(self.data))


def dtype_named(code: int) -> str:
    if code not in onnx.helper.get_all_tensor_dtypes():
        raise ValueError(f"{code} is not the number of a tensor type")
    return onnx.helper.tensor_dtype_to_np_dtype(code).name


def array_of(tensor: onnx.TensorProto) -> np.ndarray:
    dtype_named(tensor.data_type)
    return onnx.numpy_helper.to_array(tensor)
