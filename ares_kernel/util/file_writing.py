"""Writes a file whole or not at all, and names a place that is full or read-only."""

import contextlib
import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ares_kernel.util.errors import SetupError

FULL = (errno.ENOSPC, errno.EDQUOT)
_TRIAL_BYTES = 2**18


class CannotWrite(SetupError):
    """It ends a run of the grader, since every submission would meet it."""

    @classmethod
    def to(cls, place: Path | str, reason: str | None, is_full: bool) -> "CannotWrite":
        remedy = "free some space there" if is_full else "make it writable"
        return cls(f"{place}: cannot be written ({reason}); {remedy}, and run this again")


def _refusal(place: Path | str, error: OSError) -> CannotWrite:
    return CannotWrite.to(place, error.strerror, error.errno in FULL)


def save(path: Path, text: str) -> None:
    real = path.resolve()
    draft = real.with_name(f".{real.name}.{os.getpid()}")
    try:
        real.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            if real.exists():
                shutil.copymode(real, draft)  # before it holds a secret
            file.write(text.encode(errors="replace"))
        draft.replace(real)
    except OSError as error:
        if os.path.exists(draft):
            draft.unlink()
        raise _refusal(path, error) from None


@contextlib.contextmanager
def writing_to(place: Path | str) -> Iterator[None]:
    """A write that fails does not say to which file. Other errors pass, since they may be about one file only."""
    try:
        yield
    except OSError as error:
        if error.errno in (*FULL, errno.EROFS):
            raise _refusal(place, error) from None
        raise


def require_writable(folder: Path | str, name: str | None = None) -> None:
    """Tries it, since no query covers quotas and network drives. A missing folder's nearest parent stands in."""
    there = next(place for place in (Path(folder), *Path(folder).parents) if os.path.exists(place))
    try:
        with tempfile.TemporaryFile(dir=there) as file:
            file.write(bytes(_TRIAL_BYTES))
    except OSError as error:
        raise _refusal(name or folder, error) from None


def require_temp_folder() -> None:
    """Python would pass over a TMPDIR that it cannot write, and say nothing."""
    folder = os.environ.get("TMPDIR", "")
    if not os.path.isdir(folder):
        folder = tempfile.gettempdir()
    require_writable(folder, f"the temp folder {folder} (TMPDIR)")
