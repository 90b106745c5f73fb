"""Has a helper compile rustc's IR, and turns whatever goes wrong into an error about the source."""

import contextlib
import dataclasses
import signal
import sys

from rustkernel.compilers import diagnostics
from rustkernel.compilers.rustc.llvm import passes, switches
from rustkernel.compilers.rustc.llvm.backend import BrokenPass
from rustkernel.compilers.rustc.llvm.helper import Crash, Helper
from rustkernel.compilers.rustc.llvm.ir import LLVMError
from rustkernel.compilers.rustc.llvm.job import Dump, Job, Output
from rustkernel.compilers.simt import llvm_failures
from rustkernel.errors import Error, ToolchainError


def generate(helper: Helper, job: Job) -> Output:
    """Runs a job with the passes that the settings leave on."""
    names = list(passes.ordered(job, Output()))
    switches.check(list(dict.fromkeys([*names, *sorted(passes.FOR_SPEED)])))
    dumped = frozenset([switches.INPUT, *names]) if "all" in switches.dumped() else switches.dumped()
    job = dataclasses.replace(job, disabled=switches.disabled(), dumped=dumped, verifies_each=switches.verifies_each())
    if switches.INPUT in dumped:
        _print(Dump(switches.INPUT, job.ir))
    try:
        return helper.run(job, _print)
    except (LLVMError, BrokenPass, Crash):
        pass
    # The source line is found in the IR's text, which is too slow to print for every build. So the job runs again,
    # which also saves a build whose helper was killed from outside.
    dumps = {switches.INPUT: job.ir}
    try:
        job = dataclasses.replace(job, dumped=frozenset(names), verifies_each=True)
        return helper.run(job, lambda dump: dumps.update({dump.name: dump.ir}))
    except (LLVMError, BrokenPass, Crash) as failure:
        # A bug in a pass that is only for speed must not stop correct source from compiling.
        culprit = [*dumps][-1] if isinstance(failure, BrokenPass) else [*names, ""][len(dumps) - 1]
        if culprit in passes.FOR_SPEED and not switches.verifies_each():
            with contextlib.suppress(LLVMError, BrokenPass, Crash):
                plain_job = dataclasses.replace(job, disabled=job.disabled | passes.FOR_SPEED, dumped=frozenset())
                return dataclasses.replace(helper.run(plain_job, _print), failed_pass=culprit)
        raise _explain(failure, job, list(dumps.values())) from None


def _explain(failure: Exception, job: Job, dumps: list[str]) -> Error:
    """`dumps` has the IR from before the first pass, and from after each pass that finished."""
    report = str(failure)
    if isinstance(failure, Crash) and failure.status == -signal.SIGKILL:
        return ToolchainError(
            "LLVM was killed, which usually means that the machine ran out of memory. Try less unrolling."
        )
    if isinstance(failure, Crash) and "Traceback (most recent call last)" in report:
        return ToolchainError(f"LLVM's helper process has failed. See `rustkernel doctor`.\n{report.strip()}")
    if isinstance(failure, BrokenPass):
        message = f"{report.strip()}\nThis is a bug in rustkernel. RUSTKERNEL_DISABLE_PASSES can turn the pass off"
        return diagnostics.refuse(message, job.request.cells)
    return llvm_failures.explain(report, dumps[-1], job.request, job.ir)


def _print(dump: Dump) -> None:
    print(f"; *** IR after {dump.name} ***\n{dump.ir}", file=sys.stderr)
