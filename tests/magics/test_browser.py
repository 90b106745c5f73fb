"""JupyterLab in a real browser. The tests leave screenshots in pytest's temporary folder."""

import json
import re
import shutil

import pytest

import browser
from course import TUTORIALS, cells
from rustkernel.apps import puzzles
from support import ROOT, SAXPY, line_of, source, wait_for

pytestmark = pytest.mark.skipif(not browser.CHROMIUM, reason="there is no chromium on PATH")

COLOUR = "element => getComputedStyle(element).color"
CONTRAST = (ROOT / "tests/contrast.js").read_text().strip().removesuffix(";")
TALL = {"height": 16000}

SETUP = f"""%load_ext rustkernel
import threading, numpy as np, rustkernel as rk
x, out = np.random.default_rng(0).random((2, 32, 32), 'f4')
mandelbrot = rk.compile({source("mandelbrot")!r}).mandelbrot"""
TRANSPOSE = '%%rustkernel --run "transpose[1, (32, 32)](x, out)" --expect x.T\n' + source("tunable")
PLAY = """player = rk.play(mandelbrot, -0.745, 0.0, 3.0, 20, np.zeros((96, 128), "u4"), sliders={
    "re": (-2.0, 1.0), "span": (0.5, 3.0)})
player"""
LONG_NAMES = ("SAMPLES_FOR_EACH_THREAD_ALONG_THE_FIRST_AXIS", "SAMPLES_FOR_EACH_THREAD_ALONG_THE_SECOND_AXIS")
REWIND = puzzles.find("rewind")

# Each cell's source, the text that its view must show, and how many pictures it has.
VIEWS = {
    "panel": (TRANSPOSE, ["✓ Right", "992", "bank conflicts"], 1),
    "trace": ("transpose[1, (32, 32)].trace(x, out)", ["32× as many passes", "TILE["], 2),
    "edited": (TRANSPOSE.replace("PAD: usize = 0", "PAD: usize = 1"), ["992 fewer bank conflicts"], 1),
    "history": ("%rustkernel history transpose", ["+const PAD: usize = 1;"], 1),
    "code": ("transpose", ["bar.sync", "registers per thread"], 0),
    "mismatch": ("copy[2, 256].check(x, x.copy(), expect=x)", ["The kernel never wrote 512 of 1,024"], 1),
    "bench": ("copy.bench(x, out)", ["not GPU speed"], 0),
    "scaling": ("rk.scaling(lambda n: copy.bench(x[:n], out[:n]), [4, 32])", ["simulator"], 1),
    "sweep": ('transpose[1, (32, 32)].tune(x, out, space={"PAD": [0, 1]}, expect=x.T)', ["tuned on", "PAD"], 1),
    "comparison": ('rk.compare({"<b>numpy": x.copy, "rust": lambda: copy(x, out)})', ["Comparing <b>numpy, rust"], 1),
    "play": (PLAY, ["The picture is for re = -0.745, span = 3.0."], 1),
    "debugger": ('transpose[1, (32, 32)].debug(x, out).writer("out", 70)', ["This step writes", "Thread 70 (6, 2)"], 1),
    "puzzle": (REWIND.starting_cell.replace("todo!()", "*o = x[i];"), ["✗ Not yet", "The numbers"], 1),
}
MESSAGES = {
    "error": "%%rustkernel\n" + SAXPY.replace("*o =", "x[j] ="),
    "warning": "%%rustkernel\n" + SAXPY.replace("*o =", "let unused = 1; *o =").replace("saxpy", "sum"),
    "panic": "sum(1.0, x[:1], x, out)",
    "fault": "mandelbrot.on(timeout=1e-9)(0.0, 0.0, 1.0, 10**9, np.zeros((8, 8), 'u4'))",
    "refusal": "copy(x)",
}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with browser.started(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


@pytest.fixture(scope="module")
def views(lab):
    """A notebook of every view and every kind of message, which has been run and saved. Its kernel is alive."""
    sources = {"setup": SETUP} | {name: view[0] for name, view in VIEWS.items()} | MESSAGES
    with lab.open(lab.write("views", sources), **TALL) as notebook:
        notebook.run_all()
        notebook.output("refusal").get_by_text("ArgumentError").wait_for()
        notebook.output("play").locator("img.widget-image").wait_for()
        notebook.output("debugger").locator(".rk-stepper").wait_for()
        notebook.save()
        shutil.copy(notebook.path, lab.folder / "saved.ipynb")
        yield notebook


def eventually(condition):
    return wait_for(condition, browser.PATIENCE_SECONDS)


def pictures(output):
    """Counts the pictures that are visible and have been decoded."""
    return output.locator("img").evaluate_all(
        "all => all.filter(image => image.checkVisibility() && image.naturalWidth).length"
    )


def assert_every_view_is_shown(output_of, tolerated=""):
    for name, (_, texts, count) in VIEWS.items():
        output = output_of(name)
        for text in texts:
            output.get_by_text(text).locator("visible=true").first.wait_for()
        eventually(lambda output=output, count=count: pictures(output) >= count)
        # A live stepper has a picture for the variable and for each array. Its saved form joins them.
        assert pictures(output) == (3 if output.locator(".rk-stepper").count() else count), name
        shown = output.inner_text().replace(tolerated, "")
        assert not re.search(r"widget|base64|</?(style|img|t[a-z]+|details|div)\b|\d%\|", shown), name


def drag(page, slider, fraction):
    box, handle = slider.locator(".noUi-base").bounding_box(), slider.locator(".noUi-handle")
    handle.hover()
    page.mouse.down()
    page.mouse.move(box["x"] + fraction * box["width"], box["y"], steps=5)
    page.mouse.up()


def test_every_view_shows_in_a_live_notebook(views):
    assert_every_view_is_shown(views.output)


@pytest.mark.parametrize("is_trusted", [True, False], ids=["trusted", "untrusted"])
def test_a_reopened_notebook_shows_every_view(lab, views, is_trusted):
    # JupyterLab trusts the exact content that it has saved, and nothing else.
    saved = json.loads((lab.folder / "saved.ipynb").read_text())
    saved["metadata"] |= {} if is_trusted else {"title": "From a colleague"}
    (path := lab.folder / f"reopened-{is_trusted}.ipynb").write_text(json.dumps(saved))
    with lab.open(path, **TALL) as notebook:
        assert_every_view_is_shown(notebook.output)
        title = notebook.output("panel").locator(".rk-fold-title")
        assert title.evaluate("title => !!title.onclick") == is_trusted
        notebook.screenshot(path.stem)
        listing = notebook.output("panel").get_by_text(".visible .entry transpose")
        assert not listing.is_visible()
        title.click()
        listing.wait_for()


def test_no_view_is_lost_on_a_server_without_our_extension(lab, views):
    (settings := lab.folder / "labconfig/page_config.json").parent.mkdir(exist_ok=True)
    settings.write_text(json.dumps({"disabledExtensions": {"rustkernel-highlight": True}}))
    try:
        with lab.open(shutil.copy(lab.folder / "saved.ipynb", lab.folder / "no-extension.ipynb"), **TALL) as notebook:
            notebook.output("play").get_by_text(dead := "Error displaying widget: model not found").wait_for()
            notebook.output("trace").get_by_text(dead).wait_for()
            assert_every_view_is_shown(notebook.output, tolerated=dead)
            notebook.screenshot("no-extension")
    finally:
        settings.unlink()


def test_the_default_export_shows_every_view(lab, views):
    views.page.evaluate("void jupyterapp.commands.execute('notebook:export-to-format', {format: 'html'})")
    dialog = views.page.locator(".jp-Dialog")
    assert dialog.get_by_role("checkbox").is_checked()
    with views.page.context.expect_event("request", lambda request: "/nbconvert/" in request.url) as asked:
        dialog.locator(".jp-mod-accept").click()
    assert "sanitize_html=true" in asked.value.url
    sanitised = asked.value.url.replace("views.ipynb", "saved.ipynb").replace("download=true", "download=false")
    for name, url in {"sanitised": sanitised, "plain": sanitised.partition("?")[0]}.items():
        with lab.page() as page:
            response = page.request.get(url, headers={"Authorization": f"token {lab.token}"}, fail_on_status_code=True)
            page.set_content(response.text())
            assert_every_view_is_shown(lambda name: page.locator(f'[id="cell-id={name}"] .jp-OutputArea'))
            assert not re.search(r"</?(style|img|t[a-z]+|details|div)\b", page.locator("main").text_content())
            assert not page.get_by_text("If you are stuck").is_visible()
            page.screenshot(path=lab.folder / f"export-{name}.png", full_page=True)


def test_text_is_readable_in_both_themes(views):
    labels = {"error": "error[E0594]", "warning": "warning", "panic": "KernelPanic", "fault": "KernelTimeout"}
    for name, label in labels.items():
        word = views.output(name).get_by_text(label, exact=True).first
        assert word.evaluate("node => getComputedStyle(node).backgroundColor") != "rgba(0, 0, 0, 0)"
    for theme in reversed(browser.THEMES):
        views.set_theme(theme)
        views.screenshot(theme)
        lowest = {name: views.output(name).evaluate(CONTRAST) for name in [*VIEWS, *MESSAGES]}
        assert {name: contrast for name, contrast in lowest.items() if contrast[0] < 4.5} == {}


def test_a_listing_unfolds_and_links_instructions_to_their_line(views):
    output = views.output("code")
    output.get_by_role("button", name="SASS").click()
    output.locator(".rk-pair", has_text="sync_threads").get_by_text("BAR.SYNC.").wait_for()
    rows = output.locator(".rk-scroll").first.locator(".rk-pair", has_text="TILE[")
    rows.first.hover()
    lit = output.locator(".rk-pair").evaluate_all(
        "all => all.filter(row => row.style.background).map(row => row.dataset.line)"
    )
    assert set(lit) == {rows.first.get_attribute("data-line")}


def test_a_trace_can_be_stepped_through(views):
    output = views.output("trace")
    drag(views.page, output.locator(".widget-slider"), 1)
    output.get_by_text("after 1 barrier").wait_for()
    drag(views.page, output.locator(".widget-slider"), 0)
    output.get_by_text("Move the slider").wait_for()


def test_the_debugger_steps_goes_back_and_follows_a_thread_in_a_narrow_window(lab):
    call = "flow[2, 32].debug(np.arange(64, dtype='u4'), np.zeros(64, 'u4'))"
    path = lab.write("debug", {"setup": SETUP, "kernels": f"%%rustkernel\n{source('debugged')}", "debug": call})
    with lab.open(path, width=900, height=6000) as notebook:
        notebook.run_all()
        output = notebook.output("debug")
        stepper = output.locator(".rk-stepper")

        def expect(thread, word, shown=stepper):
            sentence = f"Thread {thread} is about to run line {line_of('debugged', f'// {word}') + 1}"
            shown.get_by_text(sentence).locator("visible=true").wait_for()

        def press(name):
            stepper.get_by_role("button", name=name, exact=True).click()

        expect(5, "stop")
        stepper.locator(".rk-line", has_text="// staged").click()
        expect(5, "staged")
        press("Step")
        expect(5, "barrier")
        press("Back")
        expect(5, "staged")
        stepper.locator('[data-map="0"] td:not(.rk-axis)').nth(18).click()
        expect(18, "staged")
        stepper.get_by_label("thread", exact=True).fill("7")
        stepper.get_by_label("thread", exact=True).press("Enter")
        expect(7, "staged")
        stepper.locator(".rk-variable", has_text="first").click()
        stepper.get_by_text("first in each thread").wait_for()
        stepper.locator(".rk-figure", has_text="output out").locator("td:not(.rk-axis)").nth(34).click()
        expect(2, "even")
        stepper.get_by_text("block (1, 0, 0)").wait_for()

        assert stepper.evaluate("node => node.scrollWidth <= node.clientWidth")
        for theme in reversed(browser.THEMES):
            notebook.set_theme(theme)
            output.screenshot(path=lab.folder / f"debugger-{theme}.png")
            assert output.evaluate(CONTRAST)[0] >= 4.5
        notebook.shut_down()
        output.get_by_text("This step is saved").wait_for()
        expect(2, "even", output)


def test_play_marks_a_slow_frame_and_keeps_its_last_one_through_a_restart(lab):
    panel, trace = (f"mandelbrot{method}(0.0, 0.0, 1.0, 2, np.zeros((8, 8), 'u4'))" for method in ("", ".trace"))
    constants = "".join(f"const {name}: u32 = 7;" for name in LONG_NAMES)
    names = (
        f"rk.play(rk.compile({constants + SAXPY!r}).saxpy, 1.0, x, x, out, sliders=dict.fromkeys({LONG_NAMES}, (1, 9)))"
    )
    path = lab.write("play", {"setup": SETUP, "play": PLAY, "panel": panel, "trace": trace, "names": names})
    with lab.open(path, width=900, height=3500) as notebook:
        notebook.run_all()
        page, output = notebook.page, notebook.output("play")
        assert output.locator(".widget-readout").first.inner_text() == "\N{MINUS SIGN}0.745"

        # In a narrow window, every name and value can be read in full.
        notebook.output("names").locator(".widget-slider").nth(1).wait_for()
        is_whole = (
            "node => node.scrollWidth <= node.clientWidth && node.getBoundingClientRect().right < innerWidth - 50"
        )
        parts = page.locator(".widget-label, .widget-readout").locator("visible=true").all()
        assert [part.evaluate(is_whole) for part in parts] == [True] * 10

        notebook.execute(
            "gate, compute = threading.Event(), player._compute_frame\n"
            "player._compute_frame = lambda values: gate.wait() and compute(values)"
        )
        before = (picture := output.locator("img.widget-image")).get_attribute("src")
        drag(page, output.locator(".widget-slider").nth(1), 0)
        output.get_by_text("out of date: it is for re = -0.745, span = 3.0.").wait_for()
        eventually(lambda: picture.evaluate("node => getComputedStyle(node).opacity") == "0.3")
        notebook.screenshot("out-of-date")
        notebook.execute("gate.set()")
        eventually(
            lambda: output.get_by_text(re.compile(r"^The picture is for re = -0.745, span = 0.5\.")).count() == 2
        )
        assert picture.get_attribute("src") != before
        assert pictures(output) == 1

        notebook.restart()
        output.get_by_text("This frame is saved").wait_for()
        eventually(lambda: not page.locator(".widget-slider").locator("visible=true").count())
        assert "span = 0.5" in output.inner_text()
        assert [pictures(notebook.output(name)) for name in ("play", "panel", "trace")] == [1, 1, 1]
        icons = (
            "all => all.filter(node => node.checkVisibility() && getComputedStyle(node, ':before').display != 'none')"
        )
        assert page.locator(".jupyter-widgets-disconnected").evaluate_all(icons) == []
        notebook.screenshot("restarted")

        notebook.run_all()
        notebook.output("names").locator(".widget-slider").nth(1).wait_for()
        notebook.shut_down()
        output.get_by_text("This frame is saved").wait_for()
        assert (pictures(output), page.locator(".widget-slider").locator("visible=true").count()) == (1, 0)


def test_a_progress_bar_leaves_nothing(views):
    sweep = views.output("sweep")
    assert "Tuning" not in sweep.inner_text()
    assert "Tuning" not in (views.path.parent / "saved.ipynb").read_text()
    assert sweep.locator(".jp-OutputArea-child").first.bounding_box()["height"] <= 10


def test_rust_cells_in_the_editor(lab):
    lines = {cell.source.partition("\n")[0] for path in TUTORIALS for cell in cells(path)}
    magics = sorted(line for line in lines if line.startswith("%%rustkernel"))
    broken = "# It's broken.\n\n%%rustkernel\n" + SAXPY.replace("*o =", "x[j] =").rstrip()
    sources = {"python": "%load_ext rustkernel\nimport math", "broken": broken, "new": "%rustkernel new saxpy"}
    sources |= {f"flags-{number}": f"{line}\nfn f() {{}}" for number, line in enumerate(magics)}
    with lab.open(lab.write("editor", sources), height=6000) as notebook:
        page = notebook.page
        for _ in range(3):
            notebook.command("notebook:run-cell-and-select-next")

        # No flags spoil the highlighting, and a cell that has just become Rust has it too.
        keywords = page.locator(".jp-CodeCell .cm-line span").get_by_text("fn", exact=True)
        eventually(lambda: keywords.count() == len(magics) + 2 > 20)
        wanted = page.locator(".cm-line span").get_by_text("import", exact=True).evaluate(COLOUR)
        assert {word.evaluate(COLOUR) for word in keywords.all()} == {wanted}

        # The number beside the faulty line is the one in the message.
        cell, number = notebook.cell("broken"), re.search(r"cell:(\d+)", notebook.output("broken").inner_text())[1]
        faulty = cell.locator(".cm-line", has_text="x[j] =")
        beside = (
            cell.locator(".cm-lineNumbers .cm-gutterElement").get_by_text(number, exact=True).locator("visible=true")
        )
        eventually(lambda: abs(beside.bounding_box()["y"] - faulty.bounding_box()["y"]) < 3)
        assert notebook.cell("python").locator(".cm-lineNumbers").count() == 0
        notebook.screenshot("editor")

        faulty.click()
        page.keyboard.press("Control+/")
        assert "// x[j]" in notebook.source("broken")
        page.keyboard.press("Control+/")
        page.keyboard.press("Control+a")
        page.keyboard.press("Control+/")
        assert {line[0] for line in notebook.source("broken").split("\n") if line.strip()} == {"#"}
        page.keyboard.press("Control+/")
        assert notebook.source("broken") == broken


def test_tab_completes_a_name_and_shift_tab_describes_it(lab, indexed):
    cells = {"setup": "%load_ext rustkernel\n%rustkernel doc scan_sum", "rust": "%%rustkernel\n" + SAXPY}
    with lab.open(lab.write("editor", cells), width=900, height=1100) as notebook:
        notebook.command("notebook:run-cell")
        notebook.output("setup").get_by_text("Prefix sum along").wait_for()
        page = notebook.page
        notebook.cell("rust").locator(".cm-line", has_text="*o =").click()
        page.keyboard.press("End")
        page.keyboard.type("\ncuda_device::thread::block")
        notebook.wait_until_idle()
        notebook.cell("rust").locator(".jp-mod-completer-enabled").wait_for()
        page.keyboard.press("Tab")
        offered = page.locator(".jp-Completer-item", has_text="blockIdx_y")
        offered.wait_for()
        notebook.screenshot("completion")
        offered.click()
        assert "cuda_device::thread::blockIdx_y\n" in notebook.source("rust")
        page.keyboard.press("Shift+Tab")
        page.locator(".jp-Tooltip").get_by_text("blockIdx_y").wait_for()
        assert "-> u32" in page.locator(".jp-Tooltip").inner_text()
        notebook.screenshot("tooltip")


SIMULATION = """import numpy as np, rustkernel as rk
def spread(plate, rate=0.2):
    assert rate > 0, "heat cannot stand still"
    return plate + rate * (sum(np.roll(plate, by, axis) for by in (1, -1) for axis in (0, 1)) - 4 * plate)
rk.play(spread, np.pad(np.ones((8, 8)), [(8, 8), (28, 28)]), sliders={"rate": (0.0, 0.25)})"""


def test_a_simulation_steps_runs_pauses_and_is_saved(lab):
    with lab.open(lab.write("simulation", {"play": SIMULATION}), width=900, height=800) as notebook:
        notebook.run_all()
        output = notebook.output("play")
        live, button = output.locator(".rk-live"), lambda name: output.get_by_role("button", name=name)
        button("Step").click()
        live.get_by_text("Step 1, with rate = 0.2").wait_for()
        button("Start").click()
        live.get_by_text(re.compile(r"Step \d\d+,")).wait_for()
        button("Pause").click()
        for theme in browser.THEMES:
            notebook.set_theme(theme)
            notebook.screenshot(f"simulation-{theme}")
        assert pictures(output) == 1

        drag(notebook.page, output.locator(".widget-slider"), 0)
        button("Start").click()
        live.get_by_text("AssertionError: heat cannot stand still").wait_for()
        notebook.screenshot("simulation-failed")
        button("Reset").click()
        eventually(lambda: output.get_by_text("Step 0").count() == 2)
        notebook.restart()
        output.get_by_text("The buttons need a running kernel").wait_for()
        assert (pictures(output), button("Start").locator("visible=true").count()) == (1, 0)
        notebook.screenshot("simulation-saved")
