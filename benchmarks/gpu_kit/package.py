"""topi_ext on a host with no compiler. All its host code runs, on the kit's kernels."""

import contextlib
import ctypes
import importlib
import importlib.machinery
import os
import sys
from pathlib import Path
from types import SimpleNamespace

HERE = Path(__file__).resolve().parent
#: The package imports these, and a call on torch's CUDA tensors never uses them.
ABSENT = ("tvm", "platformdirs", "psutil", "rich")


class Absent(type):
    """Any name in a module that is not there: enough to subclass, to annotate and to decorate."""

    def __getattr__(cls, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return Absent(name, (), {})

    def __call__(cls, *arguments, **keywords):
        return cls


class AbsentModules:
    def find_spec(self, name, path, target=None):
        if name.partition(".")[0] in ABSENT:
            return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        module.__getattr__ = lambda name: getattr(Absent(module.__name__, (), {}), name)


class Package:
    def __init__(self, torch, on_gpu):
        sys.path.insert(0, str(HERE / "vendor"))
        os.environ["TVM_FFI_DISABLE_TORCH_C_DLPACK"] = "1"  # It would start a C++ build.
        self.ffi, self.on_gpu = importlib.import_module("tvm_ffi"), on_gpu
        ctypes.CDLL(str(HERE / "vendor/libtvm_runtime.so"), ctypes.RTLD_GLOBAL)
        self.ffi.register_global_func("tvm_callback_cuda_compile", self._compiled)
        sys.meta_path.insert(0, AbsentModules())
        importlib.import_module("topi_ext.ops")
        self.runtime, self.files, self.loading = sys.modules["topi_ext.runtime"], {}, None
        self.runtime.toolkit.target = lambda index: None
        self.runtime.build.device_kernel = self._kernel
        if on_gpu:
            ctypes.CDLL(str(HERE / "vendor/libtvm_runtime_cuda.so"))
        else:
            self._take_the_cpu_for_a_gpu(torch)

    def serve(self, kernels):
        """From now on calls get these files, by the operator's name."""
        self.files = dict(kernels)
        self.runtime.launch.prepare.cache_clear()
        self.runtime.cuda._repeats.cache_clear()

    def _kernel(self, operator, *_):
        return self._load(operator.name)

    def _load(self, name):
        self.loading = HERE / self.files[name]
        module = self.ffi.load_module(f"{self.loading}.so")
        if not self.on_gpu:
            # A model holds the host's code as an import.
            host = module.imports[0] if name == "model" else module
            host.import_module(self.ffi.load_module(f"{self.loading}.emulated.so"))
        return module

    def model(self):
        """The case's `main`, in a virtual machine with TVM's pooled allocator."""
        machine, cpu, cuda, pooled = self._load("model")["vm_load_executable"](), 1, 2, 2
        machine["vm_initialization"](*[cuda, 0, pooled] * self.on_gpu, cpu, 0, pooled)
        return machine["main"]

    def _compiled(self, source):
        """TVM asks for machine code as it loads a library, and nvcc has made that already."""
        return Path(f"{self.loading}.fatbin").read_bytes()

    def _take_the_cpu_for_a_gpu(self, torch):
        class HostTensors(self.runtime.devices.TorchArrays):
            def __init__(self, index):
                super().__init__(index)
                self.place = torch.device("cpu")

        self.runtime.devices.TorchArrays = HostTensors
        self.runtime.arrays.on_cpu = lambda array: not isinstance(array, torch.Tensor)
        self.runtime.cuda._place = lambda array: "cuda:0"
        self.runtime.cudart.set_device = lambda index: None
        torch.cuda.current_device = lambda: 0
        torch.cuda.current_stream = lambda index: SimpleNamespace(cuda_stream=0)
        torch.cuda.Stream, torch.cuda.stream = object, contextlib.nullcontext
        torch.cuda.synchronize = lambda: None
