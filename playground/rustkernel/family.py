"""The compiled code behind a module's kernels."""

from collections.abc import Mapping, Sequence
from typing import Any

from rustkernel import storage
from rustkernel.artifact import Artifact
from rustkernel.launch.binder import Binder
from rustkernel.launch.launch import Unit
from rustkernel.signature import Signature


class Library:
    """A module's artifacts."""

    def __init__(self, artifacts: Sequence[Artifact]) -> None:
        self.base = Unit(artifacts[0])

    def encode(self) -> bytes:
        return storage.encode([self.base.artifact])


class Family:
    """One kernel of the source, which every `Kernel` made from it shares."""

    def __init__(self, library: Library, signature: Signature) -> None:
        self.library, self.signature = library, signature
        self.binder: Binder | None = None
        self.is_stale = False

    def choose(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> Binder:
        self.binder = Binder(self.library.base, self.signature)
        return self.binder

    def artifact(self, keywords: Mapping[str, Any]) -> Artifact:
        return self.library.base.artifact
