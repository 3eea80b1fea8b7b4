"""Compile a Relax module with the layers' passes alone."""

import numpy as np
import tvm
from tvm import relax
from tvm.relax.backend.cpu_generic import pipeline

from topi_ext.relax.pipeline import schedule_rest, stages
from topi_ext.runtime import host
from topi_ext.schedules import marks

HOST = host.cpu_target()


def lower(mod, target=HOST, winograd=True):
    with target:
        return tvm.transform.Sequential([*stages(target, winograd).fuse, schedule_rest(target)])(
            mod
        )


def kernels(mod):
    return {
        name.name_hint: func
        for name, func in mod.functions_items()
        if isinstance(func, tvm.tirx.PrimFunc)
    }


def load(lowered):
    """A function from NumPy arrays to a list of them."""
    rest = pipeline.dataflow_lower_passes(HOST) + pipeline.finalize_passes(HOST)
    built = tvm.compile(lowered, HOST, relax_pipeline=tvm.transform.Sequential(rest))
    machine = relax.VirtualMachine(built, tvm.cpu())

    def run(*arrays):
        result = machine["main"](*(tvm.runtime.tensor(np.asarray(x)) for x in arrays))
        return [x.numpy() for x in ([result] if hasattr(result, "numpy") else result)]

    return run


def schedule_layer(func, target):
    return marks.scheduled(func, target, {}, own_weights=False)
