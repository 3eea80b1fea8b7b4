"""The machine that we run on."""

import functools
import os

import tvm
from tvm.target import Target, codegen

from topi_ext.library import thread_count
from topi_ext.runtime import features, native


@functools.cache
def cores() -> int:
    """The threads that a call may use: TVM_NUM_THREADS, or every core that the process has."""
    return thread_count.from_environment() or native.cores()


os.register_at_fork(after_in_child=cores.cache_clear)


@functools.cache
def cpu_target() -> Target:
    """This CPU by its name, which LLVM tunes for, and corrected by the features that it has."""
    named = {"kind": "llvm", "mcpu": codegen.llvm_get_system_cpu(), "num-cores": cores()}
    assumed, present = set(features.needed(Target(named))), features.present()
    # Turning a feature off turns off those that build on it, so that comes last.
    changes = [
        *(f"+{x}" for x in sorted(present - assumed)),
        *(f"-{x}" for x in sorted(assumed - present)),
    ]
    return Target({**named, "mattr": changes} if changes else named)


def check_can_run(target: Target, advice: str = "") -> None:
    lacks = [name for name in features.needed(target) if name not in features.present()]
    if features.processor(target) != features.processor():
        lacks = [f"a processor of the kind {features.processor(target)}"]
    if target.kind.name == "cuda" and not tvm.cuda().exist:
        lacks = ["a CUDA device"]
    if lacks:
        cause = f"it lacks {' '.join(lacks)}{advice}"
        raise ValueError(f"this machine cannot run code for {target}: {cause}")
