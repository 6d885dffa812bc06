"""`run_cell` gives the same results in every way of running a notebook."""

import contextlib
import re

import nbformat
import pytest
from courses import graded
from helpers import Kernel, files, lay_out, write_notebook

from ares_kernel.supervisor.frontend import RunMode
from ares_kernel.supervisor.notebook_run import NotebookRun

SETUP = """from getpass import getpass
import matplotlib.pyplot as plt
from ares_kernel import run_cell, code_rules, time_limit, RuleBroken, CellTimeout
def fails(kind, *args, **options):
    try: run_cell(*args, **options)
    except kind as error: return str(error)
    raise AssertionError("it did not fail")
prices = [1, 2, 3]"""
# Each answer with its test.
CASES = [
    (
        "w = float(input('Width: '))\npin = getpass()\nimport sys\nprint('Area:', w * int(sys.stdin.readline()))",
        "run = run_cell(input=[2.5, 'x', 4])\nassert run.output == 'Area: 10.0\\n' and run.numbers == [10]\n"
        "assert run.prompts == ['Width: ', 'Password: '] and run.variables['pin'] == 'x'\n"
        "assert 'more input' in fails(AssertionError, 'answer0', input=[1])\n"
        "assert 'abc' in fails(ValueError, input=['abc']) and 'nothing' in fails(LookupError, 'nothing')",
    ),
    (
        "%%time\nrate, other = 0.5, 1\ndef gross(): return sum(prices) * (other + rate)\ntotal = gross()\ntotal",
        "run = run_cell(given={'prices': [10, 10], 'rate': 0.25})\n"
        "assert run.value == run.variables['total'] == 25 and not run.output\nassert total == 9 and len(prices) == 3",
    ),
    (
        "while 'spin' in globals():\n    try: input('Again: ') if spin else None\n    except: pass\n"
        "xs = sorted([2, 1])",
        "assert 'more input' in fails(AssertionError, given={'spin': True})\n"
        "try:\n    with time_limit(0.3): run_cell(given={'spin': False})\nexcept CellTimeout: pass\n"
        "else: assert False\ntry:\n    with code_rules(forbid=['sorted']): run_cell()\nexcept RuleBroken: pass\n"
        "else: assert False\nassert run_cell().variables['xs'] == [1, 2]",
    ),
    (
        "plt.plot([1, 4]); plt.title('shown'); plt.show()\nplt.figure(); plt.title('open')\n"
        "%precision 3\nif 'end' in dir(): exit()",
        "run = run_cell(given={'end': 1})\n"
        "assert [each.axes[0].get_title() for each in run.figures] == ['shown', 'open']",
    ),
]
FAILING = [
    ("n = int(input('Number: '))\nprint('Half:', 10 / n)", "assert run_cell(input=[5]).numbers == [3]"),
    ("pass", "run_cell('answer4', input=[0])"),
    ("pass", "### BEGIN HIDDEN TESTS\nassert run_cell('answer4', input=[777]).numbers == [3]\n### END HIDDEN TESTS"),
]
POLICY = {"allow": files(".", "read") | {"imports": ["matplotlib"]}, "limits": {"timeout": 30}}


def cells_for(cases):
    cells = [graded(SETUP, "setup")]
    for number, (answer, test) in enumerate(cases):
        cells += [graded(answer, f"answer{number}", solution=True), graded(test, f"test{number}", 1)]
    return cells


def check(texts):
    """`texts` has what each test has shown, with any error."""
    *passing, wrong, broken, hidden = (re.sub(r"\x1b\[[\d;]*m", "", text) for text in texts)
    assert passing == [""] * len(CASES)
    assert "AssertionError" in wrong and "Number: 5\n  Half: 2.0" in wrong
    assert "ZeroDivisionError" in broken and "----> 2 print('Half:'" in broken and "Number: 0" in broken
    assert "AssertionError" in hidden and "Number:" not in hidden


def text_of(outputs):
    parts = [[*each.get("traceback", []), each.get("data", {}).get("text/plain", "")] for each in outputs]
    return "".join("\n".join(part) for part in parts)


@pytest.mark.parametrize("isolated", [False, True])
def test_in_a_batch_run(work, starter, isolated):
    cells = cells_for([*CASES, *FAILING])
    config = lay_out(work, POLICY | {"trusted": {"isolated": isolated}}, trusted=cells)
    notebook = nbformat.v4.new_notebook(cells=cells)
    runs = list(NotebookRun(notebook, config, starter, RunMode(unattended=True)).cells())
    assert not any(run.cards for run in runs if not run.is_test)
    check([text_of(each.outputs) for each in notebook.cells[2::2]])


@pytest.mark.parametrize("mode", ["kernel", "extension", "stock"])
def test_in_a_live_notebook(work, mode):
    cells = cells_for([*CASES, *FAILING])
    write_notebook(work / "n.ipynb", cells)
    lay_out(work, POLICY | {"allow": {"imports": ["matplotlib"]}}, trusted=cells)
    with contextlib.closing(Kernel(work, mode)) as kernel:

        def run(each, text=None):
            kernel.client.session.metadata = {"cellId": each.id, **each.metadata}
            shown = kernel.run(text or each.source)
            return text_of(shown.contents("error", "display_data"))

        run(cells[0])
        assert "Run your answer cell first" in run(cells[2])
        texts = [run(each) for each in cells[1:]]
        check(texts[1::2])
        run(cells[-6], "print(3)")  # not saved
        assert run(cells[-5]) == ""


def test_a_blocked_statement_is_skipped_only_in_grading_and_a_flood_ends(work, starter, secret):
    answer = (
        f"found = 'old'\nfound = open({str(secret)!r}).read()\nprint(found)\nprint(10)\nwhile loud: print('x' * 999)"
    )
    test = "run = run_cell(given={'loud': 0})\nassert run.output == '10\\n' and 'found' not in run.variables"
    cells = cells_for(
        [(answer, test), ("pass", "assert 'printed more' in fails(AssertionError, 'answer0', given={'loud': 1})")]
    )
    for strict, errors in ((False, [None, None]), (True, ["PolicyViolation"] * 2)):
        config = lay_out(work, POLICY | {"grading": {"strict": strict}}, trusted=cells)
        run = NotebookRun(nbformat.v4.new_notebook(cells=cells), config, starter, RunMode(unattended=True))
        assert [each.result.error for each in run.cells() if each.is_test] == errors


@pytest.mark.parametrize("mode", ["kernel", "extension"])
def test_a_failed_test_shows_what_it_set_and_read(work, mode):
    test = "assert run_cell(given={'prices': [4, 5]}).variables['total'] == 9"
    setup, answer, test = cells = cells_for([("prices = [1]\ntotal = max(prices)", test)])
    write_notebook(work / "n.ipynb", cells)
    lay_out(work, POLICY | {"allow": {"imports": ["matplotlib"]}}, trusted=cells)
    with contextlib.closing(Kernel(work, mode)) as kernel:

        def run(each, text=None):
            kernel.client.session.metadata = {"cellId": each.id, **each.metadata}
            return text_of(kernel.run(text or each.source).contents("error", "display_data"))

        run(setup), run(answer)
        shown = run(test)
        assert "prices = [4, 5]" in shown and "total = 5" in shown
        assert "printed nothing" not in shown and "edited" not in shown

        answer.source = "prices = [1]\ntotl = sum(prices)"
        write_notebook(work / "n.ipynb", cells)
        assert "You have edited your cell since it last ran" in run(test)
        run(answer, "del total"), run(answer)
        assert "did not define the variable" in run(test)
