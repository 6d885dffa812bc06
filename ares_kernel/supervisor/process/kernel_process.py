"""The supervisor's handle on one kernel process, and a poller for all of them. Reads and writes never block."""

import codecs
import logging
import os
import re
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import zmq

from ares_kernel.assignment.room_plan import RoomPlan
from ares_kernel.language import _
from ares_kernel.protocol.link import Malformed, Unpacker, pack
from ares_kernel.protocol.messages import UNTRUSTED, Command, Oversized, Untrusted, decode, encode
from ares_kernel.protocol.state import WHERE_ARE_YOU, Setup
from ares_kernel.room.lifecycle import scratch_folders
from ares_kernel.room.meter import Meter
from ares_kernel.room.suppression import suppress_and_log
from ares_kernel.supervisor.outputs import RESERVE
from ares_kernel.supervisor.process.launchers import Launcher
from ares_kernel.violations import wording
from ares_kernel.violations.record import Violation

log = logging.getLogger(__name__)

MAX_OVER_THE_BRIDGE = 256 * 10**6
_MAX_QUEUED = 2**20  # bytes for one kernel; past it, the other is not read from
_STREAMS = ("stdout", "stderr")
_STACK_LINE = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)


class KernelLost(Exception):
    """The kernel must be ended. If `violation` is None, it has exited by itself."""

    def __init__(self, violation: Violation | None, child: "KernelProcess | None" = None) -> None:
        self.violation = violation
        self.child = child


class KernelProcess:
    """One kernel, with its link, its pipes and its meter. It lives on the thread that runs the session."""

    def __init__(self, launcher: Launcher, setup: Setup, owns_folder: bool) -> None:
        config = setup.config
        self.side = setup.side
        self._scratch = setup.scratch
        self.process = launcher.start(setup)
        self.process.link.setblocking(False)
        own_folders = [setup.scratch, config.folder] if owns_folder else [setup.scratch]
        self.meter = Meter(self.process, RoomPlan.of(config, setup.side == "examiner").description, own_folders)
        most = max(rules.limits.output for rules in config.rules.values()) + RESERVE
        if config.policy.is_isolated:
            most = max(most, MAX_OVER_THE_BRIDGE)
        self._unpacker = Unpacker(most)
        self._decoders = {name: codecs.getincrementaldecoder("utf-8")("replace") for name in self.process.pipes}
        self.unsent = bytearray()
        self.info: dict[str, object] | None = None  # once it is ready

    def send(self, command: Command) -> None:
        self.unsent += pack(encode(command))
        self.push()

    def push(self) -> None:
        try:
            del self.unsent[: self.process.link.send(self.unsent)]
        except BlockingIOError:
            pass
        except OSError:  # the next read detects the closed link
            log.debug("Writing to the link failed", exc_info=True)
            self.unsent.clear()

    def messages(self) -> Iterator[Untrusted]:
        try:
            chunk = self.process.link.recv(2**16)
        except BlockingIOError:
            return
        except OSError:
            raise KernelLost(None, self) from None
        if not chunk:
            raise KernelLost(None, self)
        for body in self._unpacker.feed(chunk):
            yield Oversized() if body is None else decode(body, UNTRUSTED)

    def read(self, pipe: str) -> str | None:
        """Returns the available text, or None once the pipe is closed."""
        chunk = self.process.pipes[pipe].read(2**16)
        return None if chunk == b"" else self._decoders[pipe].decode(chunk or b"")

    def stack(self, ask: bool) -> list[tuple[str, int, str]]:
        """Returns (file, line, function) for each frame, innermost first. After a crash, `ask` is not needed."""
        if ask and WHERE_ARE_YOU:
            with suppress_and_log(OSError, "The kernel cannot be asked for its stack"):
                os.kill(self.process.pid, WHERE_ARE_YOU)
                time.sleep(0.03)
        return [(file, int(line), name) for file, line, name in _STACK_LINE.findall(self.read("faults") or "")]

    def why_not_started(self, output: str) -> str:
        """Builds the error message from the output so far. Reports show only line one, so it has the cause."""
        output = (output + (self.read("stderr") or "")).strip()
        crash = (self.read("faults") or "").strip()
        cause = crash.partition("\n")[0] or output.rpartition("\n")[2] or "its process did not respond"
        name = "examiner" if self.side == "examiner" else "kernel"
        return f"the {name} did not start: {cause[:300]}\n{output[-3000:]}".strip()

    def close(self) -> int:
        try:
            return self.process.end()
        finally:
            self.process.link.close()
            for pipe in self.process.pipes.values():
                pipe.close()
            scratch_folders.remove(self._scratch)


@dataclass
class KernelPoller:
    """Waits on the kernels' links and pipes, and on the front end's sockets, on the supervisor's thread."""

    _children: list[KernelProcess]
    _listeners: Mapping[object, Callable[[], None]]
    _on_message: Callable[[KernelProcess, Untrusted], None]
    _on_text: Callable[[str, bytes], None]  # takes a stream's name, and what was written directly to its descriptor

    def __post_init__(self) -> None:
        self._poller = zmq.Poller()
        self._readers = dict(self._listeners)
        for child in self._children:
            self._readers[child.process.link.fileno()] = partial(self._read_link, child)
            for name in _STREAMS:
                self._readers[child.process.pipes[name].fileno()] = partial(self._read_pipe, child, name)
        for source in self._readers:
            self._poller.register(source, zmq.POLLIN)

    def pump(self, seconds: float, also: object = None) -> Collection[object]:
        """Waits, handles the sources that are ready, and returns them. `also` is an extra socket to wait for."""
        for child in self._children:
            reading = zmq.POLLIN if self._may_read(child) else 0
            writing = zmq.POLLOUT if child.unsent else 0
            self._poller.register(child.process.link.fileno(), reading | writing)
        if also is not None:
            self._poller.register(also, zmq.POLLIN)
        try:
            ready = [source for source, _ in self._poller.poll(int(seconds * 1000))]
        finally:
            if also is not None:
                self._poller.unregister(also)
        for source in ready:
            if source in self._readers:
                self._readers[source]()
        return ready

    def drain(self) -> None:
        """Reads pending stdout and stderr, so that the text is attributed to the current cell."""
        for child in self._children:
            for name in _STREAMS:
                self._read_pipe(child, name)

    def _may_read(self, child: KernelProcess) -> bool:
        """Applies backpressure to a kernel that sends faster than the other one reads."""
        return all(len(other.unsent) < _MAX_QUEUED for other in self._children if other is not child)

    def _read_pipe(self, child: KernelProcess, name: str) -> None:
        descriptor = child.process.pipes[name].fileno()
        if (text := child.read(name)) is not None:
            self._on_text(name, text.encode())
        elif self._readers.pop(descriptor, None):
            self._poller.unregister(descriptor)

    def _read_link(self, child: KernelProcess) -> None:
        if child.unsent:
            child.push()
        if not self._may_read(child):
            return
        try:
            for message in child.messages():
                self._on_message(child, message)
        except Malformed as error:
            raise KernelLost(wording.crashed(_("the kernel sent a message that cannot be read")), child) from error
