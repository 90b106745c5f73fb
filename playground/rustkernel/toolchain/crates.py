"""Builds the crates that the `rustc` compiler links: `core`, our `cuda_device`, and a cell's dependencies."""

import functools
import hashlib
import tempfile
from collections.abc import Sequence
from pathlib import Path

from rustkernel.errors import ToolchainError
from rustkernel.toolchain import cargo, home, nvidia, process
from rustkernel.toolchain.cargo import Libraries
from rustkernel.toolchain.rust import Rust

TARGET = "nvptx64-nvidia-cuda"
FLAGS = (
    # Our passes find the panic functions in the IR by name, and legacy mangling is simple to decode.
    "-Zunstable-options",
    "-Csymbol-mangling-version=legacy",
    # This pass copies a barrier into the arms of a branch, where threads would wait at different copies.
    "-Zmir-enable-passes=-JumpThreading",
    # Every thread holds the same `&mut`, so LLVM must not keep its target in a register across a barrier.
    "-Zmutable-noalias=no",
    # LLVM optimises once, after linking. Until then each panic and format function is a call that can be replaced.
    "-Cno-prepopulate-passes",
    "-Cpasses=name-anon-globals",
    # This makes each crate a single file of bitcode to link.
    "-Ccodegen-units=1",
)

_PACKAGE = Path(__file__).parents[1]
# In a wheel the templates are inside the package. In a checkout they are at the top of the repository.
TEMPLATES = (_PACKAGE if (_PACKAGE / "templates").is_dir() else _PACKAGE.parents[1]) / "templates"
SOURCE = TEMPLATES / "crates/simt"

_CORE_EXTERNS = {"noprelude:core": "core", "noprelude:compiler_builtins": "compiler_builtins"}
_EXTERNS = _CORE_EXTERNS | {"std": "device_std", "cuda_macros": "cuda_device"}
_EXTERNS |= {name: name for name in ("cuda_device", "cuda_intrinsics")}


@functools.cache
def digest() -> str:
    """Returns a digest of the device crates' source and flags."""
    files = sorted([*SOURCE.glob("Cargo.*"), *SOURCE.glob("*/Cargo.toml"), *SOURCE.glob("*/src/**/*.rs")])
    return hashlib.sha256(repr([FLAGS, *(file.read_bytes() for file in files)]).encode()).hexdigest()


def find(rust: Rust) -> Path | None:
    """Returns the folder of the device crates, or None if they have not been built with this toolchain."""
    return home.find(_folder_name(rust))


def find_or_build(rust: Rust) -> Libraries:
    """Returns `core` and `cuda_device`. This also installs NVIDIA's libdevice and ptxas, which a build may need."""
    nvidia.find_or_install(nvidia.SIMT)
    folder = home.find_or_create(_folder_name(rust), "the device crates", functools.partial(_build, rust))
    try:
        return Libraries(folder, {name: next(folder.glob(f"lib{crate}-*.rlib")) for name, crate in _EXTERNS.items()})
    except StopIteration:
        raise ToolchainError(
            f"{folder} has lost some of its crates. Delete that folder, and it is built anew."
        ) from None


def find_or_build_dependencies(rust: Rust, dependencies: Sequence[str]) -> Libraries:
    """Returns a cell's dependencies. They are built against the device crates' `core`, since a cell cannot link two."""
    device_crates = find_or_build(rust)
    core = Libraries(device_crates.folder, {name: device_crates.externs[name] for name in _CORE_EXTERNS})
    build = cargo.Build(rust, TARGET, (*FLAGS, *core.arguments()), rust.environment())
    return cargo.find_or_build(build, TEMPLATES / "crates/dependencies", [], dependencies, _folder_name(rust))


def unpack_bitcode(rust: Rust, rlib: Path, folder: Path) -> list[Path]:
    """Unpacks a crate's object files into `folder`, and returns them. For the NVPTX target they are LLVM bitcode."""
    process.run([rust.llvm("llvm-ar"), "x", rlib], cwd=folder)
    members = process.run([rust.llvm("llvm-ar"), "t", rlib]).stdout.split()
    return [folder / name for name in members if name.endswith(".o")]


def _folder_name(rust: Rust) -> str:
    return "simt-" + hashlib.sha256(f"{rust.version} {digest()}".encode()).hexdigest()[:16]


def _build(rust: Rust, folder: Path) -> None:
    build = cargo.Build(rust, TARGET, FLAGS, rust.environment())
    options = ("-Zbuild-std=core", "--locked", "-pcuda-intrinsics")
    with tempfile.TemporaryDirectory(dir=folder) as workspace:
        project = cargo.copy_template(SOURCE, Path(workspace))
        for _, crate, file in cargo.run(build, project, "Building core and cuda_device (once)", *options, steps=13):
            cargo.keep_output(file, folder)
            if crate in ("core", "device_std", "cuda_device"):
                objects = unpack_bitcode(rust, file, project)
                if len(objects) != 1:
                    raise ToolchainError(
                        f"{rust.version} built `{crate}` as {len(objects)} object files, and rustkernel needs one. "
                        "Look for a setting in your .cargo/config.toml that changes how crates are built."
                    )
                objects[0].rename(folder / f"{crate}.bc")
