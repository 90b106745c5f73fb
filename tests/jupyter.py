"""Runs cells in a real Jupyter kernel."""

import base64
import contextlib
import json
import socket
import sys
from dataclasses import dataclass, field

from support import plain, wait_for


@dataclass
class Result:
    stdout: str = ""
    stderr: str = ""
    displays: list = field(default_factory=list)
    metadata: list = field(default_factory=list)
    payload: list = field(default_factory=list)
    error: str | None = None
    traceback: str = ""

    @property
    def text(self):
        return self.stdout + "".join(shown["text/plain"] for shown in self.displays)

    @property
    def html(self):
        """All the HTML outputs, joined."""
        return "".join(shown.get("text/html", "") for shown in self.displays)

    @property
    def pictures(self):
        """Each picture output as a PNG file's bytes, by its description."""
        pairs = zip(self.displays, self.metadata, strict=True)
        return {
            metadata["image/png"].get("alt"): base64.b64decode(shown["image/png"])
            for shown, metadata in pairs
            if "image/png" in metadata
        }


def listening_server(folder):
    """Waits for the Jupyter server with this runtime folder, and returns the details that it writes there."""

    def describe():
        with contextlib.suppress(ConnectionRefusedError, ValueError):
            info = json.loads("".join(file.read_text() for file in folder.glob("jpserver-*.json")))
            # The server writes that file before it opens its port.
            socket.create_connection(("127.0.0.1", info["port"])).close()
            return info
        return None

    return wait_for(describe)


@contextlib.contextmanager
def started():
    """Starts a kernel, and yields a function that runs a cell in it and returns a `Result`."""
    # A GPU machine collects every test file, and may have no Jupyter.
    from jupyter_client import KernelManager

    manager = KernelManager()
    manager.kernel_spec.argv[0] = sys.executable
    manager.start_kernel()
    client = manager.client()
    client.start_channels()

    def run(cell):
        result, positions = Result(), {}

        def record(message):
            kind, content = message["msg_type"], message["content"]
            if kind == "stream":
                setattr(result, content["name"], getattr(result, content["name"]) + content["text"])
            elif kind in ("display_data", "execute_result"):
                positions[content.get("transient", {}).get("display_id")] = len(result.displays)
                result.displays.append(content["data"])
                result.metadata.append(content["metadata"])
            elif kind == "update_display_data" and content["transient"]["display_id"] in positions:
                result.displays[positions[content["transient"]["display_id"]]] = content["data"]
            elif kind == "error":
                result.error, result.traceback = content["ename"], plain("\n".join(content["traceback"]))

        reply = client.execute_interactive(cell, output_hook=record, stop_on_error=False, timeout=600)
        result.payload = reply["content"].get("payload", [])
        return result

    def ask(request, code):
        """Sends a `complete` or an `inspect` request. The cursor is at the `§` of the code, or else at its end."""
        position = code.index("§") if "§" in code else len(code)
        return getattr(client, request)(code.replace("§", ""), position, reply=True, timeout=60)["content"]

    run.ask = ask
    run.complete, run.inspect = lambda code: ask("complete", code)["matches"], lambda code: ask("inspect", code)["data"]
    try:
        client.wait_for_ready(120)
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
