"""The error for input that the user has to fix, and a size-limited file reader that raises it."""

import importlib.util
import os
import sys
from pathlib import Path

from ares_kernel.language import N_, _

# The usual reasons why a file cannot be read. The system reports them in English.
_REASONS = (N_("Permission denied"), N_("No such file or directory"), N_("Not a directory"))


class SetupError(Exception):
    """A policy, seal, notebook or setting cannot be used. The text is complete, so no traceback is shown."""

    @classmethod
    def at(cls, path: Path | str, line: int | None, cause: str) -> "SetupError":
        if line:
            return cls(_("{path}, line {line}: {cause}").format(path=path, line=line, cause=cause))
        return cls(f"{path}: {cause}")

    @classmethod
    def unreadable(cls, path: Path | str, error: OSError) -> "SetupError":
        reason = _(error.strerror) if error.strerror in _REASONS else error.strerror
        return cls.at(path, None, _("cannot be read ({reason})").format(reason=reason))


def _without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))


def read_bounded(path: Path, most: int, through_links: bool = True) -> bytes:
    """Returns the contents of a regular file of at most `most` bytes."""
    try:
        if path.exists() and not path.is_file():
            cause = _("this is a folder, not a regular file") if path.is_dir() else _("this is not a regular file")
            raise SetupError.at(path, None, cause)
        with open(path, "rb", opener=_without_waiting) as file:
            # Check the open file, because the folder's owner can replace the path with a link at any time.
            refuses_links = not through_links and sys.platform == "linux"
            if refuses_links and os.readlink(f"/proc/self/fd/{file.fileno()}") != str(path):
                raise SetupError.at(path, None, _("this is a link"))
            data = file.read(min(path.stat().st_size, most) + 1) or b""
    except OSError as error:
        raise SetupError.unreadable(path, error) from None
    if len(data) > most:
        raise SetupError.at(path, None, _("the file is larger than the limit of {most:,} bytes").format(most=most))
    return data


def require_extra(module: str, extra: str, what: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise SetupError(f'{what} needs {module}; in the ares-kernel folder, run: pip install ".[{extra}]"')
