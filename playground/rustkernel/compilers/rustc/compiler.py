"""The steps of the `rustc` compiler.

1. rustc compiles the cells to unoptimised LLVM IR. If needed, a second rustc reports the types' layouts meanwhile.
2. A helper process runs the passes in llvm/passes/, which link and optimise the IR, and then generates PTX.
3. simt/pipeline.py turns the PTX into an artifact.
4. If that shows a kernel writing through a shared reference, steps 2 and 3 run again with aliasing allowed.

The NVPTX target's own linker takes seconds, so it is never run.
"""

import contextlib
import dataclasses
from pathlib import Path

from rustkernel.compilers.crate import Crate
from rustkernel.compilers.rustc import crashes, oxide_differences, standby, text_operands, unproved
from rustkernel.compilers.rustc.llvm import client, helper, switches
from rustkernel.compilers.rustc.llvm.job import Job, Libraries, Output
from rustkernel.compilers.simt import layouts, pipeline
from rustkernel.isa import ptx_syntax
from rustkernel.model.artifact import Artifact, Request
from rustkernel.syntax import statements
from rustkernel.toolchain import cargo, crates, nvidia, process, rust, scratch

_FLAGS = (
    *("-Copt-level=3", "-Ccodegen-units=1", "-Cdebuginfo=line-directives-only"),
    # Inline PTX must use named labels, because PTX has no numbered ones. Braces keep those labels from clashing.
    "-Anamed_asm_labels",
)
_STEPPING_FLAGS = (
    *("-Cdebuginfo=2", "-Zmir-opt-level=0", "-Zinline-mir=no", "--cap-lints=allow"),
    # A macro's code gets the line of its call.
    "-Ccollapse-macro-debuginfo=yes",
)
_FAILED_PASS = (
    "rustkernel's pass `{}` failed on this source, which is a bug in rustkernel. The kernels are correct, but their "
    "loops keep every bounds check and may be slow. Set RUSTKERNEL_VERIFY_PASSES=1 to see the failure"
)
# A crash would leave a report in rustc's working folder.
_VARIABLES = {"RUSTC_ICE": "0"}


def build(request: Request) -> Artifact:
    toolchain = rust.find_or_install()
    device_crates = crates.find_or_build(toolchain)
    dependencies = crates.find_or_build_dependencies(toolchain, request.dependencies) if request.dependencies else None
    with scratch.folder() as folder, contextlib.ExitStack() as running:
        crate = Crate(request, statements.give_jumps_code if request.stepping else str)
        environment = toolchain.environment() | _VARIABLES
        root, *flags = crate.write(folder)
        command = [
            str(toolchain.rustc),
            str(folder / root),
            *flags,
            f"--target={crates.TARGET}",
            *crates.FLAGS,
            *_FLAGS,
        ]
        command += device_crates.arguments() + (dependencies.arguments() if dependencies else [])
        command += _STEPPING_FLAGS if request.stepping else ()

        def expand_macros() -> str:
            return process.run([*command, "-Zunpretty=expanded"], env=environment, cwd=folder).stdout

        outputs = "--emit=dep-info,llvm-ir=-", f"--out-dir={folder}"
        rustc = standby.start(running, toolchain, [*command[1:], *outputs], environment)
        wait_for_layouts = running.enter_context(layouts.start_probe(crate, command, environment, folder))
        llvm = running.enter_context(helper.reserve(toolchain.libllvm))
        bitcode = _unpack(toolchain, dependencies, folder) if dependencies else ()
        libraries = Libraries(device_crates.folder, bitcode, nvidia.require(nvidia.LIBDEVICE))
        result = process.finish(rustc)
        crashes.refuse(result, crate)
        warnings = crate.check_diagnostics(result, toolchain.version, oxide_differences.add_advice)
        warnings += oxide_differences.warnings(crate) + unproved.warnings(crate)

        job = Job(result.stdout, request, libraries)
        output = client.generate(llvm, job)
        if output.failed_pass and (place := crate.place_of_first_kernel()):
            warnings += [crate.warning(_FAILED_PASS.format(output.failed_pass), place)]
        type_layouts = wait_for_layouts()
        version = " without ".join(filter(None, [toolchain.version, ", ".join(sorted(switches.disabled()))]))

        def finish(output: Output) -> Artifact:
            module = ptx_syntax.read(text_operands.restore(output.ptx))
            return pipeline.finish(
                crate, version, module, warnings, job.ir, output.uses_libdevice, type_layouts, expand_macros
            )

        artifact = finish(output)
        if request.stepping:
            return dataclasses.replace(artifact, debug_table=output.debug_table)
        if written := _written_references(artifact):
            return finish(client.generate(llvm, dataclasses.replace(job, written_references=written)))
        return artifact


def _unpack(toolchain: rust.Rust, dependencies: cargo.Libraries, folder: Path) -> tuple[Path, ...]:
    (unpacked := folder / "bitcode.d").mkdir()
    rlibs = sorted(dependencies.folder.glob("*.rlib"))
    return tuple(file for rlib in rlibs for file in crates.unpack_bitcode(toolchain, rlib, unpacked))


def _written_references(artifact: Artifact) -> frozenset[tuple[str, int]]:
    return frozenset(
        (signature.symbol, position)
        for signature in artifact.signatures
        for position, parameter in enumerate(signature.parameters)
        if parameter.may_write and not parameter.rust.startswith("*")
    )
