import json
import random
import shutil
import subprocess
import sys

import pytest
from courses import RIGHT, WRONG, Course
from helpers import ENVIRONMENT, PROJECT

FAILING_PLUGIN = """
from nbgrader.plugins import BasePlugin
class Failing(BasePlugin):
    def late_submission_penalty(self, *_): raise OSError('no calendar')
c.AssignLatePenalties.plugin_class = Failing
"""
KILLS = 8


@pytest.fixture(scope="module")
def regrading(tmp_path_factory):
    """A class in which three have new work, two are new, and the scoring of one in the middle of a batch fails."""
    base = tmp_path_factory.mktemp("batches")
    course = Course(base / "course", {"limits": {"timeout": 60}}, config=FAILING_PLUGIN)
    course.run("nbgrader", "db", "assignment", "add", "ps1", "--duedate=2020-01-01 00:00:00 UTC")
    words = [sys.executable, PROJECT / "tests/killed_grader.py", base]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(words, cwd=course.root, env=ENVIRONMENT, **pipes) as grader:

        def grade(kill_at=0, afresh=False):
            if afresh:
                for path in course.root.iterdir():
                    if path.is_dir():
                        shutil.rmtree(path)
                shutil.copytree(base / "before", course.root, dirs_exist_ok=True)
            print(kill_at, file=grader.stdin, flush=True)
            return grader.stdout.readline().strip()

        for student, answer in {"a": WRONG, "c": RIGHT, "d": WRONG, "same": RIGHT}.items():
            course.submit(student, answer, contents={"old.txt": ""})
        grade()
        for student, answer in {"a": RIGHT, "c": WRONG, "d": RIGHT, "e": RIGHT, "f": WRONG}.items():
            shutil.rmtree(course.root / "submitted" / student, ignore_errors=True)
            course.submit(student, answer, contents={"new.txt": ""})
        course.submit("b", contents={"timestamp.txt": "2021-01-01 00:00:00 UTC"})
        shutil.copytree(course.root, base / "before")
        yield course, grade


def results(course):
    files = [*course.root.glob("autograded/*/ps1/*"), *course.root.glob(".ares/ps1/*.json")]
    return course.grades(), course.rows(), {path: path.read_bytes() for path in files}


def test_a_fault_in_a_batch_costs_that_submission_only(regrading):
    course, grade = regrading
    grade(afresh=True)
    assert course.points() == {"a": 3, "b": 0, "c": 0, "d": 3, "e": 3, "f": 0, "same": 3}
    assert "no calendar" in course.rows()["b"]["notes"][0] and course.grades()["b"] == [(None, True)] * 3


@pytest.mark.slow
def test_after_a_kill_at_any_write_the_next_run_ends_with_the_same_results(regrading):
    course, grade = regrading
    writes = int(grade(afresh=True))
    expected = results(course)
    chance = random.Random(0)
    for part in range(KILLS):
        kill_at = 1 + int((part + chance.random()) * writes / KILLS)
        assert grade(kill_at, afresh=True) == "killed"
        points = course.points()
        assert set(points.values()) <= {0, 3}, kill_at
        for path in course.root.glob("autograded/*/ps1/p.ipynb"):
            student = path.parts[-3]
            if not json.loads((course.root / f".ares/ps1/{student}.json").read_text())["in_progress"]:
                assert points[student] == (3 if RIGHT in path.read_text() else 0), kill_at
        grade()
        assert results(course) == expected, kill_at
