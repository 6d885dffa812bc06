"""Connects the tracer and the inspector to a kernel and its link."""

import json
from types import FrameType

from ares_kernel.kernel.ares_kernel import Channel
from ares_kernel.kernel.debugger.inspector import Inspector
from ares_kernel.kernel.debugger.protocol import STEPS, DebugRequest, Json, success
from ares_kernel.kernel.debugger.tracer import Sources, Tracer
from ares_kernel.kernel.sandbox import Sandbox
from ares_kernel.protocol import messages
from ares_kernel.watch import raising


class Debuggee:
    """The debugger of the student's kernel. It is created when the debugger is first switched on."""

    def __init__(self, sandbox: Sandbox, channel: Channel) -> None:
        self._watcher = sandbox.watcher
        self._channel = channel
        self._sources = sources = Sources(sandbox)
        self._tracer = Tracer(sources.of, self._pause)
        self._inspector = Inspector(sandbox, sources)

    def configure(self, settings: messages.DebugSettings) -> None:
        """Applies new settings. Any thread may call this, even while a cell runs."""
        if settings.is_on:
            self._sources.use_prefix(settings.cell_prefix)
        self._tracer.breakpoints = json.loads(settings.breakpoints)
        self._tracer.pauses_on_errors = settings.pauses_on_errors
        if settings.pauses_now:
            self._tracer.pause_soon()
        if self._watcher.job and (worker := self._watcher.worker):
            self._tracer.follow(raising.frame_of(worker.ident))

    def before_request(self, is_cell: bool, is_traced: bool) -> None:
        """Switches tracing on or off for the next request. It runs on the watched thread."""
        if is_cell:
            self._inspector.select_stack(None)
        if is_traced:
            self._tracer.begin()
        else:
            self._tracer.end()

    def answer(self, content: Json) -> bytes:
        """Answers a debug request between two cells. It runs on the watched thread."""
        return self._inspector.answer(DebugRequest(content))

    def _pause(self, frame: FrameType, reason: str, text: str) -> str:
        job = self._watcher.job
        if job is None or job.stop or not self._watcher.on_worker():
            return "continue"  # a task between two cells, a cell that is being ended, or a forked worker
        self._inspector.select_stack(frame)
        try:
            self._channel.send(messages.Paused(reason, text))
            return self._answer_until_step()
        finally:
            self._channel.send(messages.Resumed())
            self._inspector.select_stack(None)

    def _answer_until_step(self) -> str:
        while isinstance(content := self._channel.ask(messages.AskDebugRequest), bytes):
            request = DebugRequest(json.loads(content))
            if request.command in STEPS:
                self._channel.send(messages.DebugOutcome(json.dumps(success({"allThreadsContinued": True})).encode()))
                return request.command
            self._channel.send(messages.DebugOutcome(self._inspector.answer(request)))
        return "continue"
