"""Gives kernel entries their names, linkage and attributes. The device crate's markers.rs declares the markers."""

from collections.abc import Iterator

from rustkernel.compilers.rustc.llvm.ir import Function, Module, Parameter
from rustkernel.compilers.rustc.llvm.passes.state_spaces import NUMBERS
from rustkernel.model.artifact import Request
from rustkernel.syntax import kernels

PREFIX = "__rustkernel_entry_"
"""`#[kernel]` puts this before an entry's name. Without it, LLVM could take a kernel named `memcmp` for C's."""

# PTX and the driver use these names themselves.
_RESERVED_NAMES = ("WARP_SZ", "function_name", "inlined_at", "malloc", "free", "vprintf", "__assertfail")


def export_instance(module: Module, request: Request) -> None:
    """Gives the requested instance of a generic kernel a fixed name, and makes it public so that LLVM keeps it."""
    if not request.instance or not (markers := module.calls_of("__rustkernel_instance")):
        return
    markers[-1].arguments[0].name = f"{kernels.symbol(request.instance[0])}_TID_0"
    for marker in markers:
        marker.erase()
    for kernel in module.kernels:
        kernel.linkage = "external"


def add_launch_bounds(module: Module) -> None:
    """Gives each entry the attributes for `.reqntid` or `.maxntid`, `.minnctapersm` and its cluster's shape."""
    for entry, (max_threads, min_blocks, *shapes) in _take_markers(module, "__rustkernel_launch"):
        block, cluster = (",".join(map(str, shape)) if any(shape) else "" for shape in (shapes[:3], shapes[3:]))
        # PTX does not allow an entry to have both `.reqntid` and `.maxntid`.
        size_bound = {"reqntid": block} if block else {"maxntid": max_threads}
        for name, value in {**size_bound, "minctasm": min_blocks, "cluster_dim": cluster}.items():
            if value:
                entry.attributes.add(f"nvvm.{name}", str(value))


def pass_by_value(module: Module) -> None:
    """Makes the launch pass the target of each pointer parameter that has a `by_value` marker.

    With `nvvm.grid_constant`, the pointer is to the launch's own parameter memory, and no thread makes a copy.
    """
    for entry, (position, size, align) in _take_markers(module, "__rustkernel_by_value"):
        if size and (pointer := first_part(entry, position)):
            attributes = pointer.attributes
            attributes.remove("noalias", "noundef", "nonnull", "nofree", "dereferenceable", "align")
            attributes.add("byval", module.context.integer(8).array(size))
            attributes.add("align", align)
            attributes.add("nvvm.grid_constant")


def add_element_sizes(module: Module) -> None:
    """Gives the pointer of each slice the attribute `element-size`, in bytes. The next parameter is the length."""
    for entry, (position, size) in _take_markers(module, "__rustkernel_slice"):
        if size and (pointer := first_part(entry, position)):
            pointer.attributes.add("element-size", str(size))


def internalise_others(module: Module) -> None:
    """Gives internal linkage to everything but the entries and the constants, so that LLVM can inline and drop it."""
    for function in module.definitions:
        if not function.is_kernel:
            function.linkage = "internal"
    for variable in module.variables:
        is_kept = variable.is_declaration or variable.linkage in ("appending", "private")
        if not is_kept and variable.type.address_space != NUMBERS["const"]:
            variable.linkage = "internal"


def inline_single_calls(module: Module) -> None:
    """Inlines each function that is called only once, as a kernel's body is by its entry.

    LLVM gives up on that above a certain size. ptxas would then serialise every `wgmma` in the function.
    """
    helpers = [one for one in module.definitions if not one.is_kernel and "noinline" not in one.attributes]
    if called_once := [function for function in helpers if len(function.calls) == 1]:
        for function in called_once:
            function.attributes.add("alwaysinline")
        module.run_passes("always-inline")


def restore_names(module: Module) -> None:
    """Removes the prefix from each entry's name. A name that is already in use gets a `$` appended."""
    taken = {*_RESERVED_NAMES, *(symbol.name for symbol in (*module.functions, *module.variables))}
    for kernel in module.kernels:
        if kernel.name.startswith(PREFIX):
            name = kernel.name.removeprefix(PREFIX)
            kernel.name = f"{name}$" if name in taken or name.startswith("__rustkernel") else name


def first_part(entry: Function, position: int) -> Parameter | None:
    """Returns the first of the entry's parameters that pass the kernel's parameter at `position`."""
    return next((part for part in entry.parameters if part.name == f"__parameter{position}_0"), None)


def _take_markers(module: Module, name: str) -> Iterator[tuple[Function, list[int]]]:
    """Removes each call of a marker, and yields its entry and its arguments."""
    for marker in module.calls_of(name):
        yield marker.function, [argument.unsigned or 0 for argument in marker.arguments]
        marker.erase()
