"""Decides where the code pauses, and translates the files and lines of frames into those that a front end shows.

`bdb` does not fit: IPython runs each statement of a cell in a frame of its own, and a step has to lead to the next.
"""

import dis
import inspect
import linecache
import os
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import takewhile
from types import FrameType
from typing import NamedTuple

from ares_kernel.kernel.debugger.protocol import Json, Refused, cell_name
from ares_kernel.kernel.sandbox import Sandbox
from ares_kernel.language import _
from ares_kernel.trust.attribution import Kind, kind_of, stack

_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")
_SUSPENDING = (dis.opmap["YIELD_VALUE"], dis.opmap["RESUME"])  # the second from Python 3.13

TraceFunction = Callable[[FrameType, str, object], "TraceFunction | None"]


class Source(NamedTuple):
    """A cell or a file, as a front end knows it."""

    path: str
    offset: int  # the empty lines that IPython has taken from the top of a cell


def is_visible(frame: FrameType) -> bool:
    """Whether the debugger shows this frame. It shows only student code that has source lines."""
    code = frame.f_code
    return kind_of(code) is Kind.STUDENT and not code.co_filename.startswith("<")


class Sources:
    """Looks up the source of one kernel's cells and files. Any thread may call it."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._known: dict[str, Source] = {}
        self._cell_prefix = ""

    def use_prefix(self, cell_prefix: str) -> None:
        self._cell_prefix = cell_prefix
        self._known = {}

    def of(self, filename: str) -> Source:
        known = self._known  # another thread may replace it
        if filename not in known:
            typed = self._sandbox.places.typed.get(filename)
            if typed is None:
                known[filename] = Source(filename, 0)
            else:
                offset = _empty_at_top(typed.splitlines()) - _empty_at_top(linecache.getlines(filename))
                known[filename] = Source(self._cell_prefix + cell_name(typed), offset)
        return known[filename]

    def text(self, path: str) -> str:
        for typed in list(self._sandbox.places.typed.values()):
            if cell_name(typed) == os.path.basename(path):
                return typed
        if self._is_own_file(path) and (lines := linecache.getlines(path)):
            return "".join(lines)
        raise Refused(_("The debugger shows only your own code."))

    def own_modules(self) -> list[Json]:
        paths = {name: _file_of(module) for name, module in list(sys.modules.items())}
        return [{"id": name, "name": name, "path": path} for name, path in paths.items() if self._is_own_file(path)]

    def _is_own_file(self, path: str) -> bool:
        is_trusted = any(path == module.path for module in self._sandbox.config.modules.values())
        return os.path.isabs(path) and not is_trusted and self._sandbox.modules.is_source(os.path.normpath(path))


def _file_of(module: object) -> str:
    """Returns a module's path. It bypasses the module's attribute hooks, which would load a lazy module."""
    try:
        return str(object.__getattribute__(module, "__file__"))
    except AttributeError:
        return ""


def _empty_at_top(lines: Iterable[str]) -> int:
    return len(list(takewhile(lambda line: not line.strip(), lines)))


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
