"""Compiles each example in the user's cuda-oxide checkout, unedited, with both compilers, and reports the failures."""

import collections
import re
import tomllib
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import rustkernel as rk
from rustkernel import compilers
from rustkernel.api import module
from rustkernel.model.artifact import UNNAMED, Cell
from rustkernel.simulator.ptx import decoder
from rustkernel.simulator.ptx.image import Image
from rustkernel.toolchain import nvidia, oxide

OUT_OF_SCOPE = re.compile(r'\b(tcgen05_\w+|clc|iket|\w+_cg2|\w+e2m1\w*)\b|extern "C"')
USABLE_CRATES = ("libm", "half")


def is_wanted(folder: Path) -> bool:
    """Returns whether an example is a single file, is meant to compile, and uses neither Blackwell, tracing nor FFI."""
    if list(folder.rglob("*.rs")) != [folder / "src/main.rs"] or re.match(r"error(_|$)", folder.name):
        return False
    code = re.sub(r'//.*|(?<!extern )"(?:[^"\\]|\\.)*"', "", (folder / "src/main.rs").read_text())
    return "#[kernel" in code and not OUT_OF_SCOPE.search(code)


def attempt(folder: Path, compiler: str) -> tuple[str, str]:
    """Returns the outcome of compiling an example, and the reason if it failed."""
    declared = tomllib.loads((folder / "Cargo.toml").read_text())["dependencies"]
    versions = {name: entry if isinstance(entry, str) else entry.get("version") for name, entry in declared.items()}
    dependencies = [f"{name}@{versions[name]}" for name in USABLE_CRATES if name in versions]
    try:
        cell = Cell(UNNAMED, (folder / "src/main.rs").read_text())
        ptx = module.unwrap(module.build([cell], compiler, "sm_90", dependencies=dependencies)).artifact.ptx
    except rk.Error as error:
        return "does not compile", " ".join(str(error).split())[:200]
    if ".entry" in ptx and (errors := nvidia.ptxas_errors(ptx, "sm_90a")):
        return "is rejected by ptxas", errors[:200]
    try:
        image = Image(ptx)
        for name in image.program.functions:
            decoder.decode_all(image.code(name))
    except rk.Unsupported as error:
        return "compiles, but not for the simulator", str(error)
    return "compiles for both devices", ""


def main() -> None:
    examples = oxide.require().source / "crates/rustc-codegen-cuda/examples"
    folders = [folder for folder in sorted(examples.iterdir()) if folder.is_dir() and is_wanted(folder)]
    for compiler in compilers.SIMT:
        with ProcessPoolExecutor() as pool:
            results = list(pool.map(attempt, folders, [compiler] * len(folders)))
        print(f"{compiler}, of {len(folders)}:", dict(collections.Counter(outcome for outcome, _ in results)))
        for folder, (outcome, reason) in zip(folders, results, strict=True):
            if reason:
                print(f"  {folder.name} {outcome}: {reason}")


if __name__ == "__main__":
    main()
