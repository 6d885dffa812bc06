"""Forwards requests to the kernels and their output back, and enforces the hard limits meanwhile."""

import json
import logging
import os
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import assert_never

from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.assignment.seal import MAX_BYTES
from ares_kernel.policy.model import Limits
from ares_kernel.protocol import messages
from ares_kernel.protocol.link import Malformed
from ares_kernel.protocol.messages import Answer, Done, Untrusted
from ares_kernel.protocol.state import Ending
from ares_kernel.room.suppression import suppress_and_log
from ares_kernel.supervisor.cpu_waits import CpuWaits, usable_cores
from ares_kernel.supervisor.deadlines import BackgroundUse, Deadlines
from ares_kernel.supervisor.debugger import Pauses
from ares_kernel.supervisor.frontend import Frontend, Request, RequestResult
from ares_kernel.supervisor.history import History
from ares_kernel.supervisor.outputs import Outputs, parse
from ares_kernel.supervisor.process.kernel_process import MAX_OVER_THE_BRIDGE, KernelLost, KernelPoller, KernelProcess
from ares_kernel.supervisor.process.launchers import START_SECONDS
from ares_kernel.util.errors import SetupError, read_bounded
from ares_kernel.violations import wording
from ares_kernel.violations.record import Violation, visible

log = logging.getLogger(__name__)

_TICK = 0.05
_IDLE_TICK = 0.2
_REST_TICK = 1  # while no process of the kernels uses CPU time
_CLOSING_SECONDS = 5
_IDLE_FLOOD = 2**20  # bytes past twice the limit, which threads may print after their cell
_MAX_UNREAD_ANSWERS = 2**20  # bytes
_EVENT_BYTES = 200  # each debugger pause counts as this much output


@dataclass
class Exchange:
    """State that lasts for one request and for the idle time after it."""

    request: Request
    leader: KernelProcess  # the kernel that executes the request
    limits: Limits
    deadlines: Deadlines
    to_replay: list[str] | None  # what the user typed at input() when the cell first ran
    result: RequestResult = field(default_factory=RequestResult)
    background: BackgroundUse = field(default_factory=BackgroundUse)
    busy: set[KernelProcess] = field(default_factory=set)
    done: dict[KernelProcess, Done] = field(default_factory=dict)
    question: tuple[KernelProcess, bytes] | None = None  # the kernel that waits for input, and its question's number
    interrupts: int = 0

    def take_over_report(self) -> None:
        """Copies the leader's report into the result. A retired thread or a supervisor's stop overrides the ending."""
        result = self.result
        done = self.done[self.leader]
        result.ending = Ending(done.ending)
        result.failure = done.failure
        if result.stop:
            result.is_stop_shown = result.ending.is_cut_short and result.error == result.stop.kind
            result.ending = Ending.STOPPED
        if any(each.ending == Ending.RETIRED for each in self.done.values()):
            result.ending = Ending.RETIRED
        if self.request.sealed:
            result.test = done


def run_message(request: Request, content: dict[str, object], is_server: bool) -> messages.RunRequest:
    message = {
        "header": request.header | {"msg_type": request.kind},
        "msg_type": request.kind,
        "parent_header": {},
        "content": content,
        "metadata": {} if is_server else request.metadata,
    }
    return messages.RunRequest(
        is_server=is_server,
        message=json.dumps(message, default=str).encode(),
        buffers=() if is_server else tuple(request.buffers),
        count=request.count,
        role=request.sealed.role if request.sealed else None,
        policy=request.policy,
        visible_text=None if is_server else request.visible_text,
        stopped=request.resumption.stopped,
        finished=request.resumption.finished,
        end_at=request.resumption.end_at,
    )


class Relay:
    """Lives as long as one set of kernels, on the supervisor's thread. Any method may raise KernelLost."""

    def __init__(
        self, config: SandboxConfig, children: list[KernelProcess], front: Frontend, outputs: Outputs, history: History
    ) -> None:
        self.children = children
        self.poller = KernelPoller(
            children, front.listeners(), self._on_message, lambda name, text: outputs.write(name, "", text)
        )
        self._config = config
        self._front = front
        self._outputs = outputs
        self._history = history
        self._pauses = Pauses(front.debugger, children[0])
        self._cores = usable_cores()
        self._next_poll = 0.0
        self._has_just_measured = False  # the idle kernels were measured, and nothing has been read since
        self._exchange = self._begin(Request("", {}), children[0])

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while starting := [child for child in self.children if child.info is None]:
            if time.monotonic() > deadline:
                raise KernelLost(None, starting[0])
            self.poller.pump(_TICK)
        self._next_poll = time.monotonic() + _TICK

    @property
    def result(self) -> RequestResult:
        """The result so far of the current request."""
        return self._exchange.result

    def exchange(self, request: Request, leader: KernelProcess, server: KernelProcess | None = None) -> RequestResult:
        """`leader` carries out the request. `server` answers its calls over the bridge meanwhile."""
        self._exchange = self._begin(request, leader)
        is_shown = not self._outputs.muted  # a replay does not pause
        self._pauses.begin_request(may_pause=is_shown and request.kind in ("execute_request", "comm_msg"))
        if server:
            # A test's text stays with the examiner.
            text = request.code if server.side == "examiner" else ""
            self._give(server, run_message(request, {"code": text}, is_server=True))
        defaults = {"silent": False} if request.kind == "execute_request" else {}  # ipykernel 6 insists on it
        self._give(leader, request.command or run_message(request, {**defaults, **request.content}, is_server=False))
        try:
            return self._wait()
        finally:
            self._pauses.end_request(time.monotonic())

    def close_files(self) -> None:
        """Lets idle kernels flush the files that the notebook left open, as Python does at exit."""
        if not self._exchange.busy:
            with self._outputs.silence():
                for child in self.children:
                    self._exchange = self._begin(Request("", {}, seconds_left=_CLOSING_SECONDS), child)
                    self._give(child, messages.CloseFiles())
                    self._wait()

    def idle(self, until: object) -> bool:
        """Waits between requests, for a moment or until something happens. True when the socket `until` can be read."""
        ready = self._sleep(until)
        if ready is None:
            ready = self.poller.pump(_IDLE_TICK, until)
        is_ready = until in ready
        now = time.monotonic()
        self._outputs.tick(now)
        if now > self._next_poll and not is_ready:
            self._next_poll = now + _IDLE_TICK
            if key := self._breach(now, is_idle=True):
                raise KernelLost(self._over(key))
            most = 2 * self._exchange.limits.output + self.result.output + _IDLE_FLOOD
            if self._outputs.is_flooded and self._outputs.budget.used > most:
                raise KernelLost(self._over("output"))
        return is_ready

    def _sleep(self, also: object = None) -> Collection[object] | None:
        """Polls slowly while all kernels are at rest. Returns what is ready, or None if they were not at rest."""
        may_sleep = self._has_just_measured and not self._outputs.needs_tick
        self._has_just_measured = False
        ready = None
        while may_sleep and not ready and all(child.meter.is_at_rest() for child in self.children):
            ready = self.poller.pump(_REST_TICK, also)
        return ready

    def _begin(self, request: Request, leader: KernelProcess) -> Exchange:
        now = time.monotonic()
        limits = self._config.rules[request.policy].limits
        waits = CpuWaits(lambda: [pid for child in self.children for pid in child.meter.processes], self._cores, now)
        self._front.interrupts = 0
        self._has_just_measured = False
        self._outputs.begin(request.id, limits.output)
        to_replay = list(request.typed) if self._outputs.muted else None
        return Exchange(request, leader, limits, Deadlines(request, limits, waits, now), to_replay)

    def _give(self, child: KernelProcess, command: messages.Work) -> None:
        self._exchange.busy.add(child)
        child.send(command)

    def _wait(self) -> RequestResult:
        while self._exchange.busy:
            if self._sleep() is None:
                self.poller.pump(_TICK)
            else:
                self._exchange.deadlines.advance(time.monotonic(), waits_for_person=True)
            now = time.monotonic()
            self._outputs.tick(now)
            self._enforce_limits(now)
            self._serve_user()
            self._pauses.serve(now)
            if not self._waits_for_person() or self._pauses.working_since or self._exchange.deadlines.is_in_grace:
                self._has_just_measured = False  # a deadline is running
        return self._finish()

    def _waits_for_person(self) -> bool:
        return self._exchange.question is not None or self._pauses.is_paused

    # The limits.

    def _enforce_limits(self, now: float) -> None:
        exchange = self._exchange
        deadlines = exchange.deadlines
        working_since = self._pauses.working_since
        waits_for_person = self._waits_for_person()
        deadlines.advance(now, waits_for_person)
        is_time_to_poll = now > self._next_poll
        if is_time_to_poll:
            self._next_poll = now + _TICK
            deadlines.waits.look(now)
        exchange.result.seconds = deadlines.seconds
        exchange.result.waited = deadlines.waited
        if violation := deadlines.overrun():
            self._stop(violation)
        if working_since and (violation := deadlines.overrun_at_breakpoint(working_since)):
            self._stop(violation)
        if self._outputs.is_flooded:
            self._stop(self._over("output"))
        if is_time_to_poll and (key := self._breach(now, is_idle=waits_for_person and not working_since)):
            self._stop(self._over(key))
        if deadlines.is_past_grace():
            raise KernelLost(exchange.result.stop or wording.deaf())

    def _breach(self, now: float, is_idle: bool) -> str | None:
        """Returns an exceeded limit that stopping the cell can fix. Raises KernelLost for the others."""
        exchange = self._exchange
        for child in self.children:
            key = child.meter.breach(exchange.limits)
            if key in ("memory", "processes", "unmeasured"):
                raise KernelLost(self._over(key), child)  # stopping the cell would fix none of these
            if key or child.process.was_refused_a_process():
                return key or "processes"
        if is_idle:
            exchange.background.note(now, sum(child.meter.processor_seconds() for child in self.children))
            if exchange.background.seconds > exchange.limits.timeout:
                raise KernelLost(wording.left_running(exchange.limits))
            self._has_just_measured = True
        return None

    def _breach_at_end(self) -> str | None:
        keys: list[str | None] = [child.meter.breach_at_end(self._exchange.limits) for child in self.children]
        if "unmeasured" in keys:
            raise KernelLost(wording.unmeasured())
        keys += ["processes" for child in self.children if child.process.was_refused_a_process()]
        if self._outputs.is_flooded:
            keys.append("output")
        return next(filter(None, keys), None)

    def _over(self, key: str) -> Violation:
        if key == "unmeasured":
            return wording.unmeasured()
        if key == "processes":
            return wording.too_many_processes()
        if key == "output":
            is_pictures = self._outputs.budget.is_mostly_pictures
            return wording.too_much(self._exchange.limits, self._exchange.request.policy, is_pictures)
        return wording.over_limit(key, self._exchange.limits, self._exchange.request.policy)

    def _stop(self, violation: Violation) -> None:
        exchange = self._exchange
        if exchange.result.stop is None:
            exchange.result.stop = violation
            exchange.result.progress.note_stop()
            exchange.deadlines.begin_grace()
            exchange.question = None
            for child in self.children:
                child.send(messages.Stop(violation.pack()))
            self._pauses.call_off(time.monotonic())

    def _finish(self) -> RequestResult:
        exchange = self._exchange
        result = exchange.result
        exchange.question = None
        self.poller.drain()
        if key := self._breach_at_end():
            result.stop = result.stop or self._over(key)
        if result.stop and result.stop.action == "disk":
            for child in self.children:
                child.meter.forgive_disk()
        exchange.take_over_report()
        result.output = self._outputs.budget.used
        self._outputs.flush()
        if self._outputs.is_lenient:
            self._outputs.end_flood(lambda size: wording.output_dropped(size, exchange.limits))
        return result

    # Input and interrupts from the user.

    def _serve_user(self) -> None:
        exchange = self._exchange
        if exchange.question and (line := self._front.answer) is not None:
            child, number = exchange.question
            exchange.question = None
            exchange.request.typed.append(line)
            child.send(Answer(number, line))
        while self._front.interrupts:
            self._front.interrupts -= 1
            exchange.interrupts += 1
            exchange.result.progress.was_interrupted = True
            exchange.question = None
            for child in self.children:
                child.send(messages.Interrupt())
            if exchange.interrupts > 1:
                exchange.deadlines.begin_grace()

    def _ask_user(self, child: KernelProcess, question: messages.AskInput) -> None:
        exchange = self._exchange
        self._outputs.budget.take(len(question.prompt) + 100)
        if exchange.to_replay is not None:
            child.send(Answer(question.number, exchange.to_replay.pop(0) if exchange.to_replay else None))
        elif not exchange.request.content.get("allow_stdin") or exchange.result.stop or child not in exchange.busy:
            child.send(Answer(question.number, None))
        else:
            self._outputs.flush()
            exchange.question = child, question.number
            exchange.background = BackgroundUse()
            self._front.ask_person(question.prompt, question.password)

    # Messages from the kernels.

    def _on_message(self, child: KernelProcess, message: Untrusted) -> None:
        most_unread = MAX_OVER_THE_BRIDGE if len(self.children) > 1 else _MAX_UNREAD_ANSWERS
        if len(child.unsent) > most_unread and isinstance(message, messages.Question):
            return  # the kernel has stopped reading, and unread answers would fill this process
        exchange = self._exchange
        others = [other for other in exchange.busy if other is not child]
        match message:
            case messages.Write(is_stderr, parent, text):
                self._outputs.write("stderr" if is_stderr else "stdout", parent, text)
            case messages.Flush(is_stderr):
                self._outputs.flush("stderr" if is_stderr else "stdout")
            case messages.Publish():
                self._on_publish(child, message)
            case messages.BridgeData():
                for other in others:
                    other.send(message)
            case messages.StatementEvent("file", filename):
                if child is exchange.leader:
                    self._history.note_file(filename, exchange.request)
            case messages.StatementEvent(event, key):
                if child.side == "student" or event in ("writes", "starts"):
                    self._on_statement(event, key)
                elif event == "restarts":
                    exchange.deadlines.restart()
            case Done():
                if message.ending not in list(Ending):
                    raise Malformed
                if child in exchange.busy:
                    exchange.busy.remove(child)
                    exchange.done[child] = message
                    for other in others:
                        other.send(messages.BridgeClosed())
            case messages.Ready(kernel_info):
                child.info = parse(kernel_info) if child.info is None else child.info
            case messages.AskInput():
                self._ask_user(child, message)
            case messages.AskModule(number, path):
                child.send(Answer(number, _students_module(self._config, path)))
            case messages.AskCards(number):
                child.send(Answer(number, "\n\n".join(self._outputs.cards.values())))
            case messages.AskWaited(number, since):
                waits = exchange.deadlines.waits
                now = time.monotonic()
                waits.look(now)
                child.send(Answer(number, float(waits.since(since) + self._pauses.seconds_since(since, now))))
            case messages.AskDebugRequest():
                self._pauses.on_message(child, message, time.monotonic())
            case messages.Paused() | messages.DebugOutcome() | messages.Resumed():
                self._on_debuggee(child, message)
            case messages.RandomState(states):
                if child is exchange.leader and isinstance(exchange.request.command, messages.GetRandomState):
                    exchange.result.random_state = states
            case messages.Log(text):
                log.debug("%s: %s", child.side, "\n".join(map(visible, text.splitlines()[:100])))
            case messages.Oversized():
                self._outputs.budget.exhaust()
            case _:
                assert_never(message)

    def _on_publish(self, child: KernelProcess, message: messages.Publish) -> None:
        exchange = self._exchange
        leads = child is exchange.leader
        if (
            leads
            and child in exchange.busy
            and message.kind == exchange.request.kind.removesuffix("_request") + "_reply"
        ):
            exchange.result.reply = parse(message.content)
            exchange.result.metadata = parse(message.metadata)
        elif leads or message.kind not in ("error", "execute_result"):
            self._outputs.relay(message)

    def _on_debuggee(self, child: KernelProcess, message: messages.FromDebuggee) -> None:
        if self._pauses.is_paused == isinstance(message, messages.Paused):
            return  # a repeated pause, or a message that is only valid during a pause
        if isinstance(message, messages.Paused):
            self._outputs.budget.take(_EVENT_BYTES)
        if isinstance(message, messages.Paused) or self._pauses.working_since:
            self._exchange.background = BackgroundUse()  # work by the cell or the debugger is not background work
        self._outputs.flush()
        self._pauses.on_message(child, message, time.monotonic())

    def _on_statement(self, event: str, key: str) -> None:
        self.result.progress.note(event, key)
        if event == "skips":
            self._outputs.reach(key)
        elif event == "begins" and self._outputs.is_lenient:
            self._exchange.deadlines.begin_statement(key)


def _students_module(config: SandboxConfig, path: str) -> bytes | None:
    """Reads a student module that was created after the room, and so has no Landlock rule."""
    trusted = {os.path.realpath(module.path) for module in config.modules.values()}
    with suppress_and_log((SetupError, ValueError), "A kernel has asked for a module that cannot be read"):
        real = os.path.realpath(path)
        if real.endswith(".py") and real not in trusted and config.is_in_sources(real):
            return read_bounded(Path(real), MAX_BYTES, through_links=False)
    return None
