"""From an imported graph to a `Model`, whichever format the graph came from."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import tvm

from topi_ext.executor.code import Code
from topi_ext.executor.host import Host
from topi_ext.library.model import PathLike
from topi_ext.library.signature import Signature
from topi_ext.models import machine
from topi_ext.models.compiled import CompiledModel, Overrides
from topi_ext.models.progress import progress_bar
from topi_ext.models.signature import describe
from topi_ext.relax.pipeline import get_pipeline, to_kernel_calls
from topi_ext.runtime import native, targets
from topi_ext.runtime.interrupts import interruptible
from topi_ext.schedules.dispatch import TargetLike


class Imported(NamedTuple):
    """A module with its weights inside, and the names of the inputs and outputs of its `main`."""

    mod: tvm.IRModule
    inputs: Sequence[str]
    outputs: Sequence[str]
    overrides: Overrides | None = None
    #: As in `Signature`.
    metadata: Mapping[str, str] = {}
    origin: Mapping[str, Any] = {}


def compile_imported(
    importer: Callable[[], Imported],
    target: TargetLike | None,
    database: PathLike | None,
    *,
    winograd: bool = True,
    precision: str | None = None,
) -> CompiledModel:
    """Import and compile, showing progress on a terminal.

    `importer` is called here so that a bad target is refused before the slow import, and so that
    no caller holds on to the imported weights while the passes make their copies.
    """
    parsed = targets.parse(target)
    is_native = native.serves(parsed)
    lowering = to_kernel_calls if is_native else get_pipeline
    pipeline = lowering(parsed, database, winograd=winograd, precision=precision)
    with progress_bar() as bar, interruptible():
        task = bar.add_task("importing", total=3)
        mod, inputs, outputs, overrides, *about = importer()
        signature = Signature(*describe(mod, inputs, outputs), *about)
        try:
            bar.update(task, advance=1, description="fusing and scheduling")
            mod = pipeline(mod if is_native else machine.with_signature(mod, signature))
            bar.update(task, advance=1, description=f"compiling {len(mod.functions)} kernels")
            with parsed:
                if is_native:
                    code = Code(Host.of(mod), signature, parsed)
                else:
                    code = tvm.compile(mod, parsed, relax_pipeline=None).mod
        except (MemoryError, OSError):
            raise
        except Exception as error:
            cause = " ".join(str(error).split())[:400]
            raise RuntimeError(
                f"the compiler failed on a model that it accepted: {cause}"
            ) from error
    return CompiledModel(code, signature, parsed, overrides)
