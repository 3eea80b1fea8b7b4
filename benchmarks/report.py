"""Draws the chart of docs/performance.md, and prints its tables, from `topi-ext bench --json`."""

import argparse
import json
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from topi_ext.bench.workloads import WORKLOADS

COLOURS = {"ours": "#d95f02", "baseline": "#7f8fa6", "context": "#1b9e77"}
ENGINE_COLOURS = [COLOURS["ours"], COLOURS["baseline"], "#c3ccd9", "#4b586c"]


def label(row: dict[str, Any]) -> str:
    return f"{row['contender']}, {row['group']}" if row["role"] == "ours" else row["contender"]


def draw(results: list[dict[str, Any]], path: Path) -> None:
    counts = sorted({result["threads"] for result in results}, reverse=True)
    names = list(dict.fromkeys(result["workload"] for result in results))
    models = [name for name in names if name.endswith(".onnx")]
    figure = Figure((11, 10.5), layout="constrained")
    above, below = figure.subfigures(2, height_ratios=(1, 3))
    above.suptitle("Whole models: how many times as fast as the faster baseline", weight="bold")
    draw_models(above.subplots(), [x for x in results if x["workload"] in models], counts[0])
    below.suptitle("Operators", weight="bold")
    for name, axes in zip(WORKLOADS, below.subplots(3, 2).T.flat, strict=True):
        draw_operator(axes, [x for x in results if x["workload"] == name], counts)
    pale = f"; pale bars on {counts[1]}" if len(counts) > 1 else ""
    below.supxlabel(f"milliseconds, log scale, on {counts[0]} threads{pale}")
    figure.savefig(path, dpi=100)


def draw_models(axes: Any, results: list[dict[str, Any]], threads: int) -> None:
    results = [result for result in results if result["threads"] == threads]
    for place, result in enumerate(results):
        rows = result["times"]
        baseline = min(row["median_ms"] for row in rows if row["role"] == "baseline")
        bars = axes.bar(
            [place + 0.3 * (n - (len(rows) - 1) / 2) for n in range(len(rows))],
            [baseline / row["median_ms"] for row in rows],
            0.28,
            color=ENGINE_COLOURS[: len(rows)],
        )
        axes.bar_label(bars, [f"{rounded(row['median_ms'])} ms" for row in rows], size=6.5)
    axes.legend(bars, [row["contender"] for row in rows], ncols=4, loc="upper left", frameon=False)
    axes.set_xticks(range(len(results)), [Path(x["workload"]).stem for x in results], size=8)
    axes.margins(x=0.01, y=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def draw_operator(axes: Any, results: list[dict[str, Any]], counts: list[int]) -> None:
    for result in results:
        number, rows = counts.index(result["threads"]), result["times"]
        bars = axes.barh(
            [n + 0.8 * (number + 0.5) / len(counts) - 0.4 for n in range(len(rows))],
            [row["median_ms"] for row in rows],
            0.8 / len(counts),
            color=[COLOURS[row["role"]] for row in rows],
            alpha=1 - 0.55 * number,
        )
        axes.bar_label(bars, [rounded(row["median_ms"]) for row in rows], size=7, padding=2)
        axes.set_yticks(range(len(rows)), [label(row) for row in rows], size=9)
    times = [row["median_ms"] for row in rows]
    axes.set(title=result["workload"], xscale="log", xlim=(min(times) / 8, max(times) * 4))
    axes.invert_yaxis()
    axes.xaxis.set_visible(False)  # Each bar has its number.
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def rounded(milliseconds: float) -> str:
    return f"{milliseconds:.0f}" if milliseconds >= 100 else f"{milliseconds:#.3g}"


def print_table(results: list[dict[str, Any]]) -> None:
    print("| Workload | Threads | Form | topi-ext | Others | Speed-up |\n|---|---|---|---|---|---|")
    for result in results:
        for ours in (row for row in result["times"] if row["role"] == "ours"):
            others = ", ".join(
                f"{row['contender']} {rounded(row['median_ms'])}"
                for row in result["times"]
                if row is not ours and row["group"] in (ours["group"], "")
            )
            speedup = f"{ours['speedup']:#.3g}x" if "speedup" in ours else ""
            cells = f"`{result['workload']}`", str(result["threads"]), ours["group"]
            print("| " + " | ".join([*cells, rounded(ours["median_ms"]), others, speedup]) + " |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+")
    parser.add_argument("--chart", type=Path, help="the picture to write")
    arguments = parser.parse_args()
    results = [x for path in arguments.results for x in json.loads(path.read_text())["results"]]
    if arguments.chart:
        draw(results, arguments.chart)
    print_table(results)


if __name__ == "__main__":
    main()
