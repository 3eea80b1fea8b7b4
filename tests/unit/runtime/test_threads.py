"""Calls from threads and from forked children, and how many threads a call uses."""

import functools
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import processes
import pytest

import topi_ext
from topi_ext.runtime import host
from topi_ext.testing import reference

PROLOGUE = """
import os, pathlib, sys
sys.modules["torch"] = None
import numpy as np, tvm, topi_ext
from topi_ext.runtime import threads
data = np.arange(2**20, dtype="int32").reshape(4, 4, 256, 256)
def right():
    return np.array_equal(topi_ext.reorg(data, 2), topi_ext.testing.reference("reorg", data, 2))
def workers():
    names = pathlib.Path("/proc/self/task").glob("*/comm")
    return sum(name.read_text().strip() == "topi_ext" for name in names)
"""


printed_by = functools.partial(processes.printed_by, prologue=PROLOGUE)


def test_many_threads_build_and_call_at_once():
    def work(n):
        data = np.random.default_rng(n).integers(
            0, 99, (2, 8, 8 + n % 2 * 240, 96 + 2 * n), "int16"
        )
        return np.array_equal(topi_ext.reorg(data, 2), reference("reorg", data, 2))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(48), timeout=120))


@pytest.mark.slow
def test_a_forked_child_can_call_and_can_exit():
    script = """
    print(right(), flush=True)
    for calls in (True, False):
        child = os.fork()
        if not child:
            sys.exit(0 if not calls or right() else 1)
        print(os.waitpid(child, 0)[1], right(), flush=True)
    """
    assert printed_by(script, TVM_NUM_THREADS="3") == ["True", "0", "True", "0", "True"]


@pytest.mark.slow
def test_all_cores_are_used_even_if_tvm_started_a_smaller_pool():
    script = """
    topi_ext.runtime.native.cores = lambda: 5
    before = tvm.runtime.num_threads()
    with threads.limit(3):
        print(right(), workers())
    print(right(), workers(), tvm.runtime.num_threads() == before)
    """
    assert printed_by(script, OMP_NUM_THREADS="2") == ["True", "2", "True", "4", "True"]


@pytest.mark.slow
def test_a_call_does_not_wait_for_workers_that_never_get_a_core(tmp_path):
    """The pool's threads are the only ones that start with every signal blocked."""
    stalled = """#define _GNU_SOURCE
    #include <dlfcn.h>
    #include <pthread.h>
    #include <signal.h>
    #include <unistd.h>
    static void* stall(void* given) { for (;;) pause(); }
    int pthread_create(pthread_t* t, const pthread_attr_t* a, void* (*run)(void*), void* given) {
      sigset_t blocked;
      pthread_sigmask(SIG_BLOCK, NULL, &blocked);
      __typeof__(pthread_create)* real = dlsym(RTLD_NEXT, "pthread_create");
      return real(t, a, sigismember(&blocked, SIGUSR2) ? stall : run, given);
    }"""
    build = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "stall.so"]
    subprocess.run(build, input=stalled, text=True, check=True)
    environment = {"TVM_NUM_THREADS": "4", "LD_PRELOAD": str(tmp_path / "stall.so")}
    assert printed_by("print(right(), right(), workers())", **environment) == ["True", "True", "3"]


@pytest.mark.slow
def test_every_task_runs_once_and_other_modules_keep_tvms_pool():
    script = """
    def counter():
        n, i = tvm.tirx.Var("n", "int64"), tvm.tirx.Var("i", "int64")
        counts, zero = tvm.tirx.decl_buffer([n], "int32"), tvm.tirx.const(0, "int64")
        add = tvm.tirx.BufferStore(counts, counts[i] + 1, [i])
        func = tvm.tirx.PrimFunc([counts], tvm.tirx.For(i, zero, n, tvm.tirx.ForKind.PARALLEL, add))
        return tvm.tirx.build(func.with_attr("global_symbol", "main"), "llvm")
    ours = threads.on_pool(counter())["main"]
    for size in (1, 23, 24, 25, 4000):
        counts = tvm.runtime.tensor(np.zeros(size, "int32"))
        for iteration in range(3000):
            with threads.limit(2 + iteration % 2):
                threads.run(ours, [counts])
        print(*set(counts.numpy()))
    before = len(os.listdir("/proc/self/task"))
    counter()["main"](counts)
    print(len(os.listdir("/proc/self/task")) - before)
    """
    assert printed_by(script, TVM_NUM_THREADS="3") == ["3000"] * 5 + ["2"]


@pytest.mark.slow
def test_nothing_is_written_after_ctrl_c_has_raised():
    script = """
    import signal, time
    features, rois = np.ones((1, 1, 64, 64), "f"), np.tile(np.float32([0, 0, 0, 60, 60]), (200, 1))
    out = topi_ext.roi_align(features, rois, 4, 1, 200)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        while True:
            topi_ext.roi_align(features, rois, 4, 1, 200, out=out)
    except KeyboardInterrupt:
        out[...] = 7
    time.sleep(0.5)
    print(np.unique(out).item())
    """
    assert printed_by(script, TVM_NUM_THREADS="2") == ["7.0"]


@pytest.mark.slow
def test_scratch_that_does_not_fit_is_a_memory_error():
    script = """
    import psutil, resource
    features = np.ones((1, 1, 8, 8), "f")
    def pool(boxes):
        rois = np.tile(np.float32([0, 0, 0, 7, 7]), (boxes, 1))
        try:
            return len(topi_ext.roi_align(features, rois, 7, 1, 256))
        except MemoryError as error:
            return "scratch" in str(error)
    print(pool(1))
    psutil.virtual_memory = lambda: type("Memory", (), {"available": 2**32})
    print(pool(400_000))
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**28, -1))
    print(pool(40_000), pool(2))
    """
    assert printed_by(script) == ["1", "True", "True", "2"]


def test_a_bad_thread_count_is_named(monkeypatch):
    monkeypatch.setenv("TVM_NUM_THREADS", "many")
    with pytest.raises(ValueError, match=r"TVM_NUM_THREADS must be .* got 'many'"):
        host.cores.__wrapped__()
