"""Applies Landlock rules. This is the only module that uses the Landlock library."""

import errno
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import landlockpy
from landlockpy import AccessFS, AccessNet, Scope
from landlockpy._syscall import abi_version  # the public one hides why there is no Landlock
from landlockpy.flags import LATEST_ABI, fs_for_abi, net_for_abi, scope_for_abi

from ares_kernel.room.description import PathRule

_WRITE = AccessFS.WRITE_FILE | AccessFS.TRUNCATE
_MAKE = AccessFS.MAKE_REG | AccessFS.MAKE_DIR | AccessFS.MAKE_SYM | AccessFS.MAKE_FIFO
# The access names and their Landlock rights. None of them allows creating a device or sending it an ioctl.
_RIGHTS = {
    "list": AccessFS.READ_DIR,
    "read": AccessFS.READ_DIR | AccessFS.READ_FILE,
    "overwrite": _WRITE,
    "create": _WRITE | _MAKE | AccessFS.REFER,
    "delete": AccessFS.REMOVE_FILE | AccessFS.REMOVE_DIR | AccessFS.REFER,
    "execute": AccessFS.EXECUTE | AccessFS.READ_FILE,
    "socket": AccessFS.MAKE_SOCK | AccessFS.RESOLVE_UNIX,
}
_FOR_FILES = _WRITE | AccessFS.READ_FILE | AccessFS.EXECUTE


def abi() -> int:
    """Returns the newest ABI version that can confine a temporary thread. Raises OSError if none can.

    The version that Linux reports is only a starting point: RHEL 9 has reported 6 but refused that version's signal
    scope.
    """
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(_restrict_with_newest, min(abi_version(), LATEST_ABI)).result()


def _restrict_with_newest(version: int) -> int:
    try:
        restrict([PathRule("/", ("read",))], version)
    except OSError as error:
        if version == 1 or error.errno not in (errno.EINVAL, errno.E2BIG):  # an unknown right or field
            raise
        return _restrict_with_newest(version - 1)
    return version


def restrict(rules: Iterable[PathRule], version: int, files_only: bool = False) -> None:
    """Confines the calling thread and all that it starts. Forbidden operations fail with EACCES, or EXDEV for a move.

    No port is allowed, because the broker makes all connections. Signals and abstract sockets cannot reach outside.
    """
    handled = fs_for_abi(version)
    with landlockpy.Ruleset(
        handled_fs=handled & ~AccessFS.RESOLVE_UNIX if files_only else handled,
        handled_net=AccessNet.NONE if files_only else net_for_abi(version),
        scoped=Scope.NONE if files_only else scope_for_abi(version),
        best_effort=False,
    ) as ruleset:
        for rule in rules:
            rights = AccessFS(0)
            for name in rule.access:
                rights |= _RIGHTS[name]
            ruleset.allow_path(rule.path, rights if os.path.isdir(rule.path) else rights & _FOR_FILES)
        ruleset.restrict()
