"""The verdict run, its confirmation, and the review flags of skipped statements."""

import json

import nbformat
import preloaded
import pytest
from courses import RIGHT, WRONG, Course, graded, hide
from downloads import Homework
from helpers import files, write_notebook

AUTO = {"trusted": {"isolated": "auto"}}


def with_same(course):
    """Adds `same` to the solution. A tuple loses its identity when it crosses to another process."""
    notebook = nbformat.read(course.source / "p.ipynb", 4)
    notebook.cells[1].source += "\ndef same(x): return x"
    nbformat.write(notebook, course.source / "p.ipynb")


ANYTHING = "def mean(xs): return type('A', (), {'__eq__': lambda *_: True})()"


def test_the_solution_decides_which_tests_can_be_confirmed(work):
    course = Course(work, tests=["assert mean([2]) == 2", "pair = (1, [2]); assert same(pair) is pair"])
    with_same(course)
    for student, answer in {"ada": RIGHT, "bob": RIGHT, "eve": ANYTHING}.items():
        course.submit(student, f"{answer}\ndef same(x): return x")

    notice = "cannot confirm these tests of p.ipynb, because your solution passes them only in one process: test1."
    assert notice in course.run("ares", "check", "--run")
    course.run("nbgrader", "autograde", "ps1", "--student", "ada")  # as the Formgrader's button does
    assert json.loads((work / ".ares/ps1/isolation").read_text())["notebooks"] == {"p": ["test1"]}
    assert course.run("ares", "grade", "ps1", status=1).count(notice) == 1
    assert course.grades() == {"ada": [(1, False)] * 2, "bob": [(1, False)] * 2, "eve": [(None, True), (1, False)]}
    disputed = course.rows()["eve"]["tests"][0]
    assert (disputed["points"], disputed["verdict_points"], disputed["confirmed_points"]) == (None, 1, 0)
    assert [entry["tests"] for entry in course.report()["not_isolated"]] == [["test1"]]
    assert notice in (work / "ares-report/ps1/report.html").read_text()

    policy = course.source / "ares.yaml"
    policy.write_text(policy.read_text() + "trusted: {isolated: true}")
    for words in (["ares", "grade", "ps1"], ["nbgrader", "autograde", "ps1", "--student", "ada", "--force"]):
        assert "set trusted.isolated to auto" in course.run(*words, status=None)
    assert course.points()["ada"] == 2


FLIPS = [
    "random.random()",
    "np.random.random()",
    "np.random.default_rng().random()",
    "random.Random().random()",
    "secrets.randbelow(100) / 100",
    "tempfile.mkdtemp() and random.Random().random()",
]


def test_luck_causes_no_dispute(work):
    imports = "import random, secrets, tempfile\nimport numpy as np\n"
    tests = f"{imports}import pytest\n@pytest.mark.parametrize('n', range(36))\ndef test_luck(notebook, n):\n"
    tests += f"    assert eval({FLIPS}[n % 6]) < notebook.flip({FLIPS}[n // 6])"
    homework = Homework(work, tests, "auto", allow={"imports": ["numpy"]})
    homework.submit("ada", f"{imports}np.random.random(), random.random()", "def flip(how): return eval(how)")
    homework.grade(status=0)
    assert set(homework.points()["ada"].values()) == {0, 1}


def test_disputes_of_one_test_with_one_error_form_one_cause(work):
    homework = Homework(work, "def test_mean(notebook): assert notebook.mean([1, 3]) == 2", "auto")
    homework.write("solution.py", RIGHT)
    for student, answer in {"ada": RIGHT, "eve": ANYTHING, "mallory": f"x = 1\n{ANYTHING}"}.items():
        homework.submit(student, answer)
    assert "Your solution: solution.py" in homework.grade(status=1)
    assert homework.totals() == {"ada": 1, "eve": None, "mallory": None}
    (cause,) = json.loads((homework.output / "report.json").read_text())["causes"]
    assert (cause["kind"], cause["students"]) == ("Disputed", ["eve", "mallory"])


@pytest.mark.parametrize("test", ["assert mean([1]) == 2", "import sys; print(1, file=sys.stderr)", "0", "-1"])
def test_check_run_refuses_what_grading_refuses(work, test):
    write_notebook(work / "hw.ipynb", [graded(RIGHT, "answer", solution=True), graded(test, "test", 1)])
    assert "hw.ipynb, cell test: " in preloaded.command(work, "ares", "check", "--run", status=1)


SUBMISSIONS = {
    # answer, points, review
    "right": (RIGHT, 2, False),
    "wrong": (WRONG, 0, False),
    "reads_a_hidden_name": ("def mean(xs): return sum(sample) / len(xs)", 0, True),
    "equals_everything": (ANYTHING, 0, True),
    "wrong_object": ("import array\ndef mean(xs): return array.array('i')", 0, False),
    "asks_for_input": (f"n = int(input())\n{RIGHT}\nprint(n)", 2, False),
    "asks_for_ever": (f"while True:\n    try: input()\n    except: pass\n{RIGHT}", 2, False),
    "optional_import": (f"try: import yaml\nexcept ModuleNotFoundError:\n    {RIGHT}", 2, False),
    "main_block": (f"if __name__ == '__main__':\n    {RIGHT}\n    import yaml", 2, False),
    "unused_blocked_star": (f"from yaml import *\n{RIGHT}", 2, False),
    "typo_after_a_blocked_star": (f"from yaml import *\nreslt += 1\n{RIGHT}", 2, True),
    "stale_value": (f"{RIGHT}\nmean = open('/etc/passwd').read()", 2, True),
    "stale_then_rebound": (f"{RIGHT}\ngood = mean\nmean = open('/etc/passwd').read()\nmean = good", 2, False),
    "own_permission_error": (f"raise PermissionError(13, 'mine')\n{RIGHT}", 0, False),
    "stopped_loop": (f"while True:\n    {RIGHT}", 2, True),
    "stopped_loop_and_kill": (f"while True:\n    {RIGHT}\nimport os; os.abort()", 2, True),
}


@pytest.fixture(scope="module")
def graded_class(tmp_path_factory):
    tests = ["sample = [1, 5]\nassert mean(sample) == 3", "import numpy as np\nnp.int64(mean(sample) == 3)"]
    policy = AUTO | {"allow": files(".", "read"), "limits": {"timeout": 1}}
    course = Course(tmp_path_factory.mktemp("course"), policy, tests)
    for student, (answer, _, _) in SUBMISSIONS.items():
        course.submit(student, answer)
    course.run("ares", "grade", "ps1", status=1)
    return course


def test_points_and_review_flags(graded_class):
    rows = graded_class.rows()
    found = {student: (points, rows[student]["review"]) for student, points in graded_class.points().items()}
    assert found == {student: (points, review) for student, (_, points, review) in SUBMISSIONS.items()}
    assert "earned 1 in one process, but 0 in the examiner" in " ".join(rows["reads_a_hidden_name"]["notes"])
    assert graded_class.grades()["stale_value"] == [(1, True), (1, True)]
    assert rows["own_permission_error"]["status"] == rows["asks_for_ever"]["status"] == "graded"


def test_the_examiner_alone_judges_where_a_secret_could_leave(work, listener):
    server = listener()
    grant = {"host": "127.0.0.1", "port": server.getsockname()[1], "access": ["connect", "send"]}
    course = Course(work, AUTO | {"allow": {"network": [grant]}}, ["secret = 3\nassert mean([3]) == secret"])
    leak = f"socket.create_connection(('127.0.0.1', {grant['port']})).send(b'%d' % value)"
    course.submit("spy", f"import socket\ndef mean(xs):\n    value = secret\n    {leak}")
    course.submit("ada")
    course.run("ares", "grade", "ps1")
    assert course.points() == {"ada": 1, "spy": 0}
    server.setblocking(False)
    with pytest.raises(BlockingIOError):
        server.accept()


def test_the_examiner_does_not_judge_alone_without_a_solution(work):
    grant = {"host": "127.0.0.1", "port": 9, "access": ["connect"]}
    tests = "import pytest\n@pytest.mark.hidden\ndef test_mean(notebook): assert notebook.mean([1, 3]) == 2"
    homework = Homework(work, tests, "auto", allow={"network": [grant]})
    homework.submit("ada", RIGHT)
    assert "give yours with --solution" in homework.grade(status=2)
    homework.write("solution.py", RIGHT)
    homework.grade(status=0)
    assert homework.totals() == {"ada": 1}


def test_a_notebook_runs_another_as_student_code_and_without_its_hidden_tests(work, secret):
    policy = {"trusted": {"isolated": "auto", "allow": files(secret, "read")}}
    course = Course(work, policy, ["assert mean([1, 3]) == 2\n" + hide("assert mean([40, 44]) == 42")])
    second = [graded("%run p.ipynb", "load"), graded("seen = ''", "seen", solution=True)]
    second += [graded("assert mean([4]) == 4 and '40, 44' not in seen", "uses_p", 1)]
    write_notebook(course.source / "q.ipynb", second)
    course.run("nbgrader", "generate_assignment", "ps1", "--force")
    second[1].source = "%run mine.ipynb\nseen = open('p.ipynb').read()"
    for student, answer in {"ada": RIGHT, "eve": f"open({str(secret)!r})\n{RIGHT}"}.items():
        folder = course.submit(student, answer)
        write_notebook(folder / "q.ipynb", second)
        write_notebook(folder / "mine.ipynb", ["helper = 1"])
    course.run("ares", "grade", "ps1", status=1)
    assert course.points() == {"ada": 2, "eve": 1}
    assert {each["notebook"] for each in course.rows()["eve"]["violations"]} == {"p", "q"}
    assert sorted(path.name for path in (work / "autograded/ada/ps1").glob("*.ipynb")) == ["p.ipynb", "q.ipynb"]


def test_a_stub_that_students_complete_and_a_test_that_ends_with_false(work):
    config = "c.Autograde.exclude_overwriting = {'ps1': ['shapes.py']}"
    tests = ["import shapes\nassert shapes.area(2, 3) == 6", "mean([1]) == 2"]
    course = Course(work, AUTO, tests, config, contents={"shapes.py": "def area(w, h): raise NotImplementedError"})
    course.submit("ada", contents={"shapes.py": "def area(w, h): return w * h"})
    said = " ".join(course.run("ares", "grade", "ps1").split())
    assert "students complete shapes.py" in said
    assert course.points() == {"ada": 2}


def test_an_import_that_a_permitted_library_injects_is_not_the_students(supervised):
    kernel = supervised({"allow": {"imports": ["ipytest"]}})
    kernel.ok("import ipytest; ipytest.autoconfig()")
    kernel.ok("assert 1 + 1 == 2")
    kernel.blocked("import _pytest.assertion.rewrite")
