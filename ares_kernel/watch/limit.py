"""`time_limit`: a shorter limit for one block."""

import _thread
import sys
from collections.abc import Callable
from itertools import takewhile
from types import FrameType, TracebackType

from ares_kernel.language import _
from ares_kernel.policy.limits import show_seconds
from ares_kernel.trust.attribution import STUDENT_KINDS, kind_of, stack
from ares_kernel.violations.errors import error_for
from ares_kernel.violations.record import Violation
from ares_kernel.watch import raising
from ares_kernel.watch.clock import Countdown

_GRACE = 0.1  # seconds for `finally` blocks to run, before the timeout is raised at every line


class time_limit:
    """`with time_limit(seconds):` raises CellTimeout when the time is up. Code around the block can catch it."""

    def __init__(self, seconds: float) -> None:
        if not isinstance(seconds, int | float) or not seconds > 0:
            raise ValueError(f"time_limit takes a positive number of seconds, as in time_limit(0.5), not {seconds!r}")
        self._seconds = min(seconds, _thread.TIMEOUT_MAX)
        self._timers: list[_Timer] = []

    def __enter__(self) -> None:
        self._timers.append(_Timer(self._seconds, sys._getframe(1)))
        _thread.start_new_thread(self._timers[-1].watch, ())

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        timer = self._timers.pop()
        timer.cancel()
        timer.restore_tracing()
        # The block may have swallowed the timeout, or have been cancelled at an `await`.
        if timer.fired and (error is None or isinstance(error, Exception) or timer.uncancel()):
            raise timer.error from None

    def __del__(self) -> None:
        # Python 3.11 skips __exit__ when the exception lands in a loop that is the block's first instruction.
        for timer in getattr(self, "_timers", ()):
            timer.cancel()


class _Timer:
    """The timer for one use of a `time_limit`. `watch` runs on its own thread."""

    def __init__(self, seconds: float, frame: FrameType) -> None:
        summary = _("a call ran for more than {amount}").format(amount=show_seconds(seconds))
        hint = _("Check for a loop that never ends, or make your code faster.")
        remedy = _("to change this limit, edit the time_limit(...) call in the cell")
        self.error = error_for(
            Violation("CellTimeout", "limits", "time_limit", f"{seconds:g} s", summary, hint, remedy)
        )
        self.fired = False
        self._countdown = Countdown(seconds, _thread.get_native_id())
        self._frame = frame
        self._thread = _thread.get_ident()
        self._running = _thread.allocate_lock()
        self._deciding = _thread.RLock()
        self._running.acquire()
        self._over = False
        self._relentless = raising.Relentless(self._thread, self.error, self._is_inside)
        asyncio = sys.modules.get("asyncio")
        self._task = asyncio.current_task() if asyncio and asyncio._get_running_loop() else None
        self._cancelled_task = False
        self._trace = sys.gettrace()

    def _is_inside(self, frame: FrameType) -> bool:
        kind = kind_of(frame.f_code)
        # A stock kernel marks no code, so there any code that shares the block's globals counts.
        is_students = kind in STUDENT_KINDS or (kind is None and frame.f_globals is self._frame.f_globals)
        return is_students and any(other is self._frame for other in stack(frame.f_back))

    def watch(self) -> None:
        while left := self._countdown.left():
            if self._running.acquire(timeout=min(left, _thread.TIMEOUT_MAX)):
                return
        wait = 0.0
        while not self._running.acquire(timeout=wait):
            with self._deciding:
                if not self._over:
                    self._raise_timeout()
            wait = _GRACE

    def _raise_timeout(self) -> None:
        frames = list(stack(raising.frame_of(self._thread)))
        above = list(takewhile(lambda frame: frame is not self._frame, frames))
        act: Callable[[], object] | None = None
        if len(above) == len(frames):
            if self._task and not self._cancelled_task:
                self._cancelled_task = True
                self._task.get_loop().call_soon_threadsafe(lambda: self._over or self._task.cancel())
        elif above and above[-1].f_globals is globals():
            return  # the block is being entered or left
        elif self.fired and any(map(self._is_inside, above)):
            act = self._relentless.begin
        elif not (self.fired and raising.is_cleaning_up(self._thread)):  # CPython ignores errors in finalizers
            act = lambda: raising.raise_once(self._thread, self.error)  # noqa: E731
        self.fired = True
        if act:
            act()

    def restore_tracing(self) -> None:
        """Restores the trace function of an enclosing `code_rules`, unless another stop has installed its own."""
        if self.fired and self._trace and getattr(sys.gettrace(), "__self__", None) in (None, self._relentless):
            sys.settrace(self._trace)

    def uncancel(self) -> bool:
        return bool(self._cancelled_task and self._task and self._task.cancelling() and not self._task.uncancel())

    def cancel(self) -> None:
        with self._deciding:
            if not self._over:
                self._over = True
                self._relentless.end()
                self._running.release()
