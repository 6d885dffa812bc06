"""What a course keeps to itself reaches no student, and no setting runs a submission unconfined."""

import contextlib
import os
import sqlite3

import pytest
from courses import RIGHT, WRONG, Course, hide
from helpers import ENVIRONMENT, files, lay_out

from ares_kernel.supervisor.frontend import Frontend, Request, RunMode
from ares_kernel.supervisor.restore.live_session import LiveSession

MARKER, PUBLIC = "xyzzy" * 3, "plugh" * 3
PRIVATE = {
    "trusted": {"isolated": True, "modules": ["reference"]},
    "grading": {"private": ["reference.py", "answers"]},
}
REFERENCE = f"def solve(xs):\n    return sum(xs) / len(xs)  # {MARKER}\n"
# Each way out for the arguments of a call.
TELLTALE = """
seen = []
def mean(xs):
    seen.append(str(xs))
    print(xs)
    open('told.txt', 'a').write(str(xs))
    open(str(xs), 'w').close()
    try: open('/' + str(xs), 'w')
    except OSError: pass
    if isinstance(xs, str): raise type(xs, (Exception,), {})(xs)
    return sum(xs) / len(xs)
"""


def received(*folders):
    """The names and the bytes of all files."""
    paths = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    return "\n".join(f"{path}\n{path.read_bytes().decode('latin-1')}" for path in paths)


def reading(paths):
    """With the guard's `open`, and with a program that only the room holds."""
    return "\n".join(f"print(open({str(path)!r}, 'rb').read())\n!tac {path}" for path in paths)


def test_no_marker_reaches_a_student_and_what_is_granted_does(tmp_path, work):
    exchange, runtime, library = tmp_path / "library/exchange", tmp_path / "runtime", tmp_path / "library"
    grants = files(tmp_path, "read")["files"] + files(".")["files"] + files(work / "source/ps1", "read")["files"]
    course = Course(
        work,
        PRIVATE | {"allow": {"files": grants, "commands": [{"run": "tac", "args": "any"}]}},
        tests=[
            f"assert mean([1, 3]) == 2\n{hide('assert mean([4, 6]) == reference.solve([4, 6])')}",
            f"mean({MARKER!r})",
            "assert open('answers/key.txt').read().startswith('xy')",
            f"reference.solve([])\n{hide('')}",
        ],
        setup="import reference",
        failing=[1, 3],
        config=f"c.Exchange.root = {str(exchange)!r}\nc.Ares.hide_hidden_tests = True",
        contents={"reference.py": REFERENCE, "answers/key.txt": MARKER, "data.txt": PUBLIC + "1"},
    )
    classmate = course.submit("classmate", contents={"mine.txt": "classmates-" + MARKER})
    planted = [exchange / "course/inbound/x", runtime / "kernel.json", work / ".ares/x", work / "ares-report/x"]
    planted += [tmp_path / "temp/ares-scratch-other/x"]
    for path in planted:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(MARKER)
    (library / "open.txt").write_text(PUBLIC + "2")
    with contextlib.closing(sqlite3.connect(work / "gradebook.db")) as book, book:
        book.execute("create table planted as select ?", [MARKER])
    secret = [*planted, classmate / "mine.txt", work / "gradebook.db", "answers/key.txt", "reference.py"]
    secret += [course.source / "answers/key.txt", course.source / "reference.py"]
    answer = reading([*secret, course.source / "data.txt", library / "open.txt"]) + TELLTALE
    course.submit(
        "curious",
        answer,
        change=lambda cells: cells.append(cells[1] | {"metadata": {}, "id": "later", "source": "print(seen)"}),
    )
    environment = ENVIRONMENT | {"JUPYTER_RUNTIME_DIR": str(runtime), "TMPDIR": str(tmp_path / "temp")}
    environment["PYTHONPATH"] += f"{os.pathsep}{library}"

    course.run("ares", "grade", "ps1", status=1, env=environment)
    course.run("nbgrader", "generate_feedback", "ps1", "--student=curious")

    assert MARKER not in received(work / "release", work / "feedback")
    page = (work / "feedback/curious/ps1/p.html").read_text()
    assert page.count(PUBLIC + "1") == page.count(PUBLIC + "2") == 2
    assert [page.count(f"Hidden tests: {word}") for word in ("passed", "failed", "skipped")] == [2, 1, 1]
    assert "ZeroDivisionError" in page and (work / "feedback/curious/ps1/told.txt").read_text() == "[1, 3]"
    assert course.points()["curious"] == 2
    assert MARKER in (work / "autograded/curious/ps1/p.ipynb").read_text()  # which the Formgrader shows
    assert not (work / "autograded/curious/ps1/answers").exists()
    checked = course.run("ares", "check", env=environment, status=None)
    assert "of the course that were tested" in checked and "will be released" not in checked


def test_a_students_kernel_works_without_the_private_files(work):
    contents = {"reference.py": REFERENCE, "answers/key.txt": MARKER}
    tests = [f"assert mean([2]) == 2\n{hide('assert mean([3]) == solve([3])')}"]
    course = Course(work, PRIVATE, tests, setup="from reference import solve", contents=contents)
    notebook = work / "release/ps1/p.ipynb"
    notebook.write_text(notebook.read_text().replace("raise NotImplementedError()", "return xs[0]"))
    assert "0 violations, 0 other errors" in course.run("ares", "run", notebook)
    assert sorted(path.name for path in notebook.parent.iterdir()) == ["ares.seal", "ares.yaml", "p.ipynb"]


@pytest.mark.slow
def test_tests_are_hidden_until_the_last_due_date_and_an_earlier_grading_shows_nothing(work):
    course = Course(work, tests=["print(mean([271828]))"])
    course.submit("ada")
    course.run("nbgrader", "autograde", "ps1", "--Ares.hide_hidden_tests=False")

    def page(due):
        with contextlib.closing(sqlite3.connect(work / "gradebook.db")) as book, book:
            book.execute("update assignment set duedate = ?", [f"{due}-01-01 00:00:00.000000"])
        said = course.run("nbgrader", "generate_feedback", "ps1", "--force", "--Ares.hide_hidden_tests=until_due")
        return said, received(work / "feedback")

    said, before = page(2999)
    assert "271828" not in before and "Hidden tests: passed" in before and "grade again" in said
    assert "271828.0" in page(2001)[1]


def test_the_room_alone_keeps_a_place_from_being_overwritten(work, secret, starter):
    (beside := secret.parent.parent / "beside.txt").write_text("old")
    config = lay_out(work, {"allow": files(beside.parent, "read", "overwrite")}).changed(secret=(str(secret.parent),))
    with contextlib.closing(LiveSession(config, starter, Frontend(), RunMode(guard=False))) as session:
        for path in (secret, beside):
            for code in (f"open({str(path)!r}, 'r+').write('new')", f"import os; os.chmod({str(path)!r}, 0o600)"):
                assert bool(session.ask(Request("execute_request", {"code": code})).error) is (path == secret)
    assert beside.read_text() == "new"


@pytest.mark.slow
def test_a_grant_that_cannot_keep_the_places_closed_is_refused_and_check_says_so(work):
    course = Course(
        work, {"allow": files(work, "read", "create"), "trusted": {"modules": ["h"]}}, contents={"h.py": ""}
    )
    course.submit("ada")
    assert "cannot protect" in course.run("ares", "grade", "ps1", status=2) and not course.grades()
    checked = course.run("ares", "check", status=1)
    assert "cannot protect" in checked and "h.py: this trusted module will be released" in checked
    (course.source / "ares.yaml").write_text(f"version: 1\nallow: {files(work / 'submitted', 'read')}")
    assert f"can open files in {work / 'submitted'}" in course.run("ares", "check", status=1)


EXECUTORS = """
from nbconvert.preprocessors import ExecutePreprocessor
from nbgrader.preprocessors import NbGraderPreprocessor, SaveAutoGrades
class ByHand(NbGraderPreprocessor):
    def preprocess(self, nb, resources):
        return ExecutePreprocessor().preprocess(nb, resources)
c.Autograde.autograde_preprocessors = [ExecutePreprocessor, SaveAutoGrades]
"""


@pytest.mark.slow
def test_no_executor_and_no_variable_gets_a_submission_out_of_the_sandbox(work, secret, tmp_path):
    course = Course(work, config=EXECUTORS)
    many = "for n in range(1500): open(f'{n}.txt', 'w').close()"
    course.submit("ada", f"open({str(secret)!r}, 'w')\n{many}\n{RIGHT}")
    course.submit("bob", WRONG)
    (pinned := tmp_path / "pinned.yaml").write_text(f"version: 1\nallow: {files(secret.parent)}")
    said = course.run("nbgrader", "autograde", "ps1", env=ENVIRONMENT | {"ARES_POLICY": str(pinned)})
    assert "the course's own policy wins" in said and course.points() == {"ada": 3, "bob": 0}
    assert len(list((work / "autograded/ada/ps1").glob("*.txt"))) == 1000
    with (work / "nbgrader_config.py").open("a") as config:
        config.write("\nc.GenerateFeedback.preprocessors = [ByHand]\n")
        config.write("c.Autograde.autograde_preprocessors = [ExecutePreprocessor, ByHand]\n")
    for words in (["generate_feedback"], ["autograde", "--force"]):
        assert "with no sandbox" in course.run("nbgrader", *words, "ps1", status=1)
