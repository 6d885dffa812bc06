"""Tracks which Dask workers can grade: they need the grader's version of Ares, and the OS sandbox if required.

Workers join and leave during a run, so a thread polls the scheduler and checks each new worker.
"""

import functools
import hashlib
import threading
import time
from collections.abc import Callable

import distributed
from distributed.comm.addressing import get_address_host

from ares_kernel.grading.run.scheduling import PoolLost
from ares_kernel.policy.essentials import PACKAGE
from ares_kernel.room import support
from ares_kernel.room.suppression import suppress_and_log
from ares_kernel.util.errors import SetupError

WAIT_SECONDS = 600  # a batch system can take a long time to start a worker
LOOK_SECONDS = 0.5
_ANSWER_SECONDS = 120
_SAME_ARES = "install the same Ares as on the grader, and restart the worker"
_Description = tuple[str, str | None]


@functools.cache
def code_digest() -> str:
    """Returns a digest of the installed code, because installations with the same version number can differ."""
    digest = hashlib.sha256()
    for path in sorted([*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.toml")]):
        digest.update(path.read_text(encoding="utf-8").encode())
    return digest.hexdigest()


def _describe_worker() -> _Description:
    """Returns a worker's code digest and why it has no OS sandbox, as plain values that every version can send."""
    room = support.probe()
    return code_digest(), None if room.abi else room.why_not


class WorkerRegistry:
    """The grader's list of usable workers. It can be called from any thread."""

    def __init__(self, client: distributed.Client, address: str, warn: Callable[[str], None]) -> None:
        """Starts tracking workers. Raises SetupError unless one of the current workers can grade."""
        self._client = client
        self._address = address
        self._warn = warn
        self._needs_room = False
        self._checked: dict[str, _Description | Exception] = {}  # each worker's answer to `_describe_worker`
        self._threads: dict[str, int] = {}
        self._loss: str | None = None
        self._closed = threading.Event()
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
        return {name: threads.get(name, 0) for name, answer in self._checked.items() if not self._objection(answer)}

    def wait_for_fit(self) -> list[str]:
        while not (workers := self.fit()):
            time.sleep(LOOK_SECONDS)
        return list(workers)

    def ask_scheduler(self) -> dict[str, int]:
        """Returns the thread count of every worker. Raises PoolLost if the scheduler does not respond."""
        with suppress_and_log(Exception, "The scheduler does not answer"):
            if self._client.status == "running":
                return dict(self._client.nthreads(callback_timeout=_ANSWER_SECONDS))
        raise self.scheduler_lost()

    def scheduler_lost(self) -> PoolLost:
        return PoolLost(f"the connection to the Dask scheduler at {self._address} was lost")

    def close(self) -> None:
        self._closed.set()

    def _objection(self, answer: _Description | Exception) -> str | None:
        if isinstance(answer, Exception):
            return f"its Ares is missing or a different version ({type(answer).__name__}: {answer}); {_SAME_ARES}"
        digest, no_room = answer
        if digest != code_digest():
            return f"its Ares is a different version; {_SAME_ARES}"
        if no_room is not None and self._needs_room:
            return f"grading requires the OS sandbox, which it lacks: {no_room}; run `ares doctor` there"
        return None

    def _objections(self) -> list[str]:
        """Returns one message per machine and cause, since a machine has a worker for each core."""
        objections = {
            f"a worker on {get_address_host(name)} is not used: {objection}"
            for name, answer in self._checked.items()
            if (objection := self._objection(answer))
        }
        return sorted(objections)

    def _require_one(self) -> None:
        if not self.fit() and (objections := self._objections()):
            raise SetupError("\n  ".join([f"no worker at {self._address} can grade:", *objections]))

    def _look(self) -> None:
        self._threads = self.ask_scheduler()
        self._checked = {name: answer for name, answer in self._checked.items() if name in self._threads}
        if new := [name for name in self._threads if name not in self._checked]:
            # An unreachable worker is omitted, so that the next poll checks it again.
            with suppress_and_log(Exception, "The new workers cannot be queried"):
                answers = self._client.run(_describe_worker, workers=new, on_error="return")
                reached = {name: answer for name, answer in answers.items() if not isinstance(answer, OSError)}
                self._checked = self._checked | reached

    def _follow(self) -> None:
        try:
            self._look_until_closed()
        except PoolLost as loss:
            self._loss = str(loss)
        finally:
            self._loss = self._loss or "the cluster is no longer being monitored"  # so that no job waits forever

    def _look_until_closed(self) -> None:
        none_since = None
        reported: set[str] = set()
        while not self._closed.wait(LOOK_SECONDS):
            self._look()
            for objection in self._objections():
                if objection not in reported:
                    reported.add(objection)
                    self._warn(objection)
            if self.fit():
                none_since = None
            elif none_since is None:
                none_since = time.monotonic()
                self._warn(f"no worker that can grade is left; waiting up to {WAIT_SECONDS} seconds for one")
            elif time.monotonic() - none_since > WAIT_SECONDS:
                raise PoolLost(f"no worker that can grade has joined {self._address} in {WAIT_SECONDS} seconds")
