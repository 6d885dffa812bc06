"""Detects whether this machine supports a room, and what an older Linux lacks. Each feature is tested by using it."""

import errno
import functools
import logging
import subprocess
import sys
from typing import NamedTuple

log = logging.getLogger(__name__)

# Known limitations, keyed by the Landlock ABI version that fixes them.
_GAPS = {
    2: "moving a file to another folder fails (fixed in Linux 5.19)",
    3: "os.truncate on a path fails (fixed in Linux 6.2)",
    6: "a signal could reach an outside process that reuses a process id just after the check (fixed in Linux 6.12)",
}

# Known reasons why a machine has no room, keyed by the error that it returns.
_PROFILE = "permit the calls seccomp, landlock_create_ruleset, landlock_add_rule and landlock_restrict_self"
_FILTERED = f"a seccomp profile, such as a container's, blocks a required system call; in that profile, {_PROFILE}"
_LANDLOCK_CAUSES = {
    errno.ENOSYS: (
        "this Linux kernel has no Landlock, or a container hides it; use Linux 5.13 or later, built with Landlock "
        "(RHEL has it from 9.6; on GKE, use Ubuntu nodes instead of Container-Optimized OS), "
        f"and in a container's seccomp profile {_PROFILE}"
    ),
    errno.EOPNOTSUPP: "Landlock is disabled in this Linux kernel; add landlock to the lsm= boot option, and reboot",
    errno.EPERM: _FILTERED,
    errno.EACCES: _FILTERED,
}
_SECCOMP_CAUSES = {
    errno.EBUSY: (
        "Linux allows only one seccomp listener per process, and one is already in use; "
        "on WSL2, set networkingMode=nat in .wslconfig and run `wsl --shutdown`; "
        "elsewhere, run Ares outside the sandbox or container that intercepts system calls"
    ),
    errno.EINVAL: "this Linux kernel does not support seccomp listeners; use one built with CONFIG_SECCOMP_FILTER",
    errno.ENOSYS: _FILTERED,
    errno.EPERM: _FILTERED,
    errno.EACCES: _FILTERED,
}
_CANNOT_READ = (
    "Ares is not permitted to read the memory of its own child processes, which it needs to answer their system calls; "
    "set kernel.yama.ptrace_scope to 1 (if it is 3, this needs a reboot), or allow ptrace in SELinux or AppArmor"
)


class Support(NamedTuple):
    """The Landlock version that rooms use on this machine, or the reason why rooms are unavailable."""

    abi: int = 0  # 0 means that no room is available
    why_not: str = ""
    refuses: bool = False  # the failure is unexpected, so a kernel starts without a room only on request

    @property
    def gaps(self) -> list[str]:
        return [text for fixed_in, text in _GAPS.items() if 0 < self.abi < fixed_in]

    def __str__(self) -> str:
        if not self.abi:
            return f"not active: {self.why_not}"
        return "; ".join([f"active (Landlock ABI {self.abi}, seccomp)", *self.gaps])


SWITCHED_OFF = Support(0, "it was switched off")


@functools.cache
def probe() -> Support:
    if sys.platform != "linux":
        return Support(0, "it needs Linux")
    from ares_kernel.room import landlock

    try:
        abi = landlock.abi()
    except OSError as error:
        return _no_room("Landlock", error, _LANDLOCK_CAUSES)
    try:
        from ares_kernel.room import seccomp
    except RuntimeError:
        log.debug("libseccomp cannot be found", exc_info=True)
        return Support(0, "libseccomp is missing; install the system package libseccomp2 or libseccomp")
    except OSError as error:
        return _no_room("libseccomp", error, {})
    try:
        seccomp.try_listener()
    except OSError as error:
        return _no_room("seccomp", error, _SECCOMP_CAUSES)
    try:
        _try_reading_a_child()
    except PermissionError:
        return Support(0, _CANNOT_READ, refuses=True)
    except OSError as error:
        return _no_room("reading a child process", error, {})
    return Support(abi)


def _no_room(part: str, error: OSError, causes: dict[int, str]) -> Support:
    if error.errno in causes:
        return Support(0, causes[error.errno])
    return Support(0, f"{part} failed unexpectedly ({error}); fix this error and try again", refuses=True)


def _try_reading_a_child() -> None:
    """Reads a child's memory as broker/calls.py does. It needs a child because a process can always read itself."""
    waiting = [sys.executable, "-I", "-S", "-c", "open(0).read()"]  # exits quietly if this process is killed
    with subprocess.Popen(waiting, stdin=subprocess.PIPE) as child:
        try:
            open(f"/proc/{child.pid}/mem", "rb").close()
        finally:
            child.kill()  # this happens long before Python has started in the child
