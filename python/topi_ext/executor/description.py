"""A model's `own_description`, which `runtime/native/model.h` declares, as LLVM IR."""

from collections.abc import Sequence

import tvm

from topi_ext.executor.host import Host
from topi_ext.executor.weights import ALIGNMENT
from topi_ext.library.signature import Port, Signature

#: Linkers put that section last, where no size of it comes between the code and its other data.
_WEIGHTS = """
module asm ".section .lrodata,\\22a\\22"
module asm ".balign {alignment}"
module asm "topi_ext_weights: .incbin \\22{path}\\22"
module asm ".text"
@topi_ext_weights = external hidden constant i8
"""


class _Constants:
    """Each method gives a typed operand."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def _global(self, value: str) -> str:
        self.lines.append(f"@described.{len(self.lines)} = private constant {value}")
        return f"ptr @described.{len(self.lines) - 1}"

    def text(self, text: str | None) -> str:
        if text is None:
            return "ptr null"
        content = text.encode(errors="replace") + b"\0"
        escaped = "".join(f"\\{byte:02X}" for byte in content)
        return self._global(f'[{len(content)} x i8] c"{escaped}"')

    def sequence(self, operands: Sequence[str]) -> str:
        """A pointer to them. All are 8 bytes long, so they serve as a struct or as an array."""
        return self._global(_struct(operands))

    def port(self, port: Port) -> list[str]:
        shape, kind = port.shape or (), tvm.DataType(port.dtype)
        return [
            self.text(port.name),
            self.text(port.dtype),
            f"i64 {-1 if port.shape is None else len(shape)}",
            self.sequence([f"i64 {n if isinstance(n, int) else -1}" for n in shape]),
            self.sequence([self.text(n if isinstance(n, str) else None) for n in shape]),
            f"i64 {kind.itemsize}",
            f"i64 {int(kind.type_code)}",
        ]


def _struct(operands: Sequence[str]) -> str:
    types = ", ".join(operand.split()[0] for operand in operands)
    return f"{{ {types} }} {{ {', '.join(operands)} }}"


def description(host: Host, signature: Signature, *, with_weights: bool) -> str:
    constants, weights = _Constants(), host.weights
    ports = [x for port in (*signature.inputs, *signature.outputs) for x in constants.port(port)]
    texts = [text for pair in signature.metadata.items() for text in pair]
    fields = [
        constants.text(signature.to_json()),
        f"i64 {len(signature.inputs)}",
        f"i64 {len(signature.outputs)}",
        constants.sequence(ports),
        constants.sequence([*map(constants.text, [*texts, None])]),
        "ptr @topi_ext_weights" if with_weights else "ptr null",
        f"i64 {len(weights.words) if with_weights else 0}",
        f"i64 u0x{weights.checksum() if with_weights else 0:016X}",
        f"i64 {host.arena_bytes}",
    ]
    included = _WEIGHTS.format(alignment=ALIGNMENT, path=weights.path) if with_weights else ""
    own = f"@own_description = internal constant {_struct(fields)}"
    return "\n".join([included, *constants.lines, own, ""])
