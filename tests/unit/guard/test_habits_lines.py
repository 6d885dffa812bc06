"""Tests the parsing of shell lines. The only command that runs is the shell's built-in printf."""

import os
import shutil
import subprocess

import pytest

from ares_kernel.guard.commands.guard import viewer_reads
from ares_kernel.guard.commands.pip import wanted_by_file, wanted_by_line, what_is_lacking
from ares_kernel.guard.commands.shell_line import Unpredictable, expand, pipeline
from ares_kernel.policy.matching import Rights
from ares_kernel.policy.model import Allow


@pytest.fixture
def folder(tmp_path):
    for name in ("a.csv", "b c.csv", ".hidden", "sub/d.txt", "sub/deep/e.txt", "[x]"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    return str(tmp_path.resolve())


@pytest.mark.parametrize("shell", list(filter(shutil.which, ["sh", "bash"])))
@pytest.mark.parametrize(
    "words",
    [
        "*.csv",
        "'*'.csv",
        "*/*",
        "s?b/../*",
        "[^b].csv",
        "[x]",
        "[y]",
        ".*",
        "~/a.csv",
        '$TWO "$TWO" ${STAR}',
        "b\\ *",
        "a #b",
    ],
)
def test_expansion_includes_every_word_that_a_shell_produces(folder, shell, words):
    variables = {"HOME": folder, "TWO": "a.csv sub", "STAR": "sub/*"}
    line = f"printf '%s\\n' {words}"
    given = subprocess.check_output([shutil.which(shell), "-c", line], cwd=folder, env=variables, text=True)
    found = expand(line, variables, folder)[2:]
    assert set(given.splitlines()) <= set(found)
    assert "[" in words or words == ".*" or sorted(given.splitlines()) == sorted(found)


@pytest.mark.parametrize("word", ["{a,b}", "x{1..3}", "~somebody/x"])
def test_what_only_a_shell_knows_is_refused(folder, word):
    with pytest.raises(Unpredictable):
        expand(f"cat {word}", {}, folder)


@pytest.mark.parametrize(
    ("line", "read"),
    [
        ("head -n 3 a.csv missing", ["a.csv"]),
        ("ls -F --color sub", ["sub"]),
        ("ls -I sub", ["sub", "."]),
        ("ls -lR sub", ["sub", "sub/deep"]),
        ("echo a.csv", []),
    ],
)
def test_what_a_viewer_reads(folder, line, read):
    name, *arguments = line.split()
    paths = viewer_reads(name, arguments, folder)
    assert [os.path.relpath(path, folder) for path in paths] == read


def test_only_a_pipe_joins_commands():
    assert [command.words for command in pipeline("cat 'a|b' | wc -l")] == [["cat", "a|b"], ["wc", "-l"]]
    for line in ("a || b", "a |", "| a", "a |& b", "a | b > c", "a; b", "a | $(b)", "a | X=1 b", ""):
        assert pipeline(line) is None


def test_a_grant_for_a_viewer_does_not_cover_another_name_of_its_file(tmp_path):
    (tmp_path / "box").touch()
    (tmp_path / "ls").symlink_to("box")
    rights = Rights.resolve(Allow.checked({"commands": [{"run": "./ls", "args": "any"}]}), str(tmp_path), "/")
    box = os.path.realpath(tmp_path / "box")
    assert rights.may_run(box, [], "ls") and not rights.may_run(box, [], "rm")


@pytest.mark.parametrize(
    "line",
    [
        "pip -q install a b>=1",
        "'/my env/bin/python3.12' -m pip install --no-cache-dir -i x a 'b>=1' # needed",
        "pip3 install a b>=1 > /dev/null 2>&1",
        "pip install a b>=1 | tail -n 1",
        "pip install -qU a && pip install --progress-bar=off b>=1",
    ],
)
def test_the_ways_to_write_an_install(line):
    assert wanted_by_line(line).requirements == ["a", "b>=1"]


@pytest.mark.parametrize("line", ["pip list", "echo pip install a", "pip install a && rm b", "pip install $(a)"])
def test_other_lines_are_left_to_the_shell(line):
    assert wanted_by_line(line) is None


def test_a_requirements_file():
    wanted = wanted_by_file("# x\na >= 1  # y\n\n-r more.txt\nb==2 \\\n  --hash=sha256:0\n")
    assert (wanted.requirements, wanted.files) == (["a >= 1", "b==2"], ["more.txt"])


def test_what_is_lacking():
    for met in ("PyYAML", "scikit_learn>=1", "absent; python_version < '3'", "ipython[matplotlib]"):
        assert not list(what_is_lacking(met))
    for unmet in ("absent", "numpy<1", "-e", "./numpy", "numpy @ file:///x", "pandas[all]"):
        assert list(what_is_lacking(unmet))
