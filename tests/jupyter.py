"""A real Jupyter kernel."""

import contextlib
import sys
from dataclasses import dataclass, field

from jupyter_client import KernelManager

from support import plain


@dataclass
class Result:
    stdout: str = ""
    stderr: str = ""
    displays: list = field(default_factory=list)
    error: str | None = None
    traceback: str = ""

    @property
    def text(self):
        return self.stdout + "".join(shown["text/plain"] for shown in self.displays)


@contextlib.contextmanager
def started():
    """Gives a function that runs a cell."""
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

        client.execute_interactive(cell, output_hook=take, stop_on_error=False, timeout=600)
        return result

    try:
        client.wait_for_ready(120)
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
