"""The notebooks' cells through the magic, on each device. nbval compares their outputs on the simulator."""

import json

import pytest

from support import ROOT


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_each_cell_ends_as_it_is_stored(path, device, compiler, monkeypatch):
    from IPython.core.interactiveshell import InteractiveShell
    from IPython.utils.capture import capture_output

    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setenv("RUSTKERNEL_COMPILER", compiler)
    shell, verdicts = InteractiveShell.instance(), []
    try:
        for cell in json.loads(path.read_text())["cells"]:
            stored = next((output["ename"] for output in cell.get("outputs", []) if "ename" in output), "NoneType")
            # A failed build is not cached, and a GPU machine may have no compiler.
            if cell["cell_type"] == "code" and (stored, device) != ("CompileError", "gpu"):
                with capture_output() as captured:
                    error = shell.run_cell("".join(cell["source"])).error_in_exec
                assert type(error).__name__ == stored, error
                verdicts += [shown.data["text/html"] for shown in captured.outputs if "text/html" in shown.data]
    finally:
        InteractiveShell.clear_instance()
    assert verdicts
    assert all("✓ Right" in html and ("GB/s" in html) == (device == "gpu") for html in verdicts)
