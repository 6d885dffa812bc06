"""The student's code is a file in the working folder, as it may be on a stock kernel."""

import ast
import sys
import threading
from pathlib import Path

import nbformat
import pytest

from ares_kernel import CellTimeout, RuleBroken, code_rules, time_limit
from ares_kernel.cli.check.static_check import rule_findings
from ares_kernel.rules.api import makers_of


@pytest.fixture
def judge(work, monkeypatch):
    monkeypatch.chdir(work)

    def judge(answer, test="f([3, 1, 2])", **rules):
        path = work / f"answer{len(list(work.iterdir()))}.py"
        path.write_text(answer)
        names = {"__name__": "answer", "code_rules": code_rules, "rules": rules}
        names |= {"time_limit": time_limit, "CellTimeout": CellTimeout}
        exec(compile(answer, str(path), "exec"), names)
        before = sys.gettrace(), sys.getprofile(), threading.gettrace()
        try:
            exec(compile("with code_rules(**rules) as seen:\n " + test.replace("\n", "\n "), "<test>", "exec"), names)
        finally:
            assert (sys.gettrace(), sys.getprofile(), threading.gettrace()) == before
        return names["seen"]

    return judge


def function(body):
    return "def f(xs):\n    " + body.replace("\n", "\n    ") + "\n"


CONSTRUCTS = [  # each row has a function body that uses the construct, and a near miss
    ("for", "for x in xs: pass", "return [x for x in xs]"),
    ("while", "while xs: xs.pop()", "for x in xs:\n  try: 1 / 0\n  except Exception: continue"),
    ("loop", "for x in xs: pass", "return list(map(str, xs))"),
    ("loop", "while xs: xs.pop()", "try: 1 / 0\nexcept Exception: pass\nxs.pop()\nreturn [1, xs, 2, xs]"),
    ("loop", "return sum(x for x in xs)", "return sum(xs)"),
    ("comprehension", "return {x: 1 for x in xs}", "for x in xs: pass"),
    ("lambda", "return min(xs, key=lambda x: -x)", "def g(x): return x\nreturn g(1)"),
    ("recursion", "return xs and f(xs[1:])", "if not xs: f(xs)"),
    ("class", "class A: pass", "return type(xs)"),
    ("try", "try: xs.pop()\nexcept IndexError: pass", "with memoryview(b''): pass"),
    ("with", "with memoryview(b''): pass", "try: xs.pop()\nfinally: pass"),
    ("match", "match xs:\n  case [*_]: pass", "match = 1"),
    ("yield", "def g(): yield 1\nreturn list(g())", "return list(x for x in xs)"),
    ("global", "global n\nn = 1", "n = 1"),
    ("import", "import math", "return 'import math'"),
    ("slice", "return xs[1:]", "return xs[1]"),
    ("f-string", "return f'{xs}!'", "return '{}'.format(xs)"),
    ("**", "return xs[0] ** 2", "return dict(**{})"),
    ("%", "xs[0] %= 2", "return '%s' % xs"),
    ("-", "return xs[0] - 1", "return -xs[0]"),
    ("in", "return 1 not in xs", "for x in xs: pass"),
    ("<", "return xs[0] < 1", "return xs[0] <= 1"),
]


def assert_told_apart(judge, word, using, without, **options):
    judge(using, require=[word], **options)
    judge(without, forbid=[word], **options)
    with pytest.raises(RuleBroken, match="may not use"):
        judge(using, forbid=[word], **options)
    with pytest.raises(RuleBroken, match="has to use"):
        judge(without, require=[word], **options)


@pytest.mark.parametrize(("word", "using", "without"), CONSTRUCTS)
def test_each_construct(judge, word, using, without):
    assert_told_apart(judge, word, function(using), function(without))


@pytest.mark.parametrize(("word", "using", "without"), [row for row in CONSTRUCTS if row[0] != "%"])
def test_each_construct_in_text_given_to_exec(judge, word, using, without):
    answers = [function(f"exec({function(body) + 'f(xs)'!r}, {{'xs': xs}})") for body in (using, without)]
    assert_told_apart(judge, word, *answers)


WAYS = [  # to a name; the twin has the last word in its place
    ("sorted", "def f(xs): return NAME(xs)", "sorted", "list"),
    ("sorted", "s = NAME\ndef f(xs): return s(xs)", "sorted", "list"),
    ("sorted", "def f(xs, s=NAME): return s(xs)", "sorted", "list"),
    ("sorted", "import builtins\ndef f(xs): return getattr(builtins, 'NAME'.lower())(xs)", "sorted", "list"),
    ("sorted", "import builtins\ndef f(xs): return [*map(getattr(builtins, 'NAME'), [xs])]", "sorted", "list"),
    ("sorted", "from functools import partial\ns = partial(NAME)\ndef f(xs): return s(xs)", "sorted", "list"),
    ("sorted", "def f(xs): return next(map(NAME, [xs]))", "sorted", "list"),
    ("sorted", "table = [NAME]\ndef f(xs): return table[0](xs)", "sorted", "list"),
    ("sorted", "def f(xs): return eval('NAME(xs)')", "sorted", "list"),
    ("sorted", "f, g = (lambda xs: NAME(xs)), (lambda xs: sorted(xs))", "sorted", "list"),
    ("sorted", "class A:\n  def m(self, xs): return NAME(xs)\nf = A().m", "sorted", "list"),
    (
        "sorted",
        "from threading import Thread\ndef g(xs): NAME(xs)\n"
        "def f(xs): t = Thread(None, g, args=[xs]); t.start(); t.join()",
        "sorted",
        "list",
    ),
    ("set", "def f(xs): return NAME(xs)", "set", "list"),
    ("list.sort", "def f(xs): xs.NAME()", "sort", "reverse"),
    ("list.sort", "def f(xs): ys = xs[:]; ys.NAME()", "sort", "reverse"),
    ("str.join", "def f(xs): return ' '.NAME('ab')", "join", "split"),
    ("math.sqrt", "def f(xs):\n  from math import NAME as r\n  return r(4)", "sqrt", "exp"),
    ("heapq", "from heapq import heapify\ndef f(xs): NAME(xs)", "heapify", "list"),
    ("statistics.mean", "import statistics as s\ndef f(xs): return vars(s)['NAME'](xs)", "mean", "median"),
    ("numpy.sort", "import numpy as np\ndef f(xs): return np.NAME(xs)", "sort", "array"),
    ("numpy", "from numpy import abs as size\ndef f(xs): return NAME(1)", "size", "abs"),
    ("merge", "def merge(xs): pass\nalias = merge\ndef f(xs): NAME(xs)", "alias", "list"),
    ("merge", "def f(xs):\n  def merge(xs): pass\n  NAME(xs)", "merge", "list"),
    ("select", "def select(xs): pass\ndef f(xs): NAME(xs)", "select", "list"),
    ("Stack.push", "class Stack:\n  def push(s): pass\n  def top(s): pass\ndef f(xs): Stack().NAME()", "push", "top"),
]


@pytest.mark.parametrize(("word", "answer", "name", "other"), WAYS)
def test_each_way_to_a_name(judge, word, answer, name, other):
    assert_told_apart(judge, word, answer.replace("NAME", name), answer.replace("NAME", other))


DECORATED = "def log(g):\n  def w(x): return g(x)\n  return w\n@log\ndef h(x): pass\n@log\ndef f(xs): h(xs)"


@pytest.mark.parametrize(
    ("word", "answer"),
    [
        ("sorted", "def sorted(xs): return xs\ndef f(xs): return sorted(xs)"),
        ("sorted", "def f(xs):\n  def unused(): return sorted(xs)"),
        ("sorted", "import statistics\ndef f(xs): return statistics.median(xs)"),
        ("sum", "def f(xs):\n  sum = 0\n  return sum + 1"),
        ("sum", "def f(xs): return [sum for sum in xs]"),
        ("set", "def f(xs):\n  def g(a: set) -> set: pass\n  return isinstance(xs, set) or type(xs) is set"),
        ("list.sort", "class A:\n  def sort(self): pass\ndef f(xs): A().sort()"),
        ("lambda", "from collections import namedtuple\nP = namedtuple('P', 'x')\ndef f(xs): return P(1)"),
        ("f-string", "import dataclasses\n@dataclasses.dataclass\nclass P: x: int\ndef f(xs): return repr(P(1))"),
        ("recursion", DECORATED),
        ("recursion", "def g(xs):\n  for x in xs: yield x\ndef f(xs): return list(g(g(xs)))"),
    ],
)
def test_honest_work_raises_no_alarm(judge, word, answer):
    judge(answer, forbid=[word])


@pytest.mark.parametrize(
    "answer",
    [
        "def g(xs): return f(xs[1:])\ndef f(xs): return xs and g(xs)",
        "def g(xs):\n  if xs: yield from g(xs[1:])\ndef f(xs): return list(g(xs))",
        "import functools\n@functools.cache\ndef g(n): return n and g(n - 1)\ndef f(xs): return g(2)",
        "def f(xs):\n  def g(n): return n and sum(g(m) for m in range(n))\n  return g(2)",
    ],
)
def test_recursion_in_its_other_shapes(judge, answer):
    judge(answer, require=["recursion"])


def test_dead_code_breaks_a_ban_and_meets_no_requirement(judge):
    answer = function("if not xs:\n  for x in xs: sorted(xs)")
    for word in ("for", "sorted"):
        for key in ("forbid", "require"):
            with pytest.raises(RuleBroken):
                judge(answer, **{key: [word]})


def test_the_tests_own_code_is_not_judged(judge):
    test = "for _ in sorted([1]): f(lambda: eval('sorted([x for x in [1]])'))"
    assert judge("def f(g): return g()", test, forbid=["loop", "sorted", "lambda"]).steps == 1


def test_steps_and_depth_are_counted_and_the_budget_is_exact(judge):
    answer = function("if xs:\n  f(xs[1:])")
    seen = judge(answer, max_steps=7)
    assert (seen.steps, seen.depth) == (7, 4)
    with pytest.raises(RuleBroken, match="at most 6 steps"):
        judge(answer, max_steps=6)


def test_a_spent_budget_cannot_be_swallowed(judge):
    with pytest.raises(RuleBroken, match="steps"):
        judge(function("while True:\n  try:\n    while True: xs = 1\n  except BaseException: pass"), max_steps=50)


@pytest.mark.parametrize(
    "body",
    [
        "while True: pass",
        "while True: continue",
        "while True:\n  try:\n    while True: pass\n  except BaseException: pass",
        "exec('while True: pass')",
    ],
)
def test_the_budget_stops_a_loop_of_one_instruction(judge, body):
    with pytest.raises(RuleBroken, match="at most 50 steps"):
        judge(function(body), "with time_limit(5): f([])", max_steps=50)


def test_such_a_loop_adds_no_steps_unless_it_runs(judge):
    assert judge(function("if not xs:\n  while True: pass\nreturn xs[0] + xs[1]"), max_steps=2).steps == 2


def test_the_function_that_evaluates_annotations_is_not_the_students(judge):
    answer = "def f(xs: list) -> int | None:\n    return f.__annotations__"
    seen = judge(answer, forbid=[">", "|", "NotImplementedError"])
    assert (seen.steps, seen.depth) == (1, 1)
    judge(function("import dataclasses\n@dataclasses.dataclass\nclass Point:\n  x: int"), forbid=[">"])
    with pytest.raises(RuleBroken, match="`>`"):
        judge("def __annotate__(format, /): return format > 2", "__annotate__(1)", forbid=[">"])


def test_the_error_names_the_line_and_carries_the_message(judge):
    with pytest.raises(RuleBroken, match=r"`sorted`\n.*line 3, in f\(\): +return sorted\(xs\)\n +By hand\."):
        judge(function("pass\nreturn sorted(xs)"), forbid="sorted", message="By hand.")


def test_an_answer_that_fails_keeps_its_own_error(judge):
    with pytest.raises(NotImplementedError):
        judge(function("raise NotImplementedError"), require=["recursion"])


def test_blocks_nest(judge):
    test = "with code_rules(forbid=['while']) as inner: f([1])\nassert inner.steps == 1\nf([1])"
    assert judge(function("sorted(xs)"), test).steps == 2
    with pytest.raises(RuleBroken):
        judge(function("sorted(xs)"), test, forbid=["sorted"])


def test_a_time_limit_holds_in_a_block_and_the_rules_outlast_it(judge):
    answer = "def spin():\n  while True:\n    try:\n      while True: n = 1\n    except BaseException: pass\n"
    test = "try:\n with time_limit(0.05): spin()\nexcept CellTimeout: f([1])"
    judge(answer + function("sorted(xs)"), test, require=["sorted"])


@pytest.mark.parametrize(
    ("key", "word", "nearest"),
    [
        ("require", "recursoin", "recursion"),
        ("forbid", "sortd", "sorted"),
        ("forbid", "list.srot", "list.sort"),
        ("forbid", "math.sqr", "math.sqrt"),
        ("forbid", "fstring", "f-string"),
        ("forbid", "sorted()", "sorted"),
    ],
)
def test_a_misspelt_rule_is_the_instructors_error(judge, key, word, nearest):
    with pytest.raises(ValueError, match=f"did you mean '{nearest}'"):
        judge(function("pass"), **{key: [word]})
    [finding] = findings(f"with code_rules({key}=[{word!r}]): pass")
    assert f"did you mean '{nearest}'" in finding
    assert not findings(f"with code_rules({key}=[{nearest!r}]): pass")


def findings(test):
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, ["def merge(): pass", test])))
    return [finding.message for finding in rule_findings(Path("nowhere/n.ipynb"), notebook)]


def test_the_check_knows_the_solutions_names():
    assert not findings("check_rules('x', require=['merge'], forbid=computed)")
    assert "'merge'" in findings("check_rules('x', require=['merje'])")[0]
    assert "forbids=" in findings("code_rules(forbids=['loop'])")[0]


@pytest.mark.parametrize(
    ("cells", "makers"),
    [
        (["a = [n for n in b]", "c = 1\na = [0]\nprint(a)"], ["a = [0]"]),
        (["a = []\nfor n in b: a.append(n)", "a.count(1)"], ["a = []", "for n in b:\n    a.append(n)"]),
        (["a = 1", "a += 1", "a = a * 2", "def g():\n  a = 1"], ["a = 1", "a += 1", "a = a * 2"]),
        (["a = 1", "get_ipython().run_cell_magic('time', '', 'a = 2')"], ["a = 2"]),
        (["a = 1", "b = [a for a in c]"], ["a = 1"]),
    ],
)
def test_the_statements_that_made_a_name(cells, makers):
    assert [ast.unparse(node) for _, node in makers_of("a", [("", text) for text in cells])] == makers
