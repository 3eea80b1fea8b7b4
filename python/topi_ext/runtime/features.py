"""The instruction sets that a CPU really has, and the code with which a library asks for them.

A CPU's name is no guide, since a virtual machine may hide some of them. The names are LLVM's.
"""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

from tvm.target import Target, codegen

from topi_ext.runtime import llvm


class _Word(NamedTuple):
    """Where a CPU tells of some features, and each one's bit there."""

    #: On x86, CPUID's leaf, sub-leaf and register. On Arm, `getauxval`'s key.
    place: tuple[int, ...]
    bits: dict[str, int]
    #: The registers that the system must save too, as bits of x86's XCR0.
    state: int = 0


_EAX, _EBX, _ECX, _EDX = range(4)
_YMM, _ZMM, _APX, _EXTENDED = 0x6, 0xE6, 0x80000, 0x80000001


def _avx512(**bits: int) -> dict[str, int]:
    return {f"avx512{name}": bit for name, bit in bits.items()}


#: Those that LLVM may use unasked. Others, such as AES, never stand in our code.
_WORDS = {
    "x86_64": (
        _Word((1, 0, _ECX), {"sse3": 0, "ssse3": 9, "cx16": 13, "sse4.1": 19, "sse4.2": 20}),
        _Word((1, 0, _ECX), {"movbe": 22, "popcnt": 23}),
        _Word((1, 0, _ECX), {"fma": 12, "avx": 28, "f16c": 29}, _YMM),
        _Word((7, 0, _EBX), {"bmi": 3, "bmi2": 8}),
        _Word((7, 0, _EBX), {"avx2": 5}, _YMM),
        _Word((7, 0, _EBX), _avx512(f=16, dq=17, ifma=21, cd=28, bw=30, vl=31), _ZMM),
        _Word((7, 0, _ECX), {"gfni": 8}),
        _Word((7, 0, _ECX), _avx512(vbmi=1, vbmi2=6, vnni=11, bitalg=12, vpopcntdq=14), _ZMM),
        _Word((7, 0, _EDX), _avx512(fp16=23), _ZMM),
        _Word((7, 1, _EAX), {"avxvnni": 4, "avxifma": 23}, _YMM),
        _Word((7, 1, _EAX), _avx512(bf16=5), _ZMM),
        _Word((7, 1, _EDX), {"avxvnniint8": 4, "avxneconvert": 5, "avxvnniint16": 10}, _YMM),
        _Word((7, 1, _EDX), {"avx10.1": 19}, _ZMM),
        _Word(
            (7, 1, _EDX), dict.fromkeys(("egpr", "ndd", "ccmp", "nf", "push2pop2", "ppx"), 21), _APX
        ),
        _Word((_EXTENDED, 0, _ECX), {"sahf": 0, "lzcnt": 5, "tbm": 21}),
        _Word((_EXTENDED, 0, _ECX), {"xop": 11, "fma4": 16}, _YMM),
    ),
    "aarch64": (
        _Word((16,), {"neon": 1, "lse": 8, "fullfp16": 9, "rdm": 12, "complxnum": 14, "rcpc": 15}),
        _Word((16,), {"sha3": 17, "dotprod": 20, "sve": 22, "fp16fml": 23, "rcpc-immo": 26}),
        _Word((26,), {"sve2": 1, "fptoint": 8, "i8mm": 13, "bf16": 14, "cssc": 34, "mops": 43}),
    ),
}

#: `@cpu.word` gives a word that `_WORDS` names, or 0 if its `state` is not saved.
_READERS = {
    "x86_64": """
define internal i32 @cpu.id(i32 %leaf, i32 %sub, i32 %which) "plain" {
  %all = call {i32, i32, i32, i32} asm sideeffect "cpuid",
    "={ax},={bx},={cx},={dx},0,2"(i32 %leaf, i32 %sub)
  %registers = alloca {i32, i32, i32, i32}
  store {i32, i32, i32, i32} %all, ptr %registers
  %at = getelementptr i32, ptr %registers, i32 %which
  %value = load i32, ptr %at
  ret i32 %value
}
define internal i64 @cpu.word(i32 %state, i32 %leaf, i32 %sub, i32 %which) "plain" {
start:
  %range = and i32 %leaf, u0x80000000
  %last = call i32 @cpu.id(i32 %range, i32 0, i32 0)
  %basic = call i32 @cpu.id(i32 1, i32 0, i32 2)
  %xsave = and i32 %basic, u0x8000000
  %can.ask = icmp ne i32 %xsave, 0
  br i1 %can.ask, label %ask, label %answer
ask:
  %xcr = call i32 asm sideeffect "xgetbv", "={ax},{cx},~{dx}"(i32 0)
  br label %answer
answer:
  %saved = phi i32 [0, %start], [%xcr, %ask]
  %kept = and i32 %saved, %state
  %usable = icmp eq i32 %kept, %state
  %exists = icmp ule i32 %leaf, %last
  %both = and i1 %usable, %exists
  %value = call i32 @cpu.id(i32 %leaf, i32 %sub, i32 %which)
  %wide = zext i32 %value to i64
  %word = select i1 %both, i64 %wide, i64 0
  ret i64 %word
}""",
    "aarch64": """
declare i64 @getauxval(i64)
define internal i64 @cpu.word(i32 %state, i32 %key) "plain" {
  %wide = zext i32 %key to i64
  %word = call i64 @getauxval(i64 %wide)
  ret i64 %word
}""",
}
_PLAIN_CPUS = {"x86_64": "x86-64", "aarch64": "generic"}
KINDS = tuple(_PLAIN_CPUS)
_RAISE = "@TVMFFIErrorSetRaisedFromCStrParts"
_ARGUMENTS = "ptr %self, ptr %arguments, i32 %count, ptr %result"

_CHECK = """
@cpu.passed = internal global i8 0
define internal i32 @own_check_cpu() "plain" {{
start:
  %parts = alloca [{count} x ptr]
  %flag = load atomic i8, ptr @cpu.passed monotonic, align 1
  %passed = trunc i8 %flag to i1
  br i1 %passed, label %pass, label %ask
ask:
  %lacks = call i64 @cpu.lacks()
  %none = icmp eq i64 %lacks, 0
  br i1 %none, label %remember, label %fail
remember:
  atomicrmw xchg ptr @cpu.passed, i8 1 monotonic
  br label %pass
pass:
  ret i32 0
fail:
  store ptr @cpu.message, ptr %parts
{names}
  call void {raises}(ptr @cpu.error, ptr %parts, i32 {count})
  ret i32 -1
}}"""
_NAME = """
  %bit{n} = and i64 %lacks, {bit}
  %has{n} = icmp eq i64 %bit{n}, 0
  %name{n} = select i1 %has{n}, ptr @cpu.nothing, ptr @cpu.name{n}
  %part{n} = getelementptr ptr, ptr %parts, i32 {n}
  store ptr %name{n}, ptr %part{n}"""
_ENTRY = """
define {linkage}dllexport i32 @__tvm_ffi_{name}({arguments}) "plain" {{
  %status = call i32 @own_check_cpu()
  %passed = icmp eq i32 %status, 0
  br i1 %passed, label %run, label %fail
run:
  %done = tail call i32 @"{name}.unchecked"({arguments})
  ret i32 %done
fail:
  ret i32 %status
}}"""
MESSAGE = "this library needs instructions that this CPU lacks:"


def triple(target: Target | None = None) -> str:
    given = "" if target is None else str((target.host or target).attrs.get("mtriple", ""))
    return given or str(codegen.llvm_get_system_triple())


def processor(target: Target | None = None) -> str:
    """Such as "x86_64": the target's, or this machine's."""
    name = triple(target).partition("-")[0]
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(name, name)


def known(kind: str) -> list[str]:
    return [name for word in _WORDS.get(kind, ()) for name in word.bits]


def needed(target: Target) -> list[str]:
    """What the target's code for the CPU may use."""
    cpu = target if target.kind.name == "llvm" else target.host
    has = () if cpu is None else {*map(str, codegen.llvm_get_cpu_features(cpu))}
    return [name for name in known(processor(target)) if name in has]


@functools.cache
def present() -> frozenset[str]:
    """What this CPU has."""
    if not (names := known(processor())):
        return frozenset()
    entry = f"""
define i32 @__tvm_ffi_lacks({_ARGUMENTS}) "plain" {{
  %lacks = call i64 @cpu.lacks()
  %value = getelementptr i64, ptr %result, i32 1
  store i64 1, ptr %result ; The type of an int.
  store i64 %lacks, ptr %value
  ret i32 0
}}"""
    lacks = llvm.parsed(llvm.host_header() + _for_any(processor(), names, entry))["lacks"]()
    return frozenset(name for n, name in enumerate(names) if not lacks >> n & 1)


def _for_any(kind: str, names: Sequence[str], functions: str) -> str:
    """`functions`, for any CPU of the kind. They may call `@cpu.lacks`, for a bit for each name."""
    lines, total = ['define internal i64 @cpu.lacks() "plain" {'], "0"
    for number, word in enumerate(w for w in _WORDS[kind] if w.bits.keys() & names):
        place = ", ".join(f"i32 u0x{n:X}" for n in (word.state, *word.place))
        lines.append(f"%word{number} = call i64 @cpu.word({place})")
        for n, name in ((n, name) for n, name in enumerate(names) if name in word.bits):
            lines.append(f"%bit{n} = and i64 %word{number}, {1 << word.bits[name]}")
            lines.append(f"%off{n} = icmp eq i64 %bit{n}, 0")
            lines.append(f"%own{n} = select i1 %off{n}, i64 {1 << n}, i64 0")
            lines.append(f"%all{n} = or i64 {total}, %own{n}")
            total = f"%all{n}"
    code = "\n".join([_READERS[kind], *lines, f"ret i64 {total}", "}", functions, ""])
    return for_any_cpu(code, kind)


def for_any_cpu(code: str, kind: str) -> str:
    """Functions that are marked "plain" use only what every CPU of the kind has."""
    return code.replace('"plain"', f'"target-cpu"="{_PLAIN_CPUS[kind]}" "target-features"=""')


def guarded(code: str, target: Target) -> str:
    """A module's LLVM IR, in which each function first makes sure that the CPU can run it."""
    if not needed(target):
        return code
    exported = r"(?m)^define (weak )?dllexport (.*?)@__tvm_ffi_(\w+)\("
    entries = "".join(
        _ENTRY.format(linkage=linkage, name=name, arguments=_ARGUMENTS)
        for linkage, _, name in re.findall(exported, code)
    )
    code = with_check(re.sub(exported, r'define internal \2@"\3.unchecked"(', code), target)
    return code + for_any_cpu(entries, processor(target))


def with_check(code: str, target: Target) -> str:
    """A module's LLVM IR with `own_check_cpu`, which raises unless the CPU can run the rest."""
    names = needed(target)
    if processor(target) == "x86_64":
        # AMD alone has SSE4a, which gains nothing and would keep a library from Intel's CPUs.
        code = re.sub(
            r'("target-cpu"="[^"]*")(?: "target-features"="([^"]*)")?', _without_sse4a, code
        )
    texts = {"error": "RuntimeError", "message": MESSAGE, "nothing": ""}
    texts |= {f"name{n}": f" {name}" for n, name in enumerate(names, 1)}
    stores = "".join(_NAME.format(n=n + 1, bit=1 << n) for n in range(len(names)))
    parts = [
        *(
            f'@cpu.{key} = private constant [{len(x) + 1} x i8] c"{x}\\00"'
            for key, x in texts.items()
        ),
        *([] if _RAISE in code else [f"declare void {_RAISE}(ptr, ptr, i32)"]),
        _CHECK.format(count=len(names) + 1, names=stores, raises=_RAISE),
    ]
    return code + _for_any(processor(target), names, "\n".join(parts))


def _without_sse4a(attributes: re.Match[str]) -> str:
    listed = ",".join(filter(None, (attributes[2], "-sse4a")))
    return f'{attributes[1]} "target-features"="{listed}"'
