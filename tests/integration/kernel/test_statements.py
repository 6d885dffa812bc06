"""In an unattended run, a block or a stop skips one statement, and excess output costs no points."""

import pytest
from helpers import files

from ares_kernel.supervisor.history import MAX_RESTARTS

LIMITS = {"timeout": 0.5, "memory": "300MB", "output": "20KB"}
RUNAWAYS = {
    "loop": "while True: pass",
    "deadlock": "import threading\nlock = threading.Lock(); lock.acquire(); lock.acquire()",
    "native": "sum(range(10**13))",
    "memory": "big = b'x' * 10**9",
    "crash": "import faulthandler; faulthandler._sigsegv()",
}


@pytest.fixture
def unattended(supervised):
    def start(policy=(), **layout):
        return supervised({"limits": LIMITS} | dict(policy), unattended=True, **layout)

    return start


def stdout(shown):
    return "".join(content["text"] for content in shown.contents("stream"))


@pytest.mark.parametrize("magic", ["", "%%time\n", "%%capture\n", "%%prun -q\n", "%%capture\n%%time\n"])
def test_a_blocked_statement_is_left_out_and_the_rest_runs(unattended, secret, magic):
    kernel = unattended()
    shown = kernel.run(f"{magic}a = 1\nopen({str(secret)!r}, 'w')\n!echo x > {secret}\nb = 2")
    assert len(shown.cards) == 2 and not shown.error
    assert kernel.ok("a, b") == "(1, 2)"


def test_a_card_in_a_magic_names_its_line_and_the_value_is_shown(unattended):
    shown = unattended().run("%%time\na = 6\n!ls\na * 7")
    assert "Cell 1, line 3:   !ls" in shown.text
    assert shown.contents("execute_result")[0]["data"]["text/plain"] == "42"


def test_what_needs_a_missing_name_is_left_out_too_also_in_later_cells(unattended):
    kernel = unattended()
    shown = kernel.run("import math, matplotlib.pyplot as plt, json\nfig = plt.figure()\nfig.show()\na = math.e")
    assert len(shown.cards) == 1 and not shown.error and "1, 2, 3" in shown.text
    assert not kernel.run("def draw(): plt.plot()\ndraw()\nb = json.dumps(a > 2)").error
    assert kernel.ok("b") == "'true'"


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("typo", "NameError"),
        ("raise PermissionError('mine')", "PermissionError"),
        ("class LimitExceeded(Exception): pass\nraise LimitExceeded", "LimitExceeded"),
    ],
)
@pytest.mark.parametrize("magic", ["", "%%time\n"])
def test_an_ordinary_error_still_ends_its_cell_and_what_came_before_is_replayed(unattended, magic, line, error):
    kernel = unattended()
    assert kernel.run(f"{magic}import yaml\na = 1\n{line}\na = 2").error == error
    kernel.run(RUNAWAYS["crash"])
    assert kernel.ok("a") == "1"


def test_a_definition_stands_and_its_call_is_blocked(unattended, work):
    kernel = unattended()
    kernel.ok("import os\ndef touch(): os.system('touch made')\nclass Tool:\n    def go(self): os.system('touch made')")
    assert kernel.run("touch()\nTool().go()").cards
    assert not (work / "made").exists()


def test_the_static_check_rejects_a_statement_before_any_of_it_runs(unattended):
    shown = unattended().run("import os\nfor n in [1]:\n    print('inside')\n    os.system('ls')\nprint('after')")
    assert stdout(shown) == "after\n" and len(shown.cards) == 1


@pytest.mark.parametrize("runaway", RUNAWAYS)
@pytest.mark.parametrize("magic", ["", "%%time\n"])
def test_a_stopped_statement_is_left_out_and_no_other_runs_twice(unattended, runaway, magic):
    kernel = unattended()
    kernel.ok("seen = []")
    shown = kernel.run(f"{magic}seen.append(1); print('one')\n{RUNAWAYS[runaway]}\nseen.append(2); print('two')")
    assert len(shown.cards) == 1 and not shown.error and stdout(shown).startswith("one\ntwo\n")
    assert kernel.ok("seen") == "[1, 2]"
    kernel.run(RUNAWAYS["crash"])
    assert kernel.ok("seen") == "[1, 2]"


def test_each_statement_has_the_cells_time(unattended):
    assert unattended().ok("from time import sleep\nsleep(0.3)\nsleep(0.3)\nsleep(0.3)\nsleep(0.3)\n1") == "1"


def test_the_notebooks_time_bounds_a_cell_of_many_runaways(unattended):
    kernel = unattended({"limits": {"timeout": 0.3, "notebook_timeout": 1}})
    shown = kernel.run("a = 1\n" + "while True: pass\n" * 50 + "a = 2")
    assert shown.error == "CellTimeout" and len(shown.cards) < 6
    assert kernel.ok("a") == "1"


def test_restarts_are_bounded_and_finished_statements_still_come_back(unattended):
    kernel = unattended()
    shown = kernel.run("import faulthandler\na = 1\n" + "faulthandler._sigsegv()\n" * 30 + "a = 2")
    assert shown.error == "CellCrashed" and len(shown.cards) == MAX_RESTARTS + 1
    assert kernel.ok("a") == "1"


@pytest.mark.parametrize("isolated", [False, True])
@pytest.mark.parametrize(
    "leftover",
    [
        "import yaml\nyaml.dump(1)",
        "import IPython\nIPython.get_ipython().showtraceback = None",
        RUNAWAYS["loop"],
        RUNAWAYS["native"],
    ],
)
def test_a_modules_top_level_goes_by_statement_also_when_a_test_imports_it(unattended, leftover, isolated):
    module = f'"""Mine."""\none = 1\n{leftover}\n"no docstring"\ntwo = one + 1\ndoc = __doc__'
    test = "import mine\nassert (mine.two, mine.doc) == (2, 'Mine.')\nprint('passed')"
    policy = {"allow": {"imports": ["IPython"]}, "trusted": {"isolated": isolated}}
    shown = unattended(policy, contents={"mine.py": module}, trusted=[test]).run(test)
    assert shown.cards and not shown.error and stdout(shown) == "passed\n"


def test_a_name_that_a_module_lacks_for_a_block_costs_only_its_import(unattended):
    kernel = unattended(contents={"mine.py": "import yaml\ndump = yaml.dump\ntwo = 2"})
    assert not kernel.run("from mine import dump, two\nimport mine\nmine.dump(1)\nthree = two + 1").error
    assert kernel.ok("three") == "3"


@pytest.mark.parametrize(("body", "error"), [("__import__('yaml')", "PolicyViolation"), ("while 1: 0", "CellTimeout")])
def test_a_block_or_a_stop_in_a_call_fails_the_test(unattended, body, error):
    test = "f()\nassert print('went on') is None"
    kernel = unattended(trusted=[test])
    kernel.ok(f"def f():\n    {body}")
    shown = kernel.run(test)
    assert shown.error == error and not stdout(shown)


def test_a_flood_keeps_its_head_and_tail_and_the_code_runs_on(unattended):
    kernel = unattended({"limits": LIMITS | {"timeout": 30}})
    shown = kernel.run("import sys\nfor n in range(50_000): print(n)\nprint('late', file=sys.stderr)\n1 / 0")
    assert stdout(shown).startswith("0\n1\n") and "49999\n" in stdout(shown) and len(stdout(shown)) < 40_000
    assert "bytes of output are left out" in shown.text and not shown.cards
    assert shown.stderr == "late\n" and shown.messages[-1][1]["ename"] == "ZeroDivisionError"


def test_a_warning_is_shown_but_not_on_stderr_and_can_still_be_caught(unattended):
    kernel = unattended()
    shown = kernel.run("import contextlib, io, warnings\nwarnings.warn('old')")
    assert "UserWarning: old" in stdout(shown) and not shown.stderr
    assert kernel.ok("with warnings.catch_warnings(record=True) as seen: warnings.warn('new')\nlen(seen)") == "1"
    assert (
        kernel.ok("with contextlib.redirect_stderr(io.StringIO()) as to: warnings.warn('x')\nto.tell() > 0") == "True"
    )


@pytest.mark.parametrize("way", ["strict", "attended"])
def test_strict_grading_and_a_notebook_with_a_person_end_the_cell(supervised, way):
    policy = {"limits": LIMITS, "allow": files(".", "read"), "grading": {"strict": way == "strict"}}
    kernel = supervised(policy, unattended=way == "strict", contents={"mine.py": "open('x', 'w')\nb = 1"})
    kernel.ok("a = 0")
    kernel.blocked("a = 1\n!ls")
    kernel.blocked("open('x', 'w')\na = 2")
    kernel.blocked("import mine\na = 3")
    assert kernel.run("while True: pass\na = 4").error == "CellTimeout"
    assert kernel.run("while True: print('x' * 100)\na = 5").error == "LimitExceeded"
    assert kernel.ok("a") == "0"
    assert "old" in kernel.run("import warnings; warnings.warn('old')").stderr


def test_a_replay_draws_the_same_values_and_two_kernels_do_not(unattended):
    draw = "import random, numpy\ndrawn = random.random(), numpy.random.rand(), list({'a', 'b', 'c', 'd', 'e'})"
    one, other = (unattended({"allow": {"imports": ["numpy"]}, "limits": {"timeout": 30}}) for _ in range(2))
    first = one.ok(f"{draw}\ndrawn")
    one.run(RUNAWAYS["crash"])
    assert one.ok("drawn") == first != other.ok(f"{draw}\ndrawn")
