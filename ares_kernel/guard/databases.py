"""Checks SQLite, which opens files in native code. Connecting counts as a read, and modifying statements as writes."""

import os
import sqlite3
import sys
from collections.abc import Callable
from urllib.parse import parse_qs, unquote, urlsplit

from ares_kernel.guard.arguments import PathArgument, as_text, target
from ares_kernel.guard.file_access import Files
from ares_kernel.trust.attribution import module_of

_READING = {sqlite3.SQLITE_READ, sqlite3.SQLITE_SELECT, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
_READING |= {sqlite3.SQLITE_TRANSACTION, sqlite3.SQLITE_SAVEPOINT, sqlite3.SQLITE_DETACH}
_WRITING_PRAGMAS = ("user_version", "application_id", "schema_version", "journal_mode")


def _file_of(database: PathArgument) -> str | None:
    """Returns the path of the database file, or None for an in-memory database."""
    name = as_text(database)
    if name.startswith("file:"):
        parts = urlsplit(name)
        if parse_qs(parts.query).get("mode", [""])[-1] == "memory":
            return None
        name = unquote(parts.path)
    return None if name in ("", ":memory:") else target(name)


class Databases:
    """Translates SQLite operations into file access checks, on the calling thread."""

    def __init__(self, files: Files) -> None:
        self._files = files

    def _open(self, path: str, writes: bool) -> None:
        if writes or not os.path.lexists(path):
            self._files.write(path)
            self._files.check(path + "-journal", "create")
            self._files.check(path + "-journal", "delete")
        self._files.check(path, "read")

    def on_connect(self, database: PathArgument) -> None:
        # A connection that bypasses `around_connect` has no authorizer, so it counts as a write.
        if path := _file_of(database):
            self._open(path, writes=module_of(sys._getframe(2)) != __name__)

    def around_connect(
        self, call: Callable[..., sqlite3.Connection], database: PathArgument, *args: object, **options: object
    ) -> sqlite3.Connection:
        database = as_text(os.fspath(database))
        main = _file_of(database)
        connection = call(database, *args, **options)

        def authorize(action: int, first: str | None, second: str | None, schema: str | None, _: str | None) -> int:
            # SQLite treats an exception here as a refusal.
            if action == sqlite3.SQLITE_ATTACH:
                if first is None:  # the name is a parameter and still unknown, so require a writable working folder
                    self._files.check(target("(attached database)"), "create")
                elif path := _file_of(first):
                    self._open(path, writes=True)
            elif action == sqlite3.SQLITE_PRAGMA:
                if main and second and first in _WRITING_PRAGMAS:
                    self._open(main, writes=True)
            elif main and action not in _READING and "main" in (schema, first) and first != "sqlite_master":
                self._open(main, writes=True)
            return sqlite3.SQLITE_OK

        connection.set_authorizer(authorize)
        return connection
