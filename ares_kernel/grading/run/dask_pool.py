"""Runs jobs on a Dask cluster. Each job carries its files, so workers need no shared disk."""

import functools
import logging
import pickle
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, wait
from dataclasses import replace

import distributed

from ares_kernel.grading.files import Files, packed
from ares_kernel.grading.run import dask_workers
from ares_kernel.grading.run.dask_files import FileSender, FilesMissing, work_on_worker
from ares_kernel.grading.run.jobs import GradingJob, JobOutcome
from ares_kernel.grading.run.scheduling import PoolLost
from ares_kernel.util.errors import SetupError

log = logging.getLogger(__name__)


def _in_background(run: Callable[[], JobOutcome]) -> "Future[JobOutcome]":
    """Runs a function in a daemon thread, which, unlike an executor's thread, does not delay exit after Ctrl-C."""
    future: Future[JobOutcome] = Future()

    def finish() -> None:
        try:
            future.set_result(run())
        except Exception as error:
            future.set_exception(error)

    future.set_running_or_notify_cancel()
    threading.Thread(target=finish, daemon=True).start()
    return future


class DaskPool:
    """A `Pool` that uses the workers of one Dask scheduler. A thread in the grader manages each job."""

    def __init__(self, address: str, warn: Callable[[str], None] = log.warning) -> None:
        for name in ("distributed", "distributed.client"):  # Ares reports failures with its own messages
            logging.getLogger(name).setLevel(logging.CRITICAL)
        try:
            self._client = distributed.Client(address, timeout=10, set_as_default=False)
            self._client.wait_for_workers(1, dask_workers.WAIT_SECONDS)
        except (OSError, ValueError, TimeoutError) as error:
            raise SetupError(f"cannot reach a Dask scheduler with a worker at {address}: {error}") from None
        self._shared: tuple[Files, distributed.Future[bytes]] | None = None
        self._sender = FileSender(self._client)
        try:
            self._registry = dask_workers.WorkerRegistry(self._client, address, warn)
        except SetupError:
            self._client.close()
            raise

    def capacity(self) -> int:
        return 2 * max(1, sum(self._registry.fit().values()))

    def check_room(self) -> None:
        self._registry.require_room()

    def submit(self, job: GradingJob, shared: Files) -> "Future[JobOutcome]":
        if self._shared is None or self._shared[0] is not shared:
            # The instructor's files are sent once, as plain bytes that even a worker without Ares can store.
            self._registry.ask_scheduler()
            self._shared = (shared, self._client.submit(bytes, pickle.dumps(packed(shared)), pure=False))
        job = replace(job, files=packed(job.files), notebook_files=packed(job.notebook_files))
        return _in_background(functools.partial(self._see_through, job, self._shared[1]))

    def _see_through(self, job: GradingJob, files: "distributed.Future[bytes]") -> JobOutcome:
        try:
            while not isinstance(answer := self._try(job, files), JobOutcome):
                if answer:
                    self._sender.supply(job, answer.worker)
        except CancelledError:  # Dask cancels all jobs when it loses the scheduler, even if it reconnects
            raise self._registry.scheduler_lost() from None
        except PoolLost:
            raise
        except Exception:
            self._registry.ask_scheduler()  # raises if the scheduler is gone, so that no submission is blamed
            raise
        return answer

    def _try(self, job: GradingJob, files: "distributed.Future[bytes]") -> JobOutcome | FilesMissing | None:
        """Runs the job once. Returns None if all its eligible workers have left, since Dask would wait forever."""
        workers = self._registry.wait_for_fit()
        run: Callable[..., JobOutcome | FilesMissing] = work_on_worker  # Dask passes it the future's result
        executor = self._client.get_executor(pure=False, workers=workers)
        future: Future[JobOutcome | FilesMissing] = executor.submit(run, job, files, self._sender.store_of(job))
        while not wait([future], dask_workers.LOOK_SECONDS).done:
            if self._registry.fit().keys().isdisjoint(workers) and future.cancel():
                return None
        return future.result()

    def close(self) -> None:
        self._registry.close()
        self._sender.close()
        self._client.close()
