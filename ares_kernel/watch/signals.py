"""Lets cells use `signal.signal` and `signal.alarm`, which Python allows only on the main thread.

The main thread receives the signal. The handler runs on a short-lived thread, so that it cannot hang the watcher, and
what it raises is raised in the cell.
"""

import _thread
import functools
import signal
import threading
from collections.abc import Callable
from types import FrameType

from ares_kernel.trust.attribution import Origin, adopt_thread, responsible
from ares_kernel.trust.stand_in import stand_in_for
from ares_kernel.watch import raising
from ares_kernel.watch.watcher import Watcher

Handler = Callable[[int, FrameType | None], object] | int | None
_start_thread = _thread.start_new_thread


def install(watcher: Watcher) -> None:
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
