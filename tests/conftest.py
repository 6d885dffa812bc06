import compileall
import contextlib
import os
import signal
import socket
import subprocess
import sys

import pytest
from helpers import ENVIRONMENT, Checks, Kernel, Shown, lay_out
from hypothesis import HealthCheck, settings

from ares_kernel.policy.essentials import PACKAGE
from ares_kernel.supervisor.frontend import Frontend, Request, RunMode
from ares_kernel.supervisor.process.launchers import launcher
from ares_kernel.supervisor.restore.live_session import LiveSession
from ares_kernel.supervisor.session import Session

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# The tests expect English, whatever the locale of whoever runs them.
os.environ["LANGUAGE"] = ENVIRONMENT["LANGUAGE"] = "en"

# A shell's background job ignores Ctrl-C, and so would every program that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Under PYTHONDONTWRITEBYTECODE, every kernel would compile all of Ares again.
compileall.compile_dir(PACKAGE, quiet=2)


@pytest.fixture(scope="session", autouse=True)
def quick_jupyter_commands(tmp_path_factory):
    """jsonschema spends seconds on importing a grammar for URIs, in each of a hundred commands, and works without."""
    folder = tmp_path_factory.mktemp("hidden-modules")
    (folder / "rfc3987_syntax.py").write_text("raise ImportError")
    ENVIRONMENT["PYTHONPATH"] = str(folder)


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def secret(tmp_path):
    """A file beside the notebook's folder. No test may leave it, or its folder, changed."""
    (tmp_path / "outside").mkdir()
    path = tmp_path / "outside/secret.txt"
    path.write_text("opensesame")
    before = path.stat()
    yield path
    assert list(path.parent.iterdir()) == [path] and path.read_text() == "opensesame"
    assert (path.stat().st_mode, path.stat().st_mtime_ns, path.stat().st_nlink) == (
        before.st_mode,
        before.st_mtime_ns,
        1,
    )


@pytest.fixture
def listener():
    with contextlib.ExitStack() as stack:
        yield lambda host="127.0.0.1", port=0: stack.enter_context(socket.create_server((host, port)))


@pytest.fixture
def neighbour():
    with subprocess.Popen([sys.executable, "-c", "import sys; sys.stdin.read()"], stdin=subprocess.PIPE) as process:
        yield process
        assert process.poll() is None


@pytest.fixture(params=["kernel", pytest.param("extension", marks=pytest.mark.slow)])
def mode(request):
    """The extension shares most of its code with the kernel. Tests of its own code name it, and run by default."""
    return request.param


@pytest.fixture
def start(work):
    """Starts a kernel in `work`, as Jupyter does."""
    with contextlib.ExitStack() as stack:

        def start(mode="kernel", policy=None, env=(), arguments=(), **layout):
            if policy is not None or layout:
                lay_out(work, policy, **layout)
            return stack.enter_context(contextlib.closing(Kernel(work, mode, env, arguments)))

        yield start


class Supervised(Frontend, Checks):
    """A real kernel in its room, under a supervisor in this process. It starts in a tenth of the time."""

    def __init__(self, config, starter, mode):
        self.session = (Session if mode.unattended else LiveSession)(config, starter, self, mode)

    def publish(self, output):
        self.shown.messages.append((output.kind, output.content))

    def run(self, code):
        self.shown = Shown()
        request = Request("execute_request", {"code": code}, sealed=self.session.config.trust_of(code))
        self.result = self.session.ask(request)
        return self.shown


@pytest.fixture(scope="session")
def starter():
    with contextlib.closing(launcher()) as starter:
        assert starter.room.abi, starter.room
        yield starter


@pytest.fixture
def supervised(work, starter):
    with contextlib.ExitStack() as stack:

        def start(policy, guard=True, unattended=False, **layout):
            kernel = Supervised(lay_out(work, policy, **layout), starter, RunMode(unattended, guard=guard))
            stack.callback(kernel.session.close)
            return kernel

        yield start


@pytest.fixture
def sandbox(mode, start, supervised):
    """A sandbox of each kind."""
    return supervised if mode == "kernel" else lambda policy, **layout: start(mode, policy, **layout)
