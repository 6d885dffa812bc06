"""Carries out everyday shell commands in Python, so that they need no grant under `commands`.

No program starts. Each command uses ordinary Python calls on the caller's stack, so the guard and the OS sandbox allow
exactly what they would allow the caller's own code. A line with any other command or option goes to the shell as usual.
"""

import errno
import getopt
import os
import platform
import re
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ares_kernel.guard.commands import pip
from ares_kernel.guard.commands.guard import Commands
from ares_kernel.guard.commands.shell_line import SimpleCommand, Unpredictable, expand, pipeline
from ares_kernel.guard.judge import Judge
from ares_kernel.violations.errors import Reported


class Result(NamedTuple):
    """The output and the exit status of a shell line."""

    lines: list[str]
    status: int = 0


def _make_folder(path: str, options: set[str]) -> None:
    Path(path).mkdir(parents="p" in options, exist_ok="p" in options)


def _remove(path: str, options: set[str]) -> None:
    if os.path.basename(path.rstrip("/")) in (".", ".."):  # rm refuses these too
        raise OSError(errno.EINVAL, os.strerror(errno.EINVAL), path)
    if options & {"r", "R"} and os.path.isdir(path) and not os.path.islink(path.rstrip("/")):
        shutil.rmtree(path)
    elif os.path.lexists(path) or "f" not in options:
        os.remove(path)


def _copy(source: str, target: str, options: set[str]) -> None:
    if not (options & {"r", "R"} and os.path.isdir(source)):
        shutil.copyfile(source, target, follow_symlinks=not options & {"r", "R"})
    elif os.path.islink(source) or Path(target).resolve().is_relative_to(Path(source).resolve()):
        raise OSError(errno.EINVAL, os.strerror(errno.EINVAL), source)  # the copy might never end
    else:  # `shutil.copytree` would catch a violation and go on
        Path(target).mkdir(exist_ok=True)
        for name in os.listdir(source):
            _copy(os.path.join(source, name), os.path.join(target, name), options)


def _move(source: str, target: str, options: set[str]) -> None:
    try:
        os.replace(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:  # `shutil.move` would answer a violation with a copy
            raise
        shutil.move(source, target, shutil.copyfile)


# Each table maps a command to the options that it understands, and to what it does.
_FOR_EACH_PATH: dict[str, tuple[str, Callable[[str, set[str]], None]]] = {
    "mkdir": ("p", _make_folder),
    "rmdir": ("", lambda path, options: os.rmdir(path)),
    "rm": ("rRf", _remove),
    "touch": ("", lambda path, options: Path(path).touch()),
}
_FOR_EACH_SOURCE: dict[str, tuple[str, Callable[[str, str, set[str]], None]]] = {
    "cp": ("rR", _copy),
    "mv": ("f", _move),
}
_QUERIES: dict[str, Callable[[], list[str]]] = {
    "python --version": lambda: [f"Python {platform.python_version()}"],
    "pip --version": pip.version,
    "pip list": pip.listing,
    "pip freeze": pip.frozen,
}
_FILE_OPTIONS = {name: entry[0] for name, entry in (_FOR_EACH_PATH | _FOR_EACH_SOURCE).items()}
_MENTION = re.compile(
    rf"^\s*({'|'.join(_FILE_OPTIONS)})\s|\bpip[\d.]*\s+(list|freeze|show)\b|(\bpip|\bpython|\}})[\d.]*\s+(--version|-V)"
)
_INEXACT_PATTERN = re.compile(r"\[|[*?]\S*/")  # `expand` returns more for these than a shell would


def may_be_emulated(line: str) -> bool:
    """Returns whether a line may need no program. The static check sees lines before variables are substituted."""
    return bool(pip.MENTION.search(line) or _MENTION.search(line))


def emulate(line: str, judge: Judge, commands: Commands) -> Result | None:
    """Returns None if the shell should run the line. A program that the policy grants is never emulated."""
    if (answer := pip.answer_install(line, judge, commands)) is not None:
        return Result(answer)
    parts = pipeline(line.replace("\\", "/") if os.name == "nt" else line)
    if not parts or commands.grants_line(line):
        return None
    first, *filters = parts
    if first.words[0] in _FILE_OPTIONS:
        return None if filters else _file_command(first)
    result = _query(first.words)
    for command in filters:
        result = result and _filter(command.words, result.lines)
    return result


def _file_command(command: SimpleCommand) -> Result | None:
    if command.expands and _INEXACT_PATTERN.search(command.text):
        return None
    try:
        name, *words = expand(command.text, {**os.environ, "PWD": os.getcwd()}, os.getcwd())
        options, operands = getopt.gnu_getopt(words, _FILE_OPTIONS[name])
    except (Unpredictable, getopt.GetoptError):
        return None
    is_complete = len(operands) > (name in _FOR_EACH_SOURCE) and all(operands)
    return _change_files(name, {option[1] for option, _value in options}, operands) if is_complete else None


def _change_files(name: str, options: set[str], operands: list[str]) -> Result:
    """Like the real command, it reports an error and goes on with the next file. A violation ends it."""
    errors = []
    *sources, last = operands
    for path in sources if name in _FOR_EACH_SOURCE else operands:
        try:
            if name in _FOR_EACH_PATH:
                _FOR_EACH_PATH[name][1](path, options)
                continue
            is_folder = len(sources) > 1 or os.path.isdir(last)
            target = os.path.join(last, os.path.basename(path.rstrip("/"))) if is_folder else last
            _FOR_EACH_SOURCE[name][1](path, target, options)
        except Reported:
            raise
        except OSError as error:
            errors.append(f"{name}: {error.filename or path}: {error.strerror or error}")
    return Result(errors, int(bool(errors)))


def _query(words: list[str]) -> Result | None:
    """Answers a question about the kernel's own Python."""
    program, *arguments = ("--version" if word == "-V" else word for word in words)
    major, minor = sys.version_info[:2]
    name = "python" if program == sys.executable else re.sub(rf"{major}(\.{minor})?$", "", program)
    words = arguments[1:] if [name, *arguments[:2]] == ["python", "-m", "pip"] else [name, *arguments]
    if query := _QUERIES.get(" ".join(words)):
        return Result(query())
    if words[:2] == ["pip", "show"] and words[2:] and all(re.fullmatch(r"\w[\w.-]*", word) for word in words[2:]):
        return Result(*pip.details(words[2:]))
    return None


def _filter(words: list[str], lines: list[str]) -> Result | None:
    """Applies `grep`, `head` or `tail` to the answer, in the forms that are used to shorten a list of packages."""
    command = " ".join(words)
    if match := re.fullmatch(r"(head|tail)(?: -(?:n ?)?([1-9]\d{0,5}))?", command):
        count = int(match[2] or 10)
        return Result(lines[:count] if match[1] == "head" else lines[-count:])
    match = re.fullmatch(r"grep((?: -[iE]+)*) (\w[\w.=|-]*)", command)
    if not match or ("|" in match[2] and "E" not in match[1]):
        return None
    found = [line for line in lines if re.search(match[2], line, re.IGNORECASE if "i" in match[1] else 0)]
    return Result(found, int(not found))
