"""What `compile` and `export` share: the target, the output file, and one-line errors."""

import argparse
import contextlib
import gc
import io
import os
import sys
import tempfile
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path

from tvm.target import Target

from topi_ext.runtime import export, targets


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="FILE",
        help="a shared library (.so); or with no need of a linker, objects (.tar) or one (.o)",
    )
    parser.add_argument(
        "--abi",
        choices=("tvm", "c"),
        default="tvm",
        help="c writes a .so, .a or .o that needs no runtime, and a header beside it",
    )
    add_target(parser)
    parser.add_argument("--cc", metavar="PROGRAM", help="the compiler that links a .so")
    parser.add_argument("--database", type=Path, metavar="DIR", help="the --work-dir of tune")


def add_target(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--target",
        default="host",
        help="host (this CPU; the default), llvm (any CPU of this family), aarch64, x86-64-v3, "
        "x86-64-v4, a CPU such as cortex-a76, cuda, or a TVM target as a tag or as JSON",
    )


def checked_target(arguments: argparse.Namespace) -> Target:
    """The target, once it is clear that the output can be written for it."""
    target = parse_target(arguments.target)
    export.check_output(arguments.output, target, arguments.cc)
    return target


def parse_target(text: str) -> Target:
    with step(f"{text!r} is not a target"):
        return targets.parse(text)


@contextlib.contextmanager
def step(failure: str) -> Iterator[None]:
    """Make one line of whatever TVM, ONNX or the linker raises, and drop what they said before."""
    with (
        warnings.catch_warnings(record=True) as notes,
        contextlib.redirect_stdout(io.StringIO()),
        _log_unless_failed(),
    ):
        try:
            yield
        except Exception as error:
            # TVM's builders complain as they are freed half way.
            traceback.clear_frames(error.__traceback__)
            gc.collect()
            cause = f"{error} is not defined" if isinstance(error, KeyError) else error
            raise ValueError(f"{failure}: {_one_line(cause)}") from error
    for note in notes:
        print(f"topi-ext: warning: {_one_line(note.message)}", file=sys.stderr)


@contextlib.contextmanager
def _log_unless_failed() -> Iterator[None]:
    """Hold back what C++ writes to standard error."""
    with tempfile.TemporaryFile() as log, os.fdopen(os.dup(2), "wb") as original:
        os.dup2(log.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original.fileno(), 2)
        log.seek(0)
        original.writelines(dict.fromkeys(log))


def _one_line(problem: object) -> str:
    text = "".join(c if c.isprintable() else " " for c in str(problem)[:2000])
    return " ".join(text.split())[:400] or type(problem).__name__
