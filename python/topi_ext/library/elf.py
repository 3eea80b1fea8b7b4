"""Checks of a library's file that the system's loader does not make."""

import platform
import struct
from pathlib import Path

#: Of a header: the magic number, the machine, and the sections' start, size and count.
_HEADER, _MAGIC = struct.Struct("<4s14xH20xQ10xHH2x"), b"\x7fELF"
_MACHINES = {3: "i386", 40: "arm", 62: "x86_64", 183: "aarch64", 243: "riscv64"}


def check(path: Path, name: Path) -> None:
    """The system ends a process that loads a library cut short, and calls a foreign one missing."""
    with path.open("rb") as file:
        header = file.read(_HEADER.size).ljust(_HEADER.size)
        magic, machine, start, size, count = _HEADER.unpack(header)
        # The table of sections comes last. An interrupted copy lacks it, or has zeros there.
        file.seek(min(start + size * max(count - 1, 0), path.stat().st_size))
        last = file.read(size)
    ours, theirs = platform.machine(), _MACHINES.get(machine, "another processor")
    if magic == _MAGIC and theirs != ours in _MACHINES.values():
        raise ValueError(f"{str(name)!r} was compiled for {theirs}, and this machine is {ours}")
    if magic != _MAGIC or (count and (len(last) < size or not any(last))):
        raise ValueError(f"{str(name)!r} is cut short, or is not a shared library or an object")
