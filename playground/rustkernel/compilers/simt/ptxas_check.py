"""Has ptxas check a module that may be invalid, so that an error appears at compile time instead of at a launch."""

import re

from rustkernel.compilers.crate import Crate
from rustkernel.compilers.simt import mangling, targets
from rustkernel.errors import Place
from rustkernel.isa import ptx_syntax
from rustkernel.isa.ptx_syntax import Module, Setting
from rustkernel.model import architectures
from rustkernel.syntax import tree
from rustkernel.toolchain import nvidia

# ptxas is slow, so it runs only if the source has inline assembly, or an operation that older GPUs lack.
_MAY_BE_INVALID = re.compile(r"asm\s*!|redux_sync|elect|bf16")
RECENT_INSTRUCTION = re.compile(
    r"\b(?:wgmma|setmaxnreg|mbarrier|cp|mma|(?:ld|st|mov)matrix|mapa|griddepcontrol|fence\.proxy)\.|cluster|\.tensormap\b"
    r"|\btensormap\.|\.(?:relu|xorsign|tf32|bf16|e4m3|e5m2|f32x2|[su]16x2)|\b(?:min|max)[.\w]*\.f16|\bcvt\.\w+\.f16x2"
)
"""Finds an instruction of the device API that sm_75, or the PTX version that LLVM writes, may lack."""
_NEEDS_VERSION = re.compile(r"requires PTX ISA \.version (\d+\.\d+) or later")
# Each of these has instructions that the one before it lacks.
_MILESTONES = ("sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_90a", "sm_100", "sm_100a", "sm_120a")


def validate(module: Module, crate: Crate) -> str:
    """Raises if ptxas rejects the PTX. Returns its text, with a later `.version` if an instruction needs one."""
    sources = [*crate.texts, *crate.included_files().values()]
    ptx = ptx_syntax.write(module)
    is_doubtful = any(map(_MAY_BE_INVALID.search, sources)) or RECENT_INSTRUCTION.search(ptx)
    # The debugger's markers are not PTX, and only the simulator runs them.
    if not is_doubtful or crate.request.stepping or not nvidia.find(nvidia.PTXAS):
        return ptx
    errors = nvidia.ptxas_errors(ptx, crate.request.arch)
    # `limits.py` reports too much shared memory, and knows which architecture allows more.
    if not errors or "uses too much shared data" in errors:
        return ptx
    if required := _NEEDS_VERSION.search(errors):
        ptx_syntax.setting(module, "version").value = required[1]
        return validate(module, crate)
    line, message = re.findall(r"(?:line (\d+); )?(?:error|fatal) +: (.*)", errors)[0]
    place = _source_place(module, int(line), crate) if line else None
    place = place or crate.place_of_first_kernel()
    advice = "Check the instruction and the types of its operands against the PTX ISA"
    if ".target" in message:
        arch = _accepting_architecture(module, crate.request.arch)
        advice = targets.advice(arch) if arch else "Compile it for an architecture that has this instruction"
    message = mangling.demangle_all(message).rstrip(".")
    raise crate.error(f"ptxas rejects this for {crate.request.arch}: {message}. {advice}", place)


def _accepting_architecture(module: Module, arch: str) -> str | None:
    """Returns an architecture for which ptxas accepts the PTX. The `a` form of `arch` is tried first."""
    number = architectures.number(arch)
    own = [f"sm_{number}a"] if number >= 90 else []
    # An instruction of an `a` target may be missing from later ones, so the earlier milestones are tried last.
    milestones = sorted(_MILESTONES, key=lambda name: architectures.number(name) < number)
    version, target = (ptx_syntax.setting(module, name) for name in ("version", "target"))
    for candidate in dict.fromkeys([*own, *milestones]):
        retargeted = module.copy()
        later_version = Setting("version", max(version.value, "8.8", key=float))
        ptx_syntax.replace(retargeted, {version: [later_version], target: [Setting("target", candidate)]})
        if candidate != arch and not nvidia.ptxas_errors(ptx_syntax.write(retargeted), candidate):
            return candidate
    return None


def _source_place(module: Module, line: int, crate: Crate) -> Place | None:
    place, text = ptx_syntax.lines(module)[:line][-1]
    # cuda-oxide gives inline PTX no `.loc`, so first look for the one `ptx_asm!` that contains the instruction.
    instruction = re.findall(r"[a-z][\w.]*|$", text)[0]
    calls = [
        node
        for source in crate.texts
        for node in tree.descendants(tree.parse(source), "macro_invocation")
        if re.search(rf"ptx_asm!.*{re.escape(instruction)}", tree.text(node), re.S)
    ]
    return crate.place(calls[0]) if len(calls) == 1 else place
