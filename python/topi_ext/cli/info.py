"""topi-ext info"""

import argparse
import platform
from importlib import metadata

from tvm.target import codegen

from topi_ext.library.cache_folder import cache_folder
from topi_ext.runtime import host, toolkit
from topi_ext.schedules.cpu import machine

_PACKAGES = ("topi-ext", "apache-tvm", "apache-tvm-ffi", "numpy")
_OPTIONAL = ("torch", "torchvision", "onnx", "onnxruntime", "openvino", "xgboost", "xgboost-cpu")
_VECTOR_FEATURES = ("sse4.2", "avx", "avx2", "fma", "f16c", "avx512f", "neon", "sve")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """There are none."""


def software() -> dict[str, str]:
    installed = {package.name: package.version for package in metadata.distributions()}
    return {
        "python": platform.python_version(),
        **{name: installed[name] for name in (*_PACKAGES, *_OPTIONAL) if name in installed},
        "llvm": str(codegen.llvm_version_major()),
    }


def hardware() -> dict[str, str]:
    target = host.cpu_target()
    features = codegen.llvm_get_cpu_features(target)
    return {
        "cpu": f"{target.attrs['mcpu']} ({platform.machine()})",
        "cpu features": " ".join(name for name in _VECTOR_FEATURES if name in features),
        "vector width": f"{machine.vector_lanes(target, 'float32') * 32} bits",
        "threads": str(host.cores()),
    }


def run(arguments: argparse.Namespace) -> None:
    kernels = list(cache_folder().glob("*.ll"))
    size = sum(path.stat().st_size for path in kernels) / 2**20
    stored = f"{cache_folder()} ({len(kernels)} kernels, {size:.1f} MiB)"
    facts = {**software(), **hardware(), "kernel cache": stored, "cuda": toolkit.status()}
    for name, value in facts.items():
        print(f"{name:16}{value}")
