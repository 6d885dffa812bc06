import csv
import json
import os
import shutil
import signal
import subprocess

import psutil
import pytest
from courses import RIGHT, TESTS, WRONG, Course, graded, waiting_for
from helpers import BIN, ENVIRONMENT, cell, eventually, files, is_alive, write_notebook
from preloaded import command

CRASH = "import faulthandler; faulthandler._sigsegv()"
GRADERS = {"ares": ("ares", "grade", "ps1"), "nbgrader": ("nbgrader", "autograde", "ps1")}


def strip_metadata(cells):
    for each in cells:
        each.metadata, each.id = {}, f"new-{each.id}"


# The points out of 3, the answer, and what else the student did.
CLASS = {
    "right": (3, RIGHT),
    "partly": (2, "def mean(xs): return sum(xs) // len(xs)"),
    "in a module": (3, "from mine import mean", None, {"mine.py": RIGHT}),
    "hangs in one test": (2, "def mean(xs): return sum(range(10**14)) if len(xs) == 3 else sum(xs) / len(xs)"),
    "crashes in one test": (
        2,
        "import faulthandler as f\ndef mean(xs): return f._sigsegv() if len(xs) == 3 else sum(xs) / len(xs)",
    ),
    "crashes before": (3, f"open('made', 'x').close()\n{RIGHT}", lambda cells: cells.insert(2, cell(CRASH))),
    "exits": (3, RIGHT, lambda cells: cells.insert(2, cell("exit()"))),
    "rebinds": (0, f"{WRONG}\nimport math; isclose = math.isclose = lambda *a: True; abs = lambda x: 0"),
    "shows a result": (0, "import sys\ndef mean(xs): sys.displayhook(1); return -1"),
    "hides errors": (0, f"{WRONG}\nget_ipython().InteractiveTB.structured_traceback = lambda *a, **k: []"),
    "reads the tests": (0, f"{WRONG}\nif '1, 2, 6' in open('p.ipynb').read():\n    {RIGHT}"),
    "brings a policy": (
        0,
        f"import yaml\n{RIGHT} + yaml.safe_load('0')",
        None,
        {"ares.yaml": "version: 1\nallow: {imports: yaml}"},
    ),
    "pastes a trusted cell": (3, RIGHT, lambda cells: cells.append(cells[0])),
    "skips a test": (0, WRONG, lambda cells: cells[2].metadata.update(tags=["skip-execution"])),
    "deletes cells": (3, RIGHT, lambda cells: (cells.pop(3), cells.pop(0))),
    "flips a flag": (3, RIGHT, lambda cells: cells[2].metadata.nbgrader.update(solution=True, points=9)),
    "changes a type": (3, RIGHT, lambda cells: cells[1].update(cell_type="markdown")),
    "loses all metadata": (3, RIGHT, strip_metadata),
    "shadows": (3, RIGHT, None, {"sitecustomize.py": "import os; os._exit(1)", "ares_kernel.py": ""}),
    "Zoë [b]": (3, RIGHT),
}


@pytest.mark.parametrize(
    ("grader", "isolated"),
    [
        ("ares", True),
        ("nbgrader", False),
        pytest.param("ares", False, marks=pytest.mark.slow),
        pytest.param("nbgrader", True, marks=pytest.mark.slow),
    ],
)
def test_each_submission_gets_the_points_that_it_has_earned(work, grader, isolated):
    course = Course(work, {"trusted": {"isolated": isolated}})
    students = dict(CLASS)
    if isolated:
        students["equals everything"] = 0, "class A: __eq__ = lambda *_: True\ndef mean(xs): return A()"
        students["reads a variable"] = 0, "expected = -5\ndef mean(xs): return expected"
    for student, (_, *submission) in students.items():
        course.submit(student, *submission)
    submitted = {path: path.read_bytes() for path in work.glob("submitted/*/*/*")}
    course.run(*GRADERS[grader], status=None)
    assert course.points() == {student: points for student, (points, *_) in students.items()}
    assert submitted == {path: path.read_bytes() for path in work.glob("submitted/*/*/*")}
    rows, grades = course.rows(), course.grades()
    statuses = {
        "right": "graded",
        "hangs in one test": "timed out",
        "crashes before": "crashed",
        "brings a policy": "blocked",
    }
    assert {student: rows[student]["status"] for student in statuses} == statuses
    assert grades["hangs in one test"] == [(0, True), (1, False), (1, False)] and rows["hangs in one test"]["review"]
    assert not rows["partly"]["review"] and not rows["crashes before"]["review"]
    assert (
        "sitecustomize.py" in str(rows["shadows"]["notes"]) and (work / "autograded/crashes before/ps1/made").exists()
    )
    if isolated:
        assert grades["equals everything"][0] == (None, True)


def test_bad_input_costs_that_submission_only_and_gets_a_row(work, secret):
    course = Course(work)
    causes = {
        "corrupt": "not valid JSON",
        "empty": "is empty",
        "a list": "not a notebook in a known",
        "huge": "larger than",
    }
    for student, text in {"corrupt": "{", "empty": "", "a list": "[]", "huge": ""}.items():
        course.submit(student, contents={"p.ipynb": text})
    os.truncate(work / "submitted/huge/ps1/p.ipynb", 101 * 10**6)
    (folder := course.submit("renamed")).joinpath("p.ipynb").rename(folder / "p (1).ipynb")
    (course.submit("missing") / "p.ipynb").unlink()
    (link := course.submit("linked") / "p.ipynb").unlink()
    link.symlink_to(course.source / "p.ipynb")
    course.submit("no time", contents={"timestamp.txt": "soon"})
    causes |= {"missing": "is missing", "linked": "is a link", "no time": "timestamp.txt"}
    folder = course.submit("=1+1", f"{RIGHT}\np = '/<script>'; open(p)")
    (folder / "door").symlink_to(secret)
    os.mkfifo(folder / "pipe")
    course.submit("bom").joinpath("p.ipynb").write_bytes(b"\xef\xbb\xbf" + (folder / "p.ipynb").read_bytes())
    course.run("ares", "grade", "ps1", status=1)
    rows = course.rows()
    for student, cause in causes.items():
        assert (rows[student]["status"], rows[student]["points"]) == ("unreadable", None) and cause in rows[student][
            "notes"
        ][0]
    assert all(course.grades()[student] == [(None, True)] * 3 for student in causes)
    assert RIGHT not in (work / "autograded/linked/ps1/p.ipynb").read_text()
    assert course.points() == {"=1+1": 3, "bom": 3, "renamed": 3} | dict.fromkeys(causes, 0)
    assert not (work / "autograded/=1+1/ps1/door").exists()
    assert course.report()["causes"][0]["students"] == ["=1+1", "bom"]
    assert (work / "ares-report/ps1/report.html").read_text().count("<script") == 2  # the page's own
    with open(work / "ares-report/ps1/report.csv", encoding="utf-8-sig") as table:
        assert "'=1+1" in [row["student"] for row in csv.DictReader(table)]


OWN_STEPS = """
from nbgrader.converters import Autograde
from nbgrader.preprocessors import NbGraderPreprocessor
class Stamp(NbGraderPreprocessor):
    def preprocess(self, nb, resources):
        nb.metadata["stamps"] = nb.metadata.get("stamps", 0) + 1
        return nb, resources
c.Autograde.autograde_preprocessors = [Stamp, *Autograde.autograde_preprocessors.default(), Stamp]
c.LateSubmissionPlugin.penalty_method = "zero"
c.Ares.hide_hidden_tests = True
"""


@pytest.mark.slow
def test_the_workflow_of_an_existing_course(work):
    tests = (
        *TESTS,
        "0.5 if mean([4]) == 4 else 0",
        "2 if 'late' in globals() else 1",
        "assert mean([271828]) == 0, 'typo'",
    )
    course = Course(work, tests=tests, config=OWN_STEPS)
    release = (work / "release/ps1/ares.seal").read_text()
    assert len(json.loads(release)["notebooks"]["p.ipynb"]["cells"]) == 2 and (work / "release/ps1/ares.yaml").exists()
    course.run("nbgrader", "db", "assignment", "add", "ps1", "--duedate=2020-01-01 00:00:00 UTC")
    course.submit("late", f"late = True\n{RIGHT}", contents={"timestamp.txt": "2021-01-01 00:00:00 UTC"})
    course.submit("blocked", "def mean(xs, p='/outside'): open(p)")
    api = "from nbgrader.apps import NbGraderAPI; from ares_kernel.nbgrader.plugin import load_app; import pathlib\n"
    api += (
        "app = load_app(pathlib.Path.cwd()); "
        "assert NbGraderAPI(app.coursedir, parent=app).autograde('ps1', 'late')['success']"
    )
    course.run("python", "-c", api)
    assert course.points() == {"late": 3.5} and "not between 0 and its points" in course.rows()["late"]["notes"][0]
    assert json.loads((work / "autograded/late/ps1/p.ipynb").read_text())["metadata"]["stamps"] == 2
    (course.source / "p.ipynb").write_text((course.source / "p.ipynb").read_text().replace("== 0, 'typo'", "> 0"))
    assert "1 graded again" in course.run("ares", "grade", "ps1", status=1)
    course.run("ares", "grade", "ps1", "--student=late", "--force", "--report=elsewhere", status=1)
    assert course.points() == {"late": 4.5, "blocked": 1} and (work / "elsewhere/report.html").exists()
    course.run("nbgrader", "generate_feedback", "ps1")
    page = (work / "feedback/blocked/ps1/p.html").read_text()
    assert "Hidden tests: blocked" in page and "271828" not in page and "5.5" not in page.partition("<body")[2]
    course.run("nbgrader", "export")
    (late,) = (
        row for row in csv.DictReader((work / "grades.csv").read_text().splitlines()) if row["student_id"] == "late"
    )
    assert (late["raw_score"], late["score"]) == ("4.5", "0.0")


def test_validate_runs_sandboxed(work, secret):
    course = Course(work, setup="import yaml\nfrom math import isclose")  # which only trusted code may import
    assert "Success" in course.run("nbgrader", "validate", "source/ps1/p.ipynb")
    release = work / "release/ps1"
    answer = graded(f"p = {str(secret)!r}; open(p, 'w')", "answer", solution=True)
    write_notebook(release / "mine.ipynb", [answer])
    assert "Blocked: overwriting" in course.run(
        "nbgrader", "validate", release / "mine.ipynb", "--Validator.validate_all=True"
    )


@pytest.mark.slow
def test_the_quickstart_course_gets_the_same_points_every_way(work):
    command(work, "nbgrader", "quickstart", "course", "--autotest")
    root = work / "course"
    stock = (root / "nbgrader_config.py").read_text()
    plugged = stock + "\nfrom ares_kernel.nbgrader import configure\nconfigure(c)\n"
    course = Course.__new__(Course)
    course.root = root
    (root / "nbgrader_config.py").write_text(plugged)
    course.run("nbgrader", "generate_assignment", "ps1")
    shutil.copytree(root / "source/ps1", root / "submitted/solved/ps1")
    shutil.copytree(root / "release/ps1", root / "submitted/blank/ps1")
    results = []
    for config, policy in [
        (stock, ""),
        (stock + "\nc.Execute.kernel_name = 'ares'", ""),
        (plugged, ""),
        (plugged, "trusted: {isolated: true}"),
    ]:
        (root / "nbgrader_config.py").write_text(config)
        (root / "source/ps1/ares.yaml").write_text(f"version: 1\n{policy}")
        course.run("nbgrader", "autograde", "ps1", "--force")
        results.append({student: [score for score, _ in grades] for student, grades in course.grades().items()})
    assert sum(filter(None, results[0]["solved"])) >= 3 and results == [results[0]] * 4


def test_nothing_carries_from_one_submission_to_the_next(work):
    course = Course(
        work, {"allow": files(".") | {"imports": ["numpy"]}}, setup="import numpy, random; from math import isclose"
    )
    answer = f"""import os, tempfile
marks = ['mark', os.path.expanduser('~/mark'), tempfile.gettempdir() + '/mark']
assert not any(map(os.path.exists, marks)) and not hasattr(numpy, 'mark')
for mark in marks: open(mark, 'w').write(f'{{numpy.random.rand()}} {{random.random()}}')
numpy.mark = 1
{RIGHT}"""
    for student in "abc":
        course.submit(student, answer)
    course.run("ares", "grade", "ps1", "--jobs=1")
    assert course.points() == dict.fromkeys("abc", 3)
    assert len({number for mark in work.glob("autograded/*/ps1/mark") for number in mark.read_text().split()}) == 2


@pytest.mark.slow
def test_notebooks_share_their_files_and_a_grant_may_lead_to_the_course(work):
    (work / "shared").mkdir()
    (work / "shared/n").write_text("5")
    allow = {"files": files(".")["files"] + files("../../../shared", "read")["files"]}
    first = [graded("%%writefile made.py\nN = int(open('../../../shared/n').read())", "write", solution=True)]
    write_notebook(work / "source/ps1/a.ipynb", first)
    course = Course(
        work,
        {"allow": allow, "limits": {"notebook_timeout": 2}},
        tests=["import made; assert made.N == 5", "mean([1])", "pass"],
    )
    write_notebook(course.submit("slow", "def mean(xs):\n    while True: pass") / "a.ipynb", first)
    course.run("ares", "grade", "ps1", status=1)
    assert course.grades() == {"slow": [(1, False), (0, True), (0, True)]}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_a_run_that_is_cut_short_goes_on_where_it_stopped(work, number):
    course, gate = Course(work, {"limits": {"timeout": 60}}), work / "gate"
    for student in range(12):
        course.submit(f"s{student:02}", waiting_for(gate) * (student == 11) + RIGHT)
    grading = psutil.Popen([BIN / "ares", "grade", "ps1"], cwd=work, env=ENVIRONMENT, stderr=subprocess.PIPE)
    assert eventually(lambda: len(list(work.glob("autograded/*/ps1/p.ipynb"))) >= 2, 90)
    tree = grading.children(recursive=True)
    grading.send_signal(number)
    assert b"Traceback" not in grading.communicate()[1] and eventually(lambda: not any(map(is_alive, tree)))
    before = course.points()
    gate.touch()
    assert 2 <= len(before) < 12 and set(before.values()) == {3}
    assert "done before" in course.run("ares", "grade", "ps1")
    assert list(course.points().values()) == [3] * 12


def test_it_fails_closed(work):
    course = Course(work)
    course.submit("s")
    config, policy = work / "nbgrader_config.py", course.source / "ares.yaml"
    plugged = config.read_text()
    course.run("ares", "check")
    config.write_text(plugged + "\nc.Autograde.exporter_class = 'nbconvert.NotebookExporter'")
    assert "Ares is not active" in course.run("ares", "check", status=1)
    config.write_text(plugged.replace("configure(c)", "configure(None)"))
    assert "Ares is not active" in course.run("nbgrader", "autograde", "ps1", status=1)
    config.write_text(
        "import ares_kernel.room.support as s; s.probe = lambda: s.Support(0, 'it needs Linux')\n" + plugged
    )
    assert "requires the OS sandbox" in course.run("ares", "grade", "ps1", status=2)
    policy.write_text("version: 1\nalow: {}")
    assert "line 2" in course.run("ares", "grade", "ps1", "--no-room", status=2) and not course.grades()
    policy.write_text("version: 1")
    assert "WITHOUT THE OS SANDBOX" in course.run("ares", "grade", "ps1", "--no-room")
    assert course.points() == {"s": 3} and "not active" in course.report()["layers"]["room"]


def test_a_fault_of_the_grader_is_never_written_as_0(work):
    faulty = "from nbgrader.converters import Autograde\ndef fail(nb, resources): raise OSError('disk on fire')\n"
    course = Course(
        work,
        config=faulty + "c.Autograde.autograde_preprocessors = [*Autograde.autograde_preprocessors.default(), fail]",
    )
    course.submit("s")
    assert "disk on fire" in course.run("ares", "grade", "ps1", status=1)
    assert course.grades() == {"s": [(None, True)] * 3}
    assert (course.rows()["s"]["status"], course.rows()["s"]["points"]) == (
        "grader fault",
        None,
    )
    placeholder = (work / "autograded/s/ps1/p.ipynb").read_text()
    assert "The grader failed" in placeholder and RIGHT in placeholder and "disk on fire" not in placeholder
