import re

from support import ROOT


def test_the_readmes_cells_run():
    import jupyter

    first, second = re.findall(r"```(?:python|rust)\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    with jupyter.started() as cell:
        assert not cell(first).error
        assert "All 1,000 elements of `out` match" in cell(second).text
