"""Makes blocking calls and signal handlers work on the watched thread as they do on a main thread."""

import _thread
import contextlib
import functools
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import SupportsIndex

from ares_kernel.trust.attribution import Origin, adopt_thread, responsible, stand_in_for
from ares_kernel.watch import raising
from ares_kernel.watch.watcher import Watcher

Handler = Callable[[int, FrameType | None], object] | int | None
_SLICE = 0.05
_start_thread = _thread.start_new_thread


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


def wrap_blocking_calls(watcher: Watcher) -> None:
    """Splits common blocking calls into short waits, as a thread that waits in native code receives no exception."""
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


def install(watcher: Watcher) -> None:
    """Lets cells use `signal.signal` and `signal.alarm`, which Python allows only on the main thread.

    The main thread receives the signal. The handler runs on a short-lived thread, so that it cannot hang the watcher,
    and what it raises is raised in the cell.
    """
    real_signal = signal.signal
    real_getsignal = signal.getsignal
    real_raise = signal.raise_signal
    real_interrupt = _thread.interrupt_main
    handlers: dict[int, Handler] = {signal.SIGINT: signal.default_int_handler}

    def run(handler: Callable[..., object], number: int, origin: Origin) -> None:
        adopt_thread(origin)
        watcher.note_thread(_thread.get_ident())
        try:
            handler(number, watcher.worker and raising.frame_of(watcher.worker.ident))
        except BaseException as error:
            watcher.throw(error)

    def dispatcher(handler: Handler, origin: Origin) -> Handler:
        if not callable(handler):
            return handler

        def dispatch(number: int, frame: FrameType | None) -> None:
            if threading.get_ident() == worker:  # in a forked child, the worker is the main thread
                handler(number, frame)
            else:
                _start_thread(run, (handler, number, origin))

        worker = threading.get_ident()
        return dispatch

    @functools.wraps(real_getsignal)
    def getsignal(signalnum: int) -> Handler:
        return handlers[signalnum] if watcher.on_worker() and signalnum in handlers else real_getsignal(signalnum)

    @functools.wraps(real_signal)
    def set_handler(signalnum: int, handler: Handler) -> Handler:
        if not watcher.on_worker():
            return real_signal(signalnum, handler)
        previous = getsignal(signalnum)
        if signalnum != signal.SIGINT:  # the watcher keeps handling interrupts
            stand_in = dispatcher(handler, responsible().origin)
            watcher.call(lambda: real_signal(signalnum, stand_in))
        handlers[signalnum] = handler
        return previous

    @stand_in_for(real_raise)
    def raise_signal(signalnum: int, /) -> None:
        handler = handlers.get(signalnum) if watcher.on_worker() else None
        if callable(handler):
            handler(signalnum, None)
        else:
            real_raise(signalnum)

    @stand_in_for(real_interrupt)
    def interrupt_main(signum: signal.Signals = signal.SIGINT, /) -> None:
        real_interrupt(signum)
        watcher.wake()  # no real signal is sent, so nothing else would wake the watcher

    vars(_thread).update(interrupt_main=interrupt_main)
    vars(signal).update(signal=set_handler, getsignal=getsignal, raise_signal=raise_signal)
