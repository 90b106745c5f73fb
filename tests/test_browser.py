"""JupyterLab in a real browser. The tests leave screenshots in pytest's temporary folder."""

import json
import os
import secrets
import shutil
import subprocess
import sys

import pytest

from course import TUTORIALS, cells
from support import ROOT, SAXPY, source, wait_for

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
NOTEBOOK = ROOT / "notebooks/01-first-kernel.ipynb"

COLOUR = "element => getComputedStyle(element).color"

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on PATH")


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page = browser.new_page(viewport={"width": 1200, "height": 8000})
        page.set_default_timeout(60_000)
        yield page
        browser.close()


@pytest.fixture
def lab(tmp_path):
    """Gives the address of a notebook of some cells, or else of the first notebook, in a server of the test's own."""
    import nbformat

    def address(cells=()):
        notebook = nbformat.read(NOTEBOOK, 4)
        notebook.cells = list(map(nbformat.v4.new_code_cell, cells)) or notebook.cells
        for cell in notebook.cells:
            cell.get("outputs", []).clear()
        nbformat.write(notebook, tmp_path / "first.ipynb")
        return f"{json.loads(info)['url']}lab/tree/first.ipynb?token={token}"

    folders = ("JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR")
    environment = os.environ | dict.fromkeys(folders, str(tmp_path)) | {"RUSTKERNEL_DEVICE": "sim"}
    token = secrets.token_hex()
    options = [
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        f"--IdentityProvider.token={token}",
        "--expose-app-in-browser",
    ]
    options += ["--LabApp.news_url=", "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    with subprocess.Popen([sys.executable, "-m", "jupyterlab", *options], cwd=tmp_path, env=environment) as server:
        try:
            info = wait_for(lambda: "".join(file.read_text() for file in tmp_path.glob("jpserver-*.json")))
            yield address
        finally:
            # Its kernel notices, and follows.
            server.kill()


def run_all(page, address):
    page.goto(address)
    page.wait_for_function("window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus == 'idle'")
    page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")


def test_the_panel_is_live_in_jupyterlab(page, lab, tmp_path):
    run_all(page, lab())
    panel = page.locator(".widget-vbox", has_text="saxpy ran on the simulator").first
    picture = panel.locator("img")
    picture.wait_for()
    page.screenshot(path=tmp_path / "lab.png")
    assert "✓ Right" in panel.inner_text()
    assert picture.evaluate("image => image.decode().then(() => image.naturalWidth)") > 500
    panel.get_by_role("tab", name="PTX").click()
    panel.get_by_text(".visible .entry saxpy").wait_for()
    assert not picture.is_visible()
    # Run All goes on past the error that the notebook means to show, as far as the exercise.
    page.locator(".widget-vbox", has_text="clip ran on the simulator").get_by_text("✗ Wrong").wait_for()


def test_no_flags_spoil_the_highlighting(page, lab):
    lines = {cell.source.partition("\n")[0] for path in TUTORIALS for cell in cells(path)}
    magics = sorted(line for line in lines if line.startswith("%%rustkernel"))
    page.goto(lab(["import math", *(f"{line}\nfn f() {{}}" for line in magics)]))
    keywords = page.locator(".jp-CodeCell .cm-line span").get_by_text("fn", exact=True)
    wait_for(lambda: keywords.count() == len(magics) > 20)
    wanted = page.locator(".cm-line span").get_by_text("import", exact=True).evaluate(COLOUR)
    assert {one.evaluate(COLOUR) for one in keywords.all()} == {wanted}


def test_a_compile_error_keeps_its_colours(page, lab):
    run_all(page, lab(["%load_ext rustkernel", "%%rustkernel\n" + SAXPY.replace("*o =", "x[j] =")]))
    page.locator(".jp-OutputArea .ansi-red-intense-fg", has_text="error[E0594]").wait_for()


def drag(page, slider, share):
    box, handle = slider.locator(".noUi-base").bounding_box(), slider.locator(".noUi-handle")
    handle.hover()
    page.mouse.down()
    page.mouse.move(box["x"] + share * box["width"], box["y"], steps=25)
    page.mouse.up()


def test_the_lab_in_jupyterlab(page, lab, tmp_path):
    transpose = '%%rustkernel --run "transpose[1, (32, 32)](x, out)" --expect x.T\n' + source("tunable")
    cells = [
        "%load_ext rustkernel\nimport numpy as np, rustkernel as rk\nx, out = np.random.rand(2, 32, 32).astype('f4')",
        transpose,
        transpose.replace("PAD: usize = 0", "PAD: usize = 1"),
        "%rustkernel history transpose",
        "transpose[1, (32, 32)].trace(x, out)",
        'transpose[1, (32, 32)].tune(x, out, space={"PAD": [0, 1, 2], "SHARE": [1, "x"]}, expect=x.T)',
        'rk.compare({"numpy": lambda: x.T.copy(), "rust": lambda: transpose[1, (32, 32)](x, out)})',
        "%%rustkernel\n" + source("mandelbrot"),
        'rk.play(mandelbrot, -0.6, 0.0, 3.0, 20, np.zeros((96, 128), "u4"), sliders={"span": (0.5, 3.0)})',
        "%rustkernel new saxpy",
        "copy[2, 256].check(x, x.copy(), expect=x)",
    ]
    run_all(page, lab(cells))
    cell = page.locator(".jp-CodeCell").nth
    cell(10).get_by_text("The kernel never wrote 512 of 1,024").wait_for()
    assert cell(10).get_by_alt_text("where out is wrong").count() == 1
    assert "992 fewer bank conflicts than your last version" in cell(2).inner_text()
    assert cell(3).locator(".rk-added").inner_text() == "+const PAD: usize = 1;"

    # Only Rust's grammar makes a keyword of `fn`, here and in a cell that has just become Rust.
    for number in (7, 9):
        cell(number).locator(".cm-line span").get_by_text("fn", exact=True).wait_for()
        colours = [
            cell(number).locator(".cm-line span").get_by_text(word, exact=True).first.evaluate(COLOUR)
            for word in ("fn", "let")
        ]
        assert colours == [cell(0).locator(".cm-line span").get_by_text("import", exact=True).evaluate(COLOUR)] * 2

    cell(2).get_by_role("tab", name="SASS").click()
    cell(2).locator(".rk-pair", has_text="sync_threads").get_by_text("BAR.SYNC.").wait_for()
    drag(page, cell(4).locator(".widget-slider"), 1)
    cell(4).get_by_text("after 1 barrier").wait_for()
    before = (picture := cell(8).locator("img.widget-image")).screenshot()
    drag(page, cell(8).locator(".widget-slider"), 0.2)
    wait_for(lambda: picture.screenshot() != before)
    page.screenshot(path=tmp_path / "light.png")
    page.evaluate("jupyterapp.commands.execute('apputils:change-theme', {theme: 'JupyterLab Dark'})")
    page.wait_for_function(
        "document.body.dataset.jpThemeLight == 'false' && !document.querySelector('#jupyterlab-splash')"
    )
    assert (
        cell(6).locator(".rk td").first.evaluate(COLOUR)
        == cell(6).locator(".rk").first.evaluate(COLOUR)
        != "rgb(0, 0, 0)"
    )
    page.screenshot(path=tmp_path / "dark.png")


def test_an_export_shows_the_panel_offline(page, tmp_path):
    from nbconvert import HTMLExporter

    page.route("**/*", lambda route: route.abort())
    page.set_content(HTMLExporter().from_filename(NOTEBOOK)[0])
    assert (page.locator(".rk-right").count(), page.locator(".rk-wrong").count()) == (1, 1)
    assert page.get_by_alt_text("out").last.evaluate("image => image.naturalWidth") > 500
