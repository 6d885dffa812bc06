"""`ares init` for an Otter assignment, and a student's Otter notebook in a live kernel."""

import json
import zipfile

import nbformat
import preloaded
import pytest
import yaml
from helpers import Kernel, files, write_notebook
from nbformat.v4 import new_code_cell
from otter_courses import OtterAssignment, case, question

from ares_kernel.cli.init import init

SQUARE = "def square(x):\n    return x * x"
TEST_FILES = {
    "tests/q1.py": "OK_FORMAT = True\n"
    "test = {'name': 'q1', 'suites': [{'cases': [{'code': '>>> abs(square(3))\\n9', 'hidden': False}]}]}",
    "tests/q2.py": "from otter.test_files import test_case\nOK_FORMAT = False\nname = 'q2'\n"
    "@test_case()\ndef test_square(square):\n    assert square(3) == 9",
}
SET_UP = "import otter\ngrader = otter.Notebook()"
ASSERTS = [f"assert grader.{call}.passed_all" for call in ("check('q1')", "check('q2')", "check_all().results['q1']")]


def allows_otter(folder):
    return "otter" in yaml.safe_load((folder / "ares.yaml").read_text())["allow"]["imports"]


@pytest.mark.parametrize(("code", "is_otter"), [("x = 1\nimport otter", True), ("import otters  # otter", False)])
def test_init_recognises_a_notebook(work, code, is_otter):
    write_notebook(work / "hw.ipynb", [code])
    (work / "damaged.zip").write_text("not a zip file")
    init(work, None, force=False)
    assert allows_otter(work) == is_otter


@pytest.mark.parametrize(("member", "is_otter"), [("otter_config.json", True), ("data.csv", False)])
def test_init_recognises_an_autograder(work, member, is_otter):
    with zipfile.ZipFile(work / "some.zip", "w") as archive:
        archive.writestr(member, "{}")
        archive.extractall(work / "unpacked")
    for folder in (work, work / "unpacked"):
        init(folder, None, force=False)
        assert allows_otter(folder) == is_otter


@pytest.mark.slow
@pytest.mark.parametrize("is_ok_format", [True, False], ids=["doctests in metadata", "functions in files"])
def test_a_student_checks_and_exports_and_is_graded(work, is_ok_format):
    cells = [
        *question("q1", SQUARE + "  # SOLUTION", case(is_ok_format, "square(3)", 9, "square")),
        *question("q2", "total = 6  # SOLUTION", case(is_ok_format, "total", 6, "total")),
        new_code_cell("import matplotlib.pyplot as plt\nplt.plot([1, 2]);"),
        new_code_cell("import ipywidgets\nwith ipywidgets.Output(): print(1)\nipywidgets.interact(lambda x: x, x=1);"),
    ]
    assignment = OtterAssignment(work, cells, tests={"ok_format": is_ok_format, "files": not is_ok_format})
    preloaded.command(work, "ares", "init", "dist")
    folder = work / "dist/student"
    notebook = assignment.notebook(q1=SQUARE, q2="total = unsaved")
    nbformat.write(notebook, folder / "hw.ipynb")
    *sources, export = (cell.source for cell in notebook.cells if cell.cell_type == "code")
    assert "run_tests=True" in export
    kernel = Kernel(folder, "kernel")
    try:
        for source in ["unsaved = 6", *sources]:
            kernel.ok(source)
        assert kernel.ok("grader.check_all()").count("All test cases passed") == 2
        shown = kernel.run(export)
        assert not (shown.error or shown.cards or shown.stderr), shown.text + shown.traceback
        assert "q1 results: All test cases passed" in shown.text
        assert "q2 results:\n" in shown.text  # the saved notebook does not define `unsaved`
        assert "Figure" not in shown.text
        assert kernel.ok("total, grader.check('q2').passed_all") == "(6, True)"
        (exported,) = folder.glob("*.zip")

        notebook.cells.insert(0, new_code_cell(f"open({str(work / 'outside')!r}, 'w')"))
        nbformat.write(notebook, folder / "hw.ipynb")
        assert "q1 results: All test cases passed" in kernel.run(export).text
        assert not (work / "outside").exists()
    finally:
        kernel.close()
    (work / "download").mkdir()
    exported.rename(work / "download/ada.zip")
    preloaded.command(work, "ares", "grade", "--tests", assignment.autograder, "--submissions", "download")
    assert json.loads((work / "ares-output/students/ada/results.json").read_text())["score"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("creator", ["student", "set-up cell", "test"])
def test_a_trusted_check_sees_the_students_names(supervised, creator):
    policy = {"allow": {"imports": ["otter"], **files(".")}, "trusted": {"isolated": True}}
    tests = [f"{SET_UP}\n{test}" if creator == "test" else test for test in ASSERTS]
    trusted = [SET_UP, *tests] if creator == "set-up cell" else tests
    kernel = supervised(policy, contents=TEST_FILES, trusted=trusted, solution=[SQUARE])
    if creator != "test":
        kernel.ok(SET_UP)
    kernel.ok(SQUARE)
    for test in tests:
        kernel.ok(test)
    kernel.ok("def square(x):\n    return x + x")
    assert [kernel.run(test).error for test in tests] == ["AssertionError"] * 3
