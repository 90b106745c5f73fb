"""`core` and our `cuda_device` crate, built once for the GPU, for every cell to compile against."""

import functools
import hashlib
import json
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from rustkernel.errors import ToolchainError
from rustkernel.toolchain import home, process
from rustkernel.toolchain.rust import Rust

TARGET = "nvptx64-nvidia-cuda"
FLAGS = (
    # The panic functions are found in the IR by name, and legacy names can be read without a demangler.
    "-Zunstable-options",
    "-Csymbol-mangling-version=legacy",
    # This pass copies a barrier into the arms of a branch, where threads would wait at different copies.
    "-Zmir-enable-passes=-JumpThreading",
    # Every thread holds the same `&mut`, so LLVM must not keep its target in a register across a barrier.
    "-Zmutable-noalias=no",
)

_PACKAGE = Path(__file__).parents[1]
# A wheel holds the templates inside the package, a checkout beside it.
TEMPLATES = (_PACKAGE if (_PACKAGE / "templates").is_dir() else _PACKAGE.parents[1]) / "templates"
SOURCE = TEMPLATES / "simt"


@dataclass(frozen=True)
class Crates:
    folder: Path

    def library(self, name: str) -> Path:
        found = next(self.folder.glob(f"lib{name}-*.rlib"), None)
        if found is None:
            raise ToolchainError(f"{self.folder} has lost its {name} crate. Delete that folder, and it is built anew.")
        return found

    @property
    def core_bitcode(self) -> Path:
        return self.folder / "core.bc"


@functools.cache
def digest() -> str:
    """Changes whenever the crates' source or flags do."""
    files = sorted([*SOURCE.glob("Cargo.*"), *SOURCE.glob("*/Cargo.toml"), *SOURCE.glob("*/src/**/*.rs")])
    return hashlib.sha256(repr([FLAGS, *(file.read_bytes() for file in files)]).encode()).hexdigest()


def find(rust: Rust) -> Crates | None:
    folder = home.find(_name(rust))
    return Crates(folder) if folder else None


def provide(rust: Rust) -> Crates:
    return Crates(home.provide(_name(rust), "The device crates", functools.partial(_build, rust)))


def _name(rust: Rust) -> str:
    return "simt-" + hashlib.sha256(f"{rust.version} {digest()}".encode()).hexdigest()[:16]


def _build(rust: Rust, folder: Path) -> None:
    # The cargo of a killed run may still be writing, so each run works in a folder of its own.
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        work = Path(shutil.copytree(SOURCE, Path(scratch, "simt"), ignore=shutil.ignore_patterns("target")))
        for file in cargo_build(
            rust, work, "Building core and cuda_device (once)", "--locked", "-pcuda-device", steps=12
        ):
            if file.suffix == ".so" or (file.suffix == ".rlib" and TARGET in file.parts):
                # Cargo reports a workspace member by its copy with no hash in the name.
                shutil.copy(file, folder / (file.name if "-" in file.name else f"{file.stem}-0{file.suffix}"))
        process.run([rust.llvm("llvm-ar"), "x", Crates(folder).library("core")], cwd=work)
        next(work.glob("core-*.o")).rename(Crates(folder).core_bitcode)


def cargo_build(rust: Rust, project: Path, what: str, *options: str, steps: int | None = None) -> list[Path]:
    """Builds a Cargo project for the GPU, with a progress bar, and gives the files that it made."""
    paths = {project: "", rust.sysroot / "lib/rustlib/src/rust/library": ""}
    flags = [*FLAGS, *(f"--remap-path-prefix={old}={new}" for old, new in paths.items())]
    env = rust.environment() | {"CARGO_ENCODED_RUSTFLAGS": "\x1f".join(flags), "CARGO_TARGET_DIR": "target"}
    command = [str(rust.cargo), "build", "--release", "--target", TARGET, "-Zbuild-std=core", *options]
    command += ["--message-format=json-render-diagnostics", "--color=never"]
    made, said = list[Path](), list[str]()
    with (
        home.progress(what, total=steps, unit=" crates") as bar,
        process.start(command, env=env, cwd=project, merge=True) as cargo,
    ):
        for line in cargo.stdout or ():
            if not line.startswith("{"):
                said.append(line)
            elif (message := json.loads(line))["reason"] == "compiler-artifact":
                made += map(Path, message["filenames"])
                bar.update()
        if cargo.wait():
            first = next((number for number, line in enumerate(said) if line.startswith("error")), 0)
            raise ToolchainError(
                f"cargo failed with {rust.version}:\n{''.join(said[first:][:30])}"
                "It needs crates.io the first time: run `rustkernel setup` with a network."
            )
        bar.total = bar.n
    return made
