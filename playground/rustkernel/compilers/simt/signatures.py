"""Works out the signatures of a SIMT module's kernels, from the source, rustc's layouts and the PTX."""

import dataclasses
import re
from collections.abc import Callable, Iterator

from tree_sitter import Node

from rustkernel.compilers.crate import Crate
from rustkernel.compilers.simt import limits, pointer_uses, targets
from rustkernel.compilers.simt.layouts import Layouts
from rustkernel.errors import CompileError, Triple
from rustkernel.isa import ptx
from rustkernel.model import architectures
from rustkernel.model.signature import Parameter, Signature
from rustkernel.model.tensor_maps import is_descriptor, takes_array
from rustkernel.syntax import grid_constants, kernels, tree
from rustkernel.syntax.scopes import Scope, Unreadable

_HIDDEN_CONTRACT = "rustkernel cannot enforce a launch contract inside {}. Write {}"
_HIDDEN_CLAUSES = "rustkernel cannot check #[verify] inside a macro. Write the kernel out"


def read(
    crate: Crate, program: ptx.Program, layouts: Layouts | None, expand_macros: Callable[[], str]
) -> tuple[Signature, ...]:
    """Returns the signature of every kernel. A build of one instance returns only that instance's signature."""
    reader = _Reader(crate, program, layouts)
    signatures = tuple(reader.from_cells())
    if reader.unmatched_entries and not crate.request.instance:
        signatures += tuple(reader.from_expansion(expand_macros))
    return signatures


class _Reader:
    def __init__(self, crate: Crate, program: ptx.Program, layouts: Layouts | None) -> None:
        self._crate, self._program, self._layouts = crate, program, layouts
        symbols = [name for name, function in program.functions.items() if function.is_entry]
        suffix = r"_TID_[\da-f]+$|\$$" if crate.request.instance else r"\$$"
        self.unmatched_entries = {re.sub(suffix, "", symbol): symbol for symbol in symbols}
        """The symbols of the PTX entries that have no signature yet, by the ASCII form of their kernels' names."""

    def from_cells(self) -> Iterator[Signature]:
        """Yields the signatures of the kernels that are written out in the cells."""
        root, instance, seen = self._crate.root, self._crate.request.instance, set[str]()
        for function, scope in kernels.find(root):
            name = tree.name(function)
            if instance and name != instance[0]:
                continue
            # If `#[cfg]` chose between the two, the entry might get the signature of the one that was left out.
            if name in seen:
                raise self._error(function, f"there are two kernels named `{name}`. Rename one, or delete it")
            seen.add(name)
            self._require_launchable(function)
            try:
                signature = self._signature(name, function, scope, root)
            except Unreadable as error:
                raise self._error(function, str(error)) from None
            if signature:
                yield signature

    def from_expansion(self, expand_macros: Callable[[], str]) -> Iterator[Signature]:
        """Yields the signatures of the kernels that a macro generates, or that are in another file."""
        self._refuse_hidden_contracts()
        root, symbols = Scope.of([expand_macros()]), dict(self.unmatched_entries)
        for function, scope in root.everything():
            name = re.sub(r"^(cuda_oxide_\w*?[\da-f]{8}_)+", "", tree.name(function))
            is_kernel = function.type == "function_item" and kernels.symbol(name) in self.unmatched_entries
            try:
                if is_kernel and (signature := self._signature(name, function, scope, root)):
                    yield signature
            except Unreadable as error:
                places = (step.place for step in self._program.functions[symbols[kernels.symbol(name)]].body)
                raise self._crate.error(str(error), next(filter(None, places), None)) from None

    def _refuse_hidden_contracts(self) -> None:
        """Expansion removes `#[launch_contract]`, so a contract in a macro or in another file would go unenforced."""
        for item, _ in self._crate.root.everything():
            may_be_macro = item.type not in ("function_item", "mod_item", "use_declaration")
            if may_be_macro and "launch_contract" in tree.identifiers(item):
                raise self._error(item, _HIDDEN_CONTRACT.format("a macro", "the kernel out"))
            if may_be_macro and re.search(r"#\[[\w:\s]*\bverify\s*\(", tree.without_comments(item)):
                raise self._error(item, _HIDDEN_CLAUSES)
        for file, text in self._crate.included_files().items():
            if "launch_contract" in text:
                raise self._crate.error(_HIDDEN_CONTRACT.format(file.name, "the kernel in the cell"))

    def _require_launchable(self, function: Node) -> None:
        if tree.text(tree.field(function, "return_type")) not in ("", "()"):
            raise self._error(function, "a kernel cannot return a value: write it to a `DisjointSlice` parameter")
        if any("launch_contract" in text for text in tree.attributes(function, "cfg_attr")):
            raise self._error(function, _HIDDEN_CONTRACT.format("`cfg_attr`", "it as an attribute of its own"))

    def _signature(self, name: str, function: Node, scope: Scope, root: Scope) -> Signature | None:
        """Returns a kernel's signature, or None if a `cfg` has removed the kernel."""
        symbol, parameters = self.unmatched_entries.pop(kernels.symbol(name), None), kernels.parameters(function, scope)
        if symbol and self._layouts:
            parameters = self._layouts.parameters(name, parameters)
        entry = self._program.functions[symbol] if symbol else None
        parameters = _with_grid_constants(parameters, grid_constants.positions(function), entry)
        signature = dataclasses.replace(kernels.signature(function, scope, root, parameters), name=name)
        # LLVM drops the attribute without a word.
        if tree.attributes(function, "cluster_launch") and architectures.number(self._crate.request.arch) < 90:
            raise Unreadable(f"{self._crate.request.arch} has no clusters. {targets.advice('sm_90')}")
        if symbol:
            return self._with_ptx_facts(dataclasses.replace(signature, symbol=symbol))
        # A generic kernel has no PTX yet, so it lists every constant. Each instance lists only those that it reads.
        constants = tuple(("", constant) for constant in kernels.constants(self._crate.root))
        return dataclasses.replace(signature, constants=constants) if signature.generics else None

    def _with_ptx_facts(self, signature: Signature) -> Signature:
        """Adds what only the PTX can tell: launch bounds, shared memory, constants, and the use of each pointer."""
        entry, variables = self._program.functions[signature.symbol], self._program.used(signature.symbol)
        if problem := limits.problem(self._program, signature.symbol, self._crate.request.arch):
            raise Unreadable(f"{signature.name} {problem}")
        block, cluster = (_triple(entry.directives.get(name)) for name in ("reqntid", "reqnctapercluster"))
        max_threads = entry.directives.get("maxntid", (None,))[0]
        if self._crate.request.compiler == "oxide":
            signature = dataclasses.replace(signature, parameters=tuple(map(_opaque_if_packed, signature.parameters)))
        has_dynamic_shared = any(variable.space == "shared" and variable.external for variable in variables)
        return dataclasses.replace(
            signature,
            parameters=_with_pointer_uses(signature, self._program),
            traits=(*signature.traits, "dynamic_shared") if has_dynamic_shared else signature.traits,
            contract=dataclasses.replace(signature.contract, block=block, max_threads=max_threads, cluster=cluster),
            shared_bytes=self._program.shared_bytes(signature.symbol),
            constants=tuple(self._constants([variable for variable in variables if variable.space == "const"])),
        )

    def _constants(self, variables: list[ptx.Variable]) -> Iterator[tuple[str, Parameter]]:
        """Yields the symbol of each PTX variable that comes from a `#[constant]` static, and that static."""
        declared = kernels.constants(self._crate.root)
        if self._layouts:
            declared = self._layouts.constants(declared)
        for variable in variables:
            # A constant's symbol ends in its name, and one name may be the end of a longer one.
            matches = [constant for constant in declared if variable.name.endswith(f"_{kernels.symbol(constant.name)}")]
            if not matches:
                continue
            constant = max(matches, key=lambda match: len(match.name))
            if constant.layout and constant.layout.size != variable.size:
                problem = "rustkernel reads its size wrongly; use a plainer type"
                constant = dataclasses.replace(constant, layout=None, problem=problem)
            yield variable.name, constant

    def _error(self, item: Node, message: str) -> CompileError:
        return self._crate.error(message, self._crate.place_of_name(item))


def _triple(sides: tuple[int, ...] | None) -> Triple | None:
    x, y, z = (*(sides or (0,)), 1, 1)[:3]
    return (x, y, z) if x else None


def _with_grid_constants(
    parameters: tuple[Parameter, ...], marked: set[int], entry: ptx.Function | None
) -> tuple[Parameter, ...]:
    """Makes each `#[grid_constant]` reference a value. `marked` has the positions where the source shows the attribute.

    A macro's expansion no longer shows it, and an address has the size of an 8-byte value. So the PTX decides: it
    declares a value as an array of bytes. `entry` is None for a generic kernel, which has no PTX yet.
    """
    result: list[Parameter] = []
    for position, parameter in enumerate(parameters):
        if position in marked and parameter.kind == "reference":
            name = f"the #[grid_constant] parameter `{parameter.name}`"
            if parameter.mutable:
                raise Unreadable(f"{name} is read-only, so it cannot hold an atomic or a cell. Remove the attribute")
            if parameter.layout and not parameter.layout.size:
                raise Unreadable(f"{name} has a size of zero, so there is nothing to pass. Remove it")
        if parameter.kind == "reference":
            slot = sum(len(earlier.sizes) for earlier in result)
            declared = entry.parameters[slot : slot + 1] if entry else []
            if declared[0].type == "b8" if declared else position in marked:
                parameter = dataclasses.replace(parameter, kind="value")
            elif position in marked and not is_descriptor(parameter):
                problem = "the compiler passes it as an address, in spite of #[grid_constant]; remove the attribute"
                parameter = dataclasses.replace(parameter, kind="opaque", problem=problem)
        result.append(parameter)
    return tuple(result)


def _opaque_if_packed(parameter: Parameter) -> Parameter:
    """Makes a parameter opaque if it contains a packed struct, which cuda-oxide lays out as if it were not packed."""
    pending = [parameter.layout] if parameter.layout else []
    for layout in pending:
        if any(field.layout.align > layout.align for field in layout.fields or ()):
            problem = (
                f"cuda-oxide misreads the packed struct `{layout.name}`; remove `packed`, or use the rustc compiler"
            )
            return dataclasses.replace(parameter, kind="opaque", problem=problem)
        pending += [layout.element] if layout.element else [field.layout for field in layout.fields or ()]
    return parameter


def _with_pointer_uses(signature: Signature, program: ptx.Program) -> tuple[Parameter, ...]:
    """Marks the parameters with how the PTX uses each. If their sizes differ from the PTX's, all become opaque."""
    parameters = signature.parameters
    if any(parameter.kind == "opaque" for parameter in parameters):
        return parameters
    expected = [size for parameter in parameters for size in parameter.sizes]
    actual = [variable.size for variable in program.functions[signature.symbol].parameters]
    if expected != actual:
        problem = f"rustkernel reads the parameters as {expected} bytes and the compiler as {actual}; use plainer types"
        return tuple(dataclasses.replace(parameter, kind="opaque", problem=problem) for parameter in parameters)
    # An array's address is the first of its PTX parameters.
    owners = [parameter for parameter in parameters for _ in parameter.sizes]
    positions = {parameter: owners.index(parameter) for parameter in parameters if takes_array(parameter)}
    uses = pointer_uses.find(program, signature.symbol, positions.values())

    def with_uses(parameter: Parameter) -> Parameter:
        if (position := positions.get(parameter)) is None:
            return parameter
        # What is said of a tensor map is said of its array, on which the parameter's type has no bearing.
        is_map = is_descriptor(parameter)
        return dataclasses.replace(
            parameter,
            mutable=(parameter.mutable and not is_map) or position in uses.written,
            is_read=position in uses.read | uses.escaped,
            is_atomic=position in uses.atomic or "Atomic" in parameter.rust,
            may_write=not (parameter.mutable or is_map) and position in uses.written | uses.escaped,
        )

    return tuple(map(with_uses, parameters))
