"""Handles the files that a notebook has open when it ends, or when a restore changes them."""

import contextlib
import gc
import io
import sqlite3

# Outer layers are closed first: text wrappers, then wrappers such as gzip, then the file's buffer.
_LAYERS = (io.TextIOWrapper, io.BufferedIOBase, io.BufferedWriter | io.BufferedRandom)
_STREAM = io.IOBase.__mro__[1]  # the native base class, which is much faster to test for than an abstract class


def close_files(namespace: dict[str, object]) -> None:
    """Flushes and closes the files that the notebook left open. Python does this at exit; a killed kernel does not."""
    for name in reversed(list(namespace)):  # an archive or a shelf writes its last bytes when it is deleted
        if not name.startswith("__"):
            del namespace[name]
    streams = (value for value in gc.get_objects() if issubclass(type(value), _STREAM))
    for file in sorted((stream for stream in streams if issubclass(type(stream), _LAYERS)), key=_depth):
        with contextlib.suppress(OSError, ValueError):  # it is already closed, or is not a real file
            if file.writable() and file.fileno() > 2:
                file.close()


def forget_cached_pages() -> None:
    """Clears SQLite's page caches. SQLite checks only a change counter, so it can miss that a file was restored."""
    for value in gc.get_objects():
        if issubclass(type(value), sqlite3.Connection):
            with contextlib.suppress(sqlite3.Error):  # it is closed, or belongs to another thread
                sqlite3.Connection.execute(value, "PRAGMA shrink_memory")


def _depth(file: object) -> int:
    return max(depth for depth, kind in enumerate(_LAYERS) if isinstance(file, kind))
