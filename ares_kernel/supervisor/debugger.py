"""Answers JupyterLab's debugger, or forwards to a paused kernel. Breakpoints are kept here, to survive a crash."""

import json
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from ares_kernel.kernel.debugger import protocol
from ares_kernel.kernel.debugger.protocol import STEPS, THREAD, DebugRequest, Json, failure, success
from ares_kernel.language import _
from ares_kernel.protocol import messages
from ares_kernel.protocol.messages import Answer, DebugSettings
from ares_kernel.supervisor.outputs import parse
from ares_kernel.supervisor.process.kernel_process import KernelProcess

_OFF = DebugSettings(is_on=False, breakpoints=b"{}", pauses_on_errors=False, pauses_now=False, cell_prefix="")
_MAX_CHARACTERS = 100
_NEED_A_PAUSE = (*STEPS, "stackTrace", "scopes")
_NEED_THE_KERNEL = (
    *("variables", "inspectVariables", "richInspectVariables", "copyToGlobals"),
    *("evaluate", "source", "modules"),
)


@dataclass
class _Pause:
    """The start and end of a pause, as `time.monotonic` values."""

    began: float
    ended: float = math.inf


class Pauses:
    """Serves one student kernel while it is paused, and times the pauses. Without a debugger, it never pauses."""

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


@dataclass(frozen=True)
class Pending:
    """A request that only the student's kernel can answer, at a breakpoint or between two cells."""

    request: DebugRequest
    replies: list[Callable[[Json], None]]  # each takes the outcome

    def finish(self, outcome: Mapping[str, object]) -> None:
        """Sends the replies. `outcome` is untrusted, so only the fields of a response are copied from it."""
        body = outcome.get("body")
        if outcome.get("success") is True and isinstance(body, dict):
            checked = success(body)
        else:
            checked = failure(str(outcome.get("message") or _("The debugger got no answer.")))
        for reply in self.replies:
            reply(checked)


class Debugger:
    """The debugger state of one server. It is used on the supervisor's thread."""

    def __init__(self, publish: Callable[[Json], None], is_trusted: Callable[[str], bool], is_attended: bool) -> None:
        """`publish` takes the content of a `debug_event`, and `is_trusted` the text of a cell."""
        self.is_on = False
        self.is_paused = False
        self.wants_pause = False
        self.waiting: list[Pending] = []
        self._publish = publish
        self._is_trusted = is_trusted
        self._is_attended = is_attended
        # JupyterLab tells kernels apart by this prefix, and labels a frame by its cell only if it has "ipykernel_".
        self._cell_prefix = f"/ares-cells/ipykernel_{os.urandom(4).hex()}/"
        self._cells: dict[str, str] = {}  # by path
        self._breakpoints: dict[str, list[int]] = {}  # by path
        self._pauses_on_errors = False
        self._handlers: dict[str, Callable[[DebugRequest], Json]] = {
            "attach": self._attach,
            "configurationDone": lambda request: {},
            "threads": lambda request: {"threads": [{"id": THREAD, "name": "MainThread"}]},
            "dumpCell": self._dump_cell,
            "setBreakpoints": self._set_breakpoints,
            "setExceptionBreakpoints": self._set_exception_breakpoints,
            "pause": self._pause,
            "disconnect": self._disconnect,
        }

    def settings(self) -> DebugSettings:
        breakpoints = json.dumps(self._breakpoints).encode()
        return DebugSettings(self.is_on, breakpoints, self._pauses_on_errors, self.wants_pause, self._cell_prefix)

    def take(self, content: Mapping[str, object], reply: Callable[[Json], None]) -> None:
        """`reply` is called once, now or later, with the content of the `debug_reply`."""
        request = DebugRequest(content)
        if outcome := self._outcome_here(request):
            reply(request.response(outcome))
            return
        pending = Pending(request, [])
        # JupyterLab asks for the variables anew after each output of a running cell.
        if self.waiting and self.waiting[-1].request.command == request.command == "inspectVariables":
            pending = self.waiting.pop()
        pending.replies.append(lambda outcome: reply(request.response(outcome)))
        self.waiting.append(pending)

    def note_pause(self, reason: str, text: str) -> None:
        self.is_paused = True
        self.wants_pause = False
        self._announce("stopped", {"reason": reason, "text": text, "threadId": THREAD, "allThreadsStopped": True})

    def note_resumption(self) -> None:
        self.is_paused = False
        self._announce("continued", {"threadId": THREAD, "allThreadsContinued": True})
        self._settle_waiting()

    def _announce(self, event: str, body: Json) -> None:
        self._publish({"type": "event", "seq": 0, "event": event, "body": body})

    def _settle_waiting(self) -> None:
        """Answers the requests that no longer have anything to wait for."""
        for pending in list(self.waiting):
            if outcome := self._outcome_here(pending.request):
                self.waiting.remove(pending)
                pending.finish(outcome)

    def _outcome_here(self, request: DebugRequest) -> Json | None:
        """Answers the request in the supervisor, or returns None if the kernel must answer it."""
        command = request.command
        if command == "debugInfo":
            return success(self._info())
        if command == "initialize" and self._is_attended:
            return success(self._initialize())
        if not self.is_on:
            return failure(_("The debugger is off."))
        if command in self._handlers:
            return success(self._handlers[command](request))
        if command == "source" and (text := self._cells.get(request.text("source", "path"))):
            return success({"content": text})
        if command in _NEED_A_PAUSE:
            return None if self.is_paused else failure(_("The code is not paused."))
        if command in _NEED_THE_KERNEL:
            return None
        return failure(_("The debugger cannot do this: {command}").format(command=command))

    def _info(self) -> Json:
        breakpoints = [
            {"source": path, "breakpoints": [{"line": line} for line in lines]}
            for path, lines in self._breakpoints.items()
        ]
        return {
            "isStarted": self.is_on,
            "hashMethod": "Murmur2",
            "hashSeed": protocol.HASH_SEED,
            "tmpFilePrefix": self._cell_prefix,
            "tmpFileSuffix": protocol.CELL_SUFFIX,
            "breakpoints": breakpoints,
            "stoppedThreads": [THREAD] if self.is_paused else [],
            "richRendering": True,
            "exceptionPaths": ["Python Exceptions"],
            "copyToGlobals": True,
        }

    def _initialize(self) -> Json:
        self.is_on = True
        label = _("Pause at each error")
        return {
            "supportsConfigurationDoneRequest": True,
            "supportsModulesRequest": True,
            "exceptionBreakpointFilters": [{"filter": "raised", "label": label, "description": label}],
        }

    def _attach(self, request: DebugRequest) -> Json:
        # The event uses another channel than the reply to `initialize`, and must not overtake it. So it is sent now.
        self._announce("initialized", {})
        return {}

    def _disconnect(self, request: DebugRequest) -> Json:
        self.is_on = False
        self.wants_pause = False
        self._breakpoints = {}
        self._pauses_on_errors = False
        self._settle_waiting()
        self._announce("terminated", {})
        return {}

    def _dump_cell(self, request: DebugRequest) -> Json:
        path = self._cell_prefix + protocol.cell_name(request.text("code"))
        self._cells[path] = request.text("code")
        return {"sourcePath": path}

    def _set_breakpoints(self, request: DebugRequest) -> Json:
        path = request.text("source", "path")
        text = self._cells.get(path, "")
        asked = [each.get("line") for each in request.items("breakpoints") if isinstance(each, dict)]
        lines = [_line_with_code(text, line) for line in asked if isinstance(line, int) and line > 0]
        self._breakpoints.pop(path, None)
        if lines:
            self._breakpoints[path] = sorted(set(lines))
        state: Json = {"verified": True}
        if text and self._is_trusted(text):
            state = {"verified": False, "message": _("The debugger pauses only in your own code.")}
        return {"breakpoints": [{"line": line, "source": {"path": path}, **state} for line in lines]}

    def _set_exception_breakpoints(self, request: DebugRequest) -> Json:
        self._pauses_on_errors = "raised" in request.items("filters")
        return {}

    def _pause(self, request: DebugRequest) -> Json:
        self.wants_pause = not self.is_paused
        return {}


def _line_with_code(text: str, first: int) -> int:
    """Returns the first line with code at or after `first`, skipping blank lines and comments."""
    lines = enumerate(text.split("\n")[first - 1 :], start=first)
    return next((number for number, line in lines if line.strip() and not line.lstrip().startswith("#")), first)
