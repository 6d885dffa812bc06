"""Everyday student commands show no card, and give no additional access."""

import contextlib
from importlib.metadata import version

import yaml
from conftest import Supervised
from helpers import files, lay_out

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
