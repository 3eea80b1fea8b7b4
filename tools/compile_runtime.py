"""Compile the C runtime to the LLVM IR that the package ships: `make runtime`."""

import argparse
import re
import subprocess

from topi_ext.runtime import native

FLAGS = (
    *("--target=x86_64-linux-gnu", "-std=gnu11", "-O2", "-fPIC", "-Wall", "-Werror"),
    # Nothing here is hot, and all of this would tie the IR to a processor or to one LLVM.
    *("-fno-vectorize", "-fno-slp-vectorize", "-fno-unroll-loops", "-fno-stack-protector"),
    *("-fno-inline-functions", "-Xclang", "-disable-lifetime-markers"),
    *("-S", "-emit-llvm", "-o", "-"),
)


def portable(unit, code):
    """Without its target, metadata and numbered attributes, and with names of its own."""
    code = re.sub(r"(?m)^(;|!|target |source_filename|attributes ).*\n", "", code)
    code = re.sub(r"(?m),? ![\w.]+ !\d+| +; preds = .*$", "", code)
    code = re.sub(r"(?m)^(define .*) #\d+", r'\1 nounwind uwtable "plain"', code)
    code = re.sub(r" #\d+\b", "", code)
    code = re.sub(r"@(\.str|__const|switch\.|reltable\.)", rf"@{unit}.\1", code)
    for name in re.findall(r"(?m)^define internal [^@]*@(\w+)", code):
        code = re.sub(rf"@{name}\b", f"@{unit}.{name}", code)
    code = re.sub(r"%(struct|union)\.", rf"%{unit}.\1.", code)
    return re.sub(r"\n\n+", "\n\n", code)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clang", help="clang 15 or later")
    clang = parser.parse_args().clang
    for unit in native.UNITS:
        code = subprocess.check_output([clang, *FLAGS, f"{unit}.c"], cwd=native.FOLDER, text=True)
        native.generated(unit).write_text(f"{native.stamp(unit)}\n{portable(unit, code)}")


if __name__ == "__main__":
    main()
