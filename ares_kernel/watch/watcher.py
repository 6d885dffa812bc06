"""Runs a job on the worker thread, and stops it when its time is up.

Python cannot kill a thread, so the watcher escalates. It first raises one exception, so that `finally` blocks run. It
then raises one at every line. Finally it retires (abandons) the thread and starts another. Each step waits until the
worker is in notebook code, because an exception inside IPython's own error handling breaks the shell.

What still fails: code that holds the interpreter lock blocks the watcher too. Only the supervisor can stop such code,
or the last-resort timer under `%load_ext ares`.
"""

import asyncio
import contextlib
import contextvars
import faulthandler
import inspect
import math
import os
import queue
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import Context
from dataclasses import dataclass, field
from types import FrameType
from typing import TypeVar

import psutil

from ares_kernel.trust.attribution import Origin, adopt_thread, kind_of, module_of, stack
from ares_kernel.watch import raising
from ares_kernel.watch.clock import Countdown
from ares_kernel.watch.raising import Relentless

T = TypeVar("T")

FORCE_AFTER = 0.3
RETIRE_AFTER = 1.2
LAST_RESORT_AFTER = 10
_TICK = 0.02
_SLOW_TICK = 0.1
_RESTING_TICK = 10
_STACK_BYTES = 64 * 2**20  # no less than a main thread has, on any system


@dataclass(eq=False)
class WatchedJob:
    """One request's work, and what the watcher knows of it."""

    work: Callable[[], object]
    on_done: Callable[[], None]
    seconds: float
    countdown: Countdown
    result: object = None
    error: BaseException | None = None
    done: bool = False
    task: "asyncio.Task[None] | None" = None
    waiting_since: float | None = None  # set while the job waits for the user, as in input()
    interrupts: int = 0
    pending: tuple[BaseException, float] | None = None  # an exception that is to be raised, and since when
    cancelled_for: BaseException | None = None  # what a CancelledError at an `await` stands for
    stop: BaseException | None = None  # why the watcher ends it
    stopped_at: float = 0
    relentless: Relentless | None = None
    retired: bool = False
    threads: list[int] = field(default_factory=list)
    older_processes: set[int] | None = None  # the processes that existed before the job started its first one


class Worker:
    """The watched thread, on which all notebook code runs."""

    def __init__(self, context: Context, prepare: Callable[[], None], with_loop: bool) -> None:
        self.context = context
        self.loop = asyncio.new_event_loop() if with_loop else None
        self._jobs: queue.SimpleQueue[WatchedJob] = queue.SimpleQueue()
        # Notebook code sees the name and the daemon flag that it would see on a stock kernel.
        self.thread = threading.Thread(target=self._serve, args=[prepare], name="MainThread", daemon=True)
        self._started: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()  # the error of `prepare`, or None
        before = threading.stack_size(_STACK_BYTES)
        self.thread.start()
        threading.stack_size(before)
        self.thread._daemonic = False  # type: ignore[attr-defined]
        self.ident = self.thread.ident or 0
        self.native_id = self.thread.native_id or 0
        if failure := self._started.get():
            raise failure

    def submit(self, job: WatchedJob) -> None:
        if loop := self.loop:
            loop.call_soon_threadsafe(lambda: setattr(job, "task", loop.create_task(_run(job), context=self.context)))
        else:
            self._jobs.put(job)

    def _serve(self, prepare: Callable[[], None]) -> None:
        try:
            prepare()
        except BaseException as error:
            self._started.put(error)
            return
        self._started.put(None)
        adopt_thread(Origin())
        if self.loop:
            asyncio.set_event_loop(self.loop)
        while True:
            # An exception that was meant for a job can land here, and a cell can stop the loop.
            with contextlib.suppress(BaseException):
                if self.loop:
                    self.loop.run_forever()
                else:
                    self.context.run(_run(self._jobs.get()).send, None)


async def _run(job: WatchedJob) -> None:
    try:
        if job.stop is None:
            result = job.work()
            job.result = await result if inspect.isawaitable(result) else result
    except BaseException as error:
        job.error = error
    finally:
        job.done = True
        job.on_done()


def _is_notebook(frame: FrameType) -> bool:
    return kind_of(frame.f_code) is not None


@dataclass(eq=False)
class Watcher:
    """Watches the worker from the thread that calls `run`. That is the main thread, which receives signals."""

    _on_stop: Callable[[BaseException, FrameType | None], None]
    _prepare: Callable[[], None]  # runs first on each new worker
    # A kernel's cells run inside the worker's event loop. A terminal's cells do not, but may wait in this one.
    _terminal_loop: asyncio.AbstractEventLoop | None
    _last_resort: int | None  # a descriptor for the message of the last-resort timer, if there is such a timer

    def __post_init__(self) -> None:
        self.job: WatchedJob | None = None
        self.worker: Worker | None = None
        self._context = contextvars.copy_context()
        self._inbox: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._one_at_a_time = threading.Lock()
        self._pid = os.getpid()

    def on_worker(self) -> bool:
        return self.worker is not None and threading.get_ident() == self.worker.ident and os.getpid() == self._pid

    def run(self, work: Callable[[], object], seconds: float, timeout: Callable[[], BaseException]) -> WatchedJob:
        with self._one_at_a_time:
            worker = self.worker = self.worker or Worker(self._context, self._prepare, not self._terminal_loop)
            job = self.job = WatchedJob(work, self.wake, seconds, Countdown(seconds, worker.native_id))
            try:
                self._arm_last_resort(seconds)
                worker.submit(job)
                while not (job.done or job.retired or (job.task and job.task.done())):
                    self._step(job, worker, timeout)
            finally:
                self.job = None
                self._finish(job, worker)
            return job

    def _step(self, job: WatchedJob, worker: Worker, timeout: Callable[[], BaseException]) -> None:
        try:
            left = self._enforce_timeout(job, timeout) if job.waiting_since is None and job.stop is None else math.inf
            self._escalate(job, worker, time.monotonic())
            tick = _RESTING_TICK if raising.is_taking(worker.ident) else _SLOW_TICK  # as at input() or a breakpoint
            with contextlib.suppress(queue.Empty):
                self._inbox.get(timeout=_TICK if job.stop or job.pending else min(left, tick))()
        except KeyboardInterrupt:
            self._interrupt(job)

    def _enforce_timeout(self, job: WatchedJob, timeout: Callable[[], BaseException]) -> float:
        """Returns the seconds that are left."""
        countdown = job.countdown
        left = countdown.left()
        if left:
            if left < 1:  # on a busy machine, the deadline may have moved
                self._arm_last_resort(left)
        else:
            error = timeout()
            if countdown is job.countdown:  # else the next statement has begun meanwhile
                self._stop(job, error)
        return left

    def _escalate(self, job: WatchedJob, worker: Worker, now: float) -> None:
        if not (job.pending or job.stop):
            return
        frames = list(stack(raising.frame_of(worker.ident)))
        in_notebook = any(map(_is_notebook, frames))
        if job.pending:
            error, since = job.pending
            awaiting = not in_notebook and bool(frames) and module_of(frames[0]) == "selectors"
            if awaiting and job.task and worker.loop:
                job.pending = None
                job.cancelled_for = error
                worker.loop.call_soon_threadsafe(job.task.cancel)
            elif in_notebook or now - since > FORCE_AFTER / 2:
                job.pending = None
                raising.raise_once(worker.ident, error)
                if (loop := self._terminal_loop) and loop.is_running():
                    loop.call_soon_threadsafe(bool)  # wakes it
        elif job.stop and now - job.stopped_at > RETIRE_AFTER:
            job.retired = True
        elif job.stop and now - job.stopped_at > FORCE_AFTER and job.relentless is None:
            job.relentless = raising.Relentless(worker.ident, job.stop, _is_notebook)
            if in_notebook or module_of(frames[0]) == "selectors":
                job.relentless.begin()
            if job.task and worker.loop and not in_notebook:
                worker.loop.call_soon_threadsafe(job.task.cancel)
            self._signal_processes(job, getattr(signal, "SIGKILL", signal.SIGTERM))

    def _finish(self, job: WatchedJob, worker: Worker) -> None:
        if self._last_resort is not None:
            faulthandler.cancel_dump_traceback_later()
        if job.relentless:
            job.relentless.end()
        if job.retired:
            raising.park(worker.ident)
            self.worker = None
            self._context = worker.context.copy()
        elif job.stop or job.interrupts:
            raising.withdraw(worker.ident)
        if job.stop:
            self._signal_processes(job, getattr(signal, "SIGKILL", signal.SIGTERM))

    def _stop(self, job: WatchedJob, error: BaseException) -> None:
        if job.stop is None and not job.done and self.worker:
            self._on_stop(error, raising.frame_of(self.worker.ident))
            job.stopped_at = time.monotonic()
            job.stop = error
            job.pending = (error, job.stopped_at)
            for thread in job.threads:
                if any(map(_is_notebook, stack(raising.frame_of(thread)))):
                    raising.Relentless(thread, error, _is_notebook).begin()

    def _interrupt(self, job: WatchedJob) -> None:
        job.interrupts += 1
        if job.interrupts > 1:
            self._stop(job, KeyboardInterrupt())
        else:
            job.pending = job.pending or (KeyboardInterrupt(), time.monotonic())
            if self._last_resort is None:  # else the front end has signalled the whole process group
                self._signal_processes(job, signal.SIGINT)

    def _signal_processes(self, job: WatchedJob, number: int) -> None:
        if job.older_processes is None:
            return
        for child in psutil.Process().children():
            with contextlib.suppress(psutil.Error):  # it has ended by itself
                if child.pid not in job.older_processes and "resource_tracker" not in " ".join(child.cmdline()):
                    for process in [child, *child.children(recursive=True)]:
                        process.send_signal(number)

    def _arm_last_resort(self, seconds: float) -> None:
        if self._last_resort is not None:
            faulthandler.dump_traceback_later(max(seconds, 0) + LAST_RESORT_AFTER, exit=True, file=self._last_resort)

    # Any thread may call the methods below.

    def wake(self) -> None:
        self._inbox.put(bool)

    def _post(self, action: Callable[[WatchedJob], object]) -> None:
        if job := self.job:
            self._inbox.put(lambda: job is self.job and action(job))

    def stop(self, error: BaseException) -> None:
        self._post(lambda job: self._stop(job, error))

    def doom(self, error: BaseException) -> None:
        """Makes the job end with this error even if it is caught. The worker calls this, then raises the error."""
        if (job := self.job) and job.stop is None:
            job.stopped_at = time.monotonic()
            job.stop = error
            self.wake()

    def restart_countdown(self) -> None:
        if (job := self.job) and (worker := self.worker):
            job.countdown = Countdown(job.seconds, worker.native_id)
            self._arm_last_resort(job.seconds)

    def interrupt(self) -> None:
        self._post(self._interrupt)

    def throw(self, error: BaseException) -> None:
        self._post(lambda job: setattr(job, "pending", job.pending or (error, time.monotonic())))

    def call(self, function: Callable[[], T]) -> T:
        """Runs one of Ares's functions on the watching thread, and waits for the result."""
        answers: queue.SimpleQueue[T | Exception] = queue.SimpleQueue()

        def answer() -> None:
            try:
                answers.put(function())
            except Exception as error:
                answers.put(error)

        self._inbox.put(answer)
        while self.job or not answers.empty():
            with contextlib.suppress(queue.Empty):
                if isinstance(result := answers.get(timeout=_TICK), Exception):
                    raise result
                return result
        raise ValueError("this works only while a cell runs")

    def note_thread(self, ident: int) -> None:
        if job := self.job:
            job.threads.append(ident)

    def note_process(self) -> None:
        if (job := self.job) and job.older_processes is None:
            job.older_processes = {child.pid for child in psutil.Process().children()}

    @contextlib.contextmanager
    def waiting_for_user(self) -> Iterator[None]:
        job = self.job
        if job is None or not self.on_worker():
            yield
            return
        since = job.waiting_since = time.monotonic()
        if self._last_resort is not None:
            faulthandler.cancel_dump_traceback_later()
        try:
            yield
        finally:
            job.countdown.extend(time.monotonic() - since)
            job.waiting_since = None
            self.wake()
            self._arm_last_resort(job.countdown.left())
