"""Starts the helper processes and their folder. It imports little, so that the fork server can start early."""

import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path

from ares_kernel import debug_log
from ares_kernel.policy.essentials import essential_environment
from ares_kernel.room.lifecycle import scratch_folders
from ares_kernel.room.lifecycle.scratch_folders import SCRATCH_PREFIX
from ares_kernel.room.suppression import suppress_and_log

_OWNER = "owner"  # a file in the root


def _process_table() -> str:
    """Identifies the host and PID namespace. Several can share a temp folder, but not their process ids."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {namespace.stat().st_ino if namespace.exists() else 0}"


def new_root() -> str:
    """Creates the folder that contains all scratch folders of one supervisor."""
    root = os.path.realpath(tempfile.mkdtemp(prefix=SCRATCH_PREFIX))
    Path(root, _OWNER).write_text(f"{os.getpid()}\n{_process_table()}")
    return root


def remove_abandoned() -> None:
    """Removes this user's scratch roots whose supervisor was killed together with its cleanup process."""
    for root in Path(tempfile.gettempdir()).glob(f"{SCRATCH_PREFIX}*"):
        with suppress_and_log((OSError, ValueError), "The owner of %s is not known, so it stays", root):
            if _is_abandoned(root):
                scratch_folders.remove_root(str(root))


def _is_abandoned(root: Path) -> bool:
    import psutil  # imported late, to keep kernel start-up fast

    if root.is_symlink() or (sys.platform != "win32" and root.stat().st_uid != os.getuid()):
        return False
    pid, _, table = (root / _OWNER).read_text().partition("\n")
    return table == _process_table() and not psutil.pid_exists(int(pid))


def spawn(
    module: str,
    *arguments: str,
    stdin: int,
    stdout: int | None = None,
    stderr: int | None = None,
    variables: Mapping[str, str] | None = None,
    descriptors: Collection[int] = (),
) -> "subprocess.Popen[bytes]":
    """Runs the module's `start` in a session of its own, and with no working folder on its path."""
    return subprocess.Popen(
        [sys.executable, "-P", "-c", f"import sys; from {module} import start; start(*sys.argv[1:])", *arguments],
        bufsize=0,
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        cwd=os.path.abspath(os.sep),
        env={**_environment_with_no_secret(), **(variables or {})},
        pass_fds=descriptors,
        start_new_session=True,
    )


def _environment_with_no_secret() -> dict[str, str]:
    environment = essential_environment(os.environ)
    environment["PYTHONHASHSEED"] = "0"  # sets have the same order in the notebook, in Validate and in grading
    if "free-threading" in sys.version:  # the watcher reads a running thread's frames, which is safe only with the GIL
        environment["PYTHON_GIL"] = "1"
    for name in ("PYTHONPATH", "LD_LIBRARY_PATH"):  # an empty or a relative entry would load code of the student's
        paths = environment.pop(name, "").split(os.pathsep)
        if absolute := [path for path in paths if os.path.isabs(path) and os.path.realpath(path) != os.getcwd()]:
            environment[name] = os.pathsep.join(absolute)
    return environment


class ForkServerProcess:
    """The supervisor's handle on a fork server, which starts at once."""

    def __init__(self, is_warm: bool = True) -> None:
        self.root = new_root()
        scratch_folders.make(os.path.join(self.root, scratch_folders.OF_FORK_SERVER))
        self.control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self.process = spawn(
                "ares_kernel.room.lifecycle.fork_server",
                str(theirs.fileno()),
                self.root,
                "ares_kernel.supervisor.process.kernel_main:KernelProgram",
                "warm" if is_warm else "small",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                variables={debug_log.VARIABLE: "1"} if os.environ.get(debug_log.VARIABLE) else None,
                descriptors=[theirs.fileno()],
            )
        from ares_kernel.room.lifecycle.rooms import Rooms  # while the process starts

        self.rooms = Rooms(self.control, self.root)

    def close(self) -> None:
        self.control.close()
        self.process.wait()
        scratch_folders.remove(self.root)
