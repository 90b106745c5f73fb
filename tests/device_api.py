"""Lists the public items of a device crate, ours or cuda-oxide's."""

import functools
import re
from typing import NamedTuple

from rustkernel.syntax import tree
from rustkernel.toolchain import crates, oxide, process, rust

_KINDS = {"function", "struct", "enum", "trait", "type", "const"}


class Item(NamedTuple):
    path: str
    kind: str
    """`function`, `struct` and so on, or `member` for an item of an `impl` or a trait."""
    attributes: str
    parameters: tuple[tuple[str, str], ...] = ()
    result: str = "()"
    generics: str = ""
    is_unsafe: bool = False

    @property
    def name(self):
        return self.path.rpartition("::")[2]

    @property
    def module(self):
        return self.path.split("::")[1]


@functools.cache
def ours(crate):
    toolchain = rust.find_or_install()
    libraries = crates.find_or_build(toolchain)
    flags = [f"--target={crates.TARGET}", "-Zunstable-options", *libraries.arguments()]
    for name in ("cuda_device_macros", "device_std"):
        flags.append(f"--extern={name}={next(libraries.folder.glob(f'lib{name}-*'))}")
    text = _expanded(toolchain, crates.SOURCE / crate.replace("_", "-"), flags)
    return list(_items(tree.parse(text), crate))


@functools.cache
def of_cuda_oxide(crate):
    install = oxide.require()
    libraries = oxide.find_or_build_crates(install, ())
    flags = [
        f"-Ldependency={libraries.folder}",
        f"--extern=cuda_macros={next(libraries.folder.glob('libcuda_macros-*'))}",
    ]
    text = _expanded(install.rust, install.source / "crates" / crate.replace("_", "-"), flags)
    if crate == "cuda_device":
        return list(_items(tree.parse(text), crate))
    # This crate numbers its functions in a hidden module, and names them in re-exports.
    numbered = {item.name: item for item in _items(tree.parse(text.replace("#[doc(hidden)]", "")), crate)}
    return [
        numbered[number]._replace(path=f"{crate}::{module}::{name}")
        for module, body in re.findall(r"^pub mod ([a-z]\w*) \{(.*?)^\}", text, re.M | re.S)
        for number, name in re.findall(r"::(\w+)\s+as\s+(\w+);", body)
    ]


def _expanded(toolchain, folder, flags):
    command = [toolchain.rustc, folder / "src/lib.rs", "--edition=2024", "--crate-type=lib", "-Zunpretty=expanded"]
    result = process.run([*map(str, command), *flags], env=toolchain.environment() | {"RUSTC_BOOTSTRAP": "1"})
    assert result.returncode == 0, result.stderr
    return result.stdout


def _items(body, path, is_member=False):
    """A private module counts as part of its parent, which re-exports it."""
    attributes = ""
    for node in body.named_children:
        if node.type in ("attribute_item", "line_comment", "block_comment"):
            attributes += tree.text(node)
            continue
        own, attributes = attributes, ""
        kind, inside = node.type.split("_")[0], tree.field(node, "body")
        is_public = tree.text(node).startswith("pub ") or (is_member and body.parent.type == "trait_item")
        if "doc(hidden)" in own:
            continue
        if kind == "mod" and inside:
            yield from _items(inside, f"{path}::{tree.name(node)}" if is_public else path)
        elif kind == "impl" or (kind == "trait" and is_public):
            yield from _items(inside, path, is_member=True)
        if kind in _KINDS and is_public:
            item = Item(f"{path}::{tree.name(node)}", "member" if is_member else kind, own)
            yield item._replace(**_signature(node)) if kind == "function" else item


def _signature(function):
    def text(node, field):
        return " ".join(tree.text(tree.field(node, field)).split())

    parameters = [node for node in tree.field(function, "parameters").named_children if node.type == "parameter"]
    return {
        "parameters": tuple((text(node, "pattern"), text(node, "type")) for node in parameters),
        "result": text(function, "return_type") or "()",
        "generics": text(function, "type_parameters"),
        "is_unsafe": "unsafe" in tree.text(function).partition("fn ")[0],
    }
