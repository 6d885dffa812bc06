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
from ares_kernel.grading.run.file_transfer import FileSender, FilesMissing, work_in_place
from ares_kernel.grading.run.jobs import GradingJob, JobOutcome
from ares_kernel.grading.run.pools import work
from ares_kernel.grading.run.scheduling import PoolLost
from ares_kernel.util.errors import SetupError

log = logging.getLogger(__name__)


def _work_on_worker(job: GradingJob, pickled_files: bytes, store: str) -> JobOutcome | FilesMissing:
    files: Files = pickle.loads(pickled_files)
    return work_in_place(job, files, store) if job.shared else work(job, files)


def _in_background(run: Callable[[], JobOutcome]) -> "Future[JobOutcome]":
    """Unlike an executor's thread, this one does not hold up the exit after Ctrl-C."""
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
    """A `Pool` of the workers of one scheduler. A thread of the grader sees each job through."""

    def __init__(self, address: str, warn: Callable[[str], None] = log.warning) -> None:
        for name in ("distributed", "distributed.client"):  # what goes wrong is said in our own words
            logging.getLogger(name).setLevel(logging.CRITICAL)
        try:
            self._client = distributed.Client(address, timeout=10, set_as_default=False)
            self._client.wait_for_workers(1, dask_workers.WAIT_SECONDS)
        except (OSError, ValueError, TimeoutError) as error:
            raise SetupError(f"no Dask scheduler with a worker answers at {address}: {error}") from None
        self._shared: tuple[Files, distributed.Future[bytes]] | None = None
        self._shipper = FileSender(self._client)
        self._roster = dask_workers.WorkerRegistry(self._client, address, warn)
        try:
            self._roster.begin()
        except SetupError:
            self.close()
            raise

    def capacity(self) -> int:
        return 2 * max(1, sum(self._roster.fit().values()))

    def check_room(self) -> None:
        self._roster.require_room()

    def submit(self, job: GradingJob, shared: Files) -> "Future[JobOutcome]":
        if self._shared is None or self._shared[0] is not shared:
            # The instructor's files travel once. As bytes, any worker can hold them, also one with no Ares.
            self._roster.ask_scheduler()
            self._shared = (shared, self._client.submit(bytes, pickle.dumps(packed(shared)), pure=False))
        job = replace(job, files=packed(job.files), notebook_files=packed(job.notebook_files))
        return _in_background(functools.partial(self._see_through, job, self._shared[1]))

    def _see_through(self, job: GradingJob, files: "distributed.Future[bytes]") -> JobOutcome:
        try:
            while not isinstance(answer := self._try(job, files), JobOutcome):
                if answer:
                    self._shipper.supply(job, answer.worker)
        except CancelledError:  # Dask cancels all when it loses the scheduler, even if that comes back
            raise self._roster.scheduler_lost() from None
        except PoolLost:
            raise
        except Exception:
            self._roster.ask_scheduler()  # if that is gone, no submission is marked with the fault
            raise
        return answer

    def _try(self, job: GradingJob, files: "distributed.Future[bytes]") -> JobOutcome | FilesMissing | None:
        """None if all the workers that it was meant for have left. Dask would wait for them for ever."""
        workers = self._roster.wait_for_fit()
        run: Callable[..., JobOutcome | FilesMissing] = _work_on_worker  # Dask hands it the future's result
        executor = self._client.get_executor(pure=False, workers=workers)
        future: Future[JobOutcome | FilesMissing] = executor.submit(run, job, files, self._shipper.store_of(job))
        while not wait([future], dask_workers.LOOK_SECONDS).done:
            if self._roster.fit().keys().isdisjoint(workers) and future.cancel():
                return None
        return future.result()

    def close(self) -> None:
        self._roster.close()
        self._shipper.close()
        self._client.close()
