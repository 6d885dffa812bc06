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


def test_the_extension_refuses_to_pretend(start):
    shown = start("extension", ISOLATED).run("1")
    assert shown.error == "PolicyError" and "cannot isolate" in shown.text


def test_check_run_names_the_test_whose_result_differs(work):
    cells = ["def same(x): return x", as_test("assert same(1) == 1"), as_test("t = (1, [2]); assert same(t) is t")]
    write_notebook(work / "n.ipynb", cells)
    command(work, "ares", "seal", "n.ipynb")
    said = command(work, "ares", "check", "--run", status=1)
    assert (
        "test in cell 3: it passes in the student's process, but ends with AssertionError" in said
        and "cell 2" not in said
    )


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
