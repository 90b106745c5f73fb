"""The first notebook in JupyterLab, in a real browser."""

import json
import os
import secrets
import shutil
import subprocess
import sys

import pytest

from support import ROOT, wait_for

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
NOTEBOOK = ROOT / "notebooks/01-first-kernel.ipynb"

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on PATH")


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page = browser.new_page(viewport={"width": 1200, "height": 6000})
        page.set_default_timeout(120_000)
        yield page
        browser.close()


@pytest.fixture
def lab(tmp_path):
    """The address of the notebook, with its outputs cleared, in a server of the test's own."""
    import nbformat

    notebook = nbformat.read(NOTEBOOK, 4)
    for cell in notebook.cells:
        cell.get("outputs", []).clear()
    nbformat.write(notebook, tmp_path / "first.ipynb")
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
            yield f"{json.loads(info)['url']}lab/tree/first.ipynb?token={token}"
        finally:
            # Its kernel notices, and follows.
            server.kill()


def test_the_panel_is_live_in_jupyterlab(page, lab, tmp_path):
    page.goto(lab)
    page.wait_for_function("window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus == 'idle'")
    page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")
    panel = page.locator(".widget-vbox", has_text="blur ran on the simulator")
    picture = panel.locator("img")
    picture.wait_for()
    page.screenshot(path=tmp_path / "lab.png")
    assert "✓ Right" in panel.inner_text()
    assert picture.evaluate("image => image.decode().then(() => image.naturalWidth)") > 500
    panel.get_by_role("tab", name="PTX").click()
    panel.get_by_text(".visible .entry blur").wait_for()
    assert not picture.is_visible()
    assert page.locator(".jp-OutputArea .ansi-red-intense-fg", has_text="error[E0594]").count() == 1


def test_an_export_shows_the_panel_offline(page, tmp_path):
    from nbconvert import HTMLExporter

    page.route("**/*", lambda route: route.abort())
    page.set_content(HTMLExporter().from_filename(NOTEBOOK)[0])
    assert page.locator(".rk-right").count() == 3
    assert page.get_by_alt_text("out").last.evaluate("image => image.naturalWidth") > 500
