"""Plain C exports, called from a C program that reads and writes their arrays as files."""

import ctypes
import itertools
import platform
import subprocess
from pathlib import Path

import numpy as np

from topi_ext.cli.shipping import parse_target
from topi_ext.core.spec import Spec
from topi_ext.runtime import plain_c

# Valgrind knows no AVX-512.
FOR_VALGRIND = "haswell" if platform.machine() == "x86_64" else "llvm"
VALGRIND = ["valgrind", "-q", "--error-exitcode=9", "--fair-sched=yes"]
#: For each processor: the target, the compiler, and what runs a program.
MACHINES = {
    "host": ("host", "cc", []),
    "aarch64": ("aarch64", "aarch64-linux-gnu-gcc", ["qemu-aarch64"]),
    "valgrind": (
        FOR_VALGRIND,
        "cc",
        [*VALGRIND, "--leak-check=full", "--errors-for-leak-kinds=all"],
    ),
    "helgrind": (FOR_VALGRIND, "cc", [*VALGRIND, "--tool=helgrind"]),
}

PROGRAM = """
#include <stdio.h>
#include <stdlib.h>
#include "k.h"

/* The tasks run backwards, since a parallel-for may take any order. */
static void backwards(void* pool, int count, void (*task)(void*, int), void* job) {{
  (void)pool;
  while (count--) task(job, count);
}}

int main(void) {{
  size_t bytes[] = {{{bytes}}};
  void* a[{count}];
  if ({on_pool}) k_set_threads({threads});
  else k_set_parallel_for(backwards, NULL, {threads});
  for (int n = 0; n < {count}; n++) a[n] = malloc(bytes[n]);
  for (int n = 0; n < {inputs}; n++) if (fread(a[n], 1, bytes[n], stdin) != bytes[n]) return 3;
  if (k({arguments})) return fputs(k_error(), stderr), 4;
  for (int n = {inputs}; n < {count}; n++) fwrite(a[n], 1, bytes[n], stdout);
  for (int n = 0; n < {count}; n++) free(a[n]);
  k_set_threads(1);
  return 0;
}}
"""


def export(operator, arrays, path, machine="host", name="k"):
    target, compiler, _ = MACHINES[machine]
    specs = operator.generalise([Spec.of(array) for array in arrays])
    return plain_c.save(operator, specs, parse_target(target), name, path, compiler)


def run_program(source, folder, machine="host", more=("k.a",), given=b"", words=()):
    _, compiler, runner = MACHINES[machine]
    (folder / "main.c").write_text(source)
    flags = [
        "-std=c99",
        "-Wall",
        "-Wextra",
        "-pedantic",
        "-Werror",
        *["-static"] * ("grind" not in machine),
    ]
    subprocess.run([compiler, *flags, "main.c", *more, "-lm", "-pthread"], cwd=folder, check=True)
    done = subprocess.run(
        [*runner, "./a.out", *words], cwd=folder, input=given, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def call_from_c(operator, arrays, folder, machine, threads=1, on_pool=False):
    interface = export(operator, arrays, folder / "k.a", machine)
    outputs = [np.empty(*spec) for spec in operator.outputs(*map(Spec.of, arrays))]
    sizes = {
        extent: size
        for spec, array in zip(interface.inputs.values(), arrays, strict=True)
        for extent, size in zip(spec.shape, array.shape, strict=True)
    }
    count = len(arrays) + len(outputs)
    source = PROGRAM.format(
        bytes=", ".join(str(array.nbytes) for array in (*arrays, *outputs)),
        count=count,
        inputs=len(arrays),
        threads=threads,
        on_pool=int(on_pool),
        arguments=", ".join(
            [*(f"a[{n}]" for n in range(count)), *(str(sizes[n]) for n in interface.sizes)]
        ),
    )
    written = run_program(source, folder, machine, given=b"".join(x.tobytes() for x in arrays))
    return _split(written, outputs)


def _split(written, outputs):
    starts = np.cumsum([0, *(x.nbytes for x in outputs)])
    return [
        np.frombuffer(written[start:], x.dtype, x.size).reshape(x.shape)
        for start, x in zip(starts, outputs, strict=False)
    ]


def run_detect(folder, machine, images, like):
    """The outputs of `examples/detect.c` with the folder's detector.a, shaped as `like` are."""
    source = (Path(__file__).parents[2] / "examples/detect.c").read_text()
    images.tofile(folder / "image.f32")
    words = ["image.f32", *map(str, images.shape)]
    lines = run_program(source, folder, machine, ["detector.a"], words=words).splitlines()
    return [
        np.array(line.rpartition(b":")[2].split()).astype(x.dtype).reshape(-1, *x.shape[1:])
        for line, x in zip(lines, like, strict=True)
    ]


class Tensor(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("rank", ctypes.c_int64), ("shape", ctypes.c_int64 * 8))


def from_c(path):
    """A model of one input, through the functions of its header."""
    create, run, output = (
        getattr(ctypes.CDLL(path), f"{path.stem}_{x}") for x in ("create", "run", "output")
    )
    create.restype, output.restype = ctypes.c_void_p, ctypes.POINTER(ctypes.c_char_p)
    detector = ctypes.c_void_p(create(0))
    dtypes = [np.dtype(x[1].decode()) for x in itertools.takewhile(bool, map(output, range(99)))]

    def call(images):
        images, results = np.ascontiguousarray(images), (Tensor * len(dtypes))()
        given = Tensor(images.ctypes.data, images.ndim, images.shape)
        assert run(detector, ctypes.byref(given), results) == 0
        arrays = [np.empty(x.shape[: x.rank], y) for x, y in zip(results, dtypes, strict=True)]
        for array, result in zip(arrays, results, strict=True):
            ctypes.memmove(array.ctypes.data, result.data, array.nbytes)
        return arrays

    return call


ANY_MODEL = """
#include <stdio.h>
#include <stdlib.h>
#include "detector.h"

int main(void) {{
  topi_ext_tensor inputs[] = {{{inputs}}}, outputs[{count}];
  size_t given[] = {{{given}}}, wanted[] = {{{wanted}}};
  detector* model = detector_create(2);
  for (size_t n = 0; n < sizeof given / sizeof *given; n++)
    if (fread(inputs[n].data = malloc(given[n]), 1, given[n], stdin) != given[n]) return 3;
  if (detector_run(model, inputs, outputs)) return fputs(detector_error(), stderr), 4;
  for (int n = 0; n < {count}; n++) fwrite(outputs[n].data, 1, wanted[n], stdout);
  return 0;
}}
"""


def run_model(folder, machine, inputs, like):
    """The outputs of the folder's detector.a, which have the shapes and types of `like`."""
    source = ANY_MODEL.format(
        inputs=", ".join(f"{{0, {x.ndim}, {{{str(list(x.shape))[1:-1]}}}}}" for x in inputs),
        count=len(like),
        given=", ".join(str(x.nbytes) for x in inputs),
        wanted=", ".join(str(x.nbytes) for x in like),
    )
    given = b"".join(x.tobytes() for x in inputs)
    return _split(run_program(source, folder, machine, ["detector.a"], given), like)
