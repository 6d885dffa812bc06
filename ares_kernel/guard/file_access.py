"""Checks file access (the `files` domain)."""

import os
import re
import sqlite3
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from urllib.parse import parse_qs, unquote, urlsplit

from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.assignment.room_plan import is_requirements_file
from ares_kernel.guard.inventory import PathArgument, PathOrDescriptor, absolute, as_text, entry, target
from ares_kernel.guard.judge import HOUSEKEEPING, Judge
from ares_kernel.language import _
from ares_kernel.policy.essentials import ESSENTIALS
from ares_kernel.policy.matching import Rights, covers
from ares_kernel.room.description import closed_below, is_closed, lies_in
from ares_kernel.trust.attribution import is_a, module_of
from ares_kernel.trust.loading import Modules
from ares_kernel.violations import wording
from ares_kernel.violations.no_grant import NoGrant
from ares_kernel.violations.record import Violation

_SINKS = re.compile(r"/dev/(null|stdout|stderr|fd/[12])|/proc/self/fd/pipe:.*|nul", re.IGNORECASE)
_O_ACCMODE = os.O_RDONLY | os.O_WRONLY | os.O_RDWR
_READING = {sqlite3.SQLITE_READ, sqlite3.SQLITE_SELECT, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
_READING |= {sqlite3.SQLITE_TRANSACTION, sqlite3.SQLITE_SAVEPOINT, sqlite3.SQLITE_DETACH}
_WRITING_PRAGMAS = ("user_version", "application_id", "schema_version", "journal_mode")


def is_essential_file(config: SandboxConfig, modules: Modules, writable: Collection[str] = ()) -> Callable[..., bool]:
    """Returns a predicate that tells whether a resolved path can be used without a grant."""
    own_process = [f"/proc/self/{name}" for name in ESSENTIALS["process"]]
    readable = _prefixes([*config.essential_folders, *own_process])
    private = _prefixes(writable)
    trusted = {os.path.realpath(module.path) for module in config.modules.values()}
    closed = {place for root in config.essential_folders for place in closed_below(root, config.secret)}

    def is_essential(path: str, access: str = "read") -> bool:
        below = path + os.sep
        if below.startswith(private) or (access != "delete" and _SINKS.fullmatch(path)):
            return True
        if access != "read":
            return False
        if below.startswith(readable):
            return not any(lies_in(place, path) for place in closed)
        return path.endswith(".py") and path not in trusted and modules.is_source(path)

    return is_essential


class Files:
    """Checks each file access on the calling thread, and remembers the files that this kernel created."""

    def __init__(self, judge: Judge) -> None:
        self._judge = judge
        self.is_essential = is_essential_file(judge.config, judge.modules, judge.writable)
        self._protected = judge.config.protected()
        self._package_data = judge.config.package_data
        self._created: set[str] = set()

    def check(self, path: str, access: str, listing: bool = False, quiet: bool = False) -> None:
        """Checks one access to `path`, which must already be resolved."""
        if path.startswith("/proc/"):
            path = re.sub(rf"^/proc/{os.getpid()}(/task/\d+)?(?=/|$)", "/proc/self", path)
        if self.is_essential(path, access):
            return
        if access != "read":
            self._keep_protected(path, access)
            if access == "overwrite" and path in self._created:
                access = "create"
        self._judge.require(
            lambda rights: self._permits(rights, path, access),
            lambda: self._describe(path, access),
            _housekeepers(path, access, listing, self._judge.config),
            quiet,
            missing=access == "read" and path not in self._created and not os.path.lexists(path),
            reads=path if access == "read" else None,
        )
        if access != "read":
            self._judge.on_write(path)
        if access == "create":
            self._created.add(path)

    def _permits(self, rights: Rights, path: str, access: str) -> bool:
        if rights.may_file(path, access):
            return True
        return access == "read" and self._package_data.allows(rights.allow.imports, path)

    def _keep_protected(self, path: str, access: str) -> None:
        def forbid(explanation: str) -> None:
            self._judge.forbid(replace(self._describe(path, access), grant=None, explanation=explanation))

        if self._judge.config.shared_name(path):
            forbid(_("The whole class shares that file, so it can only be read. Save under a new name."))
        contains_protected = access == "delete" and any(covers(path, p) and os.path.lexists(p) for p in self._protected)
        if path in self._protected or contains_protected or self._judge.modules.is_installed(path):
            forbid(_("This path is part of the sandbox, so no exercise may change it."))

    def _describe(self, path: str, access: str) -> Violation:
        folder = self._judge.config.folder
        roots = [root for root in (folder, self._judge.config.grading.vault) if root and covers(root, path)]
        shared = self._judge.config.shared_name(path)
        shown = shared or (os.path.relpath(path, roots[0]) if roots else path)
        violation = wording.blocked("files", access, shown, {"path": shown, "access": [access]})
        if access == "read" and os.path.isdir(path):
            violation.summary = _("reading {path} (a folder)").format(path=shown)
        if not shared and is_closed(path, folder, self._judge.config.rules[None].student.secret):
            violation.grant = None
            violation.explanation = _("This path is private to the course staff, so no exercise may use it.")
            violation.remedy = NoGrant.COURSE.remedy
        return violation

    def write(self, path: str) -> None:
        self.check(path, "overwrite" if os.path.lexists(path) else "create")

    def on_open(self, path: PathOrDescriptor, mode: str | None, flags: int) -> None:
        if is_a(path, int):
            return  # the descriptor was checked when it was opened
        if _SINKS.fullmatch(as_text(path)):
            return
        real = target(path)
        if mode is not None and not flags:  # the interpreter's own `fopen`
            if mode.startswith("r") and "+" not in mode:
                self.check(real, "read", quiet=True)  # it tries "<string>" for a SyntaxError
            else:
                self.write(real)
            return
        writes = flags & _O_ACCMODE != os.O_RDONLY or flags & os.O_TRUNC
        if writes and os.path.isdir(real):
            real = os.path.join(real, "(temporary file)")
        if flags & os.O_CREAT and flags & os.O_EXCL and os.path.lexists(real):
            self._judge.require(
                lambda rights: rights.may_file(real, "create") or self.is_essential(real, "create"),
                lambda: self._describe(real, "create"),
            )
        elif writes or (flags & os.O_CREAT and not os.path.lexists(real)):
            self.write(real)
        if flags & _O_ACCMODE != os.O_WRONLY:
            self.check(real, "read")

    def around_os_open(
        self, call: Callable[..., int], path: PathArgument, *args: object, dir_fd: int | None = None, **options: object
    ) -> int:
        """Makes the path absolute first, because the audit event does not include `dir_fd`."""
        return call(absolute(os.fspath(path), dir_fd), *args, **options)

    def around_make(
        self, call: Callable[..., None], path: PathArgument, *args: object, dir_fd: int | None = None, **options: object
    ) -> None:
        path = absolute(os.fspath(path), dir_fd)
        self.check(entry(path), "create")
        call(path, *args, **options)

    def on_list(self, path: PathOrDescriptor | None) -> None:
        self.check(target("." if path is None else path), "read", listing=True)

    def on_read(self, path: PathOrDescriptor, *_rest: object) -> None:
        self.check(target(path), "read")

    def on_mkdir(self, path: PathOrDescriptor, mode: int, dir_fd: int) -> None:
        if not os.path.lexists(real := entry(path, dir_fd)):  # otherwise the call fails, or does nothing with exist_ok
            self.check(real, "create")

    def on_delete(self, path: PathOrDescriptor, dir_fd: int) -> None:
        real = entry(path, dir_fd)
        self.check(real, "delete")
        self._created.discard(real)

    def on_rename(self, source: PathArgument, destination: PathArgument, source_fd: int, destination_fd: int) -> None:
        self.check(entry(source, source_fd), "delete")
        self.write(entry(destination, destination_fd))

    def on_symlink(self, source: PathArgument, link: PathArgument, dir_fd: int) -> None:
        if not os.path.lexists(real := entry(link, dir_fd)):
            self.check(real, "create")

    def on_link(self, source: PathArgument, link: PathArgument, source_fd: int, link_fd: int) -> None:
        # A hard link is indistinguishable from the original, so creating one requires the rights that it would give.
        self.check(target(source, source_fd), "read")
        self.check(target(source, source_fd), "overwrite")
        self.on_symlink(source, link, link_fd)

    def on_change(self, path: PathOrDescriptor, *_rest: object) -> None:
        if not is_a(path, int) or os.path.isabs(absolute(path)):
            self.check(target(path), "overwrite")

    def on_change_at(self, path: PathOrDescriptor, *details: int) -> None:
        """Handles events whose last argument is a `dir_fd`.

        They do not say whether a final symlink is followed, so both the link and its target are checked.
        """
        dir_fd = details[-1]
        for real in {target(path, dir_fd), entry(path, dir_fd)}:
            self.check(real, "overwrite")

    def on_truncate(self, path: PathOrDescriptor, length: int) -> None:
        if not is_a(path, int):  # a descriptor is already open for writing
            self.on_change(path)

    def around_history(self, call: Callable[..., None], *args: PathArgument | int | None) -> None:
        """Checks readline's history files, which it opens in native code."""
        name = args[-1] if args else None
        if name is None or isinstance(name, int):
            return call(*args)
        path = target(os.fspath(name))
        if call.__name__.startswith("read"):
            self.check(path, "read")
        else:
            self.write(path)
        return call(*args[:-1], path)

    # SQLite opens files in native code. Connecting counts as a read, and modifying statements as writes.

    def _open_database(self, path: str, writes: bool) -> None:
        if writes or not os.path.lexists(path):
            self.write(path)
            self.check(path + "-journal", "create")
            self.check(path + "-journal", "delete")
        self.check(path, "read")

    def on_database(self, database: PathArgument) -> None:
        # A connection that bypasses `around_database` has no authorizer, so it counts as a write.
        if path := _database_file(database):
            self._open_database(path, writes=module_of(sys._getframe(2)) != __name__)

    def around_database(
        self, call: Callable[..., sqlite3.Connection], database: PathArgument, *args: object, **options: object
    ) -> sqlite3.Connection:
        database = as_text(os.fspath(database))
        main = _database_file(database)
        connection = call(database, *args, **options)

        def authorize(action: int, first: str | None, second: str | None, schema: str | None, _: str | None) -> int:
            # SQLite treats an exception here as a refusal.
            if action == sqlite3.SQLITE_ATTACH:
                if first is None:  # the name is a parameter and still unknown, so require a writable working folder
                    self.check(target("(attached database)"), "create")
                elif path := _database_file(first):
                    self._open_database(path, writes=True)
            elif action == sqlite3.SQLITE_PRAGMA:
                if main and second and first in _WRITING_PRAGMAS:
                    self._open_database(main, writes=True)
            elif main and action not in _READING and "main" in (schema, first) and first != "sqlite_master":
                self._open_database(main, writes=True)
            return sqlite3.SQLITE_OK

        connection.set_authorizer(authorize)
        return connection


def _prefixes(roots: Iterable[str]) -> tuple[str, ...]:
    return tuple(root.rstrip(os.sep) + os.sep for root in roots)


def _housekeepers(path: str, access: str, listing: bool, config: SandboxConfig) -> Iterator[str]:
    """Yields the libraries that may make this access for their own use. It is lazy because it is rarely needed."""
    tables = [ESSENTIALS["housekeeping_write"]]
    if access == "read":
        tables.append(ESSENTIALS["housekeeping_read"])
    for table in tables:
        yield from (library for library, roots in table.items() if any(covers(root, path) for root in roots))
    if access == "read" and is_requirements_file(config, path):
        yield "ares_kernel.guard.commands.pip:_read_requirements"
    if listing:
        yield from HOUSEKEEPING["list"]


def _database_file(database: PathArgument) -> str | None:
    """Returns the path of the database file, or None for an in-memory database."""
    name = as_text(database)
    if name.startswith("file:"):
        parts = urlsplit(name)
        if parse_qs(parts.query).get("mode", [""])[-1] == "memory":
            return None
        name = unquote(parts.path)
    return None if name in ("", ":memory:") else target(name)
