"""The helper process. Its arguments are a socket's descriptor and the path of libLLVM.

It answers each Job with any number of Dumps, and then with an Output or an exception.
"""

import contextlib
import os
import resource
import select
import sys
import threading
from multiprocessing.connection import Connection
from pathlib import Path

from rustkernel.compilers.rustc.llvm import backend, ir
from rustkernel.compilers.rustc.llvm.ir.capi import llvm


def _serve(connection: Connection, library: Path) -> None:
    ir.load(library)
    # After a crash, this prints the pass and the function that LLVM was working on.
    llvm.EnablePrettyStackTrace()
    while True:
        job = connection.recv()
        try:
            connection.send(backend.generate(library, job, connection.send))
        except (ir.LLVMError, backend.BrokenPass) as error:
            connection.send(error)


def _exit_with_parent(descriptor: int) -> None:
    """The socket hangs up however the parent dies, and LLVM may be in a pass that takes very long."""
    hangup = select.poll()
    hangup.register(descriptor, select.POLLHUP)
    hangup.poll()
    os._exit(0)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    threading.Thread(target=_exit_with_parent, args=[int(sys.argv[1])], daemon=True).start()
    with contextlib.suppress(EOFError, ConnectionError):
        _serve(Connection(int(sys.argv[1])), Path(sys.argv[2]))
    os._exit(0)
