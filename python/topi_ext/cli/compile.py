"""topi-ext compile"""

import argparse
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from topi_ext.cli import options, shipping
from topi_ext.extras import require
from topi_ext.models import Model, compile_model
from topi_ext.models.progress import progress_bar
from topi_ext.models.reference import Reference
from topi_ext.models.samples import Feeds, given_samples, sample_files
from topi_ext.runtime import host


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL.onnx")
    shipping.add_arguments(parser)
    add_model_options(parser)
    parser.add_argument(
        "--check",
        action="store_true",
        help="write the model only if it agrees with onnxruntime",
    )
    parser.add_argument(
        "--inputs",
        type=Path,
        nargs="+",
        default=[],
        metavar="PATH",
        help="what --check runs: .npz files, photographs, or folders of them (default: made up)",
    )


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--no-winograd",
        dest="winograd",
        action="store_false",
        help="keep 3x3 convolutions direct, which is slower and rounds less",
    )
    parser.add_argument(
        "--shape",
        type=shape,
        action="append",
        default=[],
        metavar="INPUT=1,3,H,W",
        help="an input's shape, in place of the model's; a name stands for any extent",
    )


def shape(text: str) -> tuple[str, list[int | str]]:
    name, _, extents = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"expected INPUT=1,3,H,W, got {text!r}")
    return name, [n if n.isidentifier() else options.count(n) for n in extents.split(",")]


def run(arguments: argparse.Namespace) -> None:
    target, path = shipping.checked_target(arguments), arguments.model
    options.check_distinct(arguments.output, path)
    if arguments.inputs and not arguments.check:
        raise ValueError("--inputs are for --check")
    files = [file for given in arguments.inputs for file in sample_files(given)]
    if arguments.check:
        require("onnxruntime", "onnx")
        host.check_can_run(target)
    model = compile_model(
        path,
        dict(arguments.shape),
        target=target,
        database=arguments.database,
        winograd=arguments.winograd,
    )
    output = arguments.output.resolve()
    with tempfile.TemporaryDirectory(prefix=".topi-ext-", dir=output.parent) as folder:
        # Saved after a run, a library logs a line for each weight whenever it loads.
        draft = Path(folder, arguments.output.name)
        with shipping.step(f"cannot write {str(arguments.output)!r}"):
            model.save(draft, linker=arguments.cc)
        if arguments.check:
            _check(model, Reference(path, dict(arguments.shape)), files)
        draft.replace(output)
    inputs = ", ".join(
        f"{name}: {dtype}({', '.join(map(str, shape or ()))})"
        for name, shape, dtype in model.get_inputs()
    )
    print(f"wrote {arguments.output}: main({inputs})")


def _check(model: Model, reference: Reference, files: Sequence[Path]) -> None:
    inputs, count = model.get_inputs(), 0
    given: Iterable[tuple[Any, Feeds]] = (
        given_samples(inputs, files) if files else [("made-up inputs", {})]
    )
    with progress_bar() as bar:
        for source, own in bar.track(given, description="checking"):
            feeds = own if len(own) == len(inputs) else reference.completed(inputs, own)
            outputs, count = model.run(None, feeds), count + 1
            if fault := reference.disagreement(feeds, outputs):
                raise ValueError(f"the model does not agree with onnxruntime on {source}: {fault}")
    shapes = ", ".join(
        f"{name} {x.shape}" for name, x in zip(reference.names, outputs, strict=True)
    )
    print(f"agrees with onnxruntime{f' on {count} inputs' * (count > 1)}: {shapes}")
