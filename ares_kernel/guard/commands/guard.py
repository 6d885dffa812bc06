"""Checks the programs that notebook code starts (the `commands` domain)."""

import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ares_kernel.guard.commands.shell_line import SHELLS, Unpredictable, expand, pipeline
from ares_kernel.guard.file_access import Files
from ares_kernel.guard.inventory import PathArgument, as_text
from ares_kernel.guard.judge import Judge
from ares_kernel.guard.threads import Threads
from ares_kernel.language import _
from ares_kernel.policy.essentials import ESSENTIALS
from ares_kernel.policy.matching import VIEWERS, Rights, resolve_program
from ares_kernel.trust.attribution import module_of, responsible
from ares_kernel.violations import wording

Argv = Sequence[PathArgument]
Environment = Mapping[str, str] | Mapping[bytes, bytes] | None  # None stands for the kernel's own

# These environment variables would make a permitted program run other code.
_LOADER_VARIABLES = ("LD_PRELOAD", "LD_AUDIT", "DYLD_INSERT", "BASH_ENV", "BASH_FUNC_")
_WORKER_STARTERS = ("multiprocessing.util", "joblib.externals.loky.backend.fork_exec", "loky.backend.fork_exec")
_LISTS_BELOW = re.compile(r"-[^-]*R.*|--rec.*")
_FOLLOWS_LINKS = re.compile(r"-[^-]*L.*|--der.*")
_MAY_TAKE_A_VALUE = re.compile(r"-[^-]*[DITw]|--(?!colou?r$)[\w-]+")  # options of ls
_NAMES_FROM_A_FILE = re.compile(r"--f.*")  # wc --files0-from, which may be abbreviated


def viewer_reads(name: str, arguments: Sequence[str], folder: str) -> Iterator[str]:
    """Yields the real path of each file or folder that a read-only program such as `cat` or `ls` can read.

    The room has the combined rights of all code that runs in it, and a laptop may have no room at all. Checking these
    paths is therefore what restricts `!cat` to the student's own files. Like the rest of the guard, it only prevents
    accidents: a file can change between this check and the program's access.
    """
    if name in ("echo", "pwd"):
        return
    if name == "wc" and (option := next(filter(_NAMES_FROM_A_FILE.fullmatch, arguments), None)):
        raise Unpredictable(option)
    # An option's value also counts as a file if a file of that name exists.
    paths = [os.path.join(folder, word) for word in arguments if word]
    if name == "ls" and not _names_a_file(arguments):
        paths.append(folder)
    for path in map(os.path.realpath, filter(os.path.exists, paths)):
        yield path
        if name == "ls" and any(map(_LISTS_BELOW.fullmatch, arguments)):
            yield from _folders_below(path, any(map(_FOLLOWS_LINKS.fullmatch, arguments)))


def _names_a_file(arguments: Sequence[str]) -> bool:
    pairs = zip(["", *arguments], arguments, strict=False)
    return any(word and not word.startswith("-") and not _MAY_TAKE_A_VALUE.fullmatch(before) for before, word in pairs)


def _folders_below(top: str, follows_links: bool) -> Iterator[str]:
    seen = {top}
    for parent, folders, _files in os.walk(top, followlinks=follows_links):
        for name in list(folders):
            path = os.path.join(parent, name)
            real = os.path.realpath(path)
            if real in seen or (os.path.islink(path) and not follows_links):
                folders.remove(name)
            else:
                yield real
                seen.add(real)


class _Start(NamedTuple):
    """One program that is about to start."""

    program: str  # the resolved path
    words: list[str]
    name: str  # the name that the program is invoked by
    to_expand: str | None = None  # the command as written, if the shell will expand its arguments

    def is_granted(self, rights: Rights) -> bool:
        return rights.may_run(self.program, None if self.to_expand else self.words[1:], self.name)

    def grant(self) -> dict[str, object]:
        return {"run": self.words[0], "args": "any" if self.to_expand else self.words[1:]}


def _starts_of(line: str, folder: str, search_path: str) -> list[_Start]:
    """Returns the programs that a shell line starts. The list is empty if the shell itself needs a grant."""
    return [
        _Start(
            resolve_program(words[0], folder, search_path), words, os.path.basename(words[0]), text if expands else None
        )
        for words, expands, text in pipeline(line) or ()
    ]


class Commands:
    """Checks each program and its arguments before it starts, on the thread that starts it."""

    def __init__(self, judge: Judge, threads: Threads, files: Files) -> None:
        self._judge = judge
        self._threads = threads
        self._files = files
        self.own_command: list[str] | None = None  # Ares is about to run this itself, once
        self._search_path = os.environ.get("PATH", os.defpath)
        self._shells = {resolve_program(name, "/") for name in (*SHELLS, "/bin/sh")}

    def check(self, name: PathArgument, argv: Argv, cwd: PathArgument | None = None, env: Environment = None) -> None:
        variables = {as_text(key): as_text(value) for key, value in (os.environ if env is None else env).items()}
        folder = os.path.realpath(as_text(cwd or "."))
        words = [as_text(name), *map(as_text, argv[1:])]
        if words == self.own_command:
            self.own_command = None
            self._judge.before_process()
            return
        search_path = variables.get("PATH", os.defpath)
        called = os.path.basename(as_text(argv[0]) if argv else words[0])
        whole = _Start(resolve_program(words[0], folder, search_path), words, called)
        parts = [whole]
        shown = shlex.join(words)
        if whole.program in self._shells and called not in VIEWERS and len(words) == 3 and words[1] == "-c":
            shown = words[2]
            parts = _starts_of(shown, folder, search_path) or parts
        if loader := next((key for key in variables if key.startswith(_LOADER_VARIABLES)), None):
            summary = _("running {command} with {variable} set").format(command=shown, variable=loader)
            self._judge.forbid(wording.never("commands", "run", summary))
        rights = self._judge.rights(responsible())
        for start in [whole] if whole.is_granted(rights) else parts:
            self._require(start, shown)
            if start.name in VIEWERS and not _has_exact_grant(start, rights):
                self._check_viewer(start, shown, folder, variables)
        self._judge.before_process()

    def grants_line(self, line: str) -> bool:
        rights = self._judge.rights(responsible())
        starts = _starts_of(line, os.getcwd(), os.environ.get("PATH", os.defpath))
        by_shell = rights.may_run(resolve_program("/bin/sh", "/"), ["-c", line], "sh")
        return by_shell or (bool(starts) and all(start.is_granted(rights) for start in starts))

    def _require(self, start: _Start, shown: str) -> None:
        housekeepers = (
            library
            for library, names in ESSENTIALS["housekeeping_run"].items()
            if any(start.program == resolve_program(name, "/", self._search_path) for name in names)
        )
        self._judge.require(
            start.is_granted, lambda: wording.blocked("commands", "run", shown, start.grant()), housekeepers
        )

    def _check_viewer(self, start: _Start, shown: str, folder: str, variables: Mapping[str, str]) -> None:
        try:
            words = expand(start.to_expand, {**variables, "PWD": folder}, folder) if start.to_expand else start.words
            for path in viewer_reads(start.name, words[1:], folder):
                self._files.check(path, "read")
        except Unpredictable as error:
            summary = _("running {command}").format(command=shown)
            explanation = _("The sandbox cannot tell which files {word} refers to. Write the full file names instead.")
            self._judge.forbid(wording.never("commands", "run", summary, explanation.format(word=str(error))))

    def on_popen(self, executable: PathArgument | None, argv: Argv, cwd: PathArgument | None, env: Environment) -> None:
        if isinstance(argv, str):  # Windows passes a single command line
            argv = shlex.split(argv, posix=False)
        folder = os.fspath(cwd) if cwd else None
        words = [os.fspath(word) for word in argv]
        self.check(os.fspath(executable or words[0]), words, folder, env)

    def on_system(self, line: str | bytes) -> None:
        self.check("/bin/sh", ["sh", "-c", line])

    def on_spawn(self, path: PathArgument, argv: Argv, env: Environment) -> None:
        self.check(path, list(argv), env=env)

    def on_windows_spawn(self, mode: int, path: PathArgument, argv: Argv, env: Environment) -> None:
        self.on_spawn(path, argv, env)

    def on_start_file(self, path: PathArgument, *_rest: object) -> None:
        self.check(path, [path])

    def around_fork_exec(self, call: Callable[..., int], argv: Argv, candidates: Sequence[bytes], *rest: Any) -> int:
        """`rest` varies by Python version, but starts with close_fds, pass_fds, cwd, env."""
        words = [as_text(os.fspath(word)) for word in argv]
        programs = [as_text(candidate) for candidate in candidates]
        blame = responsible()
        caller = next((name for name in map(module_of, blame.libraries) if not name.startswith("ares_kernel")), "")
        if caller in _WORKER_STARTERS:
            self._threads.on_fork()
        elif caller != "subprocess":  # subprocess has already raised its own audit event
            cwd, pairs = rest[2:4]
            env = None if pairs is None else dict(as_text(pair).split("=", 1) for pair in pairs)
            self.check(next(filter(os.path.exists, programs), programs[0]), words, cwd, env)
        return call(words, tuple(map(os.fsencode, programs)), *rest)


def _has_exact_grant(start: _Start, rights: Rights) -> bool:
    """Returns whether a grant lists exactly these arguments, in which case they need no further check."""
    grants = (grant for program, grant in rights.commands if program == start.program)
    return not start.to_expand and any(grant.args == tuple(start.words[1:]) for grant in grants)
