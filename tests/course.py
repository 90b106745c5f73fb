"""The notebooks' cells, run in this process."""

import contextlib
import json
import re
import sys
from typing import NamedTuple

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
        """The name of the one that it is stored with."""
        return next((output["ename"] for output in self.outputs if "ename" in output), None)


def cells(path):
    return [
        Cell(one["cell_type"], "".join(one["source"]), one["metadata"].get("tags", []), one.get("outputs", []))
        for one in json.loads(path.read_text())["cells"]
    ]


def answered(exercise, answer):
    """An exercise's source, with the changes that the cell below it gives."""
    source, diff = exercise.source + "\n", re.search(r"```diff\n(.*?)```", answer.source, re.S)[1]
    for hunk in re.findall(r"((?:^-.*\n)+)((?:^\+.*\n)*)", diff, re.M):
        old, new = (re.sub(r"(?m)^[-+]", "", lines) for lines in hunk)
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    return source


@contextlib.contextmanager
def shell():
    """Gives a function from a cell to its error and its HTML. Its `names` are the notebook's."""
    from IPython.core.interactiveshell import InteractiveShell
    from IPython.utils.capture import capture_output

    def run(source):
        with capture_output() as captured:
            result = ipython.run_cell(source)
        error = result.error_before_exec or result.error_in_exec
        if type(error).__name__ == "LocalEntryNotFoundError":
            pytest.skip(NO_MODEL)
        shown = [output.data for output in captured.outputs]
        return error, "".join(one.get("text/html", "") for one in shown)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MPLBACKEND", "agg")
        # IPython puts a module of its own there, and would leave it.
        patch.setitem(sys.modules, "__main__", sys.modules["__main__"])
        ipython = InteractiveShell.instance()
        run.names = ipython.user_ns
        try:
            yield run
        finally:
            ipython.reset()
            InteractiveShell.clear_instance()
