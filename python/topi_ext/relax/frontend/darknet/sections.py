"""The text of a .cfg file."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from topi_ext.relax.frontend.function import text_of
from topi_ext.relax.frontend.refusals import shortened

_SHORT_NAMES = {"network": "net", "conv": "convolutional", "max": "maxpool", "avg": "avgpool"}
_LARGEST = 2**20


class Section(NamedTuple):
    kind: str
    line: int
    options: dict[str, str]

    def numbers(self, key: str, kind: type = float) -> list[Any]:
        try:
            return [kind(part) for part in self.options.get(key, "").split(",") if part]
        except ValueError:
            wanted = "whole numbers" if kind is int else "numbers"
            raise ValueError(
                f"{key} must be {wanted}, got {shortened(self.options[key])!r}"
            ) from None

    def number(self, key: str, default: Any) -> Any:
        """Of the type of `default`."""
        found = self.numbers(key, type(default)) or [default]
        if len(found) > 1:
            raise ValueError(f"{key} must be one number, got {shortened(self.options[key])!r}")
        return found[0]

    def size(self, key: str, default: int = 0) -> int:
        if not 0 < (size := self.number(key, default)) <= _LARGEST:
            given = size if key in self.options else "none"
            raise ValueError(
                f"[{self.kind}] on line {self.line} needs a positive {key}, got {given}"
            )
        return int(size)

    @property
    def strides(self) -> list[int]:
        return [self.size(f"stride_{axis}", self.size("stride", 1)) for axis in "yx"]

    def refuse(self, *keys: str) -> None:
        """Keys that change what the layer computes, unless they are off."""
        for key in keys:
            if self.options.get(key, "0") not in ("0", "none"):
                raise ValueError(f"{key}={shortened(self.options[key])} is not supported")


def sections_of(path: Path) -> list[Section]:
    """The first is [net]. As in Darknet, spaces mean nothing, and a key's first value holds."""
    sections: list[Section] = []
    for number, line in enumerate(re.split(r"\r\n?|\n", text_of(path)), 1):
        bare = "".join(re.split("[#;]", line)[0].split())
        key, is_option, value = bare.partition("=")
        if header := re.fullmatch(r"\[(\w+)\]", bare):
            sections.append(Section(_SHORT_NAMES.get(header[1], header[1]), number, {}))
        elif is_option and sections:
            sections[-1].options.setdefault(key, value)
        elif bare:
            raise ValueError(
                f"line {number} of {str(path)!r} is no [section] and no key=value of one: "
                f"{shortened(line)!r}"
            )
    if not sections or sections[0].kind != "net":
        raise ValueError(f"{str(path)!r} is no Darknet network: it must start with [net]")
    return sections
