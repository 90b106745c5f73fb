"""A JupyterLab server of the tests' own, with this checkout's extension, and notebooks opened in Chromium."""

import contextlib
import json
import os
import secrets
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import jupyter
from support import ROOT

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
PATIENCE_SECONDS = 300
THEMES = ("Light", "Dark")

_OPTIONS = [
    "--no-browser",
    "--allow-root",
    "--ip=127.0.0.1",
    "--expose-app-in-browser",
    "--LabApp.news_url=",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
]
_NOTEBOOK = "jupyterapp.shell.currentWidget"


class Notebook:
    """One notebook in a browser tab. Its cells are found by the names that they were written with."""

    def __init__(self, page, path):
        self.page, self.path = page, path
        self._names = [cell["id"] for cell in json.loads(path.read_text())["cells"]]

    def cell(self, name):
        return self.page.locator(".jp-Notebook .jp-CodeCell").nth(self._names.index(name))

    def output(self, name):
        return self.cell(name).locator(".jp-OutputArea")

    def source(self, name):
        position = self._names.index(name)
        return self.page.evaluate(f"{_NOTEBOOK}.content.model.cells.get({position}).sharedModel.getSource()")

    def command(self, name, **arguments):
        self.page.evaluate("async call => void await jupyterapp.commands.execute(...call)", [name, arguments])

    def wait_until_idle(self):
        self.page.wait_for_function(f"window.jupyterapp && {_NOTEBOOK}?.sessionContext?.kernelDisplayStatus == 'idle'")

    def run_all(self):
        """Runs every cell. Each is tagged so that its error does not stop the rest."""
        self.wait_until_idle()
        self.command("notebook:run-all-cells")

    def execute(self, code):
        """Runs some Python in the kernel, outside any cell."""
        script = (
            f"async code => (await {_NOTEBOOK}.sessionContext.session.kernel.requestExecute({{code}}).done).content"
        )
        assert self.page.evaluate(script, code)["status"] == "ok"

    def save(self):
        self.page.evaluate(f"{_NOTEBOOK}.context.save()")

    def restart(self):
        self.page.evaluate(f"{_NOTEBOOK}.sessionContext.restartKernel()")

    def shut_down(self):
        self.page.evaluate(f"{_NOTEBOOK}.sessionContext.shutdown()")

    def set_theme(self, theme):
        self.command("apputils:change-theme", theme=f"JupyterLab {theme}")
        self.page.locator(f'body[data-jp-theme-name="JupyterLab {theme}"]').wait_for(state="attached")
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")

    def screenshot(self, name):
        self.page.screenshot(path=self.path.with_name(f"{name}.png"))


@dataclass
class Lab:
    folder: Path
    url: str
    token: str
    browser: object

    def write(self, name, cells):
        """Writes a notebook. `cells` has each cell's source, by the cell's name."""
        import nbformat

        kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
        code_cells = [
            nbformat.v4.new_code_cell(source, id=cell, metadata={"tags": ["raises-exception"]})
            for cell, source in cells.items()
        ]
        nbformat.write(
            nbformat.v4.new_notebook(cells=code_cells, metadata=kernel), path := self.folder / f"{name}.ipynb"
        )
        return path

    @contextlib.contextmanager
    def page(self, width=1100, height=2000):
        with contextlib.closing(self.browser.new_page(viewport={"width": width, "height": height})) as page:
            page.set_default_timeout(1000 * PATIENCE_SECONDS)
            # An export asks other sites for MathJax and the like, and the tests block those requests.
            page.context.route(lambda url: not url.startswith(self.url), lambda route: route.abort())
            yield page

    @contextlib.contextmanager
    def open(self, path, **size):
        with self.page(**size) as page:
            page.goto(f"{self.url}lab/workspaces/{secrets.token_hex(4)}/tree/{path.name}?token={self.token}")
            notebook = Notebook(page, path)
            notebook.wait_until_idle()
            yield notebook


@contextlib.contextmanager
def started(folder):
    from playwright.sync_api import sync_playwright

    shutil.copytree(ROOT / "magics/labextension", folder / "labextensions/rustkernel-highlight")
    # By default JupyterLab drops a completion that takes over a second, as one may on a busy machine.
    (completer := folder / "lab/user-settings/@jupyterlab/completer-extension").mkdir(parents=True)
    (completer / "manager.jupyterlab-settings").write_text(json.dumps({"providerTimeout": 1000 * PATIENCE_SECONDS}))
    folders = ("JUPYTER_PATH", "JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR")
    environment = os.environ | dict.fromkeys(folders, str(folder)) | {"RUSTKERNEL_DEVICE": "sim"}
    environment.pop("TQDM_DISABLE", None)
    token = secrets.token_hex()
    command = [sys.executable, "-m", "jupyterlab", *_OPTIONS, f"--IdentityProvider.token={token}"]
    with subprocess.Popen(command, cwd=folder, env=environment) as server, sync_playwright() as playwright:
        try:
            info = jupyter.listening_server(folder)
            with contextlib.closing(playwright.chromium.launch(executable_path=CHROMIUM)) as browser:
                yield Lab(folder, info["url"], token, browser)
        finally:
            # The server's kernels exit when they notice that it has gone.
            server.kill()
