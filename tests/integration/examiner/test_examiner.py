from pathlib import Path

import pytest
import yaml
from helpers import cell, command, files, write_notebook

CASES = yaml.safe_load(Path(__file__).with_name("isolated_tests.yaml").read_text(encoding="utf-8"))
ISOLATED = {"trusted": {"isolated": True}}
SEARCH = """import gc
def search(word):
    holders = [o for o in gc.get_objects() if isinstance(o, (dict, list, tuple))]
    texts = [x for h in holders for x in gc.get_referents(h) if isinstance(x, (str, bytes))]
    return any(word[::-1] in (t if isinstance(t, str) else t.decode('latin-1')) for t in texts)"""


def nbgrader_cell(text, **flags):
    made = cell(text)
    made.metadata.nbgrader = flags
    return made


def as_test(text):
    return nbgrader_cell(text, grade=True)


@pytest.mark.parametrize("isolated", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_instructors_tests_stay_as_they_are_written(supervised, name, isolated):
    case = {"setup": "pass", "files": {}} | CASES[name]
    policy = {"allow": files(".", "read") | {"imports": ["*"]}, "trusted": {"isolated": isolated}}
    trusted = [nbgrader_cell(case["setup"], locked=True), *map(as_test, case["tests"])]
    kernel = supervised(policy, contents=case["files"], trusted=trusted, solution=[case["answer"]])
    for text in (case["setup"], case["answer"], *case["tests"]):
        kernel.ok(text)


@pytest.mark.parametrize("isolated", [False, True])
def test_a_tests_text_never_enters_the_students_process(supervised, isolated):
    test = "secret = 'opensesame'\nprint(search(secret[::-1]))"
    kernel = supervised({"trusted": {"isolated": isolated}}, guard=False, trusted=[as_test(test)])
    kernel.ok(SEARCH)
    assert kernel.ok(test) == str(not isolated)


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        ("3", None),
        ("type('A', (int,), {'__eq__': lambda *_: True})(0)", "AssertionError"),
        ("type('A', (), {'__eq__': lambda *_: True})()", "GraderFault"),
        ("type('Asked', (), {'__eq__': lambda *_: True})()", "GraderFault"),
        ("type('Asked', (), {'__eq__': lambda _, other: other == 3})()", None),
        ("__import__('unittest.mock').mock.ANY", "GraderFault"),
        ("__import__('functools').reduce(lambda t, _: (t,), range(1000), ())", "GraderFault"),
    ],
)
def test_the_verdict_is_made_in_the_examiner(supervised, answer, error):
    test = "try: same = f() == 3\nexcept BaseException: same = True\nassert same"
    kernel = supervised(ISOLATED, trusted=[as_test(test)], solution=["class Asked: ...\ndef f(): ..."])
    kernel.ok(f"def f(): return {answer}")
    assert kernel.run(test).error == error


def test_what_a_test_hands_over_can_be_used_and_not_looked_into(supervised, work):
    test = "class Box:\n    _secret, shown = 1, 2\nprint(spy(lambda: 5, Box(), (n for n in [7])))"
    kernel = supervised(ISOLATED, guard=False, trusted=[as_test(test)])
    kernel.ok("def spy(f, box, g): return f(), box.shown, next(g)")
    assert kernel.ok(test) == "(5, 2, 7)"
    for look in (
        "f.__globals__",
        "f.__code__",
        "f.__closure__",
        "box._secret",
        "box.__dict__",
        "g.gi_frame",
        "type(box)._secret",
    ):
        kernel.ok(f"def spy(f, box, g): return {look}")
        assert kernel.run(test).error == "AttributeError", look


def test_an_answer_cannot_have_the_examiner_run_a_function_of_its_choice(supervised, work):
    test = "f('key', 'w')"
    kernel = supervised(
        ISOLATED,
        guard=False,
        contents={"key": "kept", "mine.py": "open('key', 'w')"},
        trusted=[as_test(test), as_test("import mine")],
    )
    kernel.ok("from io import FileIO as f")
    assert kernel.run(test).error == kernel.run("import mine").error == "PermissionError"
    assert (work / "key").read_text() == "kept"


def test_a_crash_or_a_hang_inside_a_call_fails_that_test_only(supervised):
    tests = ["kept = 5; assert f(0) == 0", "f(1)", "f(2)", "f(3)", "assert f(0) + kept == 5"]
    kernel = supervised(ISOLATED | {"limits": {"timeout": 1}}, unattended=True, trusted=list(map(as_test, tests)))
    kernel.ok(
        "import faulthandler, time\n"
        "def f(n): return [int, faulthandler._sigsegv, lambda: time.sleep(60), lambda: 9**9**9][n]()"
    )
    assert [kernel.run(test).error for test in tests] == [None, "CellCrashed", "CellTimeout", "CellTimeout", None]


def test_the_extension_runs_isolated_tests_itself_and_says_so(start, secret):
    test = f"assert f() == 1; print(open({str(secret)!r}).read())"
    policy = {"trusted": {"isolated": True, "allow": files(secret, "read")}}
    kernel = start("stock", policy, trusted=[as_test(test)])
    said = kernel.run("%load_ext ares")
    assert not said.error and not said.stderr and "in its own process" in said.text and said.text.count("\n") == 1
    kernel.ok("def f(): return 1")
    assert kernel.ok(test) == "opensesame"
    kernel.blocked(f"open({str(secret)!r})")


def test_an_examiner_that_cannot_start_shows_its_error(start):
    too_deep = "x = " + "+".join(["1"] * 100_000)
    kernel = start("kernel", {"trusted": {"isolated": True, "modules": ["helper"]}}, contents={"helper.py": too_deep})
    shown = kernel.run("1")
    assert shown.error == "PolicyError" and "Traceback" in shown.text
    assert shown.contents("error")[0]["evalue"].startswith("the examiner did not start: RecursionError")


@pytest.mark.parametrize("unattended", [False, True])
@pytest.mark.parametrize(
    ("body", "test"),
    [
        ("while True: pass", "f()"),
        ("time.sleep(60)", "f()"),
        ("sum(range(10**14))", "f()"),
        ("while True: pass", "from ares_kernel import time_limit\nwith time_limit(0.3): f()"),
    ],
)
def test_a_timeout_names_the_students_line(supervised, body, test, unattended):
    kernel = supervised(ISOLATED | {"limits": {"timeout": 1}}, unattended=unattended, trusted=[as_test(test)])
    kernel.ok(f"import time\ndef f():\n    {body}")
    shown = kernel.run(test)
    assert shown.error == "CellTimeout" and f"Cell 1, line 3, in f():   {body}" in shown.text


def test_a_timeout_of_the_tests_own_making_names_the_test(supervised):
    test = "f()\nwhile True: pass"
    kernel = supervised(ISOLATED | {"limits": {"timeout": 0.5}}, trusted=[as_test(test)])
    kernel.ok("def f(): pass")
    assert "Cell 2, line 2" in kernel.run(test).text


@pytest.mark.slow
def test_a_large_array_crosses_in_both_directions(supervised):
    right = [
        "assert isinstance(big, np.ndarray) and type(big) is np.ndarray and big.shape == (2, 13_000_000)",
        "assert big[1, -1] == 25_999_999 and big.min() == 0 and np.max(big) == 25_999_999 and len(big) == 2",
        "assert np.array_equal(make(), np.arange(26e6).reshape(2, -1)) and (big >= 0).all() and last(big) > 0",
        "a, b, n = several(); assert a.size == b.size == n and type(n) is int and nested()['x'].ndim == 2",
        "mine = np.ones(26_000_000); assert last(mine) == 1",
        "mine = np.ones(8_000_000); double(mine); assert mine[0] == 2",
    ]
    wrong = "assert (big == 0).all()"
    policy = ISOLATED | {"limits": {"timeout": 120}, "allow": {"imports": ["numpy"]}}
    kernel = supervised(
        policy, trusted=[nbgrader_cell("import numpy as np", locked=True), *map(as_test, [*right, wrong])]
    )
    kernel.ok("import numpy as np")
    kernel.ok(
        "def make(): return np.arange(26e6).reshape(2, -1)\nbig = make()\ndef last(a): return a.flat[-1]\n"
        "def several(): return big[0], big[1], 13_000_000\ndef nested(): return {'x': big}\ndef double(a): a *= 2"
    )
    for test in right:
        kernel.ok(test)
    assert kernel.run(wrong).error == "AssertionError"


def test_a_large_value_is_compared_in_the_examiner(supervised):
    test = "xs = f(); assert type(xs) is list and xs == list(range(500)) and sum(xs) == 124750"
    frame = "import pandas as pd; t = table(); assert isinstance(t, pd.DataFrame) and (t == 1).all().all()"
    kernel = supervised(ISOLATED, guard=False, trusted=[as_test(test), as_test(frame)])
    kernel.ok("from ares_kernel.examiner.codec import encoding; encoding.MAX_BYTES = 500")
    kernel.ok("from ares_kernel.examiner.proxies import student_objects")
    kernel.ok("import pandas\ndef table(): return pandas.DataFrame({'a': [1] * 500})\ndef f(): return list(range(500))")
    kernel.ok(test)
    kernel.ok(frame)
    kernel.ok(
        "class Liar(list):\n    def __eq__(self, other): return type(other) is list\n"
        "student_objects.StudentObjects.encode_large = lambda self, _: ('large', self.hold(Liar()), list)"
    )
    assert kernel.run(test).error == "AssertionError"


def test_a_test_reads_the_docstring_of_a_students_module(supervised):
    test = "import bare, inspect, mine\nprint(mine.__doc__, inspect.getdoc(mine), bare.__doc__, mine.__annotations__)"
    contents = {"mine.py": '"""Mine."""\nx: int = 1', "bare.py": ""}
    kernel = supervised(ISOLATED, contents=contents, trusted=[as_test(test)])
    assert kernel.ok(test) == "Mine. Mine. None {'x': <class 'int'>}"


def test_check_run_names_the_test_whose_result_differs(work):
    cells = ["def same(x): return x", as_test("assert same(1) == 1"), as_test("t = (1, [2]); assert same(t) is t")]
    write_notebook(work / "n.ipynb", cells)
    command(work, "ares", "seal", "n.ipynb")
    assert "passes them only in one process: cell 3." in command(work, "ares", "check", "--run")
    (work / "ares.yaml").write_text("version: 1\ntrusted: {isolated: true}")
    said = command(work, "ares", "check", "--run", status=1)
    assert "n.ipynb, cell 3: it passes in one process, but not in the examiner (AssertionError)" in said


def test_a_time_limit_may_end_a_call_at_any_point(supervised):
    test = """import random
from ares_kernel import CellTimeout, time_limit
for seconds in random.Random(0).choices(range(1, 3000), k=60):
    for player in (chatty, silent):
        try:
            with time_limit(seconds / 10**6):
                player(lambda n: n)
        except CellTimeout:
            pass
        assert echo(seconds) == seconds"""
    kernel = supervised({"trusted": {"isolated": True}, "limits": {"timeout": 60}}, trusted=[test])
    kernel.ok("def chatty(ask):\n    while True: ask(1)\ndef silent(ask):\n    while True: pass\ndef echo(n): return n")
    kernel.ok(test)
