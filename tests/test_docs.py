"""The manual's examples, each page in a notebook of its own that starts with the README's cells."""

import re

import pytest

import course
from support import ROOT

README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    """Each one's source, and whether its fence says `gpu`."""
    return [
        (code, bool(gpu)) for gpu, code in re.findall(r"```(?:python|rust)( gpu)?\n(.*?)```", page.read_text(), re.S)
    ]


def test_the_readmes_cells_run_in_jupyter():
    import jupyter

    (first, _), (second, _) = examples(README)
    with jupyter.started() as cell:
        assert not cell(first).error
        assert "All 1,000 elements of `out` match" in cell(second).text


@pytest.mark.parametrize("page", [page for page in PAGES[1:] if examples(page)], ids=lambda page: page.stem)
def test_a_pages_examples_run(page, device, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with course.shell() as run:
        for code, needs_gpu in examples(README) + examples(page):
            # `export` is for a machine with Rust, which one with a GPU may lack.
            if needs_gpu if device == "sim" else ".export(" in code:
                continue
            error, _ = run(code)
            assert error is None, f"{code}\n{error}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_each_link_leads_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`]*`", "", page.read_text())
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings]
    assert page == README or f"(docs/{page.name})" in README.read_text()
