"""On other machines, either the room works or Ares reports the real reason why it does not."""

import json
import subprocess
import sys

import pytest
from helpers import command, files, lay_out, write_notebook
from other_hosts import RHEL_9, WSL_2, YAMA, answering, environment

from ares_kernel.cli import doctor
from ares_kernel.room.broker.calls import Syscall
from ares_kernel.supervisor.process import spawning

PROBE = "import json; from ares_kernel.room.support import probe; print(json.dumps(probe()))"
WRITE = "open('ran', 'w').close()"


@pytest.mark.parametrize(
    ("host", "remedy", "refuses"),
    [
        pytest.param(answering("landlock_create_ruleset", "ENOSYS"), "RHEL has it from 9.6", False, id="RHEL 8"),
        pytest.param(answering("landlock_create_ruleset", "EOPNOTSUPP"), "lsm=", False, id="switched off"),
        pytest.param(answering("landlock_create_ruleset", "EPERM"), "profile, such as", False, id="no ruleset"),
        pytest.param(answering("landlock_add_rule", "EPERM"), "profile, such as", False, id="no rule"),
        pytest.param(answering("landlock_restrict_self", "EPERM"), "profile, such as", False, id="no restriction"),
        pytest.param(answering("seccomp", "EPERM"), "profile, such as", False, id="no seccomp"),
        pytest.param(answering("seccomp", "EINVAL"), "CONFIG_SECCOMP_FILTER", False, id="no filters"),
        pytest.param(WSL_2, "networkingMode=nat", False, id="WSL2"),
        pytest.param(YAMA, "ptrace_scope", True, id="Yama"),
        pytest.param(answering("seccomp", "ENOMEM"), "Cannot allocate memory", True, id="a passing fault"),
        pytest.param(answering("landlock_restrict_self", "EINVAL"), "Invalid argument", True, id="no version works"),
    ],
)
def test_each_cause_has_its_own_remedy(tmp_path, host, remedy, refuses):
    said = subprocess.check_output([sys.executable, "-c", PROBE], env=environment(tmp_path, host))
    abi, why_not, has_refused = json.loads(said)
    assert (abi, has_refused) == (0, refuses) and remedy in why_not
    assert ("lsm=" in why_not) == (remedy == "lsm=")


def test_a_landlock_that_lacks_what_its_number_promises_still_makes_a_room(tmp_path, work, start):
    kernel = start("kernel", {"allow": files(".")}, env=environment(tmp_path, RHEL_9))
    said = kernel.ok("%ares")
    assert "Landlock ABI 5" in said and "fixed in Linux 6.12" in said
    kernel.ok(WRITE)
    assert (work / "ran").exists()


def test_where_the_broker_could_not_read_no_cell_runs_unless_that_is_asked_for(tmp_path, work, start):
    yama = environment(tmp_path, YAMA)
    shown = start("kernel", {"allow": files(".")}, env=yama).run(WRITE)
    assert shown.error and "ptrace_scope" in shown.text and "OS sandbox is off" not in shown.text
    write_notebook(work / "n.ipynb", [WRITE])
    assert "ptrace_scope" in command(work, "ares", "run", "n.ipynb", env=yama, status=2)
    assert not (work / "ran").exists()
    command(work, "ares", "run", "--no-room", "n.ipynb", env=yama)
    assert (work / "ran").exists()


@pytest.mark.parametrize(
    ("host", "remedy"),
    [(YAMA, "ptrace_scope"), (answering("capset", "EPERM"), "permit the call capset")],
    ids=["Yama", "no capset"],
)
def test_the_doctor_says_why_no_kernel_starts(tmp_path, work, host, remedy):
    said = command(work, "ares", "doctor", env=environment(tmp_path, host), status=1)
    assert remedy in said and "run `ares doctor`" not in said


def test_the_doctor_finds_a_room_that_refuses_what_is_permitted(starter, work, secret, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(Syscall, "replace", refuse)
    failed = [trial.what for trial in doctor._room(starter, work, secret) if not trial.passed]
    assert failed == ["permitted: connect to a granted port"]


def test_a_free_threaded_python_starts_its_kernels_with_the_gil(monkeypatch):
    monkeypatch.setenv("PYTHON_GIL", "0")
    monkeypatch.setattr(sys, "version", "3.14.0 (main)")
    assert "PYTHON_GIL" not in spawning._environment_with_no_secret()
    monkeypatch.setattr(sys, "version", "3.14.0 free-threading build (main)")
    assert spawning._environment_with_no_secret()["PYTHON_GIL"] == "1"


def test_the_extension_refuses_a_python_whose_gil_is_off(start, work):
    lay_out(work, {"allow": files(".")})
    kernel = start("stock")
    kernel.ok("import sys; sys._is_gil_enabled = lambda: False")
    assert "PYTHON_GIL=1" in kernel.run("%load_ext ares").text
    assert kernel.run(WRITE).error and not (work / "ran").exists()
