"""Builds the cuTile-rs toolchain: our front-end program, and the crates that tile cells are checked against."""

import functools
import hashlib
import importlib.util
import os
import re
import shlex
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from rustkernel.errors import ToolchainError
from rustkernel.toolchain import cargo, crates, home, nvidia, process
from rustkernel.toolchain.cargo import Libraries
from rustkernel.toolchain.rust import Rust

VERSION = "0.5.0"
NAME = f"cuTile-rs {VERSION}"
SOURCE = crates.TEMPLATES / "crates/tile"
PROGRAM = "rustkernel-tile"

_EXTERNS = ("cutile", "cuda_async", "cuda_core", "half")
# These environment variables would change a build. Given another CUDA, tileiras uses it and fails without saying why.
_IGNORED_VARIABLES = re.compile(r"CUDA_(HOME|PATH|ROOT|TOOLKIT|RUST|TILE)|CUTILE_|BINDGEN_|LIBCLANG_|CFLAGS")


@dataclass(frozen=True)
class FrontEnd:
    """The program that compiles a variant to Tile IR, and the crates that rustc checks a cell against."""

    program: Path
    libraries: Libraries


@functools.cache
def digest() -> str:
    """Returns a digest of the front end's source."""
    files = sorted([*SOURCE.glob("Cargo.*"), *SOURCE.glob("src/*.rs")])
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def missing_packages() -> list[str]:
    """Returns the packages of the `tile` extra that are not installed."""
    return [] if importlib.util.find_spec("clang") else ["libclang"]


def require_extra() -> None:
    """Raises ToolchainError unless rustkernel's `tile` extra is installed."""
    if missing := missing_packages():
        raise ToolchainError(
            f"cuTile cells need rustkernel's `tile` extra, which is not installed (no {', '.join(missing)}). "
            "Install rustkernel again with [tile] after its path or URL."
        )


def assembler_version() -> str | None:
    """Returns the version of tileiras, or None if tileiras has not been installed."""
    return nvidia.wheel_version("nvidia-cuda-tileiras")


def environment(base: dict[str, str] | None = None) -> dict[str, str]:
    """Returns `base`, or else this process's environment, without the variables that would change a tile build."""
    return {name: value for name, value in (base or os.environ).items() if not _IGNORED_VARIABLES.match(name)}


def find(rust: Rust) -> Path | None:
    """Returns the front end's folder, or None if it has not been built with this toolchain."""
    return home.find(_folder_name(rust))


def find_or_build(rust: Rust) -> FrontEnd:
    """Returns the front end, after installing tileiras and building cuTile-rs if necessary, which takes minutes."""
    require_extra()
    nvidia.find_or_install(nvidia.TILE)
    folder = home.find_or_create(_folder_name(rust), "cuTile-rs's front end", functools.partial(_build, rust))
    externs = {name: file for name in _EXTERNS for file in folder.glob(f"lib{name}-*.rmeta")}
    return FrontEnd(folder / PROGRAM, Libraries(folder, externs))


def build_settings(rust: Rust) -> cargo.Build:
    """Returns the settings with which cargo can build cuTile-rs."""
    require_extra()
    # The C code must be compiled against the C library that Rust links with, which conda's toolchain brings along.
    c_tools = {
        f"{tool.upper()}_{rust.host.replace('-', '_')}": str(path)
        for tool in ("cc", "ar")
        for path in rust.sysroot.glob(f"bin/*-conda-linux-gnu-{tool}")
    }
    variables = environment(rust.environment()) | bindgen_environment(rust) | c_tools | {"CUDA_RUST_DEBUG": "none"}
    return cargo.Build(rust, None, (), variables)


def bindgen_environment(rust: Rust) -> dict[str, str]:
    """Returns the environment variables that a build script needs to generate bindings from NVIDIA's CUDA headers."""
    toolkit, clang = nvidia.find_or_install(nvidia.TILE), importlib.util.find_spec("clang")
    # libclang's wheel lacks C's standard headers, so libclang is given those of the C compiler that Rust links with.
    compiler = next(rust.sysroot.glob("bin/*-conda-linux-gnu-cc"), "cc")
    include, root = (
        process.run([compiler, option]).stdout.strip() for option in ("-print-file-name=include", "-print-sysroot")
    )
    return {
        "CUDA_TOOLKIT_PATH": str(toolkit),
        "LIBCLANG_PATH": str(Path(clang.origin or "").with_name("native")) if clang else "",
        "BINDGEN_EXTRA_CLANG_ARGS": shlex.join(["-isystem", include, *(["--sysroot", root] if root else [])]),
    }


def _folder_name(rust: Rust) -> str:
    return "tile-" + hashlib.sha256(f"{rust.version} {digest()}".encode()).hexdigest()[:16]


def _build(rust: Rust, folder: Path) -> None:
    build = build_settings(rust)
    with tempfile.TemporaryDirectory(dir=folder) as workspace:
        project = cargo.copy_template(SOURCE, Path(workspace))
        # Cells are only checked against the crates, so their metadata is enough.
        for _, _, file in cargo.run(
            build, project, "Building cuTile-rs (once)", "--locked", suffixes=(".rmeta", ""), steps=132
        ):
            shutil.copy(file, folder)
