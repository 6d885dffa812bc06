"""An isolated test sees what it would see in one process."""

import contextlib
import io
import random

import pytest
from helpers import cell, files

POLICY = {"allow": files(".", "read") | {"imports": ["*"]}, "trusted": {"isolated": True}}

HELPERS = """import hashlib
import numpy as np, pandas as pd
def make(kind, size):
    if kind == "list": return list(range(size))
    if kind == "nested": return [[n] for n in range(min(size, 300))]
    if kind == "dict": return dict.fromkeys(range(size), 0)
    if kind == "array": return np.arange(2.0 * size).reshape(size, 2)
    return pd.DataFrame({"a": np.arange(size), "b": 0.5})
def change(value, number):
    if isinstance(value, pd.DataFrame): value.loc[0, "a"] = number
    elif isinstance(value, np.ndarray): value.flat[-1] = number
    elif isinstance(value, dict): value[number] = number
    elif isinstance(value[0], list): value[0].append(number)
    else: value.insert(0, number)
def part(value, how):
    if isinstance(value, np.ndarray): return [value[::-1], value.T, value[len(value) // 2 :], value.ravel()][how]
    return value[0] if isinstance(value, list) and isinstance(value[0], list) else value
def digest(value):
    if isinstance(value, pd.DataFrame | np.ndarray): data = np.asarray(value).tobytes()
    else: data = repr(value).encode()
    return hashlib.md5(data).hexdigest()[:6]"""
ANSWER = """kept = {}
def keep(key, value): kept[key] = value
def keep_new(key, kind, size): kept[key] = make(kind, size)
def give(key): return kept[key]
def give_part(value, how): return part(value, how)
def change_kept(key, number): change(kept[key], number)
def look(): return [digest(value) for value in kept.values()]"""


def as_test(text):
    made = cell(text)
    made.metadata.nbgrader = {"grade": True}
    return made


def as_set_up(text):
    made = cell(text)
    made.metadata.nbgrader = {"locked": True}
    return made


def random_program(rng):
    """Two test cells, with a cell of the student's between them. The tests print all that both sides see."""

    def new():
        kind = rng.choice(["list", "nested", "dict", "array", "array", "frame"])
        return f"{kind!r}, {rng.choice([1, 4, 60, 3000, 30_000])}"

    def step(number):
        mine, other, key = rng.choice("ab"), rng.choice("ab"), rng.randrange(2)
        return rng.choice(
            [
                f"keep({key}, {mine})",
                f"keep({key}, part({mine}, {rng.randrange(4)}))",
                f"keep({key}, [{mine}, {other}][0]); keep({1 - key}, {other})",
                f"{mine} = give({key})",
                f"{mine} = give_part({other}, {rng.randrange(4)})",
                f"change({mine}, {number})",
                f"change_kept({key}, {number})",
                f"change_kept({key}, {number})",
            ]
        )

    def lines(first):
        return [f"{step(first + n)}; print(digest(a), digest(b), look(), a is give(0))" for n in range(6)]

    start = f"a, b = make({new()}), make({new()}); keep_new(0, {new()}); keep(1, a)"
    return "\n".join([start, *lines(100)]), f"change_kept({rng.randrange(2)}, 150)", "\n".join(lines(200))


def test_shared_values_behave_as_in_one_process(supervised):
    rng = random.Random(20)
    programs = [random_program(rng) for _ in range(30)]
    tests = [as_test(text) for first, _, second in programs for text in (first, second)]
    kernel = supervised(POLICY, trusted=[as_set_up(HELPERS), *tests], solution=[ANSWER])
    kernel.ok(HELPERS)
    kernel.ok(ANSWER)
    namespace = {}
    exec(f"{HELPERS}\n{ANSWER}", namespace)
    for program in programs:
        for text in program:
            with contextlib.redirect_stdout(io.StringIO()) as expected:
                exec(text, namespace)
            printed = kernel.ok(text)
            assert printed.split() == expected.getvalue().split(), "\n\n".join(program)


@pytest.fixture
def run(supervised):
    """Runs cells in order, and returns the kernel. Those that begin with `#test` or `#setup` are the instructor's."""

    def run(*texts, solution=(), last_may_fail=False):
        trusted = [(as_test if t.startswith("#test") else as_set_up)(t) for t in texts if t.startswith("#")]
        kernel = supervised(POLICY, trusted=trusted, solution=solution)
        for text in texts[:-1]:
            kernel.ok(text)
        (kernel.run if last_may_fail else kernel.ok)(texts[-1])
        return kernel

    return run


def hidden(text):
    return f"### BEGIN HIDDEN TESTS\n{text}\n### END HIDDEN TESTS\n"


CASES = {
    "a function reads a visible variable": [
        "def f(xs): return sample[0] + g(1)",
        "#test\ng = lambda n: n\nfor sample in ([1], [2]): assert f(sample) == sample[0] + 1",
    ],
    "a later cell reads one": ["#test\nsample, n = [3], 1", "n += 1\nassert sample == [3] and n == 2"],
    "a method reads the test's object": [
        "class Account:\n    balance = 5\n    def get(self): return account.balance",
        "#test\naccount = Account()\nassert account.get() == 5",
    ],
    "a hidden part passes a visible name to the answer": [
        "def f(xs): return sample[0]",
        "#test\nsample = [1]\nassert f(sample) == 1\n" + hidden("sample = [2]\nassert f(sample) == 2"),
    ],
    "the student's own later value wins in the student's code": [
        "#test\nrate = 1",
        "rate = 2\ndef f(): return rate",
        "#test\nassert f() == 2",
    ],
    "a seed lasts through later cells": [
        "#test\nimport random\nrandom.seed(1); random.random()",
        "import random\nsecond = random.random()\ndef roll(): return random.random()",
        "#test\nr = random.Random(1); r.random()\n"
        "assert [second, random.random(), roll()] == [r.random() for n in 'abc']",
    ],
    "a seed in a set-up cell is shared too": [
        "#setup\nimport numpy as np\nnp.random.seed(1)",
        "first = np.random.random()",
        "#test\nassert [first, np.random.random()] == list(np.random.RandomState(1).random_sample(2))",
    ],
    "a returned view stays a view": [
        "def tail(a): return a[1:]\ndef both(a): b = a.copy(); return b[:2], b",
        "#test\nimport numpy as np\na = np.zeros((300, 300)); v = tail(a); v[0] = 1\n"
        "assert a[1, 0] == 1 and np.shares_memory(a, v) and np.shares_memory(*both(a))",
    ],
    "a read-only array stays so": [
        "def spoil(a): a[0] = 1",
        "#test\nimport numpy as np, pytest\na = np.zeros(2); a.flags.writeable = False\n"
        "with pytest.raises(ValueError): spoil(a)",
    ],
    "the history of inputs and outputs": [
        "[1, 2]",
        "#test\nassert _ == _1 == Out[1] == [1, 2] and In[-2] == _i == '[1, 2]'\n5",
        "'new'",
        "#test\nassert (_, __) == ('new', [1, 2])",
    ],
    "a patch ends with its block": [
        "#setup\nfrom unittest import mock\ndef helper(): return 1",
        "def f(): return helper(), getattr(open, 'return_value', None)\nbefore = helper, open",
        "#test\nwith mock.patch('__main__.helper', lambda: 2), mock.patch('__main__.open', return_value=3):\n"
        "    assert f() == (2, 3)\nassert f() == (1, None)",
        "assert (helper, open) == before",
    ],
    "a thread waits in the student's code": [
        "import queue\ninbox = queue.Queue()\ndef get(): return inbox.get()\ndef put(n): inbox.put(n)",
        "#test\nimport threading, time\ngot = []\n"
        "threads = [threading.Thread(target=lambda: got.append(get())) for n in range(3)]\n"
        "for t in threads: t.start()\ntime.sleep(0.1)\nfor n in range(3): put(n)\nfor t in threads: t.join()\n"
        "assert sorted(got) == [0, 1, 2]",
    ],
    "a callback fires after its call, and after its cell": [
        "import threading\ndef later(f, seconds): threading.Timer(seconds, f).start()",
        "#test\nimport threading\nsoon, late = threading.Event(), threading.Event()\n"
        "later(lambda: soon.set(), 0.01); later(lambda: late.set(), 1); assert soon.wait(10)",
        "#test\nassert late.wait(10)",
    ],
    "only Python code takes a proxy for a native type": [
        "import array, functools\nitems = array.array('i')\ndef f(): pass",
        "#test\nimport array, builtins, inspect\nassert isinstance(items, array.array) and inspect.isfunction(f)\n"
        "assert not type.__instancecheck__(array.array, items)",
    ],
}


@pytest.mark.parametrize("name", CASES)
def test_two_processes_behave_like_one(run, name, monkeypatch):
    monkeypatch.setitem(POLICY["allow"], "threads", [{"class": "*", "count": 5}])
    run(*CASES[name], solution=["def f(xs): ..."])


@pytest.mark.parametrize(
    "tests",
    [
        [hidden("expected = 7\nassert f() == expected")],
        ["expected = 1\n" + hidden("expected = 7\nassert f() == expected")],
        ["expected = 1\nf()", hidden("expected = 7\nassert f() == expected")],
        ["expected = [1]\nf()", hidden("expected.append(7)\nassert 7 in f()")],
        [hidden("expected = 7"), "f()\nexpected = 1"],
    ],
)
def test_what_a_hidden_part_binds_or_changes_stays_hidden(run, tests):
    kernel = run("def f(): return expected", *(f"#test\n{text}" for text in tests), last_may_fail=True)
    assert kernel.shown.error == "NameError"


def test_the_students_code_cannot_change_a_visible_variable_for_the_tests(run):
    answer = "def f():\n    global tolerance\n    tolerance += 99\n    cases.clear()"
    run(answer, "#test\ntolerance, cases = 1, [1]\nf()\nassert (tolerance, cases) == (1, [1])")


def test_an_unseeded_generator_stays_secret(run):
    answer = "import random\ndef guess(): return random.random()"
    test = "#test\nimport random, numpy\nnumpy.random.seed(1)\nr = random.Random(); r.setstate(random._inst.getstate())"
    run(answer, f"{test}\nassert guess() != r.random()")


def test_an_error_in_the_answer_has_one_ordinary_traceback(run):
    kernel = run("def inner(n):\n    return 1 / n\ndef f(): return inner(0)", "#test\nf()", last_may_fail=True)
    traceback = kernel.shown.traceback
    assert traceback.count("Traceback") == 1 and "direct cause" not in traceback and "ares_kernel" not in traceback
    places = ["Cell In[2], line 2", "Cell In[1], line 3, in f()", "Cell In[1], line 2, in inner(n)", "> 2     return"]
    assert [traceback.rindex(place) for place in places] == sorted(map(traceback.rindex, places))


def test_many_calls_beside_a_large_value_finish_and_a_change_arrives_by_the_next_test(run):
    answer = "def keep(xs): global kept; kept = xs\ndef step(n):\n    if n == 900: kept[0] = -1"
    run(
        answer, "#test\nxs = list(range(500_000)); keep(xs)\nfor n in range(1000): step(n)", "#test\nassert xs[0] == -1"
    )
