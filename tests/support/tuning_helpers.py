"""A small space with a made-up clock, so that what a search should choose is known."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from tvm.s_tir.meta_schedule.runner import local_runner

from topi_ext import tuning
from topi_ext.runtime import database, host
from topi_ext.schedules import marks
from topi_ext.schedules.cpu import reorg
from topi_ext.schedules.kernel import Kernel
from topi_ext.schedules.rule import Rule
from topi_ext.tuning import measurement, workers

DATA = np.arange(1 * 9 * 6 * 6, dtype="float32").reshape(1, 9, 6, 6)
REAL, BUILD = reorg.RULE, workers._build
VALID, WRONG, UNBUILDABLE = range(3)


@dataclasses.dataclass(frozen=True)
class Toy:
    size: int = 1
    flaw: int = VALID


def in_this_process(patch, seconds=None):
    """Workers become threads, which start at once and see what a test has patched.

    `seconds` makes up a kernel's time from its config.
    """
    for module in (workers, local_runner):
        patch.setattr(module, "PopenPoolExecutor", lambda *_, **__: ThreadPoolExecutor(1))
    if seconds is None:
        return
    configs = {}

    def build(mod, target, path):
        built = BUILD(mod, target, path)
        # The default's build is copied elsewhere, so it is known by its last line.
        with Path(path).open("a") as file:
            file.write(f"\n;{len(configs)}")
        configs[str(len(configs))] = marks.read_marks(mod["main"])
        return built

    def sample(kernel):
        return seconds(configs[Path(kernel.built.path).read_text().rpartition(";")[2]])

    patch.setattr(workers, "_build", build)
    patch.setattr(measurement._Kernel, "sample", sample)


def toy_rule(patch, seconds=lambda tiles: 1 / tiles["size"], default=None, **space):
    """Gives reorg a space whose members all run its real schedule. Returns the tiles applied."""
    applied = []

    def apply(kernel, target, tiles):
        applied.append(tiles)
        if tiles.flaw == UNBUILDABLE:
            raise RuntimeError("no such schedule")
        if tiles.flaw == WRONG:
            other = dataclasses.replace(kernel.operator, dialect="pixel_unshuffle")
            kernel = Kernel.of(other.prim_func(other.generalise([(DATA.shape, "uint32")])))
        return REAL.apply(kernel, target, REAL.default(kernel, target))

    patch.setattr(reorg, "RULE", Rule(lambda *_: default or Toy(), lambda *_: space, apply))
    in_this_process(patch, seconds)
    database._usable_config.cache_clear()
    return applied


def tune_toy(folder, trials=8, **options):
    return tuning.tune("reorg", DATA, 3, work_dir=folder, trials=trials, **options)


def host_folder(work_dir):
    return work_dir / database.VERSION / database.target_name(host.cpu_target())


def without_torch(patch, folder):
    """Workers and servers start quicker if `import tvm` finds no torch."""
    (folder / "torch.py").write_text("raise ImportError")
    patch.setenv("PYTHONPATH", str(folder))
