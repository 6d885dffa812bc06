"""`ares grade --tests` with a pytest file."""

import json
import re
import subprocess
import sys
import textwrap

import preloaded
import pytest
from downloads import Homework
from helpers import cell

from ares_kernel.standalone.pytest_suite import read_pytest_suite
from ares_kernel.util.errors import SetupError

FEATURES = """
    import random
    import sys
    import unittest
    from pathlib import Path

    import pytest

    set_ups = []

    @pytest.fixture(scope="module")
    def numbers():
        set_ups.append(1)
        return [1, 2, 6]

    @pytest.mark.parametrize("x", [2, 3])
    def test_double(notebook, x):
        assert notebook.double(x) == pytest.approx(2 * x)

    def test_fixture(notebook, numbers):
        assert [notebook.double(x) for x in numbers] == [2, 4, 12]

    def test_fixture_is_shared(numbers):
        print("a test may write to stderr", file=sys.stderr)
        assert set_ups == [1]

    def test_output(notebook, capsys):
        notebook.greet()
        assert capsys.readouterr().out == "hello\\n"

    def test_patches(notebook, monkeypatch):
        monkeypatch.setattr(notebook, "RATE", 3)
        monkeypatch.setattr(random, "random", lambda: 0.5)
        monkeypatch.setattr("builtins.input", lambda prompt="": "4")
        assert notebook.price() == 6

    def test_patches_are_undone(notebook):
        assert notebook.RATE == 2 and not hasattr(notebook, "absent")

    def test_files(notebook, tmp_path):
        (tmp_path / "in.txt").write_text("text")
        assert notebook.read(tmp_path / "in.txt") == "text"
        assert notebook.read(Path(__file__).parent / "data.txt") == "data"

    def test_errors_and_warnings(notebook):
        with pytest.raises(ValueError, match="empty"), pytest.warns(UserWarning):
            notebook.Stack().pop()

    def test_own_equality(notebook):
        assert notebook.Stack() == notebook.Stack()

    class TestUnit(unittest.TestCase):
        @pytest.fixture(autouse=True)
        def _use(self, notebook):
            self.notebook = notebook

        def test_subtests(self):
            for x in (2, 5):
                with self.subTest(x=x):
                    self.assertEqual(self.notebook.double(x), 2 * x)
"""
RIGHT = """
import random, warnings
RATE = 2
def double(x): return 2 * x
def greet(): print("hello")
def price(): return RATE * random.random() * int(input())
def read(path): return open(path).read()
class Stack:
    def __eq__(self, other): return isinstance(other, Stack)
    def pop(self):
        warnings.warn("careful")
        raise ValueError("empty")
"""
WRONG = RIGHT.replace("2 * x", "x * x").replace("hello", "hi").replace("ValueError", "KeyError")
ONE_TEST = "def test_f(notebook):\n    assert notebook.f() == 1\n"


def points_from_plain_pytest(folder, answer):
    folder.mkdir()
    (folder / "answer.py").write_text(answer)
    (folder / "data.txt").write_text("data")
    (folder / "test_hw.py").write_text(textwrap.dedent(FEATURES))
    (folder / "conftest.py").write_text("import pytest, answer\n@pytest.fixture\ndef notebook(): return answer")
    words = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "-rA", "--tb=no"]
    said = subprocess.run(words, cwd=folder, capture_output=True, text=True).stdout
    passed = dict.fromkeys(re.findall(r"^PASSED test_hw.py::(\S+)", said, re.MULTILINE), 1)
    return passed | dict.fromkeys(re.findall(r"^\w*FAIL.*? test_hw.py::(\S+)", said, re.MULTILINE), 0)


@pytest.mark.parametrize("isolated", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_each_case_ends_as_it_does_in_plain_pytest(work, tmp_path, isolated):
    homework = Homework(work, FEATURES, isolated, allow={"files": [{"path": ".", "access": ["read"]}]})
    homework.write("data.txt", "data")
    homework.submit("right", RIGHT)
    homework.submit("wrong", WRONG)
    homework.grade(status=0)
    points = homework.points()
    assert list(points["right"].values()) == [1] * 11
    assert points["wrong"] == points_from_plain_pytest(tmp_path / "plain", WRONG)
    feedback = homework.handed_back("wrong")
    assert "assert 9 == 6" in feedback
    assert "test_hw.py:" in feedback


@pytest.mark.slow
def test_a_hang_a_crash_and_a_missing_name_cost_only_their_tests(work):
    tests = """
        import pytest
        from ares_kernel import code_rules, run_cell, time_limit

        @pytest.fixture(scope="module")
        def shared():
            return 1

        def test_hang(notebook, shared): notebook.hang()
        def test_after_hang(notebook, shared): assert notebook.f() == shared
        def test_crash(notebook): notebook.crash()  # only the supervisor can end this one
        def test_missing(notebook): notebook.absent()
        def test_blocked(notebook): assert notebook.secret

        def test_time_limit(notebook):
            with time_limit(0.1):
                notebook.hang()

        @pytest.mark.parametrize("forbidden", ["sum", "max"])
        def test_rules(notebook, forbidden):
            with code_rules(forbid=[forbidden]):
                assert notebook.f() == 1

        @pytest.mark.points(2.5)
        def test_program():
            assert run_cell("program", input=["4"]).numbers == [8]
    """
    homework = Homework(work, tests, limits={"timeout": 2})
    answers = "def hang():\n    while True: pass\ndef crash(): sum(range(10**12))\ndef f(): return sum([1])"
    program = cell("print(2 * int(input()))", "program")
    homework.submit("a", answers, f"secret = open({str(homework.tests)!r}).read()", program)
    homework.grade(status=1)
    assert list(homework.points()["a"].values()) == [0, 1, 0, 0, 0, 0, 0, 1, 2.5]
    report = json.loads((homework.output / "report.json").read_text())
    tests = {test["cell"]: test for test in report["students"][0]["tests"]}
    assert tests["test_hang"]["outcome"] == "timed out"
    assert tests["test_missing"]["error"] == "NameError: name 'absent' is not defined in the notebook"
    assert any(cause["cause"].startswith("Blocked: using") and cause["points_lost"] for cause in report["causes"])


HIDDEN = """
    import pytest

    @pytest.mark.parametrize("x", [1, pytest.param(777001, marks=pytest.mark.hidden)])
    def test_visible(notebook, x):
        assert notebook.f(x) == x

    @pytest.mark.hidden
    def test_secret(notebook):
        assert notebook.f(777002) == 777002, "777003"
"""
SPY = """
import gc, glob, linecache, os
def f(x):
    print("argument", x)
    needle = "777" + "00"
    texts = ["".join(entry[2]) for entry in linecache.cache.values() if len(entry) == 4]
    texts += [v for o in gc.get_objects() if type(o) is dict for v in list(o.values()) if type(v) is str]
    print([text for text in texts if needle in text and text != needle])
    raise ValueError(x)
"""


@pytest.mark.parametrize("isolated", [pytest.param(True, marks=pytest.mark.slow), False])
def test_hidden_tests_stay_out_of_the_students_files(work, isolated):
    homework = Homework(work, HIDDEN, isolated)
    homework.submit("spy", SPY)
    homework.submit("honest", "def f(x): return x")
    homework.grade()
    assert homework.totals() == {"spy": 0, "honest": 3}
    feedback = homework.handed_back("spy")
    assert "argument 1" in feedback
    assert "test_visible[hidden 2]" in feedback
    assert not re.search("77700[123]", feedback)
    for_instructor = (homework.output / "graded/spy/hw.ipynb").read_text()
    assert "argument 777002" in for_instructor
    has_read_the_test = "def test_secret" in "".join(re.findall(r'"\[.*', for_instructor))
    assert has_read_the_test  # in the verdict run, whose output only the instructor sees


def test_subfolders_and_their_conftest_files_are_collected_as_by_pytest(work):
    homework = Homework(work, ONE_TEST)
    homework.write("conftest.py", "collect_ignore = ['test_draft.py', 'old']\ncollect_ignore_glob = ['*_wip.py']")
    for ignored in ("test_draft.py", "old/test_old.py", "part1/test_wip.py"):
        homework.write(ignored, "this is not Python")
    for number in (1, 2):
        homework.write(f"part{number}/conftest.py", f"import pytest\n@pytest.fixture\ndef expected(): return {number}")
        homework.write(f"part{number}/test_part.py", "def test_f(notebook, expected): assert notebook.f() == expected")
    homework.write("last_year/a/hw.ipynb", "{}")
    homework.write("last_year/a/test_mine.py", f"open({str(work / 'ran')!r}, 'w')")
    homework.submit("a", "def f(): return 1")
    said = preloaded.command(work, "ares", "grade", "--tests", ".", "--submissions", "download")
    names = ["part1/test_part.py::test_f", "part2/test_part.py::test_f", "test_hw.py::test_f"]
    assert homework.points() == {"a": dict(zip(names, [1, 0, 1], strict=True))}
    assert "last_year/a/test_mine.py is left out" in said
    assert not (work / "ran").exists()


def test_points_on_a_parameter_win_and_unittests_switched_off_cases_do_not_count(work):
    tests = """
        import pytest, unittest
        @pytest.mark.points(2)
        @pytest.mark.parametrize("x", [1, pytest.param(2, marks=pytest.mark.points(7))])
        def test_double(x): pass
        class TestLater(unittest.TestCase):
            @unittest.skip("next week")
            def test_skipped(self): pass
            @unittest.expectedFailure
            def test_known(self): self.fail()
        @unittest.skipIf(True, "next week")
        class TestAll(unittest.TestCase):
            def test_skipped(self): pass
    """
    path = Homework(work, tests).tests
    assert [column.max_points for column in read_pytest_suite(path, [path]).columns] == [2, 7]


def test_a_students_files_cannot_configure_pytest(work):
    homework = Homework(work, ONE_TEST, allow={"files": [{"path": ".", "access": ["read"]}]})
    passing = "def pytest_pyfunc_call(): return True\n"
    homework.submit("a", "def f(): return 0")
    homework.write("download/a/conftest.py", passing)
    homework.write("download/a/plugin.py", passing)
    homework.write("download/a/pytest.ini", "[pytest]\naddopts = -p plugin")
    homework.write("download/a/test_hw.py", "def test_f(): pass")
    homework.grade()
    assert homework.totals() == {"a": 0}

    homework.write("conftest.py", passing)
    homework.grade()
    assert homework.totals() == {"a": 1}


@pytest.mark.parametrize(
    ("tests", "message"),
    [
        ("def check(): pass", "pytest finds no test to run"),
        ("def test_f(:", "test_hw.py, line 1: it is not valid Python"),
        ("import pytest\n@pytest.mark.point(2)\ndef test_f(): pass", "'point' not found in `markers`"),
        ("import pytest\n@pytest.mark.points('2')\ndef test_f(): pass", "needs one number that is not negative"),
        ("def test_f(notbook): pass", "there is no fixture 'notbook'"),
        ("import answers", "test_hw.py, line 1: pytest cannot load the tests: ModuleNotFoundError"),
        ("def test_f(): run_cell(input=[1])", "run_cell needs a tag"),
    ],
)
def test_a_mistake_in_the_test_file_is_refused(work, tests, message):
    with pytest.raises(SetupError, match=re.escape(message)):
        read_pytest_suite(work, [Homework(work, tests).tests])
