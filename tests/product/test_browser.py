"""JupyterLab in a real browser. With ARES_TESTS_SCREENSHOTS set to a folder, the tests leave pictures there."""

import json
import os
import secrets
import shutil
import subprocess
from pathlib import Path

import nbformat
import pytest
from courses import graded
from helpers import BIN, ENVIRONMENT, PROJECT, eventually, write_notebook
from nbformat.v4 import new_code_cell, new_notebook
from playwright.sync_api import expect, sync_playwright
from preloaded import command

pytestmark = pytest.mark.slow

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
SETTINGS = {
    "@jupyterlab/apputils-extension:notification": {"fetchNews": "false", "checkForUpdates": False},
    "@jupyterlab/notebook-extension:tracker": {"windowingMode": "none"},  # so that every cell is in the page
}
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
expect.set_options(timeout=60_000)


@pytest.fixture
def page():
    if not CHROMIUM:
        (pytest.fail if os.environ.get("ARES_TESTS_NEED_BROWSER") else pytest.skip)("there is no Chromium on PATH")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET) as browser:
        page = browser.new_page(viewport={"width": 1100, "height": 1400})
        page.set_default_timeout(60_000)
        yield page


@pytest.fixture
def samples(tmp_path):
    return shutil.copytree(PROJECT / "notebooks", tmp_path / "notebooks")


@pytest.fixture
def lab(page, samples, tmp_path):
    for plugin, settings in SETTINGS.items():
        path = tmp_path / "config/lab/user-settings" / f"{plugin.replace(':', '/')}.jupyterlab-settings"
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(settings))
    places = {f"JUPYTER_{name.upper()}_DIR": str(tmp_path / name) for name in ("config", "data", "runtime")}
    token = secrets.token_hex(16)
    arguments = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--LabApp.extension_manager=readonly"]
    environment = ENVIRONMENT | places | {"JUPYTER_TOKEN": token}
    with subprocess.Popen([BIN / "jupyter-lab", *arguments], cwd=samples, env=environment) as server:
        try:
            assert eventually(lambda: list(tmp_path.glob("runtime/jpserver-*.html")), 90)
            url = json.loads(next(tmp_path.glob("runtime/jpserver-*.json")).read_text())["url"]
            page.goto(f"{url}lab?token={token}")
            yield Lab(page)
        finally:
            server.terminate()


class Lab:
    def __init__(self, page):
        self.page, self.notebook = page, page.locator(".jp-NotebookPanel:not(.lm-mod-hidden)")

    def menu(self, *path):
        for label in path:
            self.page.locator(".lm-MenuBar-itemLabel, .lm-Menu-itemLabel").get_by_text(label, exact=True).last.click()

    def wait_for_kernel(self):
        expect(self.page.locator("#jp-main-statusbar")).to_contain_text("Ares sandboxed | Idle")

    def restart(self):
        self.menu("Kernel", "Restart Kernel…")
        with self.page.expect_response("**/restart*"):
            self.page.locator(".jp-Dialog .jp-mod-accept").click()
        self.wait_for_kernel()

    def run(self, code):
        """Types into the last cell, which is empty, and gives its output area."""
        cells = self.notebook.locator(".jp-CodeCell")
        cell = cells.nth(cells.count() - 1)
        cell.locator(".cm-content").click()
        self.page.keyboard.insert_text(code)
        self.page.keyboard.press("Shift+Enter")
        expect(cells.last.locator(".cm-content")).not_to_contain_text(code.splitlines()[0])
        return cell.locator(".jp-Cell-outputArea")


def picture(target, name, **options):
    if folder := os.environ.get("ARES_TESTS_SCREENSHOTS"):
        target.screenshot(path=Path(folder, f"{name}.png"), **options)


def test_a_student_works_in_jupyterlab(lab, samples):
    policy = samples / "ares.yaml"
    text = policy.read_text().replace("[pandas,", "[ipywidgets, pandas,")
    (samples / "log.txt").touch()
    policy.write_text(
        text.replace("  files:\n", "  files:\n    - {path: log.txt, access: [read, overwrite]}\n", 1)
        + "limits: {timeout: 6}\n"
    )
    card = lab.page.locator('.jp-LauncherCard[data-category="Notebook"]', has_text="Ares sandboxed")
    expect(card.locator("img")).to_be_visible()
    card.click()
    lab.wait_for_kernel()

    blocked = lab.run("kept = 42; name = '<img src=x>$a$'\nopen(name, 'w')")
    expect(blocked.locator(".ares-card")).to_contain_text("Blocked: creating <img src=x>$a$")
    assert not blocked.locator("img, mjx-container").count() and not list(samples.glob("<img*"))

    expect(lab.run("while True: pass").locator(".ares-card")).to_contain_text("Stopped: the cell ran for more than 6")

    waiting = lab.run("import time; print('begun'); time.sleep(100)")
    expect(waiting).to_contain_text("begun")
    lab.menu("Kernel", "Interrupt Kernel")
    expect(waiting).to_contain_text("KeyboardInterrupt")

    widget = lab.run(
        "import ipywidgets\nbutton = ipywidgets.Button(description='press me')\n"
        "button.on_click(lambda _: setattr(button, 'description', f'kept {kept}'))\nbutton"
    )
    widget.get_by_role("button", name="press me").click()
    expect(widget.get_by_role("button")).to_have_text("kept 42")

    asking = lab.run("name = input('Who? '); print('Hello,', name)")
    asking.locator(".jp-Stdin-input").fill("Zoë")
    asking.locator(".jp-Stdin-input").press("Enter")
    expect(asking).to_contain_text("Hello, Zoë")

    lab.run("import random; drawn = random.random()\nwith open('log.txt', 'a') as log: print(drawn, file=log)")
    killed = lab.run("model = 'trained'\nsum(range(10**14))")
    expect(killed.locator(".ares-card")).to_contain_text("%ares restore")
    expect(lab.run("kept")).to_contain_text("NameError")
    restored = lab.run("# get it back\n%ares restore")
    expect(restored).to_contain_text("earlier cells again")
    expect(restored).to_contain_text("Widgets do not answer until you run these cells again: 4")
    expect(lab.run("name, kept, model")).to_contain_text("('Zoë', 42, 'trained')")
    expect(lab.run("open('log.txt').read().split() == [str(drawn)]")).to_contain_text("True")
    picture(lab.page, "student")

    lab.restart()
    expect(lab.run("%ares restore")).to_contain_text("Run your cells again from the top")
    expect(lab.run("'kept' in dir()")).to_contain_text("False")
    expect(lab.run("open('ares.seal')")).to_contain_text("Blocked: reading ares.seal")


def test_a_restore_names_the_variable_of_a_stopped_loop(lab, samples):
    with (samples / "ares.yaml").open("a") as policy:
        policy.write("limits: {timeout: 2}\n")
    lab.page.locator('.jp-LauncherCard[data-category="Notebook"]', has_text="Ares sandboxed").click()
    lab.wait_for_kernel()
    lab.run("w = 0; rate = 1")
    training = "while True: w = min(w + rate, 120)"
    expect(lab.run(training)).to_contain_text("Stopped")
    expect(lab.run("9**9**9")).to_contain_text("Run %ares restore")
    expect(lab.run("def double(n): return 2 * n\ndouble(rate)")).to_contain_text("NameError")

    restored = lab.run("%ares restore")
    expect(restored).to_contain_text("the rest is missing: 2, 3, 4")
    expect(restored).to_contain_text("compute them again: w (cell 2)")
    picture(lab.page, "restore")
    expect(lab.run(training)).to_contain_text("Stopped")
    expect(lab.run("w, double(rate)")).to_contain_text("(120, 2)")


def test_a_notebook_that_is_moved_back_gets_its_policy_on_a_restart(lab, samples):
    (samples / "ares.yaml").unlink()
    (samples / "ares.seal").unlink()
    (samples / "ps1").mkdir()
    (samples / "ps1/ares.yaml").write_text("version: 1\nallow: {files: [{path: rain.txt, access: [read]}]}")
    (samples / "ps1/rain.txt").write_text("drizzle")
    metadata = {"kernelspec": {"name": "ares", "display_name": "Ares sandboxed"}, "ares": {"folder": "ps1"}}
    nbformat.write(new_notebook(cells=[new_code_cell()], metadata=metadata), samples / "moved.ipynb")
    lab.page.get_by_title("Refresh the file browser").click()
    item = lab.page.locator(".jp-DirListing-item", has_text="moved.ipynb")
    item.dblclick()
    lab.wait_for_kernel()
    reading = "open('rain.txt').read()"
    expect(lab.run(reading)).to_contain_text("the folder ps1. Move it back there, and restart the kernel.")

    with lab.page.expect_response(lambda reply: reply.request.method == "PATCH" and "/sessions/" in reply.url):
        item.drag_to(lab.page.locator(".jp-DirListing-item", has_text="ps1"), steps=5)
    lab.restart()
    expect(lab.run(reading)).to_contain_text("drizzle")
    picture(lab.page, "moved")

    # A cell cannot choose the folder of the next kernel.
    elsewhere = f"import os; os.environ['JPY_SESSION_NAME'] = {str(samples / 'tour.ipynb')!r}; 'set'"
    expect(lab.run(elsewhere)).to_contain_text("'set'")
    lab.restart()
    expect(lab.run(reading)).to_contain_text("drizzle")


def test_the_tour_runs_in_jupyterlab(lab):
    lab.page.locator(".jp-DirListing-item", has_text="tour.ipynb").dblclick()
    lab.wait_for_kernel()
    lab.menu("Run", "Run All Cells")
    expect(lab.notebook.locator(".jp-CodeCell").last).to_contain_text("Stopped: the cell ran for more than 1 second")
    headlines = ["reading /etc/passwd", "the network", "running a program", "a thread", "importing yaml", "Stopped"]
    expect(lab.notebook.locator(".ares-card")).to_contain_text(headlines)
    expect(lab.notebook.locator(".jp-RenderedImage img")).to_be_visible()
    expect(lab.notebook.locator(".jp-OutputArea-output", has_text="Passed.")).to_be_visible()

    lab.menu("View", "Appearance", "Show Left Sidebar")
    colours = []
    for theme in ("Light", "Dark"):
        lab.menu("Settings", "Theme", f"JupyterLab {theme}")
        expect(lab.page.locator("body")).to_have_attribute("data-jp-theme-name", f"JupyterLab {theme}")
        expect(lab.page.locator("#jupyterlab-splash")).to_be_hidden()
        lab.notebook.get_by_role("heading", name="Blocked work").evaluate("heading => heading.scrollIntoView()")
        colours.append(lab.notebook.locator(".ares-card").first.evaluate("card => getComputedStyle(card).color"))
        picture(lab.page, theme.lower())
    assert colours[0].startswith("rgba(0, 0, 0") and colours[1] == "rgb(255, 255, 255)"


def test_the_report_and_the_feedback_show_what_was_blocked(page, samples):
    course = samples / "course"
    command(course, "nbgrader", "generate_assignment", "ps1")
    command(course, "ares", "grade", "ps1", status=1)
    command(course, "nbgrader", "generate_feedback", "ps1")
    fetched = []
    page.route(
        lambda url: not url.startswith("file:"), lambda route: (fetched.append(route.request.url), route.abort())
    )

    page.goto((course / "ares-report/ps1/report.html").as_uri())
    expect(page.locator("#causes")).to_contain_text("Blocked: using a path on the student's own computer")
    expect(page.get_by_role("row").filter(has=page.locator(".name", has_text="s03"))).to_contain_text("2 / 5")
    assert not fetched
    picture(page, "report")

    page.goto((course / "feedback/s03/ps1/problem1.html").as_uri())
    expect(page.locator(".ares-card").first).to_contain_text("Blocked: reading")
    picture(page, "feedback", full_page=True)


def test_a_released_notebook_explains_its_test_and_is_sandboxed_wherever_it_is(lab, samples):
    answer = graded(
        "def mean(xs):\n    ### BEGIN SOLUTION\n    return sum(xs) / len(xs)\n    ### END SOLUTION", "a", solution=True
    )
    write_notebook(samples / "hw/hw.ipynb", [answer, graded("assert mean([1, 2, 6]) == 3", "test", 1)])
    (samples / "hw/ares.yaml").write_text("version: 1\nallow: {imports: [yaml]}")
    command(samples, "ares", "release", "hw")
    notebook = nbformat.read(samples / "hw-release/hw.ipynb", 4)
    notebook.cells.append(nbformat.v4.new_code_cell())
    nbformat.write(notebook, samples / "hw.ipynb")
    (samples / "hw-release/hw.ipynb").unlink()
    (samples / "moved").mkdir()
    (samples / "hw.ipynb").rename(samples / "moved/hw.ipynb")
    (samples / "ares.yaml").unlink()
    lab.page.goto(f"{lab.page.url.partition('/lab')[0]}/lab/tree/moved/hw.ipynb")
    lab.wait_for_kernel()
    expect(lab.run("import yaml")).to_contain_text("belongs in the folder hw-release")

    lab.page.locator(".jp-DirListing-item", has_text="hw.ipynb").click(button="right")
    lab.menu("Cut")
    lab.page.locator(".jp-BreadCrumbs-home").click()
    lab.page.locator(".jp-DirListing-item", has_text="hw-release").dblclick()
    lab.page.locator(".jp-DirListing-item", has_text="ares.seal").click(button="right")
    lab.menu("Paste")
    assert eventually((samples / "hw-release/hw.ipynb").exists)
    expect(lab.page.locator(".jp-DirListing-item", has_text="hw.ipynb")).to_be_visible()
    lab.restart()
    lab.run("import yaml; mean = lambda xs: 4.5")
    output = lab.run("%ares test")
    expect(output).to_contain_text("mean([1, 2, 6]) was 4.5, and the test expected 3")
    expect(output).to_contain_text("0 of 1 points")
    picture(lab.page, "self_check")
