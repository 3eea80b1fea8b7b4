"""topi-ext export"""

import argparse
import contextlib
import dataclasses
from fractions import Fraction
from typing import Any

from topi_ext.cli import compile, options, shipping
from topi_ext.core.operator import OPERATORS, Operator
from topi_ext.runtime import database, export, plain_c

_RESERVED = ("_library_bin", "_library_ctx", "_metadata_", "_doc_")
_DTYPES = ("float16", "bfloat16", "float32", "float64", "int8", "uint8", "int16", "int32", "int64")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Example: topi-ext export roi_align pooled_size=7,7 spatial_scale=1/4 aligned=true "
        "--channels 256 -o roi_align.so"
    )
    parser.add_argument("operator", choices=sorted(OPERATORS))
    parser.add_argument(
        "settings",
        nargs="*",
        type=setting,
        metavar="NAME=VALUE",
        help="the arguments of the operator's Python function, after its arrays",
    )
    parser.add_argument(
        "--channels",
        type=options.count,
        metavar="C",
        help="the feature map's channels; all other extents are read at run time",
    )
    parser.add_argument(
        "--shape",
        type=compile.shape,
        action="append",
        default=[],
        metavar="INPUT=256,64,3,3",
        help="for an input with other sizes that are compiled in, such as a weight",
    )
    parser.add_argument("--dtype", choices=_DTYPES, default="float32", help="the feature map's")
    parser.add_argument("--name", help="the exported function's name (default: the operator's)")
    shipping.add_arguments(parser)


def setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, got {text!r}")
    values = tuple(_value(part) for part in value.split(",") if part)
    return name, values[0] if values and "," not in value else values


def _value(text: str) -> Any:
    for parse in (int, float, lambda ratio: float(Fraction(ratio))):
        with contextlib.suppress(ValueError, ArithmeticError):
            return parse(text)
    return {"true": True, "false": False, "none": None}.get(text.lower(), text)


def configured(name: str, settings: dict[str, Any]) -> Operator:
    fields = {field.name: field for field in dataclasses.fields(OPERATORS[name])}
    for given in settings:
        if given not in fields:
            raise ValueError(f"{name} has no setting {given!r}; it has {', '.join(fields)}")
    for field in fields.values():
        if field.default is dataclasses.MISSING and field.name not in settings:
            raise ValueError(f"{name} needs {field.name}=VALUE")
    return OPERATORS[name](**settings)


def run(arguments: argparse.Namespace) -> None:
    operator = configured(arguments.operator, dict(arguments.settings))
    name = arguments.name or operator.name
    if not (name.isascii() and name.isidentifier()):
        raise ValueError(f"--name must be letters, digits and underscores, got {name!r}")
    if name.startswith(_RESERVED):
        raise ValueError(f"--name {name} is reserved: TVM's loader gives it another meaning")
    inputs = export.kernel_inputs(
        operator, arguments.channels, arguments.dtype, dict(arguments.shape)
    )
    outputs = operator.outputs(*inputs)
    tuned = database.use(arguments.database) if arguments.database else contextlib.nullcontext()
    if arguments.abi == "c":
        target, path = shipping.parse_target(arguments.target), arguments.output
        compiler = plain_c.checked_compiler(path, target, arguments.cc)
        with tuned, shipping.step(f"cannot compile {operator.name}"):
            interface = plain_c.save(operator, inputs, target, name, path, compiler)
        print(f"wrote {path} and {path.with_suffix('.h')}: {interface.prototype()}")
        return
    target = shipping.checked_target(arguments)
    with tuned, shipping.step(f"cannot compile {operator.name}"):
        module = export.build_kernel(operator, inputs, target, name)
    with shipping.step(f"cannot write {str(arguments.output)!r}"):
        export.save(module, target, arguments.output, arguments.cc)
    labels = [expected.name for expected in operator.inputs] + ["out"] * len(outputs)
    parameters = (
        f"{label}: {spec.dtype}[{', '.join(map(str, spec.shape))}]"
        for label, spec in zip(labels, (*inputs, *outputs), strict=True)
    )
    print(f"wrote {arguments.output}: {name}({', '.join(parameters)})")
