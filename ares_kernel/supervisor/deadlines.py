"""The supervisor's time limits. Callers pass in the time, so this module reads no clock."""

import math

from ares_kernel.policy.model import Limits
from ares_kernel.supervisor.cpu_waits import CpuWaits
from ares_kernel.supervisor.frontend import WHOLE_CELL, Request
from ares_kernel.violations import wording
from ares_kernel.violations.record import Violation

LATE = 0.5  # seconds added to the timeout, so that the kernel's own watcher enforces it first
GRACE = 2.0  # seconds that a kernel gets to obey a stop
CEILING_FACTOR = 30  # a cell's wall-clock time is bounded by timeout * CEILING_FACTOR + CEILING_SECONDS
CEILING_SECONDS = 60
_ENDLESS_SHARE = 0.1  # of the timeout, for code that has used all of it in an earlier run
_INSPECTION_SECONDS = 5  # added to the timeout, since listing the variables can take up to 4 seconds
_IDLE_SHARE = 0.05  # the share of a core that background work may use indefinitely


class Deadlines:
    """Time limits for one request."""

    def __init__(self, request: Request, limits: Limits, waits: CpuWaits, now: float) -> None:
        self.waits = waits
        self._request = request
        self._limits = limits
        self._now = now
        self._wall_seconds = 0.0
        self._seconds_at_statement = 0.0
        self._wall_seconds_at_statement = 0.0
        self._grace_began = math.inf
        self._is_endless = WHOLE_CELL in request.endless

    @property
    def waited(self) -> float:
        return min(self.waits.total, self._wall_seconds)

    @property
    def seconds(self) -> float:
        """The run time so far, excluding waits for a CPU core."""
        return self._wall_seconds - self.waited

    @property
    def is_in_grace(self) -> bool:
        return self._grace_began < math.inf

    def advance(self, now: float, waits_for_person: bool) -> None:
        if not waits_for_person:
            self._wall_seconds += now - self._now
        self._now = now
        if (
            self._is_endless
            and self.seconds - self._seconds_at_statement > _ENDLESS_SHARE * self._limits.timeout + LATE
        ):
            self._is_endless = False
            self._wall_seconds += (1 - _ENDLESS_SHARE) * self._limits.timeout  # as if it had been waited out

    def begin_statement(self, key: str) -> None:
        if self._request.sealed is None:  # a test gets no extra time for the statements that it imports
            self._is_endless = key in self._request.endless
            self.restart()

    def restart(self) -> None:
        self._seconds_at_statement = self.seconds
        self._wall_seconds_at_statement = self._wall_seconds

    def overrun(self) -> Violation | None:
        if self.seconds > self._request.seconds_left:
            return wording.over_limit("notebook_timeout", self._limits, self._request.policy)
        if self.seconds - self._seconds_at_statement > self._limits.timeout + LATE:
            return wording.uninterruptible(self._limits, self._request.policy)
        wall_seconds = self._wall_seconds - self._wall_seconds_at_statement
        if wall_seconds > CEILING_FACTOR * self._limits.timeout + CEILING_SECONDS:
            return wording.machine_too_busy(wall_seconds)
        return None

    def overrun_at_breakpoint(self, since: float) -> Violation | None:
        """Checks a debugger request that began at `since`. The kernel tries to end it sooner, sparing the cell."""
        if (
            self._now - since - min(self.waits.since(since), CEILING_SECONDS)
            > self._limits.timeout + _INSPECTION_SECONDS
        ):
            return wording.over_limit("timeout", self._limits, self._request.policy)
        return None

    def begin_grace(self) -> None:
        self._grace_began = min(self._grace_began, self._now)

    def is_past_grace(self) -> bool:
        return self._now > self._grace_began + GRACE + min(self.waits.since(self._grace_began), CEILING_SECONDS)


class BackgroundUse:
    """Tracks the CPU time that threads and processes use while no cell is running."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._last: tuple[float, float] | None = None

    def note(self, now: float, processor_seconds: float) -> None:
        if self._last:
            then, used = self._last
            self.seconds = max(0, self.seconds + processor_seconds - used - _IDLE_SHARE * (now - then))
        self._last = now, processor_seconds
