"""The long-lived thread on which all notebook code runs."""

import asyncio
import contextlib
import inspect
import queue
import threading
from collections.abc import Callable
from contextvars import Context
from dataclasses import dataclass, field

from ares_kernel.trust.attribution import Origin, adopt_thread
from ares_kernel.watch.clock import Countdown
from ares_kernel.watch.raising import Relentless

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
    """The watched thread."""

    def __init__(self, context: Context, prepare: Callable[[], None], with_loop: bool) -> None:
        self.context = context
        self.loop = asyncio.new_event_loop() if with_loop else None
        self._jobs: queue.SimpleQueue[WatchedJob] = queue.SimpleQueue()
        # Notebook code sees the name and the daemon flag that it would see on a stock kernel.
        self.thread = threading.Thread(target=self._serve, args=[prepare], name="MainThread", daemon=True)
        self._ready = threading.Event()
        self._failure: BaseException | None = None
        before = threading.stack_size(_STACK_BYTES)
        self.thread.start()
        threading.stack_size(before)
        self.thread._daemonic = False  # type: ignore[attr-defined]
        self.ident = self.thread.ident or 0
        self.native_id = self.thread.native_id or 0
        self._ready.wait()
        if self._failure:
            raise self._failure

    def submit(self, job: WatchedJob) -> None:
        if loop := self.loop:
            loop.call_soon_threadsafe(lambda: setattr(job, "task", loop.create_task(_run(job), context=self.context)))
        else:
            self._jobs.put(job)

    def _serve(self, prepare: Callable[[], None]) -> None:
        try:
            prepare()
        except Exception as error:
            self._failure = error
            return
        finally:
            self._ready.set()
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
