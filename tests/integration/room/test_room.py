import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from helpers import PROJECT, command, files
from other_users import python_for_everyone

from ares_kernel.cli.doctor import doctor
from ares_kernel.room.broker import dispatch

NOBODY = 65534


def run_trials(python, folder, abi, **options):
    done = subprocess.run([python, "room_trials.py", str(abi)], cwd=folder, text=True, capture_output=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("abi", [*(pytest.param(abi, marks=pytest.mark.slow) for abi in (1, 4)), 99])
def test_the_room_alone_holds(abi):
    said = run_trials(sys.executable, PROJECT / "tests", abi)
    assert abi == 99 or ("reuses a process id" in said and ("moving a file" in said) == (abi == 1))


@pytest.mark.skipif(os.getuid() != 0, reason="the test above has run as an ordinary user")
@pytest.mark.slow
def test_the_room_alone_holds_for_an_ordinary_user():
    with tempfile.TemporaryDirectory() as base:
        base = Path(base)
        python, variables = python_for_everyone(base)
        shutil.copytree(PROJECT / "tests", base / "tests")
        environment = variables | {"HOME": str(base)}
        said = run_trials(python, base / "tests", 99, user=NOBODY, group=NOBODY, extra_groups=[], env=environment)
    assert f"held as user {NOBODY}" in said


def test_a_granted_name_resolves_outside_the_room_and_no_other_does(supervised, listener, monkeypatch):
    asked, real, server = [], socket.getaddrinfo, listener()
    monkeypatch.setattr(socket, "getaddrinfo", lambda name, *rest: asked.append(name) or real("127.0.0.1", *rest))
    port = server.getsockname()[1]
    kernel = supervised(
        {"allow": {"network": [{"host": "course.test", "port": port, "access": ["connect"]}]}}, guard=False
    )
    assert (
        kernel.ok(f"import socket; socket.create_connection(('course.test', {port})).getpeername()[0]") == "'127.0.0.1'"
    )
    assert kernel.run("socket.getaddrinfo('other.test', 80)").error == "gaierror"
    assert set(asked) == {"course.test"}


def test_a_pipeline_runs_although_its_first_program_ends_while_the_shell_waits_for_the_broker(supervised, monkeypatch):
    receive = dispatch.Syscall
    monkeypatch.setattr(dispatch, "Syscall", lambda listener: time.sleep(0.05) or receive(listener))
    kernel = supervised({"allow": {"commands": [{"run": name, "args": "any"} for name in ("echo", "cat")]}})
    assert kernel.ok("!echo one | cat | cat") == "one"


def test_the_broker_does_not_write_to_a_file_that_is_passed_as_a_signal_handler(supervised, work):
    (work / "table").write_bytes(bytes(4096))
    kernel = supervised({"allow": files("table", "read")}, guard=False)
    kernel.ok(
        "import ctypes, mmap, os, signal, pyseccomp\n"
        "libc = ctypes.CDLL(None); libc.mmap.restype = ctypes.c_void_p\n"
        "number = pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, 'rt_sigaction')\n"
        "def install(action): return libc.syscall(number, int(signal.SIGCHLD), action, None, 8)\n"
        "table = libc.mmap(None, 4096, mmap.PROT_READ, mmap.MAP_SHARED, os.open('table', os.O_RDONLY), 0)\n"
        "own = ctypes.create_string_buffer(32)"
    )
    assert kernel.ok("install(own), any(own.raw), install(ctypes.c_void_p(table))") == "(0, True, 0)"
    assert (work / "table").read_bytes() == bytes(4096)


def test_the_environment_is_an_allowlist_and_the_home_is_private(start, tmp_path):
    startup = tmp_path / "ipython/profile_default/startup"
    startup.mkdir(parents=True)
    (startup / "a.py").write_text("from_profile = 1")
    kernel = start("kernel", {"allow": {"env": ["COURSE"]}}, env={"COURSE": "granted", "API_TOKEN": "opensesame"})
    shown = kernel.ok("import os; print(dict(os.environ))")
    assert "granted" in shown and "opensesame" not in shown
    assert kernel.ok("print(os.path.expanduser('~'))") != str(Path.home())
    assert kernel.run("from_profile").error == "NameError"


def test_under_the_extension_the_watched_thread_has_the_file_rules(start, secret):
    kernel = start(
        "extension",
        {"allow": files("data", "read") | {"commands": [{"run": "tac", "args": "any"}]}},
        contents={"data/a": "hello"},
    )
    assert kernel.ok("!tac data/a") == "hello"
    assert "Permission denied" in kernel.ok(f"!tac {secret}")


def test_a_kernel_collects_garbage_although_its_fork_server_does_not(supervised):
    assert supervised({}, guard=False).ok("import gc; gc.isenabled()") == "True"


def test_a_module_that_is_saved_later_can_be_imported(sandbox, work):
    kernel = sandbox({})
    kernel.ok("import importlib")
    (work / "late.py").write_text("X = 17")
    assert kernel.ok("importlib.invalidate_caches(); import late; late.X") == "17"


def test_the_doctor_proves_each_layer(work):
    said = command(work, "ares", "doctor")
    assert "FAILS" not in said and all(layer in said for layer in ("guard", "supervisor", "OS sandbox", "examiner"))


@pytest.mark.slow
def test_the_doctor_fails_with_no_room(capsys):
    assert doctor(room=False) == 1
    rows = [row for row in capsys.readouterr().out.splitlines() if row.startswith("OS sandbox ")]
    assert len(rows) == 7 and all("FAILS" in row and "switched off" in row for row in rows)
