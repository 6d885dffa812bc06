"""Grades whole classes with Ares, and with stock nbgrader or Otter."""

import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import nbformat
import psutil
import yaml
from courses import RIGHT, TESTS, Course, graded, hide
from downloads import Homework
from helpers import BIN, ENVIRONMENT, command, write_notebook
from nbformat.v4 import new_code_cell
from otter_courses import OtterAssignment, case, question

SETUP = "import numpy as np, pandas as pd; from math import isclose"
WAYS = ("shared", "default")
NUMERICAL_SETUP = (
    "import numpy as np\nimport matplotlib.pyplot as plt\nfrom scipy import integrate, interpolate, linalg"
)
# Each exercise has a right answer, the text that a wrong answer replaces, the student's own trial and a test's loop.
EXERCISES = [
    (
        "def trapezoid(y, x):\n    return np.sum((y[1:] + y[:-1]) * np.diff(x)) / 2",
        ("/ 2", ""),
        "t = np.linspace(0, np.pi, 101)\ntrapezoid(np.sin(t), t)",
        "x, y = np.sort(rng.random((2, 200)))\n    assert np.isclose(trapezoid(y, x), integrate.trapezoid(y, x))",
    ),
    (
        "def derivative(y, h):\n    return (y[2:] - y[:-2]) / (2 * h)",
        ("(2 * h)", "h"),
        "plt.plot(t[1:-1], derivative(np.sin(t), t[1]))\nplt.show()",
        "y = rng.random(500)\n    np.testing.assert_allclose(derivative(y, 0.1), np.gradient(y, 0.1)[1:-1])",
    ),
    (
        "def horner(c, x):\n    y = np.zeros_like(x)\n    for each in c:\n        y = y * x + each\n    return y",
        ("in c:", "in c[::-1]:"),
        "print(horner([1, 0, -1], t)[:5])",
        "c, x = rng.random(8), rng.random(300)\n    assert np.allclose(horner(c, x), np.polyval(c, x))",
    ),
    (
        "def forward(L, b):\n    x = np.zeros(len(b))\n    for i in range(len(b)):\n"
        "        x[i] = (b[i] - L[i, :i] @ x[:i]) / L[i, i]\n    return x",
        ("b[i] -", "b[i] +"),
        "forward(np.tril(np.ones((3, 3))), np.arange(3.0))",
        "L, b = np.tril(rng.random((30, 30))) + 5 * np.eye(30), rng.random(30)\n"
        "    assert np.allclose(forward(L, b), linalg.solve_triangular(L, b, lower=True))",
    ),
    (
        "def fit(x, y):\n    A = np.vander(x, 3)\n    return linalg.solve(A.T @ A, A.T @ y)",
        ("(x, 3)", "(x, 3, True)"),
        "plt.scatter(t, np.sin(t))\nplt.plot(t, np.polyval(fit(t, np.sin(t)), t))\nplt.show()",
        "x, y = rng.random(100), rng.random(100)\n    assert np.allclose(fit(x, y), np.polyfit(x, y, 2))",
    ),
    (
        "def spline(x, y, at):\n    return interpolate.CubicSpline(x, y)(at)",
        ("(x, y)(", "(x, y, bc_type='natural')("),
        "spline(t, np.sin(t), 1.0)",
        "x, at = np.linspace(0, 1, 12), rng.random(100)\n    assert np.allclose(spline(x, x**3, at), at**3)",
    ),
]
CALLS_IN_A_TEST = 50


def timed(action, *args):
    began = time.perf_counter()
    action(*args)
    return time.perf_counter() - began


def policy_for(way, **allow):
    isolation = {"trusted": {"isolated": False}} if way == "shared" else {}
    return {"limits": {"timeout": 30}} | isolation | ({"allow": allow} if allow else {})


def grade_course(course, way, expected):
    if way == "stock":
        (course.root / "nbgrader_config.py").write_text("c.CourseDirectory.course_id = 'course'")
    seconds = timed(command, course.root, *(("nbgrader", "autograde") if way == "stock" else ("ares", "grade")), "ps1")
    assert course.points() == expected
    return seconds


def small_class(root, submissions, way):
    tests = [f"{test}  # not HIDDEN" for test in TESTS] if way == "shared" else TESTS
    course = Course(root, policy_for(way), tests, setup=SETUP)
    for number in range(submissions):
        course.submit(f"s{number}", f"{RIGHT}  # {number}")
    return grade_course(course, way, {f"s{number}": 3 for number in range(submissions)})


def realistic_class(root, submissions, way):
    """The notebook has 31 cells and two plots, its tests make 300 calls, and a third of the answers are wrong."""
    course = Course(root, policy_for(way, imports=["numpy", "scipy", "matplotlib"]), generate=False)
    cells = [graded(NUMERICAL_SETUP, "setup")]
    for number, (answer, _, trial, loop) in enumerate(EXERCISES):
        name = answer[4 : answer.index("(")]
        test = f"rng = np.random.default_rng({number})\nfor _ in range({CALLS_IN_A_TEST}):\n    {loop}"
        cells += [
            nbformat.v4.new_markdown_cell(f"## Exercise {number + 1}\nWrite `{name}`."),
            graded(f"### BEGIN SOLUTION\n{answer}\n### END SOLUTION", name, solution=True),
            new_code_cell(trial),
            graded(f"assert callable({name})", f"{name}_exists", 0),
            graded(test if way == "shared" else hide(test), f"{name}_test", 1),
        ]
    write_notebook(course.source / "p.ipynb", cells)
    course.run("nbgrader", "generate_assignment", "ps1")
    for student in range(submissions):

        def fill_in(cells, student=student):
            for number, (answer, mistake, _, _) in enumerate(EXERCISES):
                text = answer.replace(*mistake) if (student + number) % 3 == 0 else answer
                cells[2 + 5 * number].source = f"{text}  # {student}"

        course.submit(f"s{student}", cells[1].source, change=fill_in)
    return grade_course(course, way, {f"s{number}": 4 for number in range(submissions)})


def against_nbgrader(grade, submissions, rounds=3):
    """Returns the seconds of one stock run, and the medians of Ares's runs in one process and with every default."""
    with tempfile.TemporaryDirectory() as base:
        stock = grade(Path(base, "stock"), submissions, "stock")
        runs = [[grade(Path(base, f"{way}{n}"), submissions, way) for way in WAYS] for n in range(rounds)]
    return stock, *map(statistics.median, zip(*runs, strict=True))


def otter_class(root, submissions):
    tests = [case(True, "square(2)", 4, "square"), case(True, "square(7)", 49, "square", hidden=True)]
    cells = [new_code_cell("import numpy as np"), *question("q1", "def square(x):\n    return x * x", *tests, points=2)]
    cells += question("q2", "total = int(np.arange(4).sum())", case(True, "total", 6, "total"), points=1)
    assignment = OtterAssignment(root, cells, tests={"ok_format": True})
    policy = {"version": 1, **policy_for("default", imports=["otter", "numpy"])}
    (assignment.autograder.parent / "ares.yaml").write_text(yaml.safe_dump(policy))
    answers = [f"def square(x):\n    return x * x  # {number}" for number in range(submissions)]
    return assignment, [assignment.submit(f"s{n}", assignment.notebook(q1=text)) for n, text in enumerate(answers)]


def against_otter(submissions, rounds=3):
    """Returns the seconds of `otter run` on each submission in turn, and the median of Ares's runs."""

    def points(folder):
        return sum(test.get("score", 0) for test in json.loads((folder / "results.json").read_text())["tests"])

    with tempfile.TemporaryDirectory() as base:
        root = Path(base)
        assignment, paths = otter_class(root, submissions)
        stock, runs = 0, []
        for path in paths:
            stock += timed(command, root, "otter", "run", path, "--autograder", assignment.autograder)
            assert points(root) == 3
        for number in range(rounds):
            words = ["--tests", assignment.autograder, "--submissions", "download", "--output", f"out{number}"]
            runs.append(timed(command, root, "ares", "grade", *words))
            assert list(map(points, (root / f"out{number}/students").iterdir())) == [3] * submissions
    return stock, statistics.median(runs)


def download(submissions):
    """Returns the seconds and the peak resident memory of the main process for a download and a pytest file."""
    with tempfile.TemporaryDirectory() as base:
        homework = Homework(Path(base), "def test_mean(notebook):\n    assert notebook.mean([1, 2, 6]) == 3", "auto")
        for number in range(submissions):
            homework.submit(f"s{number}", f"{RIGHT}  # {number}")
        began, peak = time.perf_counter(), 0
        words = [BIN / "ares", *homework.words()[1:]]
        with psutil.Popen(words, cwd=base, env=ENVIRONMENT, stdout=subprocess.DEVNULL) as grader:
            while grader.poll() is None:
                peak = max(peak, grader.memory_info().rss)
                time.sleep(0.2)
        seconds = time.perf_counter() - began
        assert list(homework.totals().values()) == [1] * submissions
    return seconds, peak
