"""From an imported graph to a `Model`, whichever format the graph came from."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import tvm
from tvm.target import Target

from topi_ext.models import signature
from topi_ext.models.model import Model, Overrides, PathLike
from topi_ext.models.progress import progress_bar
from topi_ext.relax.pipeline import get_pipeline
from topi_ext.runtime import host
from topi_ext.runtime.interrupts import interruptible
from topi_ext.schedules.dispatch import TargetLike


class Imported(NamedTuple):
    """A module with its weights inside, and the names of the inputs and outputs of its `main`."""

    mod: tvm.IRModule
    inputs: Sequence[str]
    outputs: Sequence[str]
    overrides: Overrides | None = None


def compile_imported(
    importer: Callable[[], Imported],
    target: TargetLike | None,
    database: PathLike | None,
    *,
    winograd: bool = True,
) -> Model:
    """Import and compile, showing progress on a terminal.

    `importer` is called here so that a bad target is refused before the slow import, and so that
    no caller holds on to the imported weights while the passes make their copies.
    """
    parsed = host.cpu_target() if target is None else Target(target)
    pipeline = get_pipeline(parsed, database, winograd=winograd)
    with progress_bar() as bar, interruptible():
        task = bar.add_task("importing", total=3)
        mod, inputs, outputs, overrides = importer()
        ports = signature.describe(mod, inputs, outputs)
        try:
            bar.update(task, advance=1, description="fusing and scheduling")
            mod = pipeline(signature.attach(mod, ports))
            bar.update(task, advance=1, description=f"compiling {len(mod.functions)} kernels")
            with parsed:
                executable = tvm.compile(mod, parsed, relax_pipeline=None)
        except (MemoryError, OSError):
            raise
        except Exception as error:
            cause = " ".join(str(error).split())[:400]
            raise RuntimeError(
                f"the compiler failed on a model that it accepted: {cause}"
            ) from error
    return Model(executable.mod, parsed, ports, overrides)
