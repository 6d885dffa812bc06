"""One kernel for each way in which rules run."""

import re

import pytest
from helpers import PROJECT, cell, command, write_notebook

HELPER = (
    "from ares_kernel import CellTimeout, check_rules, code_rules, time_limit\n"
    "def checked(xs):\n    for x in sorted(xs): pass\n    return xs"
)
ORDER = "with code_rules(forbid=['sorted', 'for'], message='By hand.'):\n    assert order(checked([2, 1])) == [1, 2]"
BUDGET = "with code_rules(max_steps=50) as seen:\n    assert order([2, 1])\nprint(seen.steps, seen.depth)"
TIMED = (
    "with code_rules(require=['sorted']):\n    try:\n        with time_limit(0.2): spin()\n"
    "    except CellTimeout:\n        assert order([2, 1])"
)
SQUARES = "assert squares\ncheck_rules('squares', require=['comprehension'], forbid=['for'])"
MISSPELT = "with code_rules(require=['recursoin']):\n    assert order([1])"
MINE = "def order(xs):\n    return sorted(xs)\n"
SPIN = (
    "def spin(xs=()):\n    while True:\n        try:\n            while True: n = 1\n        except BaseException: pass"
)


def broken(kernel, test):
    shown = kernel.run(test)
    assert shown.error == "RuleBroken" and not shown.cards and not shown.stderr, shown.text + shown.traceback
    return shown.text


@pytest.mark.parametrize("way", ["kernel", "isolated", "extension", "stock"])
def test_rules_give_one_verdict(way, start, supervised):
    policy = {"trusted": {"isolated": way == "isolated"}, "limits": {"timeout": 20}}
    layout = {"trusted": [HELPER, ORDER, BUDGET, TIMED, SQUARES, MISSPELT], "contents": {"mine.py": MINE}}
    kernel = start(way, policy, **layout) if way in ("extension", "stock") else supervised(policy, **layout)
    kernel.ok(HELPER)

    kernel.ok("def order(xs): return checked([min(xs), max(xs)])")
    kernel.ok(ORDER)
    assert kernel.ok(BUDGET) == "1 1"
    assert "did you mean 'recursion'" in kernel.run(MISSPELT).text
    kernel.ok("def order(xs):\n    try: return eval('sorted(xs)')\n    except BaseException: return [1, 2]")
    assert re.search(r"`sorted`\n.*Cell \d+, line 2, in order\(\): +try: .*\n +By hand\.", broken(kernel, ORDER))
    kernel.ok("from mine import order")
    assert "mine.py, line 2" in broken(kernel, ORDER)

    kernel.ok(SPIN)
    kernel.ok(TIMED)
    kernel.ok("order = spin")
    assert "at most 50 steps" in broken(kernel, BUDGET)

    kernel.ok("squares = [n * n for n in range(3)]")
    kernel.ok(SQUARES)
    kernel.ok("squares = []\nfor n in range(3): squares.append(n * n)")
    assert "for n in range(3)" in broken(kernel, SQUARES)
    kernel.ok("squares = [n * n for n in range(3)]")
    kernel.ok(SQUARES)


def test_a_cells_timeout_stops_code_under_a_rule(supervised):
    endless = "from ares_kernel import code_rules\nwith code_rules(forbid=['for']):\n    assert order([1])"
    kernel = supervised({"limits": {"timeout": 1}}, trusted=[endless])
    kernel.ok(f"{SPIN}\norder = spin")
    assert kernel.run(endless).error == "CellTimeout"
    kernel.ok("def order(xs): return xs")
    kernel.ok(endless)


def test_the_manuals_recipes_pass_the_check_and_run(work):
    page = (PROJECT / "docs/reference/code-rules.md").read_text()
    blocks = re.findall(r"^```python\n(.*?)^```", page, re.S | re.M)
    recipes = re.findall(r"\| `(code_rules\(.*\))` \|", page)
    cells = [cell(block, "ares-trusted") if "_rules(" in block else block for block in blocks]
    (work / "ares.yaml").write_text("version: 1\ntrusted: {isolated: true}")
    notebook = write_notebook(work / "n.ipynb", [*cells, cell("\n".join(recipes), "ares-trusted")])
    command(work, "ares", "seal", "n.ipynb")
    command(work, "ares", "run", "n.ipynb")
    notebook.write_text(notebook.read_text().replace("list.sort", "list.srot"))
    command(work, "ares", "seal", "n.ipynb")
    said = command(work, "ares", "check", status=1)
    assert set(re.findall(r"the rule '(.*?)'", said)) == {"list.srot"}
