"""Turns a failure of LLVM into an error with a source line and advice.

LLVM reports these failures in terms of its own data structures, or crashes. So its text serves only to tell which kind
of failure this is, and the line comes from the instruction in the IR that causes failures of that kind.
"""

import itertools
import re
from typing import NamedTuple

from rustkernel.compilers import diagnostics
from rustkernel.compilers.simt import line_info, mangling, statics
from rustkernel.compilers.simt.ir_locator import NAME, Locator
from rustkernel.errors import CompileError
from rustkernel.model.artifact import Request


class _Cause(NamedTuple):
    """One kind of failure. The two templates may use the named groups of either pattern, and `{arch}`."""

    report: str
    """Matches what the tool printed."""
    culprit: str
    """A template for a pattern, which matches the line of IR that is at fault."""
    message: str
    """A template for the error."""


_LIBRARY_CALL = "library call|libcall|Cannot select|Stack dump|Undefined external symbol"
_CAUSES = (
    _Cause(
        r"Cannot select: intrinsic %llvm\.(?P<name>[\w.]+)",
        r"call [^@]*@llvm\.{name}[.(]",
        "{arch} has no instruction for `{name}`. Compile for a newer architecture, or do without that operation",
    ),
    _Cause(
        "(?i)atomic|cmpxchg",
        r"(?:cmpxchg|atomicrmw|load atomic|store atomic) .*\b[if]p?128\b",
        "{arch} has no atomic operations on 128 bits. Use atomics of 32 or 64 bits",
    ),
    _Cause(
        _LIBRARY_CALL,
        r"= (?:f(?:add|sub|mul|div|rem|cmp|pext|ptrunc|pto[su]i)|[su]itofp"
        r"|(?:tail )?call(?=[^@]*@llvm\.(?!fabs|copysign))) .*\bfp128\b",
        "a GPU has no arithmetic on `f128`. Use `f64`, or a pair of them",
    ),
    _Cause(
        _LIBRARY_CALL,
        r"= (?:fpto[su]i|[su]itofp) .*\bi128\b|call i128 @llvm\.fpto[su]i",
        "cuda-oxide cannot cast between a float and a 128-bit integer. Use a 64-bit integer, or the `rustc` compiler",
    ),
    _Cause(
        "alignment is not a power of two",
        r"^(?P<symbol>@\w+) = .*addrspace\(3\).*\bi1\b",
        "cuda-oxide cannot keep a `bool` in shared memory. Use `u8`, or the `rustc` compiler",
    ),
    _Cause(
        _LIBRARY_CALL,
        r"call [^@]*@llvm\.(?P<name>a?(?:sin|cos|tan)h?|atan2|exp10|sincos(?:pi)?|ldexp|frexp)\.",
        "a GPU has no instruction for `llvm.{name}`. Use the method of `f32` or `f64`",
    ),
    _Cause(
        r"(?i)intrinsic (?:has incorrect|called with incompatible).*\n.*@(?P<name>llvm\.[\w.]+)",
        r"call [^@]*@{name}\(",
        "`{name}` is declared with the wrong types. Copy its signature from LLVM's guide to the NVPTX target",
    ),
    _Cause(
        "(?i)inline ?asm|constraint|couldn't allocate",
        r"call [^@]* asm (?![a-z ]*\"panic\.)",
        "LLVM cannot compile this inline assembly. Check each operand's type against its register class or constraint",
    ),
    _Cause(
        "(?i)thread.?local|GlobalTLSAddress",
        r"@llvm\.threadlocal\.address",
        "a GPU has no `#[thread_local]` statics. Use a local variable, of which each thread has its own",
    ),
    _Cause(
        r"alignment (?P<name>\d+) of dynamic shared memory is not a power of two",
        r"call [^@]*@__rustkernel_dynamic_shared\(i64 [a-z ]*{name}\)",
        "a DynamicSharedArray's alignment must be a power of two. Use 16 or 128, for example",
    ),
    _Cause(
        "a SharedArray is not a static",
        # A static that is a SharedArray of its own is not at fault.
        r"^(?!@\S+ = [\w ]*global <\{ ptr, \[16 x i8\] \}> ).*@__rustkernel_shared\b(?! = external)",
        statics.SHARED_ARRAY_IS_NOT_A_STATIC,
    ),
    _Cause(
        "unsupported characters",
        r"^(?:define [^@]*|declare [^@]*)?(?P<symbol>@(?!llvm\.)(?:\"[^\"]*\"|[\w$]*[-.][-\w.$]*))"
        r"(?:\(| = (?!private|internal))",
        "PTX allows only ASCII letters, digits and `_` in the name of an exported or `extern` item. Rename it",
    ),
)
_UNKNOWN = (
    "LLVM cannot compile this for {arch}{reason}. It may use an operation that a GPU lacks: try a newer architecture, "
    "or comment out parts of the function to find the operation"
)


def explain(report: str, ir: str, request: Request, unoptimised_ir: str = "") -> CompileError:
    """Returns the error for a tool that failed on `ir`. `report` is what the tool printed.

    An instruction that opt has moved has no source position, so that is then looked for in `unoptimised_ir`.
    """
    locator = Locator(ir, request.cells)
    for cause in _CAUSES:
        if reported := re.search(cause.report, report):
            fields = reported.groupdict()
            pattern = cause.culprit.replace("{name}", re.escape(fields.get("name", "")))
            if culprits := list(locator.matches(pattern)):
                candidates = itertools.chain(culprits, Locator(unoptimised_ir, request.cells).matches(pattern))
                culprit, place = next((found for found in candidates if found[1]), culprits[0])
                message = cause.message.format(arch=request.arch, **fields, **culprit.groupdict())
                return diagnostics.refuse(message, request.cells, place or locator.first_kernel())
    # A dump of the instruction that llc could not select ends in its source position.
    names = "|".join(re.escape(cell.name) for cell in request.cells)
    position = re.search(rf"(?<!\S)(?:{names}):\d+:\d+", report)
    place = line_info.place_in_comment(f"// {position[0]}", request.cells) if position else None
    function = re.search(rf"(?:on function '@|[Ii]n function:? )({NAME})", report)
    place = place or (locator.of_symbol(f"@{function[1]}") if function else None) or locator.first_kernel()
    return diagnostics.refuse(_UNKNOWN.format(arch=request.arch, reason=_reason(report)), request.cells, place)


def _reason(report: str) -> str:
    """Returns LLVM's own explanation in brackets, if it is a plain sentence and not a dump."""
    error = re.search(r"(?:LLVM ERROR|error): (?:.*in function .*?\): |.*: error: )?(.*)", report)
    sentence = mangling.demangle_all(error[1]).strip(" .!") if error else ""
    return f" ({sentence})" if re.fullmatch(r"(?!.*\b(?:t\d+|0x\w+):)[^%@=<]{1,200}", sentence) else ""
