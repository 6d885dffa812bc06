import json
import re
import shutil

import nbformat
import pytest
import yaml
from ares2_sample import ARES2
from helpers import ENVIRONMENT, PROJECT, cell, files, lay_out, write_notebook
from jupyter_client.kernelspec import KernelSpec
from preloaded import command

from ares_kernel.assignment.notebook_file import read_notebook
from ares_kernel.assignment.reading import read_config
from ares_kernel.cli.init import SNIPPET
from ares_kernel.policy.model import Policy
from ares_kernel.supervisor.frontend import RunMode
from ares_kernel.supervisor.notebook_run import NotebookRun

NEEDY = [
    "import jinja2, subprocess, shutil, pathlib\nopen('data/rain.csv').read()",
    "pathlib.Path('d/e').mkdir(parents=True); shutil.copy('data/rain.csv', 'd/e'); shutil.rmtree('d')",
    "open('result.txt', 'w').close()",
    "subprocess.run(['echo', 'a b'])",
    "from concurrent.futures import ThreadPoolExecutor\nwith ThreadPoolExecutor(3) as pool: pool.submit(int)",
    "import socket; socket.create_connection(('localhost', PORT)).sendall(b'x')",
    cell("open('key.txt').read(), open('data/rain.csv').read()", "ares-trusted"),
]


def test_init_writes_a_policy_under_which_data_science_runs(work):
    (work / "nbgrader_config.py").touch()
    assert "no such folder" in command(work, "ares", "init", "typo", status=2)
    command(work, "ares", "init")
    command(work, "ares", "init", "--force")
    assert (work / "nbgrader_config.py").read_text().strip() == SNIPPET.strip()
    assert command(work, "ares", "--version").strip() == "ares 0.3.0"
    (work / "nbgrader_config.py").unlink()
    assert "--force" in command(work, "ares", "init", status=2)
    work_of_a_course = """import pandas as pd, matplotlib.pyplot as plt
from sklearn import linear_model, model_selection
pd.DataFrame({'x': range(6)}).to_csv('a.csv'); table = pd.read_csv('a.csv'); table.plot(); plt.savefig('a.png')
import os, dateutil.parser; os.replace('a.csv', 'b.csv')
model_selection.cross_val_score(linear_model.Ridge(), table[['x']], table.x, cv=2, n_jobs=2)"""
    write_notebook(work / "n.ipynb", [work_of_a_course])
    assert "0 violations, 0 other errors" in command(work, "ares", "run", "n.ipynb")
    assert "0 problems" in command(work, "ares", "check")


def test_init_converts_an_ares_2_policy(work):
    (work / "old.yaml").write_text(ARES2)
    assert "java.util is for Java only" in command(work, "ares", "check", "old.yaml")
    command(work, "ares", "init", "--from", "old.yaml")
    assert yaml.safe_load((work / "ares.yaml").read_text())["allow"]["imports"] == ["numpy"]


def test_run_sums_up_and_leaves_its_input_alone(work):
    path = write_notebook(work / "n.ipynb", ["print('first')", "p = '/[b]\\x1b'; open(p)", "print('last')"])
    before = path.read_bytes()
    said = command(work, "ares", "run", path, "-o", "out.ipynb", "--html", "out.html", status=1)
    assert "Blocked: reading /[b]\\x1b" in said and "3 cells ran: 1 violation" in said and path.read_bytes() == before
    executed = nbformat.read(work / "out.ipynb", 4)
    nbformat.validate(executed)
    assert executed.cells[2].outputs[0].text == "last\n" and "ares-card" in (work / "out.html").read_text()
    command(work, "ares", "run", path, "--inplace", status=1)
    assert nbformat.read(path, 4).cells[0].outputs


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (None, "cannot be read"),
        ("", "is empty"),
        ('{\n"cells": [,', "line 2"),
        ('{"nbformat": 4, "cells": [1]}', "not a notebook"),
    ],
)
def test_a_notebook_that_cannot_be_read_gets_a_message(work, text, words):
    if text is not None:
        (work / "n.ipynb").write_text(text)
    assert re.search(f"n.ipynb.*{words}", command(work, "ares", "run", "n.ipynb", status=2))


def test_install_can_pin_a_policy(work, tmp_path, start):
    pinned = tmp_path / "pinned"
    pinned.mkdir()
    lay_out(pinned, {})
    command(work, "ares", "install", "--prefix", tmp_path, "--name", "course", "--policy", "../pinned/ares.yaml")
    spec = KernelSpec.from_resource_dir(str(tmp_path / "share/jupyter/kernels/course"))
    assert (
        spec.display_name == "Ares sandboxed (course)"
        and (tmp_path / "share/jupyter/kernels/course/logo-64x64.png").exists()
    )
    start("kernel", {"allow": files(".")}, arguments=spec.argv[-1:]).blocked("open('ares.yaml')")
    command(work, "ares", "install", "--user", env=ENVIRONMENT | {"JUPYTER_DATA_DIR": str(tmp_path / "user")})
    assert (tmp_path / "user/kernels/ares/kernel.json").exists()
    command(work, "ares", "install", "--user", "--sys-prefix", status=2)


def test_check_finds_each_kind_of_mistake_and_runs_nothing(work):
    allow = files("/", "read") | {"commands": [{"run": "sh", "args": "any"}]}
    allow["files"].append({"path": "new.txt", "access": ["create"]})
    lay_out(
        work, {"allow": allow}, {"mine.py": "open('ran', 'w')\nimport socket\ndef f(): socket.socket()"}, trusted=["1"]
    )
    write_notebook(work / "n.ipynb", ["import threading as t", "t.Thread()", cell("2", "ares-trusted")])
    found = json.loads(command(work, "ares", "check", "--json", status=1))
    said = "\n".join(f"{f['level']} {f['message']}" for f in found["findings"])
    for words in (
        "problem.*every file",
        "problem.*any code",
        "problem.*stale",
        "problem.*Cell 2, line 1",
        "problem mine.py, line 3",
        "note.*only the guard",
    ):
        assert re.search(words, said), said
    assert found["policies"][0]["sources"] == [str(work)] and not (work / "ran").exists()
    (work / "ares.yaml").write_text("version: 1\nalow: {}")
    assert "line 2" in command(work, "ares", "check", status=1)
    command(work, "ares", "check", "nowhere", status=2)


@pytest.mark.parametrize("name", [pytest.param("tour.ipynb", marks=pytest.mark.slow), "contest.ipynb", "needy.ipynb"])
def test_a_learned_policy_is_enough_and_no_grant_is_spare(tmp_path, name, starter, listener):
    folder = shutil.copytree(PROJECT / "notebooks", tmp_path / "n", ignore=shutil.ignore_patterns("course"))
    port = str(listener().getsockname()[1])
    write_notebook(
        folder / "needy.ipynb", [each.replace("PORT", port) if isinstance(each, str) else each for each in NEEDY]
    )
    (folder / "key.txt").touch()
    before = (folder / "ares.yaml").read_text()
    command(folder, "ares", "learn", name, status=2)
    assert (folder / "ares.yaml").read_text() == before
    assert "unconfined" in command(folder, "ares", "learn", name, "--force")
    (folder / "ares.seal").unlink()
    command(folder, "ares", "seal", name)
    text, config = (folder / "ares.yaml").read_text(), read_config(folder)
    learned = yaml.safe_load(text)
    parts = (learned, learned["trusted"])
    lists = [grants for part in parts for grants in part.get("allow", {}).values()]
    assert all(re.search(r"# cell \d", line) for line in text.splitlines() if line.lstrip().startswith("- "))

    def is_blocked():
        notebook = read_notebook(folder / name)
        notebook.cells = [each for each in notebook.cells if "raises-exception" not in each.metadata.get("tags", ())]
        run = NotebookRun(notebook, config.changed(policy=Policy.checked(learned)), starter, RunMode(True))
        return any(each.cards or each.result.error for each in list(run.cells()))

    assert any(lists) and not is_blocked()
    for grants in lists:
        for grant in list(grants):
            grants.remove(grant)
            assert is_blocked(), grant
            grants.append(grant)
    if name == "needy.ipynb":
        assert learned["trusted"]["allow"]["files"] == [{"path": "key.txt", "access": ["read"]}]


def test_learn_keeps_isolation_and_says_what_would_surprise(work):
    set_up = cell("import jinja2; given = open('given.txt').read()", "ares-trusted")
    test = cell("assert open('key.txt').read() == open('answer.txt').read()", "ares-trusted")
    write_notebook(work / "n.ipynb", [set_up, "with open('answer.txt', 'w') as f: f.write(given)", test])
    lay_out(work, {"trusted": {"isolated": True}}, {"given.txt": "7", "key.txt": "7"})
    said = command(work, "ares", "learn", "n.ipynb", "--force")
    assert "left answer.txt in" in said and "ares seal n.ipynb" in said
    learned = yaml.safe_load((work / "ares.yaml").read_text())
    assert learned["trusted"]["isolated"] and [g["path"] for g in learned["allow"]["files"]] == [
        "given.txt",
        "answer.txt",
    ]
    command(work, "ares", "seal", "n.ipynb")
    assert "0 violations, 0 other errors" in command(work, "ares", "run", "n.ipynb")
    assert learned["allow"]["imports"] == ["jinja2"]
    lay_out(work, {})
    assert "your cells import jinja2" in command(work, "ares", "check", status=None)
    lay_out(work, {"allow": {"imports": ["jinja2", "pandsa"], "stdlib": ["all", "os.path"]}})
    said = command(work, "ares", "check", status=None)
    assert "not installed here: pandsa" in said and "your cells import" not in said
    assert "not in this Python's standard library: all;" in said
