"""The `rustc` compiler: rustc's own NVPTX target, against our `cuda_device` crate.

The target's linker takes seconds, so an edit goes rustc → opt → llc with no linker at all.
"""

import re
import tempfile
from pathlib import Path

from rustkernel import arch
from rustkernel.artifact import Artifact, Request
from rustkernel.compilers import diagnostics
from rustkernel.errors import Diagnostic, ToolchainError
from rustkernel.toolchain import crates, nvidia, process, rust
from rustkernel.toolchain.crates import Crates
from rustkernel.toolchain.rust import Rust

# Panics are inlined first, while each still has its own source line: later passes merge calls that look alike.
_PASSES = "globaldce,always-inline,default<O3>"


def identity(request: Request) -> str:
    return f"{rust.version()} {crates.digest()}"


def build(request: Request) -> Artifact:
    from rustkernel.compilers import llvm_ir, llvm_stores, simt

    toolchain = rust.provide()
    libraries = crates.provide(toolchain)
    # The oldest PTX version that serves lets the most drivers load it; these older targets would get too old a one.
    target = [f"-mcpu={request.arch}", *(["-mattr=+ptx78"] if arch.number(request.arch) < 90 else [])]
    opt = [str(toolchain.llvm("opt")), "-S", *target, f"-passes={_PASSES}"]
    # There is no library to convert 128-bit integers, so llc is told to write those conversions out.
    llc = [str(toolchain.llvm("llc")), *target, "-O3", "-fp-contract=fast", "-expand-fp-convert-bits=64"]
    # Strength reduction keeps both an index, for its bounds check, and a pointer in registers. ptxas does better alone.
    llc.append("-disable-lsr")
    # LLVM's tools are slow to load, so they load while rustc works.
    with (
        tempfile.TemporaryDirectory(prefix="rustkernel-") as scratch,
        process.start(opt) as optimiser,
        process.start(llc) as generator,
    ):
        ir, said = _front_end(request, toolchain, libraries, Path(scratch))
        if llvm_ir.needs_core(ir):
            ir = _link(toolchain, ir, libraries.core_bitcode, request)
        ir = llvm_ir.lower(ir, request.cells)
        maths = "@__nv_" in ir
        if maths:
            ir = _link(toolchain, ir, nvidia.require(nvidia.LIBDEVICE), request)
        ir = _output(process.finish(optimiser, llvm_ir.internalise(ir)), request)
        llvm_ir.check_optimised(ir, request.cells)
        ptx = _output(process.finish(generator, llvm_stores.sink(ir)), request)
    return simt.finish(request, toolchain.version, ptx, said, maths)


def _front_end(request: Request, toolchain: Rust, libraries: Crates, folder: Path) -> tuple[str, list[Diagnostic]]:
    from rustkernel.compilers import simt

    externs = {"std": "device_std", "cuda_device": "cuda_device", "noprelude:core": "core"}
    externs["noprelude:compiler_builtins"] = "compiler_builtins"
    command = [str(toolchain.rustc), *simt.write_crate(request, folder), f"--target={crates.TARGET}", *crates.FLAGS]
    command += ["-Copt-level=3", "-Cno-prepopulate-passes", "-Ccodegen-units=1", "-Cdebuginfo=line-directives-only"]
    command += ["--emit=llvm-ir=-", f"-Ldependency={libraries.folder}"]
    command += [f"--extern={name}={libraries.library(crate)}" for name, crate in externs.items()]
    result = process.run(command, env=toolchain.environment(), cwd=folder)
    said = diagnostics.from_rustc(result.stderr, request.cells)
    if any(found.level == "error" for found in said):
        raise diagnostics.failure(said)
    if result.returncode:
        raise ToolchainError(f"{toolchain.version} stopped with status {result.returncode}:\n{result.stderr[-2000:]}")
    return result.stdout, said


def _link(toolchain: Rust, ir: str, library: Path, request: Request) -> str:
    command = [str(toolchain.llvm("llvm-link")), "-S", "--only-needed", "--suppress-warnings", "-", str(library)]
    return _output(process.run(command, ir), request)


def _output(result: process.Result, request: Request) -> str:
    if result.returncode:
        said = re.split(r"\n(?:PLEASE submit|Stack dump|In function)", result.stderr)[0].strip()
        said = re.sub(r"^\S*/", "", said)[:600] or f"status {result.returncode}"
        raise diagnostics.refuse(f"LLVM cannot compile this for {request.arch}: {said}", request.cells)
    return result.stdout
