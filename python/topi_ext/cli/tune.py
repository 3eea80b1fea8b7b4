"""topi-ext tune"""

import argparse
import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import rich.progress
import tvm
from rich.console import Console
from rich.table import Table
from rich.text import Text

import topi_ext
from topi_ext import tuning
from topi_ext.bench.workloads import CORNERS, WORKLOADS
from topi_ext.cli import compile, export, options, shipping
from topi_ext.core.operator import OPERATORS, Operator
from topi_ext.core.spec import Spec
from topi_ext.extras import require
from topi_ext.models.formats import FORMATS, imported
from topi_ext.tuning import api, problems
from topi_ext.tuning.session import Session

_NAMED = WORKLOADS | CORNERS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Example: topi-ext tune roi_align pooled_size=7 spatial_scale=1/8 "
        "--shape data=1,96,64,64 --shape rois=200,5 --trials 16 --work-dir tuned"
    )
    parser.add_argument(
        "workload",
        metavar="WORKLOAD",
        help=f"a named workload ({', '.join(_NAMED)}), an operator, a model's file, "
        "or the name of a Faster R-CNN in torchvision",
    )
    parser.add_argument(
        "settings",
        nargs="*",
        type=export.setting,
        metavar="NAME=VALUE",
        help="the operator's arguments, after its arrays; layout=NHWC suits a named workload too",
    )
    parser.add_argument(
        "--work-dir", type=Path, required=True, metavar="DIR", help="where the database is kept"
    )
    parser.add_argument(
        "--trials",
        type=options.count,
        default=64,
        metavar="N",
        help="schedules to measure beside the defaults, with those already in DIR (default: 64)",
    )
    parser.add_argument(
        "--shape",
        type=compile.shape,
        action="append",
        default=[],
        metavar="INPUT=1,256,50,68",
        help="the shape of an operator's or a model's input",
    )
    parser.add_argument(
        "--dtype",
        choices=("float16", "bfloat16", "float32", "float64", "uint8", "int8"),
        help="the feature map's (default: float32)",
    )
    parser.add_argument(
        "--boxes", type=Path, metavar="FILE.npy", help="your own (K, 5) boxes to measure on"
    )
    compile.add_file_options(parser)
    shipping.add_target(parser)
    parser.add_argument(
        "--tracker", type=_address, metavar="HOST:PORT", help="measure through this RPC tracker"
    )
    parser.add_argument("--key", help="the key that the tracker's servers are registered under")


def _address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not host or not port.isdecimal():
        raise argparse.ArgumentTypeError(f"expected HOST:PORT, got {text!r}")
    return host.strip("[]"), int(port)


def run(arguments: argparse.Namespace) -> None:
    if (arguments.tracker is None) != (arguments.key is None):
        raise ValueError("--tracker and --key go together")
    tracker = None
    if arguments.tracker:
        host, port = arguments.tracker
        tracker = tuning.Tracker(host, port, arguments.key)
    target = shipping.parse_target(arguments.target)
    start = _search(arguments)
    console = Console(highlight=False, markup=False, emoji=False)
    columns = rich.progress.BarColumn(), rich.progress.MofNCompleteColumn()
    with rich.progress.Progress(
        *columns, console=console, transient=True, auto_refresh=False
    ) as bar:
        counter = bar.add_task("", total=arguments.trials)

        def show(trial: tuning.Trial) -> None:
            console.print(_describe(trial), soft_wrap=True)
            bar.update(counter, advance=not trial.default, refresh=True)

        result = start(
            work_dir=arguments.work_dir,
            trials=arguments.trials,
            target=None if arguments.target == "host" else target,
            tracker=tracker,
            progress=show,
        )
    _report(console, result, arguments.trials)


def _search(arguments: argparse.Namespace) -> Callable[..., tuning.Result]:
    name, settings = arguments.workload, dict(arguments.settings)
    boxes = None if arguments.boxes is None else _load_boxes(arguments.boxes)
    is_file = name not in {*_NAMED, *OPERATORS} and (
        Path(name).suffix in (".onnx", *FORMATS) or Path(name).is_file()
    )
    if not is_file and (arguments.weights or arguments.precision):
        raise ValueError("--weights and --precision are for a model's file")
    if name in _NAMED:
        if arguments.shape:
            raise ValueError(f"{name} has its own shapes: to give --shape, name an operator")
        workload = _NAMED[name]
        operator = export.configured(workload.operator, workload.settings | settings)
        arrays = workload.arrays(operator.settings()["layout"])
        arrays[0] = arrays[0].astype(arguments.dtype or "float32", copy=False)
        _check_takes(operator, boxes)
        arrays[1:] = arrays[1:] if boxes is None else [boxes]
    elif name in OPERATORS:
        operator = export.configured(name, settings)
        _check_takes(operator, boxes)
        arrays = problems.realistic_arrays(operator, _specs(operator, arguments, boxes), boxes)
    elif is_file:
        if settings or arguments.dtype:
            raise ValueError("a model has its own settings and dtypes")
        mod = imported(name, dict(arguments.shape), arguments.weights).mod
        return functools.partial(tuning.tune_model, mod, boxes=boxes, precision=arguments.precision)
    elif name.startswith("fasterrcnn_"):
        return functools.partial(tuning.tune_model, _detector(name, arguments), boxes=boxes)
    else:
        raise ValueError(
            f"{name!r} is not a model's file, a workload ({', '.join(_NAMED)}) "
            f"or an operator ({', '.join(sorted(OPERATORS))})"
        )
    return lambda **options: api.tune_operator(operator, arrays, Session(**options))


def _detector(name: str, arguments: argparse.Namespace) -> tvm.IRModule:
    """Built with no download: a schedule depends on the weights' shapes alone."""
    image = dict(arguments.shape).get("image", [])
    if len(arguments.shape) != 1 or len(image) != 3 or image[0] != 3 or arguments.dtype:
        raise ValueError(f"{name} needs --shape image=3,HEIGHT,WIDTH, and takes no --dtype")
    models = require("torchvision.models", "torch")
    settings = {**dict(arguments.settings), "weights": None, "weights_backbone": None}
    with shipping.step(f"cannot import {name}"):
        return topi_ext.torch.import_detector(models.get_model(name, **settings).eval(), image[1:])


def _load_boxes(path: Path) -> np.ndarray | None:
    accepted = "a .npy file, as np.save writes, of (K, 5) rows: image index, x1, y1, x2, y2"
    with shipping.step(f"cannot read boxes from {str(path)!r}, which must be {accepted}"):
        # This reads .npy alone, refuses pickled objects, and does not trust the header's size.
        return problems.checked_boxes(np.lib.format.open_memmap(path, "r"))


def _check_takes(operator: Operator, boxes: np.ndarray | None) -> None:
    if boxes is not None and all(expected.name != "rois" for expected in operator.inputs):
        raise ValueError(f"{operator.name} takes no rois, so --boxes has no use")


def _specs(
    operator: Operator, arguments: argparse.Namespace, boxes: np.ndarray | None
) -> list[Spec]:
    shapes, names = dict(arguments.shape), [expected.name for expected in operator.inputs]
    if boxes is not None and tuple(shapes.setdefault("rois", boxes.shape)) != boxes.shape:
        raise ValueError(f"--boxes holds {boxes.shape}, and --shape says {shapes['rois']}")
    if set(shapes) != set(names):
        wanted = " ".join(f"--shape {name}=..." for name in names)
        raise ValueError(f"{operator.name} needs {wanted}; got {', '.join(shapes) or 'none'}")
    if not all(isinstance(n, int) for shape in shapes.values() for n in shape):
        raise ValueError("an operator is measured on one size, so its shapes must be numbers")
    return [
        Spec(tuple(shapes[expected.name]), expected.number_dtype(arguments.dtype or "float32"))
        for expected in operator.inputs
    ]


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:.3f} ms"


def _tiles(tiles: dict[str, object] | None) -> str:
    return " ".join(f"{name}={value}" for name, value in (tiles or {}).items())


def _describe(trial: tuning.Trial) -> str:
    words = [
        f"{_milliseconds(trial.seconds) if trial.seconds else 'rejected':>12}",
        trial.kernel,
        _tiles(trial.tiles),
        "(default)" if trial.default else "",
        "(stored)" if trial.resumed else "",
        trial.error,
    ]
    return "  ".join(filter(None, words))


def _report(console: Console, result: tuning.Result, trials: int) -> None:
    table = Table("kernel", "calls", "trials", "before", "after", "schedule", box=None)
    for kernel in result.kernels:
        tried = sum(not trial.default for trial in kernel.trials)
        trials -= tried
        choice = _tiles(kernel.tiles) or "default"
        times = map(_milliseconds, (kernel.before, kernel.after))
        table.add_row(Text(kernel.name), str(kernel.calls), str(tried), *times, Text(choice))
    console.print(table)
    for reason in dict.fromkeys(result.skipped.values()):
        names = ", ".join(name for name, own in result.skipped.items() if own == reason)
        console.print(f"not tuned, as {reason}: {names}", soft_wrap=True)
    if trials > 0:
        console.print("There are no more schedules to try.")
    before, after = result.model or (result.before, result.after)
    console.print(
        f"before: {_milliseconds(before)}, after: {_milliseconds(after)} ({before / after:.2f}x)"
        + ", for the whole model" * bool(result.model)
    )
