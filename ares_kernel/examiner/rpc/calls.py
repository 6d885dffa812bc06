"""Tracks the calls in progress, routes each message to a thread, and cancels calls."""

import _thread
import logging
import queue
import threading
from collections import deque
from collections.abc import Callable
from types import FrameType
from typing import NamedTuple, TypeVar

from ares_kernel.examiner.rpc.wire_format import Call, Error, Stopped, Value
from ares_kernel.trust.attribution import kind_of, stack
from ares_kernel.watch.raising import Relentless, withdraw

log = logging.getLogger(__name__)

T = TypeVar("T")
Inbox = queue.SimpleQueue[Call | Value | Error | Stopped | None]  # None says that nothing more will come
CallQueue = queue.SimpleQueue[Call | None]
_MAX_WAITING = 1000
_MAX_THREADS = 200


class Cancelled(BaseException):
    """The caller has stopped waiting."""


class Waiting(NamedTuple):
    """An outgoing call that has no answer yet."""

    inbox: Inbox
    within: int  # the other side's call that its thread is serving, or 0
    thread: int  # 0 for the thread that runs the cell


class _Serving(NamedTuple):
    """An incoming call that a thread is executing."""

    thread: int
    base: FrameType  # a cancel stops the frames above this one
    stops: list[Relentless]


class Calls:
    """One side's table of calls.

    The listening thread delivers and cancels calls, and cell threads make and serve them.
    """

    def __init__(self, serve_on_new_thread: Callable[[CallQueue], None]) -> None:
        self._serve_on_new_thread = serve_on_new_thread
        self._by_thread: dict[int, CallQueue] = {}  # each of the other side's threads has a counterpart here
        self.outermost = queue.SimpleQueue[Call | None]()  # the calls that no waiting thread takes
        self.waiting: dict[int, Waiting] = {}  # by this side's number
        self._serving: dict[int, _Serving] = {}  # by the other side's number
        self._cancelled = deque[int](maxlen=_MAX_WAITING)  # incoming calls; a cancel can overtake its call
        self._lock = _thread.RLock()
        self._this_thread = threading.local()

    # Methods that run on the listening thread.

    def reopen(self) -> None:
        self.outermost = queue.SimpleQueue()
        self.waiting = {}

    def close(self) -> None:
        self.outermost.put(None)
        while self._by_thread:
            self._by_thread.popitem()[1].put(None)
        for waiting in list(self.waiting.values()):
            waiting.inbox.put(None)
        for number in list(self._serving):
            self.cancel(number)

    def deliver_call(self, call: Call) -> None:
        if call.thread and not call.within:
            if call.thread not in self._by_thread and len(self._by_thread) < _MAX_THREADS:
                self._by_thread[call.thread] = queue.SimpleQueue()
                self._serve_on_new_thread(self._by_thread[call.thread])
            if calls := self._by_thread.get(call.thread):
                _put(calls, call)
                return
        if not call.thread and not call.within:
            _put(self.outermost, call)
            return
        # If there are too many threads, the call goes to a thread that is waiting.
        inboxes = self._inboxes()
        if inbox := inboxes.get(call.within or max(inboxes, default=0)):
            _put(inbox, call)
        else:
            _put(self.outermost, call)

    @property
    def has_threads(self) -> bool:
        return bool(self._by_thread) or any(waiting.thread for waiting in list(self.waiting.values()))

    def deliver_answer(self, answer: Value | Error | Stopped) -> None:
        if inbox := self._inboxes().get(answer.number):
            _put(inbox, answer)

    def _inboxes(self) -> dict[int, Inbox]:
        waiting = self.waiting.copy()
        return {number: inbox for number, (inbox, within, _) in waiting.items() if within not in self._cancelled}

    def thread_serving(self, number: int) -> int | None:
        serving = self._serving.get(number)
        return serving.thread if serving else None

    def cancel(self, number: int) -> None:
        with self._lock:
            self._cancelled.append(number)
            for inbox, within, _ in list(self.waiting.values()):
                if within == number:
                    inbox.put(None)
            serving = self._serving.get(number)
            if serving is None:
                return

            def is_of_the_call(frame: FrameType) -> bool:
                return bool(kind_of(frame.f_code)) and serving.base in stack(frame.f_back)

            stop = Relentless(serving.thread, Cancelled(), is_of_the_call)
            serving.stops.append(stop)
            stop.begin()

    # Methods that run on cell threads.

    def within(self) -> int:
        """Returns the number of the incoming call that this thread is serving, or 0."""
        return getattr(self._this_thread, "within", 0)

    def begin_serving(self, number: int, frame: FrameType) -> None:
        with self._lock:
            if number in self._cancelled:
                raise Cancelled
            self._this_thread.within = number
            self._serving[number] = _Serving(_thread.get_ident(), frame, [])

    def end_serving(self, number: int, outer_number: int) -> None:
        """Marks the call as finished. It is called twice, because a timeout or a cancel can interrupt one attempt."""
        with self._lock:
            self._this_thread.within = outer_number
            if serving := self._serving.get(number):
                for stop in serving.stops:
                    stop.end()
                    withdraw(stop.thread)
            self._serving.pop(number, None)


def _put(inbox: queue.SimpleQueue[T], message: T) -> None:
    if inbox.qsize() < _MAX_WAITING:
        inbox.put(message)
    else:
        log.debug("Dropped a message, because %d are waiting", _MAX_WAITING)
