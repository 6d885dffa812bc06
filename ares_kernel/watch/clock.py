"""Measures time as on an idle machine: computing, sleeping and lock waits count, but waiting for a core does not.

Linux records how long each thread was ready to run but had no core. A supervisor tracks that for all threads and
processes of a kernel. Without a supervisor, only the timed thread is tracked. Other systems use wall-clock time.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

_TOLERANCE_SECONDS = 0.005

# Set once in a supervised kernel. It returns the seconds spent waiting for a core or at breakpoints since a given
# `time.monotonic` value. A debugger pause therefore stops every running clock, including the examiner's.
ask_supervisor: Callable[[float], float] | None = None


class ThreadTimes(NamedTuple):
    """The seconds that a thread has spent running and waiting."""

    running: float
    waiting: float  # for a core


def thread_times(process: int | str, thread: int | str) -> ThreadTimes | None:
    """Returns None if the thread has ended, or if the system does not report these times."""
    try:
        with open(f"/proc/{process}/task/{thread}/schedstat", "rb", buffering=0) as file:
            running, waiting, _ = file.read(100).split()
    except (OSError, ValueError):
        return None
    return ThreadTimes(int(running) / 10**9, int(waiting) / 10**9)


class Countdown:
    """The time that one thread has left."""

    def __init__(self, seconds: float, native_id: int) -> None:
        self._native_id = native_id
        self._at_first = None if ask_supervisor else thread_times("self", native_id)
        self._began = time.monotonic()
        self._seconds = seconds
        self._waited = 0.0

    def extend(self, seconds: float) -> None:
        self._seconds += seconds

    def left(self) -> float:
        """Returns the seconds left, or 0. Measuring waits is slow, so it is done only when the time seems to be up."""
        if self._left_as_far_as_known() < _TOLERANCE_SECONDS:
            self._waited = self._measure_waits()
        left = self._left_as_far_as_known()
        return left if left >= _TOLERANCE_SECONDS else 0

    def _left_as_far_as_known(self) -> float:
        return self._began + self._seconds + self._waited - time.monotonic()

    def _measure_waits(self) -> float:
        if ask_supervisor:
            return ask_supervisor(self._began)
        now = thread_times("self", self._native_id)
        return now.waiting - self._at_first.waiting if now and self._at_first else 0
