"""After `%ares restore`, all is as it was before the kill."""

import pytest
from helpers import eventually, files

CRASH = "import faulthandler; faulthandler._sigsegv()"
ALLOW = files(".", "read", "create", "overwrite", "delete") | {"imports": ["numpy", "ipywidgets"]}
# The second time, it stays in the cell until the test lets it go.
GATE = "import os, time\nif os.path.exists('hold'):\n    open('held', 'w').close()\n"
GATE += "    while os.path.exists('hold'): time.sleep(0.01)"


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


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
        assert "only up to the statement" in said and "differently" not in said and "could not" not in said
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
