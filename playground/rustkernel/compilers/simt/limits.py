"""A GPU's limits on a kernel's parameters and static memory, which would otherwise show only when a driver loads it."""

from rustkernel.compilers.simt import targets
from rustkernel.isa import ptx, ptx_syntax
from rustkernel.model import architectures

_MAX_CONSTANT_BYTES = 64 << 10
_MAX_PARAMETER_BYTES, _MAX_PARAMETER_BYTES_BEFORE_PTX_81 = 32764, 4096


def allow_large_parameters(module: ptx_syntax.Module, program: ptx.Program) -> None:
    """Raises the PTX's `.version` to 8.1, if a kernel's parameters need that."""
    entries = (function for function in program.functions.values() if function.is_entry)
    if any(_parameter_bytes(entry) > _MAX_PARAMETER_BYTES_BEFORE_PTX_81 for entry in entries):
        version = ptx_syntax.setting(module, "version")
        version.value = max(version.value, "8.1", key=float)


def problem(program: ptx.Program, symbol: str, arch: str) -> str:
    """Says which limit a kernel exceeds, to follow the kernel's name. Returns an empty string if it exceeds none."""
    if (size := _parameter_bytes(program.functions[symbol])) > _MAX_PARAMETER_BYTES:
        fix = "Pass the large ones as slices, or as references without #[grid_constant]"
        return f"has {size} bytes of parameters, and a GPU allows {_MAX_PARAMETER_BYTES}. {fix}"
    constants = [variable for variable in program.variables.values() if variable.space == "const"]
    is_user = any(variable.space == "const" for variable in program.used(symbol))
    if is_user and (size := sum(variable.size for variable in constants)) > _MAX_CONSTANT_BYTES:
        fix = "Pass the large ones as slices"
        return f"is in a module with {size} bytes of #[constant] statics, and a GPU allows {_MAX_CONSTANT_BYTES}. {fix}"
    size, available = program.shared_bytes(symbol), architectures.shared_bytes(arch)
    if size > (limit := available if arch.endswith("a") else architectures.DEFAULT_SHARED_BYTES):
        fix, specific = "Make them smaller", architectures.specific_form(arch)
        if size <= available:
            fix += ", or use a DynamicSharedArray"
            if specific != arch:
                fix = targets.advice(specific)
        elif specific != arch:
            limit, arch = available, specific
        return f"has {size} bytes of SharedArrays, and a GPU allows {limit} at {arch}. {fix}"
    return ""


def _parameter_bytes(entry: ptx.Function) -> int:
    end = 0
    for parameter in entry.parameters:
        end = architectures.round_up(end, parameter.align) + parameter.size
    return end
