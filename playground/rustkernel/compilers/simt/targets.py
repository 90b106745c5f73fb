"""Chooses between an architecture and its `a` form, such as sm_90a, which has more features but runs on fewer GPUs."""

import dataclasses
import re
from collections.abc import Callable

from rustkernel.errors import CompileError
from rustkernel.model import architectures
from rustkernel.model.artifact import Artifact, Request

_MENTION_IN_SOURCE = re.compile(r"^(?!\s*//).*(?:wgmma|setmaxnreg|tcgen05)[._]", re.M)
_USE_IN_PTX = re.compile(r"\b(?:wgmma|setmaxnreg|tcgen05)\.\w+[.:]")
_ADVICE = re.compile(r'It needs (sm_\d+a?): pass `arch="\1"`')


def build(request: Request, build_exactly: Callable[[Request], Artifact]) -> Artifact:
    """Builds for the requested architecture, or for its `a` form if the code needs that."""
    arch = architectures.specific_form(request.arch)
    if arch == request.arch:
        return build_exactly(request)
    specific = dataclasses.replace(request, arch=arch)
    # Guessing from the source usually saves a build that would fail.
    if any(_MENTION_IN_SOURCE.search(cell.text) for cell in request.cells):
        artifact = build_exactly(specific)
        if _USE_IN_PTX.search(artifact.ptx) or any(signature.generics for signature in artifact.signatures):
            return artifact
    try:
        return build_exactly(request)
    except CompileError as error:
        if needed_by(error) != arch:
            raise
    return build_exactly(specific)


def advice(arch: str) -> str:
    """Says how to compile for the architecture that some code needs."""
    gpus = f"only on an {arch[:-1]} GPU" if arch.endswith("a") else f"on GPUs from {arch} on"
    fix = f'pass `arch="{arch}"`, or `--arch {arch}` in a cell'
    return f"It needs {arch}: {fix}. That code runs {gpus}, and on the simulator"


def needed_by(error: CompileError) -> str | None:
    """Returns the architecture that an error's `advice` names, or None if the error has another cause."""
    match = _ADVICE.search(str(error))
    return match[1] if match else None
