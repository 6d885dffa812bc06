"""Forwards debugger requests to a kernel that is paused at a breakpoint, and tracks the time paused."""

import json
import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ares_kernel.protocol import messages
from ares_kernel.protocol.messages import Answer, DebugSettings
from ares_kernel.supervisor.outputs import parse
from ares_kernel.supervisor.process.kernel_process import KernelProcess

if TYPE_CHECKING:
    from ares_kernel.supervisor.jupyter.debugger import Debugger, Pending

_OFF = DebugSettings(is_on=False, breakpoints=b"{}", pauses_on_errors=False, pauses_now=False, cell_prefix="")
_MAX_CHARACTERS = 100


@dataclass
class _Pause:
    """The start and end of a pause, as `time.monotonic` values."""

    began: float
    ended: float = math.inf


class Pauses:
    """Tracks the pauses of one student kernel. Without a debugger, the kernel never pauses."""

    def __init__(self, debugger: "Debugger | None", student: KernelProcess) -> None:
        self.working_since: float | None = None  # when the kernel began the current debugger request
        self._debugger = debugger
        self._student = student
        self._told = _OFF
        self._may_pause = False
        self._pauses: list[_Pause] = []  # of the running request
        self._question: bytes | None = None  # the number of the kernel's open `AskDebugRequest`
        self._pending: Pending | None = None

    @property
    def is_paused(self) -> bool:
        return self._debugger is not None and self._debugger.is_paused

    def seconds_since(self, moment: float, now: float) -> float:
        """Returns the time spent in pauses that began after `moment`. So an evaluation during a pause is timed."""
        return sum(min(pause.ended, now) - pause.began for pause in self._pauses if pause.began > moment)

    def begin_request(self, may_pause: bool) -> None:
        self._may_pause = may_pause
        self._pauses = []
        if self._debugger:
            self._debugger.wants_pause = False
            self._tell(self._debugger)

    def end_request(self, now: float) -> None:
        """Must be called even if the kernel has died."""
        self._may_pause = False
        self._resume(now)

    def call_off(self, now: float) -> None:
        """Ends the pause for a stop. The kernel is not resumed, or a line might run before the stop arrives."""
        self._question = None
        self.end_request(now)

    def serve(self, now: float) -> None:
        debugger = self._debugger
        if debugger is None or not self._may_pause:
            return
        self._tell(debugger)
        if not debugger.is_on:
            self._resume(now)
        elif self._question and debugger.waiting and not self._pending:
            self._pending = debugger.waiting.pop(0)
            self.working_since = now
            self._answer(json.dumps(self._pending.request.content).encode())

    def on_message(
        self, child: KernelProcess, message: messages.FromDebuggee | messages.AskDebugRequest, now: float
    ) -> None:
        debugger = self._debugger
        if debugger is None or child is not self._student:
            return
        match message:
            case messages.Paused(reason, text):
                if self._may_pause and debugger.is_on and not debugger.is_paused:
                    self._pauses.append(_Pause(now))
                    debugger.note_pause(reason[:_MAX_CHARACTERS], text[:_MAX_CHARACTERS])
            case messages.AskDebugRequest(number):
                self._question = number
                if not debugger.is_paused:
                    self._answer(None)
            case messages.DebugOutcome(outcome):
                self._finish(parse(outcome))
            case messages.Resumed():
                self._resume(now)

    def _tell(self, debugger: "Debugger") -> None:
        settings = debugger.settings() if debugger.is_on and self._may_pause else _OFF
        if settings != self._told:
            self._student.send(settings)
        self._told = replace(settings, pauses_now=False)
        debugger.wants_pause = False

    def _answer(self, request: bytes | None) -> None:
        """Sends the next debugger request to the kernel. None resumes the code."""
        if self._question:
            self._student.send(Answer(self._question, request))
        self._question = None

    def _finish(self, outcome: dict[str, object]) -> None:
        if self._pending:
            self._pending.finish(outcome)
        self._pending = None
        self.working_since = None

    def _resume(self, now: float) -> None:
        if self._debugger and self._debugger.is_paused:
            self._pauses[-1].ended = now
            self._finish({})
            self._answer(None)
            self._debugger.note_resumption()
