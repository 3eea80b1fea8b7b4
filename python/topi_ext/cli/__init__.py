"""The topi-ext command. Each sub-command is a module with `add_arguments` and `run`."""

import argparse
import importlib
import sys
from collections.abc import Sequence
from importlib.metadata import version

__all__ = ["main"]

_COMMANDS = {
    "detect": "find the objects in photographs, with a model's file or a compiled library",
    "demo": "pool regions of a photograph, check and time them, and draw the result",
    "bench": "time the operators, or a model, beside the other engines that are installed",
    "compile": "compile a model to a library for TVM's runtime, or for a plain C program",
    "export": "compile one operator for TVM's runtime, or for a plain C program",
    "tune": "search for faster schedules of a workload, an operator or a model",
    "identify": "find the operator, dialect and settings that reproduce a recorded output",
    "info": "show versions, CPU features, threads, the kernel cache and CUDA's state",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and give its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        "topi-ext", description="Fast region operators for Apache TVM.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=version("topi-ext"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    try:
        for name, summary in _COMMANDS.items():
            description = f"{summary[0].upper()}{summary[1:]}."
            command = commands.add_parser(
                name, help=summary, description=description, allow_abbrev=False
            )
            # Most commands import TVM, which takes seconds.
            if words[:1] == [name]:
                module = importlib.import_module(f"{__name__}.{name}")
                module.add_arguments(command)
        arguments = parser.parse_args(words)
        return module.run(arguments) or 0
    except (ValueError, TypeError, OSError, MemoryError, ImportError, RuntimeError) as error:
        print(f"topi-ext: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("topi-ext: interrupted", file=sys.stderr)
        return 130
