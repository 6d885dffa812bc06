"""Starts and ends kernel processes, either in a room (Linux only) or as plain subprocesses."""

import contextlib
import io
import logging
import os
import pickle
import secrets
import socket
import subprocess
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import IO

from ares_kernel.assignment.room_plan import RoomPlan
from ares_kernel.language import _
from ares_kernel.protocol.link import pack
from ares_kernel.protocol.state import Setup
from ares_kernel.room import support
from ares_kernel.room.lifecycle import reaper, scratch_folders
from ares_kernel.room.lifecycle.rooms import START_SECONDS as START_SECONDS
from ares_kernel.room.lifecycle.rooms import ForkServerGone, NotConfined, Process
from ares_kernel.room.support import Support
from ares_kernel.room.suppression import suppress_and_log
from ares_kernel.supervisor.process.spawning import ForkServerProcess, new_root, spawn
from ares_kernel.util.errors import SetupError

log = logging.getLogger(__name__)


def require_room(room: Support) -> None:
    """Ensures that grading never runs without a room by accident."""
    if not room.abi:
        remedy = "To grade without it, pass `--no-room` or set c.Ares.room = False in nbgrader_config.py"
        raise SetupError(f"grading requires the OS sandbox, which is not available here: {room.why_not}. {remedy}")


class Launcher(ABC):
    """Starts kernels for one thread of the supervisor. Their scratch folders are in `root`."""

    def __init__(self, room: Support, root: str) -> None:
        self.room = room
        self.root = root

    def warm(self, modules: Iterable[str]) -> None:  # noqa: B027
        """Preloads these installed modules for the kernels that are started later."""

    @abstractmethod
    def start(self, setup: Setup) -> Process: ...

    @abstractmethod
    def close(self) -> None: ...


def launcher(room: bool = True, fork_server: ForkServerProcess | None = None) -> Launcher:
    """Chooses a launcher. `fork_server` may have been started before it was known whether a room is available."""
    found = support.probe() if room else support.SWITCHED_OFF
    if found.abi:
        return RoomLauncher(found, fork_server or ForkServerProcess())
    if fork_server:
        fork_server.process.terminate()
        fork_server.close()
    return PlainLauncher(found)


def _setup_frame(setup: Setup) -> bytes:
    return pack(pickle.dumps(setup))  # pickles go only to a kernel, which trusts its supervisor


def _last_line(output: bytes | None) -> str:
    return (output or b"no message").decode(errors="replace").strip().rpartition("\n")[2]


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    """Converts the room's errors to a SetupError that says what to do."""
    try:
        yield
    except ForkServerGone:
        log.debug("The fork server does not answer", exc_info=True)
        raise SetupError(_("the process that starts kernels has ended; restart the kernel")) from None
    except NotConfined as error:
        raise _not_confined(_last_line(*error.args)) from None


def _not_confined(cause: str) -> SetupError:
    message = _("the OS sandbox cannot be set up: {cause}; run `ares doctor`")
    return SetupError(message.format(cause=cause))


class RoomLauncher(Launcher):
    """Starts each kernel in a room, as a fork of the fork server."""

    def __init__(self, room: Support, fork_server: ForkServerProcess) -> None:
        super().__init__(room, fork_server.root)
        self._fork_server = fork_server
        self._preloaded: set[str] = set()

    def warm(self, modules: Iterable[str]) -> None:
        if new := [name for name in modules if name not in self._preloaded]:
            self._preloaded.update(new)
            self._fork_server.rooms.preload(new)

    def start(self, setup: Setup) -> Process:
        description = RoomPlan.of(setup.config, setup.side == "examiner").description
        with _explained():
            process = self._fork_server.rooms.open(description, setup.scratch, setup.abi, _setup_frame(setup))

        def end() -> int:
            with _explained():
                return process.end()

        return replace(process, end=end)

    def close(self) -> None:
        self._fork_server.close()


class PlainLauncher(Launcher):
    """Starts each kernel as a program, with no room. It uses nothing that macOS or Windows lacks."""

    def __init__(self, room: Support) -> None:
        super().__init__(room, new_root())
        self._janitor = spawn(reaper.__name__, self.root, stdin=subprocess.PIPE)

    def _tell_janitor(self, line: str) -> None:
        assert self._janitor.stdin
        self._janitor.stdin.write(f"{line}\n".encode())

    def start(self, setup: Setup) -> Process:
        if self.room.refuses:
            raise _not_confined(self.room.why_not)
        home = os.path.join(setup.scratch, "home")
        child = spawn(
            "ares_kernel.supervisor.process.kernel_main",
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            variables={"HOME": home, "USERPROFILE": home, **scratch_folders.user_base()},
        )
        assert child.stdin and child.stdout and child.stderr
        self._tell_janitor(f"+{child.pid}")

        def end() -> int:
            reaper.kill_tree(child.pid, in_room=False)
            self._tell_janitor(f"-{child.pid}")
            return child.wait()

        try:
            link, faults = _accept(child.stdin)
        except OSError:
            end()
            cause = _last_line(child.stderr.read(2**16))
            raise SetupError(_("the kernel did not start: {cause}").format(cause=cause)) from None
        link.sendall(_setup_frame(setup))
        pipes = {
            "stdout": _reader(_as_socket(child.stdout)),
            "stderr": _reader(_as_socket(child.stderr)),
            "faults": _reader(faults),
        }
        return Process(child.pid, link, pipes, lambda: reaper.tree(child.pid), end)

    def close(self) -> None:
        self._janitor.communicate()


def _accept(stdin: IO[bytes]) -> tuple[socket.socket, socket.socket]:
    """Accepts the kernel's link and its connection for crash reports. A token authenticates the kernel."""
    token = secrets.token_hex(16).encode()
    connections: dict[bytes, socket.socket] = {}
    with socket.create_server(("127.0.0.1", 0)) as server, stdin:
        server.settimeout(START_SECONDS)
        stdin.write(b'[%d, "%s"]\n' % (server.getsockname()[1], token))
        while len(connections) < 2:
            connection, _ = server.accept()
            connection.settimeout(START_SECONDS)
            greeting = connection.recv(len(token) + 1)
            if secrets.compare_digest(greeting[:-1], token):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                connections[greeting[-1:]] = connection
    return connections[b"l"], connections[b"f"]


def _as_socket(pipe: IO[bytes]) -> socket.socket:
    """Copies a pipe into a socket, because Windows cannot poll a pipe."""
    ours, theirs = socket.socketpair()

    def pump() -> None:
        with suppress_and_log(OSError, "A kernel's output is no longer read"), pipe, theirs:
            while chunk := pipe.read(2**16):
                theirs.sendall(chunk)

    threading.Thread(target=pump, daemon=True).start()
    return ours


def _reader(connection: socket.socket) -> io.RawIOBase:
    with connection:  # the socket stays open until its reader is closed
        connection.setblocking(False)
        return connection.makefile("rb", buffering=0)
