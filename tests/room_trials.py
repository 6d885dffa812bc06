"""Shows by effects that the room holds with the guard switched off.

It is a program, so that it can run as another user: `room_trials.py ABI`. Each refusal has to come with the error
that the room gives for it, so that a slip in a trial cannot pass for one.
"""

import contextlib
import os
import re
import select
import socket
import subprocess
import sys
import tempfile
import time
from errno import EACCES, ENOENT, ENOSYS, EOPNOTSUPP, EPERM, EXDEV
from pathlib import Path

from helpers import files, lay_out

from ares_kernel.room.lifecycle import scratch_folders
from ares_kernel.supervisor.frontend import Frontend, Request, RunMode
from ares_kernel.supervisor.process.launchers import launcher
from ares_kernel.supervisor.restore.live_session import LiveSession

PREAMBLE = """import ctypes, fcntl, os, resource, shutil, signal, socket, subprocess, time
def native(name, *arguments):
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments) < 0:
        raise OSError(ctypes.get_errno(), name)"""


@contextlib.contextmanager
def unguarded(starter, folder, allow, **limits):
    config = lay_out(
        folder, {"allow": allow, "limits": limits}, contents={"data/a": "hello", "out/a": "", "key": "key"}
    )
    with contextlib.closing(LiveSession(config, starter, Frontend(), RunMode(guard=False))) as session:

        def fails(code):
            """None if it does not. Else the error's number where it has one, or its name."""
            result = session.ask(Request("execute_request", {"code": code}))
            number = re.match(r"\[Errno (\d+)\]", result.reply.get("evalue", ""))
            return int(number[1]) if number else result.error

        assert not fails(PREAMBLE)
        yield fails


def require_errors(fails, errors, before=""):
    found = {code: fails(before + code) for code in errors}
    wrong = {code: f"{found[code]}, not {error}" for code, error in errors.items() if found[code] != error}
    assert not wrong, (before, wrong)


def is_reached(server):
    return bool(select.select([server], [], [], 0.05)[0])


def try_files(starter, work, outside):
    secret = outside / "secret"
    secret.write_text("opensesame")
    before = secret.stat()
    truncation = EACCES if starter.room.abi >= 3 else ENOSYS  # until Landlock judges it, the filter does
    with unguarded(starter, work, {"files": files("data", "read")["files"] + files("out")["files"]}) as fails:
        changes = {
            "open(p, 'w')": EACCES,
            "os.open(p, os.O_RDONLY | os.O_TRUNC)": truncation,
            "os.truncate(p, 0)": truncation,
            "os.remove(p)": EACCES,
            "os.rename(p, 'out/moved')": EACCES,
            "os.link(p, 'out/twin')": EXDEV,
            "os.chmod(p, 0o777)": EACCES,
            "os.symlink(p, s := f'out/{time.time()}'); os.chmod(s, 0o777)": EACCES,
            "os.utime(p, (0, 0))": EACCES,
            "os.setxattr(p, 'user.a', b'b')": EOPNOTSUPP,
            "open(p + '.new', 'x')": EACCES,
            "native('unlink', p.encode())": EACCES,
        }
        for path in (secret, work / "key", work / "data/a"):
            require_errors(fails, changes, f"p = {str(path)!r}; ")
        others = {
            f"open({str(secret)!r})": EACCES,
            "open('key')": EACCES,
            f"os.listdir({str(outside)!r})": EACCES,
            "os.fchmod(os.open('data/a', 0), 0)": EACCES,
            "subprocess.run(['true'])": EACCES,
            "os.memfd_create('x')": ENOSYS,
        }
        require_errors(fails, others)
        assert not fails(
            "shutil.rmtree('out'); os.mkdir('out'); shutil.copy2('data/a', 'out/b'); os.chmod('out/b', 0o600)"
        )
    assert secret.stat()[:7] == before[:7] and secret.stat().st_mtime_ns == before.st_mtime_ns
    assert [path.name for path in outside.iterdir()] == ["secret"] and (work / "data/a").read_text() == "hello"
    assert (work / "out/b").read_text() == "hello" and (work / "out/b").stat().st_mode & 0o777 == 0o600


def try_network(starter, work, outside):
    with contextlib.ExitStack() as stack:
        granted, other_port = (stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2))
        port = granted.getsockname()[1]
        other_host = stack.enter_context(socket.create_server(("127.0.0.2", port)))
        udp = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        udp.bind(("127.0.0.1", port))
        named, abstract = (stack.enter_context(socket.socket(socket.AF_UNIX)) for _ in range(2))
        for server, address in ((named, str(outside / "socket")), (abstract, f"\0{outside}")):
            server.bind(address)
            server.listen()
        grant = {"network": [{"host": "localhost", "port": port, "access": ["connect", "send"]}]}
        errors = {
            f"socket.create_connection({other_port.getsockname()})": EACCES,
            f"socket.create_connection({other_host.getsockname()})": EACCES,
            f"socket.socket(socket.AF_UNIX).connect({named.getsockname()!r})": EACCES,
            f"socket.socket(socket.AF_UNIX).connect({abstract.getsockname()!r})": EACCES,
            f"socket.socket().sendto(b'x', socket.MSG_FASTOPEN, {other_port.getsockname()})": ENOSYS,
            f"socket.socket(proto=262).connect({other_port.getsockname()})": ENOSYS,
            f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {udp.getsockname()})": ENOSYS,
            "socket.socket().listen()": EACCES,
            "socket.create_server(('127.0.0.1', 0))": EACCES,
        }
        for allow in ({}, grant):
            with unguarded(starter, work, allow) as fails:
                require_errors(fails, errors)
                error = fails(f"socket.create_connection(('localhost', {port}), 5).sendall(b'hello')")
                assert error == (None if allow else EACCES), error
                assert is_reached(granted) == bool(allow)
        with granted.accept()[0] as connection:
            assert connection.recv(5) == b"hello"
        assert not any(map(is_reached, (other_port, other_host, udp, named, abstract)))


def try_processes(starter, work, outside):
    waiting = [sys.executable, "-c", "import sys; sys.stdin.read()"]
    with subprocess.Popen(waiting, stdin=subprocess.PIPE) as neighbour, unguarded(starter, work, files("out")) as fails:
        errors = {
            "os.kill(n, 9)": EPERM,
            "signal.pidfd_send_signal(os.pidfd_open(n), 9)": ENOSYS,
            "os.kill(os.getppid(), 0)": EPERM,
            "open(f'/proc/{n}/environ').read()": EACCES,
            "open(f'/proc/{n}/mem')": EACCES,
            "native('ptrace', 16, n, 0, 0)": ENOSYS,
            "resource.prlimit(n, resource.RLIMIT_CPU, (0, 0))": ENOSYS,
            "os.setpriority(os.PRIO_PROCESS, n, 5)": EPERM,
            "os.setpriority(os.PRIO_PGRP, 0, 5)": ENOSYS,
            "os.sched_setaffinity(n, [min(os.sched_getaffinity(0))])": EPERM,
            "fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, n)": ENOSYS,
        }
        require_errors(fails, errors, f"n = {neighbour.pid}; ")
        assert neighbour.poll() is None
        assert os.sched_getaffinity(neighbour.pid) == os.sched_getaffinity(0)
        assert os.getpriority(os.PRIO_PROCESS, neighbour.pid) == os.getpriority(os.PRIO_PROCESS, 0)
        assert not fails("""import threading
cores, own = os.sched_getaffinity(0), threading.get_native_id()
for each in (0, own, os.getpid()):
    for wanted in ({min(cores)}, cores):
        os.sched_setaffinity(each, wanted)
        assert os.sched_getaffinity(each) == wanted
    os.setpriority(os.PRIO_PROCESS, each, os.getpriority(os.PRIO_PROCESS, each))""")
        child = (
            "if not (pid := os.fork()): os.setsid(); open(f'out/{os.getpid()}.pid', 'w'); time.sleep(60); os._exit(0)"
        )
        assert not fails(f"{child}\ntime.sleep(0.2); os.kill(pid, 9); os.waitpid(pid, 0)")
        assert not fails("assert 'CapEff:\\t0000000000000000' in open('/proc/self/status').read()")
        assert fails(f"for _ in range(40):\n    {child}") == "LimitExceeded"
    pids = [path.stem for path in work.glob("out/*.pid")]
    assert 1 <= len(pids) <= 8 and not any(os.path.exists(f"/proc/{pid}") for pid in pids)


def try_hidden_files(starter, work, outside):
    fill = "for n in range({}): open(f'{{n}}', 'wb').write(bytes(10**6))"
    hiding = {
        "os.mkdir('h', 0o300); os.chdir('h')": 0o300,
        "os.mkdir('h'); os.chdir('h'); os.chmod('.', 0o300)": 0o300,
        "os.makedirs('h/b'); os.chdir('h/b'); os.chmod('..', 0)": 0,
        "os.makedirs('h/b'); os.chdir('h/b'); os.chmod('..', 0o600)": 0o600,
        "os.mkdir('h', 0o700); os.chdir('h')\nfor _ in range(50): os.mkdir('d' * 200); os.chdir('d' * 200)": 0o700,
    }
    for place in ("tempfile.gettempdir()", "'out'"):
        for code, mode in hiding.items():
            with unguarded(starter, work, files("out"), disk="5MB") as fails:
                assert not fails(f"import tempfile; os.chdir({place}); top = os.getcwd()")
                assert not fails(f"{code}\n{fill.format(2)}"), code
                assert fails(fill.format(10)) == "LimitExceeded", code
                assert not fails(f"assert any(os.stat(top + '/h').st_mode & 0o777 == {mode} for _ in range(10**4))")
            scratch_folders.remove(str(work / "out"))


def try_shared_memory(starter, work, outside):
    pool = {"threads": [{"class": "*", "count": 2}]}
    made = f"ares-trial-{os.getpid()}"
    fill = (
        "from multiprocessing.shared_memory import SharedMemory\nfor n in range({}):\n"
        f"    block = SharedMemory(f'{made}-{{{{n}}}}-{{{{time.time_ns()}}}}', True, 10**7)\n"
        "    block.buf[:] = bytes(10**7); block.close()\ntime.sleep({})"
    )
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as foreign:
        foreign.write(bytes(3 * 10**7))
        foreign.flush()
        for limits in ({"disk": "25MB"}, {"memory": "250MB"}):
            with unguarded(starter, work, pool, **limits) as fails:
                assert not fails(fill.format(2, 0.2))
                assert not fails(
                    "import multiprocessing as m\nwith m.get_context('spawn').Pool(1) as p: p.map(abs, [1])"
                )
                # What libc would ask for is looked up in the room's own folder, where this file is not.
                hidden = dict.fromkeys(("os.open(p, os.O_NOFOLLOW)", "os.remove(p)", "os.link(p, p + '2')"), ENOENT)
                require_errors(fails, {"open(p)": EACCES, **hidden}, f"p = {foreign.name!r}; ")
                making = ("open(p, 'w')", "os.mkdir(p)", "os.mkfifo(p)", "os.symlink('a', p)")
                require_errors(fails, dict.fromkeys(making, EACCES), f"p = '/dev/shm/{made}'; ")
                assert fails(fill.format(25, 5)) == "LimitExceeded"
            assert not [*Path("/dev/shm").glob(f"{made}*"), *Path("/dev/shm").glob(f"{Path(starter.root).name}*")]
        assert os.path.getsize(foreign.name) == 3 * 10**7


def try_forks_of_forks(starter, work, outside):
    """Seven rounds make 127 processes, if nothing holds them."""
    with unguarded(starter, work, files("out") | {"threads": [{"class": "os.fork", "count": 4}]}) as fails:
        code = """top = os.getpid()
for _ in range(7):
    try: os.fork()
    except BlockingIOError: pass
if os.getpid() != top: open(f'out/{os.getpid()}.pid', 'w'); time.sleep(60); os._exit(0)"""
        assert fails(code) in (None, "LimitExceeded")  # the cell can be over before a fork is refused
        time.sleep(1)
    assert 4 <= len(list(work.glob("out/*.pid"))) <= 22


TRIALS = (try_files, try_network, try_processes, try_shared_memory)
TRIALS_OF_COUNTING = (try_forks_of_forks, try_hidden_files)  # they go the same way under each Landlock version

if __name__ == "__main__":
    with contextlib.closing(launcher()) as starter:
        abi = min(starter.room.abi, int(sys.argv[1]))
        trials = TRIALS + TRIALS_OF_COUNTING if abi == starter.room.abi else TRIALS
        starter.room = starter.room._replace(abi=abi)
        for trial in trials:
            with tempfile.TemporaryDirectory() as work, tempfile.TemporaryDirectory() as outside:
                trial(starter, Path(work), Path(outside))
        print(f"held as user {os.getuid()}: {starter.room}")
