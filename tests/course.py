"""Reads the notebooks' cells, and runs cells in an IPython shell in this process."""

import contextlib
import json
import os
import re
import sys
from typing import NamedTuple
from unittest import mock

import pytest

from support import ROOT

NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
TUTORIALS = [path for path in NOTEBOOKS if path.name[0].isdigit()]
NO_MODEL = "the Hugging Face hub cannot be reached, and its cache lacks the model"


class Cell(NamedTuple):
    kind: str
    source: str
    tags: list
    outputs: list

    @property
    def error(self):
        """The name of the error in the cell's stored outputs, or None."""
        return next((output["ename"] for output in self.outputs if "ename" in output), None)


def cells(path):
    return [
        Cell(cell["cell_type"], "".join(cell["source"]), cell["metadata"].get("tags", []), cell.get("outputs", []))
        for cell in json.loads(path.read_text())["cells"]
    ]


def answered(exercise, answer):
    """Returns an exercise's source, with the diff in its answer applied."""
    source, diff = exercise.source + "\n", re.search(r"```diff\n(.*?)```", answer.source, re.S)[1]
    for hunk in re.findall(r"((?:^-.*\n)+)((?:^\+.*\n)*)", diff, re.M):
        old, new = (re.sub(r"(?m)^[-+]", "", lines) for lines in hunk)
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    return source


@contextlib.contextmanager
def shell():
    """Yields a function that runs a cell and returns its error and its HTML. Its `names` attribute is the namespace."""
    from IPython.core.interactiveshell import InteractiveShell
    from IPython.utils.capture import capture_output

    def run(source):
        with capture_output() as captured:
            result = ipython.run_cell(source)
        error = result.error_before_exec or result.error_in_exec
        if type(error).__name__ == "LocalEntryNotFoundError":
            pytest.skip(NO_MODEL)
        return error, "".join(output.data.get("text/html", "") for output in captured.outputs)

    # A notebook may choose its device through the environment.
    with pytest.MonkeyPatch.context() as patch, mock.patch.dict(os.environ):
        patch.setenv("MPLBACKEND", "agg")
        # IPython replaces `__main__` with a module of its own, and does not restore it.
        patch.setitem(sys.modules, "__main__", sys.modules["__main__"])
        ipython = InteractiveShell.instance()
        run.names = ipython.user_ns
        try:
            yield run
        finally:
            ipython.reset()
            InteractiveShell.clear_instance()
