"""Tracks which Dask workers can grade: they need the grader's version of Ares, and the OS sandbox if required.

Workers join and leave during a run, so a thread polls the scheduler and checks each new worker.
"""

import functools
import hashlib
import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

import distributed
from distributed.comm.addressing import get_address_host

from ares_kernel.grading.run.scheduling import PoolLost
from ares_kernel.policy.essentials import PACKAGE
from ares_kernel.room import support
from ares_kernel.util.errors import SetupError

log = logging.getLogger(__name__)

WAIT_SECONDS = 600  # a batch system can take a long time to start a worker
LOOK_SECONDS = 0.5
_ANSWER_SECONDS = 120
_SAME_ARES = "install the same Ares as on the grader, and restart the worker"


@functools.cache
def code_digest() -> str:
    """Returns a digest of the installed code, because installations with the same version number can differ."""
    digest = hashlib.sha256()
    for path in sorted([*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.toml")]):
        digest.update(path.read_text(encoding="utf-8").encode())
    return digest.hexdigest()


def _describe_worker() -> tuple[str, str | None]:
    """Returns a worker's code digest and why it has no OS sandbox, as plain values that every version can send."""
    room = support.probe()
    return code_digest(), None if room.abi else room.why_not


@dataclass(frozen=True)
class _Worker:
    """What is wrong with one worker, if anything."""

    other_ares: str | None = None
    no_room: str | None = None


def _judged(answer: tuple[str, str | None] | Exception) -> _Worker:
    if isinstance(answer, Exception):
        return _Worker(other_ares=f"its Ares is missing or a different version ({type(answer).__name__}: {answer})")
    digest, no_room = answer
    return _Worker(None if digest == code_digest() else "its Ares is a different version", no_room)


class WorkerRegistry:
    """The grader's list of usable workers. It can be called from any thread."""

    def __init__(self, client: distributed.Client, address: str, warn: Callable[[str], None]) -> None:
        self._client = client
        self._address = address
        self._warn = warn
        self._needs_room = False
        self._checked: dict[str, _Worker] = {}
        self._threads: dict[str, int] = {}
        self._reported: set[str] = set()
        self._loss: str | None = None
        self._closed = threading.Event()

    def begin(self) -> None:
        """Starts tracking workers. Raises SetupError unless one of the current workers can grade."""
        try:
            self._look()
        except PoolLost as loss:
            raise SetupError(f"{loss}; start it again") from None
        self._require_one()
        threading.Thread(target=self._follow, daemon=True).start()

    def require_room(self) -> None:
        self._needs_room = True
        self._require_one()

    def fit(self) -> dict[str, int]:
        """Returns the thread count of each usable worker. Raises PoolLost once the run cannot continue."""
        if self._loss:
            raise PoolLost(self._loss)
        threads = self._threads
        return {name: threads.get(name, 0) for name, worker in self._checked.items() if not self._objection(worker)}

    def wait_for_fit(self) -> list[str]:
        while not (workers := self.fit()):
            time.sleep(LOOK_SECONDS)
        return list(workers)

    def ask_scheduler(self) -> dict[str, int]:
        """Returns the thread count of every worker. Raises PoolLost if the scheduler does not respond."""
        try:
            if self._client.status == "running":
                return dict(self._client.nthreads(callback_timeout=_ANSWER_SECONDS))
        except Exception:
            log.debug("The scheduler does not answer", exc_info=True)
        raise self.scheduler_lost()

    def scheduler_lost(self) -> PoolLost:
        return PoolLost(f"the connection to the Dask scheduler at {self._address} was lost")

    def close(self) -> None:
        self._closed.set()

    def _objection(self, worker: _Worker) -> str | None:
        if worker.other_ares:
            return f"{worker.other_ares}; {_SAME_ARES}"
        if worker.no_room is not None and self._needs_room:
            return f"grading requires the OS sandbox, which it lacks: {worker.no_room}; run `ares doctor` there"
        return None

    def _objections(self) -> list[str]:
        """Returns one message per machine and cause, since a machine has a worker for each core."""
        objections = {
            f"a worker on {get_address_host(name)} is not used: {objection}"
            for name, worker in self._checked.items()
            if (objection := self._objection(worker))
        }
        return sorted(objections)

    def _require_one(self) -> None:
        if not self.fit() and (objections := self._objections()):
            raise SetupError("\n  ".join([f"no worker at {self._address} can grade:", *objections]))

    def _look(self) -> None:
        self._threads = self.ask_scheduler()
        self._checked = {name: worker for name, worker in self._checked.items() if name in self._threads}
        if new := [name for name in self._threads if name not in self._checked]:
            self._checked = self._checked | self._check(new)

    def _check(self, names: list[str]) -> dict[str, _Worker]:
        """Checks these workers. An unreachable worker is omitted, so that the next poll checks it again."""
        try:
            answers = self._client.run(_describe_worker, workers=names, on_error="return")
        except Exception:
            log.debug("The new workers cannot be queried", exc_info=True)
            return {}
        return {name: _judged(answer) for name, answer in answers.items() if not isinstance(answer, OSError)}

    def _follow(self) -> None:
        try:
            self._look_until_closed()
        except PoolLost as loss:
            self._loss = str(loss)
        finally:
            self._loss = self._loss or "the cluster is no longer being monitored"  # so that no job waits forever

    def _look_until_closed(self) -> None:
        none_since = None
        while not self._closed.wait(LOOK_SECONDS):
            self._look()
            for objection in self._objections():
                if objection not in self._reported:
                    self._reported.add(objection)
                    self._warn(objection)
            if self.fit():
                none_since = None
            elif none_since is None:
                none_since = time.monotonic()
                self._warn(f"no worker that can grade is left; waiting up to {WAIT_SECONDS} seconds for one")
            elif time.monotonic() - none_since > WAIT_SECONDS:
                raise PoolLost(f"no worker that can grade has joined {self._address} in {WAIT_SECONDS} seconds")
