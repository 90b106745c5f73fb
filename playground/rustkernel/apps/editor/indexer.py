"""Reads the real crates into the indexes that `libraries` loads. It runs as a program, beside the notebook's kernel.

Macros generate many of the items in `core` and `cuda_device`, so those crates are read as rustc expands them.
cuTile-rs is read as it is written. Its macro makes a copy of each item for each rank, under names that nobody types.
"""

import functools
import json
import os
import re
import sys
from pathlib import Path

from rustkernel.apps.editor import expansion, items, libraries, reader
from rustkernel.apps.editor.items import Item
from rustkernel.apps.editor.libraries import Library
from rustkernel.errors import Error, ToolchainError
from rustkernel.toolchain import cargo, crates, home, process, scratch, tile
from rustkernel.toolchain.rust import Rust

_ROOT = "src/lib.rs"


def build(library: Library) -> None:
    """Indexes a library, unless that has been done."""
    home.find_or_create(library.folder_name, f"the index of {library.title}", functools.partial(_fill, library))


def _fill(library: Library, folder: Path) -> None:
    rust, source = library.rust, library.source
    if library.name == "core":
        found = [reader.read_crate("core", _expand("core", source, rust, f"--target={crates.TARGET}"))]
    elif library.name == "std":
        found = [reader.read_crate("device_std", _expand("device_std", source, rust))]
        _add_docs_from_std(found[0], rust)
    elif library.name == "cutile":
        packages = _tile_packages(rust)
        found = [_as_written(name, packages[name]) for name in ("cutile", "cutile_macro")]
        (folder / libraries.ROOT_FILE).write_text(str(packages["cutile"] / _ROOT))
    else:
        found = _read_simt_crates(library, folder)
    (folder / libraries.INDEX_FILE).write_text(items.encode([_pruned(crate) for crate in found]))


def _read_simt_crates(library: Library, folder: Path) -> list[Item]:
    rust, source = library.rust, library.source
    if library.name == "rustc" and (built := crates.find(rust)):
        macros = _as_written("cuda_device_macros", source / "macros")
        flags = [f"--extern={macros.name}={file}" for file in built.glob(f"lib{macros.name}-*.so")]
    else:
        macros, flags = _as_written("cuda_macros", source / "cuda-macros"), []
    device = _expand("cuda_device", source / "cuda-device", rust, *flags)
    # Given the expansion, rust-analyzer has no procedural macro to run.
    (folder / "cuda_device.rs").write_text(device, encoding="utf-8")
    (folder / libraries.ROOT_FILE).write_text("cuda_device.rs")
    found = [reader.read_crate("cuda_device", device), macros]
    if (intrinsics := source / "cuda-intrinsics").is_dir():
        found.append(reader.read_crate("cuda_intrinsics", _expand("cuda_intrinsics", intrinsics, rust, *flags)))
    return found


def _add_docs_from_std(crate: Item, rust: Rust) -> None:
    """Our `std` has the same float methods as Rust's own, whose source documents them."""
    for file in (rust.sysroot / "lib/rustlib/src/rust/library/std/src/num").glob("f*.rs"):
        real = reader.read_crate("std", expansion.declarations(file.read_text(encoding="utf-8")))
        docs = {method.name: method.doc for impl in real.impls for method in impl.members}
        for method in (method for impl in crate.impls if impl.type == file.stem for method in impl.members):
            method.doc = method.doc or docs.get(method.name, "")


def _as_written(name: str, package: Path) -> Item:
    return reader.read_crate(name, (package / _ROOT).read_text(encoding="utf-8"), package / "src")


def _expand(name: str, package: Path, rust: Rust, *flags: str) -> str:
    """Needs no dependency but the macros, because rustc prints the expansion even if imports are unresolved."""
    root = package / _ROOT
    rustc: list[str | Path] = [rust.rustc, "--edition=2024", "--crate-type=lib", "--cap-lints=allow"]
    with scratch.folder() as folder:
        # Only a missing `extern crate` stops rustc sooner, so each gets an empty crate.
        for extern in re.findall(r"(?m)^extern crate (?!self|core|alloc|std)(\w+)", root.read_text(encoding="utf-8")):
            process.run([*rustc, f"--crate-name={extern}", "-"], env=rust.environment(), cwd=folder)
        command = [*rustc, f"--crate-name={name}", "-L.", "-Zunpretty=expanded", *flags, root]
        result = process.run(command, env=rust.environment(), cwd=folder)
    if not result.stdout:
        raise ToolchainError(f"{rust.version} cannot expand {root}:\n{result.stderr[:1000]}")
    return expansion.declarations(result.stdout)


def _tile_packages(rust: Rust) -> dict[str, Path]:
    """Asks cargo where it put the source that it downloaded for the tile front end."""
    command: list[str | Path] = [rust.cargo, "metadata", "--format-version=1", "--offline", "--locked"]
    with scratch.folder() as folder:
        project = cargo.copy_template(tile.SOURCE, folder)
        result = process.run([*command, f"--filter-platform={rust.host}"], env=rust.environment(), cwd=project)
    if result.returncode:
        raise ToolchainError(
            f"Cargo no longer has the source of {tile.NAME}. Run `cargo fetch` in {tile.SOURCE}.\n{result.stderr[:500]}"
        )
    return {
        package["name"].replace("-", "_"): Path(package["manifest_path"]).parent
        for package in json.loads(result.stdout)["packages"]
    }


def _pruned(item: Item) -> Item:
    """Drops what no cell can reach or would be shown, which is most of `core`."""
    if item.kind == "impl" and item.traits:
        # The trait declares the methods.
        item.members = [member for member in item.members if member.kind == "type"]
    item.members = [
        _pruned(member)
        for member in item.members
        if not (member.is_private and member.kind in ("function", "method", "constant", "field"))
    ]
    if item.kind in ("impl", "import") or item.is_hidden:
        item.doc = ""
    if item.feature:
        item.doc = item.doc.partition("\n\n")[0]
    return item


def main(names: list[str]) -> int:
    # Cells that compile meanwhile come first.
    os.nice(5)
    status = 0
    for library in libraries.available().values():
        try:
            if library.name in names:
                build(library)
        except Error as error:
            print(error, file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
