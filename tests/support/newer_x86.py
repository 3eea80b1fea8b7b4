"""Running a model that was compiled for AVX-512 or VNNI on a CPU with AVX2, which qemu cannot do.

The compiler's LLVM IR stays as it is, but that each call of an instruction goes to a function that
does what Intel's manual says of it.
"""

import re

from topi_ext.runtime import features, host, llvm


def _picked(name, kind, count, first, step):
    lanes = ", ".join(f"i32 {first + n * step}" for n in range(count // step))
    vector = f"<{count} x {kind}>"
    return f"shufflevector {vector} {name}, {vector} poison, <{count // step} x i32> <{lanes}>"


def _dot(result, operands, widen):
    """Each lane gains the products of its own elements of the last two operands."""
    (lanes, total), (count, narrow) = result, operands[-1]
    terms, kind, f = count // lanes, f"<{lanes} x {total}>", "f" * (total == "float")
    lines = [
        f"%wide{n} = {how} <{count} x {narrow}> %x{len(operands) - 2 + n} to <{count} x {total}>"
        for n, how in enumerate(widen)
    ]
    lines.append(f"%products = {f}mul <{count} x {total}> %wide0, %wide1")
    last = "%x0" if len(operands) == 3 else "zeroinitializer"
    for n in reversed(range(terms)):
        lines.append(f"%term{n} = {_picked('%products', total, count, n, terms)}")
        lines.append(f"%sum{n} = {f}add {kind} {last}, %term{n}")
        last = f"%sum{n}"
    return [*lines, f"ret {kind} {last}"]


def _shuffle(index, entry):
    lines, last = [], "poison"
    for n in range(64):
        lines += [f"%i{n} = extractelement <64 x i8> {index}, i32 {n}", *entry(n)]
        lines.append(f"%all{n} = insertelement <64 x i8> {last}, i8 %entry{n}, i32 {n}")
        last = f"%all{n}"
    return [*lines, f"ret <64 x i8> {last}"]


def _in_own_sixteen(n):
    yield f"%low{n} = and i8 %i{n}, 15"
    yield f"%at{n} = add i8 %low{n}, {n // 16 * 16}"
    yield f"%found{n} = extractelement <64 x i8> %x0, i8 %at{n}"
    yield f"%cleared{n} = icmp slt i8 %i{n}, 0"
    yield f"%entry{n} = select i1 %cleared{n}, i8 0, i8 %found{n}"


def _in_two_tables(n):
    yield f"%at{n} = and i8 %i{n}, 63"
    yield from (f"%found{x}_{n} = extractelement <64 x i8> %x{x}, i8 %at{n}" for x in (0, 2))
    yield f"%bit{n} = and i8 %i{n}, 64"
    yield f"%first{n} = icmp eq i8 %bit{n}, 0"
    yield f"%entry{n} = select i1 %first{n}, i8 %found0_{n}, i8 %found2_{n}"


_WIDENED = r"""\1.low = zext \2 i16> \3 to \2 i32>
\1.high = shl \2 i32> \1.low, splat (i32 16)
\1 = bitcast \2 i32> \1.high to \2 float>"""
BODIES = {
    "vpdpbusd": lambda *types: _dot(*types, ("zext", "sext")),
    "vpdpwssd": lambda *types: _dot(*types, ("sext", "sext")),
    "pmaddw.d": lambda *types: _dot(*types, ("sext", "sext")),
    "dpbf16ps": lambda *types: _dot(*types, ("fpext", "fpext")),
    "pshuf.b": lambda *_: _shuffle("%x1", _in_own_sixteen),
    "vpermi2var.qi": lambda *_: _shuffle("%x1", _in_two_tables),
}


def _defined(declaration):
    result, *operands = [(int(n), x) for n, x in re.findall(r"<(\d+) x (\w+)>", declaration[0])]
    params = ", ".join(f"<{n} x {kind}> %x{place}" for place, (n, kind) in enumerate(operands))
    body = "\n".join(BODIES[declaration[2]](result, operands))
    header = f"<{result[0]} x {result[1]}> @llvm.x86.{declaration[1]}({params})"
    return f"define internal {header} {'noinline' * (result[1] == 'i8')} {{\n{body}\n}}"


def emulate(monkeypatch):
    """From now on a model for any x86 CPU runs here. The list gains each one's real assembly."""
    with_check, assembly = features.with_check, []

    def for_this_cpu(code, target):
        assembly.append(llvm.parsed(code).inspect_source("asm"))
        if features.present() >= {*features.needed(target)}:
            return with_check(code, target)
        code = re.sub(r"(?m)^declare .*@llvm\.x86\.(avx512\w*\.(.*)\.\d+)\(.*", _defined, code)
        code = code.replace("@llvm.x86.avx512", "@emulated.avx512")
        # Without the instructions, LLVM would call a library to move a bfloat: here it is bits.
        code = re.sub(r"(%\w+) = fpext (<\d+ x) bfloat> (%\w+) to .*", _WIDENED, code)
        code = re.sub(r"\bbfloat\b", "i16", code)
        code = re.sub(r' "target-features"="[^"]*"', "", code)
        code = code.replace(str(target.attrs["mcpu"]), "x86-64-v3")
        return with_check(code, host.cpu_target())

    monkeypatch.setattr(features, "with_check", for_this_cpu)
    monkeypatch.setattr(host, "check_can_run", lambda target: None)
    return assembly
