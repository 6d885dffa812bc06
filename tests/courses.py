"""A small nbgrader course."""

import json
import sqlite3
from contextlib import closing

import nbformat
import yaml
from helpers import files, write_notebook
from preloaded import command

from ares_kernel.cli.init import SNIPPET

RIGHT = "def mean(xs): return sum(xs) / len(xs)"
WRONG = "def mean(xs): return -1"
SOLUTION = "def mean(xs):\n    ### BEGIN SOLUTION\n    return sum(xs) / len(xs)\n    ### END SOLUTION"
TESTS = (
    "assert mean([1, 2, 6]) == 3",
    "assert isclose(mean([2, 9]), 5.5)",
    "expected = 7\nassert abs(mean([7]) - expected) < 1",
)


def waiting_for(gate):
    """Code that holds a submission up until the test has made this file."""
    return f"import os, time\nwhile not os.path.exists({str(gate)!r}): time.sleep(0.05)\n"


def hide(test):
    return f"### BEGIN HIDDEN TESTS\n{test}\n### END HIDDEN TESTS"


def graded(source, name, points=None, solution=False):
    flags = {"grade_id": name, "grade": points is not None, "solution": solution, "locked": not solution}
    flags |= {"schema_version": 3} | ({} if points is None else {"points": points})
    return nbformat.v4.new_code_cell(source, metadata={"nbgrader": flags})


class Course:
    def __init__(
        self,
        root,
        policy=(),
        tests=TESTS,
        config="",
        setup="from math import isclose",
        contents=(),
        failing=(),
        generate=True,
    ):
        """`failing` has the numbers of the tests that the solution is not meant to pass."""
        self.root, self.source = root, root / "source/ps1"
        hidden = [test if "HIDDEN" in test else hide(test) for test in tests]
        cells = [graded(setup, "setup"), graded(SOLUTION, "answer", solution=True)]
        cells += [graded(text, f"test{n}", 1) for n, text in enumerate(hidden)]
        for number in failing:
            cells[2 + number].metadata.tags = ["raises-exception"]
        write_notebook(self.source / "p.ipynb", cells)
        policy = {"version": 1, "allow": files(".", "read", "create"), "limits": {"timeout": 2}} | dict(policy)
        for name, text in {"ares.yaml": yaml.safe_dump(policy), **dict(contents)}.items():
            (self.source / name).parent.mkdir(exist_ok=True)
            (self.source / name).write_text(text)
        (root / "nbgrader_config.py").write_text(f"c.CourseDirectory.course_id = 'course'\n{config}\n{SNIPPET}")
        if generate:
            self.run("nbgrader", "generate_assignment", "ps1")

    def run(self, *words, **options):
        return command(self.root, *words, **options)

    def submit(self, student, answer=RIGHT, change=None, contents=()):
        notebook = nbformat.read(self.root / "release/ps1/p.ipynb", 4)
        notebook.cells[1].source = answer
        if change:
            change(notebook.cells)
        folder = self.root / "submitted" / student / "ps1"
        folder.mkdir(parents=True)
        for name, text in {"p.ipynb": json.dumps(notebook), **dict(contents)}.items():
            (folder / name).write_text(text)
        return folder

    def grades(self):
        """Each student's automatic scores, and whether each waits for a person."""
        query = """select a.student_id, g.auto_score, g.needs_manual_grade from grade g
            join submitted_notebook n on n.id = g.notebook_id join submitted_assignment a on a.id = n.assignment_id
            join base_cell c on c.id = g.cell_id order by c.name"""
        found = {}
        with closing(sqlite3.connect(self.root / "gradebook.db", timeout=30)) as book:
            for student, score, waits in book.execute(query):
                found.setdefault(student, []).append((score, bool(waits)))
        return found

    def points(self):
        return {student: sum(score or 0 for score, _ in grades) for student, grades in self.grades().items()}

    def report(self):
        return json.loads((self.root / "ares-report/ps1/report.json").read_text())

    def rows(self):
        return {row["student"]: row for row in self.report()["students"]}
