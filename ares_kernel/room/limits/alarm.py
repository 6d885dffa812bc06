"""Has Linux wake the supervisor when a room runs again, so that the meter can sleep while the room does.

A room gains no memory, file or thread unless one of its processes runs. Linux keeps a clock of each process's processor
time, with all its threads, which the room cannot set, and sends a signal when such a clock passes a mark. A new process
has no mark yet, so the broker sends the same signal for each fork.

What still fails: Linux compares clock and mark only at its own tick, a few hundred times a second, and only for the
process that runs just then. One that always sleeps over the tick sets nothing off. Its clock is exact all the same, so
whoever sleeps on this alarm has to read the clocks every `SECONDS_BETWEEN_READINGS`.
"""

import contextlib
import ctypes
import functools
import os
import signal
import socket
import struct
import time
from collections.abc import Iterable, Iterator

SECONDS_BETWEEN_READINGS = 1
SIGNALS = [signal.SIGURG] if hasattr(signal, "SIGURG") else []  # a process with no handler ignores this one

_CPUCLOCK_SCHED = 2
_SIGEV_SIGNAL = 0
_SIGEVENT_BYTES = 64
_TIMER_ABSTIME = 1

Clocks = dict[int, int]  # nanoseconds of processor time, by the id of the process


def read_clocks(processes: Iterable[int]) -> Clocks | None:
    """None if one of them has ended, or this system does not tell."""
    try:
        return {pid: time.clock_gettime_ns(_clock_of(pid)) for pid in processes}
    except OSError:
        return None


@contextlib.contextmanager
def set_past(clocks: Clocks) -> Iterator[None]:
    """The signal comes when a clock moves on, and at once if one has. OSError means that there is no alarm."""
    library = _timers()
    event = struct.pack("Pii", 0, signal.SIGURG, _SIGEV_SIGNAL).ljust(_SIGEVENT_BYTES, b"\0")
    with contextlib.ExitStack() as timers:
        for pid, nanoseconds in clocks.items():
            timer = ctypes.c_void_p()
            _check(library.timer_create(_clock_of(pid), event, ctypes.byref(timer)))
            timers.callback(library.timer_delete, timer)
            once_at_mark = struct.pack("4l", 0, 0, *divmod(nanoseconds + 1, 10**9))
            _check(library.timer_settime(timer, _TIMER_ABSTIME, once_at_mark, None))
        yield


def ring() -> None:
    """Any thread may call it."""
    signal.raise_signal(signal.SIGURG)


class Bell:
    """A descriptor that can be read after a signal, which Python would else handle and wait on. For the main thread."""

    def __init__(self, signals: Iterable[int]) -> None:
        """It rings for these, and for every other signal that has a handler."""
        self._reader, self._writer = socket.socketpair()
        self._writer.setblocking(False)
        self._descriptor_before = signal.set_wakeup_fd(self._writer.fileno(), warn_on_full_buffer=False)
        self._handlers_before = {number: signal.signal(number, lambda *_args: None) for number in signals}

    def fileno(self) -> int:
        return self._reader.fileno()

    def silence(self) -> None:
        """Only when it can be read."""
        self._reader.recv(4096)

    def close(self) -> None:
        for number, handler in self._handlers_before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        signal.set_wakeup_fd(self._descriptor_before)
        self._reader.close()
        self._writer.close()


def _clock_of(pid: int) -> int:
    """As clock_getcpuclockid(3) gives it."""
    return ~pid << 3 | _CPUCLOCK_SCHED


@functools.cache
def _timers() -> ctypes.CDLL:
    return ctypes.CDLL("librt.so.1", use_errno=True)


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
