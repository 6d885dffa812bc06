"""Carries requests to a kernel and its output back, and holds the hard limits meanwhile."""

import json
import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import zmq

from ares_kernel.kernel.link import OVERSIZED, Frame, Malformed
from ares_kernel.policy.errors import SetupError, read_bounded
from ares_kernel.policy.matching import covers
from ares_kernel.supervisor.child import Child, Gone
from ares_kernel.supervisor.front import Front, Request, Result
from ares_kernel.supervisor.launchers import START_SECONDS
from ares_kernel.supervisor.outputs import Outputs, parse
from ares_kernel.trust.charter import Charter
from ares_kernel.trust.seal import MOST_BYTES
from ares_kernel.violations import stops, wording
from ares_kernel.violations.record import Violation

LATE = 0.5  # after the timeout, which the kernel's own watcher holds first
GRACE = 2.0  # for a kernel to obey a stop
_TICK, _IDLE_TICK = 0.05, 0.2
_IDLE_SHARE = 0.05  # of a core, which work between cells may use for ever


class Fatal(Exception):
    """The kernel has to go."""

    def __init__(self, violation: Violation | None, child: Child | None = None) -> None:
        self.violation, self.child = violation, child  # no violation: it has ended by itself


class Relay:
    def __init__(self, charter: Charter, children: list[Child], front: Front, outputs: Outputs) -> None:
        self.children, self._charter, self._front, self._outputs = children, charter, front, outputs
        self.cells: dict[str, Request] = {}  # by file name, to find the line of a crash
        self._poller, self._writing = zmq.Poller(), set[Child]()
        self._readers: dict[Any, Callable[[], None]] = dict(front.listeners())
        for child in children:
            self._readers[child.process.link.fileno()] = partial(self._read_link, child)
            for name in ("stdout", "stderr"):
                self._readers[child.process.pipes[name].fileno()] = partial(self._read_pipe, child, name)
        for source in self._readers:
            self._poller.register(source, zmq.POLLIN)
        self._begin(Request("", {}), children[0])
        deadline = time.monotonic() + START_SECONDS
        while any(child.info is None for child in children):
            self._pump(_TICK)
            if time.monotonic() > deadline:
                raise Fatal(None, children[0])
        self._next_look = time.monotonic() + _TICK

    @property
    def seconds(self) -> float:
        return self._result.seconds

    def _begin(self, request: Request, leader: Child) -> None:
        self._request, self._leader, self._result = request, leader, Result()
        self._limits = self._charter.rules[request.policy].limits
        self._question: tuple[Child, bytes] | None = None
        self._to_replay = list(request.typed) if self._outputs.muted else None
        self._interrupts, self._give_up_at = 0, float("inf")
        self._idle_use, self._idle_mark = 0.0, (0.0, 0.0)
        self._outputs.begin(request.header["msg_id"], self._limits.output)

    def exchange(self, request: Request, leader: Child, server: Child | None = None) -> Result:
        """`leader` carries out the request. `server` answers its calls over the bridge meanwhile."""
        self._begin(request, leader)
        self._front.interrupts = 0
        message: dict[str, Any] = {"header": request.header | {"msg_type": request.kind}, "msg_type": request.kind}
        message |= {"count": request.count, "sealed": request.sealed and request.sealed.model_dump()}
        if server:
            # A test's text stays with the examiner.
            text = request.code if server.side == "examiner" else ""
            server.done = None
            server.send("serve", json.dumps(message | {"content": {"code": text}}).encode())
        leader.done = None
        defaults = {"silent": False} if request.kind == "execute_request" else {}  # ipykernel 6 insists on it
        message |= {"content": defaults | request.content, "metadata": request.metadata, "parent_header": {}}
        leader.send("request", json.dumps(message, default=str).encode(), *request.buffers)
        before = time.monotonic()
        while any(child.done is None for child in self.children):
            self._pump(_TICK)
            now = time.monotonic()
            self._result.seconds += 0 if self._question else now - before
            before = now
            self._hold_limits(now)
        return self._finish()

    def _hold_limits(self, now: float) -> None:
        if self._result.seconds > self._request.seconds_left:
            self._stop("notebook_timeout", now)
        elif self._result.seconds > self._limits.timeout + LATE:
            self._stop("timeout", now)
        if self._outputs.left < 0:
            self._stop("output", now)
        if self._question and (answer := self._front.take_answer()) is not None:
            self._request.typed.append(answer)
            self._give_answer(answer)
        while self._front.interrupts:
            self._front.interrupts -= 1
            self._interrupt(now)
        if now > self._next_look:
            self._next_look = now + _TICK
            if key := self._look(now, idle=bool(self._question)):
                self._stop(key, now)
        if now > self._give_up_at:
            raise Fatal(self._result.stop or stops.deaf())

    def _look(self, now: float, idle: bool) -> str | None:
        for child in self.children:
            if (key := child.meter.breach(self._limits)) in ("memory", "processes"):
                raise Fatal(self._over(key), child)  # stopping the cell would free neither
            if key or child.process.was_refused_a_process():
                return key or "processes"
        if idle:
            mark = now, sum(child.meter.processor_seconds() for child in self.children)
            (then, used), self._idle_mark = self._idle_mark, mark
            self._idle_use = max(0, self._idle_use + mark[1] - used - _IDLE_SHARE * (now - then)) if then else 0
            if self._idle_use > self._limits.timeout:
                raise Fatal(stops.left_running(self._limits))
        return None

    def _over(self, key: str | None) -> Violation:
        if key == "processes":
            return stops.too_many_processes()
        return wording.over_limit(str(key), self._limits, self._request.policy)

    def _stop(self, key: str, now: float) -> None:
        if self._result.stop is None:
            self._result.stop, self._give_up_at, self._question = (
                self._over(key),
                min(self._give_up_at, now + GRACE),
                None,
            )
            for child in self.children:
                child.send("stop", json.dumps(self._result.stop.to_json()).encode())

    def _interrupt(self, now: float) -> None:
        self._interrupts, self._question = self._interrupts + 1, None
        for child in self.children:
            child.send("interrupt")
        if self._interrupts > 1:
            self._give_up_at = min(self._give_up_at, now + GRACE)

    def _finish(self) -> Result:
        result, outputs = self._result, self._outputs
        self.drain()
        keys = [child.meter.breach_at_end(self._limits) for child in self.children]
        keys += ["processes" for child in self.children if child.process.was_refused_a_process()]
        if key := next(filter(None, [*keys, "output" * (outputs.left < 0)]), None):
            result.stop = result.stop or self._over(key)
        if result.stop and result.stop.action == "disk":
            for child in self.children:
                child.meter.forgive_disk()
        result.done = (self._leader.done or {}) | {"retired": any((c.done or {}).get("retired") for c in self.children)}
        result.output, self._question = self._limits.output - outputs.left, None
        outputs.flush()
        return result

    def drain(self) -> None:
        """What was written to the raw descriptors belongs to this cell."""
        for child in self.children:
            self._read_pipe(child, "stdout")
            self._read_pipe(child, "stderr")

    def idle(self, until: Any) -> bool:
        """Waits a moment between requests. True when `until` can be read."""
        self._poller.register(until, zmq.POLLIN)
        try:
            ready = until in self._pump(_IDLE_TICK)
        finally:
            self._poller.unregister(until)
        if (now := time.monotonic()) > self._next_look and not ready:
            self._next_look = now + _IDLE_TICK
            flooding = self._outputs.left < -self._limits.output - 2**20 - max(0, self._result.output)
            if key := self._look(now, idle=True) or "output" * flooding:
                raise Fatal(self._over(key))
        return ready

    def _pump(self, seconds: float) -> dict[Any, int]:
        for child in self.children:
            if bool(child.unsent) != (child in self._writing):
                self._writing ^= {child}
                self._poller.register(child.process.link.fileno(), zmq.POLLIN | zmq.POLLOUT * bool(child.unsent))
        ready = dict(self._poller.poll(int(seconds * 1000)))
        for source in ready:
            if source in self._readers:
                self._readers[source]()
        self._outputs.tick(time.monotonic())
        return ready

    def _read_pipe(self, child: Child, name: str) -> None:
        if (text := child.read(name)) is not None:
            self._outputs.write(name, "", text.encode())
        elif self._readers.pop(descriptor := child.process.pipes[name].fileno(), None):
            self._poller.unregister(descriptor)

    def _read_link(self, child: Child) -> None:
        if child.unsent:
            child.push()
        try:
            for frame in child.frames():
                self._on_frame(child, frame)
        except Gone:
            raise Fatal(None, child) from None
        except (Malformed, ValueError, IndexError, TypeError):  # a frame with the wrong parts
            raise Fatal(stops.crashed("the kernel sent a message that cannot be read"), child) from None

    def _on_frame(self, child: Child, frame: Frame) -> None:
        kind, parts = frame
        others = [other for other in self.children if other is not child]
        if kind == "write":
            self._outputs.write("stderr" if parts[0] == b"stderr" else "stdout", parts[1].decode(), parts[2])
        elif kind == "bridge":
            if others[0].done is None and len(others[0].unsent) < 2**20:
                others[0].send("bridge", *parts)
        elif kind == "flush":
            self._outputs.flush(parts[0].decode())
        elif kind == "message":
            self._on_message(child, parts[0].decode(), parts[1].decode(), *parts[2:])
        elif kind == "done" and child.done is None:
            child.done = parse(parts[0])
            for other in others:
                other.send("bridge") if other.done is None else None  # an empty frame ends its part
        elif kind == "cell" and child is self._leader and self._request not in self.cells.values():
            self.cells[parts[0].decode()[:1000]] = self._request
        elif kind == "input":
            self._on_question(child, *parts)
        elif kind == "fetch" and len(child.unsent) < 2**20:
            child.send("answer", parts[0], self._module(os.fsdecode(parts[1])))
        elif kind == "history" and len(child.unsent) < 2**20:
            child.send("answer", parts[0], "\n\n".join(self._outputs.cards.values()).encode(errors="replace"))
        elif kind == "ready" and child.info is None:
            child.info = parse(parts[0])
        elif kind == OVERSIZED:
            self._outputs.left = min(self._outputs.left, 0) - 1

    def _on_message(self, child: Child, kind: str, parent: str, body: bytes, metadata: bytes, *buffers: bytes) -> None:
        leads = child is self._leader and child.done is None
        if leads and kind == self._request.kind.removesuffix("_request") + "_reply":
            self._result.reply, self._result.metadata = parse(body), parse(metadata)
        elif child is self._leader or kind not in ("error", "execute_result"):
            self._outputs.relay(kind, parent, body, metadata, *buffers)

    def _on_question(self, child: Child, number: bytes, body: bytes) -> None:
        self._question, question = (child, number), parse(body)
        self._outputs.left -= len(body)
        if self._to_replay is not None:
            self._give_answer(self._to_replay.pop(0) if self._to_replay else "\x04")
        elif not self._request.content.get("allow_stdin") or self._result.stop or child.done is not None:
            self._give_answer("\x04")
        else:
            self._outputs.flush()
            self._idle_mark = 0.0, 0.0
            self._front.ask_person({"prompt": str(question.get("prompt")), "password": bool(question.get("password"))})

    def _give_answer(self, text: str) -> None:
        if self._question:
            (child, number), self._question = self._question, None
            child.send("answer", number, json.dumps(text).encode())

    def _module(self, path: str) -> bytes:
        """A student's module that is newer than the room, after one byte. No bytes are a refusal."""
        real, trusted = os.path.realpath(path), {os.path.realpath(m.path) for m in self._charter.modules.values()}
        if not real.endswith(".py") or real in trusted or not any(covers(root, real) for root in self._charter.sources):
            return b""
        try:
            return b"+" + read_bounded(Path(real), MOST_BYTES, through_links=False)
        except SetupError:
            return b""
