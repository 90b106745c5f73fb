"""The numbers of the C API's enumerations, which LLVM keeps stable, and the IR's words for them."""

import enum


def _numbered(first: int, words: str) -> dict[int, str]:
    return dict(enumerate(words.split(), first))


class Kind(enum.IntEnum):
    PARAMETER = 0
    BLOCK = 1
    FUNCTION = 5
    ALIAS = 6
    VARIABLE = 8
    CONSTANT_EXPRESSION = 10
    CONSTANT_DATA_ARRAY = 16
    CONSTANT_INTEGER = 18
    INLINE_ASM = 23
    INSTRUCTION = 24


OPCODES = {
    **_numbered(1, "ret br switch indirectbr invoke"),
    **_numbered(7, "unreachable add fadd sub fsub mul fmul udiv sdiv fdiv urem srem frem shl lshr ashr and or xor"),
    **_numbered(26, "alloca load store getelementptr trunc zext sext fptoui fptosi uitofp sitofp fptrunc fpext"),
    **_numbered(39, "ptrtoint inttoptr bitcast icmp fcmp phi call select"),
    **_numbered(49, "va_arg extractelement insertelement shufflevector extractvalue insertvalue fence cmpxchg"),
    **_numbered(57, "atomicrmw resume landingpad addrspacecast"),
    **_numbered(66, "fneg callbr freeze ptrtoaddr"),
}
INTEGER_PREDICATES = _numbered(32, "eq ne ugt uge ult ule sgt sge slt sle")
ORDERINGS = {0: "", 1: "unordered", 2: "monotonic", **_numbered(4, "acquire release acq_rel seq_cst")}
LINKAGES = (
    *("external", "available_externally", "linkonce", "linkonce_odr", "", "weak", "weak_odr", "appending"),
    *("internal", "private", "", "", "extern_weak", "", "common"),
)
PTX_KERNEL = 71
METADATA_TUPLE = 4

_WRAPPING = {"nsw": ("GetNSW", "SetNSW", 1), "nuw": ("GetNUW", "SetNUW", 1)}
_FAST_MATH = {
    flag: ("GetFastMathFlags", "SetFastMathFlags", 1 << bit)
    for bit, flag in _numbered(0, "reassoc nnan ninf nsz arcp contract afn").items()
}
FLAGS: dict[str, dict[str, tuple[str, str, int]]] = {
    **dict.fromkeys(("add", "sub", "mul", "shl", "trunc"), _WRAPPING),
    **{opcode: {"exact": ("GetExact", "SetExact", 1)} for opcode in ("udiv", "sdiv", "lshr", "ashr")},
    **{opcode: {"nneg": ("GetNNeg", "SetNNeg", 1)} for opcode in ("zext", "uitofp")},
    **dict.fromkeys(("fadd", "fsub", "fmul", "fdiv", "frem", "fneg", "fcmp"), _FAST_MATH),
    "or": {"disjoint": ("GetIsDisjoint", "SetIsDisjoint", 1)},
    "icmp": {"samesign": ("GetICmpSameSign", "SetICmpSameSign", 1)},
    "getelementptr": {
        flag: ("GEPGetNoWrapFlags", "GEPSetNoWrapFlags", 1 << bit)
        for bit, flag in _numbered(0, "inbounds nusw nuw").items()
    },
}
"""For each opcode and each of its flags, the functions that get and set the flag, and its bit in their value."""
