"""Decides where the code pauses.

`bdb` does not fit: IPython runs each statement of a cell in a frame of its own, and a step has to lead to the next.
"""

import dis
import inspect
import sys
from collections.abc import Callable, Collection, Mapping
from types import FrameType

from ares_kernel.kernel.debugger.sources import Source, is_visible
from ares_kernel.trust.attribution import stack

_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")
_SUSPENDING = (dis.opmap["YIELD_VALUE"], dis.opmap["RESUME"])  # the second from Python 3.13

TraceFunction = Callable[[FrameType, str, object], "TraceFunction | None"]


class Tracer:
    """Traces the thread that calls `begin`. Any thread may set breakpoints or request a pause."""

    def __init__(self, source_of: Callable[[str], Source], pause: Callable[[FrameType, str, str], str]) -> None:
        """`pause` takes the frame, the reason and a description. It returns the step that the user has chosen."""
        self.breakpoints: Mapping[str, Collection[int]] = {}  # by a source's path
        self.pauses_on_errors = False
        self._source_of = source_of
        self._pause = pause
        self._is_paused = False
        self._step_reason: str | None = None  # set while a pause at the next line is pending
        self._step_frame: FrameType | None = None  # the frame in which to pause; None means any frame
        self._seen_error: BaseException | None = None  # an error passes through each frame, and pauses in the first

    def begin(self) -> None:
        self.end()
        sys.settrace(self._on_call)

    def end(self) -> None:
        self._step_reason = None
        self._step_frame = None
        self._seen_error = None
        if sys.gettrace() == self._on_call:
            sys.settrace(None)

    def pause_soon(self) -> None:
        self._step_frame = None
        self._step_reason = "pause"

    def follow(self, newest: FrameType | None) -> None:
        """Starts tracing frames that had no reason to pause when they began."""
        for frame in stack(newest):
            if frame.f_trace is None and is_visible(frame):
                frame.f_trace = self._on_event

    def _on_call(self, frame: FrameType, event: str, argument: object) -> TraceFunction | None:
        """Tracing a frame's lines is slow, so this skips frames that cannot pause."""
        follows_all = self.pauses_on_errors or (self._step_reason and self._step_frame is None)
        if self._is_paused or not (follows_all or self.breakpoints) or not is_visible(frame):
            return None
        if follows_all or self._source_of(frame.f_code.co_filename).path in self.breakpoints:
            return self._on_event
        return None

    def _on_event(self, frame: FrameType, event: str, argument: object) -> TraceFunction | None:
        if self._is_paused:
            return None
        if event == "line":
            if self._step_reason and self._step_frame in (None, frame):
                self._stop_at(frame, self._step_reason)
            elif self._is_at_breakpoint(frame):
                self._stop_at(frame, "breakpoint")
        elif event == "return" and frame is self._step_frame and not _is_awaiting(frame):
            self._step_frame = _caller(frame)
        elif event == "exception" and self.pauses_on_errors and isinstance(argument, tuple):
            self._on_error(frame, argument[1])
        return None  # None keeps the frame's current trace function

    def _is_at_breakpoint(self, frame: FrameType) -> bool:
        code = frame.f_code
        source = self._source_of(code.co_filename)
        if (frame.f_lineno or 0) + source.offset not in self.breakpoints.get(source.path, ()):
            return False
        # A comprehension's line has paused once already, in the enclosing frame.
        return not (code.co_name in _COMPREHENSIONS and frame.f_back and frame.f_back.f_lineno == frame.f_lineno)

    def _on_error(self, frame: FrameType, error: BaseException) -> None:
        is_error = isinstance(error, Exception) and not isinstance(error, StopIteration | StopAsyncIteration)
        if is_error and error is not self._seen_error:
            self._seen_error = error
            self._stop_at(frame, "exception", type(error).__name__)

    def _stop_at(self, frame: FrameType, reason: str, text: str = "") -> None:
        self._step_reason = None
        self._step_frame = None
        self._is_paused = True
        try:
            # Tracing is off inside a trace function, and a time limit needs it to stop what the user evaluates.
            step = sys.call_tracing(self._pause, (frame, reason, text))
        finally:
            self._is_paused = False
        if step != "continue":
            self._step_frame = {"next": frame, "stepIn": None, "stepOut": _caller(frame) or frame}[step]
            self._step_reason = "step"
            self.follow(frame)


def _caller(frame: FrameType) -> FrameType | None:
    return next(filter(is_visible, stack(frame.f_back)), None)


def _is_awaiting(frame: FrameType) -> bool:
    """To a trace function, an `await` looks like a return."""
    code = frame.f_code
    return bool(code.co_flags & inspect.CO_COROUTINE) and code.co_code[frame.f_lasti] in _SUSPENDING
