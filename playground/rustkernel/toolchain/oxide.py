"""Checks that the user's own cuda-oxide works, and builds its device crates. rustkernel never installs it."""

import contextlib
import functools
import hashlib
import json
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rustkernel.errors import ToolchainError
from rustkernel.toolchain import cargo, crates, oxide_layouts, process, rust, system
from rustkernel.toolchain.cargo import Libraries
from rustkernel.toolchain.oxide_layouts import Location, read_toml, unusable
from rustkernel.toolchain.rust import Rust

PAGE = oxide_layouts.PAGE
BACKEND = oxide_layouts.BACKEND

NO_FMA_VARIABLE = "CUDA_OXIDE_NO_FMA"
_TOOL_VARIABLES = {"llc": "CUDA_OXIDE_LLC", "opt": "CUDA_OXIDE_OPT", "llvm-link": "CUDA_OXIDE_LLVM_LINK"}
_FLAGS = ("-Copt-level=3", "-Cdebug-assertions=off", "-Zmir-enable-passes=-JumpThreading", "-Zalways-encode-mir")
_LLVM_SUFFIXES = ("-23", "-22", "-21")
# The crates that a cell may name. The oldest versions lack the second.
_DEVICE_CRATES = ("cuda-device", "cuda-intrinsics")
_SOFT_FLOATS = """
# cuda-oxide compiles crates for the host's target, where libm would use the CPU's assembly. Many crates depend on libm.
[target.'cfg(all())'.dependencies]
libm = { version = "0.2", default-features = false, features = ["force-soft-floats"] }"""
_LIBM_WITHOUT_ASSEMBLY = re.compile(r"libm@(=?0\.1|=0\.2\.[0-7])\b")


@dataclass(frozen=True)
class Install:
    """A cuda-oxide that has been found to work."""

    backend: Path
    """The shared library that rustc loads as its code generator."""
    source: Path
    """The folder that holds `crates/`, in the checkout that the backend was built from."""
    rust: Rust
    version: str
    identity: str
    """A digest that changes whenever the backend, its rustc, its LLVM tools or its device crates change."""
    channel: str
    """rustup's name for the toolchain in `rust`."""
    commit: str | None = None
    """The commit of `source`, if it is known."""

    @property
    def flags(self) -> list[str]:
        return flags(self.backend)

    @property
    def llvm_advice(self) -> str:
        return f"Run `rustup component add llvm-tools` in {self.source}, or see {PAGE}."

    def macros_mention(self, word: str) -> bool:
        """Returns whether this version's macros know of an attribute, such as `grid_constant`."""
        return _mentions(self.source / "crates/cuda-macros/src", word, self.identity)

    def device_mentions(self, name: str) -> bool:
        """Returns whether this version's `cuda_device` may declare or export an item."""
        pattern = rf"\b(fn|mod) {name}\b|\b{name}[,;}}]"
        return _mentions(self.source / "crates/cuda-device/src", pattern, self.identity)

    def environment(self) -> dict[str, str]:
        """Returns the environment for a build, in which the only cuda-oxide settings are the paths of its tools.

        Several of the other settings change the generated code merely by being set.
        """
        return {
            name: value
            for name, value in self.rust.environment().items()
            if not name.startswith("CUDA_OXIDE_") or name in _TOOL_VARIABLES.values()
        }


def flags(backend: Path) -> list[str]:
    """Returns the flags that make rustc compile with this backend."""
    return [f"-Zcodegen-backend={backend}", *_FLAGS, "-Csymbol-mangling-version=v0"]


def default_paths() -> tuple[Path, Path]:
    """Returns where `cargo oxide` keeps its backend, and its own clone if it has made one."""
    return oxide_layouts.cache() / BACKEND, oxide_layouts.cache() / "src"


def find() -> Install | None:
    """Returns the install, or None if there is no sign of one. Raises ToolchainError for one that does not work."""
    location = oxide_layouts.locate()
    if location is None:
        return None
    backend, source, commit = location
    channel, toolchain = _find_rust(location)
    tools = {tool: _find_llvm_tool(toolchain, tool) for tool in _TOOL_VARIABLES}
    if missing := [tool for tool, path in tools.items() if not path]:
        fix = f"Run `rustup component add llvm-tools --toolchain {channel}`"
        if variables := [_TOOL_VARIABLES[tool] for tool in missing if os.environ.get(_TOOL_VARIABLES[tool])]:
            fix = f"Correct or unset {' and '.join(variables)}"
        raise unusable(f"{backend} is there, but not LLVM's {' and '.join(missing)}. {fix}")
    folders = [source / "crates" / crate for crate in (*_DEVICE_CRATES, "cuda-macros")]
    device_files = sorted(file for folder in folders for file in (folder / "src").rglob("*.rs"))
    files = [backend, toolchain.rustc, *filter(None, tools.values()), *device_files]
    stamps = [(str(file), (status := file.stat()).st_size, status.st_mtime_ns) for file in files]
    identity = hashlib.sha256(ascii([toolchain.version, _FLAGS, stamps]).encode()).hexdigest()
    return Install(
        backend, source, toolchain, _checked_version(location, toolchain, identity), identity, channel, commit
    )


def require() -> Install:
    """Returns the install. Raises ToolchainError if there is none, or if it does not work."""
    system.require_supported()
    if install := find():
        return install
    raise ToolchainError(
        f"cuda-oxide is not installed: there is no backend in {oxide_layouts.cache()} or a checkout around this "
        f"folder, and neither RUSTKERNEL_OXIDE nor CUDA_OXIDE_BACKEND is set. `cargo oxide` builds the backend when "
        f"it first builds a project. See {PAGE}, or use the `rustc` compiler, which needs no manual install."
    )


def find_or_build_crates(install: Install, dependencies: Sequence[str]) -> Libraries:
    """Returns cuda-oxide's own device crates and a cell's dependencies, which are built once for each install."""
    paths = [path for crate in _DEVICE_CRATES if (path := install.source / "crates" / crate).is_dir()]
    lines = [f"{path.name} = {{ path = {json.dumps(str(path), ensure_ascii=False)} }}" for path in paths]
    # Naming the target keeps the backend's flags off the macros, which run on the host.
    build = cargo.Build(install.rust, install.rust.host, tuple(install.flags), install.environment())
    template, tables = crates.TEMPLATES / "crates/oxide", manifest_tables(dependencies)
    built = cargo.find_or_build(build, template, lines, dependencies, install.identity, tables)
    return built.with_alias("cuda_macros", "cuda_device")


def manifest_tables(dependencies: Sequence[str]) -> list[str]:
    """Returns the tables that must follow a cell's dependencies in Cargo.toml, for cuda-oxide to compile those."""
    return [_SOFT_FLOATS] if dependencies and not any(map(_LIBM_WITHOUT_ASSEMBLY.match, dependencies)) else []


def _find_rust(location: Location) -> tuple[str, Rust]:
    """Returns the toolchain that built the backend, after rustup's name for it.

    That is usually the one that the source pins. But `cargo oxide` builds with the project's toolchain, which may be
    the same Rust under another name, such as `stable`.
    """
    channel, recorded = location.pinned_channel(), location.recorded_rust()
    for name in (channel, *_rustup_toolchains()) if recorded else ():
        with contextlib.suppress(ToolchainError):
            if (toolchain := rust.from_rustup(name)).version == recorded:
                return name, toolchain
    try:
        return channel, rust.from_rustup(channel)
    except ToolchainError as error:
        raise unusable(f"{location.backend} is there, but not its Rust. {str(error).rstrip('.')}") from None


def _rustup_toolchains() -> list[str]:
    home = Path(os.environ.get("RUSTUP_HOME") or Path.home() / ".rustup")
    return sorted(folder.name for folder in home.glob("toolchains/*"))


def _find_llvm_tool(toolchain: Rust, tool: str) -> Path | None:
    chosen = os.environ.get(_TOOL_VARIABLES[tool])
    names = [chosen] if chosen else [str(toolchain.llvm(tool)), *(tool + suffix for suffix in _LLVM_SUFFIXES)]
    return next((Path(path).absolute() for path in map(shutil.which, names) if path), None)


@functools.lru_cache(maxsize=8)
def _checked_version(location: Location, toolchain: Rust, identity: str) -> str:
    """Returns the backend's version, after checking that rustc can load it and that the source matches it.

    A backend works only with the exact rustc that built it. `identity` is here only as part of the cache's key.
    """
    backend, source, _ = location
    result = process.run([toolchain.rustc, f"-Zcodegen-backend={backend}", "-vV"], env=toolchain.environment())
    version = re.search(r"rustc_codegen_cuda version (\S+)", result.stdout)
    if not version:
        reason = " ".join(result.stderr.split())[:300] or "it is some other backend"
        if (recorded := location.recorded_rust()) not in (None, toolchain.version):
            reason = f"it was built by {recorded}, which rustup does not have"
        raise unusable(
            f"{toolchain.version} cannot load {backend} ({reason}). Build it again with that Rust: `cargo oxide update`"
        )
    manifests = (source / crate / "Cargo.toml" for crate in (oxide_layouts.BACKEND_CRATE, "crates/cuda-device"))
    declared = (read_toml(manifest, "package", "version") for manifest in manifests)
    source_version = next((text for text in declared if isinstance(text, str)), version[1])
    if source_version != version[1]:
        raise unusable(
            f"{backend} is version {version[1]}, but the source in {source} is {source_version}. "
            "Build it again with `cargo oxide update`, or set RUSTKERNEL_OXIDE to the checkout that it was built from"
        )
    return f"cuda-oxide {version[1]}"


@functools.lru_cache(maxsize=8)
def _mentions(folder: Path, pattern: str, identity: str) -> bool:
    return any(re.search(pattern.encode(), file.read_bytes()) for file in folder.rglob("*.rs"))
