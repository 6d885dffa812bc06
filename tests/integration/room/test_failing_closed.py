"""The limits and the broker fail closed. The supervisor runs in the test's process, so that faults can be injected."""

import errno
import os
import threading

import psutil
import pytest
from helpers import files

from ares_kernel.assignment import room_plan
from ares_kernel.room import meter, seccomp
from ares_kernel.room.broker import dispatch
from ares_kernel.room.broker.file_calls import FileCalls
from ares_kernel.room.broker.sockets import SocketCalls
from ares_kernel.room.lifecycle.rooms import Rooms
from ares_kernel.util.errors import SetupError

NOBODY = 65534
WITHOUT_MAIN_THREAD = """import ctypes, os, tempfile, threading, time
def hold():
    while open('/proc/self/statm').read().split()[0] != '0': time.sleep(0.01)
    held = {held}
    time.sleep({seconds}); os._exit(0)
def deleted(megabytes):
    file = tempfile.TemporaryFile(buffering=0); file.write(bytes(megabytes * 10**6)); return file
if not (pid := os.fork()):
    threading.Thread(target=hold).start()
    ctypes.CDLL(None).syscall({exit}, 0)
assert os.waitpid(pid, 0)[1] == 0"""


def raising(error):
    def fail(*arguments):
        raise error

    return fail


@pytest.mark.parametrize(
    ("limits", "little", "much"),
    [
        ({"memory": "250MB"}, "b'x' * 10**6", "b'x' * (300 * 10**6)"),
        ({"disk": "5MB"}, "deleted(1)", "[deleted(3) for _ in range(3)]"),
    ],
    ids=["memory", "disk"],
)
def test_a_process_is_measured_after_its_main_thread_has_exited(supervised, limits, little, much):
    kernel = supervised({"limits": limits}, guard=False)
    number = seccomp.number_of("exit")
    kernel.ok(WITHOUT_MAIN_THREAD.format(held=little, seconds=0.3, exit=number))
    assert kernel.run(WITHOUT_MAIN_THREAD.format(held=much, seconds=3, exit=number)).error == "LimitExceeded"


def test_a_process_that_cannot_be_measured_ends_the_kernel(supervised, monkeypatch):
    kernel = supervised({}, guard=False)
    pid = int(kernel.ok("import os, time; os.getpid()"))
    monkeypatch.setattr(meter, "_written_by", raising(psutil.AccessDenied()))
    assert kernel.run("time.sleep(1)").error == "CellCrashed"
    assert "measured" in kernel.session.machine_fault and not psutil.pid_exists(pid)


def test_processes_that_end_while_they_are_measured_are_no_fault(supervised, monkeypatch):
    monkeypatch.setattr("ares_kernel.supervisor.relay._TICK", 0.001)
    supervised({}, guard=False).ok("""import os, threading, time
for _ in range(20):
    if not (pid := os.fork()):
        for _ in range(30): threading.Thread(target=time.sleep, args=[9]).start()
        os._exit(0)
    os.waitpid(pid, 0)""")


def test_the_thread_limit_holds_between_two_polls(supervised, work, monkeypatch):
    monkeypatch.setattr(room_plan, "_SPARE_THREADS", 40)
    monkeypatch.setattr(room_plan, "_NATIVE_THREADS_PER_CORE", 0)
    monkeypatch.setattr(meter.Meter, "breach", lambda self, limits: None)
    kernel = supervised({"allow": files("out")}, guard=False, contents={"out/a": ""})
    kernel.ok("import threading, time\nfor _ in range(100): t = threading.Thread(target=int); t.start(); t.join()")
    burst = """count, done = open('out/a', 'wb', 0), threading.Event()
try:
    for _ in range(100): threading.Thread(target=done.wait).start(); count.write(b'.')
finally: done.set()"""
    assert kernel.run(burst).error
    assert 20 < (work / "out/a").stat().st_size <= 40


def test_a_thread_cannot_have_descriptors_of_its_own(supervised):
    kernel = supervised({}, guard=False)
    call = f"import ctypes; ctypes.CDLL(None).syscall({seccomp.number_of('close_range')}, 4000, 4000, {{}})"
    assert [kernel.ok(call.format(flags)) for flags in (0, 2)] == ["0", "-1"]


def test_pipe_and_socket_buffers_are_bounded_by_the_number_of_descriptors(supervised):
    kernel = supervised({}, guard=False)
    assert int(kernel.ok("import resource; resource.getrlimit(resource.RLIMIT_NOFILE)[1]")) <= 4096
    assert kernel.run("resource.setrlimit(resource.RLIMIT_NOFILE, (4097, 4097))").error == "ValueError"


@pytest.mark.skipif(os.getuid() != 0, reason="only root can create another user's file")
@pytest.mark.parametrize("change", ["os.chmod({!r}, 0o777)", "os.utime({!r}, (0, 0))"])
def test_the_broker_does_not_lend_its_privileges(supervised, work, change):
    kernel = supervised({"allow": files("out")}, guard=False, contents={"out/ours": "", "out/theirs": ""})
    os.chown(work / "out/theirs", NOBODY, NOBODY)
    before = (work / "out/theirs").stat()
    kernel.ok("import os; " + change.format("out/ours"))
    assert kernel.run(change.format("out/theirs")).error == "PermissionError"
    assert (work / "out/theirs").stat() == before


@pytest.mark.parametrize("call", ["rmdir", "mkdir"])
def test_a_parent_that_is_swapped_after_the_check_does_not_redirect_the_broker(supervised, work, monkeypatch, call):
    kernel = supervised({"allow": files("a/out")}, guard=False, contents={"a/out/x": "", "other/out/x": ""})
    kernel.ok("import os; os.remove('a/out/x')" + ("; os.rmdir('a/out')" if call == "mkdir" else ""))
    rename = os.rename

    def swap_first(*arguments, **options):
        monkeypatch.setattr(os, "rename", rename)
        rename(work / "a", work / "moved")
        (work / "a").symlink_to("other")
        rename(*arguments, **options)

    monkeypatch.setattr(os, "rename", swap_first)
    kernel.ok(f"os.{call}('a/out')")
    assert (work / "other/out/x").exists()
    assert (work / "moved/out").exists() == (call == "mkdir")


def test_a_handler_that_fails_refuses_its_call_only(supervised, monkeypatch):
    monkeypatch.setattr(dispatch, "_MAX_AT_ONCE", 3)
    monkeypatch.setattr(SocketCalls, "bind", raising(KeyError()))
    kernel = supervised({"allow": files("out"), "limits": {"timeout": 2}}, guard=False, contents={"out/a": ""})
    kernel.ok("import os; os.chmod('out/a', 0o600)")
    monkeypatch.setattr(FileCalls, "_is_writable", raising(KeyError()))
    for code in ["os.chmod('out/a', 0o600)", *["socket.socket(socket.AF_UNIX).bind('out/s')"] * 5]:
        assert kernel.run(f"import os, socket; {code}").error == "PermissionError"
        kernel.ok("os.mkdir('out/b'); os.rmdir('out/b')")


@pytest.mark.parametrize("error", [MemoryError(), OSError(errno.EMFILE, "")], ids=repr)
def test_a_broker_that_dies_ends_the_kernel_as_a_fault_of_the_machine(supervised, monkeypatch, error):
    kernel = supervised({"limits": {"timeout": 2}}, guard=False)
    pid = int(kernel.ok("import os; os.getpid()"))
    with monkeypatch.context() as patch:
        patch.setattr(dispatch.Syscall, "__init__", raising(error))
        assert kernel.run("os.mkdir('a')").error == "CellCrashed"
    assert "OS sandbox" in kernel.session.machine_fault and not psutil.pid_exists(pid)
    assert kernel.ok("1 + 1") == "2"


def test_a_kernel_does_not_outlive_a_broker_that_cannot_start(supervised, monkeypatch):
    forks, fork = [], Rooms._fork
    monkeypatch.setattr(Rooms, "_fork", lambda self: forks.append(fork(self)) or forks[-1])
    monkeypatch.setattr(threading.Thread, "start", raising(RuntimeError("can't start new thread")))
    with pytest.raises(SetupError, match="new thread"):
        supervised({}).session.kernels.start()
    assert forks and not any(psutil.pid_exists(pid) for pid, _, _ in forks)
