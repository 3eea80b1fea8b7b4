"""Ctrl-C during a build, and after one."""

import ctypes
import signal
import threading

import pytest
from tvm import tirx

from topi_ext.core.operator import OPERATORS
from topi_ext.runtime import build, host

REORG = OPERATORS["reorg"](2)


@pytest.fixture(autouse=True)
def handled_sigint():
    """A shell starts a background job with SIGINT ignored, and Python then sets no handler."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def build_reorg():
    return build.build_module(REORG, REORG.generalise(REORG.example_specs(1)), host.cpu_target())


def restarts_waits():
    action = (ctypes.c_int * 64)()
    assert ctypes.CDLL(None).sigaction(signal.SIGINT, None, action) == 0
    return bool(action[34] & 0x10000000)  # SA_RESTART, in glibc's sa_flags.


@pytest.mark.parametrize("threaded", [False, True])
def test_a_build_leaves_waits_interruptible(threaded, monkeypatch):
    def like_the_solver(*arguments, real=tirx.build):
        signal.siginterrupt(signal.SIGINT, False)
        assert restarts_waits()
        return real(*arguments)

    monkeypatch.setattr(tirx, "build", like_the_solver)
    thread = threading.Thread(target=build_reorg)
    (thread.start(), thread.join()) if threaded else build_reorg()
    assert not restarts_waits()


@pytest.mark.parametrize("disguise", [RuntimeError(), None])
def test_ctrl_c_is_raised_whatever_tvm_makes_of_it(disguise, monkeypatch):
    def interrupted(*_):
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            if disguise:
                raise disguise from None

    monkeypatch.setattr(tirx, "build", interrupted)
    with pytest.raises(KeyboardInterrupt):
        build_reorg()
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
