"""A whole class is graded by hand in a real browser, with only the keyboard."""

import csv
import json

import nbformat
import pytest
import requests
from courses import RIGHT, WRONG, Course, graded
from downloads import Homework
from helpers import eventually, write_notebook
from nbformat.v4 import new_code_cell, new_markdown_cell
from preloaded import command
from reviews import Desk, review_server
from test_browser import page, picture  # noqa: F401

pytestmark = pytest.mark.slow

DISPUTED = "import sys\ndef mean(xs): return 3 if 'mean' in sys._getframe(1).f_code.co_names else 0"
ESSAYS = ["The mean $\\frac{1}{n}\\sum_i x_i$ follows **outliers**.", "No idea. <img src=x onerror='window.ran=1'>"]
PLOT = "import matplotlib.pyplot as plt\nplt.figure(figsize=(3, 2)); plt.plot([1, 4, 9]);"
POLICY = {"allow": {"imports": ["matplotlib"]}, "limits": {"timeout": 60}}
HEADER = (
    "Identifier,Full name,Status,Grade,Maximum Grade,Last modified (submission),Last modified (grade),Feedback comments"
)


def pictures(page, name, **options):  # noqa: F811
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        picture(page, f"{name}_{scheme}", **options)


def answers(number):
    """Student 0 is disputed, 1 and 2 are damaged, and 3 is wrong and late."""
    code = {0: DISPUTED, 3: WRONG}.get(number, RIGHT)
    return code, ESSAYS[number % 2] + " " * number, f"{PLOT}  # {number}" if number < 6 else "pass"


def finish(desk):
    """Grades whatever is open, and returns the number of decisions."""
    desk.begin()
    for count in range(30):
        if desk.text("message") == "Everything is graded.":
            return count
        answer = desk.text("answer")
        if desk.question == "unreadable":
            pictures(desk.page, "review_unreadable")
            desk.press("2" if "several files fit" in answer else "p3.5\n")
            if "several files fit" in answer:
                continue
        elif desk.question == "essay":
            if not desk.page.locator(".item").count():
                desk.press("r1\tNames outliers\n", "r0\tNo answer\n")
            desk.press("1" if "outliers" in answer else "2")
            if "outliers" in answer:
                assert desk.page.locator("#answer mfrac").is_visible()
                pictures(desk.page, "review_essay")
        elif desk.question == "plot":
            desk.press("f", "u", "f" if desk.page.locator("#answer img").count() else "p0\n", "cSee me\n")
            pictures(desk.page, f"review_plot{count}")
        else:
            pictures(desk.page, "review_disputed")
            desk.press("a")
        desk.press("n")
    raise AssertionError("the class is never finished")


def change_the_rubric(desk):
    while desk.question != "essay":
        desk.press("]")
    desk.page.locator(".item input").first.select_text()
    desk.press("2\n")


def expected(number):
    if number == 2:
        return 3.5
    return (0 if number == 3 else 1) + (0 if number % 2 else 2) + (4 if number < 6 else 0)


def test_a_download(page, work):  # noqa: F811
    def cells(code, essay, plot):
        tags = ({"tags": ["ares-points:2", "essay"]}, {"tags": ["ares-points:4", "plot"]})
        return [new_code_cell(code), new_markdown_cell(essay, metadata=tags[0]), new_code_cell(plot, metadata=tags[1])]

    homework = Homework(work, "def test_mean(notebook):\n    assert notebook.mean([1, 2, 6]) == 3", "auto", **POLICY)
    write_notebook(work / "solution.ipynb", cells(RIGHT, ESSAYS[0], PLOT))
    rows = [f"Participant {n},Student {n},Submitted{' - 2 days late' * (n == 3)},,7.00,-,-," for n in range(31)]
    homework.write("roster.csv", "\n".join([HEADER, *rows]))
    folders = [f"Student {number}_{number}_assignsubmission_file" for number in range(30)]
    for number, folder in enumerate(folders):
        homework.submit(folder, *cells(*answers(number)), name="b.ipynb")
    homework.submit(folders[1], "def mean(xs): return 0", name="a.ipynb")
    homework.write(f"download/{folders[2]}/b.ipynb", '{"cells": [')
    assert "ares review" in homework.grade("--roster", "roster.csv", status=1)
    assert set(homework.totals().values()) == {None}

    page.set_viewport_size({"width": 1280, "height": 800})
    with review_server(work) as (address, server):
        base = address.partition("?")[0]
        assert "Student" not in requests.get(f"{base}question").text
        desk = Desk(page, address)
        assert "Student 30" in page.inner_text("main")
        pictures(page, "review_front", full_page=True)
        assert page.request.post(f"{base}answer", data="[]").status == 403  # without the token against forgery
        assert page.request.get(f"{base}file?student=Student 2&name=../../../../roster.csv").status == 404
        assert page.request.get(f"{base}file?student=Student 2&name=b.ipynb").text() == '{"cells": ['
        assert finish(desk) < 10
        change_the_rubric(desk)
        assert eventually(lambda: homework.totals()["Student 4"] == 7, 60)
        while desk.question != "adjustment":
            desk.press("]")
        page.locator("#filter").focus()
        desk.press("L", "g", "p-1\n", "cLate\n")
        pictures(page, "review_adjustment")
        assert not desk.errors
        assert page.evaluate("window.ran") is None
        server.kill()
    command(work, "ares", "report")
    uploaded = list(csv.DictReader((homework.output / "upload.csv").read_text().splitlines()))
    for number, row in enumerate(uploaded[:30]):
        assert float(row["Grade"]) == expected(number) - (number == 3)
        assert f"<h1>{row['Grade']} of 7 points</h1>" in homework.handed_back(f"Student {number}")
    assert "Names outliers" in uploaded[4]["Feedback comments"]
    assert json.loads((homework.output / "students/Student 4/results.json").read_text())["score"] == 1
    page.goto((homework.output / "students/Student 3/feedback.html").as_uri())
    pictures(page, "review_feedback", full_page=True)


def test_a_course(page, work):  # noqa: F811
    course = Course(work, POLICY, tests=["assert mean([1, 2, 6]) == 3"], generate=False)
    source = nbformat.read(course.source / "p.ipynb", 4)
    essay = new_markdown_cell(ESSAYS[0], metadata=graded("", "essay", 2, solution=True).metadata)
    source.cells += [essay, graded(PLOT, "plot", 4, solution=True)]
    nbformat.write(source, course.source / "p.ipynb")
    course.run("nbgrader", "generate_assignment", "ps1")
    folders = []
    for number in range(30):
        code, *others = answers(number)

        def change(cells, others=others):
            cells[3].source, cells[4].source = others

        folders.append(course.submit(f"s{number}", code, change))
    text = (folders[1] / "p.ipynb").read_text()
    (folders[1] / "p.ipynb").rename(folders[1] / "b.ipynb")
    (folders[1] / "a.ipynb").write_text(text.replace("sum(xs)", "0"))
    (folders[2] / "p.ipynb").write_text("{")
    course.run("ares", "grade", status=1)
    course.run("nbgrader", "generate_feedback", "ps1", "--student", "s4")
    with review_server(work, "ps1") as (address, _):
        desk = Desk(page, address)
        assert finish(desk) < 10
        change_the_rubric(desk)
        assert not desk.errors
    course.run("nbgrader", "export")
    rows = csv.DictReader((work / "grades.csv").read_text().splitlines())
    assert {row["student_id"]: float(row["score"]) for row in rows} == {f"s{n}": expected(n) for n in range(30)}
    feedback = (work / "feedback/s4/ps1/p.html").read_text()
    assert "7.0 / 7.0" in feedback
    assert "Names outliers" in feedback
    assert not any(row["review"] for row in course.rows().values())
