"""The supervisor's side of a room: requests a fork, waits until it is confined, and starts its broker."""

import contextlib
import hmac
import io
import json
import os
import secrets
import socket
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ares_kernel.room.description import RoomDescription
from ares_kernel.room.lifecycle import scratch_folders
from ares_kernel.room.lifecycle.fork_server import MAX_BYTES, encode
from ares_kernel.room.suppression import suppress_and_log

PIPES = ("stdout", "stderr", "faults")
START_SECONDS = 120


class ForkServerGone(Exception):
    """The fork server does not answer."""


class NotConfined(Exception):
    """A kernel could not enter its room or get a broker, and has been ended. The argument is its stderr, as bytes."""


@dataclass(frozen=True)
class Process:
    """The supervisor's handle on a running kernel. All that comes over the link and the pipes is untrusted."""

    pid: int
    link: socket.socket
    pipes: dict[str, io.RawIOBase]  # readers that never block
    members: Callable[[], list[int]]  # the ids of the kernel and of all that it has started
    end: Callable[[], int]  # ends all members, and gives the kernel's exit status
    was_refused_a_process: Callable[[], bool] = lambda: False  # since the last call
    blocks: str | None = None  # the folder that replaces /dev/shm
    may_be_forking: Callable[[], bool] = lambda: True  # unknown without a broker
    has_broker_failed: Callable[[], bool] = lambda: False  # if so, the broker has killed all members
    is_confined: bool = False


class Rooms:
    """Opens rooms through one fork server. It lives in the supervisor, and serves one thread at a time."""

    def __init__(self, control: socket.socket, root: str) -> None:
        """`control` is connected to the fork server. `root` contains every scratch folder."""
        self._control = control
        self._root = root
        self._key = secrets.token_bytes(16)
        self._ahead: tuple[socket.socket, dict[str, io.RawIOBase]] | None = None

    def preload(self, modules: Iterable[str]) -> None:
        self._control.send(encode("preload", list(modules)))

    def open(self, description: RoomDescription, scratch: str, abi: int, setup: bytes) -> Process:
        """Starts a confined kernel. `setup` is the first frame that it reads, with the arguments for `enter`."""
        from ares_kernel.room.broker.dispatch import Broker  # needs Linux

        pid, link, pipes = self._fork()
        with contextlib.ExitStack() as resources, contextlib.ExitStack() as on_failure:
            on_failure.enter_context(link)
            for pipe in pipes.values():
                on_failure.enter_context(pipe)
            listener = _await_listener(link, setup)
            if listener is None:
                self._end(pid)
                raise NotConfined(pipes["stderr"].read(2**16))
            on_failure.callback(self._end, pid)
            resources.callback(os.close, listener)
            blocks = None
            if description.has_workers:
                blocks = scratch_folders.make_shared_memory(self._root, self._name_for_blocks(scratch))
            if blocks:
                resources.callback(scratch_folders.remove_shared_memory, blocks)
            try:
                broker = Broker(listener, pid, description, scratch, abi, blocks)
            except (OSError, RuntimeError) as error:
                raise NotConfined(str(error).encode()) from error
            resources.callback(broker.close)
            on_failure.pop_all()
            held = resources.pop_all()

        def end() -> int:
            with held:
                return self._end(pid)

        return Process(
            pid,
            link,
            pipes,
            broker.forks.members,
            end,
            was_refused_a_process=broker.forks.take_refusal,
            blocks=blocks,
            may_be_forking=broker.forks.is_one_under_way,
            has_broker_failed=lambda: broker.has_failed,
            is_confined=True,
        )

    def fork_ahead(self) -> None:
        """Forks the first kernel early, so its imports overlap with the supervisor's. `open` must be called next."""
        self._ahead = self._ask_for_fork()

    def _fork(self) -> tuple[int, socket.socket, dict[str, io.RawIOBase]]:
        link, pipes = self._ahead or self._ask_for_fork()
        self._ahead = None
        return self._answer("forked"), link, pipes

    def _ask_for_fork(self) -> tuple[socket.socket, dict[str, io.RawIOBase]]:
        link, their_link = socket.socketpair()
        theirs = [their_link.detach()]
        pipes: dict[str, io.RawIOBase] = {}
        try:
            for name in PIPES:
                reader, writer = os.pipe()
                theirs.append(writer)
                os.set_blocking(reader, False)
                pipes[name] = io.FileIO(reader)
            self._ask(encode("fork"), theirs)
            return link, pipes
        finally:
            for descriptor in theirs:
                os.close(descriptor)

    def _end(self, pid: int) -> int:
        self._ask(encode("end", pid))
        return self._answer("ended")

    def _ask(self, request: bytes, descriptors: Sequence[int] = ()) -> None:
        try:
            socket.send_fds(self._control, [request], descriptors)
        except OSError as error:
            raise ForkServerGone from error

    def _answer(self, expected: str) -> int:
        try:
            answer = json.loads(self._control.recv(MAX_BYTES))
        except (OSError, ValueError) as error:
            raise ForkServerGone from error
        match answer:
            case ["forked", int(pid)] if expected == "forked" and pid > 1:
                return pid
            case ["ended", int(status)] if expected == "ended":
                return status
        raise ForkServerGone(f"{answer} is not {expected}")

    def _name_for_blocks(self, scratch: str) -> str:
        """Returns a name that the student's process and its examiner share, and that other users cannot guess."""
        outermost = Path(scratch).relative_to(self._root).parts[0]
        return hmac.new(self._key, os.fsencode(outermost), "sha256").hexdigest()[:16]


def _await_listener(link: socket.socket, setup: bytes) -> int | None:
    """Returns the seccomp notification descriptor, which the kernel sends as the last step of `enter`."""
    link.settimeout(START_SECONDS)
    descriptors: list[int] = []
    with suppress_and_log(OSError, "The kernel sent no listener"):
        link.sendall(setup)
        _, descriptors, _, _ = socket.recv_fds(link, 1, 1)
    return descriptors[0] if descriptors else None
