"""Pack every kernel, compiled, with its inputs, its answers and a runner, into one archive."""

import argparse
import concurrent.futures
import hashlib
import importlib.metadata
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import tvm
from cases import calls, checks, models, timings
from rich.progress import track

import topi_ext
from topi_ext.core.spec import Spec
from topi_ext.relax import get_pipeline
from topi_ext.runtime import build, contract
from topi_ext.schedules.lowering.addresses import by_address
from topi_ext.testing import emulation, nvcc
from topi_ext.testing.emulation.models import model_parts

HERE = Path(__file__).parent
MOST_BYTES = 30 * 10**6
CACHES = shutil.ignore_patterns("__pycache__")


class Kit:
    """A folder that is being filled. Equal arrays and equal kernels are stored once."""

    def __init__(self, folder, arch, compilers):
        self.folder, self.compilers, self.rehearses = folder, compilers, arch == "cpu"
        arch = "sm_90" if self.rehearses else arch
        self.target = tvm.target.Target({"kind": "cuda", "arch": arch, "host": "llvm"})
        self.kernels, self.compiling = {}, {}
        for name in ("arrays", "kernels"):
            (folder / name).mkdir(parents=True)

    def array(self, array):
        name = f"arrays/{hashlib.sha256(array.tobytes()).hexdigest()[:16]}"
        (self.folder / name).write_bytes(array.tobytes())
        return {"file": name, "shape": array.shape, "dtype": array.dtype.name}

    def kernel(self, operator, specs, tiles=None):
        """The operator's name, and the file that stands for `build.device_kernel`'s result."""
        if operator.inputs[0].kind == "bits":
            specs = [Spec(specs[0].shape, contract.bits_dtype("data", np.dtype(specs[0].dtype)))]
        key = (operator, build.family_of(operator, specs), tiles)
        if key not in self.kernels:
            name = self.kernels[key] = f"kernels/{len(self.kernels)}"
            func = build.scheduled_func(operator, operator.generalise(specs), self.target, tiles)
            if self.rehearses:
                self._add(name, *emulation.host_and_unit(by_address(func, operator), self.target))
            else:
                with self.target, nvcc.keeping_source():
                    module = tvm.tirx.build(by_address(func, operator), self.target)
                self._add(name, module, nvcc.cuda_source(module))
        return operator.name, self.kernels[key]

    def model(self, mod):
        """The same for a Relax module, under the name "model"."""
        name = self.kernels[object()] = f"kernels/{len(self.kernels)}"
        if self.rehearses:
            module, _, unit = model_parts(mod, self.target)
            self._add(name, module, unit)
        else:
            with nvcc.keeping_source():
                built = tvm.compile(mod, self.target, relax_pipeline=get_pipeline(self.target))
            self._add(name, built.mod, nvcc.cuda_source(built))
        return "model", name

    def _add(self, name, module, source):
        """Write the host's code, and start compiling the device's."""
        module.export_library(str(self.folder / f"{name}.so"))
        emulated = emulation.compiler.write_library, source, self.folder / f"{name}.emulated.so"
        job = emulated if self.rehearses else (self._compile, source, name)
        self.compiling[name] = self.compilers.submit(*job)

    def _compile(self, source, name):
        (self.folder / f"{name}.fatbin").write_bytes(nvcc.fatbin(source, self.target.attrs["arch"]))


def pack_cases(kit, chosen):
    """The cases that build, and a line for each that does not."""
    cases, failures = [], []
    for name, pack, details in track(chosen, "build"):
        try:
            cases.append({"name": name, **pack(kit, *details)})
        except Exception as error:
            failures.append(f"{name}: {error!r:.300}")
    for case in track(cases.copy(), "compile"):
        if errors := [e for _, name in case["kernels"] if (e := kit.compiling[name].exception())]:
            failures.append(f"{case['name']}: {errors[0]!r:.300}")
            cases.remove(case)
    return cases, failures


def add_runtime(folder, python):
    """The runner, our package, and the little of TVM that loads a kernel."""
    for script in ("run.py", "worker.py", "package.py", "scenes.py"):
        shutil.copy(HERE / script, folder)
    vendor, source = folder / "vendor", Path(tvm.__file__).parent
    shutil.copytree(Path(topi_ext.__file__).parent, vendor / "topi_ext", ignore=CACHES)
    for package, module in (("apache_tvm_ffi", "tvm_ffi"), ("ml_dtypes", "ml_dtypes")):
        found = importlib.metadata.distribution(package)
        if python == "{}.{}".format(*sys.version_info):
            for name in (module, f"{package}-{found.version}.dist-info"):
                shutil.copytree(found.locate_file(name), vendor / name, ignore=CACHES)
        else:
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
            options = ["--only-binary=:all:", f"--python-version={python}", f"--target={vendor}"]
            subprocess.run([*pip, *options, f"{package}=={found.version}"], check=True)
    for name in ("lib/libtvm_runtime.so", "lib/libtvm_runtime_cuda.so", "LICENSE", "NOTICE"):
        shutil.copy(source / name, vendor)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path, help="the .tar.xz file to write")
    parser.add_argument("--arch", default="sm_90", help="the oldest GPU; or cpu, to rehearse")
    parser.add_argument("--python", default="3.12", help="the version on the GPU's host")
    parser.add_argument("--spread", type=int, default=4, help="other tiles to time per workload")
    parser.add_argument("--only", type=re.compile, default="", help="a pattern for cases' names")
    arguments = parser.parse_args()
    if not re.fullmatch(r"cpu|sm_\d+[a-z]?", arguments.arch):
        parser.error(f"--arch must be like sm_90, or cpu; got {arguments.arch}")
    offered = (*calls(), *models(), *checks(), *timings(arguments.spread))
    chosen = [c for c in offered if arguments.only.search(c[0])]
    if not chosen:
        parser.error("--only matches no case")

    arguments.archive.parent.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory() as scratch,
        concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as compilers,
    ):
        kit = Kit(Path(scratch, "gpu-kit"), arguments.arch, compilers)
        add_runtime(kit.folder, arguments.python)
        cases, failures = pack_cases(kit, chosen)
        device = "cpu" if kit.rehearses else "cuda"
        manifest = {"device": device, "arch": arguments.arch, "cases": cases}
        (kit.folder / "manifest.json").write_text(json.dumps(manifest))
        with tarfile.open(arguments.archive, "w:xz") as archive:
            archive.add(kit.folder, kit.folder.name)
    size = arguments.archive.stat().st_size
    print(f"{arguments.archive}: {len(cases)} cases, {size / 1e6:.1f} MB")
    print("On the GPU's host, unpack it and run: python gpu-kit/run.py")
    if failures:
        sys.exit("\n".join(["These did not build, and are left out:", *failures]))
    if size > MOST_BYTES:
        sys.exit(f"The archive is over {MOST_BYTES // 10**6} MB: lower --spread")


if __name__ == "__main__":
    main()
