"""Writes files atomically, and reports folders that are full or read-only."""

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
    """A location is full or read-only. This ends a grading run, because every submission would fail too."""

    @classmethod
    def to(cls, place: Path | str, reason: str | None, is_full: bool) -> "CannotWrite":
        remedy = "free some space there" if is_full else "make it writable"
        return cls(f"{place}: cannot be written ({reason}); {remedy}, and run this again")


def _write_error(place: Path | str, error: OSError) -> CannotWrite:
    return CannotWrite.to(place, error.strerror, error.errno in FULL)


def save(path: Path, text: str | bytes) -> None:
    real = path.resolve()
    draft = real.with_name(f".{real.name}.{os.getpid()}")
    try:
        real.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            if real.exists():
                shutil.copymode(real, draft)  # before any secret is written to it
            file.write(text if isinstance(text, bytes) else text.encode(errors="replace"))
        draft.replace(real)
    except OSError as error:
        if os.path.exists(draft):
            draft.unlink()
        raise _write_error(path, error) from None


@contextlib.contextmanager
def writing_to(place: Path | str) -> Iterator[None]:
    """Names `place` if the disk is full or read-only. Other errors propagate, as they may affect one file only."""
    try:
        yield
    except OSError as error:
        if error.errno in (*FULL, errno.EROFS):
            raise _write_error(place, error) from None
        raise


def require_writable(folder: Path | str, name: str | None = None) -> None:
    """Writes a test file, as no query covers quotas and network drives. For a missing folder, tests its parent."""
    there = next(place for place in (Path(folder), *Path(folder).parents) if os.path.exists(place))
    try:
        with tempfile.TemporaryFile(dir=there) as file:
            file.write(bytes(_TRIAL_BYTES))
    except OSError as error:
        raise _write_error(name or folder, error) from None


def require_temp_folder() -> None:
    """Checks that TMPDIR is writable, because Python would silently use another folder if it is not."""
    folder = os.environ.get("TMPDIR", "")
    if not os.path.isdir(folder):
        folder = tempfile.gettempdir()
    require_writable(folder, f"the temp folder {folder} (TMPDIR)")
