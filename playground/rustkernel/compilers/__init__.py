"""Source to Artifact. Each compiler is a module with `identity(request)` and `build(request)`."""

from importlib import import_module
from typing import Protocol, cast

from rustkernel import settings
from rustkernel.artifact import Artifact, Request
from rustkernel.compilers import cache
from rustkernel.errors import ArgumentError

NAMES = ("rustc",)


class Compiler(Protocol):
    def identity(self, request: Request) -> str:
        """Names every tool that shapes the output, for the cache key."""

    def build(self, request: Request) -> Artifact: ...


def choose(name: str) -> str:
    """The compiler that a `compiler=` argument stands for."""
    if name == "auto":
        name = settings.choice("COMPILER", ("auto", *NAMES)) or "auto"
    if name not in ("auto", *NAMES):
        raise ArgumentError(f"There is no compiler {name!r}. Use one of auto, {', '.join(NAMES)}.")
    return "rustc" if name == "auto" else name


def obtain(request: Request, force: bool = False) -> tuple[Artifact, bool]:
    """The artifact for a request, and whether the cache supplied it."""
    compiler = cast(Compiler, import_module(f"{__name__}.{request.compiler}"))
    key = cache.key(request, compiler.identity(request))
    if not force and (artifact := cache.get(key)):
        return artifact, True
    artifact = compiler.build(request)
    cache.put(key, artifact)
    return artifact, False
