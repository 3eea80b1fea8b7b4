"""The last bytes of a library's file: a checksum of the rest, and where its weights lie.

Linkers and loaders ignore them. `strip` drops them, and the library then checks its weights itself.
"""

import mmap
import struct
import zlib
from pathlib import Path

#: The weights' start and length, the checksum of all before it, and a mark.
_RANGE, _END = struct.Struct("<QQ"), struct.Struct("<I12s")
_MARK = b"topi-ext end"


def add_seal(path: Path, shared: range = range(0)) -> None:
    """`shared` are the bytes that a loader may read in place: the weights, or none."""
    with path.open("ab") as file:
        file.write(_RANGE.pack(shared.start, len(shared)))
    with mapped(path) as content:
        total = zlib.crc32(content)
    with path.open("ab") as file:
        file.write(_END.pack(total, _MARK))


def verified(content: mmap.mmap, name: Path) -> tuple[range, int | None]:
    """What `add_seal` was given, and the checksum. A file with no seal has neither."""
    size = len(content) - _END.size
    if size < _RANGE.size or content[-len(_MARK) :] != _MARK:
        return range(0), None
    stated, _ = _END.unpack(content[size:])
    if checksum(content) != stated:
        raise ValueError(f"{str(name)!r} is damaged: it has changed since it was written")
    start, length = _RANGE.unpack(content[size - _RANGE.size : size])
    return range(start, start + length), stated


def checksum(content: mmap.mmap) -> int:
    """Of a file that has a seal."""
    with memoryview(content) as view:
        return zlib.crc32(view[: -_END.size])


def mapped(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
