"""Splits common blocking calls into short waits, since a thread that waits in native code receives no exception."""

import _thread
import contextlib
import functools
import queue
import sys
import threading
import time
from collections.abc import Callable
from typing import SupportsIndex

from ares_kernel.trust.stand_in import stand_in_for
from ares_kernel.watch import raising
from ares_kernel.watch.watcher import Watcher

_SLICE = 0.05


def _in_slices(attempt: Callable[[float], object], seconds: float | None) -> bool:
    end = float("inf") if seconds is None or seconds < 0 else time.monotonic() + seconds
    while (left := end - time.monotonic()) > _SLICE:
        if attempt(_SLICE):
            return True
    return bool(attempt(max(left, 0)))


class _Waiter:
    """Replaces the lock that `Condition.wait` sleeps on, which queues, events, futures and pools all use."""

    def __init__(self) -> None:
        self._lock = _thread.allocate_lock()
        self.release = self._lock.release

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        return _in_slices(lambda seconds: self._lock.acquire(True, seconds), timeout if blocking else 0)


def install(watcher: Watcher) -> None:
    real_sleep = time.sleep
    real_join = threading.Thread.join
    real_main = threading.main_thread
    condition_wait = threading.Condition.wait.__code__

    @stand_in_for(real_sleep)
    def sleep(seconds: float | SupportsIndex, /) -> None:
        if not (isinstance(seconds, int | float) and seconds > _SLICE):
            real_sleep(seconds)
        elif watcher.on_worker():
            _in_slices(real_sleep, seconds)
        else:  # a thread or a fork may outlast its cell, and must not keep an idle kernel awake
            with contextlib.suppress(queue.Empty):
                raising.take(queue.SimpleQueue(), min(seconds, _thread.TIMEOUT_MAX))

    def allocate_lock() -> object:
        is_wait = watcher.on_worker() and sys._getframe(1).f_code is condition_wait
        return _Waiter() if is_wait else _thread.allocate_lock()

    @functools.wraps(real_join)
    def join(self: threading.Thread, timeout: float | None = None) -> None:
        def attempt(seconds: float) -> bool:
            real_join(self, seconds)
            return not self.is_alive()

        if watcher.on_worker():
            _in_slices(attempt, timeout and max(timeout, 0))
        else:
            real_join(self, timeout)

    @functools.wraps(real_main)
    def main_thread() -> threading.Thread:
        return threading.current_thread() if watcher.on_worker() else real_main()

    time.sleep = sleep
    vars(threading).update(_allocate_lock=allocate_lock, main_thread=main_thread)
    threading.Thread.join = join  # type: ignore[method-assign]
