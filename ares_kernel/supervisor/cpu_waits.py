"""Measures how long a kernel has waited for a CPU core that other programs were using.

Summing the waits of its threads would overcount, because its own threads wait for each other even on an idle machine.
So each interval is charged at least the time that its work needs: the CPU time of the busiest thread, and the total CPU
time divided by the usable cores. Threads that are bound to the same core also wait for each other.
"""

import bisect
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

import psutil

from ares_kernel.room.suppression import suppress_and_log
from ares_kernel.watch.clock import ThreadTimes, thread_times

_MAX_CARRIED = 0.25  # Linux records a wait when it ends, which can be a poll or two after it began
_MIN_POLL_SECONDS = 0.005
_NEW_THREAD = ThreadTimes(0, 0)


def usable_cores() -> int:
    process = psutil.Process()
    return len(process.cpu_affinity() if hasattr(process, "cpu_affinity") else ()) or psutil.cpu_count() or 1


def _cores_of(thread: str) -> frozenset[int] | None:
    """Returns the cores that a thread may use, or None if it has ended."""
    with suppress_and_log(OSError, "Thread %s has ended", thread):
        return frozenset(os.sched_getaffinity(int(thread)))
    return None


def _needed_where_bound(running: Mapping[str, float]) -> float:
    """Returns the minimum time that the work needs, given which threads share a set of cores."""
    work: dict[frozenset[int], float] = defaultdict(float)
    for thread, seconds in running.items():
        if seconds and (cores := _cores_of(thread)):
            work[cores] += seconds
    return max((sum(work[part] for part in work if part <= cores) / len(cores) for cores in work), default=0)


class CpuWaits:
    """CPU waits during one request. The supervisor's thread counts too, since the kernel waits for it."""

    def __init__(self, processes: Callable[[], Iterable[int]], cores: int, now: float) -> None:
        self._processes = processes
        self._cores = cores
        self._times = self._read()
        self._excusable = 0.0
        self._moments = [now]
        self._totals = [0.0]

    @property
    def total(self) -> float:
        return self._totals[-1]

    def look(self, now: float) -> None:
        if now - self._moments[-1] < _MIN_POLL_SECONDS:
            return
        before = self._times
        self._times = self._read()
        running = {
            thread: times.running - before.get(thread, _NEW_THREAD).running for thread, times in self._times.items()
        }
        waiting = sum(times.waiting - before.get(thread, _NEW_THREAD).waiting for thread, times in self._times.items())
        needed = max(*running.values(), sum(running.values()) / self._cores, _needed_where_bound(running))
        self._excusable = min(self._excusable, _MAX_CARRIED) + now - self._moments[-1] - needed
        excused = max(0, min(waiting, self._excusable))
        self._excusable -= excused
        self._moments.append(now)
        self._totals.append(self.total + excused)

    def since(self, moment: float) -> float:
        return self.total - self._totals[max(0, bisect.bisect(self._moments, moment) - 1)]

    def _read(self) -> dict[str, ThreadTimes]:
        threads = [(os.getpid(), str(threading.get_native_id()))]
        for process in self._processes():
            with suppress_and_log(OSError, "Process %d has ended, or this is not Linux", process):
                threads += [(process, thread) for thread in os.listdir(f"/proc/{process}/task")]
        return {thread: times for process, thread in threads if (times := thread_times(process, thread))}
