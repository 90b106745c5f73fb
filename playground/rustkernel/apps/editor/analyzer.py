"""Asks rust-analyzer for what needs real type inference: the members of a value, and the type of a name.

It starts at the first such question, and is not waited for. Until it has loaded, and whenever it is slow, the index
answers. It never runs cargo: it is given the crates' root files, and the cell is a file that exists only in its memory.
"""

import contextlib
import functools
import os
import re
import shutil
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, Literal, NamedTuple

from rustkernel import settings
from rustkernel.apps.editor import cursor, libraries, lsp
from rustkernel.apps.editor.cursor import Cursor
from rustkernel.apps.editor.items import Item
from rustkernel.apps.editor.libraries import Library
from rustkernel.apps.editor.pages import Page
from rustkernel.errors import Error
from rustkernel.toolchain import crates, process

Question = Literal["completion", "hover"]

WAIT_SECONDS = 0.15
_IDLE_SECONDS = 30 * 60
_CELL = crates.TEMPLATES / "crates/editor/cell.rs"
_COMPLETION_KINDS = {2: "method", 3: "method", 5: "field"}
_OPTIONS = {
    "checkOnSave": False,
    "cachePriming": {"enable": False},
    "cargo": {"buildScripts": {"enable": False}},
    "completion": {"autoimport": {"enable": False}, "postfix": {"enable": False}, "autoIter": {"enable": False}},
    "diagnostics": {"enable": False},
    "files": {"watcher": "client"},
    "hover": {"links": {"enable": False}, "memoryLayout": {"enable": False}, "dropGlue": {"enable": False}},
    "numThreads": 2,
    # The macros of both APIs leave a function's body as it is written.
    "procMacro": {"enable": False},
}
_CAPABILITIES = {
    "experimental": {"serverStatusNotification": True},
    "textDocument": {"hover": {"contentFormat": ["markdown"]}},
    "workspace": {"didChangeWatchedFiles": {"dynamicRegistration": True}},
}

_running: dict[Library, "_Analyzer"] = {}


class Answer(NamedTuple):
    reply: "Future[Any]"
    deadline: float

    def result(self) -> Any:
        with contextlib.suppress(TimeoutError):
            return self.reply.result(max(self.deadline - time.monotonic(), 0))
        return None


def find() -> Path | None:
    """Returns the program that RUSTKERNEL_ANALYZER names, or else the first working one on PATH or in ~/.cargo."""
    named = settings.get("ANALYZER")
    if named == "off":
        return None
    folders = [*os.get_exec_path(), str(Path.home() / ".cargo/bin")]
    programs = [shutil.which(named)] if named else [shutil.which("rust-analyzer", path=folder) for folder in folders]
    return next((Path(program).absolute() for program in programs if program and _works(program)), None)


def ask(question: Question, place: Cursor, used: Sequence[str], library: Library) -> Answer | None:
    """Sends a question about the name at the cursor. Returns None if rust-analyzer cannot answer yet, or at all."""
    analyzer = _running.get(library)
    if analyzer is None or analyzer.was_idle:
        if not library.folder or settings.get("ANALYZER") == "off":
            return None
        analyzer = _running[library] = _Analyzer(library)
    return analyzer.ask(question, place, used)


def stop() -> None:
    while _running:
        _running.popitem()[1].stop()


def members(answer: Answer) -> list[tuple[str, Item]]:
    """Returns the fields and methods in the answer to a completion, the most relevant first."""
    result = answer.result() or {}
    entries = [entry for entry in result.get("items", ()) if entry.get("kind") in _COMPLETION_KINDS]
    found = []
    for entry in sorted(entries, key=lambda entry: (entry.get("sortText", ""), entry["label"])):
        # A label looks like `min(…) (as Ord)`.
        name = re.split(r"[( ]", entry["label"])[0]
        if re.fullmatch(r"\w+", name) and not entry.get("deprecated"):
            found.append((name, Item(_COMPLETION_KINDS[entry["kind"]], name, entry.get("detail", ""))))
    return found


def page(answer: Answer) -> Page | None:
    """Returns the answer to a hover, unless rust-analyzer could not tell the type."""
    text = ((answer.result() or {}).get("contents") or {}).get("value", "")
    head, *sections = re.split(r"\n+(?:---|___)\n+", text)
    *owners, signature = re.findall(r"(?s)```rust\n(.*?)\n```", head) or [""]
    if not signature or "{unknown}" in signature:
        return None
    impl, _, rest = signature.partition("\n")
    if re.match(r"(?:pub )?(?:unsafe )?(?:impl|trait)\b", impl):
        owners, signature = [impl], rest
    signature = re.sub(r"(?s)(?:\nwhere)?\n\s*// Bounds from.*", "", signature)
    # The sections before the documentation say what the generic parameters stand for.
    docs = [section for section in sections if not re.match(r"`\w+` = ", section)]
    return Page(signature, "\n\n".join(docs), "".join(owners[:1]))


class _Analyzer:
    """One rust-analyzer, for the cells of one compiler."""

    def __init__(self, library: Library) -> None:
        self._server: lsp.Server | None = None
        self._is_loaded, self._version = False, 0
        self._last_reply: Future[Any] | None = None
        self._early_question: Callable[[], Answer] | None = None
        if (folder := library.folder) and (program := find()):
            self._start(program, library, folder)

    @property
    def was_idle(self) -> bool:
        """One that has failed is not started again."""
        return bool(self._server and not self._server.is_running and not self._server.has_failed)

    def stop(self) -> None:
        if self._server:
            self._server.stop()

    def ask(self, question: Question, place: Cursor, used: Sequence[str]) -> Answer | None:
        if not self._server or not self._server.is_running:
            return None
        if not self._is_loaded:
            self._early_question = functools.partial(self._send, self._server, question, place, used)
            return None
        # A new text would cancel the work on the last question.
        is_busy = self._last_reply and not self._last_reply.done()
        return None if is_busy else self._send(self._server, question, place, used)

    def _send(self, server: lsp.Server, question: Question, place: Cursor, used: Sequence[str]) -> Answer:
        is_cut_off = not place.source[place.end :].strip()
        text = place.closed_source().replace(cursor.PLACEHOLDER, place.word) if is_cut_off else place.source
        before = place.source[: place.start]
        position = {"line": before.count("\n"), "character": len(before.rpartition("\n")[2].encode("utf-16-le")) // 2}
        self._version += 1
        document = {"uri": _CELL.as_uri(), "version": self._version}
        change = {"textDocument": document, "contentChanges": [{"text": "\n".join([text, *used])}]}
        server.notify("textDocument/didChange", change)
        self._last_reply = server.request(f"textDocument/{question}", {"textDocument": document, "position": position})
        return Answer(self._last_reply, time.monotonic() + WAIT_SECONDS)

    def _start(self, program: Path, library: Library, folder: Path) -> None:
        environment = library.rust.environment() | {"RUSTUP_AUTO_INSTALL": "0", "CARGO_NET_OFFLINE": "true"}
        self._server = server = lsp.Server([program], environment, _CELL.parent, _IDLE_SECONDS, self._on_notification)
        options = {**_OPTIONS, "linkedProjects": [_project(library, folder)]}
        parameters = {"rootUri": _CELL.parent.as_uri(), "capabilities": _CAPABILITIES, "initializationOptions": options}
        server.request("initialize", {"processId": os.getpid(), **parameters})
        server.notify("initialized", {})
        document = {"uri": _CELL.as_uri(), "languageId": "rust", "version": 0, "text": ""}
        server.notify("textDocument/didOpen", {"textDocument": document})

    def _on_notification(self, message: lsp.Message) -> None:
        if message["method"] == "experimental/serverStatus" and message["params"]["quiescent"]:
            # The first answer takes seconds, which are better spent before the next Tab.
            if self._early_question and not self._is_loaded:
                self._early_question()
            self._is_loaded = True


def _project(library: Library, folder: Path) -> dict[str, Any]:
    """Describes the cell's crate and its API in the format of rust-project.json."""
    name = "cutile" if library.name == "cutile" else "cuda_device"
    root = folder / (folder / libraries.ROOT_FILE).read_text()
    source = library.rust.sysroot / "lib/rustlib/src/rust/library"
    standard = [
        _crate("core", source / "core/src/lib.rs"),
        _crate("std", crates.SOURCE / "std/src/lib.rs", core=0),
    ]
    return {
        "sysroot": str(library.rust.sysroot),
        "sysroot_src": str(source),
        "sysroot_project": {"crates": standard},
        "crates": [_crate(name, root), _crate("cell", _CELL, **{name: 0})],
    }


def _crate(name: str, root: Path, **dependencies: int) -> dict[str, Any]:
    return {
        "display_name": name,
        "root_module": str(root),
        "edition": "2024",
        "deps": [{"crate": index, "name": dependency} for dependency, index in dependencies.items()],
        "is_workspace_member": name == "cell",
    }


@functools.cache
def _works(program: str) -> bool:
    """rustup puts a `rust-analyzer` on PATH that only prints an error until the component has been added."""
    with contextlib.suppress(Error):
        return not process.run([program, "--version"], env=os.environ | {"RUSTUP_AUTO_INSTALL": "0"}).returncode
    return False
