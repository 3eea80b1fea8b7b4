"""`topi-ext export --abi c`, from C programs: here, under valgrind, and on aarch64 under qemu."""

import ctypes
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from c_programs import call_from_c, export, run_program
from targets import assert_close, describe, variants

from topi_ext.cli import main
from topi_ext.compute.roi.reorg import Reorg
from topi_ext.compute.roi.roi_align import RoiAlign
from topi_ext.core.operator import OPERATORS
from topi_ext.runtime.export import kernel_inputs
from topi_ext.testing import reference
from topi_ext.testing.examples import example_arrays
from topi_ext.testing.reference.registry import right_answer

EXAMPLES = Path(__file__).parents[2] / "examples"
ALIGN = RoiAlign(3, 0.25, 2, True)


def pytest_generate_tests(metafunc):
    if "operator" in metafunc.fixturenames:
        operators = list(variants())
        if not metafunc.config.getoption("exhaustive"):
            # Each operator once, with the layouts in turn.
            groups = [[x for x in operators if x.name == name][:2] for name in OPERATORS]
            operators = [group[number % len(group)] for number, group in enumerate(groups)]
        metafunc.parametrize("operator", operators, ids=describe)


def test_every_operator_on_aarch64(operator, tmp_path):
    arrays = example_arrays(operator, 22)
    results = call_from_c(operator, arrays, tmp_path, "aarch64", threads=3)
    assert_close(results, right_answer(operator, arrays))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_other_dtypes_on_aarch64(dtype, tmp_path):
    arrays = example_arrays(ALIGN, 22, dtype)
    assert_close(call_from_c(ALIGN, arrays, tmp_path, "aarch64"), right_answer(ALIGN, arrays))


@pytest.mark.parametrize("name", ["roi_align", "roi_align_grad", "multiclass_nms"])
def test_clean_under_valgrind(name, tmp_path):
    kernel = next(OPERATORS[name].variants())
    arrays = example_arrays(kernel, 22)
    results = call_from_c(kernel, arrays, tmp_path, "valgrind", threads=3, on_pool=True)
    assert_close(results, right_answer(kernel, arrays))


FAILURES = r"""
#include <stdio.h>
#include "align.h"
#include "fold.h"

/* The linker sends the kernels' allocations here, and number `fails` of them fails. */
static int fails = -1;
int __real_posix_memalign(void**, size_t, size_t);
int __wrap_posix_memalign(void** block, size_t alignment, size_t bytes) {
  return fails-- == 0 ? 12 : __real_posix_memalign(block, alignment, bytes);
}

static float data[4 * 32 * 32], rois[500 * 5], out[500 * 4 * 9];

#define SHOW(name, ...) \
  (status = name(__VA_ARGS__), printf("%d %s\n", status, status ? name##_error() : ""))

int main(void) {
  int status, refused = 0;
  SHOW(align, data, rois, out, 1, -1, 32, 500);
  SHOW(align, data, rois, out, INT32_MAX, INT32_MAX, INT32_MAX, 500);
  SHOW(align, data, NULL, out, 1, 32, 32, 500);
  SHOW(fold, data, out, 1, 31, 32);
  SHOW(align, data, NULL, NULL, 1, 32, 32, 0);
  SHOW(align, NULL, rois, out, 1, 0, 32, 500);
  SHOW(fold, data, out, 1, 32, 32);
  do fails = refused++; while (align(data, rois, out, 1, 32, 32, 500) == 2);
  printf("%d %s\n", refused > 3 && fails >= 0, align_error());
  return 0;
}
"""


def test_two_kernels_in_one_program_fail_cleanly(tmp_path):
    export(ALIGN, example_arrays(ALIGN, 4), tmp_path / "align.o", "valgrind", "align")
    export(Reorg(2), example_arrays(Reorg(2), 1), tmp_path / "fold.a", "valgrind", "fold")
    more = "align.o", "fold.a", "-Wl,--wrap=posix_memalign"
    *lines, memory = run_program(FAILURES, tmp_path, "valgrind", more).decode().splitlines()
    assert lines == [
        "1 height must be from 0 to 2147483647, got -1",
        "1 with these sizes, data is larger than any memory",
        "1 rois is NULL",
        "1 height must divide by 2, got 31",
        *["0 "] * 3,
    ]
    assert memory.startswith("1 cannot allocate")


def test_a_shared_library_needs_only_libc_and_libm(tmp_path, capsys):
    command = ["export", "nms", "iou_threshold=0.5", "--abi", "c", "-o", str(tmp_path / "k.so")]
    assert main(command) == 0
    assert "int64_t* out0, int64_t* out1, int64_t num_boxes)" in capsys.readouterr().out
    listed = subprocess.check_output(["readelf", "-d", tmp_path / "k.so"], text=True)
    needed = [line.rpartition("[")[2] for line in listed.splitlines() if "NEEDED" in line]
    assert needed and all(name.startswith(("libc.", "libm.", "ld-")) for name in needed)
    boxes, scores = np.float32([[0, 0, 9, 9], [1, 0, 9, 9]]), np.float32([0.1, 0.9])
    keep, count = np.empty(2, "int64"), np.empty((), "int64")
    pointers = (array.ctypes for array in (boxes, scores, keep, count))
    assert ctypes.CDLL(tmp_path / "k.so").nms(*pointers, ctypes.c_int64(2)) == 0
    assert (keep.tolist(), count) == ([1, -1], 1)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("-o k.tar", r".so, .a, .o"),
        ("-o k.a --target cuda", "runs on a CPU"),
        ("-o k.a --cc no-such-cc", "no-such-cc was not found"),
        ("-o k.a --name main", "cannot be the name"),
        ("-o k.a --name floor", "floor"),
    ],
)
def test_refusals_leave_earlier_files_whole(more, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in ("k.a", "k.h"):
        Path(name).write_text("earlier")
    assert main(f"export reorg stride=2 --channels 4 --abi c {more}".split()) == 1
    assert message in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"] * 2


@pytest.mark.parametrize("name", OPERATORS)
def test_the_command_can_describe_every_operators_inputs(name):
    kernel = next(OPERATORS[name].variants())
    forward = getattr(kernel, "forward", kernel)
    specs = dict(zip((x.name for x in forward.inputs), forward.example_specs(2), strict=True))
    shapes = {key: spec.shape for key, spec in specs.items() if name.startswith("deform")}
    dtype = "uint8" if "quantized" in name else "float32"
    assert kernel.outputs(*kernel_inputs(kernel, 48, dtype, shapes))
    if shapes:
        with pytest.raises(ValueError, match="give --shape"):
            kernel_inputs(kernel, 48, dtype)


def test_the_c_example(tmp_path):
    make = ["make", "-f", EXAMPLES / "Makefile", f"PYTHON={sys.executable}", "pool_boxes"]
    subprocess.run(make, cwd=tmp_path, check=True)
    printed = subprocess.check_output([tmp_path / "pool_boxes"]).split()
    ramp = np.float32(10 * np.arange(8)[:, None] + np.arange(8))[None, None]
    expected = reference(
        "roi_align", ramp, [[0, 4, 4, 20, 20], [0, 10, 2, 30, 14]], 2, 0.25, 2, True
    )
    np.testing.assert_allclose(np.float32(printed), expected.ravel(), atol=1e-4)
