"""A real Jupyter kernel."""

import contextlib
import sys
from dataclasses import dataclass, field

from support import plain


@dataclass
class Result:
    stdout: str = ""
    stderr: str = ""
    displays: list = field(default_factory=list)
    payload: list = field(default_factory=list)
    error: str | None = None
    traceback: str = ""

    @property
    def text(self):
        return self.stdout + "".join(shown["text/plain"] for shown in self.displays)


@contextlib.contextmanager
def started():
    """Gives a function that runs a cell."""
    # A GPU machine collects every test file, and may have no Jupyter.
    from jupyter_client import KernelManager

    manager = KernelManager()
    manager.kernel_spec.argv[0] = sys.executable
    manager.start_kernel()
    client = manager.client()
    client.start_channels()

    def run(cell):
        result = Result()

        def take(message):
            kind, content = message["msg_type"], message["content"]
            if kind == "stream":
                setattr(result, content["name"], getattr(result, content["name"]) + content["text"])
            elif kind in ("display_data", "execute_result"):
                result.displays.append(content["data"])
            elif kind == "error":
                result.error, result.traceback = content["ename"], plain("\n".join(content["traceback"]))

        reply = client.execute_interactive(cell, output_hook=take, stop_on_error=False, timeout=600)
        result.payload = reply["content"].get("payload", [])
        return result

    def ask(request, code):
        return getattr(client, request)(code, reply=True, timeout=60)["content"]

    run.complete, run.inspect = lambda code: ask("complete", code)["matches"], lambda code: ask("inspect", code)["data"]
    try:
        client.wait_for_ready(120)
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
