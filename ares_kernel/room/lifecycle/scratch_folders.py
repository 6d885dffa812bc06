"""Each kernel's private home, temp folder and /dev/shm. One root folder contains those of a supervisor."""

import glob
import itertools
import os
import shutil
import site
import stat
import tempfile
from pathlib import Path

from ares_kernel.room.suppression import suppress_and_log

SCRATCH_PREFIX = "ares-scratch-"  # of a root, in the temp folder
SHARED_MEMORY = "/dev/shm"
OF_FORK_SERVER = "fork-server"  # its scratch folder in the root
_LEAD_TO_THE_REAL_HOME = ("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "MPLCONFIGDIR", "SHELL")
_CACHED = "matplotlib/fontlist-*.json"  # copied from the user's cache, so that no kernel builds them again


def make(scratch: str) -> None:
    for name in ("home", "tmp"):
        os.makedirs(os.path.join(scratch, name), exist_ok=True)
    with suppress_and_log(OSError, "The user's cache cannot be copied, so the kernel does without"):
        cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
        for file in cache.glob(_CACHED):
            copy = Path(scratch, "home/.cache", file.relative_to(cache))
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)


def user_base() -> dict[str, str]:
    """Returns the variable that lets Python find `pip install --user` packages when HOME is changed."""
    return {"PYTHONUSERBASE": site.getuserbase()}


def move_in(scratch: str, temp: str = "tmp") -> None:
    """Points this process's home and temp folder into `scratch`."""
    home = os.path.join(scratch, "home")
    tempfile.tempdir = os.path.join(scratch, temp)
    os.environ.update(user_base(), HOME=home, TMPDIR=tempfile.tempdir, JOBLIB_TEMP_FOLDER=tempfile.tempdir)
    if os.name == "nt":
        os.environ["USERPROFILE"] = home
    for name in _LEAD_TO_THE_REAL_HOME:
        os.environ.pop(name, None)


def remove(scratch: str) -> None:
    """Removes a tree however deep it is, and whatever modes a cell gave it."""
    numbers = itertools.count(1)
    pending = [scratch]
    while pending:
        folder = pending.pop()
        with suppress_and_log(OSError, "%s cannot be emptied", folder):
            os.chmod(folder, stat.S_IRWXU)
            for entry in list(os.scandir(folder)):
                if not entry.is_dir(follow_symlinks=False):
                    os.unlink(entry)
                    continue
                # Each folder moves to the top, so that no path grows too long.
                at_top = os.path.join(scratch, f".removed-{os.getpid()}-{next(numbers)}")
                pending.append(at_top)
                os.chmod(entry, stat.S_IRWXU)
                os.rename(entry, at_top)
    shutil.rmtree(scratch, ignore_errors=True)


def make_shared_memory(root: str, name: str) -> str | None:
    """Creates the folder that replaces a room's /dev/shm. Returns None if shared memory is unavailable."""
    folder = _shared_memory_prefix(root) + name
    with suppress_and_log(OSError, "%s cannot be made", folder):
        os.makedirs(folder, 0o700, exist_ok=True)
        return folder
    return None


def remove_shared_memory(folder: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)


def remove_root(root: str) -> None:
    """Removes a root, and any shared memory folders that its supervisor left behind."""
    for folder in glob.glob(glob.escape(_shared_memory_prefix(root)) + "*"):
        remove_shared_memory(folder)
    remove(root)


def _shared_memory_prefix(root: str) -> str:
    return os.path.join(SHARED_MEMORY, os.path.basename(root) + "-")
