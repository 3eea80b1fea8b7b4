"""Models in a process that lives long: loading, unloading, threads, forks and damaged files."""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from graphs import model
from processes import printed_by

import topi_ext

WEIGHT = np.random.default_rng(0).standard_normal((1024, 1024), "float32")
BODY = "a = MatMul(x, w) b = Relu(a) c = MatMul(b, w) y = Gather(c, row)"
PROLOGUE = """
import gc, os, pathlib, sys, threading
import numpy as np, psutil, topi_ext
path = sys.argv[1]
def feeds(rows=2, row=0):
    return {"x": np.ones((rows, 1024), "float32"), "row": np.array(row)}
def megabytes():
    return psutil.Process().memory_info().rss // 2**20
def workers():
    tasks = pathlib.Path("/proc/self/task").iterdir()
    return [int(task.name) for task in tasks if (task / "comm").read_text() == "topi_ext\\n"]
"""


def feeds(seed=0, rows=40):
    return {"x": np.random.default_rng(seed).random((rows, 1024), "float32"), "row": np.array(1)}


def assert_right(loaded, given, gain=1):
    expected = (np.maximum(given["x"] @ WEIGHT, 0) @ WEIGHT)[1] * gain
    np.testing.assert_allclose(loaded.run(None, given)[0], expected, atol=0.02 * gain)


def compiled(gain=1):
    return topi_ext.compile_model(model("float[n,1024] x, int64 row", BODY, w=WEIGHT * gain))


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    folder, own = tmp_path_factory.mktemp("libraries"), compiled()
    for abi in ("c", "tvm"):
        own.save(folder / f"{abi}.so", abi=abi)
    return folder, own


@pytest.fixture(params=["c", "tvm"])
def library(request, both):
    return both[0] / f"{request.param}.so"


def served(script, library, **environment):
    return printed_by(script, PROLOGUE, arguments=[library], **environment)


def test_loading_imports_no_compiler_and_needs_no_temporary_folder(library):
    """So it does not matter if that folder is mounted noexec."""
    script = """
    import tempfile
    tempfile.gettempdir = None
    model = topi_ext.load_model(path)
    print(len(model.run(None, feeds())), *{"tvm", "tvm_ffi", "torch", "onnx"} & {*sys.modules})
    """
    assert served(script, library) == ["1"]


def test_a_model_goes_with_its_memory_its_threads_and_its_files(library):
    script = """
    def state():
        return megabytes(), psutil.Process().num_fds(), len(psutil.Process().memory_maps(False))
    topi_ext.load_model(path, 2).run(None, feeds())
    before = state()
    for _ in range(40):
        topi_ext.load_model(path, 2).run(None, feeds())
    model = topi_ext.load_model(path, 3)
    model.run(None, feeds(8000))
    print(megabytes() - before[0] > 60, len(workers()))
    del model
    print(*(now - then < 12 for now, then in zip(state(), before)), len(workers()))
    """
    assert served(script, library) == ["True", "2", "True", "True", "True", "0"]


def test_runs_that_fail_keep_no_memory(both):
    script = """
    model, errors = topi_ext.load_model(path), set()
    model.run(None, feeds(64))
    before = megabytes()
    for _ in range(200):
        try:
            model.run(None, feeds(64, row=64))
        except ValueError as error:
            errors.add("Gather" in str(error))
    print(*errors, megabytes() - before < 5, len(model.run(None, feeds())))
    """
    assert served(script, both[0] / "c.so") == ["True", "True", "1"]


def test_a_child_that_is_forked_during_a_run_can_run(both):
    script = """
    model, stop = topi_ext.load_model(path, 2), threading.Event()
    (expected,) = model.run(None, feeds(200))
    def keep_running():
        while not stop.is_set():
            model.run(None, feeds(200))
    threading.Thread(target=keep_running).start()
    statuses = set()
    for _ in range(10):
        if not (child := os.fork()):
            is_right = np.array_equal(model.run(None, feeds(200))[0], expected) and workers()
            del model
            os._exit(0 if is_right else 1)
        statuses.add(os.waitpid(child, 0)[1])
    stop.set()
    print(*statuses)
    """
    assert served(script, both[0] / "c.so") == ["0"]


def test_threads_follow_the_affinity_and_not_openmps_pinning(both):
    script = """
    import ctypes
    cores = os.sched_getaffinity(0)
    def used():
        model = topi_ext.load_model(path)
        model.run(None, feeds(200))
        return 1 + len(workers()), all(os.sched_getaffinity(x) == cores for x in workers())
    os.sched_setaffinity(0, [min(cores)])
    print(*used())
    os.sched_setaffinity(0, cores)
    everything = used()
    ctypes.CDLL("libgomp.so.1", ctypes.RTLD_GLOBAL)
    print(len(os.sched_getaffinity(0)), used() == everything)
    """
    assert served(script, both[0] / "c.so", OMP_PROC_BIND="true") == ["1", "True", "1", "True"]


def test_workers_sleep_between_runs(both):
    script = """
    import time
    model = topi_ext.load_model(path, 3)
    model.run(None, feeds(200))
    def states():
        return {psutil.Process(worker).status() for worker in workers()}
    while states() != {"sleeping"}:
        time.sleep(0.01)
    print(len(workers()))
    """
    assert served(script, both[0] / "c.so") == ["2"]


def test_calls_from_several_threads_run_at_once(both):
    _, own = both
    meeting, inputs = threading.Barrier(3, timeout=60), [*feeds().values()]
    # Each waits, between two of its kernels, for the others to be inside the model too.
    with ThreadPoolExecutor(3) as pool:
        calls = [pool.submit(own.started(), inputs, lambda *_: meeting.wait()) for _ in range(3)]
    assert not meeting.broken and len({call.result()[0].tobytes() for call in calls}) == 1


def test_each_caller_gets_its_own_results(library):
    loaded = topi_ext.load_model(library, 3)
    with ThreadPoolExecutor(6) as pool:
        assert len([*pool.map(lambda n: assert_right(loaded, feeds(n, 2 + n)), range(60))]) == 60


def test_a_library_with_a_page_of_zeros_is_refused(library, tmp_path):
    whole, path = library.read_bytes(), tmp_path / "damaged.so"
    for start in [*range(0, 2**16, 4096), len(whole) // 2 & -4096]:
        damaged = whole[:start] + bytes(4096) + whole[start + 4096 :]
        path.write_bytes(damaged)
        if damaged != whole:
            with pytest.raises(ValueError, match="is damaged"):
                topi_ext.load_model(path)


@pytest.mark.parametrize("suffix", [".tar", ".o"])
def test_damaged_objects_are_refused(suffix, both, tmp_path):
    both[1].save(path := tmp_path / f"model{suffix}")
    assert_right(topi_ext.load_model(path), feeds())
    whole = path.read_bytes()
    path.write_bytes(whole[: 2**20] + bytes(4096) + whole[2**20 + 4096 :])
    with pytest.raises(ValueError, match=r"is damaged|cannot load"):
        topi_ext.load_model(path)


def test_a_library_that_ends_in_zeros_is_refused(library, tmp_path):
    """An interrupted copy may leave it so, and without the checksum that it ended with."""
    whole = library.read_bytes()
    for count in (4096, 16384, len(whole) // 2):
        (tmp_path / "damaged.so").write_bytes(whole[:-count] + bytes(count))
        with pytest.raises(ValueError, match="cut short"):
            topi_ext.load_model(tmp_path / "damaged.so")


def test_the_memory_of_a_burst_of_callers_is_freed(both):
    script = """
    model, meeting = topi_ext.load_model(path, 1), threading.Barrier(4)
    before, given = megabytes(), feeds(3000)
    def call():
        meeting.wait()
        model.run(None, given)
    callers = [threading.Thread(target=call) for _ in range(4)]
    [x.start() for x in callers], [x.join() for x in callers]
    print(megabytes() - before > 60)
    del given
    for _ in range(100):
        model.run(None, feeds())
    print(megabytes() - before < 25)
    """
    assert served(script, both[0] / "c.so") == ["True", "True"]


def test_a_c_librarys_weights_are_the_files_own_pages(both):
    loaded = topi_ext.load_model(both[0] / "c.so")
    assert_right(loaded, feeds())
    maps = {x.path: x.rss for x in psutil.Process().memory_maps()}
    assert maps[str(both[0] / "c.so")] >= WEIGHT.nbytes


def test_a_file_that_changes_under_a_model_never_gives_wrong_numbers(library, tmp_path):
    path, abi = tmp_path / "model.so", library.stem
    shutil.copyfile(library, path)
    first = topi_ext.load_model(path)
    os.utime(path, (0, 0))
    assert_right(first, feeds())
    compiled(2).save(tmp_path / "new.so", abi=abi)
    shutil.copyfile(tmp_path / "new.so", path)
    second = topi_ext.load_model(path)
    if abi == "c":
        with pytest.raises(RuntimeError, match="was overwritten"):
            first.run(None, feeds())
    else:
        assert_right(first, feeds())
    shutil.copyfile(library, tmp_path / "old.so").replace(path)
    assert_right(second, feeds(), 4)


@pytest.mark.parametrize(
    ("threads", "error"), [(0, ValueError), (1.5, TypeError), ("2", TypeError)]
)
def test_a_bad_thread_count_is_named(threads, error, both):
    with pytest.raises(error, match="threads must be"):
        topi_ext.load_model(both[0] / "c.so", threads)


@pytest.mark.slow
def test_compiling_and_running_need_no_c_compiler(both, tmp_path):
    (tmp_path / "m.onnx").write_bytes(model("float[2] x", "y = Neg(x)").SerializeToString())
    script = """
    sys.modules["torch"] = None
    topi_ext.reorg(np.ones((4, 4, 256, 256), "int16"), 2)
    print(len(workers()), *topi_ext.compile_model(path).run(None, {"x": [1, 2]})[0])
    """
    printed = served(script, tmp_path / "m.onnx", PATH="", TVM_NUM_THREADS="3")
    assert printed == ["2", "-1.0", "-2.0"]


@pytest.mark.slow
def test_a_child_that_is_forked_during_a_compilation_can_compile(tmp_path):
    (tmp_path / "m.onnx").write_bytes(model("float[2] x", "y = Abs(x)").SerializeToString())
    script = """
    sys.modules["torch"] = None
    import time
    from topi_ext.runtime import host
    from topi_ext.models import onnx
    def forked_inside(module, name, work):
        real, inside = getattr(module, name), threading.Event()
        def slow(*given):
            setattr(module, name, real), inside.set(), time.sleep(0.3)
            return real(*given)
        setattr(module, name, slow)
        (thread := threading.Thread(target=work)).start(), inside.wait()
        if not (child := os.fork()):
            work(), os._exit(0)
        thread.join(), print(os.waitpid(child, 0)[1])
    model = topi_ext.compile_model(path)
    forked_inside(host, "check_can_run", lambda: model.run(None, {"x": [1, 2]}))
    forked_inside(onnx, "external_files", lambda: topi_ext.InferenceSession(path))
    """
    assert served(script, tmp_path / "m.onnx", TOPI_EXT_CACHE=str(tmp_path)) == ["0", "0"]
