"""Raises an exception in another thread.

CPython offers one way: `PyThreadState_SetAsyncExc`, which takes a class and fires between two instructions. That
alone fails twice. A loop with a bare `except` swallows it, however often it is sent. And a thread that waits in native
code wakes up later, and goes on with its `except` and `finally` blocks as if its cell were still running.

But the class is called on the target thread, so its constructor can act there. It can arm a trace function that raises
at every line, or it can never return. What still fails: native code is not interrupted, and code that holds the
interpreter lock keeps this module from running at all.
"""

import _thread
import ctypes
import queue
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

from ares_kernel.trust.attribution import stack

T = TypeVar("T")

_NUDGE = object()
_inboxes: dict[int, queue.SimpleQueue[Any]] = {}  # by thread, while it waits in `take`
_set_async = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_ulong, ctypes.py_object)(
    ("PyThreadState_SetAsyncExc", ctypes.pythonapi)
)


class _Flush(BaseException):
    """Raised in the sending thread, to clear CPython's pending-exception flag."""


def _send(thread: int, kind: object) -> None:
    _set_async(thread, kind)
    # Before 3.13, all threads share one flag that stays set until some thread receives an exception. Meanwhile a traced
    # thread hangs. So this thread receives one. The target sets the flag again when it next runs.
    try:  # not `suppress`: this thread may be traced, and would hang on entering any Python function
        _set_async(_thread.get_ident(), _Flush)
        while True:
            _thread.get_ident()
    except _Flush:
        pass


def _inject(thread: int, make: Callable[[], BaseException]) -> None:
    _send(thread, type("Injected", (BaseException,), {"__new__": lambda *_: make()}))
    if inbox := _inboxes.get(thread):
        inbox.put(_NUDGE)


def take(inbox: queue.SimpleQueue[T], seconds: float | None = None) -> T:
    """Like `inbox.get`, but an exception from this module ends the wait. Leftover wake-up items are skipped."""
    thread = _thread.get_ident()
    try:
        while True:
            _inboxes[thread] = inbox
            if (item := inbox.get(timeout=seconds)) is not _NUDGE:
                return item
    finally:
        _inboxes.pop(thread, None)


def is_taking(thread: int) -> bool:
    return thread in _inboxes


def raise_once(thread: int, error: BaseException) -> None:
    _inject(thread, lambda: error)


def withdraw(thread: int) -> None:
    _send(thread, ctypes.py_object())


def park(thread: int) -> None:
    """Blocks a thread forever, so that it never runs another line of Python."""

    def forever() -> BaseException:
        lock = _thread.allocate_lock()
        while True:
            lock.acquire()

    _inject(thread, forever)


def frame_of(thread: int) -> FrameType | None:
    return sys._current_frames().get(thread)


def is_cleaning_up(thread: int) -> bool:
    """Whether an exception has brought the thread into an `except` or a `finally` block."""
    handled: object = sys._current_exceptions().get(thread)
    return handled is not None and handled != (None, None, None)  # a triple before Python 3.12


class Relentless:
    """Raises at every line of the frames that `applies` picks, until `end` is called."""

    def __init__(self, thread: int, error: BaseException, applies: Callable[[FrameType], bool]) -> None:
        self.thread = thread
        self.error = error
        self.applies = applies
        self.active = True

    def begin(self) -> None:
        def arrive() -> BaseException:
            self.arm()
            return self.error

        _inject(self.thread, arrive)

    def arm(self) -> None:
        if self.active and _thread.get_ident() == self.thread:
            for frame in stack(sys._getframe()):
                if type(frame.f_trace) is not _LineTracer and self.applies(frame):
                    frame.f_trace = _LineTracer(self)
            sys.settrace(self._on_call)

    def _on_call(self, frame: FrameType, event: str, argument: object) -> "_LineTracer | None":
        if not self.active:
            sys.settrace(None)
        return _LineTracer(self) if self.active and self.applies(frame) else None

    def end(self) -> None:
        self.active = False


class _LineTracer:
    """Raises at each line. CPython then turns tracing off and drops the tracer, so `__del__` turns it on again."""

    def __init__(self, stop: Relentless) -> None:
        self._stop = stop

    def __call__(self, frame: FrameType, event: str, argument: object) -> None:
        stop = self._stop
        del self  # the traceback would keep it alive
        if stop.active and event == "line":
            raise stop.error.with_traceback(None)

    def __del__(self) -> None:
        self._stop.arm()
