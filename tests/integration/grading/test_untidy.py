"""Work that is not where, or not as, the assignment expects it."""

import copy
import os

import nbformat
from courses import RIGHT, Course, graded
from helpers import write_notebook
from submissions import SETUP, STUB, TEST, P, answer, put, rebuilt, zipped

from ares_kernel.assignment.seal import digest
from ares_kernel.grading.submission.recognition import RELEASED_STUB


def test_a_stub_is_known_though_the_instructor_has_changed_it_since():
    template = copy.deepcopy(P)
    template.cells[1].metadata[RELEASED_STUB] = digest(template.cells[1].source)
    template.cells[1].source = "def mean(values): ..."
    assert rebuilt(answer(RIGHT), answer(STUB), template=template) == [SETUP, RIGHT, TEST]


def test_an_untidy_class(work):
    task = nbformat.v4.new_markdown_cell("Explain.", metadata=graded("", "why", 2).metadata)
    task.metadata.nbgrader.update(task=True, grade=False)
    write_notebook(work / "source/ps1/essay.ipynb", [task])
    course = Course(work)
    essay = (work / "release/ps1/essay.ipynb").read_text()

    def submit(student, *work):
        folder = course.submit(student, *work)
        put(folder, {"essay.ipynb": essay})
        return folder

    partly = "def mean(xs): return sum(xs) // len(xs)"
    submit("tidy", partly)
    folder = submit("renamed", partly)
    for name in ("p", "essay"):
        (folder / f"{name}.ipynb").rename(folder / f"my {name}.ipynb")
    folder = course.submit("zipped", "from mine import mean\nassert open('data/n').read() == '5'\nmean = mean")
    members = {"p.ipynb": (folder / "p.ipynb").read_text(), "essay.ipynb": essay, "mine.py": RIGHT, "data/n": "5"}
    put(folder, {"w.zip": zipped({f"ps1/{name}": text for name, text in members.items()})})
    (folder / "p.ipynb").unlink()
    submit("copies", RIGHT, lambda cells: cells.insert(2, answer(STUB)))
    odd = ["*", ".dot", "学" * 30, "学" * 29 + "生", os.fsdecode(b"Zo\xeb"), "a\nb"]
    for student in odd:
        submit(student)

    course.run("nbgrader", "autograde", "ps1", "--student=zipped")  # with no file that nbgrader would match
    assert course.points() == {"zipped": 3}
    course.run("ares", "grade", "ps1", "--jobs=1", status=1)
    rows = course.rows()
    assert course.points() == {"tidy": 2, "renamed": 2} | dict.fromkeys(["zipped", "copies", *odd[:4]], 3)
    assert course.grades()["renamed"] == course.grades()["tidy"] == [(1, False), (0, False), (1, False), (None, True)]
    assert (rows["renamed"]["status"], rows["renamed"]["review"]) == ("graded", False)
    assert "my p.ipynb was graded" in rows["renamed"]["notes"][1]
    assert len(rows) == len(list((work / ".ares/ps1").glob("*.json"))) == 10
    for student in ("Zo\\xeb", "a\nb"):
        assert rows[student]["status"] == "unreadable" and "rename the folder" in rows[student]["notes"][0]
