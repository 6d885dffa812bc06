"""After `%ares restore`, everything is as it was before the kill, or is named."""

import ast
import random
import re

import pytest
from helpers import eventually, files

CRASH = "import faulthandler; faulthandler._sigsegv()"
ALLOW = files(".", "read", "create", "overwrite", "delete") | {"imports": ["numpy", "ipywidgets"]}
# The second time, it stays in the cell until the test lets it go.
GATE = "import os, time\nif os.path.exists('hold'):\n    open('held', 'w').close()\n"
GATE += "    while os.path.exists('hold'): time.sleep(0.01)"


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def named(said, advice=""):
    """Returns the variables that a restore lists, in the lines that contain `advice`."""
    lists = [line.partition(": ")[2] for line in said.splitlines() if "These variables" in line and advice in line]
    return {item.split()[0] for each in lists for item in each.split(", ")}


def test_files_and_variables_are_as_before_after_each_restore(supervised, work):
    given = {"count": "0", "old": "old", "gone": "gone", "log": "first\n", "notes": "mine"}
    kernel = supervised({"allow": ALLOW}, contents=given)
    for cell in [
        "import os, random, shutil, sqlite3, time, numpy as np; from pathlib import Path",
        "with open('log', 'a') as log: print('row', file=log)",
        "n = int(Path('count').read_text()) + 1; Path('count').write_text(str(n))",
        "was = Path('gone').read_text(); os.remove('gone'); os.mkdir('out'); os.rename('old', 'out/new')",
        "db = sqlite3.connect('a.db'); db.execute('create table t (x)'); still_open = open('open', 'a')",
        "db.execute('insert into t values (random())'); db.commit()",
        "os.mkdir('tmp'); Path('tmp/a').write_text('a')",
        "shutil.rmtree('tmp')",
        "drawn = [random.random(), random.Random().random(), np.random.rand(), np.random.default_rng().random()]",
    ]:
        kernel.ok(cell)
    state = "n, was, drawn, db.execute('select * from t').fetchall()"
    before = kernel.ok(state)
    for turn in range(2):
        assert kernel.run(f"%%time\nreached = {turn}\n{CRASH}\nreached = None").error == "CellCrashed"
        (work / "notes").write_text(f"edited {turn}")
        (work / "count").write_text("41")
        on_disk = contents(work)
        said = kernel.ok("# get it back\n%ares restore  # please")
        assert "only up to the statement" in said and "differently" not in said and "could not be put" not in said
        assert not named(said, "compute them again")
        assert contents(work) == on_disk
        assert (kernel.ok(state), kernel.ok("reached")) == (before, str(turn))
    kernel.ok("db.execute('insert into t values (1)'); db.commit(); still_open.write('late'); still_open.close()")
    assert kernel.ok("sqlite3.connect('a.db').execute('select count(*) from t').fetchone()") == "(2,)"
    assert (work / "open").read_text() == "late"


def test_values_that_are_drawn_after_a_stopped_statement_are_the_same(supervised):
    kernel = supervised({"allow": ALLOW, "limits": {"timeout": 2}})
    kernel.run("import numpy.random")
    kernel.ok("import random, numpy as np; rng = np.random.default_rng()")
    draw = "random.random(), np.random.rand(), rng.random()"
    assert kernel.run(f"first = 1\nwhile True: {draw}").error == "CellTimeout"
    before = kernel.ok(f"drawn = {draw}; first, drawn")
    kernel.run(CRASH)
    kernel.ok("%ares restore")
    assert kernel.ok("first, drawn") == before


def test_a_restore_names_what_differs_and_nothing_else(supervised):
    kernel = supervised({"allow": ALLOW, "limits": {"timeout": 1}})
    kernel.ok("import time; w = 0; same = [1]; lines = (n for n in same)\ndef train():\n    global w; w = 120")
    assert kernel.run("while True: train()").error == "CellTimeout"
    kernel.ok("now = time.time()")
    kernel.run(CRASH)
    said = kernel.ok("%ares restore")
    assert "is missing: 2, 4\n" in said and "compute them again: now (cell 3), w (cell 2)\n" in said
    assert named(said, "could not be compared") == {"faulthandler", "lines"}
    kernel.run("__import__('faulthandler')._sigsegv()")
    assert named(kernel.ok("%ares restore")) == {"now", "lines"}  # w is 0, as it was before this kill


@pytest.mark.parametrize("magic", ["", "%%time\n"])
def test_a_cell_that_fails_before_the_restore_keeps_what_it_defined(supervised, magic):
    kernel = supervised({"allow": ALLOW})
    kernel.ok("rows = [1]")
    kernel.run(CRASH)
    assert kernel.run(f"{magic}def double(n): return 2 * n\nrows.append(2)\nrows.clear()").error == "NameError"
    assert kernel.run("rows.clear()").error == "NameError"
    said = kernel.ok("%ares restore")
    assert "is missing: 2, 3\n" in said + "\n" and not named(said) & {"rows", "double"}
    assert kernel.ok("double(2), rows") == "(4, [1])"


STATEMENTS = [
    *("{a} = [{n}]", "{a} = {b}", "{a} = [*{b}, {n}]", "{a}.append({n})", "{a} += {b}[-1:]", "del {a}"),
    *("{a} = [random.random()]", "{a} = [time.time_ns()]", "if len({b}) > 1: {a} = [{n}]"),
    *("def f(): {a}.append({n})", "f()", "try: {a}.append({n})\nexcept NameError: {b} = [{n}]"),
]
ENDINGS = {
    "": 6,
    "1 / 0\n{a} = ['never']": 1,
    "for _ in 'ab': {a} = [{n}]; {b}.append(1 / 0)": 1,
    "while True: {a} = [{n}]; {b}[:] = [{n}]": 1,
    "while True: {a} = [{n}]; raise KeyboardInterrupt": 1,
    "__import__('faulthandler')._sigsegv()": 2,
}
# The test reads the variables by printing them, which is independent of the checksums.
SHOW = "print('STATE', {k: v.__code__.co_consts + v.__code__.co_names if k == 'f' else v "
SHOW += "for k, v in globals().items() if k in tuple('abcf')}, flush=True)"


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_after_a_restore_each_variable_is_as_it_was_or_is_named(supervised, seed):
    draw = random.Random(seed)
    kernel = supervised({"allow": ALLOW, "limits": {"timeout": 1}})
    expected, in_kernel = {}, {}

    def run(code):
        """Runs a cell. What it changed in the present kernel replaces what a lost kernel had."""
        nonlocal expected, in_kernel
        shown = kernel.run(code)
        is_killed = shown.error == "CellCrashed"
        states = re.findall(r"^STATE (.*)", (shown if is_killed else kernel.run(SHOW)).text, re.MULTILINE)
        now = ast.literal_eval(states[-1])
        expected |= {name: now.get(name) for name in "abcf" if now.get(name) != in_kernel.get(name)}
        in_kernel = {} if is_killed else now

    def cell(ending):
        lines = [*draw.choices(STATEMENTS, k=draw.randint(0, 3)), ending]
        lines = [line.format(a=draw.choice("abc"), b=draw.choice("abc"), n=draw.randrange(1000)) for line in lines]
        return "\n".join(["import random, time", *lines[:-1], SHOW, lines[-1]])

    for _round in range(3):
        run("a = [1]; b = [2]; c = [3]\ndef f(): pass")
        for ending in draw.choices([*ENDINGS], [*ENDINGS.values()], k=5):
            run(cell(ending))
        run(f"{SHOW}\n{CRASH}")
        for ending in draw.choices([*ENDINGS][:3], k=draw.randint(0, 2)):
            run(cell(ending))
        said = kernel.run("%ares restore").text
        in_kernel = ast.literal_eval(kernel.ok(SHOW).removeprefix("STATE "))
        assert {name for name in "abcf" if in_kernel.get(name) != expected.get(name)} <= named(said), said
        expected = dict(in_kernel)


def test_a_cell_that_empties_a_folder_does_not_take_what_came_later(supervised, work):
    kernel = supervised({"allow": ALLOW})
    kernel.ok("import shutil; shutil.rmtree('out', ignore_errors=True)")
    (work / "out").mkdir()
    (work / "out/essay.ipynb").write_text("mine")
    kernel.run(CRASH)
    kernel.ok("%ares restore")
    assert (work / "out/essay.ipynb").read_text() == "mine"


def test_widgets_are_named(supervised):
    kernel = supervised({"allow": ALLOW})
    kernel.ok("import ipywidgets")
    kernel.ok("slider = ipywidgets.IntSlider()")
    kernel.run(CRASH)
    assert "Widgets do not answer until you run these cells again: 2" in kernel.ok("%ares restore")


@pytest.mark.parametrize("how", ["interrupt", "kill"])
def test_a_restore_that_is_cut_short_loses_no_cell_and_no_file(start, work, tmp_path, how):
    kernel = start("kernel", {"allow": ALLOW}, env={"JUPYTER_RUNTIME_DIR": str(tmp_path / "runtime")})
    kernel.ok("with open('log', 'a') as log: log.write('a')")
    kernel.ok(f"{GATE}\npassed = 1")
    kernel.ok("with open('log', 'a') as log: log.write('b')")
    waiting = kernel.send("finished = 2\nprint('begun', flush=True) or time.sleep(100)\nfinished = None")
    kernel.until(waiting, lambda message: message["msg_type"] == "stream")
    kernel.manager.interrupt_kernel()
    kernel.collect(waiting)
    kernel.run(CRASH)
    (work / "hold").touch()
    restoring = kernel.send("%ares restore")
    assert eventually((work / "held").exists)
    (work / "notes").write_text("meanwhile")
    if how == "kill":
        kernel.process.kill()
        assert eventually(lambda: (work / "log").read_text() == "ab")
    else:
        kernel.manager.interrupt_kernel()
        assert "cells are still recorded" in kernel.collect(restoring).text
        assert (work / "log").read_text() == "ab"
        (work / "hold").unlink()
        kernel.ok("%ares restore")
        assert kernel.ok("passed, finished, open('log').read()") == "(1, 2, 'ab')"
    assert (work / "notes").read_text() == "meanwhile"
