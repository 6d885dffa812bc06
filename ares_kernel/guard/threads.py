"""Counts threads and worker processes (the `threads` domain), by the class that the student's code used."""

import _thread
import functools
import mmap
import os
import sys
import threading
from collections.abc import Callable
from typing import NamedTuple

from ares_kernel.guard.judge import HOUSEKEEPING, Judge, is_housekeeping, is_importing, is_shells_own, is_standard
from ares_kernel.language import _
from ares_kernel.policy.essentials import ESSENTIALS
from ares_kernel.policy.matching import Rights
from ares_kernel.trust import attribution
from ares_kernel.trust.attribution import Origin, Responsibility, module_of, responsible
from ares_kernel.violations import wording


class _Starter(NamedTuple):
    """A class that starts threads or processes.

    Every process counts as a worker. Threads that are not workers do the pool's own housekeeping and are not counted.
    """

    name: str  # the public name, as used in a grant
    workers: str  # the class of the threads that count as workers


_EVERY = "threading.Thread"
_NONE = ""
_DUMMY = "multiprocessing.dummy.DummyProcess"
# The keys name the module in which each class is defined.
CLASSES = {
    "threading.Thread": _Starter("threading.Thread", _EVERY),
    "threading.Timer": _Starter("threading.Timer", _EVERY),
    "concurrent.futures.thread.ThreadPoolExecutor": _Starter("concurrent.futures.ThreadPoolExecutor", _EVERY),
    "concurrent.futures.process.ProcessPoolExecutor": _Starter("concurrent.futures.ProcessPoolExecutor", _NONE),
    "multiprocessing.pool.Pool": _Starter("multiprocessing.Pool", _NONE),
    "multiprocessing.pool.ThreadPool": _Starter("multiprocessing.pool.ThreadPool", _DUMMY),
    "multiprocessing.process.BaseProcess": _Starter("multiprocessing.Process", _NONE),
    "multiprocessing.managers.BaseManager": _Starter("multiprocessing.Manager", _NONE),
    "joblib.parallel.Parallel": _Starter("joblib.Parallel", _DUMMY),
}
_RAW_START = _Starter("_thread.start_new_thread", _EVERY)
_OWN_THREADS = [*HOUSEKEEPING["thread"], "ares_kernel.watch.limit"]
_KINDS = ["os.fork", *(starter.name for starter in CLASSES.values())]
_ROWS = [(trusted, kind) for trusted in (False, True) for kind in _KINDS]
_COLUMNS = 512


def _class_names(value: object) -> list[str]:
    return [f"{kind.__module__}.{kind.__qualname__}" for kind in type(value).__mro__]


def _outermost_starter(blame: Responsibility) -> _Starter | None:
    """Finds the outermost starter on the stack, ignoring the current thread's own start-up frames."""
    for frame in reversed(blame.libraries):
        code = frame.f_code
        if code.co_varnames[:1] == ("self",) and code.co_name not in ("run", "_bootstrap", "_bootstrap_inner"):
            for name in _class_names(frame.f_locals.get("self")):
                if name in CLASSES:
                    return CLASSES[name]
    return None


def _is_library_thread(blame: Responsibility) -> bool:
    """Returns whether a library starts the thread for its own use, as pandas does to read a large file.

    joblib's threads are not exempt, because the student requests them with `n_jobs`.
    """
    packages = {module_of(frame).partition(".")[0] for frame in blame.libraries if not is_standard(frame)}
    return bool(packages - {*ESSENTIALS["host"], "tornado", "__main__", ""}) and "joblib" not in packages


def _planned_workers(blame: Responsibility) -> int:
    """Returns the executor's maximum worker count. Workers start on demand, so the next run may need more."""
    owners = (frame.f_locals.get("self") for frame in blame.libraries if frame.f_code.co_name == "submit")
    return max((getattr(owner, "_max_workers", 0) for owner in owners), default=0)


def _borrowed(rights: Rights, started: dict[tuple[bool, str], int], key: tuple[bool, str]) -> int:
    """Returns how much of the shared "*" grant the other kinds have used."""
    trusted, kind = key
    borrowed = 0
    for (by_trusted, other), number in started.items():
        if by_trusted == trusted and other != kind:
            own = sum(grant.count for grant in rights.allow.threads if grant.kind == other)
            borrowed += max(0, number - own)
    return min(borrowed, rights.thread_count("*"))


class _SharedCounts:
    """Counts the processes that one cell has started, in memory shared by all forks, so that no child starts at zero.

    Each process writes only to its own column. This avoids a lock, which a killed worker would never release.
    """

    def __init__(self) -> None:
        self._table = memoryview(mmap.mmap(-1, 4 * _COLUMNS * len(_ROWS))).cast("i")
        self._known = dict.fromkeys(_ROWS, 0)  # the starts that this process has already counted

    def add(self, key: tuple[bool, str], number: int) -> None:
        self._table[_ROWS.index(key) * _COLUMNS + os.getpid() % _COLUMNS] += number
        self._known[key] += number

    def catch_up(self, started: dict[tuple[bool, str], int]) -> None:
        """Adds the starts made by other processes to `started`."""
        for row, key in enumerate(_ROWS):
            if unseen := sum(self._table[row * _COLUMNS : (row + 1) * _COLUMNS]) - self._known[key]:
                started[key] = started.get(key, 0) + unseen
                self._known[key] += unseen


class Threads:
    """Checks each start of a thread or process, on the calling thread."""

    def __init__(self, judge: Judge) -> None:
        self._judge = judge
        self._lock = threading.RLock()
        self._pool = threading.local()  # stores the pool's name on its housekeeping threads
        self._shared: _SharedCounts | None = None

    def _note_new_cell(self) -> None:
        if not self._judge.started:
            self._shared = None

    def _count(self, blame: Responsibility, kind: str, is_worker: bool) -> None:
        key = (blame.origin.trusted, kind)
        rights = self._judge.rights(blame)
        with self._lock:
            started = self._judge.started
            wanted = started.get(key, 0) + 1 if is_worker else 1
            borrowed = _borrowed(rights, started, key) if is_worker else 0
            if wanted > rights.thread_count(kind) - borrowed:
                grant = {"class": kind, "count": max(wanted, _planned_workers(blame))}
                target = (
                    kind if wanted == 1 else _("{kind} number {number} in one cell").format(kind=kind, number=wanted)
                )
                self._judge.deny(wording.blocked("threads", "start", target, grant), blame)
            if is_worker:
                started[key] = wanted

    def _count_process(self, blame: Responsibility, kind: str) -> None:
        key = (blame.origin.trusted, kind)
        with self._lock:
            self._note_new_cell()
            self._shared = self._shared or _SharedCounts()
            # Register this start before reading the counts, so that two simultaneous starts see each other.
            self._shared.add(key, 1)
            try:
                self._shared.catch_up(self._judge.started)
                self._count(blame, kind, is_worker=True)
            except BaseException:
                self._shared.add(key, -1)
                raise

    def on_fork(self, *_rest: object) -> None:
        blame = responsible()
        if is_housekeeping(blame, HOUSEKEEPING["process"]) or is_shells_own(blame):
            return
        pool = getattr(self._pool, "name", None) if blame.frame is None else None
        if pool is None:  # otherwise a pool is replacing a worker that has ended
            starter = _outermost_starter(blame)
            self._count_process(blame, starter.name if starter else "os.fork")
        self._judge.before_process()

    def around_start(
        self, call: Callable[..., object], function: Callable[..., object], *args: object, **options: object
    ) -> object:
        blame = responsible()
        if is_shells_own(blame):
            return call(function, *args, **options)
        origin = blame.origin
        is_worker = False
        pool = getattr(self._pool, "name", None) if blame.frame is None else None
        if is_housekeeping(blame, _OWN_THREADS) or is_importing(blame):
            origin = Origin()  # such a thread serves later cells too
        elif pool is None and not self._serves_manager() and not _is_library_thread(blame):
            pool, workers = _outermost_starter(blame) or _RAW_START
            is_worker = workers == _EVERY or workers in _class_names(getattr(function, "__self__", None))
            with self._lock:
                self._note_new_cell()
                self._count(blame, pool, is_worker)

        @functools.wraps(function, updated=())
        def adopted(*inner: object, **named: object) -> object:
            attribution.adopt_thread(origin)
            self._pool.name = None if is_worker else pool
            if is_worker:
                self._judge.on_thread(_thread.get_ident())
            return function(*inner, **named)

        return call(adopted, *args, **options)

    def _serves_manager(self) -> bool:
        """Returns whether this is the server of a multiprocessing.Manager, which starts a thread for each client."""
        return any(
            module_of(frame) == "multiprocessing.managers"
            and frame.f_code.co_name in ("serve_forever", "accepter")
            and attribution.kind_of(frame.f_code) is None
            for frame in attribution.stack(sys._getframe())
        )

    def on_raw_start(self, function: object, *_rest: object) -> None:
        """Counts a start that bypassed the wrapper. The audit event exists from Python 3.12."""
        caller = sys._getframe(2)
        if attribution.kind_of(caller.f_code) or module_of(caller) not in (__name__, "ares_kernel.watch.signals"):
            self._note_new_cell()
            self._count(responsible(), _RAW_START.name, is_worker=True)

    def on_create_task(self, loop: object, coro: object, **_options: object) -> None:
        if self._judge.config.has_trusted_code:
            attribution.adopt_task(coro, responsible().origin)

    def on_hand_over(self, coro: object, loop: object) -> None:
        attribution.adopt_task(coro, responsible().origin)
