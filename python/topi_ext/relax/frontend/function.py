"""What every reader does around its nodes: the inputs, the function, and errors' places."""

import contextlib
import json
import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import tvm
from tvm import ir, relax, te

from topi_ext.relax.frontend import refusals
from topi_ext.relax.graph.builder import GraphBuilder
from topi_ext.relax.graph.control import for_each_rank
from topi_ext.relax.graph.elementwise import check_dtype, convert
from topi_ext.relax.graph.values import AnyRank, Value, dtype_of, wide

#: For some inputs, a size or a name for each axis.
Shapes = Mapping[str, Sequence[int | str]]
#: An input's shape, which is None if even its rank is unknown, and its dtype.
Stated = tuple[Sequence[Any] | None, str]
_Entry = TypeVar("_Entry")


class Network(NamedTuple):
    """A file that has been parsed."""

    inputs: Mapping[str, Stated]
    #: From the inputs' tensors to the outputs'.
    build: Callable[[GraphBuilder, dict[str, Value]], list[Value]]
    outputs: Sequence[str]
    metadata: Mapping[str, str] = {}
    #: The outputs that have a row for each detection; and whether any layer rounds to integers.
    lists: Container[str] = ()
    is_quantized: bool = False
    #: The type of each layer.
    kinds: Sequence[str] = ()

    def with_shapes(self, shapes: Shapes | None) -> "Network":
        given = _checked_shapes(self.inputs, shapes)
        inputs = {name: (given.get(name, shape), x) for name, (shape, x) in self.inputs.items()}
        return self._replace(inputs=inputs)

    def module(self) -> tvm.IRModule:
        inputs = parameters(self.inputs)
        return as_module([*inputs.values()], lambda graph: self.build(graph, inputs))


def _checked_shapes(inputs: Mapping[str, Stated], shapes: Shapes | None) -> dict[str, list[Any]]:
    for name, shape in (shapes or {}).items():
        if name not in inputs:
            raise ValueError(f"the model has no input {name!r}; it has {list(inputs)}")
        if not all(
            isinstance(n, str) or (isinstance(n, Integral) and 0 <= int(n) < 2**31) for n in shape
        ):
            raise ValueError(f"the shape of {name} must list sizes or names, got {shape!r}")
        if (stated := inputs[name][0]) is not None and len(shape) != len(stated):
            raise ValueError(f"{name} has {len(stated)} dimensions, got {list(shape)}")
    return {
        name: [n if isinstance(n, str) else int(n) for n in shape]
        for name, shape in (shapes or {}).items()
    }


def parameters(inputs: Mapping[str, Stated], sanitize: bool = True) -> dict[str, relax.Var]:
    """Sizes of one name are equal, and those of none are free."""
    symbols: dict[str, ir.Var] = {}

    def size(given: Any) -> Any:
        if isinstance(given, str) and given.strip("?"):
            return symbols.setdefault(given, te.var(_identifier(given), "int64"))
        return te.var("size", "int64") if given is None or isinstance(given, str) else given

    result = {}
    for given, (shape, dtype) in inputs.items():
        check_dtype(dtype, f" of the input {given!r}")
        name = _identifier(given) if sanitize else given
        name = f"input_{name}" if sanitize and not re.match(r"[^\W\d]", name) else name
        kind = relax.TensorType(None if shape is None else [*map(size, shape)], dtype)
        result[given] = relax.Var(name, kind)
    return result


def _identifier(name: str) -> str:
    """TVM writes a variable's name into CUDA source as it is."""
    return re.sub(r"\W", "_", name, flags=re.ASCII)


def as_module(
    inputs: Sequence[relax.Var], build: Callable[[GraphBuilder], Sequence[Value]], **attrs: Any
) -> tvm.IRModule:
    """`build` gives the tensors that `main` returns."""
    blocks, failure = relax.BlockBuilder(), None
    graph, outputs = GraphBuilder(blocks, inputs), list[Value]()
    with blocks.function("main", list(inputs), attrs):
        # A builder that is left half way complains as it is freed.
        try:
            outputs = [*map(graph.tensor, build(graph))]
        except Exception as error:
            failure = error
        blocks.emit_func_output(
            graph.finish(outputs[0] if len(outputs) == 1 else relax.Tuple(outputs))
        )
    if failure:
        raise failure
    return relax.transform.ConvertToDataflow(1)(blocks.get())


def registering(table: dict[str, Any]) -> Callable[..., Callable[[_Entry], _Entry]]:
    """A decorator that enters a function in `table`, for each type of layer that it is given."""

    def reads(*kinds: str) -> Callable[[_Entry], _Entry]:
        def register(entry: _Entry) -> _Entry:
            table.update(dict.fromkeys(kinds, entry))
            return entry

        return register

    return reads


def check_known(layers: Iterable[tuple[str, str]], known: Container[str]) -> None:
    """One error for all the layers, each a type and a name, that a reader has no entry for."""
    refused = refusals.Refusals()
    for kind, name in (layer for layer in layers if layer[0] not in known):
        refused.note(kind, name, refusals.UNREAD)
    if refused:
        raise ValueError(str(refused))


@contextlib.contextmanager
def at_layer(graph: GraphBuilder, place: str) -> Iterator[None]:
    """An error inside names the layer, as does one of a run."""
    outer, graph.place = graph.place, refusals.shortened(place, 100)
    try:
        yield
    except (ValueError, TypeError, LookupError, ArithmeticError) as error:
        raise ValueError(f"cannot compile {graph.place}: {error}") from error
    finally:
        graph.place = outer


def text_of(path: Path) -> str:
    """In UTF-8, 16 or 32, as editors save it. Only a comment or a name has other letters."""
    content = path.read_bytes()
    return content.decode(json.detect_encoding(content), errors="replace")


def output_of(graph: GraphBuilder, name: str, value: Value) -> Value:
    """The tensor in its stated type."""
    if value is None or isinstance(value, tuple):
        raise ValueError(f"the output {name!r} is not a tensor")
    dtype, result = check_dtype(dtype_of(value), f" of the output {name!r}"), wide(value)
    if dtype_of(result) != dtype:
        (result,) = for_each_rank(graph, [result], lambda x: [convert(graph, x[0], dtype)])
    return result.tensor if isinstance(result, AnyRank) else graph.tensor(result)
