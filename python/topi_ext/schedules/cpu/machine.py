"""What the CPU schedules need to know about a target."""

import tvm
from tvm.target import Target, codegen


def vector_lanes(target: Target, dtype: str) -> int:
    """How many elements fill one vector register. 128 bits is the least that we assume."""
    # TVM's llvm_get_vector_width answers 512 for CPUs that have only AVX2.
    widths = {"avx512f": 512, "avx": 256} if is_x86(target) else {}
    bits = next((n for f, n in widths.items() if codegen.llvm_cpu_has_features(f, target)), 128)
    return max(bits // max(tvm.DataType(dtype).bits, 8), 1)


def is_x86(target: Target) -> bool:
    triple = str(target.attrs.get("mtriple", "")) or codegen.llvm_get_system_triple()
    return triple.startswith("x86_64")


def features(target: Target) -> set[str]:
    """By LLVM's names."""
    return {*map(str, codegen.llvm_get_cpu_features(target))}


def cores(target: Target) -> int:
    """The target's `num-cores`. Without it we plan for a desktop."""
    return int(target.attrs.get("num-cores", 8))


def vector_registers(target: Target) -> int:
    return 16 if is_x86(target) and vector_lanes(target, "float32") < 16 else 32
