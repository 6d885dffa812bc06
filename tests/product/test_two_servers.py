"""A whole assignment in the browser. The instructor and the student each have a server, a home and a config."""

import contextlib
import json
import secrets
import subprocess

import nbformat
import pytest
from courses import RIGHT, SOLUTION, Course, graded
from helpers import BIN, ENVIRONMENT, eventually, write_notebook
from playwright.sync_api import expect
from test_browser import SETTINGS, Lab, page, picture  # noqa: F401  (page is a fixture)

from ares_kernel.cli.init import SNIPPET, init

pytestmark = pytest.mark.slow

CELLS = [
    graded(SOLUTION, "mean", solution=True),
    graded("assert mean([1, 2, 6]) == 3", "mean_is_right", 2),
    graded("### BEGIN SOLUTION\nword = 'opensesame'\n### END SOLUTION", "word", solution=True),
    graded("assert word == 'opensesame'", "word_is_right", 1),
]


class Server:
    """JupyterLab with nothing of Jupyter's in its environment but its token."""

    def __init__(self, home, folder):
        self.home = home
        self.token = secrets.token_hex(16)
        for plugin, settings in SETTINGS.items():
            path = home / ".jupyter/lab/user-settings" / f"{plugin.replace(':', '/')}.jupyterlab-settings"
            path.parent.mkdir(parents=True)
            path.write_text(json.dumps(settings))
        environment = {name: value for name, value in ENVIRONMENT.items() if not name.startswith(("JUPYTER", "XDG"))}
        environment |= {"HOME": str(home), "JUPYTER_TOKEN": self.token}
        options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--LabApp.extension_manager=readonly"]
        self.process = subprocess.Popen([BIN / "jupyter-lab", *options], cwd=folder, env=environment)

    def url(self, path):
        runtime = self.home / ".local/share/jupyter/runtime"
        assert eventually(lambda: list(runtime.glob("jpserver-*.html")), 90)
        base = json.loads(next(runtime.glob("jpserver-*.json")).read_text())["url"]
        return f"{base}{path}?token={self.token}"

    def close(self):
        self.process.terminate()
        self.process.wait()


@pytest.fixture
def servers(tmp_path):
    exchange = tmp_path / "exchange"
    course = tmp_path / "instructor/course"
    student = tmp_path / "student"
    for folder in (exchange, course, student / ".jupyter"):
        folder.mkdir(parents=True)
    config = f"c.CourseDirectory.course_id = 'course'\nc.Exchange.root = {str(exchange)!r}\n"
    (student / ".jupyter/nbgrader_config.py").write_text(config)
    (course / "nbgrader_config.py").write_text(config + SNIPPET)
    write_notebook(course / "source/ps1/p.ipynb", CELLS)
    init(course / "source/ps1", None, force=False)
    with (
        contextlib.closing(Server(course.parent, course)) as first,
        contextlib.closing(Server(student, student)) as second,
    ):
        yield first, second


def press(formgrader, column):
    """Presses a button in the only row of the Formgrader's table."""
    with formgrader.expect_response(lambda response: response.request.method == "POST") as answer:
        formgrader.locator(f"td.{column} a").click()
    assert answer.value.json()["success"], answer.value.json()
    formgrader.locator("#success-modal .modal-footer button").click()
    expect(formgrader.locator(".modal-backdrop")).to_have_count(0)


def read_dialog(lab, name):
    message = lab.page.locator("#validation-message")
    text = message.inner_text()
    picture(lab.page, name)
    lab.page.locator(".jp-Dialog .jp-mod-accept").click()
    return text


def test_validate_and_the_grader_agree(page, servers, secret):  # noqa: F811
    instructor, student = servers
    formgrader = page.context.browser.new_page()
    for each in (page, formgrader):
        each.route(lambda url: not url.startswith("http://127.0.0.1:"), lambda route: route.abort())
        each.set_default_timeout(60_000)
    formgrader.goto(instructor.url("formgrader/manage_assignments"))
    press(formgrader, "assign")
    press(formgrader, "release")

    lab = Lab(page)
    page.goto(student.url("lab"))
    lab.menu("Nbgrader", "Assignment List")
    assignments = page.locator("#nbgrader-assignment-list")
    assignments.get_by_role("button", name="Fetch", exact=True).click()
    assignments.locator("#fetched_assignments_list").get_by_text("ps1").click()
    assignments.get_by_text("p", exact=True).click()
    lab.wait_for_kernel()

    # With no sandbox, both answers would pass.
    for index, text in [(0, RIGHT), (2, f"path = {str(secret)!r}\nword = open(path).read()")]:
        lab.notebook.locator(".jp-CodeCell .cm-content").nth(index).click()
        page.keyboard.press("ControlOrMeta+a")
        page.keyboard.insert_text(text)
    lab.notebook.locator(".validate-button").click()
    said = read_dialog(lab, "validate")
    assert f"Blocked: reading {secret}" in said and "line 2:   word = open(path).read()" in said
    assert "assert word ==" in said and "assert mean(" not in said
    saved = nbformat.read(student.home / "ps1/p.ipynb", 4)
    assert saved.cells[0].source == RIGHT and saved.metadata.kernelspec.name == "python3"

    page.get_by_role("tab", name="Assignments").click()
    assignments.get_by_role("button", name="Validate").click()
    assert read_dialog(lab, "validate-from-the-list") == said
    assignments.get_by_role("button", name="Submit").click()
    expect(assignments.locator("#submitted_assignments_list")).to_contain_text("ps1")

    press(formgrader, "collect")
    formgrader.locator("td.num-submissions a").click()
    for column in ("autograde", "generate-feedback", "release-feedback"):
        press(formgrader, column)
    course = Course.__new__(Course)
    course.root = instructor.home / "course"
    (grades,) = course.grades().values()
    assert [score for score, _ in grades] == [2, 0]

    assignments.get_by_role("button", name="Fetch Feedback").click()
    expect(assignments).to_contain_text("view feedback")
    (feedback,) = student.home.glob("ps1/feedback/*/p.html")
    assert f"Blocked: reading {secret}" in feedback.read_text() and "Score: 2.0 / 3.0" in feedback.read_text()

    # Only released notebooks are redirected, and only as they open.
    def kernel_of(method, address, **model):
        return page.request.fetch(student.url(address), method=method, data=model).json()["kernel"]["name"]

    (session,) = page.request.get(student.url("api/sessions")).json()
    assert kernel_of("PATCH", f"api/sessions/{session['id']}", kernel={"name": "python3"}) == "python3"
    write_notebook(student.home / "ps1/notes.ipynb", ["1"])
    write_notebook(student.home / "other.ipynb", CELLS)
    for path in ("ps1/notes.ipynb", "other.ipynb"):
        assert kernel_of("POST", "api/sessions", path=path, type="notebook", kernel={"name": "python3"}) == "python3"
