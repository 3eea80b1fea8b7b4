"""Compiled models on disk, found by the content of their files. A hit imports no compiler."""

import contextlib
import fcntl
import functools
import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from topi_ext.library import linking, seal
from topi_ext.library.cache_folder import cache_folder
from topi_ext.library.model import Model
from topi_ext.models.loading import load_model

Shapes = Mapping[str, Sequence[int | str]]


def model(source: Path | bytes, content: str, shapes: Shapes, threads: int | None) -> Model:
    """`content` is the source's `digest`, from when the caller first saw it."""
    key = hashlib.sha256(json.dumps([content, shapes, _compiler(), _cpu()]).encode()).hexdigest()
    folder = cache_folder() / "models"
    if found := _stored(folder, key, source, threads):
        return found
    try:
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(exist_ok=True)
        lock = (folder / f"{key}.lock").open("w")
    except OSError as error:
        raise OSError(f"cannot write the cache: {error}. Set TOPI_EXT_CACHE") from error
    with lock:
        # Of a service's workers, one compiles and the others wait for it.
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            found = _stored(folder, key, source, threads)
            return found or _compiled(folder, key, source, content, shapes, threads)
        finally:
            # Closing would not do, if a child that was forked meanwhile has the file open too.
            fcntl.flock(lock, fcntl.LOCK_UN)


def _stored(folder: Path, key: str, source: Path | bytes, threads: int | None) -> Model | None:
    """A damaged or missing entry is a miss."""
    with contextlib.suppress(OSError, ValueError):
        external = json.loads((folder / f"{key}.json").read_text())
        return load_model(_library(folder, key, source, external), threads)
    return None


def _compiled(
    folder: Path, key: str, source: Path | bytes, content: str, shapes: Shapes, threads: int | None
) -> Model:
    from topi_ext.models import onnx

    linking.check_compiler("cc", "a session links its model with a C compiler", "install one")
    external = onnx.external_files(source)
    path = _library(folder, key, source, external)
    compiled = onnx.compile_onnx(source, shapes)
    if (content, path) != (digest(source), _library(folder, key, source, external)):
        raise ValueError(f"{source!r} has changed since the session began")
    compiled.save(path, abi="c", name="model")
    path.with_suffix(".h").unlink()
    (folder / f"{key}.json").write_text(json.dumps(external))
    return load_model(path, threads)


def _library(folder: Path, key: str, source: Path | bytes, external: Sequence[str]) -> Path:
    """Weights in other files are part of the model."""
    if external and isinstance(source, bytes):
        raise ValueError(
            "this model keeps its weights in other files: give its path, not its bytes"
        )
    others = [digest(source.parent / name) for name in external if isinstance(source, Path)]
    return folder / f"{hashlib.sha256(json.dumps([key, others]).encode()).hexdigest()}.so"


def digest(source: Path | bytes) -> str:
    if isinstance(source, bytes) or not source.stat().st_size:
        return hashlib.sha256(source if isinstance(source, bytes) else b"").hexdigest()
    with seal.mapped(source) as content:
        return hashlib.sha256(content).hexdigest()


@functools.cache
def _compiler() -> str:
    package, total = Path(__file__).parent.parent, hashlib.sha256()
    for source in sorted([*package.rglob("*.py"), *package.rglob("*.ll")]):
        total.update(source.read_bytes())
    return total.hexdigest()


@functools.cache
def _cpu() -> list[str]:
    """What the default schedules depend on, but for the count of cores."""
    first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    return [
        os.uname().machine,
        *re.findall(r"(?m)^(?:model name|flags|Features|CPU part).*", first),
    ]
