"""Whole models as C libraries, from C programs: here, under valgrind, and on aarch64 under qemu."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from c_programs import MACHINES, run_detect, run_program
from graphs import model

import topi_ext
from topi_ext.cli import main
from topi_ext.models.reference import Reference
from topi_ext.testing import small_models

ROOT = Path(__file__).parents[2]
FEEDS = {"images": small_models.picture()}
#: A loop, a branch, a gather that may fail, and a size that only the run knows.
BODY = """total, rows = Loop<
    body = b (int64 i, bool c, float[n,4] s) => (bool d, float[n,4] t, float[4] u) {
        d = Identity(c) t = Add(s, x) u = Gather(t, row) }>(trips, , x)
    y = If<then_branch = p () => (a) { a = MatMul(total, weight) },
           else_branch = q () => (e) { e = Neg(total) }>(flag)
    z = Expand(x, shape)"""
INPUTS = "float[n,4] x, int64 trips, int64 row, bool flag, int64[3] shape"


def compile_to(folder, proto, output, *options, machine="host"):
    onnx.save(proto, folder / "model.onnx")
    arguments = ["--abi=c", f"--target={MACHINES[machine][0]}", "-o", str(folder / output)]
    assert main(["compile", str(folder / "model.onnx"), *arguments, *options]) == 0


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")
    flow = model(INPUTS, BODY, "y, rows, z", weight=np.eye(4, dtype="float32") * 2)
    onnx.helper.set_model_props(flow, {"names": '{0: "cät"} */ \\', "stride": "32"})
    compile_to(folder, flow, "flow.o", machine="valgrind")
    compile_to(folder, small_models.yolo(), "libyolo.a", machine="valgrind")
    return folder


@pytest.mark.parametrize(("name", "machine"), [("yolo", "host"), ("two_stage", "aarch64")])
def test_the_example_gives_onnxruntimes_detections(name, machine, tmp_path):
    proto = small_models.DETECTORS[name]()
    compile_to(tmp_path, proto, "detector.a", machine=machine)
    reference = Reference(proto)
    results = run_detect(tmp_path, machine, FEEDS["images"], reference.run(FEEDS))
    assert len(results[0]) > 2 and reference.disagreement(FEEDS, results) is None


def test_the_page_shows_the_examples_and_cmake_builds_them(tmp_path):
    page, source = (ROOT / "docs/c.md").read_text(), (ROOT / "examples/detect.c").read_text()
    assert source[source.index("#include") :] in page
    assert (ROOT / "examples/CMakeLists.txt").read_text().partition("\n")[2] in page
    onnx.save(model("float[1,1,1,2] x", "y = Neg(x)"), tmp_path / "a model.onnx")
    found = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for step in (
        ["-S", ROOT / "examples", "-B.", f"-DMODEL={tmp_path}/a model.onnx"],
        ["--build", "."],
    ):
        subprocess.run(["cmake", *step], cwd=tmp_path, env=found, check=True)
    np.float32([1, -2]).tofile(tmp_path / "x")
    assert subprocess.check_output(["./detect", "x", *"1112"], cwd=tmp_path) == b"y: -1 2\n"


FAILURES = r"""
#include <stdio.h>
#include "flow.h"
#include "libyolo.h"

/* The linker sends the library's allocations here, and number `fails` of them fails. */
static int fails = -1;
int __real_posix_memalign(void**, size_t, size_t);
int __wrap_posix_memalign(void** block, size_t alignment, size_t bytes) {
  return fails-- == 0 ? 12 : __real_posix_memalign(block, alignment, bytes);
}

static float x[9] = {0, 1, 2, 3, 4, 5, 6, 7, 8};
static int64_t trips = 5, row = 1, shape[3] = {3, 1, 1};
static char flag = 1;
static topi_ext_tensor out[flow_outputs], in[flow_inputs] = {
    {x + 1, 2, {2, 4}}, {&trips, 0, {0}}, {&row, 0, {0}}, {&flag, 0, {0}}, {shape, 1, {3}}};

static void show(flow* own) {
  int status = flow_run(own, in, out);
  if (status) printf("%d %s\n", status, flow_error());
  else printf("%g %d %g\n", *(float*)out[0].data, (int)out[1].shape[0], *(float*)out[2].data);
}

int main(void) {
  flow* own = flow_create(2);
  yolo* other = yolo_create(2);
  int refused = 0, status;
  show(own);
  in[0].shape[1] = 3, show(own), in[0].shape[1] = 4;
  in[0].rank = 99, show(own), in[0].rank = 2;
  in[0].data = NULL, show(own), in[0].data = x + 1;
  row = 2, show(own), row = 1;
  shape[0] = 1LL << 36, show(own), shape[0] = 3;
  flag = 0, trips = 0, show(own), flag = 1, trips = 5;
  in[0] = out[0], show(own), in[0].data = x + 1;
  printf("%d %d\n", flow_run(NULL, in, out), !flow_create(-1));
  do {
    flow_destroy(own), own = flow_create(1), fails = refused++;
  } while ((status = flow_run(own, in, out)) == 2 && !flow_run(own, in, out));
  printf("%d %d\n", status, refused > 5), fails = -1;
  for (int n = 0; flow_metadata_key(n); n++)
    printf("%s=%s\n", flow_metadata_key(n), flow_metadata(flow_metadata_key(n)));
  const topi_ext_port* images = yolo_input(0);
  printf("%s %s %d %d %s %d\n", images->name, images->dtype, (int)images->shape[1],
         (int)images->shape[2], images->size_names[2], !yolo_input(1) && !yolo_metadata("no"));
  flow_destroy(own), yolo_destroy(other), yolo_destroy(NULL);
  return 0;
}
"""


def test_two_models_in_one_program_fail_cleanly(libraries):
    more = "flow.o", "libyolo.a", "-Wl,--wrap=posix_memalign"
    lines = run_program(FAILURES, libraries, "valgrind", more).decode().splitlines()
    assert lines[4].startswith("1 ") and "Gather" in lines.pop(4)
    assert lines == [
        "12 5 1",
        "1 x must have shape (n, 4), got (2, 3)",
        "1 the rank of x must be from 0 to 8, got 99",
        "1 the data of x is NULL",
        "2 a tensor of shape (68719476736, 2, 4) is too large for the memory",
        "-1 0 1",
        "-12 5 -1",
        "1 1",
        "0 1",
        'names={0: "cät"} */ \\',
        "stride=32",
        "images float32 3 -1 height 1",
    ]


CALLERS = r"""
#include <pthread.h>
#include <stdio.h>
#include "libyolo.h"

static float pixels[3 * 96 * 96];

static void* call(void* sum) {
  topi_ext_tensor image = {pixels, 4, {1, 3, 96, 96}}, found[yolo_outputs];
  yolo* own = yolo_create(THREADS);
  for (int run = 0; run < 2 && !yolo_run(own, &image, found); run++)
    for (int n = 0; n < found[1].shape[0]; n++) *(float*)sum += ((float*)found[1].data)[n];
  yolo_destroy(own);
  return NULL;
}

int main(void) {
  pthread_t callers[4];
  float sums[4] = {0};
  for (int n = 0; n < 3 * 96 * 96; n++) pixels[n] = n * n % 251 / 251.f;
  for (int n = 0; n < 4; n++) pthread_create(callers + n, NULL, call, sums + n);
  for (int n = 0; n < 4; n++) pthread_join(callers[n], NULL), printf("%a\n", sums[n]);
  return 0;
}
"""


@pytest.mark.parametrize(
    ("machine", "threads"), [("valgrind", 6), ("helgrind", 1), ("helgrind", 6)]
)
def test_four_callers_at_once(machine, threads, libraries):
    source = CALLERS.replace("THREADS", str(threads))
    (total,) = set(run_program(source, libraries, machine, ["libyolo.a"]).split())
    assert float.fromhex(total.decode()) > 1


def test_a_damaged_archive_makes_no_detector(libraries, tmp_path):
    content = bytearray((libraries / "libyolo.a").read_bytes())
    start = content.index(b"topi-ext weights") + 64
    content[start : start + 4096] = bytes(4096)
    (tmp_path / "k.a").write_bytes(content)
    source = f"""#include <stdio.h>
        #include "{libraries}/libyolo.h"
        int main(void) {{ return yolo_create(1) || puts(yolo_error()) < 0; }}"""
    assert b"is damaged" in run_program(source, tmp_path)


def test_a_shared_library_needs_only_libc_and_libm(tmp_path, capsys):
    proto = model("float[n,3] x", "y = Sin(x)")
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "*/ #error ??/"
    compile_to(tmp_path, proto, "lib9-sines.so", "--check")
    assert "model_9_sines_run(" in capsys.readouterr().out
    listed = subprocess.check_output(["readelf", "-d", tmp_path / "lib9-sines.so"], text=True)
    needed = [line.rpartition("[")[2] for line in listed.splitlines() if "NEEDED" in line]
    assert needed and all(x.startswith(("libc.", "libm.", "libpthread.", "ld-")) for x in needed)
    assert b"TVM" not in subprocess.check_output(["nm", "-D", tmp_path / "lib9-sines.so"])
    for language in ("-xc", "-xc++"):
        strict = ["-Wall", "-pedantic", "-Werror", "-fsyntax-only", language]
        subprocess.run(["cc", *strict, "lib9-sines.h"], cwd=tmp_path, check=True)
    subprocess.run(["strip", tmp_path / "lib9-sines.so"], check=True)
    assert not topi_ext.load_model(tmp_path / "lib9-sines.so").run(None, {"x": [[0] * 3]})[0].any()


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("--abi c -o k.tar", ".so, .a, .o"),
        ("--abi c -o k.a --target cuda", "for a CPU"),
        ("--abi c -o k.a --cc no-such-cc", "no-such-cc was not found"),
        ("--abi c -o k.a --name a-b", "cannot be the name"),
        ("--abi c -o k.a --name pthread", "cannot be a name in C"),
        ("--abi c -o k.a --name int", "cannot be a name in C"),
        ("-o k.so --name k", "only a C library has a name"),
    ],
)
def test_refusals_leave_earlier_files_whole(more, message, tmp_path, monkeypatch, capsys):
    onnx.save(model("float[2] x", "y = Neg(x)"), tmp_path / "m.onnx")
    monkeypatch.chdir(tmp_path)
    for name in ("k.a", "k.h"):
        Path(name).write_text("earlier")
    assert main(f"compile m.onnx {more}".split()) == 1
    assert message in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.glob("[k.]*")] == ["earlier"] * 2


@pytest.mark.parametrize(
    ("target", "emulator", "old", "new"),
    [
        ("x86-64-v3", "qemu-x86_64", "Nehalem", "Haswell"),
        ("cortex-a76", "qemu-aarch64", "cortex-a53", "cortex-a76"),
    ],
)
def test_a_target_by_name_refuses_an_older_cpu(target, emulator, old, new, tmp_path):
    topi_ext.compile_model(model("float[1,1,1,64] x", "y = Exp(x)"), target=target).save(
        tmp_path / "detector.a", abi="c"
    )
    compiler = "aarch64-linux-gnu-gcc" if "aarch64" in emulator else "cc"
    build = [compiler, "-static", "-I.", ROOT / "examples/detect.c", "detector.a", "-lm"]
    subprocess.run(build, cwd=tmp_path, check=True)
    np.zeros(64, "float32").tofile(tmp_path / "x")
    refused, done = (
        subprocess.run(
            [emulator, "-cpu", cpu, "./a.out", "x", *"111", "64"], cwd=tmp_path, capture_output=True
        )
        for cpu in (old, new)
    )
    assert refused.returncode == 1 and b"instructions that this CPU lacks" in refused.stderr
    assert done.stdout == b"y:" + b" 1" * 64 + b"\n"
