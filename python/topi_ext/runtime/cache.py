"""Compiled kernels on disk, as LLVM IR, which loads with no C compiler."""

import base64
import contextlib
import functools
import hashlib
import tempfile
from collections.abc import Callable
from pathlib import Path

import tvm
import tvm_ffi

from topi_ext.library.cache_folder import cache_folder
from topi_ext.runtime import _compat

#: Starts a last line, which LLVM takes for a comment.
_DEVICE_CODE = b"\n; cuda "


def cached(description: str, build: Callable[[], tvm.runtime.Module]) -> tvm.runtime.Module:
    """The module stored for `description`, or else a new one, which is stored if it can be."""
    key = hashlib.sha256(f"{_compiler()} {description}".encode()).hexdigest()
    path = cache_folder() / f"{key}.ll"
    with contextlib.suppress(OSError, RuntimeError):
        seal, _, code = path.read_bytes().partition(b"\n")
        if seal == _seal(key, code):
            return _load(path, code)
    module = build()
    with contextlib.suppress(OSError):
        code = module.inspect_source("ll").encode()
        if module.imports:
            code += _DEVICE_CODE + base64.b64encode(_compat.cuda_bytes(module))
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            draft = Path(scratch, path.name)
            draft.write_bytes(_seal(key, code) + b"\n" + code)
            draft.replace(path)
    return module


def _load(path: Path, code: bytes) -> tvm.runtime.Module:
    module = _compat.load_llvm(str(path))
    if device_code := code.partition(_DEVICE_CODE)[2]:
        module.import_module(_compat.load_cuda(base64.b64decode(device_code)))
    return module


def _seal(key: str, code: bytes) -> bytes:
    """A comment that ties the code to its key: damaged or misplaced code does not match it."""
    return b"; " + hashlib.sha256(key.encode() + code).hexdigest().encode()


@functools.cache
def _compiler() -> str:
    """What turns a description into code: TVM, and our schedules with all that they import."""
    package = Path(__file__).parent.parent
    digest = hashlib.sha256()
    for part in ("core", "compute", "schedules"):
        for source in sorted((package / part).rglob("*.py")):
            digest.update(source.read_bytes())
    return f"{tvm.__version__} {tvm_ffi.__version__} {digest.hexdigest()}"
