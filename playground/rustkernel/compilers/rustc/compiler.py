"""The steps of the `rustc` compiler.

1. rustc compiles the cells to unoptimised LLVM IR. If needed, a second rustc reports the types' layouts meanwhile.
2. llvm-link adds any code that the IR needs from other crates.
3. Our LOWERING passes run (see llvm/passes/), and then llvm-link adds any maths functions that the IR calls.
4. Our BEFORE_OPT passes, opt, our AFTER_OPT passes and llc turn the IR into PTX.
5. simt/pipeline.py turns the PTX into an artifact.
6. If that shows a kernel writing through a shared reference, steps 4 and 5 run again with aliasing allowed.

The NVPTX target's own linker takes seconds, so it is never run.
"""

import contextlib

from rustkernel.compilers.crate import Crate
from rustkernel.compilers.rustc import crashes, oxide_differences, unproved
from rustkernel.compilers.rustc.llvm import passes, tools
from rustkernel.compilers.rustc.llvm.passes import Stage, attributes
from rustkernel.compilers.simt import layouts, pipeline
from rustkernel.isa import ptx_syntax
from rustkernel.model.artifact import Artifact, Request
from rustkernel.toolchain import crates, process, rust, scratch

_FLAGS = (
    *("-Copt-level=3", "-Ccodegen-units=1", "-Cdebuginfo=line-directives-only"),
    # Inline PTX must use named labels, because PTX has no numbered ones. Braces keep those labels from clashing.
    "-Anamed_asm_labels",
)


def build(request: Request) -> Artifact:
    toolchain = rust.find_or_install()
    device_crates = crates.find_or_build(toolchain)
    dependencies = crates.find_or_build_dependencies(toolchain, request.dependencies) if request.dependencies else None
    with scratch.folder() as folder, contextlib.ExitStack() as running:
        crate, environment = Crate(request), toolchain.environment()
        command = [str(toolchain.rustc), *crate.write(folder), f"--target={crates.TARGET}", *crates.FLAGS, *_FLAGS]
        command += device_crates.arguments() + (dependencies.arguments() if dependencies else [])

        def expand_macros() -> str:
            return process.run([*command, "-Zunpretty=expanded"], env=environment, cwd=folder).stdout

        rustc = running.enter_context(process.start([*command, "--emit=llvm-ir=-"], env=environment, cwd=folder))
        wait_for_layouts = running.enter_context(layouts.start_probe(crate, command, environment, folder))
        # opt and llc are slow to load, so they start now and load while rustc works.
        backend = running.enter_context(tools.start_backend(toolchain, request))
        result = process.finish(rustc)
        crashes.refuse(result, crate)
        warnings = crate.check_diagnostics(result, toolchain.version, oxide_differences.add_advice)
        warnings += oxide_differences.warnings(crate) + unproved.warnings(crate)

        ir = tools.link_crates(result.stdout, toolchain, device_crates, dependencies, folder, request)
        lowered_ir = passes.run(Stage.LOWERING, ir, request)
        ir = tools.link_maths(lowered_ir, toolchain, device_crates, request)
        ptx = _generate_ptx(ir, backend, request)
        type_layouts = wait_for_layouts()

        def finish(ptx: str) -> Artifact:
            module = ptx_syntax.read(ptx)
            return pipeline.finish(crate, toolchain.version, module, warnings, lowered_ir, type_layouts, expand_macros)

        artifact = finish(ptx)
        aliasing_ir = attributes.allow_aliasing(ir, artifact.signatures)
        if aliasing_ir == ir:
            return artifact
        backend = running.enter_context(tools.start_backend(toolchain, request))
        return finish(_generate_ptx(aliasing_ir, backend, request))


def _generate_ptx(ir: str, backend: tools.Backend, request: Request) -> str:
    ir = passes.run(Stage.BEFORE_OPT, ir, request)
    optimised_ir = passes.run(Stage.AFTER_OPT, backend.optimise(ir), request)
    return backend.emit_ptx(optimised_ir, ir)
