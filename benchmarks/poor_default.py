"""How much of the loss from a deliberately poor default a search wins back.

python benchmarks/poor_default.py model.onnx --trials 400
"""

import argparse
import dataclasses
import functools
import tempfile
from typing import Any
from unittest import mock

import topi_ext
from topi_ext import tuning
from topi_ext.bench.measure import Case, Contender, time_case
from topi_ext.models import samples
from topi_ext.models.formats import imported
from topi_ext.schedules import marks


def poor(real: Any, *arguments: Any, **keywords: Any) -> Any:
    """Every product gets a register tile of three vectors, and none is Winograd's."""
    offered = real(*arguments, **keywords)
    if "tile_rows" not in offered.space:
        return offered
    config = dataclasses.replace(offered.default, tile_rows=3, tile_columns=8, winograd=False)
    return offered._replace(default=config)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--trials", type=int, default=400)
    arguments = parser.parse_args()
    models = {"default": topi_ext.compile_model(arguments.model)}
    spoiled = mock.patch.object(marks, "choices", functools.partial(poor, marks.choices))
    with spoiled, tempfile.TemporaryDirectory() as folder:
        models["poor"] = topi_ext.compile_model(arguments.model)
        mod = imported(arguments.model, None, None).mod
        tuning.tune_model(mod, work_dir=folder, trials=arguments.trials)
        models["tuned"] = topi_ext.compile_model(arguments.model, database=folder)
    feeds = next(samples.completed(models["default"].get_inputs(), {}))
    runs = [Contender(x, functools.partial(m.run, None, feeds), None) for x, m in models.items()]
    good, bad, tuned = (row["median_ms"] for row in time_case(Case(runs), 9, lambda _: None))
    print(f"default {good:.2f} ms, poor {bad:.2f}, tuned from poor {tuned:.2f}")
    print(f"the search won back {(bad - tuned) / (bad - good):.0%}")


if __name__ == "__main__":
    main()
