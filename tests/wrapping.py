"""Wraps a few PTX instructions in a kernel, to test what no Rust source would compile to."""

from rustkernel.api import module
from rustkernel.model.artifact import Artifact, Cell, Request
from rustkernel.model.signature import PRIMITIVES, Parameter, Signature
from rustkernel.runtime.compiled import CompiledModule
from support import ARCH


def wrap(body, types, arch=ARCH):
    """Each thread loads `%aN` from its element of array N, runs `body`, and stores them all back.

    The types are PTX's. A `pred` is held in a byte, and an 8-bit value in a 16-bit register. For the
    type `ptr`, `%aN` is the address of an array of bytes.
    """
    head, tail, parameters = [], [], []
    for number, kind in enumerate(types):
        if kind == "ptr":
            parameters.append(Parameter(f"a{number}", "*mut u8", "pointer", PRIMITIVES["u8"], mutable=True))
            head.append(f".reg .b64 %a{number}; ld.param.u64 %a{number}, [p{number}];")
            continue
        bits = 8 if kind == "pred" else int(kind[1:])
        register = f"%byte{number}" if kind == "pred" else f"%a{number}"
        parameters.append(Parameter(f"a{number}", f"*mut u{bits}", "pointer", PRIMITIVES[f"u{bits}"], mutable=True))
        head += [
            f".reg .b{max(bits, 16)} {register}; .reg .b64 %at{number}; ld.param.u64 %at{number}, [p{number}];",
            f"mad.wide.u32 %at{number}, %index, {bits // 8}, %at{number}; ld.u{bits} {register}, [%at{number}];",
        ]
        if kind == "pred":
            head.append(f".reg .pred %a{number}; setp.ne.u16 %a{number}, {register}, 0;")
            tail.append(f"selp.u16 {register}, 1, 0, %a{number};")
        tail.append(f"st.u{bits} [%at{number}], {register};")
    lines = [
        f".version 8.7\n.target {arch}\n.address_size 64",
        f".visible .entry wrapped({', '.join(f'.param .u64 p{number}' for number in range(len(types)))}) {{",
        ".reg .b32 %index, %block, %size; mov.u32 %index, %tid.x; mov.u32 %block, %ctaid.x; mov.u32 %size, %ntid.x;",
        "mad.lo.u32 %index, %block, %size, %index;",
        *(*head, body, *tail, "ret; }"),
    ]
    request = Request((Cell("cell", ""),), "rustc", arch)
    artifact = Artifact(request, "no compiler", "\n".join(lines), (Signature("k", "wrapped", tuple(parameters)),))
    return module.wrap(CompiledModule([artifact])).k
