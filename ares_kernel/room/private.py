"""A home and a temp folder of the kernel's own."""

import os
import shutil
import site
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

from ares_kernel.policy.essentials import ESSENTIALS


def make(scratch: str) -> None:
    for name in ("home", "tmp"):
        os.makedirs(os.path.join(scratch, name), exist_ok=True)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    for file in (file for pattern in ESSENTIALS["cached"] for file in cache.glob(pattern)):
        copy = Path(scratch, "home/.cache", file.relative_to(cache))
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)


def user_base() -> dict[str, str]:
    """With another home, Python still has to find what `pip install --user` put in place."""
    return {"PYTHONUSERBASE": site.getuserbase()}


def move_in(scratch: str, temp: str = "tmp") -> None:
    home, tempfile.tempdir = os.path.join(scratch, "home"), os.path.join(scratch, temp)
    os.environ.update(user_base(), JOBLIB_TEMP_FOLDER=tempfile.tempdir)
    os.environ.update(dict.fromkeys(("HOME", "USERPROFILE")[: 1 + (os.name == "nt")], home), TMPDIR=tempfile.tempdir)
    for name in ("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "MPLCONFIGDIR", "SHELL"):
        os.environ.pop(name, None)


def remove(scratch: str) -> None:
    """Removes a tree however deep it is, and whatever modes a cell gave it."""
    pending, moved = [scratch], 0
    while pending:
        with suppress(OSError):
            folder = pending.pop()
            os.chmod(folder, stat.S_IRWXU)
            for entry in list(os.scandir(folder)):
                if not entry.is_dir(follow_symlinks=False):
                    os.unlink(entry)
                    continue
                # Each folder moves to the top, so that no path grows too long.
                pending.append(os.path.join(scratch, f".removed-{os.getpid()}-{(moved := moved + 1)}"))
                os.chmod(entry, stat.S_IRWXU)
                os.rename(entry, pending[-1])
    shutil.rmtree(scratch, ignore_errors=True)
