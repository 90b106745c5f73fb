"""Finds or installs a Rust toolchain: either the pinned version from conda-forge, or one of the user's own."""

import functools
import os
import platform
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from rustkernel import settings
from rustkernel.errors import ToolchainError
from rustkernel.toolchain import conda, home, process, system

VERSION = "1.96.0"
HOST = f"{platform.machine()}-unknown-linux-gnu"
# Debug assertions would bring the checks of `unsafe` preconditions too. Those refuse an empty array's null pointer.
DEBUG_FLAGS = ("-Cdebug-assertions=on", "-Coverflow-checks=on", "-Zub-checks=no")
_PACKAGES = ("rust", "rust-src")
_LLVM_TOOLS = ("llvm-ar",)
# These environment variables would change a build's output without changing its cache key.
_IGNORED_VARIABLES = re.compile(
    r"RUSTC|RUSTFLAGS|RUST_|RUSTUP_TOOLCHAIN|CARGO_(BUILD|TARGET|PROFILE|ENCODED|INCREM|TERM|UNSTABLE)"
)

# The path of each rustup toolchain's rustc, by the toolchain's name and RUSTUP_HOME.
_rustc_paths: dict[tuple[str, str | None], Path] = {}


@dataclass(frozen=True)
class Rust:
    """An installed Rust toolchain."""

    sysroot: Path
    version: str
    """The output of `rustc --version`. For the pinned toolchain it is only the name and the number."""
    cargo: Path

    @property
    def rustc(self) -> Path:
        return self.sysroot / "bin/rustc"

    @property
    def host(self) -> str:
        return HOST

    def llvm(self, tool: str) -> Path:
        """Returns the path of one of the toolchain's LLVM tools, such as `llc`."""
        return self.sysroot / "lib/rustlib" / self.host / "bin" / tool

    @property
    def libllvm(self) -> Path:
        """The LLVM library that rustc itself uses."""
        if library := next(self.sysroot.glob("lib/libLLVM.so.*"), None):
            return library
        raise ToolchainError(
            f"{self.version} in {self.sysroot} has no lib/libLLVM.so. "
            f"Unset RUSTKERNEL_TOOLCHAIN, and rustkernel will install Rust {VERSION} for itself."
        )

    def environment(self) -> dict[str, str]:
        """Returns the environment for rustc and cargo: the user's, without the variables that would change a build."""
        env = {name: value for name, value in os.environ.items() if not _IGNORED_VARIABLES.match(name)}
        env |= {"RUSTC": str(self.rustc), "RUSTC_BOOTSTRAP": "1", "RUSTC_WRAPPER": "", "RUSTC_WORKSPACE_WRAPPER": ""}
        env["PATH"] = os.pathsep.join([str(self.sysroot / "bin"), env.get("PATH", os.defpath)])
        # conda's Rust brings a C compiler to link with, so the machine needs none.
        for linker in self.sysroot.glob("bin/*-conda-linux-gnu-cc"):
            env[f"CARGO_TARGET_{self.host.upper().replace('-', '_')}_LINKER"] = str(linker)
        # An existing ~/.cargo is used, because it may name a registry mirror. A missing one is not created.
        if not (Path.home() / ".cargo").is_dir():
            env.setdefault("CARGO_HOME", str(settings.home() / "cargo"))
        return env


def version() -> str:
    """Returns the version of the toolchain that `find_or_install` would return, without installing anything."""
    name = settings.get("TOOLCHAIN")
    return _users_toolchain(name).version if name else f"rustc {VERSION}"


def find() -> Rust | None:
    """Returns the toolchain to compile with, or None if that is the pinned one and it has not been installed."""
    system.require_supported()
    if name := settings.get("TOOLCHAIN"):
        return _users_toolchain(name)
    # Python may be running in a conda environment that already has the pinned version.
    prefix = Path(sys.prefix)
    if all(any(prefix.glob(f"conda-meta/{package}-{VERSION}-*.json")) for package in _PACKAGES):
        return _pinned(prefix)
    folder = home.find(f"rust-{VERSION}")
    return _pinned(folder) if folder else None


def find_or_install() -> Rust:
    """Returns the toolchain to compile with, after installing the pinned one if necessary."""
    return find() or _pinned(home.find_or_create(f"rust-{VERSION}", f"Rust {VERSION}", _install))


def from_rustup(name: str) -> Rust:
    """Returns a toolchain that rustup already has. This never downloads one."""
    rustup = shutil.which("rustup") or shutil.which("rustup", path=Path.home() / ".cargo/bin")
    if not rustup:
        raise ToolchainError(f"The Rust toolchain {name!r} needs rustup, which is not on PATH. See https://rustup.rs.")
    rustc = _ask_rustup_for_rustc(rustup, name)
    if not rustc or not rustc.exists():
        raise ToolchainError(f"rustup has no toolchain {name!r}. Run `rustup toolchain install {name}`.")
    own_cargo = rustc.with_name("cargo")
    cargo = own_cargo if own_cargo.exists() else Path(shutil.which("cargo") or own_cargo)
    return Rust(rustc.parent.parent, _rustc_version(rustc, rustc.stat().st_mtime_ns), cargo)


def _users_toolchain(name: str) -> Rust:
    """Returns the toolchain that RUSTKERNEL_TOOLCHAIN names, after checking its version and its components."""
    alternative = f"Or unset RUSTKERNEL_TOOLCHAIN, and rustkernel will install Rust {VERSION} for itself."
    try:
        rust = from_rustup(name)
    except ToolchainError as error:
        raise ToolchainError(f"{error} {alternative}") from None
    if _version_numbers(rust.version) < _version_numbers(VERSION):
        raise ToolchainError(f"The toolchain {name!r} is {rust.version}; {VERSION} or later is needed. {alternative}")
    components = {
        "rust-src": [rust.sysroot / "lib/rustlib/src/rust/library/core"],
        "llvm-tools": [rust.llvm(tool) for tool in _LLVM_TOOLS],
        "cargo": [rust.cargo],
    }
    if missing := [component for component, paths in components.items() if not all(map(Path.exists, paths))]:
        raise ToolchainError(
            f"The toolchain {name!r} lacks {' and '.join(missing)}. "
            f"Run `rustup component add {' '.join(missing)} --toolchain {name}`. {alternative}"
        )
    return rust


def _ask_rustup_for_rustc(rustup: str, name: str) -> Path | None:
    key = name, os.environ.get("RUSTUP_HOME")
    if key not in _rustc_paths:
        env = os.environ | {"RUSTUP_AUTO_INSTALL": "0"}
        result = process.run([rustup, "which", f"--toolchain={name}", "rustc"], env=env)
        if result.returncode:
            return None
        _rustc_paths[key] = Path(result.stdout.strip())
    return _rustc_paths[key]


@functools.cache
def _rustc_version(rustc: Path, modified: int) -> str:
    """Runs `rustc --version`. `modified` is part of the cache's key, so that `rustup update` is noticed."""
    result = process.run([rustc, "--version"])
    if result.returncode:
        raise ToolchainError(f"{rustc} does not run: {result.stderr.strip()}")
    return result.stdout.strip()


def _version_numbers(text: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", text)[:3]]


def _pinned(prefix: Path) -> Rust:
    return Rust(prefix, f"rustc {VERSION}", prefix / "bin/cargo")


def _install(folder: Path) -> None:
    if unsupported := re.search(r"[%|:\\\t\n]", str(folder)):
        raise ToolchainError(
            f"Rust's linker cannot work under a path with {unsupported[0]!r} in it. Change RUSTKERNEL_HOME."
        )
    conda.install(f"Rust {VERSION}", [f"{package}=={VERSION}" for package in _PACKAGES], folder)
    # conda writes the folder's path into GCC's specs without escaping it, and there a space would end the path.
    for specs in folder.glob("lib/gcc/*/*/specs"):
        text = specs.read_text().replace(str(folder), str(folder).replace(" ", "\\ "))
        # The file may be a hard link into conda's cache.
        specs.unlink()
        specs.write_text(text)
