"""Asks rustc for the memory layouts of kernel parameters and statics.

Only rustc can follow `cfg`, macros and constant expressions. So unless every type is plain, meaning a primitive or one
of a few library types, a second rustc runs beside the build. The debug information from this probe describes the types.
"""

import contextlib
import dataclasses
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from rustkernel.compilers.crate import Crate
from rustkernel.compilers.simt.debug_info import DebugInfo, DebugNode
from rustkernel.isa import ptx
from rustkernel.model import tensor_maps
from rustkernel.model.artifact import Static
from rustkernel.model.signature import PRIMITIVES, Field, Layout, Parameter
from rustkernel.syntax import kernels, tree, types
from rustkernel.syntax.scopes import Unreadable
from rustkernel.toolchain import process

_PLAIN_NAMES = {*PRIMITIVES, "cuda_device", "thread", "DisjointSlice", "Index2D", "Runtime2DIndex", "ConstantMemory"}
# Our `#[kernel]` and cuda-oxide's each generate a function with the kernel's parameters, and name it like this.
_KERNEL_FUNCTION = re.compile(r"(?:__rustkernel|cuda_oxide\w*)_kernel_(?:[\da-f]{8}_(?=.))?(.+)")
# Safe code relies on what the other types of these crates hold, as with `NonZero` or a thread's index.
_CRATES_WITH_INVARIANTS = ("", "core", "alloc", "std", "device_std", "cuda_device")
_FLAGS = ("--cfg=rustkernel_layouts", "-Cdebuginfo=2", "-Cno-prepopulate-passes", "-Ccodegen-units=1", "-Awarnings")


class Layouts:
    """The types of a crate's kernel parameters and statics, read from the probe's LLVM IR."""

    def __init__(self, ir: str) -> None:
        info = DebugInfo(ir)
        self._parameter_types = {
            kernel[1]: function["type"].children("types")
            for function in info.of_kind("DISubprogram")
            if (kernel := _KERNEL_FUNCTION.fullmatch(function.bare_name))
        }
        self._statics = [
            (variable.name, variable["type"])
            for variable in info.of_kind("DIGlobalVariable")
            if variable.crate == "cell"
        ]

    def parameters(self, kernel: str, from_source: Sequence[Parameter]) -> tuple[Parameter, ...]:
        """Returns a kernel's parameters with rustc's layouts. `from_source` supplies their names and type spellings."""
        rust_types = self._parameter_types.get(kernel, [])
        if len(rust_types) != len(from_source):
            problem = "rustc's parameters are not those that the source lists; remove any #[cfg] among them"
            return tuple(
                Parameter(parameter.name, parameter.rust, "opaque", problem=problem) for parameter in from_source
            )
        return tuple(
            _parameter(parameter.name, parameter.rust, rust_type)
            for parameter, rust_type in zip(from_source, rust_types, strict=True)
        )

    def constants(self, from_source: Sequence[Parameter]) -> list[Parameter]:
        """Returns each `#[constant]` static as a parameter. This includes any that a macro made."""
        spellings = {constant.name: constant.rust for constant in from_source}
        return [
            _parameter(name, spellings.get(name, rust_type.name), rust_type)
            for name, rust_type in self._statics
            if rust_type.bare_name == "ConstantMemory"
        ]

    def static_candidates(self, variable: ptx.Variable, name: str) -> Iterator[Static]:
        """Describes a PTX variable as each static of this name that fits its size. Two functions may each have one."""
        for static_name, rust_type in self._statics:
            if static_name != name:
                continue
            if rust_type.bare_name == "SharedArray":
                element = rust_type.type_arguments()[0]
            else:
                element = rust_type.child("baseType") or rust_type
            inner_lengths = []
            while element.tag == "array_type":
                inner_lengths.append(element.array_length())
                element = element["baseType"]
            if (size := element.bytes("size")) and variable.size % size == 0:
                yield Static(variable.name, name, size, tuple(inner_lengths), _has_gaps(element))


@contextlib.contextmanager
def start_probe(
    crate: Crate, command: Sequence[str], environment: Mapping[str, str], folder: Path
) -> Iterator[Callable[[], Layouts | None]]:
    """Starts the second rustc if the source needs it. `command` is the command that compiles the crate.

    Yields a function that waits for the layouts. That function returns None if every type is plain.
    """
    if _has_only_plain_types(crate):
        yield lambda: None
        return
    command = [argument for argument in command if not argument.startswith(("--emit", "-Zcodegen-backend"))]
    # With one output folder, the two rustc processes would write temporary files of the same name.
    (out_dir := folder / "layouts.d").mkdir()
    command += [*_FLAGS, "--emit=llvm-ir=-", f"--out-dir={out_dir}"]
    with process.start(command, env=environment, cwd=folder) as rustc:

        def wait() -> Layouts:
            result = process.finish(rustc)
            if result.returncode:
                raise crate.crash_error("rustc", result)
            return Layouts(result.stdout)

        yield wait


def _has_only_plain_types(crate: Crate) -> bool:
    """Returns whether the source alone determines every layout that Python needs."""
    if _may_hide_definitions(crate) or _has_static_of_own_type(crate):
        return False
    instance_name = crate.request.instance[0] if crate.request.instance else None
    declarations = [item for item, _ in kernels.find(crate.root, "constant")]
    for function, _ in kernels.find(crate.root):
        if not types.generics(function) or tree.name(function) == instance_name:
            declarations += tree.children(tree.field(function, "parameters"))
    type_nodes = (tree.field(declaration, "type") or declaration for declaration in declarations)
    # A bracket or a `!` means a tuple, a call, a macro or a block.
    return all(
        tree.identifiers(node) <= _PLAIN_NAMES and not re.search(r"[(!{]", tree.text(node)) for node in type_nodes
    )


def _may_hide_definitions(crate: Crate) -> bool:
    """Returns whether the source may redefine a plain name, or define a kernel or a constant where we cannot see it."""
    for item, scope in crate.root.everything():
        if any("kernel" in text or "constant" in text for text in tree.attributes(item, "cfg_attr")):
            return True
        is_in_another_file = item.type == "mod_item" and not tree.field(item, "body")
        is_macro_call = item.type in ("macro_invocation", "expression_statement")
        if is_in_another_file or is_macro_call or tree.name(item) in _PLAIN_NAMES:
            return True
        if any(alias in _PLAIN_NAMES and path[-1] != alias for alias, path in scope.imports.items()):
            return True
    return False


def _has_static_of_own_type(crate: Crate) -> bool:
    if crate.request.dependencies:
        # Any name may be that of a dependency's type.
        return any(crate.root.declarations("static_item"))
    if not any(re.search(r"\b(struct|type)\b", text) for text in crate.texts):
        return False
    own_types = {tree.name(node) for node, _ in crate.root.declarations("struct_item", "type_item")}
    return any(tree.identifiers(node) & own_types for node, _ in crate.root.declarations("static_item"))


def _parameter(name: str, spelling: str, rust_type: DebugNode) -> Parameter:
    try:
        if rust_type.bare_name == "DisjointSlice" and rust_type.crate == "cuda_device":
            element, index_space = rust_type.type_arguments()
            const_arguments = [int(number) for number in re.findall(r"(?<=[< ])\d+", index_space.name)]
            layout = _member_layout(element)
            return Parameter(name, spelling, "slice", layout, True, types.space(index_space.bare_name, const_arguments))
        if not rust_type.name.startswith(("&", "*")):
            return Parameter(name, spelling, "value", _layout(rust_type))
        # A reference to an array is a plain pointer, but a slice is a struct of a pointer and a length.
        is_thin_pointer = rust_type.tag == "pointer_type"
        if not is_thin_pointer and not re.match(r"(&|&mut |\*const |\*mut )\[", rust_type.name):
            raise types.cannot_pass(spelling)
        pointer = rust_type if is_thin_pointer else rust_type.children("elements")[0]["baseType"]
        element = pointer["baseType"]
        layout, mutable = _layout(element), rust_type.name.startswith(("&mut ", "*mut ")) or _has_unsafe_cell(element)
        if not is_thin_pointer:
            return Parameter(name, spelling, "slice", _member_layout(element), mutable)
        return Parameter(name, spelling, "reference" if rust_type.name.startswith("&") else "pointer", layout, mutable)
    except Unreadable as error:
        return Parameter(name, spelling, "opaque", problem=str(error))


def _layout(rust_type: DebugNode) -> Layout:
    """Returns a type's layout. Raises Unreadable if Python cannot build a value of that type."""
    name, size, align = rust_type.bare_name, rust_type.bytes("size"), rust_type.bytes("align")
    is_from_cell = rust_type.crate == "cell"
    if not is_from_cell and name in PRIMITIVES and PRIMITIVES[name].size == size:
        return PRIMITIVES[name]
    if rust_type.crate == "core" and rust_type.name in ("Atomic<bool>", "AtomicBool"):
        return PRIMITIVES["bool"]
    if rust_type.tag == "array_type":
        element, count = _member_layout(rust_type["baseType"]), rust_type.array_length()
        return Layout(f"[{element.name}; {count}]", size, align, element, count)
    if name in ("()", "PhantomData", "PhantomPinned"):
        return Layout(name, 0, 1, fields=())
    if name.startswith(("&", "*")) or rust_type.tag == "pointer_type":
        raise Unreadable("Python cannot put a pointer inside another value; make the array a parameter of its own")
    if name.startswith("("):
        raise Unreadable("Rust may reorder the fields of a tuple; use a #[repr(C)] struct")
    if (name, size) == (tensor_maps.LAYOUT.name, tensor_maps.SIZE):
        return dataclasses.replace(tensor_maps.LAYOUT, align=align)
    members = [member for member in rust_type.children("elements") if member.tag != "member" or member.bytes("size")]
    if not is_from_cell:
        if (vector := types.vector(name)) and vector.size == size:
            return dataclasses.replace(vector, align=align)
        if types.is_wrapper(name) and [member.bytes("size") for member in members] == [size]:
            return _layout(members[0]["baseType"])
    if rust_type.crate in _CRATES_WITH_INVARIANTS:
        raise types.cannot_pass(name)
    # An enum is a structure too, but its variants are not members.
    if rust_type.tag != "structure_type" or any(member.tag != "member" for member in members):
        raise types.cannot_pass(name)
    # The debug information names the fields of a tuple struct `__0`, `__1` and so on.
    fields = tuple(
        Field(re.sub(r"^__(?=\d+$)", "", member.name), member.bytes("offset"), _member_layout(member["baseType"]))
        for member in members
    )
    if any(earlier.offset > later.offset for earlier, later in itertools.pairwise(fields)):
        fix = "put #[repr(C)] on it" if is_from_cell else "pass a #[repr(C)] struct of your own, and convert that"
        raise Unreadable(f"Rust may reorder the fields of `{name}`; {fix}")
    if not is_from_cell and _is_encoded_number(members):
        fields = (dataclasses.replace(fields[0], name="bits"),)
    return Layout(name, size, align, fields=fields)


def _member_layout(rust_type: DebugNode) -> Layout:
    """Returns the layout of a field or of an element."""
    if (layout := _layout(rust_type)).name == tensor_maps.LAYOUT.name:
        raise Unreadable("Python cannot put a tensor map inside another value; make it a parameter of its own")
    return layout


def _is_encoded_number(members: Sequence[DebugNode]) -> bool:
    """Returns whether a struct is like `half::bf16`, whose one private integer is not the number that it stands for."""
    if len(members) != 1 or members[0].name != "__0" or members[0].is_public:
        return False
    return re.fullmatch(r"[iu]\d+", members[0]["baseType"].name) is not None


def _has_gaps(rust_type: DebugNode) -> bool:
    """Returns whether a value may have bytes that are never written: padding, or part of an enum or a union."""
    if rust_type.tag == "array_type":
        return _has_gaps(rust_type["baseType"])
    if rust_type.tag != "structure_type":
        return rust_type.tag == "union_type"
    members = rust_type.children("elements")
    is_enum = any(member.tag != "member" for member in members)
    has_padding = sum(member.bytes("size") for member in members) != rust_type.bytes("size")
    return is_enum or has_padding or any(_has_gaps(member["baseType"]) for member in members)


def _has_unsafe_cell(rust_type: DebugNode) -> bool:
    """Returns whether a type has interior mutability, as an atomic has, and so can be written through a `&`."""
    if rust_type.tag == "array_type":
        return _has_unsafe_cell(rust_type["baseType"])
    member_types = (member["baseType"] for member in rust_type.children("elements") if member.tag == "member")
    return rust_type.bare_name == "UnsafeCell" or any(map(_has_unsafe_cell, member_types))
