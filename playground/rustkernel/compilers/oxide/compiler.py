"""The steps of the `oxide` compiler. Cargo builds cuda-oxide's crates once, and after that an edit runs only rustc.

1. rustc, with cuda-oxide as its backend, compiles the cells to MIR, LLVM IR and PTX. If needed, a second rustc reports
   the types' layouts at the same time.
2. backend_errors.py explains the failures that cuda-oxide reports, and problems.py finds those that it does not.
3. traps.py gives each trap a message and a source position.
4. source_lines.py restores the source positions of stores, barriers, atomics and intrinsics.
5. simt/pipeline.py turns the PTX into an artifact.
"""

import contextlib

from rustkernel.compilers.crate import Crate
from rustkernel.compilers.oxide import backend_errors, problems, source_lines, traps
from rustkernel.compilers.oxide.positions import Positions, with_cell_names
from rustkernel.compilers.simt import layouts, pipeline
from rustkernel.isa import ptx_syntax
from rustkernel.model import architectures
from rustkernel.model.artifact import Artifact, Request
from rustkernel.syntax import grid_constants
from rustkernel.toolchain import nvidia, oxide, process, scratch


def build(request: Request) -> Artifact:
    install = oxide.require()
    crate = Crate(request) if install.macros_mention("grid_constant") else Crate(request, grid_constants.as_values)
    libraries = oxide.find_or_build_crates(install, request.dependencies)
    with scratch.folder() as out_dir, contextlib.ExitStack() as running:
        # The cells' files have names that the user chose, so they are kept apart from the outputs.
        (folder := out_dir / "cells").mkdir()
        command = [str(install.rust.rustc), *install.flags, *crate.write(folder), *libraries.arguments()]
        environment = install.environment() | {
            "CUDA_OXIDE_PTX_DIR": str(out_dir),
            "CUDA_OXIDE_TARGET": architectures.for_llvm(request.arch),
            "CUDA_OXIDE_DEBUG": "line",
            "CUDA_OXIDE_LIBDEVICE": str(nvidia.require(nvidia.LIBDEVICE)),
        }
        if not request.fma:
            problems.check_can_turn_off_fma(install)
            environment[oxide.NO_FMA_VARIABLE] = "1"

        def expand_macros() -> str:
            return process.run([*command, "-Zunpretty=expanded"], env=environment, cwd=folder).stdout

        wait_for_layouts = running.enter_context(layouts.start_probe(crate, command, environment, folder))
        output_flags = ["--emit=obj,mir", "-Zmir-include-spans=yes", f"--out-dir={out_dir}"]
        result = process.run([*command, *output_flags], env=environment, cwd=folder)
        problems.check_libdevice_linked(install, result.stderr)
        backend_errors.refuse_crash(crate, result)
        outputs = {file.name: file.read_text() for file in out_dir.glob("cell.*") if file.suffix != ".o"}
        mir, ir, ptx = (outputs.get(f"cell.{suffix}", "") for suffix in ("mir", "ll", "ptx"))
        module = ptx_syntax.read(ptx)
        ir = with_cell_names(ir, module, crate.names_by_path())
        warnings = crate.check_diagnostics(
            result, install.version, lambda error: backend_errors.improve(error, crate, install, ir)
        )
        problems.check_outputs(install, outputs.keys(), result.stderr)
        problems.refuse_local_shared_arrays(crate)
        warnings += problems.printf_warnings(crate)

        Positions(ir, request.cells).restore_paths(module)
        traps.mark_panics(module, ir, mir, request.cells, request.debug)
        source_lines.restore(module, ir, request.cells)
        uses_libdevice, type_layouts = "@__nv_" in ir, wait_for_layouts()
        return pipeline.finish(
            crate, install.version, module, warnings, ir, uses_libdevice, type_layouts, expand_macros
        )
