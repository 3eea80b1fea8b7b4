"""Writing compiled code to a file that needs only TVM's runtime."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import tvm
from tvm.support import cc
from tvm.target import Target

from topi_ext.compute.sampling.gradient import Gradient
from topi_ext.core import checks
from topi_ext.core.operator import Operator
from topi_ext.core.spec import Input, Spec
from topi_ext.library import seal
from topi_ext.runtime import _compat, build, cache, features, llvm
from topi_ext.schedules.dispatch import scheduled
from topi_ext.schedules.kernel import Kernel

FORMATS = (".so", ".tar", ".o")


def check_place(path: Path, formats: Sequence[str]) -> None:
    if path.suffix not in formats:
        raise ValueError(f"the output's name must end in {', '.join(formats)}; got {str(path)!r}")
    if path.is_dir():
        raise IsADirectoryError(f"the output {str(path)!r} is a folder")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {str(path.parent)!r} for the output")


def foreign_processor(target: Target) -> str:
    """The target's processor, such as "aarch64", or "" if it is this machine's."""
    return "" if features.processor(target) == features.processor() else features.processor(target)


def check_output(path: Path, target: Target, linker: str | None = None) -> None:
    """Refuse, before anything is compiled, a file that could not be written."""
    check_place(path, FORMATS)
    if path.suffix != ".so":
        return
    if linker is None and (processor := foreign_processor(target)):
        raise ValueError(
            f"a .so for {processor} needs a cross linker: name one, as in "
            f"--cc {processor}-linux-gnu-g++, or write a .tar or .o and link it on the device"
        )
    if not (shutil.which(linker) if linker else cc.get_cc()):
        raise FileNotFoundError(
            f"a .so needs a linker, and {linker or 'a C++ compiler'} was not found: "
            "name one with --cc, or write a .tar or .o"
        )


@contextlib.contextmanager
def drafts_beside(path: Path) -> Iterator[Path]:
    """A folder from which a finished file can be renamed to `path`."""
    with tempfile.TemporaryDirectory(prefix=".topi-ext-", dir=path.resolve().parent) as folder:
        yield Path(folder)


def save(module: tvm.runtime.Module, target: Target, path: Path, linker: str | None = None) -> None:
    """`write`, for a library that refuses a CPU which cannot run it."""

    def guarded(code: tvm.runtime.Module) -> tvm.runtime.Module:
        if code.kind != "llvm" or not features.needed(target):
            return code
        return llvm.edited(code, lambda text: features.guarded(text, target))

    if module.kind == "llvm":
        return write(guarded(module), path, linker)
    # A model holds its code as an import, and cannot be copied.
    own = list(module.imports)
    llvm.set_imports(module, [*map(guarded, own)])
    try:
        write(module, path, linker)
    finally:
        llvm.set_imports(module, own)


def write(module: tvm.runtime.Module, path: Path, linker: str | None) -> None:
    """In the format that `path` names. A failure leaves an existing file whole."""
    options: dict[str, dict[str, Any]] = {
        ".so": {"options": ["-pthread", "-lm"], **({"cc": linker} if linker else {})},
        ".tar": {},
        ".o": {"fcompile": _OneObject()},
    }
    with drafts_beside(path) as folder:
        draft = folder / f"draft{path.suffix}"
        module.export_library(str(draft), **options[path.suffix])
        if path.suffix != ".tar":  # That is compressed, and so has a checksum of its own.
            seal.add_seal(draft)
        draft.replace(path.resolve())


class _OneObject:
    """Joins the code and the data that TVM packs beside it as LLVM IR, which takes no linker."""

    object_format = "ll"

    def __call__(self, output: str, files: Sequence[str]) -> None:
        code, *data = map(Path, files)
        with code.open("ab") as joined:
            for part in data:
                with part.open("rb") as lines:
                    joined.writelines(line for line in lines if line.startswith(b"@"))
        _compat.load_llvm(str(code)).write_to_file(output)


def kernel_inputs(
    operator: Operator,
    channels: int | None,
    dtype: str,
    shapes: Mapping[str, Sequence[int]] | None = None,
) -> tuple[Spec, ...]:
    """Inputs of every size, but for the maps' channels and dtype, and what `shapes` compile in."""
    if isinstance(operator, Gradient):
        given = kernel_inputs(operator.forward, channels, dtype, shapes)
        return operator.generalise([*operator.forward.outputs(*given), *given])
    specs, shapes = [], shapes or {}
    for name in shapes:
        checks.choice("an input", name, [expected.name for expected in operator.inputs])
    for expected, example in zip(operator.inputs, operator.example_specs(1), strict=True):
        own = example.dtype if expected.is_converted else dtype
        if expected.name in shapes:
            specs.append(Spec(tuple(shapes[expected.name]), own))
            checks.shape(expected.name, specs[-1], [dim or "size" for dim in expected.dims])
        elif _is_usual(expected):
            specs.append(Spec(example.shape, own))
        elif not any(dim and dim.startswith("height") for dim in expected.dims):
            raise ValueError(f"{operator.name} needs the shape of {expected.name}: give --shape")
        elif channels is None:
            raise ValueError(f"{operator.name} needs the number of channels of {expected.name}")
        else:
            specs.append(Spec((channels,) * len(expected.dims), dtype))
    return operator.generalise(specs)


def _is_usual(expected: Input) -> bool:
    """Whether its fixed sizes are always the same, as is the count of a grid's coordinates."""
    if expected.keeps_axes:
        return all(expected.dims[:-1])
    return expected.is_converted or all(expected.dims)


def build_kernel(
    operator: Operator, inputs: Sequence[Spec], target: Target, name: str, cached: bool = False
) -> tvm.runtime.Module:
    """A module with one function, `name`, which takes the inputs and then the outputs."""
    tuned = build.config_source.get()
    config = tuned(operator, inputs, target) if tuned else None
    kernel = Kernel.of(operator.prim_func(inputs))

    def compiled() -> tvm.runtime.Module:
        func = scheduled(kernel, target, config).with_attr("global_symbol", name)
        return build.compiled(tvm.IRModule({name: func}), target)

    if not cached:
        return compiled()
    return cache.cached(f"{name} {build.description(kernel, target, config)}", compiled)
