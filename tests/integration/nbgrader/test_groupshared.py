"""Two instructors of one group, each with a umask that shares nothing. They are numbers, and no accounts."""

import os
import shutil
import stat
import subprocess

import pytest
from courses import WRONG, Course
from helpers import BIN, ENVIRONMENT

FIRST, SECOND, GROUP = 61001, 61002, 61000
CONFIG = "c.CourseDirectory.groupshared = True\nc.Ares.hide_hidden_tests = True\nc.Ares.room = False"
# Python and pytest's folders may be closed to all but root. This right writes nothing, and the modes are checked.
# The secure bit lets `os.access`, with which alembic looks for its files, count the right too.
READING = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search", "--securebits=+no_setuid_fixup"]
STEPS = """
import pathlib, sys
from nbgrader.apps import NbGraderAPI
from ares_kernel.nbgrader.plugin import load_app
app = load_app(pathlib.Path.cwd())
api = NbGraderAPI(app.coursedir, parent=app)
api.coursedir.notebook_id = sys.argv[1]
for answer in (api.generate_assignment("ps1"), api.autograde("ps1", "s1"), api.generate_feedback("ps1", "s1")):
    assert answer["success"], answer
"""


def as_user(user, *words, **options):
    become = ["setpriv", f"--reuid={user}", f"--regid={GROUP}", "--clear-groups", *READING]
    return subprocess.run([*become, *words], umask=0o077, capture_output=True, text=True, **options)


@pytest.mark.slow
def test_a_second_instructor_grades_again(work, tmp_path):
    if os.geteuid() or not shutil.which("setpriv") or as_user(FIRST, "true").returncode:
        pytest.skip("acting as two users takes setpriv, and root with the right CAP_DAC_READ_SEARCH")
    course = Course(work, config=CONFIG, contents={"data.txt": "1"})
    submitted = course.submit("s1", contents={"own.txt": "2"})
    for name in (".ares", "release"):
        shutil.rmtree(work / name, ignore_errors=True)
    (work / "gradebook.db").unlink()
    for path in (work, *work.rglob("*")):
        os.chown(path, FIRST, GROUP)
        path.chmod(0o2770 if path.is_dir() else 0o660)

    def work_as(user, notebooks):
        home = tmp_path / str(user)
        home.mkdir()
        os.chown(home, user, GROUP)
        done = as_user(user, BIN / "python", "-c", STEPS, notebooks, cwd=work, env=ENVIRONMENT | {"HOME": str(home)})
        assert done.returncode == 0, done.stderr
        modes = {path: path.stat().st_mode for path in work.rglob("*")}
        assert not [path for path, mode in modes.items() if mode & 0o060 != 0o060]
        secret = [work / ".ares", work / "ares-report", work / "gradebook.db"]
        open_to_all = [path for path, mode in modes.items() if mode & stat.S_IRWXO]
        assert not [path for path in open_to_all if any(map(path.is_relative_to, secret))]

    work_as(FIRST, "*")
    seed = (work / ".ares/ps1/seed").read_text()
    assert course.points() == {"s1": 3}
    shutil.rmtree(submitted)
    for path in (course.submit("s1", WRONG), submitted / "p.ipynb"):
        path.chmod(0o770)
    work_as(SECOND, "p")  # as with --notebook, which leaves the first one's other files in place
    assert course.points() == {"s1": 0} and (work / ".ares/ps1/seed").read_text() == seed
    assert (work / "ares-report/ps1/report.html").stat().st_uid == SECOND
