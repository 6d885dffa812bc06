"""What the process of `ares grade` itself costs: `python tests/benchmark.py grader`."""

import contextlib
import ctypes
import math
import os
import pickle
import subprocess
import sys
import tempfile
import time
from concurrent.futures import Future
from pathlib import Path

import psutil
from courses import RIGHT, Course
from helpers import BIN, ENVIRONMENT

SETUP = "import numpy as np, pandas as pd; from math import isclose"
PR_SET_CHILD_SUBREAPER = 36
WORKERS = 64  # that the stand-ins stand for


def make_class(root, submissions):
    course = Course(root, {"limits": {"timeout": 30}}, setup=SETUP)
    text = (course.submit("s0", f"{RIGHT}  # NUMBER") / "p.ipynb").read_text()
    for number in range(1, submissions):
        folder = root / f"submitted/s{number}/ps1"
        folder.mkdir(parents=True)
        (folder / "p.ipynb").write_text(text.replace("NUMBER", str(number)))
    return course


@contextlib.contextmanager
def adopting_orphans():
    """Fork servers end after the grader, and a process's CPU time goes only to the one that waits for it."""
    own = psutil.Process()
    earlier = set(own.children())
    prctl = ctypes.CDLL(None).prctl
    prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    yield
    while orphans := set(own.children()) - earlier:
        os.waitpid(orphans.pop().pid, 0)
    prctl(PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


def descendants_seconds():
    times = os.times()
    return times.children_user + times.children_system


def grade(course, submissions, *program):
    """The seconds of the run, the CPU seconds of its main process, and those of all its processes."""
    began, before = time.perf_counter(), descendants_seconds()
    words = [*program, "grade", "ps1"]
    with (
        adopting_orphans(),
        subprocess.Popen(words, cwd=course.root, env=ENVIRONMENT, stdout=subprocess.DEVNULL) as grader,
    ):
        os.waitid(os.P_PID, grader.pid, os.WEXITED | os.WNOWAIT)  # its times can be read until it is reaped
        seconds = time.perf_counter() - began
        own = psutil.Process(grader.pid).cpu_times()
    assert list(course.points().values()) == [3] * submissions
    return seconds, own.user + own.system, descendants_seconds() - before


class StandIns:
    """A pool that runs one job for real, and answers each later one at once with that outcome."""

    def __init__(self):
        from ares_kernel.grading.run.pools import InProcessPool

        self.real = InProcessPool()
        self.outcome = None

    def capacity(self):
        return 2 * WORKERS

    def submit(self, job, shared):
        self.outcome = self.outcome or pickle.dumps(self.real.submit(job, shared).result())
        pickle.dumps((job, shared))  # as for a real worker
        future = Future()
        future.set_result(pickle.loads(self.outcome))
        return future

    def check_room(self):
        self.real.check_room()

    def close(self):
        self.real.close()


def ares_with_stand_ins():
    from ares_kernel.cli import grade, main

    grade._pool = lambda *_: StandIns()
    main.main()


def own_share(submissions=100):
    """Returns the CPU seconds that one more submission costs, in all processes together."""
    with tempfile.TemporaryDirectory() as base:
        runs = [grade(make_class(Path(base, str(n)), n), n, BIN / "ares") for n in (1, submissions)]
    (_, own_for_one, all_for_one), (_, own, everyone) = runs
    own_each, all_each = (own - own_for_one) / (submissions - 1), (everyone - all_for_one) / (submissions - 1)
    print("\n| CPU | The grader | All processes | The grader's share |\n| --- | --- | --- | --- |")
    print(f"| {submissions} submissions | {own:.3g} s | {everyone:.3g} s | {own / everyone:.0%} |")
    print(f"| each further one | {own_each * 1000:.3g} ms | {all_each * 1000:.3g} ms | {own_each / all_each:.0%} |")
    return all_each


def rate_alone(submissions):
    with tempfile.TemporaryDirectory() as base:
        seconds, own, _ = grade(make_class(Path(base), submissions), submissions, sys.executable, __file__)
    print(
        f"\nThe grader alone: {submissions:,} submissions in {seconds:.3g} s, which is {submissions / seconds:.0f} a"
        f" second, with {own / submissions * 1000:.3g} ms of CPU for each"
    )


def main(submissions=10_000):
    each = own_share(min(submissions, 100))
    print(f"\nCores for a thousand in a minute: {math.ceil(each * 1000 / 60)}", flush=True)
    rate_alone(submissions)


if __name__ == "__main__":
    ares_with_stand_ins()
