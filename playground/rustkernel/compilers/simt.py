"""What the compilers of cuda-oxide source share: the work on their PTX, and the signatures that go with it."""

import dataclasses
import re
from collections.abc import Callable, Iterator, Sequence

from tree_sitter import Node

from rustkernel import ptx as ptx_reader
from rustkernel.artifact import Artifact
from rustkernel.compilers import (
    diagnostics,
    llvm_panics,
    ptx_escapes,
    ptx_lines,
    ptx_panics,
    ptx_printing,
    ptx_uses,
    statics,
)
from rustkernel.compilers.cells import Crate
from rustkernel.errors import CompileError, Diagnostic, Place, Unsupported
from rustkernel.signature import Parameter, Signature
from rustkernel.syntax import kernels, tree
from rustkernel.syntax.scopes import Scope, Unreadable
from rustkernel.toolchain import nvidia

_MOST_STATIC_SHARED = 48 << 10
# The driver supplies these to any module.
_SYSTEM_CALLS = {"malloc", "free"}
# Instructions that only a new enough GPU has, or that the user wrote. ptxas is slow, and sees only such modules.
_DOUBTFUL = re.compile(r"ptx_asm|redux_sync|elect|bf16")


def finish(
    crate: Crate, version: str, ptx: str, said: Sequence[Diagnostic], ir: str, expand: Callable[[], str]
) -> Artifact:
    """Makes an artifact of a compiler's PTX. `ir` is its LLVM IR, from before libdevice went in.

    `expand` gives the source with its macros expanded. It is called only if a macro has made a kernel.
    """
    request = crate.request
    ptx, sites = ptx_panics.expand(ptx_printing.capture(ptx_lines.localise(ptx, request.cells))) if ptx else ("", ())
    if ptx and any(map(_DOUBTFUL.search, crate.texts)):
        ptx = _assembled(crate, ptx)
    try:
        program = ptx_reader.parse(ptx := ptx_escapes.add(ptx))
    except Unsupported as error:
        raise diagnostics.refuse(str(error), request.cells) from None
    if missing := sorted(map(llvm_panics.demangle, program.external - _SYSTEM_CALLS)):
        message = f"the GPU has no `{'`, `'.join(missing)}`: a kernel can call only functions whose source it has"
        raise diagnostics.refuse(message, request.cells)
    signatures = tuple(_signatures(crate, program, expand))
    if not signatures and not request.is_shared:
        message = "this source has no kernel. Put `#[kernel]` above a function, after `use cuda_device::kernel;`"
        raise diagnostics.refuse(message, request.cells)
    libdevice = (nvidia.libdevice_digest() or "") if "@__nv_" in ir else ""
    paths = {symbol: path for path, symbol in re.findall(r"; shared source: (.*)\n@(\w+)", ir)}
    variables = tuple(statics.describe(crate.root, program, paths))
    return Artifact(request, version, ptx, signatures, sites, (*said, *crate.notes), libdevice, statics=variables)


def _signatures(crate: Crate, program: ptx_reader.Program, expand: Callable[[], str]) -> Iterator[Signature]:
    """Those of the kernels, or for an instance of a generic kernel its own alone."""
    entries = {name for name, function in program.functions.items() if function.is_entry}
    wanted, *arguments = crate.request.instance or ("",)
    seen = set()
    for function, scope in kernels.find(crate.root):
        name = tree.name(function)
        if wanted in ("", name):
            found = _read(crate, function, scope, crate.root, arguments)
            symbol = next((one for one in entries if one == name or one.split("_TID_")[0] == found.symbol), None)
            entries.discard(symbol)
            # Were #[cfg] to choose between them, the entry might get the other's signature.
            if name in seen:
                raise _refuse(crate, function, f"there are two kernels named `{name}`. Rename one, or delete it")
            if tree.text(tree.field(function, "return_type")) not in ("", "()"):
                raise _refuse(
                    crate, function, "a kernel cannot return a value: write it to a `DisjointSlice` parameter"
                )
            seen.add(name)
            if found.generics and not symbol:
                # Its instances say which of these they read.
                found = dataclasses.replace(found, constants=tuple(("", one) for one in kernels.constants(crate.root)))
            if symbol or found.generics:
                yield _compiled(crate, dataclasses.replace(found, symbol=symbol), program) if symbol else found
    if entries and not wanted:
        yield from _from_macros(crate, program, entries, Scope.of([expand()]))


def _from_macros(crate: Crate, program: ptx_reader.Program, entries: set[str], root: Scope) -> Iterator[Signature]:
    macros = (item for item, _ in crate.root.everything() if item.type != "function_item" and item.type != "mod_item")
    if hidden := next(
        (item for item in macros if "launch_contract" in tree.identifiers(item) and item.type != "use_declaration"),
        None,
    ):
        raise _refuse(crate, hidden, "rustkernel cannot enforce a launch contract inside a macro. Write the kernel out")
    for function, scope in root.everything():
        name = re.sub(r"^(cuda_oxide_\w*?[\da-f]{8}_)+", "", tree.name(function))
        if function.type == "function_item" and name in entries:
            entries.remove(name)
            found = dataclasses.replace(kernels.signature(function, scope, root), name=name, symbol=name)
            yield _compiled(crate, found, program)


def _read(crate: Crate, function: Node, scope: Scope, root: Scope, arguments: Sequence[str]) -> Signature:
    try:
        return kernels.signature(function, scope, root, arguments)
    except Unreadable as error:
        raise _refuse(crate, function, str(error)) from None


def _compiled(crate: Crate, signature: Signature, program: ptx_reader.Program) -> Signature:
    """Adds what only the PTX can tell."""
    entry, used = program.functions[signature.symbol], program.used(signature.symbol)
    shared = program.shared_bytes(signature.symbol)
    if shared > _MOST_STATIC_SHARED:
        message = f"{signature.name} has {shared} bytes of SharedArrays, and a GPU allows {_MOST_STATIC_SHARED}"
        raise diagnostics.refuse(f"{message}. Make them smaller, or use a DynamicSharedArray", crate.request.cells)
    x, y, z = (*entry.directives.get("reqntid", (0,)), 1, 1)[:3]
    most = entry.directives.get("maxntid", (None,))[0]
    # A constant's symbol ends in its name.
    declared = sorted(kernels.constants(crate.root), key=lambda constant: -len(constant.name))
    constants = [
        (variable.name, _sized(constant, variable.size))
        for variable in used
        if variable.space == "const"
        for constant in [one for one in declared if variable.name.endswith(f"_{kernels.symbol(one.name)}")][:1]
    ]
    if crate.request.compiler == "oxide":
        signature = dataclasses.replace(signature, parameters=tuple(map(_unless_packed, signature.parameters)))
    is_dynamic = any(variable.space == "shared" and variable.external for variable in used)
    return dataclasses.replace(
        signature,
        parameters=_checked(signature, entry, ptx_uses.find(program, signature.symbol)),
        traits=signature.traits + ("dynamic_shared",) * is_dynamic,
        contract=dataclasses.replace(signature.contract, block=(x, y, z) if x else None, max_threads=most),
        shared_bytes=shared,
        constants=tuple(constants),
    )


def _unless_packed(parameter: Parameter) -> Parameter:
    """cuda-oxide lays a packed struct out as if it were not."""
    pending = [parameter.layout] if parameter.layout else []
    for layout in pending:
        if any(field.layout.align > layout.align for field in layout.fields or ()):
            problem = (
                f"cuda-oxide misreads the packed struct `{layout.name}`; remove `packed`, or use the rustc compiler"
            )
            return dataclasses.replace(parameter, kind="opaque", problem=problem)
        pending += [layout.element] if layout.element else [field.layout for field in layout.fields or ()]
    return parameter


def _sized(constant: Parameter, size: int) -> Parameter:
    if constant.layout is None or constant.layout.size == size:
        return constant
    return dataclasses.replace(constant, layout=None, problem="rustkernel reads its size wrongly; use a plainer type")


def _checked(signature: Signature, entry: ptx_reader.Function, uses: ptx_uses.Uses) -> tuple[Parameter, ...]:
    """Holds what we read in the source against what the compiler made of it, so that no misreading is launched."""
    owners = [parameter for parameter in signature.parameters for _ in parameter.sizes]
    ours = [size for parameter in signature.parameters for size in parameter.sizes]
    theirs = [declared.size for declared in entry.parameters]
    if any(parameter.kind == "opaque" for parameter in signature.parameters):
        return signature.parameters
    if ours != theirs:
        problem = f"rustkernel reads the parameters as {ours} bytes and the compiler as {theirs}; use plainer types"
        return tuple(dataclasses.replace(one, kind="opaque", problem=problem) for one in signature.parameters)

    def used(one: Parameter, at: int) -> Parameter:
        # Kernels cast a shared slice to atomics, and write it.
        mutable, is_atomic = one.mutable or at in uses.written, at in uses.atomic or "Atomic" in one.rust
        return dataclasses.replace(one, mutable=mutable, is_read=at in uses.read, is_atomic=is_atomic)

    return tuple(one if one.kind == "value" else used(one, owners.index(one)) for one in signature.parameters)


def _assembled(crate: Crate, ptx: str) -> str:
    """PTX that ptxas accepts, with its version raised if the user's own instructions need that."""
    cells = crate.request.cells
    if nvidia.find(nvidia.PTXAS) and (said := nvidia.complaints(ptx, crate.request.arch)):
        if newer := re.search(r"requires PTX ISA \.version (\d+\.\d+) or later", said):
            return _assembled(crate, re.sub(r"^\.version .*", f".version {newer[1]}", ptx, flags=re.M))
        line, message = re.findall(r"(?:line (\d+); )?(?:error|fatal) +: (.*)", said)[0]
        place = _place_of_assembly(crate, ptx, int(line)) if line else None
        raise diagnostics.refuse(f"ptxas rejects this for {crate.request.arch}: {message}", cells, place)
    return ptx


def _place_of_assembly(crate: Crate, ptx: str, line: int) -> Place | None:
    """cuda-oxide gives inline PTX no place, so it is first looked for by its instruction."""
    instruction = re.findall(r"[a-z][\w.]*|$", ptx.split("\n")[line - 1])[0]
    calls = [node for text in crate.texts for node in tree.walk(tree.parse(text)) if node.type == "macro_invocation"]
    found = [call for call in calls if re.search(rf"ptx_asm!.*{re.escape(instruction)}", tree.text(call), re.S)]
    return crate.place(found[0]) if len(found) == 1 else ptx_lines.place_of(ptx, line)


def _refuse(crate: Crate, item: Node, message: str) -> CompileError:
    return diagnostics.refuse(message, crate.request.cells, crate.place(tree.field(item, "name") or item))
