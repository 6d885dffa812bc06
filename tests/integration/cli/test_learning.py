"""Packages read their own data, and a learned policy runs the notebook that it was learned from."""

import sys

import pytest
import yaml
from fake_packages import install
from helpers import ENVIRONMENT, command, lay_out, write_notebook

pytestmark = pytest.mark.slow


@pytest.fixture
def ares(tmp_path):
    """Runs `ares` in tmp_path/work. `atlas` depends on `tiles`, and imports `other` without declaring it."""
    prefix = tmp_path / "env"
    for name in ("tiles", "other"):
        folder = str(prefix / "share" / name)
        code = f"import os\ntext = open(os.path.join({folder!r}, *os.listdir({folder!r}))).read()"
        install(prefix, name, name, [f"share/{name}/data.txt"], code=code)
    site = install(
        prefix, "atlas", "atlas", [], ["tiles"], "from tiles import text\ndef more(): return __import__('other')"
    )
    code = "try: open('absent.cfg')\nexcept FileNotFoundError: pass\nopen('settings.cfg').close()"
    install(prefix, "logger", "logger", code=code + "\ndef log(): open('.log', 'ab+').close()")
    (tmp_path / "work").mkdir()
    environment = ENVIRONMENT | {"PYTHONPATH": str(site)}
    return lambda *words, status=0: command(tmp_path / "work", "ares", *words, status=status, env=environment)


def test_a_dependency_reads_its_data_and_other_data_stays_closed(ares, tmp_path):
    work, share = tmp_path / "work", tmp_path / "env/share"
    cells = ["import atlas; assert atlas.text == 'data'", "open(atlas.more().text, 'w')"]
    lay_out(work, {"allow": {"imports": ["atlas"], "files": [{"path": ".", "access": ["create"]}]}})
    write_notebook(work / "n.ipynb", cells)
    said = ares("run", "n.ipynb", status=None)
    assert "1 violation, 0 other errors" in said and str(share / "other") in said and not (work / "data").exists()


def test_a_learned_policy_runs_its_notebook_and_has_no_path_into_the_environment(ares, tmp_path):
    work = tmp_path / "work"
    (work / "out").mkdir()
    (work / "settings.cfg").touch()
    cells = [
        "import atlas, logger; atlas.more(); logger.log()",
        "import time; open(f'out/{time.time_ns()}.zip', 'w').close(); open('week1.txt', 'w').close()",
        "import subprocess, sys, tempfile; subprocess.run([sys.executable, '-c', '', tempfile.mkdtemp()], check=True)",
    ]
    write_notebook(work / "n.ipynb", cells)
    ares("learn", "n.ipynb")
    text = (work / "ares.yaml").read_text()
    allow = yaml.safe_load(text)["allow"]
    assert sys.prefix not in text and str(tmp_path) not in text
    assert set(allow["imports"]) == {"atlas", "logger", "other"}
    assert {grant["path"] for grant in allow["files"]} == {"settings.cfg", ".log", "out", "week1.txt"}
    (work / ".log").unlink()
    assert "0 violations, 0 other errors" in ares("run", "n.ipynb")


@pytest.mark.skipif(sys.base_prefix in ("/usr", "/usr/local"), reason="this prefix is the same on other machines")
def test_learning_runs_and_reports_what_it_cannot_grant(ares, tmp_path):
    work = tmp_path / "work"
    code = "import ctypes, os, sys; ctypes.CDLL(None); os.listdir(sys.base_prefix); open('reached', 'w').close()"
    write_notebook(work / "n.ipynb", [code])
    said = " ".join(ares("learn", "n.ipynb", status=1).split())
    assert "no grant allows that" in said and "specific to this Python environment" in said
    assert (work / "reached").exists() and sys.base_prefix not in (work / "ares.yaml").read_text()
