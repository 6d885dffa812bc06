"""Where jobs run: in this process, or on this machine's cores."""

import atexit
import contextlib
import logging
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import TYPE_CHECKING, Protocol

from ares_kernel.room import support
from ares_kernel.supervisor.process.launchers import require_room
from ares_kernel.supervisor.process.spawning import ForkServerProcess
from ares_kernel.util.file_writing import writing_to
from ares_kernel.util.slow_imports import skip_format_checkers

if TYPE_CHECKING:  # a worker starts its fork server before these slow imports
    from ares_kernel.grading.files import Files
    from ares_kernel.grading.run.jobs import GradingJob, JobOutcome
    from ares_kernel.supervisor.process.launchers import Launcher

log = logging.getLogger(__name__)

_MAX_LAUNCHERS = 3
_LauncherKey = tuple[bool, tuple[str, ...] | None]  # whether there is a room, and the preloaded modules


class Pool(Protocol):
    """Runs jobs somewhere. It is used from the grader's main thread."""

    def capacity(self) -> int:
        """The number of jobs to keep running at once."""

    def submit(self, job: "GradingJob", shared: "Files") -> "Future[JobOutcome]":
        """`shared` contains the instructor's files, which replace the job's own files of the same name."""

    def check_room(self) -> None:
        """Raises SetupError unless the OS sandbox is available where the jobs run, by default on this machine."""
        require_room(support.probe())

    def close(self) -> None: ...


class _Launchers(threading.local):
    """The fork servers of one worker thread. Each ends by itself with its process."""

    def __init__(self) -> None:
        self._running: dict[_LauncherKey, Launcher] = {}

    def get(self, room: bool, preloaded: tuple[str, ...] | None) -> "Launcher":
        """Returns a launcher that has preloaded exactly these modules. None starts one before they are known."""
        key = (room, preloaded)
        if key not in self._running:
            if len(self._running) >= _MAX_LAUNCHERS:
                self._close(next(iter(self._running)))
            spare = self._running.pop((room, None), None)
            self._running[key] = spare or _start_launcher(room)
            self._running[key].warm(preloaded or ())
        return self._running[key]

    def _close(self, key: _LauncherKey) -> None:
        launcher = self._running.pop(key)
        atexit.unregister(launcher.close)
        launcher.close()

    def close_all(self) -> None:
        for key in list(self._running):
            self._close(key)


_launchers = _Launchers()


def _start_launcher(room: bool) -> "Launcher":
    fork_server = ForkServerProcess() if room and sys.platform == "linux" else None
    from ares_kernel.supervisor.process.launchers import launcher

    started = launcher(room, fork_server)
    atexit.register(started.close)
    return started


def work(job: "GradingJob", shared: "Files") -> "JobOutcome":
    """Runs one job, on a worker."""
    from ares_kernel.grading.run.jobs import run_job

    job = job.with_files(shared)
    try:
        with writing_to(f"the temp folder {tempfile.gettempdir()} (TMPDIR)"):
            return run_job(job, _launchers.get(job.room, job.modules_to_preload()))
    except Exception:
        _launchers.close_all()  # the launcher may be the cause
        raise


class InProcessPool(Pool):
    """Runs each job at once, on the thread that submits it."""

    def capacity(self) -> int:
        return 1

    def submit(self, job: "GradingJob", shared: "Files") -> "Future[JobOutcome]":
        future: Future[JobOutcome] = Future()
        try:
            future.set_result(work(job, shared))
        except Exception as error:
            future.set_exception(error)
        return future

    def close(self) -> None:
        _launchers.close_all()


def _begin_worker(room: bool) -> None:
    def follow_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the main process's to handle
    threading.Thread(target=follow_parent, daemon=True).start()
    skip_format_checkers()
    _launchers.get(room, None)
    import ares_kernel.grading.run.jobs  # noqa: F401  (while the main process imports nbgrader)


def _get_ready_for(job: "GradingJob", shared: "Files") -> None:
    """Lets a worker's fork server import the packages that jobs like this one need."""
    _launchers.get(job.room, job.with_files(shared).modules_to_preload())


class ProcessPool(Pool):
    """Runs jobs in worker processes on this machine, which start with the first job. One that dies is replaced."""

    def __init__(self, workers: int, room: bool) -> None:
        self._workers = workers
        self._room = room
        self._pool: ProcessPoolExecutor | None = None
        self._is_first_job = True

    def start(self) -> ProcessPoolExecutor:
        context = multiprocessing.get_context("spawn")
        self._pool = pool = ProcessPoolExecutor(self._workers, context, _begin_worker, (self._room,))
        for _ in range(self._workers):  # it starts a worker only for a task
            pool.submit(int)
        return pool

    def capacity(self) -> int:
        return 2 * self._workers

    def submit(self, job: "GradingJob", shared: "Files") -> "Future[JobOutcome]":
        pool = self._pool or self.start()
        try:
            future = pool.submit(work, job, shared)
        except BrokenProcessPool:
            log.debug("A worker has died, so the pool starts again", exc_info=True)
            pool = self.start()
            future = pool.submit(work, job, shared)
        if self._is_first_job:  # usually the solution, which runs alone
            self._is_first_job = False
            with contextlib.suppress(BrokenProcessPool):  # the job's future says so
                for _ in range(self._workers - 1):
                    pool.submit(_get_ready_for, job, shared)
        return future

    def close(self) -> None:
        if self._pool is None:
            return
        for worker in multiprocessing.active_children():  # otherwise the shutdown would wait for running submissions
            worker.kill()
        self._pool.shutdown(cancel_futures=True)
