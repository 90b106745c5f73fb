"""Gives kernel entries their names, linkage and launch bounds. The device crate's markers.rs declares the markers."""

import re

from rustkernel.compilers.rustc.llvm.ir_text import NAME
from rustkernel.model.artifact import Request
from rustkernel.syntax import kernels

_ENTRY = re.compile(r"(?P<header>\ndefine [^@\n]*ptx_kernel [^\n]* #\d+)(?P<body>.*?\n\})$", re.M | re.S)
_LAUNCH_MARKER = re.compile(r"^.*call void @__rustkernel_launch\((.*)\).*\n", re.M)
_BY_VALUE_MARKER = re.compile(r"^.*call void @__rustkernel_by_value\((.*?)\).*\n", re.M)
_INSTANCE_MARKER = re.compile(rf"^.*call void @__rustkernel_instance\(ptr [^@]*(@{NAME})\).*\n", re.M)
_LINKAGE = r"(?:(?:internal|private|hidden|protected|available_externally|linkonce_odr|weak_odr|weak|dso_local) )*"
# PTX and the driver use these names themselves.
_RESERVED_NAMES = ("WARP_SZ", "function_name", "inlined_at", "malloc", "free", "vprintf", "__assertfail")


def export_instance(ir: str, request: Request) -> str:
    """Gives the requested instance of a generic kernel a fixed name, and makes it public so that opt keeps it."""
    if request.instance and (marker := _INSTANCE_MARKER.search(ir)):
        ir = _INSTANCE_MARKER.sub("", ir).replace(marker[1], f"@{kernels.symbol(request.instance[0])}_TID_0")
        ir = re.sub(r"^define (?:\w+ )*?(?=ptx_kernel )", "define ", ir, flags=re.M)
    return ir


def add_launch_bounds(ir: str) -> str:
    """Turns each entry's launch marker into the attributes for `.reqntid` or `.maxntid`, and `.minnctapersm`."""

    def rewrite(entry: re.Match[str]) -> str:
        marker = _LAUNCH_MARKER.search(entry["body"])
        if not marker:
            return entry[0]
        max_threads, min_blocks, *sides = map(int, re.findall(r"i32 (?:noundef )?(\d+)", marker[1]))
        block, cluster = sides[:3], sides[3:]
        # PTX does not allow an entry to have both `.reqntid` and `.maxntid`.
        size_bound = {"reqntid": ",".join(map(str, block))} if block[0] else {"maxntid": max_threads}
        bounds = size_bound | {"minctasm": min_blocks, "cluster_dim": cluster[0] and ",".join(map(str, cluster))}
        attributes = "".join(f' "nvvm.{name}"="{value}"' for name, value in bounds.items() if value)
        return entry["header"] + attributes + _LAUNCH_MARKER.sub("", entry["body"])

    return _ENTRY.sub(rewrite, ir)


def pass_by_value(ir: str) -> str:
    """Makes the launch pass the target of each pointer parameter that has a `by_value` marker.

    With `nvvm.grid_constant`, the pointer is to the launch's own parameter memory, and llc makes no copy in a thread.
    """

    def rewrite(entry: re.Match[str]) -> str:
        header = entry["header"]
        for marker in _BY_VALUE_MARKER.finditer(entry["body"]):
            position, size, align = map(int, re.findall(r"i64 (?:noundef )?(\d+)", marker[1]))
            if size:
                name = f"%__parameter{position}_0"
                parameter = f'ptr byval([{size} x i8]) align {align} "nvvm.grid_constant" {name}'
                header = re.sub(rf"(?<=[( ])ptr [^%]*{name}\b", parameter, header)
        return header + _BY_VALUE_MARKER.sub("", entry["body"])

    return _ENTRY.sub(rewrite, ir) if "@__rustkernel_by_value" in ir else ir


def internalise_others(ir: str) -> str:
    """Gives internal linkage to everything but the entries and the constants, so that opt can inline and drop it."""
    ir = re.sub(rf"\ndefine (?![^@\n]*ptx_kernel){_LINKAGE}", "\ndefine internal ", ir)
    return re.sub(rf"(\n@\S+ = )(?!external|appending|private|addrspace\(4\)){_LINKAGE}", r"\1internal ", ir)


def restore_names(ir: str) -> str:
    """Removes the prefix that `#[kernel]` gives an entry's name. A name that is already in use gets a `$` appended."""

    def restore(token: re.Match[str]) -> str:
        name = token["name"]
        if not name:
            return token[0]
        is_taken = name in _RESERVED_NAMES or name.startswith("__rustkernel") or re.search(rf"@{name}[( ]", ir)
        return f"@{name}$" if is_taken else f"@{name}"

    # The first alternative skips strings.
    return re.sub(r'"[^"\n]*"|@__rustkernel_entry_(?P<name>\w+)', restore, ir)
