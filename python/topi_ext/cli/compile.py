"""topi-ext compile"""

import argparse
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from topi_ext.cli import detect_options, options, shipping
from topi_ext.executor import c_library
from topi_ext.library.model import Model
from topi_ext.models.compiled import check_output
from topi_ext.models.detect import Detect
from topi_ext.models.engines import Judge
from topi_ext.models.formats import Files, compile_model
from topi_ext.models.loading import load_model
from topi_ext.models.progress import progress_bar
from topi_ext.models.reference import check_installed, judge_of
from topi_ext.models.samples import Feeds, given_samples, sample_files
from topi_ext.relax.pipeline import PRECISIONS
from topi_ext.runtime import export, host, plain_c

FILES = "a file of ONNX, Darknet (.cfg), ncnn (.param) or OpenVINO (.xml)"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help=FILES)
    shipping.add_arguments(parser)
    parser.add_argument("--name", help="what a C library's functions start with (default: FILE's)")
    add_model_options(parser)
    parser.add_argument(
        "--check",
        action="store_true",
        help="write the model only if it agrees with the file's own engine",
    )
    parser.add_argument(
        "--inputs",
        type=Path,
        nargs="+",
        default=[],
        metavar="PATH",
        help="what --check runs: .npz files, photographs, or folders of them (default: made up)",
    )
    parser.add_argument(
        "--detect", action="store_true", help="make it take a photograph, and give boxes"
    )
    detect_options.add_arguments(parser)


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--no-winograd",
        dest="winograd",
        action="store_false",
        help="keep 3x3 convolutions direct, which is slower and rounds less",
    )
    add_file_options(parser)
    parser.add_argument(
        "--shape",
        type=shape,
        action="append",
        default=[],
        metavar="INPUT=1,3,H,W",
        help="an input's shape, in place of the model's; a name stands for any extent",
    )


def add_file_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--weights",
        type=Path,
        metavar="FILE",
        help="the model's second file (default: the one beside it)",
    )
    parser.add_argument(
        "--precision",
        choices=PRECISIONS,
        help="of float convolutions and matmuls, on a CPU that has it (default: the file's)",
    )


def model_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `compile_model` that `add_model_options` stands for."""
    given = {name: getattr(arguments, name) for name in ("weights", "winograd", "precision")}
    return {"shapes": dict(arguments.shape), **given}


def shape(text: str) -> tuple[str, list[int | str]]:
    name, _, extents = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"expected INPUT=1,3,H,W, got {text!r}")
    return name, [n if n.isidentifier() else options.count(n) for n in extents.split(",")]


def run(arguments: argparse.Namespace) -> None:
    target, path = shipping.parse_target(arguments.target), arguments.model
    output, abi = arguments.output, arguments.abi
    check_output(output, target, abi, arguments.name, arguments.cc)
    for source in (Files.of(path, arguments.weights) or (None, path))[1:]:
        options.check_distinct(output, source)
    if arguments.inputs and not arguments.check:
        raise ValueError("--inputs are for --check")
    if (given := detect_options.stated(arguments)) and not arguments.detect:
        raise ValueError(f"--{next(iter(given)).replace('_', '-')} is for --detect")
    detect = Detect(**given) if arguments.detect else None
    files = [file for own in arguments.inputs for file in sample_files(own)]
    if arguments.check:
        host.check_can_run(target)
        check_installed(path, arguments.weights)
    settings = {**model_options(arguments), "target": target, "database": arguments.database}
    model = compile_model(path, detect=detect, **settings)
    with export.drafts_beside(output) as folder:
        draft = folder / output.name
        with shipping.step(f"cannot write {str(output)!r}"):
            model.save(draft, abi=abi, name=arguments.name, linker=arguments.cc)
        if arguments.check:
            checked: Model = model
            if detect:  # The engine has only the network.
                checked = compile_model(path, **settings)
            elif draft.suffix == ".so":  # What ships, unless it would first have to be linked.
                checked = load_model(draft)
            _check(checked, judge_of(path, **settings), files)
        if abi == "c":
            plain_c.publish(draft, draft.with_suffix(".h"), output)
        else:
            draft.replace(output.resolve())
    inputs = ", ".join(
        f"{name}: {dtype}({', '.join(map(str, shape or ()))})"
        for name, shape, dtype in model.get_inputs()
    )
    if abi == "c":
        function = f"{c_library.checked_name(output, arguments.name)}_run"
        print(f"wrote {output} and {output.with_suffix('.h')}: {function}({inputs})")
    else:
        print(f"wrote {output}: main({inputs})")


def _check(model: Model, reference: Judge, files: Sequence[Path]) -> None:
    inputs, count = model.get_inputs(), 0
    given: Iterable[tuple[Any, Feeds]] = (
        given_samples(inputs, files) if files else [("made-up inputs", {})]
    )
    with progress_bar() as bar:
        for source, own in bar.track(given, description="checking"):
            feeds = own if len(own) == len(inputs) else reference.completed(inputs, own)
            outputs, count = model.run(None, feeds), count + 1
            if fault := reference.disagreement(feeds, outputs):
                raise ValueError(
                    f"the model does not agree with {reference.engine} on {source}: {fault}"
                )
    shapes = ", ".join(
        f"{name} {x.shape}" for name, x in zip(reference.names, outputs, strict=True)
    )
    print(f"agrees with {reference.engine}{f' on {count} inputs' * (count > 1)}: {shapes}")
