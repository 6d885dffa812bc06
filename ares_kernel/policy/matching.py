"""Checks an operation against the grants. `resolve` reads the disk once, and all later matching is pure."""

import os
import shutil
import sys
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from ares_kernel.policy.model import Allow, CellPolicy, CommandGrant, FileGrant, Limits, Policy
from ares_kernel.room.description import covers as covers
from ares_kernel.room.description import is_closed
from ares_kernel.room.description import plain_host as plain_host

ALWAYS_IMPORTABLE = ("IPython", "ares_kernel", "ares", "__future__", "__main__")
THREAD_ONLY_KINDS = (
    "threading.Thread",
    "threading.Timer",
    "concurrent.futures.ThreadPoolExecutor",
    "multiprocessing.pool.ThreadPool",
    "_thread.start_new_thread",
)
THREAD_KINDS = (
    *THREAD_ONLY_KINDS,
    "concurrent.futures.ProcessPoolExecutor",
    "multiprocessing.Pool",
    "multiprocessing.Process",
    "multiprocessing.Manager",
    "joblib.Parallel",
    "os.fork",
)
VIEWERS = ("ls", "cat", "head", "tail", "wc", "pwd", "echo")  # see guard/commands/guard.py
_TRUSTED_FILES = (FileGrant(path=".", access=("read", "overwrite", "create", "delete")),)


def covers_name(granted: Iterable[str], name: str) -> bool:
    return any(grant in ("*", name) or name.startswith(grant + ".") for grant in granted)


def arguments_match(granted: Sequence[str] | str, arguments: Sequence[str] | None) -> bool:
    """`None` stands for arguments that are not known yet."""
    if granted == "any":
        return True
    if arguments is None or len(granted) != len(arguments):
        return False
    return all(want in ("*", given) for want, given in zip(granted, arguments, strict=True))


def _is_called_as(grant: CommandGrant, name: str | None) -> bool:
    """With BusyBox and similar tools, `ls` and `rm` are one file, whose behaviour depends on the name used."""
    granted = os.path.basename(grant.run)
    return name is None or granted not in VIEWERS or granted == name


def resolve_path(text: str, folder: str, home: str) -> str | None:
    """Returns the real path of a grant, or None if a link takes a relative path out of the folder."""
    if text == "~" or text.startswith("~/"):
        text = home + text[1:]
    # An accent can be one character or two, and editors and file systems disagree.
    forms = text, unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)
    spellings = [os.path.join(folder, form) for form in forms]
    path = os.path.realpath(next(filter(os.path.exists, spellings), spellings[0]))
    stays_inside = not os.path.isabs(text) and ".." not in PurePosixPath(text).parts
    return None if stays_inside and not covers(folder, path) else path


def source_folders(policy: Policy, folder: str) -> list[str]:
    return list(filter(None, (resolve_path(source, folder, "") for source in policy.sources)))


def resolve_program(name: str, folder: str, search_path: str | None = None) -> str:
    """Returns the real path of a program, or its name if it is not installed."""
    if os.path.dirname(name):
        return os.path.realpath(os.path.join(folder, name))
    places = (os.environ.get("PATH", os.defpath) if search_path is None else search_path).split(os.pathsep)
    found = shutil.which(name, path=os.pathsep.join(os.path.join(folder, place) for place in places))
    return os.path.realpath(found) if found else name


@dataclass(frozen=True)
class Rights:
    """The rights of student code or of trusted code, with paths and programs resolved."""

    allow: Allow
    files: tuple[tuple[str, tuple[str, ...]], ...]
    commands: tuple[tuple[str, CommandGrant], ...]
    free_threads: bool = False
    secret: tuple[str, ...] = ()  # paths that stay closed unless a grant points inside them

    @classmethod
    def resolve(cls, allow: Allow, folder: str, home: str, free_threads: bool = False) -> "Rights":
        paths = [(resolve_path(grant.path, folder, home), grant.access) for grant in allow.files]
        commands = tuple((resolve_program(grant.run, folder), grant) for grant in allow.commands)
        return cls(allow, tuple((path, access) for path, access in paths if path), commands, free_threads)

    def may_file(self, path: str, access: str) -> bool:
        roots = (root for root, granted in self.files if access in granted and covers(root, path))
        return any(not is_closed(path, root, self.secret) for root in roots)

    def may_run(self, program: str, arguments: Sequence[str] | None, name: str | None = None) -> bool:
        """`name` is the name under which the program was started."""
        grants = (grant for path, grant in self.commands if path == program and _is_called_as(grant, name))
        return any(arguments_match(grant.args, arguments) for grant in grants) or self.may_file(program, "execute")

    def may_network(self, host: str, port: int, access: str, addresses: Callable[[str], Collection[str]]) -> bool:
        host = plain_host(host)
        names = [grant.host for grant in self.allow.network if access in grant.access and grant.port in (0, port)]
        return any(plain_host(name) in ("*", host) for name in names) or any(host in addresses(n) for n in names)

    def may_look_up(self, host: str) -> bool:
        return any(plain_host(grant.host) in ("*", plain_host(host)) for grant in self.allow.network)

    def thread_count(self, kind: str) -> int:
        if self.free_threads and kind in THREAD_ONLY_KINDS:
            return sys.maxsize
        return sum(grant.count for grant in self.allow.threads if grant.kind in ("*", kind))

    def may_import(self, name: str) -> bool:
        if covers_name(ALWAYS_IMPORTABLE, name):
            return True
        if name.partition(".")[0] in sys.stdlib_module_names:
            listed = [grant for grant in self.allow.imports if grant != "*"]
            return self.allow.stdlib is None or covers_name([*self.allow.stdlib, *listed], name)
        return covers_name(self.allow.imports, name)

    def has_allowance(self, domain: str) -> bool:
        if domain == "commands" and any("execute" in grant.access for grant in self.allow.files):
            return True
        return bool(getattr(self.allow, domain))


@dataclass(frozen=True)
class ResolvedRules:
    """One policy, resolved for a folder."""

    student: Rights
    trusted: Rights
    limits: Limits

    @classmethod
    def resolve(cls, policy: CellPolicy, folder: str, home: str) -> "ResolvedRules":
        student = policy.allow
        extra = policy.trusted.grants
        both = Allow(
            files=student.files + (_TRUSTED_FILES if extra.files is None else extra.files),
            network=student.network + extra.network,
            commands=student.commands + extra.commands,
            threads=student.threads + (extra.threads or ()),
            env=student.env + extra.env,
            imports=("*",),
            stdlib=None,
        )
        trusted = Rights.resolve(both, folder, home, free_threads=extra.threads is None)
        return cls(Rights.resolve(student, folder, home), trusted, policy.limits)
