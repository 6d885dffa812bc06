"""From the release to the upload, with only an LMS. The files are checked by each platform's rules for an import."""

import csv
import io
import json
import os
import re
import shutil
import zipfile

import nbformat
import pytest
from helpers import PROJECT, Kernel
from helpers import command as program
from preloaded import command

from ares_kernel.report.marks import Entered, Item, Rubric
from ares_kernel.review.marking import Conflict, Edit, Marking, version_of
from ares_kernel.standalone.results import OutputResults

ESSAY = "hw1/essay"
PLATFORMS = {
    "Moodle": (
        "{name}_{id}_assignsubmission_file/hw1.ipynb",
        "Identifier,Full name,Status,Grade,Maximum Grade,"
        "Last modified (submission),Last modified (grade),Feedback comments\n"
        "Participant 11,ann,Submitted,,24.00,-,-,Good start\nParticipant 12,bo,Draft (not submitted),,24.00,-,-,\n"
        "Participant 13,cy,No submission,,24.00,-,-,- ask me\n",
    ),
    "Canvas": (
        "{name}_{id}_9{id}_hw1-1.ipynb",
        "Student,ID,SIS User ID,SIS Login ID,Section,Exam (7),hw1 (8)\n    Points Possible,,,,,50,24\n"
        "ann,11,,ann,A,,\nbo,12,,bo,A,40,\ncy,13,,cy,A,,\n",
    ),
}


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("course") / "hw1"
    shutil.copytree(PROJECT / "notebooks/lms", folder, ignore=shutil.ignore_patterns("download", "grades.csv"))
    (folder / "marks.csv").write_text("student,question,points,comment\nann,essay,1,")
    assert "Warning" not in command(folder.parent, "ares", "release", "hw1")
    return folder.with_name("hw1-release")


def solved(release):
    notebook = nbformat.read(release / "hw1.ipynb", 4)
    for cell, answer in zip(
        notebook.cells, nbformat.read(PROJECT / "notebooks/lms/solution.ipynb", 4).cells, strict=False
    ):
        cell.source = answer.source
    return notebook


def test_the_release_has_no_solution_and_no_hidden_test(release):
    files = {path.name: path.read_text() for path in release.iterdir()}
    assert files.keys() == {"hw1.ipynb", "test_hw1.py", "temperatures.csv", "ares.yaml", "ares.seal"}
    assert not re.search(r"-7, -2|sum\(values\)|hides the spread", "".join(files.values()))


def test_copies_and_hidden_data_reach_neither_the_release_nor_the_feedback(release, work):
    folder = shutil.copytree(release.with_name("hw1"), work / "hw1")
    with (folder / "test_hw1.py").open("a") as file:
        file.write(
            "\n@pytest.mark.hidden\ndef test_file(notebook):\n"
            "    assert notebook.mean([int(open('cases.txt').read())]) == 4711\n"
        )
    (folder / "cases.txt").write_text("4711")
    (folder / "handout.txt").write_text("Have fun")
    shutil.copy(folder / "test_hw1.py", folder / "test_hw1.py~")
    program(folder, "jupyter-nbconvert", "--to=html", "--output=lab", "solution.ipynb")

    said = command(work, "ares", "release", "hw1")
    assert "left out: cases.txt, lab.html, test_hw1.py~" in " ".join(said.split())
    assert {path.name for path in (work / "hw1-release").iterdir()} == {"handout.txt", *os.listdir(release)}

    notebook = solved(release)
    peek = "open('out.txt', 'w').close()\nprint(open('handout.txt').read())\nopen('cases.txt').read()"
    notebook.cells[-1].source = peek
    nbformat.write(notebook, work / "ann.ipynb")
    (folder / "ares.yaml").write_text("{version: 1, allow: {imports: ['*'], files: {path: ., access: [read, create]}}}")
    command(work, "ares", "grade", "--tests", "hw1", "--submissions", "ann.ipynb")
    feedback = (work / "ares-output/students/ann/feedback.html").read_text()
    assert "11 of 13 points" in feedback and "Have fun" in feedback and "4711" not in feedback


@pytest.mark.parametrize(
    ("old", "new"), [("### END SOLUTION", ""), ("### BEGIN SOLUTION", "### begin solution"), ("SOLUTION", "")]
)
def test_a_wrong_marker_is_refused(release, work, old, new):
    folder = shutil.copytree(release.with_name("hw1"), work / "hw1")
    path = folder / "solution.ipynb"
    path.write_text(path.read_text().replace(old, new, -1 if old == "SOLUTION" else 1))
    assert "SOLUTION" in command(work, "ares", "release", "hw1", status=2)
    assert not (work / "hw1-release").exists()


@pytest.mark.parametrize(
    ("mode", "arguments"), [("kernel", ()), ("extension", ()), ("kernel", ["--AresKernel.room=False"])]
)
def test_a_student_checks_their_work(release, mode, arguments):
    kernel = Kernel(release, mode, arguments=arguments)
    try:
        *cells, check = (cell.source for cell in solved(release).cells if cell.cell_type == "code")
        kernel.ok("def mean(values): return 0")
        failing = kernel.run(check)
        assert "test_mean[values0-2]: failed (0/1)" in failing.text
        assert "assert 0 ==" in failing.traceback
        for source in cells:
            kernel.ok(source)
        assert "give 7 of 7 points" in kernel.ok(check)
    finally:
        kernel.close()


@pytest.mark.parametrize("platform", PLATFORMS)
def test_the_upload_and_the_feedback(release, work, platform):
    form, sheet = PLATFORMS[platform]
    (work / "roster.csv").write_text(sheet)

    def grade(*options, status=0, essay="=Because."):
        with zipfile.ZipFile(work / "download.zip", "w") as download:
            for name, number in (("ann", 11), ("bo", 12)):
                notebook = solved(release)
                notebook.cells[-2].source = essay
                download.writestr(form.format(name=name, id=number), json.dumps(notebook))
        words = ("--tests", release.with_name("hw1"), "--submissions", "download.zip", "--roster", "roster.csv")
        return command(work, "ares", "grade", *words, *options, status=status)

    output = work / "ares-output"
    assert "--scale or --no-scale" in grade(status=1)
    assert not (output / "upload.csv").exists()
    grade("--scale")
    grade()  # the choice is remembered
    assert (output / "upload.csv").exists()
    command(work, "ares", "review", "--export", "marks.csv")
    assert (work / "marks.csv").read_text("utf-8-sig").split() == [
        "student,question,points,comment",
        "ann,essay,,",
        "bo,essay,,",
    ]
    marks = "student;question;points;comment\nann;essay;1,5;<b>Close</b>\nbo;essay;{};\nbo;adjustment;-1;Late\n"
    (work / "marks.csv").write_text(marks.format(3))
    assert "line 3" in command(work, "ares", "review", "--import", "marks.csv", status=2).replace(":3:", "line 3")
    assert "Close" not in (output / "students/ann/feedback.html").read_text()
    (work / "marks.csv").write_text(marks.format(2))
    command(work, "ares", "review", "--import", "marks.csv")

    header, *rows = csv.reader(io.StringIO((output / "upload.csv").read_text()))
    archive = zipfile.ZipFile(output / "feedback.zip")
    if platform == "Moodle":
        assert [row[3] for row in rows] == ["23", "22", ""]
        assert rows[0][-1].startswith("Good start [Ares] 11.5 of 12 points<br>essay (1.5/2): &lt;b&gt;Close")
        assert rows[2] == sheet.splitlines()[-1].split(",")
        assert "11.5 of 12 points" in archive.read("ann_11_assignsubmission_file_/feedback.html").decode()
        returned = archive.read("bo_12_assignsubmission_file_/hw1.ipynb").decode()
    else:
        assert header == ["Student", "ID", "SIS User ID", "SIS Login ID", "Section", "hw1 (8)"]
        assert [row[-1] for row in rows] == ["24", "23", "22", ""]
        assert [re.findall(r"\d+", name)[:2] for name in archive.namelist()] == [["11", "911"], ["12", "912"]]
        returned = archive.read("bo_12_912_hw1-1.ipynb").decode()
    assert "11 of 12 points" in returned
    assert "ares_kernel.runners" not in returned

    if platform == "Moodle":
        first, second = (Marking(OutputResults(output)) for _ in range(2))
        assert first.rows["bo"].entry.tags == ("draft",)
        seen = second.state("ann", ESSAY)["seen"]
        first.save([], (ESSAY, Rubric(items=[Item(id=1, points=-0.25, comment="Vague")]), version_of(Rubric())))
        first.save([Edit(student="ann", question=ESSAY, entered=Entered(items=[1]), seen=seen)])
        with pytest.raises(Conflict):
            second.save([Edit(student="ann", question=ESSAY, entered=Entered(points=0), seen=seen)])
        assert (
            "has changed since it was graded by hand"
            in grade("--force", essay="Another answer.", status=1) + (output / "report.csv").read_text()
        )
        assert "11.75 of 12 points" in (output / "students/ann/feedback.html").read_text()
