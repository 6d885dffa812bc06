"""Everyday student commands show no card, and give no additional access."""

import contextlib
import importlib.util
import platform
from importlib.metadata import version

import pytest
import yaml
from conftest import Supervised
from helpers import Shown, files, lay_out

from ares_kernel.policy.essentials import PACKAGE
from ares_kernel.room.support import SWITCHED_OFF
from ares_kernel.supervisor.frontend import RunMode
from ares_kernel.supervisor.process.launchers import launcher

STARTER = yaml.safe_load((PACKAGE / "data/starter.yaml").read_text())
SCRIPT = "import sys\nif __name__ == '__main__':\n    print('got', sys.argv[1:])\n    sys.exit(0)"
CONTENTS = {"a.txt": "one\ntwo\nthree\n", "b.csv": "1\n2\n", "data/c d.csv": "3\n", "script.py": SCRIPT}
LIBRARY = """
import contextlib, glob
def devices():
    return glob.glob({folder!r} + '/*')
def must_know():
    return open({secret!r}).read()
def load(path):
    with contextlib.suppress(OSError):
        return open(path).read()
"""


def look_around(kernel, work, secret):
    for line, expected in {
        "ls": "a.txt",
        "ls -la": "b.csv",
        "%ls data": "c d.csv",
        "!ls -R": "c d.csv",
        "%cat a.txt": "three",
        "!cat a.txt | head -2 | tail -n 1": "two",
        "x = !ls\nx": "'a.txt'",
        "!wc -l *.csv data/*": "3 total",
        "!pwd": str(work),
        "def f(name):\n    !head -1 {name}\n    x = !tail -1 $name\n    return x\nf('a.txt')": "three",
        "!echo '{{1}}' \"/*\"": "{1} /*",
        "%run script.py a 'b c'": "got ['a', 'b c']",
    }.items():
        assert expected in kernel.ok(line), line
    (work / "link").symlink_to(secret.parent)
    for line in (
        f"!cat {secret}",
        "!echo a | head ../outside/secret.txt",
        "x = !tail link/*",
        "!echo ../outside/*",
        "!ls -RL",
        "!ls ..",
        "!wc --files0-from=a.txt",
        "!cat a.txt | rm b.csv",
        "!echo x > b.csv",
        "import subprocess; subprocess.run(['cat', 'secret.txt'], cwd='link')",
    ):
        assert "opensesame" not in kernel.blocked(line)
    assert (work / "b.csv").read_text() == CONTENTS["b.csv"]
    assert "write: %run script.py a 1" in kernel.blocked("!python script.py a 1")


def test_the_starter_lets_students_view_their_files(sandbox, work, secret):
    look_around(sandbox(STARTER, contents=CONTENTS), work, secret)


def test_viewers_are_checked_without_a_room(work, secret):
    with contextlib.closing(launcher(room=False)) as starter:
        assert starter.room == SWITCHED_OFF
        kernel = Supervised(lay_out(work, STARTER, CONTENTS), starter, RunMode(False))
        with contextlib.closing(kernel.session):
            look_around(kernel, work, secret)


def test_a_viewer_does_not_get_the_rights_of_trusted_code(supervised, secret):
    line = f"!cat {secret}"
    kernel = supervised(STARTER | {"trusted": {"allow": files(secret, "read")}}, trusted=[line])
    assert kernel.ok(line) == "opensesame"
    assert "opensesame" not in kernel.blocked(f"!head {secret}")


def install_what_is_there(kernel):
    for line in (
        "%pip install numpy",
        "pip install numpy",
        f"!pip3 install -U pandas numpy=={version('numpy')}",
        "!python -m pip install 'numpy>=1' ipython[matplotlib]",
        "import sys\n!{sys.executable} -m pip install numpy",
        "%pip install -r requirements.txt",
        "x = !pip install numpy\nprint(x)",
    ):
        assert "Already installed: numpy" in kernel.ok(line), line
    assert kernel.ok("%%capture\n!pip install numpy") == ""
    assert kernel.ok("!pip install -q numpy\nprint(_exit_code)") == "0"
    card = kernel.run("!pip install numpy not-a-package-here").cards[0]["text/plain"]
    assert "not-a-package-here is not installed" in card and "Ask your instructor" in card


NEEDS = {"requirements.txt": "# for the course\nnumpy>=1\nscikit_learn\n", "script.py": SCRIPT}


def test_installing_and_running_need_no_grant(sandbox):
    kernel = sandbox({}, contents=NEEDS)
    install_what_is_there(kernel)
    kernel.blocked("open('requirements.txt')")
    assert "write: %run script.py 1" in kernel.blocked("!python3 script.py 1")
    assert kernel.ok("%run script.py 1") == "got ['1']"


def test_installing_in_grading(supervised):
    install_what_is_there(supervised({}, unattended=True, contents=NEEDS))


def test_a_librarys_own_probe_is_refused_quietly(start, secret, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/prober.py").write_text(LIBRARY.format(folder=str(secret.parent), secret=str(secret)))
    kernel = start("kernel", {"allow": {"imports": ["prober"]}}, env={"PYTHONPATH": str(tmp_path / "site")})
    assert kernel.ok("import prober\nprober.devices()") == "[]"
    kernel.blocked("prober.must_know()")
    shown = kernel.run(f"prober.load({str(secret)!r})")
    assert shown.cards and "opensesame" not in shown.text


def test_questions_about_python_need_no_grant(sandbox):
    kernel = sandbox({})
    numpy = version("numpy")
    for line, expected in {
        "!python --version": f"Python {platform.python_version()}",
        "import sys\n!{sys.executable} -V": f"Python {platform.python_version()}",
        "%pip list": numpy,
        "%pip show numpy absent": f"Version: {numpy}",
        "!pip3 show absent\n_exit_code": "absent is not installed.\n1",
        "x = !python -m pip freeze | grep -i NUMPY== | head -1\nx": f"['numpy=={numpy}']",
    }.items():
        assert expected in kernel.ok(line), line
    for line in ("!python -c 1 --version", "!python2 --version", "%pip uninstall -y absent", "!pip list | sh"):
        kernel.blocked(line)


def test_file_commands_have_the_rights_of_python_code(sandbox, work, secret):
    grants = files(".", "read")["files"] + files("out")["files"]
    kernel = sandbox({"allow": {"files": grants}}, contents=CONTENTS | {"out/keep": ""})
    for line in ("%mkdir -p out/a/b", "!cp -r data *.txt out/a", "%mv out/a out/c", "!touch out/t", "!rmdir out/c/b"):
        assert kernel.ok(line) == "", line
    assert (work / "out/c/data/c d.csv").read_text() == "3\n" and (work / "out/c/a.txt").exists()
    assert kernel.ok("!mkdir out/c\n_exit_code") == "mkdir: out/c: File exists\n1"
    assert "Invalid argument" in kernel.ok("!rm -rf out/c/..")
    kernel.ok("!rm -rf out/c out/t* out/absent")
    before = sorted(work.rglob("*"))
    assert [path.name for path in (work / "out").iterdir()] == ["keep"]
    for line, doing in {
        "%mkdir new": "creating new",
        "!rm -rf data": "deleting data",
        "!mv a.txt out": "deleting a.txt",
        "!cp a.txt b.csv": "overwriting b.csv",
        f"!cp {secret} out": "reading",
        "!rm out/[x]": "running",
        "!rm -i out/keep": "running",
        "!mkdir out/x; touch out/y": "running",
    }.items():
        assert f"Blocked: {doing}" in kernel.blocked(line), line
    assert sorted(work.rglob("*")) == before and (work / "b.csv").read_text() == CONTENTS["b.csv"]


def test_a_file_that_python_hides_should_be_renamed(supervised, work):
    kernel = supervised({"allow": {"stdlib": []}}, contents={"test.py": "x = 1", "code/__init__.py": ""})
    if importlib.util.find_spec("test"):  # some distributions leave it out
        assert "for example to my_test.py" in kernel.blocked("import test")
    card = kernel.blocked("def f():\n    from code import x")
    assert "hides your code/" in card and "to allow it" not in card
    assert "Rename" not in kernel.blocked("import json")
    (work / "test.py").rename(work / "my_test.py")
    assert kernel.ok("import my_test\nmy_test.x") == "1"


def test_a_block_on_a_librarys_thread_has_one_card(sandbox):
    shown = sandbox(STARTER).run("%%bash\necho 1")
    assert shown.error == "PolicyViolation" and len(shown.cards) == 1


@pytest.mark.slow
@pytest.mark.parametrize("limits", [{"output": "200KB"}, {"timeout": 2, "output": "1GB"}])
def test_an_endless_print_in_interact_leaves_a_short_page(sandbox, limits):
    kernel = sandbox({"allow": {"imports": ["ipywidgets"]}, "limits": limits})
    kernel.ok("from ipywidgets import interact")
    shown = kernel.run("@interact(n=3)\ndef f(n):\n    while True:\n        print('line\\n' * 20)")
    areas = {False: [], True: []}  # by whether the widget captures the output
    is_captured = False
    for kind, content in shown.messages:
        if kind == "comm_msg":
            is_captured = bool(content["data"].get("state", {}).get("msg_id", is_captured))
        elif kind == "clear_output":
            areas[is_captured].clear()
        else:
            areas[is_captured].append((kind, content))
    page = Shown(areas[True] + areas[False])
    assert len(page.cards) == 1 and "folded away" in page.text and page.text.count("\n") < 50
