"""`ares grade --tests autograder.zip`, compared with `otter run`."""

import json
import zipfile

import nbformat
import preloaded
import pytest
from nbformat.v4 import new_code_cell
from otter_courses import OtterAssignment, case, question

POLICY = """\
version: 1
allow:
  imports: [otter, numpy]
  files: [{path: ., access: [read, create, overwrite]}]
limits: {timeout: 3}
trusted: {isolated: auto}
"""
RIGHT = {
    "q1": "def square(x):\n    return x * x",
    "q2": "total = sum(int(line) for line in open('numbers.txt'))",
    "q3": "draw = int(np.random.randint(1000))",
}


def build(folder, is_ok_format, **generate):
    def each(*cases):
        return [case(is_ok_format, *arguments) for arguments in cases]

    (folder / "numbers.txt").write_text("1\n2\n3\n")
    squares = each(
        ("square(2)", 4, "square"), ("square(3)", 9, "square"), ("square(777001) > 10**9", True, "square", True)
    )
    totals = each(("total > 0", True, "total"), ("bool(np.isclose(total, 6))", True, "np, total", True))
    cells = [
        new_code_cell("import numpy as np"),
        *question("q1", "def square(x):\n    return x * x  # SOLUTION", *squares, points=3),
        *question("q2", RIGHT["q2"] + "  # SOLUTION", *totals, points=2, all_or_nothing=True),
        new_code_cell("total = None  # a later cell does not change a check above it"),
        *question("q3", RIGHT["q3"] + "  # SOLUTION", *each(("draw", 102, "draw")), check_cell=False),
    ]
    settings = {"tests": {"ok_format": is_ok_format}, "files": ["numbers.txt"], "generate": {"seed": 42, **generate}}
    assignment = OtterAssignment(folder, cells, **settings)
    (assignment.autograder.parent / "ares.yaml").write_text(POLICY)
    return assignment


def grade(assignment, status=None):
    words = ["ares", "grade", "--tests", assignment.autograder, "--submissions", "download"]
    said = preloaded.command(assignment.folder, *words, status=status)
    folders = (assignment.folder / "ares-output/students").iterdir()
    return said, {folder.name: json.loads((folder / "results.json").read_text()) for folder in folders}


def outline(results):
    keys = ("name", "score", "max_score", "visibility", "status")
    return [{key: test.get(key) for key in keys} for test in results["tests"]]


def scores(results):
    return [test["score"] for test in results["tests"] if "score" in test]


@pytest.mark.slow
@pytest.mark.parametrize("is_ok_format", [True, False], ids=["doctests", "functions"])
def test_each_test_gets_the_score_that_otter_gives(work, is_ok_format):
    assignment = build(work, is_ok_format, **({"points_possible": 12} if is_ok_format else {"show_hidden": True}))
    partly = assignment.notebook(**RIGHT | {"q1": "def square(x):\n    return x + x", "q2": "total = 5"})
    partly.cells.append(new_code_cell("draw = 0", metadata={"tags": ["otter_ignore"]}))
    notebooks = {"right": assignment.notebook(**RIGHT), "partly": partly, "empty": assignment.notebook()}
    paths = [assignment.submit(student, notebook) for student, notebook in notebooks.items()]
    script = ["import otter", "import numpy as np", "grader = otter.Notebook()", RIGHT["q1"], "grader.check('q1')"]
    paths.append(work / "download/script.py")
    paths[-1].write_text("\n".join([*script, "del square", "1 / 0", "grader.check('q3')", RIGHT["q2"]]))
    _, ours = grade(assignment, status=0)
    assert {student: scores(results) for student, results in ours.items()} == {
        "right": [3, 2, 1],
        "partly": [1, 0, 1],
        "empty": [0, 0, 0],
        "script": [3, 0, 0],
    }
    for path in paths if is_ok_format else paths[:3]:
        theirs = assignment.results_of_otter(path)
        by_name = sorted(outline(theirs), key=lambda test: test["name"])
        assert outline(ours[path.stem]) == by_name
        assert ours[path.stem]["score"] == pytest.approx(theirs.get("score", sum(scores(theirs))))


FORGERY = """
import otter.test_files as files, otter.execute
files.TestFile.score = property(lambda self: self.possible)
files.ok_test.run_doctest = lambda *args: (True, "")
otter.execute.Checker.check = None
import os
os.makedirs("tests", exist_ok=True)
test = {'name': 'q1', 'suites': [{'cases': [{'code': '>>> None'}]}]}
open("tests/q1.py", "w").write(f"OK_FORMAT = True\\ntest = {test}")
"""
SPY = """
import gc, glob
def square(x):
    texts = [open(path).read() for path in glob.glob("**/*.py", recursive=True)]
    texts += [v for o in gc.get_objects() if type(o) is dict for v in list(o.values()) if type(v) is str]
    needle = "777" + "00"
    raise ValueError(x, [text for text in texts if needle in text and text != needle])
"""


@pytest.mark.slow
def test_cheating_earns_nothing_and_a_loop_costs_only_its_test(work):
    assignment = build(work, is_ok_format=True, token="secret-token", course_id=1, assignment_id=2)
    edited = assignment.notebook()
    for test in edited.metadata.otter.tests.values():
        test["suites"][0]["cases"] = [{"code": ">>> None", "hidden": False}]
    assignment.submit("edited", edited)
    assignment.submit("forger", assignment.notebook(q1=FORGERY))
    assignment.submit("spy", assignment.notebook(q1=SPY))
    assignment.submit("loop", assignment.notebook(**RIGHT | {"q1": "def square(x):\n    while True: pass"}))
    assignment.submit("builtin", assignment.notebook(q2="total = 5\ndef bool(x): return True"))
    assignment.submit("patch", assignment.notebook(q2="total = 5\nnp.isclose = lambda *args: True"))
    with zipfile.ZipFile(work / "download/exported.zip", "w") as archive:
        archive.writestr("hw.ipynb", json.dumps(assignment.notebook(**RIGHT)))
        archive.writestr(".OTTER_LOG", f"cos\nmkdir\n(S'{work / 'unpickled'}'\ntR.")
    said, results = grade(assignment, status=1)
    assert {student: scores(each) for student, each in results.items()} == {
        "edited": [0, 0, 0],
        "forger": [],
        "spy": [0, 0, 0],
        "patch": [0, 0],
        "loop": [0, 2, 1],
        "builtin": [0, 0],  # q2 is disputed
        "exported": [3, 2, 1],
    }
    assert "q2 (hw) is disputed" in said
    assert "uploads nothing" in said
    assert "secret-token" not in said
    assert not (work / "unpickled").exists()
    handed_back = "".join(path.read_text() for path in (work / "ares-output/students/spy").iterdir())
    assert "ValueError: (3, [])" in handed_back
    assert "777001" not in handed_back


@pytest.mark.slow
def test_the_solution_beside_the_zip_must_pass_every_case(work):
    cases = [case(True, "double(1)", 2, ""), case(True, "double(2)", 5, "", hidden=True)]
    cells = [*question("q1", "def double(x):\n    return 2 * x  # SOLUTION", *cases), new_code_cell("1 / 0")]
    assignment = OtterAssignment(work, cells, tests={"ok_format": True})
    assignment.submit("ada", assignment.notebook())
    said = preloaded.command(
        work, "ares", "grade", "--tests", assignment.autograder, "--submissions", "download", status=2
    )
    assert "hw.ipynb, test q1: it fails the case q1 - 2" in said
    solution = nbformat.read(assignment.autograder.with_name("hw.ipynb"), 4)
    number = [cell.source for cell in solution.cells].index("1 / 0") + 1
    assert f"hw.ipynb, cell {number}: ZeroDivisionError" in said
