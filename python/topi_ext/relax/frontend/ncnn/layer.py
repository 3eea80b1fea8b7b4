"""A line of a .param file, and what a layer's entry is given."""

import ast
import dataclasses
import operator
import re
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tvm import te

from topi_ext.core.spec import as_index
from topi_ext.relax.frontend.function import registering, text_of
from topi_ext.relax.frontend.refusals import shortened
from topi_ext.relax.frontend.weights import Weights
from topi_ext.relax.graph.builder import GraphBuilder
from topi_ext.relax.graph.values import Value, axis_of, rank_of, shape_of

MAGIC = "7767517"
#: ncnn's number for "not given".
UNSET = -233
#: A key from this down is of an array, which starts with its length.
_ARRAYS = -23300
_HALVES, _BYTES, _FLOATS = 0x01306B47, 0x000D4B38, (0, 0x0002C056)
_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "max": te.max,
    "min": te.min,
}


class Line(NamedTuple):
    kind: str
    name: str
    inputs: list[str]
    outputs: list[str]
    #: Each is text, one number, or the 32 bits of each number of an array, which ncnn reads as
    #: whichever type it wants.
    settings: dict[int, Any]

    def numbers(self, key: int) -> np.ndarray:
        if isinstance(value := self.settings.get(key, ()), str):
            raise ValueError(f"setting {key} must be numbers, got {shortened(value)!r}")
        return np.array(value, np.int32, ndmin=1)

    def get(self, key: int, default: Any) -> Any:
        """Of the type of `default`."""
        is_bits = isinstance(default, float) and not isinstance(self.settings.get(key), int)
        found = self.numbers(key).view(np.float32 if is_bits else np.int32)
        return type(default)(found[0]) if len(found) else default


def lines_of(path: Path) -> list[Line]:
    magic, *rest = [line for line in text_of(path).splitlines() if line.strip()] or [""]
    if magic.strip() != MAGIC or not rest:
        raise ValueError(f"{str(path)!r} is no ncnn network: it must start with the line {MAGIC}")
    lines = []
    for text in rest[1:]:
        try:
            lines.append(_line(text))
        except (ValueError, OverflowError) as error:
            raise ValueError(
                f"{str(path)!r} has a damaged layer: {shortened(text, 120)!r}"
            ) from error
    if rest[0].split()[0] != str(len(lines)):
        raise ValueError(
            f"{str(path)!r} says that it has {shortened(rest[0].split()[0])} layers, "
            f"and has {len(lines)}"
        )
    return lines


def _line(text: str) -> Line:
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.quotes, lexer.escape, lexer.commenters = True, '"', "", ""
    kind, name, *counts = [lexer.get_token() or "" for _ in range(4)]
    (inputs, outputs), words = map(int, counts), list(lexer)
    if min(inputs, outputs - 1) < 0 or len(words) < inputs + outputs:
        raise ValueError("its blobs are not as many as it says")
    settings: dict[int, Any] = {}
    for key, value in (word.split("=", 1) for word in words[inputs + outputs :]):
        numbers = value.rstrip(",").split(",")
        if int(key) <= _ARRAYS:
            if int(numbers[0]) != len(numbers) - 1:
                raise ValueError("an array is not as long as it says")
            settings[_ARRAYS - int(key)] = _bits(numbers[1:])
        else:
            is_text = f'{key}="' in text or value[:1].isalpha()
            is_whole = not is_text and len(numbers) == 1 and not _is_float(numbers[0])
            settings[int(key)] = value if is_text else int(value) if is_whole else _bits(numbers)
    return Line(kind, name, words[:inputs], words[inputs : inputs + outputs], settings)


def _is_float(number: str) -> bool:
    return bool(re.search("[.eEn]", number))


def _bits(numbers: Sequence[str]) -> np.ndarray:
    bits = (np.float32(x).view(np.int32) if _is_float(x) else int(x) for x in numbers)
    return np.array(list(bits), np.int32)


@dataclasses.dataclass(frozen=True)
class Layer:
    """Every tensor has a batch axis before ncnn's own."""

    graph: GraphBuilder
    line: Line
    inputs: Sequence[Value]
    weights: Weights

    @property
    def data(self) -> Value:
        return self.inputs[0]

    def image(self) -> Value:
        if rank_of(self.data) != 4:
            raise ValueError(
                f"it takes a blob of channels, height and width, got {shape_of(self.data)[1:]}"
            )
        return self.data

    def integers(self, key: int) -> list[int]:
        return [*map(int, self.line.numbers(key))]

    def floats(self, key: int) -> list[float]:
        return [*map(float, self.line.numbers(key).view(np.float32))]

    def get(self, key: int, default: Any) -> Any:
        return self.line.get(key, default)

    def choice(self, key: int, options: Any, default: int = 0) -> Any:
        table = options if isinstance(options, dict) else dict(enumerate(options))
        if table.get(number := self.get(key, default)) is None:
            raise ValueError(f"{key}={number} is not supported")
        return table[number]

    def refuse(self, key: int, what: str) -> None:
        if isinstance(self.line.settings.get(key), str) or any(self.integers(key)):
            raise ValueError(f"{what} is not supported")

    def axis(self, number: int) -> int:
        return 1 + axis_of(number, rank_of(self.data) - 1)

    def sizes(self, key: int) -> list[Any] | None:
        """The values of an expression such as "*(1w,2),1h,128", in which 1w is a blob's width."""
        if not isinstance(text := self.line.settings.get(key), str):
            return None
        names = {sign: f"f{n}" for n, sign in enumerate(_ARITHMETIC)}
        python = re.sub(r"(//|[-+*]|max|min)\(", lambda x: f"{names[x[1]]}(", text)

        def value(node: ast.expr) -> Any:
            if isinstance(node, ast.Call):
                function = [*_ARITHMETIC.values()][[*names.values()].index(ast.unparse(node.func))]
                return self.graph.simplify(function(*(as_index(value(x)) for x in node.args)))
            if isinstance(node, ast.Name):
                own = shape_of(self.inputs[int(node.id[1:])])[:0:-1]
                sizes = dict(zip("whdc" if len(own) > 3 else "whc", own, strict=False))
                return sizes.get(node.id[0], 1)
            return operator.index(ast.literal_eval(node))

        try:
            tree: Any = ast.parse(re.sub(r"(\d+)([whdc])", r"\2\1", python) + ",", mode="eval")
            return [*map(value, tree.body.elts)]
        except (SyntaxError, ValueError, TypeError, RecursionError) as error:
            raise ValueError(f"the expression {shortened(text)!r} is not supported") from error

    def plain(self, count: int) -> np.ndarray:
        """Weights that are always float32."""
        self.weights.last = self.graph.place
        return self.weights.finite(self.weights.take("<f4", count))

    def tagged(self, count: int) -> np.ndarray:
        """Weights after a word that says how they are stored. They come as float32 or int8."""
        weights, (tag,) = self.weights, self.weights.take("<u4", 1)
        if tag in _FLOATS:
            return self.plain(count)
        table = None if tag in (_HALVES, _BYTES) else self.plain(256)
        values = weights.take({_HALVES: "<f2", _BYTES: "i1"}.get(int(tag), "u1"), count)
        weights.take("u1", -values.nbytes % 4)
        weights.last = self.graph.place
        return (
            values if tag == _BYTES else weights.finite(values if table is None else table[values])
        )


Entry = Callable[[Layer], Any]
#: By type. An entry gives a tensor, or a list if the layer has several.
LAYERS: dict[str, Entry] = {}
reads = registering(LAYERS)
