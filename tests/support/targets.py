"""The targets that the shared tests run on. A new one is an entry in `TARGETS`."""

import ctypes
import dataclasses
import functools
import mmap

import numpy as np
import pytest
import tvm

import topi_ext.compute  # noqa: F401 (registers the operators)
from topi_ext.core.operator import OPERATORS
from topi_ext.core.spec import Spec
from topi_ext.runtime import build, host, threads
from topi_ext.runtime.arrays import for_kernel
from topi_ext.testing import build_emulated

CUDA = tvm.target.Target({"kind": "cuda", "arch": "sm_90"})
TOLERANCE = {"float16": 4e-3, "bfloat16": 3e-2}


def on_cpu(operator, specs, target=None, config=None):
    module = build.build_module(operator, specs, target or host.cpu_target(), config)
    kernel = threads.on_pool(module)["main"]
    return lambda *arrays: threads.run(kernel, [*map(for_kernel, arrays)])


def fenced(array):
    """A copy that ends where an unreadable page starts, so that an overrun crashes."""
    if not array.size:
        return array
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, size + 2 * mmap.PAGESIZE), np.uint8)
    for start in (0, size + mmap.PAGESIZE):
        address = ctypes.c_void_p(pages.ctypes.data + start)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    copy = pages[: -mmap.PAGESIZE][-array.nbytes :].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def on_cpu_fenced(operator, specs, **options):
    kernel = on_cpu(operator, specs, **options)

    def run(*arrays):
        copies = [fenced(array) for array in arrays]
        kernel(*copies)
        for array, copy in zip(arrays[len(specs) :], copies[len(specs) :], strict=True):
            array[...] = copy

    return run


def cuda_func(operator, specs, config=None):
    return build.scheduled_func(operator, specs, CUDA, config)


def on_emulated_cuda(operator, specs, config=None):
    return build_emulated(cuda_func(operator, specs, config), CUDA)


def on_cuda(operator, specs, config=None):
    target = tvm.target.Target.from_device(tvm.cuda())
    kernel = build.build_module(operator, specs, target, config)["main"]
    return functools.partial(through_tvm_tensors, kernel, tvm.cuda(), len(specs))


def unscheduled(operator, specs):
    kernel = tvm.compile(operator.prim_func(specs), "llvm").jit()["main"]
    return functools.partial(through_tvm_tensors, kernel, tvm.cpu(), len(specs))


def through_tvm_tensors(kernel, device, inputs, *arrays):
    tensors = [tvm.runtime.tensor(array, device) for array in arrays]
    kernel(*tensors)
    for array, tensor in zip(arrays[inputs:], tensors[inputs:], strict=True):
        array[...] = tensor.numpy()


#: Each builds an operator for input specs, and returns a function of NumPy inputs and outputs.
TARGETS = [
    pytest.param(on_cpu_fenced, id="cpu"),
    pytest.param(on_emulated_cuda, id="emulated-cuda", marks=pytest.mark.toolkit),
    pytest.param(on_cuda, id="cuda", marks=pytest.mark.gpu),
]


def variants():
    """Every registered operator in every dialect, mode and layout."""
    for kind in OPERATORS.values():
        for operator in kind.variants():
            yield operator
            if hasattr(operator, "layout"):
                yield dataclasses.replace(operator, layout="NHWC")


def describe(operator):
    return "-".join(
        [operator.name, *(str(v).replace(" ", "") for v in operator.settings().values())]
    )


def compile_for(target, operator, arrays, fixed_shapes=False):
    """A function from inputs like `arrays` to the outputs, which start out as garbage."""
    given = [Spec.of(array) for array in arrays]
    kernel = target(operator, given if fixed_shapes else operator.generalise(given))

    def run(*inputs):
        specs = operator.outputs(*map(Spec.of, inputs))
        outputs = [np.full(s.shape, np.nan if "float" in s.dtype else 77, s.dtype) for s in specs]
        kernel(*inputs, *outputs)
        return outputs

    return run


def assert_close(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        tolerance = TOLERANCE.get(got.dtype.name, 1e-4)
        if got.dtype.name in ("uint8", "int8"):  # At a near tie these may round either way.
            gaps = np.abs(got.astype(int) - wanted)
            assert gaps.max(initial=0) <= 1 and gaps.sum() <= 1 + 0.01 * gaps.size
            continue
        np.testing.assert_allclose(
            got.astype("float64"), wanted.astype("float64"), tolerance, tolerance, equal_nan=False
        )
