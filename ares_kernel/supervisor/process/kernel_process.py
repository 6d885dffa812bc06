"""The supervisor's handle on one kernel process. Reads and writes never block."""

import codecs
import logging
import os
import re
import time
from collections.abc import Iterator

from ares_kernel.assignment.room_plan import RoomPlan
from ares_kernel.protocol.link import Unpacker, pack
from ares_kernel.protocol.messages import UNTRUSTED, Command, Oversized, Untrusted, decode, encode
from ares_kernel.protocol.state import WHERE_ARE_YOU, Setup
from ares_kernel.room.lifecycle import scratch_folders
from ares_kernel.room.limits.meter import Meter
from ares_kernel.supervisor.outputs import RESERVE
from ares_kernel.supervisor.process.launchers import Launcher

log = logging.getLogger(__name__)

MAX_OVER_THE_BRIDGE = 256 * 10**6
_STACK_LINE = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)


class LinkClosed(Exception):
    """The kernel's end of the link is closed."""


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
            raise LinkClosed from None
        if not chunk:
            raise LinkClosed
        for body in self._unpacker.feed(chunk):
            yield Oversized() if body is None else decode(body, UNTRUSTED)

    def read(self, pipe: str) -> str | None:
        """Returns the available text, or None once the pipe is closed."""
        chunk = self.process.pipes[pipe].read(2**16)
        return None if chunk == b"" else self._decoders[pipe].decode(chunk or b"")

    def stack(self, ask: bool) -> list[tuple[str, int, str]]:
        """Returns (file, line, function) for each frame, innermost first. After a crash, `ask` is not needed."""
        if ask and WHERE_ARE_YOU:
            try:
                os.kill(self.process.pid, WHERE_ARE_YOU)
                time.sleep(0.03)
            except OSError:
                log.debug("The kernel cannot be asked for its stack", exc_info=True)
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
