"""A library's file, checked and made ready for the system's loader."""

import ctypes
import itertools
import mmap
import os
import shutil
import tarfile
import tempfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from topi_ext.library import elf, linking, seal
from topi_ext.library.native import TABLE

FORMATS = (".so", ".tar", ".o", ".a")
_numbers = itertools.count()


class Image:
    """The code is a copy in memory, so no later change to the file can reach it.

    Under its own path the system would also give old code for a new file, and refuse a folder that
    is mounted noexec. The weights of a C library are read in place, so processes share them.
    """

    def __init__(self, source: Path) -> None:
        if source.suffix not in FORMATS:
            hint = "; use compile_model for an ONNX file" if source.suffix == ".onnx" else ""
            raise ValueError(
                f"a model's name must end in {', '.join(FORMATS)}, got {str(source)!r}{hint}"
            )
        if not source.stat().st_size:
            elf.check(source, source)
        self.source = source
        self._handle: Any = None
        self._original = source.open("rb", buffering=0)
        self._state = self._file_state()
        self._content = mmap.mmap(self._original.fileno(), 0, access=mmap.ACCESS_READ)
        self._shared, self._checksum = seal.verified(self._content, source)
        self._copy = os.fdopen(os.memfd_create("topi-ext"), "w+b")
        self.path = _unique_path(self._copy.fileno())
        if source.suffix == ".so":
            elf.check(source, source)
            self._copy_code()
        else:
            self._link()
        self._copy.flush()
        self._content.madvise(mmap.MADV_DONTNEED)
        with seal.mapped(Path(self.path)) as code:
            #: Whether it has our own runtime, rather than a program for TVM's virtual machine.
            self.is_native = code.find(TABLE.encode()) >= 0

    def _copy_code(self) -> None:
        with memoryview(self._content) as view:
            self._copy.write(view[: self._shared.start])
            self._copy.seek(self._shared.stop)
            self._copy.write(view[self._shared.stop :])

    def _link(self) -> None:
        linking.check_compiler("cc", f"{str(self.source)!r} must be linked", "load a .so instead")
        with tempfile.TemporaryDirectory(prefix="topi-ext-") as scratch:
            folder = Path(scratch)
            try:
                objects = _objects(self.source, folder)
                library = linking.link(folder, "cc", objects, ".so")
            except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
                cause = str(error).strip()[-300:]
                raise ValueError(f"cannot load {str(self.source)!r}: {cause}") from error
            with library.open("rb") as file:
                shutil.copyfileobj(file, self._copy)

    @property
    def weights(self) -> int | None:
        """Their address, if they are not in the copy."""
        start = np.frombuffer(self._content, np.uint8).ctypes.data + self._shared.start
        return start if self._shared else None

    def check_unchanged(self) -> None:
        if not self._shared or (state := self._file_state()) == self._state:
            return
        # It may only have been touched.
        if state[0] != self._state[0] or seal.checksum(self._content) != self._checksum:
            raise RuntimeError(
                f"{str(self.source)!r} was overwritten while it was loaded: load it again. "
                "To replace a library that is in use, rename the new file over it"
            )
        self._state = state

    def _file_state(self) -> tuple[int, int]:
        status = os.fstat(self._original.fileno())
        return status.st_size, status.st_mtime_ns

    def symbol(self, name: str) -> int | None:
        """Its address. The first call loads the library."""
        try:
            self._handle = self._handle or ctypes.CDLL(self.path)
        except OSError as error:
            raise ValueError(f"cannot load {str(self.source)!r}: {error}") from error
        found: Any = getattr(self._handle, name, None)
        return ctypes.cast(found, ctypes.c_void_p).value

    def close(self) -> None:
        if self._handle:
            ctypes.CDLL(None).dlclose(ctypes.c_void_p(self._handle._handle))
        for held in (self._copy, self._content, self._original):
            held.close()


def _unique_path(descriptor: int) -> str:
    """The loader knows a library by its path, and descriptors recur. So it spells a number too."""
    number = "".join("./" if bit == "1" else "/" for bit in f"{next(_numbers):b}")
    return f"/proc/self/{number}fd/{descriptor}"


def _objects(source: Path, folder: Path) -> list[str]:
    """Copy the objects of a file to `folder`, and give the linker's arguments for them."""
    if source.suffix == ".a":
        shutil.copyfile(source, folder / "objects.a")
        return ["-Wl,--whole-archive", "objects.a", "-Wl,--no-whole-archive"]
    if source.suffix == ".o":
        shutil.copyfile(source, folder / "0.o")
    else:
        with tarfile.open(source) as archive:
            for number, file in enumerate(filter(None, map(archive.extractfile, archive))):
                (folder / f"{number}.o").write_bytes(file.read())
            archive.fileobj.read(-1)  # gzip compares its checksum at the end.
    for path in folder.iterdir():
        elf.check(path, source)
    return sorted(path.name for path in folder.iterdir())
