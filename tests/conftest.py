import functools
import os
import shutil
import subprocess
from pathlib import Path

import pytest

#: With `--sample`, a long test runs on one commit in this many.
SAMPLE_PERIOD = 3


def pytest_addoption(parser):
    parser.addoption(
        "--exhaustive",
        action="store_true",
        help="run every variant of every operator at every channel count, and more random graphs",
    )
    parser.addoption(
        "--sample", action="store_true", help=f"run one in {SAMPLE_PERIOD} of the long tests"
    )
    parser.addoption(
        "--sample-seed",
        type=int,
        help="what chooses that sample (default: the number of commits)",
    )


@functools.cache
def commits():
    command = ["git", "rev-list", "--count", "HEAD"]
    done = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)
    return int(done.stdout or 0)


def sample_seed(config):
    return commits() if config.getoption("sample_seed") is None else config.getoption("sample_seed")


def pytest_report_header(config):
    return f"repeat this run's choices with --sample-seed={sample_seed(config)}"


@pytest.fixture(scope="session", autouse=True)
def private_kernel_cache(tmp_path_factory):
    """One for the run, which its workers share."""
    folder = tmp_path_factory.getbasetemp()
    folder = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TOPI_EXT_CACHE", str(folder / "kernels"))
        yield


def has_gpu():
    import tvm

    return tvm.cuda().exist


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    # CI has the toolkit, so there its absence must fail rather than skip.
    no_toolkit = not (shutil.which("nvcc") or os.environ.get("CI"))
    for item in items:
        if item.get_closest_marker("toolkit") and no_toolkit:
            item.add_marker(pytest.mark.skip(reason="needs the CUDA toolkit (nvcc on PATH)"))
        is_emulated = "emulated-cuda" in item.name and "conformance" in item.path.parts
        if is_emulated or item.get_closest_marker("long"):
            item.add_marker(pytest.mark.slow)
        if item.get_closest_marker("gpu") and not has_gpu():
            item.add_marker(pytest.mark.skip(reason="needs a CUDA device"))
    if config.getoption("sample"):
        long = [item for item in items if item.get_closest_marker("long")]
        waiting = {item for n, item in enumerate(long) if (n - sample_seed(config)) % SAMPLE_PERIOD}
        config.hook.pytest_deselected(items=list(waiting))
        items[:] = [item for item in items if item not in waiting]
