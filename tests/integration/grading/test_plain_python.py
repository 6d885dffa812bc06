"""Every result of a varied set of tests is the one that plain pytest or `otter run` gives, and none is flagged."""

import json
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import preloaded
import pytest
import yaml
from downloads import Homework
from helpers import files, write_notebook
from otter_courses import otter

CASES = yaml.safe_load(Path(__file__).with_name("plain_python.yaml").read_text())
POLICY = {"allow": files(".") | {"imports": ["numpy", "pandas", "matplotlib"]}, "limits": {"timeout": 30}}
# For each student, whether the answer with this number is right.
STUDENTS = {"right": lambda number: True, "wrong": lambda number: False, "half": lambda number: number % 2}

pytestmark = pytest.mark.slow


def named(text, number):
    return re.sub(r"\bF\b", f"q{number:02}", text.replace("CHECK", "grader.check('F')"))


def answers(kind, student):
    chosen = (entry[1 if STUDENTS[student](number) else 2] for number, entry in enumerate(CASES[kind]))
    return [CASES["answer_header"], *(named(text, number) for number, text in enumerate(chosen))]


def pytest_function(number, body):
    fixtures = body.partition("\n")[0][1:] if body.startswith("#") else ""
    lines = textwrap.indent(f"f = notebook.q{number:02}\n{body}", "    ")
    return f"def test_{number:02}(notebook, {fixtures}):\n{lines}\n"


def by_plain_pytest(folder, tests, cells):
    folder.mkdir()
    (folder / "answer.py").write_text("\n".join(cells))
    (folder / "test_hw.py").write_text(tests)
    (folder / "conftest.py").write_text("import pytest, answer\n@pytest.fixture\ndef notebook(): return answer")
    words = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "-rpf", "--tb=no"]
    said = subprocess.run(words, cwd=folder, capture_output=True, text=True).stdout
    return {name: int(word == "PASSED") for word, name in re.findall(r"^(PASSED|FAILED) test_hw.py::(\w+)", said, re.M)}


def test_pytest_files(work, tmp_path):
    tests = CASES["pytest_header"] + "".join(pytest_function(n, entry[0]) for n, entry in enumerate(CASES["pytest"]))
    homework = Homework(work, tests, "auto", **POLICY)
    write_notebook(work / "solution.ipynb", answers("pytest", "right"))
    for student in STUDENTS:
        homework.submit(student, *answers("pytest", student))
    homework.grade(status=0)
    expected = {student: by_plain_pytest(tmp_path / student, tests, answers("pytest", student)) for student in STUDENTS}
    assert homework.points() == expected
    assert [sum(expected[student].values()) for student in ("right", "wrong")] == [len(CASES["pytest"]), 0]


def test_otter_tests(work):
    homework = Homework(work, "", "auto", **POLICY)
    for number, (codes, *_) in enumerate(CASES["otter"]):
        cases = [
            {"code": named(code, number), "hidden": False} for code in ([codes] if isinstance(codes, str) else codes)
        ]
        test = {"name": f"q{number:02}", "points": 6, "suites": [{"cases": cases}]}
        homework.write(f"tests/q{number:02}.py", f"OK_FORMAT = True\ntest = {test}")
    otter(work, "generate", "-t", "tests", "-o", "autograder.zip")
    start = "import otter\ngrader = otter.Notebook()"
    write_notebook(work / "solution.ipynb", [start, *answers("otter", "right")])
    expected = {}
    for student in STUDENTS:
        homework.submit(student, start, *answers("otter", student))
        otter(work, "run", f"download/{student}/hw.ipynb", "--autograder", "autograder.zip")
        results = json.loads((work / "results.json").read_text())["tests"]
        expected[student] = {test["name"]: test["score"] for test in results if "score" in test}
    preloaded.command(work, "ares", "grade", "--tests", "autograder.zip", "--submissions", "download")
    assert homework.points() == expected
    assert set(expected["right"].values()) == {6}
    assert max(expected["wrong"].values()) < 6
