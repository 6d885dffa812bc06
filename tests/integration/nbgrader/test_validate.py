"""A student's Validate, with no config of the course's."""

import json
import shutil

import nbformat
import pytest
from courses import RIGHT, Course, graded
from helpers import ENVIRONMENT, write_notebook
from preloaded import command

VISIBLE = graded("assert mean([1, 3]) == 2", "visible", 1)
# What the buttons' handler does.
BUTTON = """import json, sys
from nbgrader.apps import NbGrader
from nbgrader.validator import Validator
app = NbGrader()
app.load_config_file()
print(json.dumps([Validator(config=app.config).validate(name) for name in sys.argv[1:]]))
"""
SERVER = """from unittest.mock import Mock
from ares_kernel.nbgrader.server_extension import _load_jupyter_server_extension
_load_jupyter_server_extension(Mock())
"""


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    """Its instructor works on the kernel of Ares."""
    course = Course(tmp_path_factory.mktemp("course"))
    source = nbformat.read(course.source / "p.ipynb", 4)
    source.metadata.kernelspec.update(name="ares", display_name="Ares sandboxed")
    source.cells[2:] = [VISIBLE]
    nbformat.write(source, course.source / "p.ipynb")
    course.run("nbgrader", "generate_assignment", "ps1", "--force")
    return course


@pytest.fixture
def fetched(course, work):
    return shutil.copytree(course.root / "release/ps1", work / "ps1")


def answer(folder, name, text):
    notebook = nbformat.read(folder / "p.ipynb", 4)
    notebook.cells[1].source = text
    nbformat.write(notebook, folder / name)
    return folder / name


def as_student(home, *words, **variables):
    environment = {name: value for name, value in ENVIRONMENT.items() if not name.startswith("JUPYTER")}
    return command(home, *words, env=environment | {"HOME": str(home)} | variables)


def press_validate(home, *paths):
    return json.loads(as_student(home, "python", "-c", SERVER + BUTTON, *paths).splitlines()[-1])


@pytest.mark.parametrize("config", ["", "c.CourseDirectory.course_id = 'course'\nc.Execute.timeout = 1"])
def test_the_command_runs_in_the_sandbox(work, fetched, secret, config):
    (work / ".jupyter").mkdir()
    if config:
        (work / "nbgrader_config.py").write_text(config)
    text = f"import time; time.sleep(1.2)\nopen('made', 'w').close()\nopen({str(secret)!r}, 'w')\n{RIGHT}"
    said = as_student(work, "nbgrader", "validate", answer(fetched, "renamed.ipynb", text))
    assert (fetched / "made").exists()
    assert "Success" in said and f"Blocked: overwriting {secret}" in said and "Cell 2, line 3" in said


def test_the_buttons_name_the_cause_before_the_failure(work, fetched, secret):
    texts = [
        RIGHT,
        f"\nlength = len(open({str(secret)!r}).read())\nfrom IPython.display import clear_output\nclear_output()\n"
        "def mean(xs): return length",
        "x = 1\nwhile True: pass\n" + RIGHT,
        "def mean(xs):\n    name = '/<b>'\n    return open(name)",
    ]
    paths = [answer(fetched, f"{number}.ipynb", text) for number, text in enumerate(texts)]
    right, blocked, stopped, called = press_validate(work, *paths)
    assert right == {}
    cause, test = blocked["failed"]
    assert "Blocked: reading" in cause["raw_error"] and "length = len(" in cause["raw_error"]
    assert "NameError" in test["raw_error"]
    (harmless,) = stopped["failed"]
    assert harmless["raw_error"].startswith("This cell had the problem below")
    assert "Stopped" in harmless["raw_error"] and "line 2" in harmless["raw_error"]
    (test,) = called["failed"]
    assert "line 3, in mean()" in test["error"] and "/&lt;b&gt;" in test["error"] and "<b>" not in test["error"]


@pytest.mark.slow
def test_a_failed_test_comes_with_its_rule_its_dialogue_and_its_cause(work):
    message = "Write it yourself, " + "please " * 12 + "today."
    rule = f"with code_rules(forbid=['sorted'], message={message!r}):\n    order([2, 1])"
    cells = [
        graded("from ares_kernel import code_rules, run_cell", "setup"),
        graded("def order(xs):\n    return sorted(xs)", "order", solution=True),
        graded(rule, "rule", 1),
        nbformat.v4.new_code_cell("leftover = [][0]"),
        nbformat.v4.new_code_cell("size = int('<b>')"),
        graded("total = size + 1", "total", solution=True),
        graded("assert total == 3", "total_test", 1),
        graded("print('Twice:', input('Number: ') * 2)", "twice", solution=True),
        graded("assert run_cell(input=[0]).numbers == [0]", "passing", 1),
        graded("assert run_cell(input=[4]).numbers == [8]", "dialogue", 1),
    ]
    path = write_notebook(work / "p.ipynb", cells)
    (work / "ares.yaml").write_text("version: 1")
    command(work, "ares", "seal", path)
    (results,) = press_validate(work, path)
    cause, broken, follower, dialogue = results["failed"]
    assert cause["source"] == cells[4].source and "Fix this error first" in cause["error"]
    assert "ValueError: invalid literal" in cause["error"] and "<b>" not in cause["error"]
    assert "line 2, in order():   return sorted(xs)" in broken["error"] and message in broken["error"]
    assert "NameError" in follower["raw_error"]
    assert "Number: 4\n  Twice: 44" in dialogue["error"] and "AssertionError" in dialogue["error"]
    (work / "nbgrader_config.py").write_text("from ares_kernel.nbgrader import sandbox_validate; sandbox_validate()")
    said = as_student(work, "nbgrader", "validate", path)
    assert all(words in said for words in (message, "ValueError: invalid literal", "Twice: 44"))
    assert "IndexError" not in said and "Twice: 00" not in said


def test_a_damaged_policy_and_a_missing_one_are_named(work, fetched):
    moved = shutil.copy(answer(fetched, "p.ipynb", f"open('ran', 'w').close()\n{RIGHT}"), work)
    (fetched / "ares.yml").write_text("version: 1")
    damaged, missing = press_validate(work, fetched / "p.ipynb", moved)
    assert "both ares.yaml and ares.yml" in damaged["failed"][0]["raw_error"] and not (fetched / "ran").exists()
    assert "ran without the sandbox" in missing["failed"][0]["raw_error"] and (work / "ran").exists()


def test_a_damaged_notebook_gets_no_traceback(work, fetched):
    (fetched / "p.ipynb").write_text('{"cells": [')
    (result,) = press_validate(work, fetched / "p.ipynb")
    said = result["failed"][0]["raw_error"]
    assert "not valid JSON" in said and "Traceback" not in said


def test_other_notebooks_stay_on_the_stock_kernel(course, work):
    other = write_notebook(work / "other.ipynb", [graded("open('made', 'a').write('x')", "test", 1)])
    assert "Success" in as_student(work, "nbgrader", "validate", other)
    assert "Success" in course.run("nbgrader", "validate", other)
    assert (work / "made").read_text() == "xx"


def test_a_course_with_no_policy_validates_its_sources_in_the_sandbox(course, work):
    shutil.copy(course.root / "nbgrader_config.py", work)
    source = write_notebook(work / "source/ps1/p.ipynb", ["open('made', 'w')"])
    assert "Blocked:" in command(work, "nbgrader", "validate", source)
    assert not (source.parent / "made").exists()


def test_a_release_validates_without_ares(work, fetched):
    """With neither the installed config nor the kernel in Jupyter's sight."""
    path = answer(fetched, "p.ipynb", f"open('../made', 'w').close()\n{RIGHT}")
    assert nbformat.read(path, 4).metadata.kernelspec.name == "python3"
    script = "import jupyter_core.paths as p; p.ENV_JUPYTER_PATH.clear(); p.ENV_CONFIG_PATH.clear()\n"
    script += "import sys; sys.modules['ares_kernel'] = None\n" + BUTTON
    assert as_student(work, "python", "-c", script, path).splitlines()[-1] == "[{}]"
    assert (work / "made").exists()
