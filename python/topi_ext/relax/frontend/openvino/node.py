"""A layer of an IR file, as its entry sees it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any
from xml.etree.ElementTree import Element

import ml_dtypes
import numpy as np

from topi_ext.core import checks
from topi_ext.relax.frontend.function import registering
from topi_ext.relax.graph.builder import GraphBuilder
from topi_ext.relax.graph.values import Value, axes_of, axis_of, rank_of

_DTYPES: dict[str, Any] = {"boolean": np.bool_, "bf16": ml_dtypes.bfloat16}
_DTYPES |= {f"f{n}": f"float{n}" for n in (16, 32, 64)}
_DTYPES |= {f"{x[0]}{n}": f"{x}{n}" for x in ("int", "uint") for n in (8, 16, 32, 64)}


def dtype_named(name: str) -> np.dtype:
    return np.dtype(_DTYPES[checks.choice("the element type", name, _DTYPES)])


@dataclasses.dataclass(frozen=True)
class Node:
    graph: GraphBuilder
    layer: Element
    inputs: Sequence[Value]
    #: Reads a body, such as an arm of If, from the tensors of its Parameters by their ids.
    read: Callable[[Element, dict[str, Value]], dict[str, Value]]
    #: The places of the outputs that some layer takes.
    used: Sequence[int]

    @property
    def kind(self) -> str:
        return self.layer.get("type", "")

    @property
    def opset(self) -> int:
        return int(self.layer.get("version", "").removeprefix("opset"))

    @property
    def data(self) -> Value:
        return self.inputs[0]

    def optional(self, place: int, default: Any = None) -> Value:
        return self.inputs[place] if place < len(self.inputs) else default

    def get(self, name: str, default: Any) -> Any:
        """An attribute, of the type of `default`. Text comes in lower case."""
        text = attribute(self.layer, name)
        if text is None:
            return default
        return (
            text.lower() in ("true", "1")
            if isinstance(default, bool)
            else type(default)(text.lower())
        )

    def numbers(self, name: str, kind: type = int) -> list[Any]:
        return [kind(x) for x in self.get(name, "").split(",") if x.strip()]

    def choice(self, name: str, options: Any) -> Any:
        """The first is the default. With a dict, it gives the value."""
        chosen = checks.choice(name, self.get(name, next(iter(options))), list(options))
        return options[chosen] if isinstance(options, dict) else chosen

    def expect(self, **values: Any) -> None:
        for name, value in values.items():
            if (given := self.get(name, value)) != value:
                raise ValueError(f"{name}={given} is not supported")

    def constants(self, place: int) -> list[Any]:
        if not isinstance(value := self.inputs[place], np.ndarray):
            raise ValueError(f"input {place} must be a constant")
        return list(value.ravel().tolist())

    def sizes(self, place: int, *, signed: bool = True) -> list[Any]:
        return self.graph.integers(self.inputs[place], signed=signed)

    def axis(self, place: int) -> int:
        return axis_of(self.constants(place)[0], rank_of(self.data))

    def axes(self, place: int) -> list[int]:
        return axes_of(self.constants(place), rank_of(self.data))

    def index_type(self, name: str = "output_type", default: str = "i64") -> str:
        return dtype_named(self.get(name, default)).name


def attribute(layer: Element, name: str) -> str | None:
    return next((data.get(name) for data in layer.iterfind("data")), None)


Entry = Callable[[Node], Any]
#: By type. An entry gives a tensor, or a list if the layer has several.
LAYERS: dict[str, Entry] = {}
reads = registering(LAYERS)
