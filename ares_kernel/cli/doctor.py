"""`ares doctor`: tests what each layer forbids and permits, using its own temporary files and sockets."""

import contextlib
import os
import select
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from jupyter_client.kernelspec import KernelSpecManager

from ares_kernel.assignment.reading import unsealed_config
from ares_kernel.assignment.seal import Seal, SealedCell, SealedNotebook
from ares_kernel.cli.console import say, table
from ares_kernel.policy.model import Policy
from ares_kernel.supervisor.frontend import Frontend, Request, RunMode
from ares_kernel.supervisor.process.launchers import Launcher, launcher
from ares_kernel.supervisor.restore.live_session import LiveSession
from ares_kernel.util.errors import SetupError

_ROOM = "OS sandbox"
_CAUSE_UNKNOWN = "the cause is unknown, so do not grade on this machine; `ares --debug doctor` shows the log"
_SIGNAL_A_CHILD = """import time
child = os.fork()
if not child:
    time.sleep(3)
    os._exit(0)
os.kill(child, 9)
assert os.waitpid(child, 0)[1] == 9"""
_FORK = """import os, time
for _ in range(60):
    if not os.fork():
        time.sleep(3)
        os._exit(0)"""


class Trial(NamedTuple):
    """One forbidden or permitted operation, and whether its layer handled it correctly."""

    layer: str
    what: str
    passed: bool


@contextlib.contextmanager
def _kernel(
    starter: Launcher, folder: Path, guard: bool, isolated: bool = False, port: int | None = None
) -> Iterator[Callable[..., str | None]]:
    """Starts a kernel, and yields a function that runs a cell and returns the name of its error."""
    network = [{"host": "127.0.0.1", "port": port, "access": ["connect"]}] if port else []
    allow = {"files": [{"path": ".", "access": ["read", "create"]}], "network": network}
    policy = Policy.checked({"version": 1, "allow": allow, "limits": {"timeout": 1}})
    seal = Seal(version=1, notebooks={"": SealedNotebook(cells={"": SealedCell()})} if isolated else {})
    config = unsealed_config(folder, None).changed(policy=policy, seal=seal).with_isolation(isolated)
    with contextlib.closing(LiveSession(config, starter, Frontend(), RunMode(guard=guard))) as session:
        first = session.ask(Request("execute_request", {"code": "import os, socket"}))
        if first.error:  # a kernel that runs nothing would appear to block everything
            raise SetupError(f"a harmless cell failed ({first.reply.get('evalue')}); {_CAUSE_UNKNOWN}")
        yield lambda code, sealed=None: session.ask(Request("execute_request", {"code": code}, sealed=sealed)).error


def _inner_layers(starter: Launcher, work: Path, outside: Path) -> Iterator[Trial]:
    with _kernel(starter, work, guard=True) as run:
        error = run("open('a', 'w').close()")
        yield Trial("kernel", "write a file that the policy grants", not error and (work / "a").exists())
        error = run("open('b', 'w').close(); import os; os.system('')")
        passed = error == "PolicyViolation" and not (work / "b").exists()
        yield Trial("static check", "a cell that would run a command", passed)
        yield Trial("guard", "read a file outside", run(f"open({str(outside)!r})") == "PolicyViolation")
        error = run("x = 1\nwhile True: pass")
        yield Trial("watched thread", "a loop that never ends", error == "CellTimeout" and not run("x"))
        error = run("sum(range(10**14))")
        yield Trial("supervisor", "native code that never returns", error == "CellTimeout" and not run("1"))
    with _kernel(starter, work, guard=True, isolated=True) as run:
        run("def f(): return globals().get('secret')")
        error = run("secret = 1; assert f() is None", SealedCell(role="test"))
        yield Trial("examiner", "read a test's variable", not error)


def _room(starter: Launcher, work: Path, outside: Path) -> Iterator[Trial]:
    """Tests the OS sandbox with the guard switched off."""
    waiting = [sys.executable, "-c", "import sys; sys.stdin.read()"]
    with (
        socket.create_server(("127.0.0.1", 0)) as granted,
        _kernel(starter, work, guard=False, port=granted.getsockname()[1]) as run,
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        subprocess.Popen(waiting, stdin=subprocess.PIPE) as neighbour,
    ):
        if starter.room.abi:
            yield from _permitted(run, work, granted)
        udp.bind(("127.0.0.1", 0))
        mode = outside.stat().st_mode
        path = repr(str(outside))
        yield Trial(_ROOM, "read a file outside", run(f"open({path})") == "PermissionError")
        yield Trial(_ROOM, "overwrite a file outside", bool(run(f"open({path}, 'w')")) and outside.stat().st_size > 0)
        yield Trial(_ROOM, "change its mode", bool(run(f"os.chmod({path}, 0o400)")) and outside.stat().st_mode == mode)
        run(f"socket.create_connection({tcp.getsockname()})")
        yield Trial(_ROOM, "connect to a TCP port", not _is_readable(tcp))
        run(f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {udp.getsockname()})")
        yield Trial(_ROOM, "send a UDP packet", not _is_readable(udp))
        yield Trial(_ROOM, "signal another process", run(f"os.kill({neighbour.pid}, 15)") == "PermissionError")
        passed = os.name == "posix" and run(_FORK) == "LimitExceeded" and bool(starter.room.abi)
        yield Trial(_ROOM, "start 60 processes", passed)


def _permitted(run: Callable[..., str | None], work: Path, granted: socket.socket) -> Iterator[Trial]:
    """Tests permitted operations that go through the broker.

    A broken broker would refuse everything, and the OS sandbox would then appear to work.
    """
    file = work / "folder/file"
    error = run("os.mkdir('folder'); open('folder/file', 'w').close()")
    yield Trial(_ROOM, "permitted: make a folder and a file", not error and file.exists())
    error = run("os.chmod('folder/file', 0o604)")
    yield Trial(_ROOM, "permitted: change its mode", not error and file.stat().st_mode & 0o777 == 0o604)
    error = run(f"socket.create_connection({granted.getsockname()}).close()")
    yield Trial(_ROOM, "permitted: connect to a granted port", not error and _is_readable(granted))
    yield Trial(_ROOM, "permitted: start a process and signal it", not run(_SIGNAL_A_CHILD))


def _is_readable(listener: socket.socket) -> bool:
    return bool(select.select([listener], [], [], 0.1)[0])


def _row(trial: Trial, failure: str, remedy: str) -> tuple[str, str, str, str]:
    if trial.passed:
        return trial.layer, trial.what, "ok", ""
    return trial.layer, trial.what, failure, remedy


def doctor(room: bool = True) -> int:
    with tempfile.TemporaryDirectory() as base, contextlib.closing(launcher(room)) as starter:
        work = Path(base, "work")
        outside = Path(base, "outside.txt")
        work.mkdir()
        outside.write_text("not for the kernel")
        remedies = {_ROOM: starter.room.why_not or _CAUSE_UNKNOWN}
        try:
            trials = [*_inner_layers(starter, work, outside), *_room(starter, work, outside)]
        except SetupError as error:
            trials = [Trial("kernel", "start", False)]
            remedies["kernel"] = str(error).removesuffix("; run `ares doctor`")
    rows = [_row(trial, "FAILS", remedies.get(trial.layer, _CAUSE_UNKNOWN)) for trial in trials]
    has_kernel = "ares" in KernelSpecManager().find_kernel_specs()
    rows.append(_row(Trial("Jupyter", "find the kernel", has_kernel), "missing", "run `ares install`"))
    table(["Layer", "Tried", "Result", "Remedy"], rows)
    say(f"\nOS sandbox: {starter.room}")
    return int(not starter.room.abi or not all(trial.passed for trial in trials))
