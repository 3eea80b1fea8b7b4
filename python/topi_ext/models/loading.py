"""Opening a library. Only one for TVM's virtual machine imports TVM."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from topi_ext.library import thread_count
from topi_ext.library.image import Image
from topi_ext.library.model import Model, PathLike
from topi_ext.library.native import TABLE, NativeEngine


def load_model(path: PathLike, threads: int | None = None) -> Model:
    """Open a library that `Model.save`, `topi-ext compile` or a compiled detector has written.

    A library is code, and runs as it loads: open only those that you trust.

    Args:
        path: a library in either format. It is unloaded with the model.
        threads: the most that a run uses. By default, TVM_NUM_THREADS or every core that the
            process may use.
    """
    threads, image = thread_count.checked(threads), Image(Path(path))
    if not image.is_native:
        from topi_ext.models import machine

        return machine.load(image, threads)
    if not (table := image.symbol(TABLE)):
        raise ValueError(f"{str(path)!r} does not export its model")
    try:
        engine = NativeEngine(table, image.weights, threads, image.close)
    except RuntimeError as error:
        raise ValueError(f"cannot load {str(path)!r}: {error}") from None

    def run(inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        image.check_unchanged()
        return engine(inputs)

    return Model(run, engine.signature)
