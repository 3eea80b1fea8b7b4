"""A model's constants, one after another in a file in memory, as its library will hold them."""

import hashlib
import mmap
import os

import numpy as np

ALIGNMENT = 64
_MARK = b"topi-ext weights"
_CHUNK_WORDS = 2**20


class Weights:
    def __init__(self) -> None:
        self._file = os.fdopen(os.memfd_create("topi-ext"), "w+b")
        self._file.write(bytes(ALIGNMENT))
        self._offsets: dict[bytes, int] = {}
        #: For the assembler, which includes the file.
        self.path = f"/proc/self/fd/{self._file.fileno()}"

    def offset_of(self, array: np.ndarray) -> int:
        """Equal constants are stored once."""
        content = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        key = hashlib.sha256(content).digest()
        if key not in self._offsets:
            self._offsets[key] = self._file.tell()
            self._file.write(content)
            self._file.write(bytes(-len(content) % ALIGNMENT))
        return self._offsets[key]

    def finish(self) -> None:
        #: The first bytes, by which the weights are found in a library's file.
        self.mark = _MARK + hashlib.sha256(b"".join(self._offsets)).digest()
        self._file.seek(0)
        self._file.write(self.mark)
        self._file.flush()
        content = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        self.words = np.frombuffer(content, np.uint64)

    def checksum(self) -> int:
        """As `own_check_weights` in `runtime/native/model.c` has it."""
        total = totals = 0
        for start in range(0, len(self.words), _CHUNK_WORDS):
            sums = np.cumsum(self.words[start : start + _CHUNK_WORDS]) + np.uint64(total)
            total, totals = int(sums[-1]), (totals + int(sums.sum())) % 2**64
        return total ^ totals

    def __del__(self) -> None:
        self._file.close()
