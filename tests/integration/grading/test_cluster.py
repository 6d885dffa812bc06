"""`ares grade` on a real Dask cluster on loopback, whose workers and scheduler come and go."""

import contextlib
import json
import signal
import subprocess

import psutil
import pytest
from courses import RIGHT, WRONG, Course, waiting_for
from helpers import BIN, ENVIRONMENT, eventually

pytestmark = pytest.mark.slow

NO_ROOM = "import ares_kernel.room.support as s; s.probe = lambda: s.Support(0, 'it needs Linux')"
NO_ARES = "import sys; sys.modules['ares_kernel'] = None"
OTHER_ARES = "import ares_kernel.grading.run.dask_workers as r; r.code_digest = lambda: 'other'"


class Cluster:
    """Starts the processes, and ends those that are left."""

    def __init__(self, folder, stack):
        self.folder, self.stack = folder, stack
        info = folder / "scheduler.json"
        self.scheduler = self.dask("scheduler", "--port=0", f"--scheduler-file={info}")
        assert eventually(lambda: info.exists() and info.read_text().endswith("}"), 60)
        self.address = json.loads(info.read_text())["address"]
        self.log = folder / "grader.log"

    def start(self, words, **options):
        process = psutil.Popen(words, env=ENVIRONMENT, **options)
        self.stack.callback(lambda: (process.poll() is None and process.kill(), process.wait()))
        return process

    def dask(self, *words):
        local = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        return self.start([BIN / "dask", *words, *local], cwd=self.folder, stderr=subprocess.DEVNULL)

    def worker(self, preload=None):
        """It has a thread for each submission, so none that waits holds up another."""
        words = ["worker", self.address, "--no-nanny", "--nthreads=4", f"--local-directory={self.folder / 'dask'}"]
        return self.dask(*words, *([f"--preload={preload}"] if preload else []))

    def grade(self, course):
        with self.log.open("w") as log:
            words = [BIN / "ares", "grade", "ps1", f"--scheduler={self.address}"]
            return self.start(words, cwd=course.root, stdout=log, stderr=log)

    def require_said(self, *phrases):
        assert eventually(lambda: all(phrase in self.log.read_text() for phrase in phrases), 90), self.log.read_text()
        assert "Traceback" not in self.log.read_text(), self.log.read_text()


@pytest.fixture
def cluster(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Cluster(tmp_path, stack)


def test_no_submission_is_lost_whatever_happens_to_the_cluster(work, tmp_path, cluster):
    setup = "from math import isclose; assert open('data').read() == 'x'"
    setup += "; import os; assert open('large/set').read() == 'y' and 'source' not in os.path.realpath('large/set')"
    policy = {"limits": {"timeout": 200}, "grading": {"shared": ["large"]}}
    course = Course(work, policy, setup=setup, contents={"data": "x", "large/set": "y"})
    gates = [tmp_path / f"gate{number}" for number in range(4)]
    gates[0].touch()
    for number in range(4):  # a wrong one comes last, since a busy machine would repeat it at the end
        answer = waiting_for(gates[number]) + (WRONG if number == 3 else RIGHT)
        course.submit(f"s{number}", "from mine import mean", None, {"mine.py": answer})

    def graded():
        return sum(not json.loads(path.read_text()).get("in_progress") for path in work.glob(".ares/**/s?.json"))

    unfit = [cluster.worker(NO_ROOM)]
    assert cluster.grade(course).wait(90) == 2
    cluster.require_said("no worker at", "requires the OS sandbox", "it needs Linux")

    # The one worker that the jobs are meant for is killed. Of those who join late, one can grade.
    doomed = cluster.worker()
    course.run("python", "-c", f"import distributed; distributed.Client({cluster.address!r}).wait_for_workers(2, 60)")
    grading = cluster.grade(course)
    assert eventually(lambda: graded() == 1, 90), cluster.log.read_text()
    doomed.kill()
    unfit += [cluster.worker(NO_ARES), cluster.worker(OTHER_ARES)]
    cluster.require_said(
        "requires the OS sandbox", "is missing or", "is a different version", "no worker that can grade is left"
    )
    gates[1].touch()
    cluster.worker()
    assert eventually(lambda: graded() == 2, 90), cluster.log.read_text()
    assert not any(worker.children() for worker in unfit)

    grading.send_signal(signal.SIGINT)
    assert grading.wait(60) == 130
    cluster.require_said("Stopped. What was graded is kept")

    gates[2].touch()
    grading = cluster.grade(course)
    assert eventually(lambda: graded() == 3, 90), cluster.log.read_text()
    cluster.scheduler.kill()
    assert grading.wait(90) == 2
    cluster.require_said(f"scheduler at {cluster.address} was lost", "What was graded is kept")

    gates[3].touch()
    assert "1 graded, 3 done before" in course.run("ares", "grade", "ps1", "--jobs=1")
    assert course.points() == {"s0": 3, "s1": 3, "s2": 3, "s3": 0}
    assert course.report()["layers"]["room"].startswith("active")
