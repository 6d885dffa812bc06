"""Grades the course in the working folder again and again, in forks that are killed at a chosen write.

Each line of input is the number of that write, or 0 for none. The answer is the count of writes, or "killed".
"""

import gc
import os
import pickle
import signal
import sys
from concurrent.futures import Future
from pathlib import Path

import nbformat
from sqlalchemy import event
from sqlalchemy.engine import Engine
from sqlalchemy.orm import configure_mappers

from ares_kernel.grading.options import GradingOptions
from ares_kernel.grading.run.pools import InProcessPool
from ares_kernel.nbgrader.class_run import grade_class
from ares_kernel.nbgrader.gradebook import store
from ares_kernel.nbgrader.plugin import app_for, ready_converter
from ares_kernel.nbgrader.submissions import submissions

WRITES = ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.chmod", "os.link")


class RememberingPool(InProcessPool):
    """Runs each answer once, and then has its outcome at once, so that batches are full."""

    def __init__(self, folder):
        self.folder = folder

    def capacity(self):
        return 3

    def submit(self, job, shared):
        path = self.folder / job.notebooks["p"][0].cells[1].source.encode().hex()[:200]
        if not path.exists():
            path.write_bytes(pickle.dumps(super().submit(job, shared).result()))
        future = Future()
        future.set_result(pickle.loads(path.read_bytes()))
        return future


def grade(converter, pool, last_write):
    writes = 0
    process = os.getpid()

    def count(*_):
        nonlocal writes
        writes += 1
        if writes == last_write:
            os.kill(process, signal.SIGKILL)

    def on_event(name, arguments):
        if name in WRITES or (name == "open" and arguments[2] & os.O_CREAT):
            count()

    sys.addaudithook(on_event)
    event.listen(Engine, "commit", count)
    event.listen(Engine, "before_cursor_execute", lambda _, __, sql, *___: sql.startswith("SELECT") or count())
    (graded,) = grade_class(converter, pool, submissions(converter, "ps1"), GradingOptions(is_embedded=False))
    assert not graded.refusal, graded.refusal
    pool.close()
    return writes


def serve():
    store.LOCK_SECONDS = 60
    converter = ready_converter(app_for(Path.cwd()))
    nbformat.validate(nbformat.v4.new_notebook())  # which compiles the schema once for all forks
    configure_mappers()
    gc.freeze()
    for line in sys.stdin:
        if not (child := os.fork()):
            print(grade(converter, RememberingPool(Path(sys.argv[1])), int(line)), flush=True)
            os._exit(0)
        if os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL:
            print("killed", flush=True)


if __name__ == "__main__":
    serve()
