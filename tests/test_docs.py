"""The manual's examples, each page in a notebook of its own that starts with the README's cells."""

import re

import pytest

import course
from support import ROOT

README = ROOT / "README.md"
PAGES = [README, ROOT / "CONTRIBUTING.md", ROOT / "DEVELOPERS.md", *sorted(ROOT.glob("docs/*.md"))]
SOURCE_FOLDERS = ("benchmarks", "magics", "playground", "scripts", "tests")


def examples(page):
    """Each example's source, and whether its fence says `gpu`."""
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
            # `export` and `doc` are for a machine with Rust, which one with a GPU may lack.
            if needs_gpu if device == "sim" else ".export(" in code or "%rustkernel doc" in code:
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
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
    assert page == README or f"({page.relative_to(ROOT)})" in README.read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_each_table_has_a_heading_for_each_column(page):
    for headings in re.findall(r"^\|(.*)\|\n\|[-| :]+\|$", page.read_text(), re.M):
        assert all(heading.strip() for heading in headings.split("|")), headings


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_each_file_that_a_page_names_exists(page):
    files = [path.as_posix() for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*.py")]
    named = re.findall(r"`([\w/]+\.py)`", page.read_text())
    assert [name for name in named if not any(file.endswith(f"/{name}") for file in files)] == []


def test_the_api_reference_is_up_to_date():
    import api_reference

    assert api_reference.PAGE.read_text() == api_reference.render(), "Run `make api`."
