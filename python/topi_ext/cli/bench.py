"""topi-ext bench"""

import argparse
import functools
import json
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress, track
from rich.table import Table

from topi_ext.bench import (
    crops,
    detection,
    layers,
    models,
    operators,
    ordinary,
    points,
    rotated,
    sweep,
    training,
    whole_model,
)
from topi_ext.bench.measure import Case, time_case
from topi_ext.cli import compile, info, options
from topi_ext.models.formats import FORMATS, compile_model
from topi_ext.runtime import host, threads

_SLOWEST = 12
#: A suite's name stands for all its cases. Suites import optional engines only when they run.
SUITES: dict[str, dict[str, Callable[[int], Case]]] = {
    "operators": operators.CASES,
    "corners": operators.CORNER_CASES,
    "precision": operators.PRECISION_CASES,
    "detection": detection.CASES,
    "ordinary": ordinary.CASES,
    "points": points.CASES,
    "rotated": rotated.CASES,
    "crops": crops.CASES,
    "models": models.CASES,
    "training": training.CASES,
}
#: Each sweep's module, its baseline, and how many calls it draws unless told.
_SWEEPS: dict[str, tuple[Any, str, int]] = {
    "sweep": (sweep, "torchvision", 300),
    "layers": (layers, "onnxruntime", 100),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Suites and their workloads. " + " ".join(
        f"{suite}: {', '.join(cases)}." for suite, cases in SUITES.items()
    )
    parser.add_argument(
        "workloads",
        nargs="*",
        default=["operators"],
        metavar="WORKLOAD",
        help="model files, workloads, suites, 'all', 'sweep' or 'layers' (default: operators)",
    )
    compile.add_model_options(parser)
    parser.add_argument(
        "--inputs",
        type=Path,
        metavar="FILE",
        help="a photograph, or an .npz file of a model's inputs (default: made up)",
    )
    parser.add_argument(
        "--threads",
        type=options.count,
        action="append",
        metavar="N",
        help="a thread count to measure; may be repeated (default: all cores, then one)",
    )
    parser.add_argument(
        "--rounds",
        type=options.count,
        default=3,
        metavar="N",
        help="how many times each contender is timed (default: 3)",
    )
    parser.add_argument(
        "--calls",
        type=options.count,
        metavar="N",
        help="how many calls a sweep draws (default: 300, or 100 layers)",
    )
    parser.add_argument(
        "--seed", type=options.count, default=1, metavar="N", help="a sweep's (default: 1)"
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")


def run(arguments: argparse.Namespace) -> None:
    counts = list(dict.fromkeys(arguments.threads or [host.cores(), 1]))
    if max(counts) > host.cores():
        raise ValueError(f"--threads must be at most {host.cores()} here, got {max(counts)}")
    if _SWEEPS.keys() & set(arguments.workloads):
        _sweep(arguments, counts)
        return
    cases = _select(arguments)
    results = []
    # Redrawn between timings only: a refresh thread would disturb them.
    with Progress(console=Console(stderr=True), auto_refresh=False, redirect_stdout=False) as bar:
        task = bar.add_task("", total=len(cases) * len(counts))
        for name, make in cases.items():
            for count in counts:

                def show(step: str, title: str = _title(name, count)) -> None:
                    bar.update(task, description=escape(f"{title}: {step}"), refresh=True)

                show("building")
                with threads.limit(count):
                    case = make(count)
                    rows = time_case(case, arguments.rounds, show)
                results.append({"workload": name, "threads": count, "times": rows, **case.facts})
                results[-1] |= {"kernels": case.kernels} if case.kernels else {}
                del case
                bar.advance(task)
                bar.console.print(f"measured {_title(name, count)}", highlight=False, markup=False)
    machine = {**info.hardware(), **info.software()}
    if arguments.json:
        print(json.dumps({"machine": machine, "results": results}, indent=1))
        return
    for result in results:
        Console(markup=False).print(_table(result))
        if "kernels" in result:
            Console(markup=False).print(_profile_table(result["kernels"]))
    print("; ".join(f"{name} {value}" for name, value in machine.items()))


def _sweep(arguments: argparse.Namespace, counts: list[int]) -> None:
    if len(arguments.workloads) > 1:
        raise ValueError("a sweep has a report of its own: run it alone")
    if arguments.precision or not arguments.winograd:
        raise ValueError("a sweep runs with the default settings")
    (name,) = arguments.workloads
    module, baseline, usual = _SWEEPS[name]
    calls, results = module.draw(arguments.calls or usual, arguments.seed), []
    for count in counts:
        title = _title(name, count)
        tracked = track(calls, title, auto_refresh=False, console=Console(stderr=True))
        with threads.limit(count):
            rows = [module.measure(call, count) for call in tracked]
        rows.sort(key=lambda row: row["speedup"])
        median = statistics.median(row["speedup"] for row in rows)
        results.append(
            {
                "workload": name,
                "threads": count,
                "median": median,
                "worst": rows[0]["speedup"],
                "calls": rows,
            }
        )
    if arguments.json:
        print(
            json.dumps(
                {"machine": {**info.hardware(), **info.software()}, "results": results}, indent=1
            )
        )
        return
    for result in results:
        figures = "median {median:.1f}x, worst {worst:.2f}x".format(**result)
        caption = f"Over {baseline} in {len(calls)} calls: {figures}."
        table = Table(
            "the worst calls",
            "ms",
            baseline,
            "speed-up",
            title=_title(name, result["threads"]),
            caption=caption,
        )
        for row in result["calls"][:_SLOWEST]:
            table.add_row(
                row["call"],
                f"{row['ms']:.3g}",
                f"{row['baseline_ms']:.3g}",
                f"{row['speedup']:.2f}x",
            )
        Console(markup=False).print(table)


def _select(arguments: argparse.Namespace) -> dict[str, Callable[[int], Case]]:
    every = {name: make for cases in SUITES.values() for name, make in cases.items()}
    choices = {"all": every, **SUITES, **{name: {name: make} for name, make in every.items()}}
    names = arguments.workloads
    for name in names:
        if Path(name).suffix.lower() in (".onnx", *FORMATS):
            if not Path(name).is_file():
                raise FileNotFoundError(f"there is no file {name!r}")
            settings = compile.model_options(arguments)
            compiled = functools.cache(functools.partial(compile_model, name, **settings))
            given = compiled, settings, arguments.inputs
            make = functools.partial(whole_model.case, Path(name), *given)
            choices[name] = {name: make}
        if name not in choices:
            raise ValueError(f"no workload {name!r}; choose from {', '.join(choices)}")
    return {case: make for name in names for case, make in choices[name].items()}


def _title(workload: str, count: int) -> str:
    return f"{workload}, {count} thread{'s' * (count > 1)}"


def _table(result: dict[str, Any]) -> Table:
    facts = (f"{name}: {value:.4g}" for name, value in result.items() if isinstance(value, float))
    title = _title(result["workload"], result["threads"])
    table = Table("", "contender", title=title, caption="; ".join(facts))
    for heading in ("median ms", "quartiles", "speed-up"):
        table.add_column(heading, justify="right")
    for row in result["times"]:
        table.add_row(
            row["group"],
            row["contender"],
            f"{row['median_ms']:.4g}",
            "{:.4g} to {:.4g}".format(*row["quartiles_ms"]),
            f"{row['speedup']:.1f}x" if "speedup" in row else "",
        )
    return table


def _profile_table(kernels: list[dict[str, Any]]) -> Table:
    total, rest = (
        sum(row["milliseconds"] for row in rows) for rows in (kernels, kernels[_SLOWEST:])
    )
    caption = f"The others take {rest:.3g} ms. Winograd's GFLOP/s are those of the direct sum."
    table = Table("kernel", "result", caption=caption, box=None)
    for heading in ("calls", "ms", "share", "GFLOP/s"):
        table.add_column(heading, justify="right")
    for row in kernels[:_SLOWEST]:
        table.add_row(
            row["name"].removeprefix("fused_").replace("tir_", ""),
            "x".join("?" if size is None else str(size) for size in row["shape"]),
            str(row["calls"]),
            f"{row['milliseconds']:.3g}",
            f"{row['milliseconds'] / total:.0%}",
            f"{row['gflops']:.0f}" if row["gflops"] else "",
        )
    return table
